// The entry point that ROCr 7.2 looks for in the library that HSA_MODEL_LIB names.
#include "queue.h"

namespace {

// ROCr's `hsakmt_model_functions` at version 0.4. No package has its header.
struct ModelFunctions {
  uint32_t version_major = 0, version_minor = 4;

  ModelGpu *(*create)() = [] { return &ModelGpu::instance(); };
  void (*destroy)(ModelGpu *) = [](ModelGpu *) {};
  void (*set_global_aperture)(ModelGpu *, char *, uint64_t) = [](ModelGpu *gpu, char *base, uint64_t) {
    gpu->aperture = base;
  };
  void (*alloced_memory)(ModelGpu *, void *, uint64_t, uint32_t) = [](auto *gpu, void *start, uint64_t size, uint32_t) {
    gpu->add(ModelGpu::allocated, start, size);
  };
  void (*freed_memory)(ModelGpu *, void *, uint64_t) = [](ModelGpu *gpu, void *start, uint64_t) {
    gpu->remove(ModelGpu::allocated, start);
  };
  void (*set_notify_event)(ModelGpu *, void *, void *) = [](ModelGpu *, void *, void *) {};
  void (*set_wait_event)(ModelGpu *, void *, void *) = [](ModelGpu *, void *, void *) {};
  Queue *(*register_queue)(ModelGpu *, QueueInfo *) = [](ModelGpu *gpu, QueueInfo *info) {
    return new Queue(*gpu, *info);
  };
  void (*set_set_event)(ModelGpu *, decltype(ModelGpu::set_event), void *) = [](ModelGpu *gpu, auto set, void *context) {
    gpu->set_event = set;
    gpu->event_context = context;
  };
  void (*destroy_queue)(ModelGpu *, Queue *) = [](ModelGpu *, Queue *queue) { delete queue; };
};

} // namespace

extern "C" const void *get_hsakmt_model_functions() {
  static const ModelFunctions functions;
  return &functions;
}
