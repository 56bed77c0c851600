"""Medical codes: their systems, their groups, and what is worked out from them. Knows no patients."""
