#include "waves.h"

__device__ int damp(int height);

__global__ void smooth_kernel(int *heights) { heights[LANE] = damp(heights[LANE] + heights[LANE + 1]); }

void smooth() { smooth_kernel<<<1, 64>>>(nullptr); }
