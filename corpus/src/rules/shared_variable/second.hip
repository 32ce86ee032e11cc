// Both kernels write a variable that a third object defines.
#include "prelude.h"

extern __device__ int state;

__global__ void second_kernel(int *data) { state += data[LANE]; }
LAUNCHER(second)
