"""Target kinds for kernels that are compiled at run time, as by NVRTC, numba-cuda or Triton."""
