"""Runs an arbitrary build, and intercepts its compiler calls with a compiler wrapper."""
