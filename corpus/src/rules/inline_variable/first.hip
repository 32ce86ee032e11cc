// Each object has a weak definition of the same variable.
#include "prelude.h"

inline __device__ int state;

__global__ void first_kernel(int *data) { state += data[LANE]; }
LAUNCHER(first)
