"""The most that records may hold. Each is far above what a hospital has."""

VISITS_PER_PATIENT = 4_000  # Showing the attention costs the square of this, rounded up to a power of 4.
CODES_PER_STAY = 5_000
DISTINCT_CODES = 500_000
EVENT_SUMMARIES = 80_000_000  # Pairs of a stay and an event's code, of 36 bytes each.
