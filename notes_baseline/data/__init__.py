"""Labelled notes, from stays or from a table of their own."""
