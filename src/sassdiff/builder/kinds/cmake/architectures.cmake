# `native` would fail without a GPU, and differ between machines that have one, so it is treated as unspecified.
set(CMAKE_CUDA_ARCHITECTURES_NATIVE "$ENV{CUDAARCHS}")
