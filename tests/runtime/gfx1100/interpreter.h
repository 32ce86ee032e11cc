// Runs kernels for gfx1100 in wave32. It is strict: where a GPU would silently compute nonsense, it throws
// std::runtime_error.
//
// LLVM 22's disassembler decodes the instructions. The execution mask, calls, LDS, barriers, scratch, flat
// addresses and atomics are modelled, and registers, LDS and scratch start with a non-zero pattern.
// GFX1100_OPCODES=FILE logs the opcodes that a program meets. These faults end the program with status 70:
//
// - An opcode, operand or modifier that is not modelled, a trap, or a workgroup that does not end.
// - A VGPR, LDS or scratch access past what the kernel's descriptor and the launch allow.
// - A global access outside known memory, or a write to a read-only segment.
//
// These are not modelled:
//
// - Other processors, and wave64. Code for gfx90a or gfx942 is only checked for its names.
// - Timing, caches and wait counts. Waves take turns at barriers, so a race or a missing s_waitcnt goes
//   unseen.
// - Floating point, except for the opcodes that integer division uses.
// - An SGPR budget, since gfx1100 gives every wave all SGPRs. Only the count of user SGPRs is checked.
// - Device constructors, textures, new and assert.
// - HIP's default stack of 1 KiB. On the recorder, a kernel whose stack has no known bound gets 8 KiB.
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
