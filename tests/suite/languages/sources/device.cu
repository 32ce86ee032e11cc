__device__ int NAME_calls;

__device__ int NAME_scale(int x) { return 3 * x + NAME_calls++; }

// No host code of the program uses this member.
__global__ void NAME_spare(int *data) { *data = NAME_calls; }
