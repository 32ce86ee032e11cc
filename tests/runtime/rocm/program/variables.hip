#include "shared.h"

__global__ void add(unsigned *out) { out[thread_number()] = totals[thread_number()] += weights[threadIdx.x % 4]; }
__global__ void get(unsigned *out) { out[thread_number()] = totals[thread_number()]; }
__global__ void store(unsigned *out) { out[thread_number()] = remember(3 * thread_number()); }
__global__ void recall(unsigned *out) { out[thread_number()] = remember(0); }
__global__ void count(unsigned *out) { out[thread_number()] = visits; }

__global__ void visit(unsigned *out) {
  atomicAdd(&visits, 2);
  out[thread_number()] = 0;
}

void check_variables() {
  const unsigned values[4] = {10, 20, 30, 40};
  must(hipMemcpyToSymbol(HIP_SYMBOL(weights), values, sizeof values));
  auto total = [&](unsigned t) { return values[t % 4] + (t == 0 ? 5 : 0); };
  check("__constant__", add, total);
  unsigned on_host[THREADS];
  must(hipMemcpyFromSymbol(on_host, HIP_SYMBOL(totals), sizeof on_host));
  check("__device__, read by a kernel", get, total);
  check("__device__, read by the host", get, [&](unsigned t) { return on_host[t]; });

  check("static, written", store, [](unsigned) { return 0u; });
  check("static, read", recall, [](unsigned t) { return 3 * t; });

  visits += 100;
  check("__managed__, written", visit, [](unsigned) { return 0u; });
  check("__managed__, read by a kernel", count, [](unsigned) { return 107 + 2 * THREADS; });
  check("__managed__, read by the host", count, [](unsigned) { return visits; });
}
