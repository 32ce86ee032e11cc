// Runs kernels for gfx1100 in wave32. It is strict: where a GPU would silently compute nonsense, it throws
// std::runtime_error.
#pragma once

#include <unordered_map>

#include "instruction.h"

namespace gfx1100 {

// It remembers decoded instructions, so it must not outlive the code that it has run.
class Interpreter {
public:
  explicit Interpreter(Device &device) : device(device) {}

  // Runs a dispatch to its end, one workgroup after the other. Both arguments are device addresses.
  void dispatch(u64 packet, u64 queue);

private:
  void run_workgroup(std::vector<Wave> &);
  void run_wave(Wave &);

  Device &device;
  std::unordered_map<u64, Instruction> decoded;
  u64 steps_left = 0;
};

} // namespace gfx1100
