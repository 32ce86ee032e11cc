#include "prelude.h"

__device__ int gamma_calls;
__constant__ int gamma_weights[4] = {2, 3, 5, 7};

__device__ int gamma_weigh(int x) { return gamma_weights[x & 3] * ++gamma_calls; }
