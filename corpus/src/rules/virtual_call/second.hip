// Makes a virtual call on an object that another kernel constructed.
#include "prelude.h"
#include "shape.h"

__global__ void second_kernel(Shape *shape) { shape->result = shape->area(); }
LAUNCHER(second)
