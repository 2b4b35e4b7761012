// Measures what one warp's instruction costs a multiprocessor, in cycles, with the GPU full.
//
//     nvcc -O3 -std=c++17 -arch=native rates.cu -o rates && ./rates
#include <cstdio>

constexpr int THREADS = 256, BLOCKS_EACH = 8, ROUNDS = 256, CHAINS = 8;
constexpr int BLOCK_BYTES = 16384;  // Together the blocks' parts fit in L2, and those of a multiprocessor in L1.

struct Place {
  char* global;
  unsigned shared;
};

#define OPERATION(name, ...)                                   \
  struct name {                                                \
    __device__ static void run(unsigned (&r)[4], Place at) {   \
      asm volatile(__VA_ARGS__);                               \
    }                                                          \
  }
#define ON_REGISTERS(name, code) OPERATION(name, code : "+r"(r[0]), "+r"(r[1]), "+r"(r[2]), "+r"(r[3]))
#define ON_MEMORY(name, code) \
  OPERATION(name, code : "+r"(r[0]), "+r"(r[1]), "+r"(r[2]), "+r"(r[3]) : "l"(at.global), "r"(at.shared) : "memory")

ON_REGISTERS(Float, "fma.rn.f32 %0, %0, %0, %0;");
ON_REGISTERS(Half, "fma.rn.f16x2 %0, %0, %0, %0;");
ON_REGISTERS(Double, "{.reg .b64 d; mov.b64 d, {%0, %1}; fma.rn.f64 d, d, d, d; mov.b64 {%0, %1}, d;}");
ON_REGISTERS(Multiply, "mad.lo.u32 %0, %0, %0, %1;");
ON_REGISTERS(MultiplyHigh, "mul.hi.u32 %0, %0, %1;");
ON_REGISTERS(Shift, "shf.l.wrap.b32 %0, %0, %1, %0;");
ON_REGISTERS(Special, "ex2.approx.ftz.f32 %0, %0;");
ON_REGISTERS(Shuffle, "shfl.sync.bfly.b32 %0, %0, %1, 31, -1;");
ON_REGISTERS(Barrier, "bar.sync 0;");
ON_REGISTERS(Matrix, "mma.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16 {%0, %1}, {%2, %3, %2, %3}, {%2, %3}, {%0, %1};");
// A load's result is used, or the assembler would drop it.
#define LOAD(name, code) ON_MEMORY(name, "{.reg .b32 a, b, c, d; " code " xor.b32 %0, %0, a;}")
#define WIDE_LOAD(name, code) ON_MEMORY(name, "{.reg .b32 a, b, c, d; " code " lop3.b32 %0, %0, a, d, 0x96;}")
LOAD(Shared32, "ld.volatile.shared.u32 a, [%5];");
WIDE_LOAD(Shared64, "ld.volatile.shared.v2.u32 {a, d}, [%5];");
WIDE_LOAD(Shared128, "ld.volatile.shared.v4.u32 {a, b, c, d}, [%5];");
LOAD(LoadL1, "ld.relaxed.cta.global.u32 a, [%4];");
LOAD(LoadL2, "ld.volatile.global.u32 a, [%4];");
ON_MEMORY(Store, "st.volatile.global.u32 [%4], %0;");
ON_MEMORY(SharedAtomic, "red.shared.add.u32 [%5], %0;");
ON_MEMORY(Atomic, "red.global.add.f32 [%4], %0;");

// Thread i is at (i / repeat % period) * stride bytes, in its block's own part of the memory.
struct Lanes {
  int stride = 4, repeat = 1, period = THREADS, block_bytes = BLOCK_BYTES;
};

template <class Operation>
__global__ void __launch_bounds__(THREADS, 4) repeat(char* memory, Lanes lanes, unsigned seed) {
  __shared__ __align__(128) char tile[BLOCK_BYTES];
  const int offset = threadIdx.x / lanes.repeat % lanes.period * lanes.stride % BLOCK_BYTES;
  const Place at{memory + blockIdx.x * lanes.block_bytes + offset, unsigned(__cvta_generic_to_shared(tile + offset))};
  unsigned r[CHAINS][4], total = 0;
  for (int i = 0; i < 4 * CHAINS; ++i) r[i / 4][i % 4] = seed * (i + threadIdx.x);
#pragma unroll 8
  for (int round = 0; round < ROUNDS; ++round)
    for (auto& chain : r) Operation::run(chain, at);
  for (auto& chain : r) total += chain[0] + chain[1] + chain[2] + chain[3];
  if (total == seed) *memory = 1;
}

template <class Operation>
void measure(const char* title, Lanes lanes = {}) {
  int multiprocessors, kilohertz;
  cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, 0);
  cudaDeviceGetAttribute(&kilohertz, cudaDevAttrClockRate, 0);
  const int blocks = multiprocessors * BLOCKS_EACH;
  char* memory;
  cudaMalloc(&memory, blocks * BLOCK_BYTES);
  cudaEvent_t start, stop;
  cudaEventCreate(&start);
  cudaEventCreate(&stop);
  float least = 1e9f, milliseconds;
  for (int trial = 0; trial < 3; ++trial) {
    cudaEventRecord(start);
    repeat<Operation><<<blocks, THREADS>>>(memory, lanes, 12345);
    cudaEventRecord(stop);
    cudaEventSynchronize(stop);
    cudaEventElapsedTime(&milliseconds, start, stop);
    least = fminf(least, milliseconds);
  }
  const int instructions = BLOCKS_EACH * THREADS / 32 * ROUNDS * CHAINS;
  printf("%-52s %8.2f  %s\n", title, least * kilohertz / instructions, cudaGetLastError() ? "failed" : "");
  cudaFree(memory);
}

int main() {
  measure<Float>("float multiply-add");
  measure<Half>("half multiply-add");
  measure<Double>("double multiply-add");
  measure<Multiply>("integer multiply-add");
  measure<MultiplyHigh>("high half of a product");
  measure<Shift>("shift");
  measure<Special>("special function");
  measure<Shuffle>("shuffle");
  measure<Barrier>("barrier");
  measure<Matrix>("mma 16x8x16");
  measure<Shared32>("shared load");
  measure<Shared32>("shared load, 32-way conflict", {128});
  measure<Shared64>("shared 64-bit load", {8});
  measure<Shared64>("shared 64-bit load, one address", {8, 32});
  measure<Shared64>("shared 64-bit load, half warps alike", {8, 1, 16});
  measure<Shared128>("shared 128-bit load", {16});
  measure<Shared128>("shared 128-bit load, one address", {16, 32});
  measure<Shared128>("shared 128-bit load, neighbours alike", {16, 2});
  measure<Shared128>("shared 128-bit load, half warps alike", {16, 1, 16});
  measure<Shared128>("shared 128-bit load, quarter warps alike", {16, 1, 8});
  measure<SharedAtomic>("shared atomic");
  measure<SharedAtomic>("shared atomic, eight threads on each address", {4, 8});
  for (const int stride : {4, 8, 32, 128, 132}) {
    printf("Threads %d bytes apart:\n", stride);
    measure<LoadL1>("  load from L1", {stride});
    measure<LoadL2>("  load from L2", {stride});
    measure<Store>("  store to L2", {stride});
    measure<Atomic>("  global atomic", {stride});
  }
  measure<Atomic>("global atomic, one address for each warp", {128, 32});
  measure<Atomic>("global atomic, 32 addresses for the whole grid", {4, 1, 32, 0});
}
