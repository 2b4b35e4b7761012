// The source of the binaries in this directory. nvcc 13.5 built them with these commands:
//   nvcc -cubin -arch=sm_90 k.cu -o k.cubin
//   nvcc -fatbin -arch=sm_90 -Xptxas=-O2 -compress-mode=none k.cu -o uncompressed.fatbin
//   nvcc -fatbin -arch=sm_90 -Xptxas=-O2 -compress-mode=speed -Xfatbin=-compress-all k.cu -o lz4.fatbin
//   nvcc -fatbin -arch=sm_90 -Xptxas=-O2 -compress-mode=size -Xfatbin=-compress-all k.cu -o zstd.fatbin
//   nvcc -fatbin --concat -compress-mode=size -Xfatbin=-compress-all -gencode=arch=compute_80,code=sm_80 -gencode=arch=compute_90a,code=sm_90a -gencode=arch=compute_100f,code=sm_100f k.cu -o concatenated.fatbin
__device__ int counter = 7;
__device__ int buffer[256];
extern "C" __global__ void increment() { buffer[threadIdx.x] = ++counter; }
