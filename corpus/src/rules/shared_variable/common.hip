#include "prelude.h"

__device__ int state;
