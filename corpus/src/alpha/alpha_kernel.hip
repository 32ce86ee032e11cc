#include "prelude.h"

__device__ float alpha_scale(float x);

__global__ void alpha_kernel(float *data) { data[LANE] = alpha_scale(data[LANE]); }
LAUNCHER(alpha)
