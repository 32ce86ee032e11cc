#include "prelude.h"

__device__ __noinline__ int cube(int x) { return x * x * x; }
