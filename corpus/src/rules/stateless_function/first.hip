// Each image can have its own copy of a function without state.
#include "prelude.h"

__device__ int cube(int x);

__global__ void first_kernel(int *data) { data[LANE] = cube(data[LANE]); }
LAUNCHER(first)
