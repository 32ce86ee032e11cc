// Comparisons of integers, scalar and vector.
#include "arithmetic.h"
#include "wave.h"

namespace gfx1100 {
namespace {

// A relation is the set of the orders in which it holds.
enum Order { less = 1, equal = 2, greater = 4 };

struct Comparison {
  int relation;
  bool is_signed;
  u32 bits;

  bool holds(u64 a, u64 b) const {
    // With the sign bit flipped, signed numbers are in the order of unsigned ones.
    u64 bias = u64{is_signed} << (bits - 1);
    a = (a ^ bias) & low_bits(bits);
    b = (b ^ bias) & low_bits(bits);
    return relation & (a < b ? less : a == b ? equal : greater);
  }

  u32 lanes_where_it_holds(Wave &wave, const Operand &a, const Operand &b) const {
    u32 mask = 0;
    FOR_ACTIVE_LANES(wave, lane) mask |= u32{holds(wave.read(a, lane), wave.read(b, lane))} << lane;
    return mask;
  }
};

void add_vector_comparisons(Opcodes &table, const std::string &suffix, Comparison comparison) {
  table["v_cmp_" + suffix] = {[=](Wave &wave, const Instruction &in) {
    wave.write(in[0], comparison.lanes_where_it_holds(wave, in[1], in[2]));
  }};
  table["v_cmpx_" + suffix] = {[=](Wave &wave, const Instruction &in) {
    wave.sgprs[exec_lo] = comparison.lanes_where_it_holds(wave, in[0], in[1]);
  }};
}

void add_scalar_comparisons(Opcodes &table, const std::string &suffix, Comparison comparison) {
  table["s_cmp_" + suffix] = {[=](Wave &wave, const Instruction &in) {
    wave.scc = comparison.holds(wave.read(in[0]), wave.read(in[1]));
  }};
  table["s_cmpk_" + suffix] = {[=](Wave &wave, const Instruction &in) {
    wave.scc = comparison.holds(wave.read(in[0]), comparison.is_signed ? i16(in[1].value) : u16(in[1].value));
  }};
}

} // namespace

void add_comparison_opcodes(Opcodes &table) {
  const std::pair<std::string, int> relations[] = {
      {"lt", less},    {"eq", equal},           {"le", less | equal},   {"gt", greater},
      {"ge", greater | equal}, {"ne", less | greater}, {"lg", less | greater},
  };
  for (const auto &[name, relation] : relations)
    for (bool is_signed : {false, true})
      for (u32 bits : {16, 32, 64}) {
        std::string suffix = name + (is_signed ? "_i" : "_u") + std::to_string(bits);
        add_vector_comparisons(table, suffix, {relation, is_signed, bits});
        add_scalar_comparisons(table, suffix, {relation, is_signed, bits});
      }

  for (u32 wanted : {0, 1})
    table["s_bitcmp" + std::to_string(wanted) + "_b32"] = {[=](Wave &wave, const Instruction &in) {
      wave.scc = unsigned_field(wave.read(in[0]), wave.read(in[1]), 1) == wanted;
    }};
}

} // namespace gfx1100
