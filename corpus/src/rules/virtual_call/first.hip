// Constructs an object, and shares no symbol with the kernel that uses it.
#include "prelude.h"
#include "shape.h"

__device__ inline void *operator new(size_t, void *place) noexcept { return place; }

struct Square : Shape {
  __device__ int area() const override { return side * side; }
  int side = 3;
};

__global__ void first_kernel(void *place) { new (place) Square; }
LAUNCHER(first)
