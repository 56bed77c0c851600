"""The methods that MEDCAS is compared with, one module each."""
