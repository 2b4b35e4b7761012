"""Diff coverage for device code: finds the edited lines that are in no compared kernel. It never skips any work."""
