// A decoded instruction, and the table that gives each mnemonic its meaning.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "device.h"

namespace gfx1100 {

struct Wave;
struct Instruction;

// The hardware's numbers for the scalar registers that have names.
enum ScalarRegister : u32 { vcc_lo = 106, vcc_hi = 107, m0 = 125, exec_lo = 126, exec_hi = 127 };

// Flat addresses with these upper halves lie in LDS and in scratch.
constexpr u64 shared_aperture = u64{1} << 48, private_aperture = u64{2} << 48;

struct Operand {
  // `none` is "off" or "null": it reads as zero, and discards what is written.
  enum Kind { none, constant, scalar, vector } kind = none;
  enum Half { whole, low, high } half = whole;
  bool is_negated = false, is_absolute = false;
  u32 first = 0, count = 0;
  u64 value = 0;
};

struct Opcode {
  std::function<void(Wave &, const Instruction &)> run;
  // The modifiers that `run` honours or that cannot change a result, each between spaces.
  const char *modifiers = "";
  // False where the operands have a syntax of their own, which `run` finds in the text.
  bool has_plain_operands = true;
};

struct Instruction {
  std::string text;
  u32 size = 0;
  const Opcode *opcode = nullptr;
  std::vector<Operand> operands;
  i64 offset = 0, offset0 = 0, offset1 = 0;
  bool glc = false;
  // The second half of a dual-issue (VOPD) instruction, if this is one.
  std::vector<Instruction> partner;

  const Operand &operator[](size_t index) const { return operands.at(index); }
};

using Opcodes = std::map<std::string, Opcode>;

void add_control_opcodes(Opcodes &);
void add_scalar_opcodes(Opcodes &);
void add_vector_opcodes(Opcodes &);
void add_comparison_opcodes(Opcodes &);
void add_memory_opcodes(Opcodes &);

// Faults on any opcode, operand or modifier whose meaning is not modelled.
Instruction decode(Device &, u64 address);

} // namespace gfx1100
