#include "prelude.h"

static __device__ int state;

__device__ int next_ticket() { return ++state; }
