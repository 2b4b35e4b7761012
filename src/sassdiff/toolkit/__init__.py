"""Finds and installs CUDA toolkits."""
