// Runs kernels, and compares what each thread wrote with what the host expects of it.
#pragma once

#include <hip/hip_runtime.h>

#include <cstdio>
#include <cstdlib>

constexpr unsigned LANES = 40, GROUPS = 2, THREADS = LANES * GROUPS;

inline __device__ unsigned thread_number() { return blockIdx.x * blockDim.x + threadIdx.x; }

inline void must(hipError_t status) {
  if (status == hipSuccess) return;
  std::fprintf(stderr, "%s\n", hipGetErrorName(status));
  std::exit(1);
}

template <class Expected> void check(const char *name, void (*kernel)(unsigned *), Expected expected) {
  unsigned *on_device, found[THREADS];
  must(hipMalloc(&on_device, sizeof found));
  must(hipMemset(on_device, 0xff, sizeof found));
  kernel<<<GROUPS, LANES>>>(on_device);
  must(hipGetLastError());
  must(hipMemcpy(found, on_device, sizeof found, hipMemcpyDeviceToHost));
  must(hipFree(on_device));

  for (unsigned thread = 0; thread < THREADS; ++thread) {
    if (found[thread] == expected(thread)) continue;
    std::fprintf(stderr, "%s: thread %u has %u, and not %u\n", name, thread, found[thread], expected(thread));
    std::exit(1);
  }
  std::printf("ok %s\n", name);
}
