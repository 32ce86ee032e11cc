// What scalar and vector opcodes have in common.
#pragma once

#include "device.h"

namespace gfx1100 {

// An operand may have anything above the bits that its opcode reads, and a result is cut to its register.
using Formula = u64 (*)(u64 a, u64 b, u64 c);

#define FORMULA(expression) \
  []([[maybe_unused]] u64 a, [[maybe_unused]] u64 b, [[maybe_unused]] u64 c) -> u64 { return expression; }

inline u64 low_bits(u32 count) { return count >= 64 ? ~u64{0} : (u64{1} << count) - 1; }

inline u32 unsigned_field(u32 value, u32 first, u32 count) { return value >> (first & 31) & low_bits(count); }

inline i32 signed_field(i32 value, u32 first, u32 count) {
  if (count == 0) return 0;
  u32 unused = count < 32 ? 32 - count : 0;
  return i32(u32(value >> (first & 31)) << unused) >> unused;
}

inline u32 leading_zeros(u32 value) { return value ? __builtin_clz(value) : -1; }
inline u32 trailing_zeros(u32 value) { return value ? __builtin_ctz(value) : -1; }

inline u32 reverse_bits(u32 value) {
  u32 reversed = 0;
  for (int bit = 0; bit < 32; ++bit) reversed |= (value >> bit & 1) << (31 - bit);
  return reversed;
}

} // namespace gfx1100
