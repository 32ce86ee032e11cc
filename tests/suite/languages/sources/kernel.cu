// In each source here, NAME stands for the name of a library.
__device__ int NAME_scale(int x);

__constant__ int NAME_weights[4] = {2, 3, 5, 7};
__managed__ int NAME_total = 5;
// Larger than the cubin, which holds no bytes for them.
__device__ int NAME_table[100000];
__shared__ int NAME_tile[8000];

__global__ void NAME_kernel(int *data) {
  NAME_tile[data[1]] = NAME_weights[*data & 3];
  NAME_table[*data] = NAME_scale(NAME_tile[data[2]]) + NAME_total;
}

static __global__ void clear(int *data) { *data = 0; }

extern "C" void NAME_run() {
  clear<<<1, 1>>>(nullptr);
  NAME_kernel<<<1, 1>>>(nullptr);
  // Faults unless the runtime was told about the managed variable.
  NAME_total += 1;
}
