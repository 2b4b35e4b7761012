"""Measures and models the kernels of one revision, without a comparison."""
