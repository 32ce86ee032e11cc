// As many kinds of instruction and constant as HIP gives, for comparing our bitcode facts with LLVM's.
#include <hip/hip_runtime.h>

__device__ int counter, table[8], *cursor = &table[3];
__constant__ float weights[4] = {1, 2, 3, 4};
__managed__ double total;
extern __device__ int elsewhere;
extern __device__ float outside(float);
extern __shared__ float scratch[];
template <class T> __device__ T per_type;

struct Shape {
  __device__ virtual ~Shape() {}
  __device__ virtual float area() const = 0;
};
struct Disc : Shape {
  float radius = 2;
  __device__ float area() const override { return radius * radius * weights[2]; }
};
struct Pair {
  long number;
  float (*step)(float);
};

__device__ __noinline__ float twice(float x) { return -2 * x; }
__device__ __noinline__ Pair choose(int which) { return {which, which ? twice : outside}; }
__device__ Pair pairs[] = {{1, twice}, {2, outside}};
extern "C" __device__ int ticket() {
  static int next;
  return atomicAdd(&next, 1);
}
extern "C" __device__ int take_ticket() __attribute__((alias("ticket")));

__global__ void dispatch(Shape **shapes, float *out) {
  shapes[1] = new Disc;
  *out = shapes[0]->area() + choose(*cursor).step(*out) + pairs[counter].step(1);
  delete shapes[0];
}

__global__ void mix(float4 *vectors, _Float16 *halves, int n) {
  __shared__ int tile[64];
  int *walker = table;
  for (int i = 0; i < n; ++i) walker = *walker ? &elsewhere : walker + tile[i];
  switch (*walker) {
  case 1: printf("%d %s\n", take_ticket(), "one"); break;
  case 7: atomicCAS(&counter, 1, 2); break;
  case 9: assert(n > 3); break;
  default: tile[n] = __shfl(n, 1);
  }
  __threadfence();
  asm volatile("s_nop 0" : : "v"(&per_type<int>));
  vectors[n] = vectors[0] * vectors[1] + make_float4(sinf(scratch[n]), powf(n, 1.5f), 0, 1);
  halves[0] = halves[1] + _Float16(per_type<float>++);
  total += lgamma(double(__atomic_load_n(&counter, __ATOMIC_ACQUIRE)));
}

void launch() { mix<<<1, 1>>>(nullptr, nullptr, 0); }
