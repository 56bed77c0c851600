"""The default's wide path: regressions on the whole record, shrunk as the data says."""
