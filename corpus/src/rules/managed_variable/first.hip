// Both kernels use one managed variable.
#include "prelude.h"

extern __managed__ int state;

__global__ void first_kernel(int *data) { state += data[LANE]; }
LAUNCHER(first)
