// Takes the address of a function, and shares no symbol with the caller.
#include "prelude.h"

using Callback = int (*)(int);

static __device__ int twice(int x) { return 2 * x; }

__global__ void first_kernel(Callback *out) { *out = twice; }
LAUNCHER(first)
