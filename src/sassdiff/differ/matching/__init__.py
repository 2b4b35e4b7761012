"""Matches the kernels, functions and variables of the base with those of the head."""
