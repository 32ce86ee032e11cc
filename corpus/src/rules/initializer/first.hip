// Both kernels reach a variable only through the initializer of a constant table.
#include "prelude.h"

__device__ int *slot(int index);

__global__ void first_kernel(int *data) { *slot(LANE) += data[LANE]; }
LAUNCHER(first)
