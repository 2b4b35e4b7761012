#include "operators.cuh"

template <class T>
cudaError_t total(void* scratch, size_t& bytes, const T* in, T* out, int count)
{
  return cub::DeviceReduce::Reduce(scratch, bytes, in, out, count, clamped_sum{}, T{});
}

template cudaError_t total<int>(void*, size_t&, const int*, int*, int);
template cudaError_t total<float>(void*, size_t&, const float*, float*, int);
template cudaError_t total<double>(void*, size_t&, const double*, double*, int);
