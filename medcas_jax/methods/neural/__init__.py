"""Fitting any network on the shared batches and loop, and forecasting with it."""
