// What definitions.hip offers to the kernels of other files.
#pragma once

#include "check.h"

extern __device__ unsigned totals[THREADS];
extern __constant__ unsigned weights[4];
extern __managed__ unsigned visits;
extern __device__ unsigned (*operations[2])(unsigned);

__device__ unsigned square(unsigned x);
__device__ unsigned fibonacci(unsigned n);
// Returns the argument of the lane at the other end of the workgroup.
__device__ unsigned mirror(unsigned x);
// Returns the sum of the thread's earlier arguments.
__device__ unsigned remember(unsigned x);

struct Shape {
  unsigned side;
  virtual __device__ unsigned area() const { return side; }
};

struct Square : Shape {
  __device__ unsigned area() const override;
};

__device__ unsigned area_of(const Shape &);
