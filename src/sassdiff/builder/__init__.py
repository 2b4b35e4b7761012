"""Compiles revisions into cubins, according to their configuration."""
