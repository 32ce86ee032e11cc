__global__ void NAME_child(int *data) { *data = 1; }
__global__ void NAME_parent(int *data) { NAME_child<<<1, 1>>>(data); }

extern "C" void NAME_run() { NAME_parent<<<1, 1>>>(nullptr); }
