#include "prelude.h"

__constant__ int state[4] = {1, 2, 3, 4};
