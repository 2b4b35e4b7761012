"""Formats results as reports. No module in this package decides a verdict."""
