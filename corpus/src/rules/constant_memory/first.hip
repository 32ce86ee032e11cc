// Both kernels only read a variable, but the host can write it.
#include "prelude.h"

extern __constant__ int state[4];

__global__ void first_kernel(int *data) { data[LANE] = state[LANE & 3]; }
LAUNCHER(first)
