"""Whole hospitals drawn at random, with known probabilities."""
