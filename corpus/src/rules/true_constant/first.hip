// Each image can have its own copy of a table that nobody can write.
#include "prelude.h"

__device__ int prime(int index);

__global__ void first_kernel(int *data) { data[LANE] = prime(data[LANE]); }
LAUNCHER(first)
