#include "operators.cuh"

template <class T>
cudaError_t running_total(void* scratch, size_t& bytes, const T* in, T* out, int count)
{
  return cub::DeviceScan::InclusiveScan(scratch, bytes, in, out, clamped_sum{}, count);
}

template cudaError_t running_total<int>(void*, size_t&, const int*, int*, int);
template cudaError_t running_total<float>(void*, size_t&, const float*, float*, int);
template cudaError_t running_total<double>(void*, size_t&, const double*, double*, int);
