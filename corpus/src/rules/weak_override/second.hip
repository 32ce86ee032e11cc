// Overrides a weak function that its own kernel does not call.
#include "prelude.h"

__device__ int setting() { return 0x600dcafe; }

__global__ void second_kernel(int *data) { data[LANE] = 2; }
LAUNCHER(second)
