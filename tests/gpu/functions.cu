// The other half: what only a device link can join to the kernels.
namespace LIBRARY {

__device__ int calls;

__device__ int scale(int x) {
  atomicAdd(&calls, 1);
  return FACTOR * x;
}

} // namespace LIBRARY
