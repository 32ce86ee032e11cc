// As much of HIP as clang needs to compile kernels and launches without ROCm.
#pragma once

#define __host__ __attribute__((host))
#define __device__ __attribute__((device))
#define __global__ __attribute__((global))
#define __shared__ __attribute__((shared))
#define __constant__ __attribute__((constant))
#define __managed__ __attribute__((managed))
#define __noinline__ __attribute__((noinline))

using size_t = __SIZE_TYPE__;
using hipStream_t = struct Stream *;

struct dim3 {
  unsigned x, y, z;
  constexpr dim3(unsigned across = 1) : x(across), y(1), z(1) {}
};

extern "C" {
int __hipPushCallConfiguration(dim3 grid, dim3 block, size_t lds = 0, hipStream_t stream = nullptr);
int hipLaunchKernel(const void *kernel, dim3 grid, dim3 block, void **arguments, size_t lds,
                    hipStream_t stream);
}

#define LANE __builtin_amdgcn_workitem_id_x()

// Defines the C function `NAME_run`, which launches `NAME_kernel`.
#define LAUNCHER(name) \
  extern "C" void name##_run() { name##_kernel<<<1, 64>>>(nullptr); }
