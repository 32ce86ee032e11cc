// The kernel must get the other object's definition, not this default.
#include "prelude.h"

__device__ __attribute__((weak)) int setting() { return 0x0badf00d; }

__global__ void first_kernel(int *data) { data[LANE] = setting(); }
LAUNCHER(first)
