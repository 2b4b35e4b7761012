// Both targets include this header, which includes all of CUB.
#pragma once

#include <cub/cub.cuh>

struct clamped_sum
{
  template <class T>
  __host__ __device__ T operator()(T a, T b) const
  {
    return a + b < T(1000) ? a + b : T(1000);
  }
};

// No target uses this one.
template <class T>
__host__ __device__ T midpoint(T a, T b)
{
  return (a + b) / 2;
}
