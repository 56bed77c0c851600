"""What may be shown of patients outside the hospital."""

FEWEST_PATIENTS = 11
"""Nothing meant for sharing holds a count under this, or users' own text that fewer patients have."""
