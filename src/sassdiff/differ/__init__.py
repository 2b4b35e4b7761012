"""Matches the kernels of the base and the head, proves differences equivalent, and describes those that remain."""
