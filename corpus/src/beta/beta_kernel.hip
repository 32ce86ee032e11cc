#include "prelude.h"

__device__ int beta_mix(int left, int right);

__global__ void beta_kernel(int *data) {
  __shared__ int row[64];
  row[LANE] = data[LANE];
  __builtin_amdgcn_s_barrier();
  data[LANE] = beta_mix(row[LANE], row[63 - LANE]);
}
LAUNCHER(beta)
