// Static variables of one name are still two variables.
#include "prelude.h"

static __device__ int state;

__global__ void second_kernel(int *data) { data[LANE] = ++state; }
LAUNCHER(second)
