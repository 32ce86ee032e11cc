// Half of a library for scripts/gpu-check, which compiles it once for each LIBRARY namespace.
#include <cstdio>

namespace LIBRARY {

__device__ int scale(int x);
extern __device__ int calls;

__constant__ int offset;
__managed__ int total = 5;

static __global__ void fill(int *data) { data[threadIdx.x] = threadIdx.x; }

__global__ void transform(int *data) { data[threadIdx.x] = scale(data[threadIdx.x]) + offset; }

__global__ void sum(const int *data) { atomicAdd(&total, data[threadIdx.x]); }

__global__ void launch_sum(const int *data, int count) { sum<<<1, count>>>(data); }

static bool succeeded(cudaError_t status, const char *what) {
  if (status != cudaSuccess) std::fprintf(stderr, "%s: %s\n", what, cudaGetErrorString(status));
  return status == cudaSuccess;
}

#define CHECK(call) \
  if (!succeeded(call, #call)) return false

bool run(int count, int new_offset) {
  int *data, last, calls_seen;
  CHECK(cudaMalloc(&data, count * sizeof *data));
  CHECK(cudaMemcpyToSymbol(offset, &new_offset, sizeof new_offset));
  fill<<<1, count>>>(data);
  CHECK(cudaGetLastError());
  transform<<<1, count>>>(data);
  CHECK(cudaGetLastError());
  launch_sum<<<1, 1>>>(data, count);
  CHECK(cudaGetLastError());
  CHECK(cudaDeviceSynchronize());
  CHECK(cudaMemcpy(&last, data + count - 1, sizeof last, cudaMemcpyDeviceToHost));
  CHECK(cudaMemcpyFromSymbol(&calls_seen, calls, sizeof calls_seen));
  CHECK(cudaFree(data));
  std::printf("last %d, total %d, calls %d\n", last, total, calls_seen);
  return true;
}

} // namespace LIBRARY
