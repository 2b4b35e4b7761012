"""The commands, one per module. The Python API exports them, and the command line calls them."""
