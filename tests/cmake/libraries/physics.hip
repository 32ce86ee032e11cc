__device__ int damp(int height) { return height / 2; }
