#include "shared.h"

__global__ void call(unsigned *out) { out[thread_number()] = square(thread_number()); }
__global__ void recurse(unsigned *out) { out[thread_number()] = fibonacci(thread_number() % 8); }
__global__ void exchange(unsigned *out) { out[thread_number()] = mirror(thread_number()); }
__global__ void look_up(unsigned *out) { out[thread_number()] = operations[threadIdx.x % 2](thread_number()); }

__global__ void dispatch(unsigned *out) {
  Shape line;
  Square square;
  line.side = square.side = thread_number();
  out[thread_number()] = area_of(threadIdx.x % 2 ? square : line);
}

void check_calls() {
  const unsigned sequence[] = {0, 1, 1, 2, 3, 5, 8, 13};
  check("call", call, [](unsigned t) { return t * t; });
  check("recursion", recurse, [&](unsigned t) { return sequence[t % 8]; });
  check("LDS", exchange, [](unsigned t) { return t / LANES * LANES + LANES - 1 - t % LANES; });
  check("function pointer", look_up, [](unsigned t) { return t % 2 ? t * t : 2 * t; });
  check("virtual call", dispatch, [](unsigned t) { return t % 2 ? t * t : t; });
}
