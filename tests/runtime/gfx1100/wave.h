// The state of one wave of 32 lanes. Every access to it is checked against the kernel's budget.
#pragma once

#include "instruction.h"

namespace gfx1100 {

constexpr u32 wave_size = 32;

// What registers, LDS and scratch hold before they are written. Zero would hide too many faults.
constexpr u32 poison = 0xbdbdbdbd;

// Runs the statement after it for each lane of the execution mask.
#define FOR_ACTIVE_LANES(wave, lane) \
  for (u32 lanes_left = (wave).sgprs[exec_lo], lane; lanes_left && (lane = __builtin_ctz(lanes_left), true); \
       lanes_left &= lanes_left - 1)

struct Wave {
  enum State { running, sleeping, at_barrier, ended };

  Device &device;
  std::vector<char> &lds;
  const u32 vgpr_count, scratch_size;

  State state = running;
  // While an instruction runs, this is already the address of the next.
  u64 pc = 0;
  bool scc = false;
  u32 sgprs[128];
  std::vector<u32> vgprs;
  std::vector<char> scratch;

  Wave(Device &, std::vector<char> &lds, u32 vgpr_count, u32 scratch_size);

  // The lanes of one register.
  u32 *vgpr(u32 index);

  // Operands of up to 64 bits. The lane matters only for vector registers.
  u64 read(const Operand &, u32 lane = 0);
  void write(const Operand &, u64 value, u32 lane = 0);

  char *in_lds(u32 address, u32 size);
  char *in_scratch(u32 lane, u32 address, u32 size);

  void execute(const Instruction &);
};

} // namespace gfx1100
