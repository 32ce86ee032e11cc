// As much of CUDA as clang needs to compile kernels and launches without the toolkit's headers.
#define __device__ __attribute__((device))
#define __global__ __attribute__((global))
#define __shared__ __attribute__((shared))
#define __constant__ __attribute__((constant))
// Clang has no managed variables in CUDA.
#define __managed__ __device__

struct dim3 {
  unsigned x, y, z;
  constexpr dim3(unsigned across = 1) : x(across), y(1), z(1) {}
};

extern "C" int __cudaPushCallConfiguration(dim3 grid, dim3 block, __SIZE_TYPE__ shared = 0, void *stream = nullptr);
extern "C" int cudaLaunchKernel(const void *kernel, dim3 grid, dim3 block, void **arguments, __SIZE_TYPE__ shared,
                                void *stream);
