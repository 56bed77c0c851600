"""Small numerical tools in NumPy."""
