#include "prelude.h"

__device__ int gamma_weigh(int x);

__managed__ int gamma_total = 5;

__global__ void gamma_kernel(int *data) { gamma_total += gamma_weigh(data[LANE]); }

// Registered under a name that carries the object's compilation unit id.
static __global__ void gamma_clear(int *data) { data[LANE] = 0; }

extern "C" void gamma_run() {
  gamma_clear<<<1, 64>>>(nullptr);
  gamma_kernel<<<1, 64>>>(nullptr);
  // Faults unless the runtime was told about the managed variable.
  gamma_total += 1;
}
