#include "prelude.h"

__device__ int prime(int index) {
  static const int primes[8] = {2, 3, 5, 7, 11, 13, 17, 19};
  return primes[index & 7];
}
