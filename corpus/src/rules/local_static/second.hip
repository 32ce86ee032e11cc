// The static of an inline function leaves no trace in host code.
#include "prelude.h"

inline __device__ int next_ticket() {
  static int state;
  return ++state;
}

__global__ void second_kernel(int *data) { data[LANE] = next_ticket(); }
LAUNCHER(second)
