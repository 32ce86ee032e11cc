// Both kernels write a variable that a third object defines.
#include "prelude.h"

extern __device__ int state;

__global__ void first_kernel(int *data) { state += data[LANE]; }
LAUNCHER(first)
