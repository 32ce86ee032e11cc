// The command processor: a thread that works through the AQL packets of one queue.
#pragma once

#include <atomic>
#include <thread>

#include "gpu.h"

// ROCr's `hsakmt_model_queue_info`.
struct QueueInfo {
  uint64_t ring_base_address, write_pointer_address, read_pointer_address;
  uint64_t *doorbell;
  uint32_t ring_size, queue_type;
};

class Queue {
public:
  Queue(ModelGpu &gpu, const QueueInfo &info) : gpu(gpu), info(info), thread(&Queue::serve, this) {}
  ~Queue();

private:
  void serve();
  bool serve_next_packet();
  bool is_blocked(uint64_t barrier_packet);
  void complete(uint64_t signal);

  ModelGpu &gpu;
  const QueueInfo info;
  std::atomic<bool> is_closing = false;
  std::thread thread;
};
