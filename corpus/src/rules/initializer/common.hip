#include "prelude.h"

static __device__ int state[8];

__device__ int *slot(int index) {
  static int *const slots[4] = {state + 5, state, state + 7, state + 2};
  return slots[index & 3];
}
