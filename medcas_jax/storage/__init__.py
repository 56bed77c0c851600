"""Writing files and folders whole, checkpoints, array files, and workers. Knows no medicine."""
