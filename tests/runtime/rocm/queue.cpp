#include "queue.h"

#include <hsa/amd_hsa_queue.h>
#include <hsa/amd_hsa_signal.h>
#include <unistd.h>

#include <cstddef>

#include "../gfx1100/interpreter.h"

namespace {

template <class T> T acquire(const volatile T &shared) { return __atomic_load_n(&shared, __ATOMIC_ACQUIRE); }

} // namespace

Queue::~Queue() {
  is_closing = true;
  thread.join();
}

void Queue::serve() try {
  while (!is_closing)
    if (!serve_next_packet()) usleep(500);
} catch (const std::exception &error) {
  std::fprintf(stderr, "model: %s\n", error.what());
  std::_Exit(70);
}

// Returns false if there is nothing to do yet.
bool Queue::serve_next_packet() {
  auto &read_index = gpu.at<uint64_t>(info.read_pointer_address);
  if (read_index >= acquire(gpu.at<uint64_t>(info.write_pointer_address))) return false;
  uint64_t address = info.ring_base_address + read_index * sizeof(gfx1100::DispatchPacket) % info.ring_size;
  auto &packet = gpu.at<gfx1100::DispatchPacket>(address);

  // The host writes the header last. Its low byte is the packet's type.
  switch (uint8_t type = acquire(packet.header)) {
  case HSA_PACKET_TYPE_INVALID:
    return false;
  case HSA_PACKET_TYPE_KERNEL_DISPATCH:
    // The runtime may unload code between dispatches, so each gets a new interpreter.
    gfx1100::Interpreter(gpu).dispatch(address, info.read_pointer_address - offsetof(amd_queue_t, read_dispatch_id));
    break;
  case HSA_PACKET_TYPE_BARRIER_AND:
    if (is_blocked(address)) return false;
    break;
  case HSA_PACKET_TYPE_VENDOR_SPECIFIC:
    // ROCr invalidates the instruction cache with PM4 commands after it loads code. There is no such cache here.
    if (constexpr uint16_t format_pm4 = 1; packet.setup != format_pm4) gfx1100::fault("unknown vendor packet");
    break;
  default:
    gfx1100::fault("unknown packet type " + std::to_string(type));
  }

  // Every type of packet has its signal in the same place.
  uint64_t signal = packet.completion_signal;
  __atomic_store_n(&packet.header, HSA_PACKET_TYPE_INVALID, __ATOMIC_RELEASE);
  __atomic_fetch_add(&read_index, 1, __ATOMIC_RELEASE);
  if (signal) complete(signal);
  return true;
}

bool Queue::is_blocked(uint64_t barrier_packet) {
  for (hsa_signal_t signal : gpu.at<hsa_barrier_and_packet_t>(barrier_packet).dep_signal)
    if (signal.handle && acquire(gpu.at<amd_signal_t>(signal.handle).value) != 0) return true;
  return false;
}

void Queue::complete(uint64_t address) {
  // The host may free the signal as soon as it has seen the new value.
  auto &signal = gpu.at<amd_signal_t>(address);
  bool has_event = signal.event_mailbox_ptr != 0;
  uint32_t event = signal.event_id;
  __atomic_fetch_sub(&signal.value, 1, __ATOMIC_RELEASE);
  if (has_event) gpu.interrupt(event);
}
