// A weak function without state joins nothing.
#include "prelude.h"

inline __device__ __noinline__ int cube(int x) { return x * x * x; }

__global__ void second_kernel(int *data) { data[LANE] = cube(data[LANE]); }
LAUNCHER(second)
