// Kernels that use the instructions which ordinary code seldom does.
#include <cooperative_groups.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#include <mma.h>

#include <cassert>
#include <cstdio>

using u64 = unsigned long long;

__global__ void conversions(double* d, float* f, long long* l, int* i, short* s, __half2* h) {
  int t = threadIdx.x;
  d[t] = f[t] + double(l[t]) + double(i[t]) + rint(d[t + 9]) + fmax(d[t + 1], d[t + 2]) + __half2float(h[t].x);
  f[t] = float(d[t + 3]) + float(l[t + 1]) + floorf(f[t + 1]) + float(s[t]) + fminf(f[t + 2], f[t + 3]);
  l[t] = (long long)d[t + 4] + (long long)f[t + 4] + (l[t + 2] < l[t + 3] ? l[t + 4] << i[t + 1] : l[t + 5] >> 3);
  i[t] = int(d[t + 5]) + int(f[t + 5]) + (d[t + 6] < d[t + 7]);
  h[t] = __hgt2(h[t + 1], h[t + 2]) + __floats2half2_rn(f[t + 6], f[t + 7]) * h[t + 3] + __hmax2(h[t + 4], h[t + 5]);
}

__global__ void integers(u64* l, unsigned* i, int n) {
  int t = threadIdx.x;
  l[t] = l[t + 1] / l[t + 2] + __umul64hi(l[t + 3], l[t + 4]) + max(l[t + 5], l[t + 6]) + clock64();
  i[t] = __umulhi(i[t + 1], i[t + 2]) + __popc(i[t + 3]) + __clz(i[t + 4]) + __brev(i[t + 5]) + i[t + 6] % n;
  i[t + 99] = __dp4a(i[t + 7], i[t + 8], i[t + 9]) + __vabsdiffu4(i[t + 10], i[t + 11]) + __sad(i[t + 12], n, 3);
}

__global__ void atomics(int* i, u64* l, double* d, float4* v, int** generic) {
  __shared__ u64 shared[32];
  int t = threadIdx.x;
  i[t] = atomicCAS(i + 99, t, 3) + atomicMin(generic[t], t) + atomicExch((int*)shared + t, t);
  l[t] = atomicCAS(l + 99, l[t], 5) + atomicAdd(shared + t, l[t + 1]) + atomicCAS((u64*)generic[t], l[t + 2], 7);
  d[t] = atomicAdd(d + 99, d[t]);
  atomicAdd(l + 98, l[t + 3]);
  atomicAdd(d + 98, d[t + 1]);
  __threadfence();
#if __CUDA_ARCH__ >= 900
  v[t] = atomicAdd(v + 99, v[t]);
  atomicAdd((float2*)v + 9, make_float2(t, 1));
#endif
}

__global__ void warps(unsigned* i, u64* l) {
  unsigned x = i[threadIdx.x];
  x += __shfl_xor_sync(~0u, x, 1) + __ballot_sync(i[99], x > 3) + __any_sync(~0u, x) + __activemask();
  x += __match_any_sync(~0u, x) + __match_any_sync(~0u, l[x]) + __syncthreads_count(x) + __syncthreads_or(x > 9);
#if __CUDA_ARCH__ >= 800
  x += __reduce_add_sync(~0u, x);
#endif
  __nanosleep(x);
  i[threadIdx.x] = x;
}

__global__ void images(cudaTextureObject_t t, cudaSurfaceObject_t s, float4* v) {
  float4 a = tex2D<float4>(t, v->x, v->y);
  a.x += tex1Dfetch<float>(t, threadIdx.x) + tex3DLod<float2>(t, v->x, v->y, v->z, v->w).y;
  surf2Dwrite(a, s, threadIdx.x * 16, 1);
  v[1] = surf2Dread<float4>(s, 16, threadIdx.x);
}

template <class In, class Out, int M, int N, int K>
__global__ void matrices(const In* in, Out* out) {
  using namespace nvcuda::wmma;
  __shared__ In tile[1024];
  tile[threadIdx.x] = in[threadIdx.x];
  __syncthreads();
  fragment<matrix_a, M, N, K, In, row_major> a;
  fragment<matrix_b, M, N, K, In, col_major> b;
  fragment<accumulator, M, N, K, Out> c;
  load_matrix_sync(a, tile, 16);
  load_matrix_sync(b, in, 16);
  load_matrix_sync(c, out, 16, mem_row_major);
  mma_sync(c, a, b, c);
  store_matrix_sync(out, c, 16, mem_col_major);
}
template __global__ void matrices<__half, float, 16, 16, 16>(const __half*, float*);
template __global__ void matrices<__half, __half, 16, 16, 16>(const __half*, __half*);
template __global__ void matrices<signed char, int, 16, 16, 16>(const signed char*, int*);
#if __CUDA_ARCH__ >= 800
template __global__ void matrices<__nv_bfloat16, float, 16, 16, 16>(const __nv_bfloat16*, float*);
template __global__ void matrices<double, double, 8, 8, 4>(const double*, double*);
#endif

__global__ void copies(const int4* in, int4* out, unsigned barrier) {
#if __CUDA_ARCH__ >= 800
  __shared__ int4 tile[64];
  unsigned place = __cvta_generic_to_shared(tile + threadIdx.x);
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(place), "l"(in + threadIdx.x), "r"(barrier & 16));
  asm volatile("cp.async.wait_all;");
#if __CUDA_ARCH__ >= 900
  asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], 64;" ::"r"(barrier));
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], 64, [%2];" ::"r"(barrier + 64),
               "l"(in), "r"(barrier));
  asm volatile("stmatrix.sync.aligned.m8n8.x2.shared.b16 [%0], {%1, %2};" ::"r"(place), "r"(in->x), "r"(in->y));
  cooperative_groups::this_cluster().sync();
#endif
  out[threadIdx.x] = tile[63 - threadIdx.x];
#endif
}

__device__ __noinline__ float callee(float* local, int n) { return local[n] / local[n + 1]; }

__global__ void calls(float* x, int n) {
  float local[32];
  for (int i = 0; i < 32; ++i) local[i] = x[i * n];
  assert(n > 0);
  printf("%f", callee(local, n) + sinf(*x));
}
