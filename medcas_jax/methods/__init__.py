"""What a method is, MEDCAS and each baseline as one, and the table of them all."""
