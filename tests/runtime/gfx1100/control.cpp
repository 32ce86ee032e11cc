// Branches, calls, barriers, messages and hints.
#include "wave.h"

namespace gfx1100 {
namespace {

Opcode branch(bool (*is_taken)(Wave &)) {
  return {[=](Wave &wave, const Instruction &in) {
    if (is_taken(wave)) wave.pc += 4 * i16(in[0].value);
  }};
}

Opcode enter(Wave::State state) {
  return {[=](Wave &wave, const Instruction &) { wave.state = state; }};
}

void send_message(Wave &wave, const Instruction &in) {
  if (in.text == "s_sendmsg sendmsg(MSG_INTERRUPT)") return wave.device.interrupt(wave.sgprs[m0]);
  if (in.text != "s_sendmsg sendmsg(MSG_DEALLOC_VGPRS)") fault("unknown message");
}

// Clang 15 finds the apertures in this register, which holds bits 48 to 63 of each.
void get_hardware_register(Wave &wave, const Instruction &in) {
  u32 target, first_bit;
  int length = 0;
  std::sscanf(in.text.c_str(), "s_getreg_b32 s%u, hwreg(HW_REG_SH_MEM_BASES, %u, 16)%n", &target, &first_bit, &length);
  if (length == 0 || first_bit % 16 != 0) fault("unknown hardware register");
  wave.sgprs[target] = (first_bit == 0 ? private_aperture : shared_aperture) >> 48;
}

} // namespace

void add_control_opcodes(Opcodes &table) {
  table["s_branch"] = branch([](Wave &) { return true; });
  table["s_cbranch_scc0"] = branch([](Wave &wave) { return !wave.scc; });
  table["s_cbranch_scc1"] = branch([](Wave &wave) { return wave.scc; });
  table["s_cbranch_vccz"] = branch([](Wave &wave) { return wave.sgprs[vcc_lo] == 0; });
  table["s_cbranch_vccnz"] = branch([](Wave &wave) { return wave.sgprs[vcc_lo] != 0; });
  table["s_cbranch_execz"] = branch([](Wave &wave) { return wave.sgprs[exec_lo] == 0; });
  table["s_cbranch_execnz"] = branch([](Wave &wave) { return wave.sgprs[exec_lo] != 0; });

  table["s_getpc_b64"] = {[](Wave &wave, const Instruction &in) { wave.write(in[0], wave.pc); }};
  table["s_setpc_b64"] = {[](Wave &wave, const Instruction &in) { wave.pc = wave.read(in[0]); }};
  table["s_swappc_b64"] = {[](Wave &wave, const Instruction &in) {
    u64 callee = wave.read(in[1]);
    wave.write(in[0], wave.pc);
    wave.pc = callee;
  }};

  table["s_barrier"] = enter(Wave::at_barrier);
  table["s_sleep"] = enter(Wave::sleeping);
  table["s_endpgm"] = enter(Wave::ended);
  table["s_trap"] = {[](Wave &, const Instruction &) { fault("the kernel traps"); }};
  table["s_sendmsg"] = {send_message, "", false};
  table["s_getreg_b32"] = {get_hardware_register, "", false};

  // Each instruction is complete before the next starts, and there are no caches.
  for (auto *hint : {"s_nop", "s_clause", "s_delay_alu", "s_waitcnt", "s_waitcnt_vscnt", "s_waitcnt_depctr",
                     "s_set_inst_prefetch_distance", "buffer_gl0_inv", "buffer_gl1_inv"})
    table[hint] = {[](Wave &, const Instruction &) {}, "", false};
}

} // namespace gfx1100
