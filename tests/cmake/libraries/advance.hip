#include "waves.h"

__device__ int damp(int height);
void report(const char *step);

__global__ void advance_kernel(int *heights) { heights[LANE] = damp(heights[LANE]) + 1; }

void advance() {
  report("advancing");
  advance_kernel<<<1, 64>>>(nullptr);
}
