"""Aligns the listings of a changed function and splits them into hunks."""
