// Shadows the toolkit's cuda_runtime.h, whose parsing takes three quarters of the compile time of a small kernel.
// Device code gets the built-in variables, the launch syntax, the 32-bit atomics, printf and assert.
#pragma once
#ifndef __CUDA_ARCH__
#include_next <cuda_runtime.h>
#else
#include <cuda_runtime_api.h>
#include <device_atomic_functions.h>
#include <device_launch_parameters.h>

extern "C" {
__host__ __device__ unsigned __cudaPushCallConfiguration(dim3, dim3 = 1, size_t = 0, CUstream_st* = 0);
__host__ __device__ __device_builtin__ __cudart_builtin__ int printf(const char*, ...);
__host__ __device__ __cudart_builtin__ void __assert_fail(const char*, const char*, unsigned, const char*) noexcept;
__device__ __device_builtin__ void __syncthreads();
}
#endif
