"""Decides which differences pass the gate, and the verdict of a report."""
