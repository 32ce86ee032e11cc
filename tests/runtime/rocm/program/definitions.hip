#include "shared.h"

#define OUT_OF_LINE __device__ __attribute__((noinline))

__device__ unsigned totals[THREADS] = {5};
__constant__ unsigned weights[4];
__managed__ unsigned visits = 7;
static __device__ unsigned history[THREADS];

static OUT_OF_LINE unsigned twice(unsigned x) { return 2 * x; }
OUT_OF_LINE unsigned square(unsigned x) { return x * x; }
__device__ unsigned (*operations[2])(unsigned) = {twice, square};

OUT_OF_LINE unsigned fibonacci(unsigned n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }

OUT_OF_LINE unsigned mirror(unsigned x) {
  __shared__ unsigned tile[LANES];
  tile[threadIdx.x] = x;
  __syncthreads();
  return tile[LANES - 1 - threadIdx.x];
}

OUT_OF_LINE unsigned remember(unsigned x) { return (history[thread_number()] += x) - x; }

__device__ unsigned Square::area() const { return square(side); }
OUT_OF_LINE unsigned area_of(const Shape &shape) { return shape.area(); }
