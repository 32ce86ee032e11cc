// Each object instantiates the same variable template.
#include "prelude.h"

template <class T> __device__ T state;

__global__ void first_kernel(int *data) { state<int> += data[LANE]; }
LAUNCHER(first)
