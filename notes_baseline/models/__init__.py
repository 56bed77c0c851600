"""Features, classifiers, their search, and the saved model."""
