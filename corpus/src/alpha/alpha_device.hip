#include "prelude.h"

__device__ float alpha_scale(float x) { return 3 * x + 1; }
