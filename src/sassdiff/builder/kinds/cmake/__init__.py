"""Configures a CMake project, and extracts the CUDA compilations from its generated build files."""
