#include "wave.h"

#include <algorithm>

namespace gfx1100 {

Wave::Wave(Device &device, std::vector<char> &lds, u32 vgpr_count, u32 scratch_size)
    : device(device), lds(lds), vgpr_count(vgpr_count), scratch_size(scratch_size),
      vgprs(vgpr_count * wave_size, poison), scratch(size_t{scratch_size} * wave_size, char(poison)) {
  std::fill(std::begin(sgprs), std::end(sgprs), poison);
}

u32 *Wave::vgpr(u32 index) {
  if (index >= vgpr_count)
    fault("v" + std::to_string(index) + " is past the budget of " + std::to_string(vgpr_count) + " VGPRs");
  return vgprs.data() + index * wave_size;
}

u64 Wave::read(const Operand &operand, u32 lane) {
  u64 value = operand.value;
  if (operand.kind == Operand::scalar) {
    value = sgprs[operand.first];
    if (operand.count > 1) value |= u64{sgprs[operand.first + 1]} << 32;
  } else if (operand.kind == Operand::vector) {
    value = vgpr(operand.first)[lane];
    if (operand.count > 1) value |= u64{vgpr(operand.first + 1)[lane]} << 32;
    if (operand.half != Operand::whole) value = u16(operand.half == Operand::high ? value >> 16 : value);
  }
  if (!operand.is_absolute && !operand.is_negated) return value;

  if (operand.count > 1 || operand.half != Operand::whole) fault("sign modifiers are modelled for 32 bits only");
  constexpr u32 sign = 1u << 31;
  if (operand.is_absolute) value &= ~sign;
  return operand.is_negated ? value ^ sign : value;
}

void Wave::write(const Operand &operand, u64 value, u32 lane) {
  if (operand.kind == Operand::scalar) {
    sgprs[operand.first] = value;
    if (operand.count > 1) sgprs[operand.first + 1] = value >> 32;
  } else if (operand.kind == Operand::vector) {
    u32 &target = vgpr(operand.first)[lane];
    if (operand.half == Operand::low) value = (target & 0xffff0000) | u16(value);
    if (operand.half == Operand::high) value = value << 16 | u16(target);
    target = value;
    if (operand.count > 1) vgpr(operand.first + 1)[lane] = value >> 32;
  }
}

char *Wave::in_lds(u32 address, u32 size) {
  if (u64{address} + size > lds.size())
    fault("address " + hex(address) + " is past the budget of " + std::to_string(lds.size()) + " bytes of LDS");
  return lds.data() + address;
}

char *Wave::in_scratch(u32 lane, u32 address, u32 size) {
  if (u64{address} + size > scratch_size)
    fault("address " + hex(address) + " is past the budget of " + std::to_string(scratch_size) + " bytes of scratch");
  return scratch.data() + size_t{lane} * scratch_size + address;
}

void Wave::execute(const Instruction &instruction) {
  if (instruction.partner.empty()) return instruction.opcode->run(*this, instruction);

  // Both halves read their operands before either writes, so the first one's result is held back.
  u32 *target = vgpr(instruction[0].first), held[wave_size];
  std::copy_n(target, wave_size, held);
  instruction.opcode->run(*this, instruction);
  std::swap_ranges(held, held + wave_size, target);
  execute(instruction.partner[0]);
  std::copy_n(held, wave_size, target);
}

} // namespace gfx1100
