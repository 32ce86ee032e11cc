// This file shares nothing with the others, so it becomes an image of its own.
#include "check.h"

__global__ void print_number(int number) { printf("printf %d %#x\n", number, number + threadIdx.x); }
__global__ void print_text(double real) { printf("printf %s %.2f\n", "text", real); }

void check_printing() {
  print_number<<<1, 2>>>(42);
  must(hipDeviceSynchronize());
  print_text<<<1, 1>>>(2.5);
  must(hipDeviceSynchronize());
}
