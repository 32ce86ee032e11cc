#include "prelude.h"

__managed__ int state = 1;
