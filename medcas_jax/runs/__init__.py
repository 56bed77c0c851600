"""A trained model: its folder, the data that it may be given, and who it may be scored on."""
