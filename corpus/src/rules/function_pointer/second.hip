// Calls through a pointer that another kernel stored.
#include "prelude.h"

using Callback = int (*)(int);

__global__ void second_kernel(Callback *in) { *reinterpret_cast<int *>(in + 1) = (*in)(LANE); }
LAUNCHER(second)
