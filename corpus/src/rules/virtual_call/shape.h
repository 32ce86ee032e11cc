#pragma once

struct Shape {
  __device__ virtual int area() const { return 0; }
  int result;
};
