"""Compiles CUDA source files by running only the device phases of nvcc."""
