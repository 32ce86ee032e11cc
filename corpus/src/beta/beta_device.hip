#include "prelude.h"

__device__ __noinline__ int beta_mix(int left, int right) { return left * 31 ^ right; }
