// Both kernels reach a static variable through a function.
#include "prelude.h"

__device__ int next_ticket();

__global__ void second_kernel(int *data) { data[LANE] = next_ticket(); }
LAUNCHER(second)
