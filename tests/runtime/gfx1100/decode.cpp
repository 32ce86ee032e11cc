// LLVM's disassembler turns the bytes into text, and this file parses the text.
//
// GFX1100_OPCODES names a file to which each mnemonic is appended when the process first meets it.
#include <llvm-c/Disassembler.h>
#include <llvm-c/Target.h>

#include <algorithm>
#include <cstdlib>
#include <mutex>
#include <set>

#include "instruction.h"

namespace gfx1100 {
namespace {

struct Decoder {
  std::mutex mutex;
  LLVMDisasmContextRef disassembler;
  Opcodes opcodes;
  std::set<std::string> met;

  Decoder() {
    LLVMInitializeAMDGPUTargetInfo();
    LLVMInitializeAMDGPUTargetMC();
    LLVMInitializeAMDGPUDisassembler();
    disassembler = LLVMCreateDisasmCPUFeatures("amdgcn-amd-amdhsa", "gfx1100", "+wavefrontsize32,+real-true16",
                                               nullptr, 0, nullptr, nullptr);
    if (!disassembler) fault("LLVM has no disassembler for gfx1100");
    add_control_opcodes(opcodes);
    add_scalar_opcodes(opcodes);
    add_vector_opcodes(opcodes);
    add_comparison_opcodes(opcodes);
    add_memory_opcodes(opcodes);
  }

  const Opcode &find(const std::string &mnemonic) {
    auto found = opcodes.find(mnemonic);
    if (found == opcodes.end()) fault("unknown opcode " + mnemonic);
    static const char *log = std::getenv("GFX1100_OPCODES");
    if (log && met.insert(mnemonic).second) {
      FILE *file = std::fopen(log, "a");
      if (!file) fault(std::string("cannot write ") + log);
      std::fprintf(file, "%s\n", mnemonic.c_str());
      std::fclose(file);
    }
    return found->second;
  }
};

bool remove_prefix(std::string_view &text, std::string_view prefix) {
  if (text.substr(0, prefix.size()) != prefix) return false;
  text.remove_prefix(prefix.size());
  return true;
}

bool remove_suffix(std::string_view &text, std::string_view suffix) {
  if (text.size() < suffix.size() || text.substr(text.size() - suffix.size()) != suffix) return false;
  text.remove_suffix(suffix.size());
  return true;
}

std::string_view next_word(std::string_view &text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t"), text.size()));
  auto word = text.substr(0, text.find(' '));
  text.remove_prefix(word.size());
  return word;
}

u64 parse_integer(std::string_view word) {
  std::string text(word);
  char *end;
  u64 value = std::strtoull(text.c_str(), &end, 0);
  if (text.empty() || *end) fault("unknown operand " + text);
  return value;
}

// An inline constant such as 0.5 has the bits of whichever type the opcode works on.
u64 parse_real(std::string_view word, std::string_view mnemonic) {
  if (remove_suffix(mnemonic, "16")) fault("half-precision constants are not modelled");
  double wide = std::stod(std::string(word));
  float narrow = wide;
  u64 bits = 0;
  remove_suffix(mnemonic, "64") ? std::memcpy(&bits, &wide, 8) : std::memcpy(&bits, &narrow, 4);
  return bits;
}

// Parses "v7", "v7.h" or "s[4:7]".
void parse_register(std::string_view word, Operand &operand) {
  operand.kind = word[0] == 'v' ? Operand::vector : Operand::scalar;
  word.remove_prefix(1);
  if (remove_suffix(word, ".l")) operand.half = Operand::low;
  if (remove_suffix(word, ".h")) operand.half = Operand::high;
  bool is_range = remove_prefix(word, "[") && remove_suffix(word, "]");
  operand.first = parse_integer(word.substr(0, word.find(':')));
  operand.count = is_range ? parse_integer(word.substr(word.find(':') + 1)) - operand.first + 1 : 1;
}

Operand scalar_register(u32 first, u32 count = 1) {
  return {Operand::scalar, Operand::whole, false, false, first, count, 0};
}

Operand constant(u64 value) { return {Operand::constant, Operand::whole, false, false, 0, 0, value}; }

Operand parse_operand(std::string_view word, std::string_view mnemonic) {
  static const std::map<std::string_view, Operand> named = {
      {"off", {}},
      {"null", {}},
      {"vcc", scalar_register(vcc_lo, 2)},
      {"vcc_lo", scalar_register(vcc_lo)},
      {"vcc_hi", scalar_register(vcc_hi)},
      {"m0", scalar_register(m0)},
      {"exec", scalar_register(exec_lo, 2)},
      {"exec_lo", scalar_register(exec_lo)},
      {"exec_hi", scalar_register(exec_hi)},
      {"src_shared_base", constant(shared_aperture)},
      {"src_private_base", constant(private_aperture)},
  };
  bool is_negated = word.size() > 1 && !std::isdigit(word[1]) && remove_prefix(word, "-");
  bool is_absolute = remove_prefix(word, "|") && remove_suffix(word, "|");
  // This marks a literal that could have been an inline constant, as relocations leave them.
  if (remove_prefix(word, "lit(")) remove_suffix(word, ")");

  Operand operand;
  if (auto found = named.find(word); found != named.end()) {
    operand = found->second;
  } else if (word[0] == 'v' || word[0] == 's') {
    parse_register(word, operand);
  } else {
    operand = constant(word.find('.') == word.npos ? parse_integer(word) : parse_real(word, mnemonic));
  }
  operand.is_negated = is_negated;
  operand.is_absolute = is_absolute;
  return operand;
}

void parse_modifier(std::string_view word, Instruction &instruction) {
  std::string name(word.substr(0, word.find(':')));
  if (!std::strstr(instruction.opcode->modifiers, (" " + name + " ").c_str())) fault("unknown modifier " + name);
  if (remove_prefix(word, "offset:")) instruction.offset = parse_integer(word);
  if (remove_prefix(word, "offset0:")) instruction.offset0 = parse_integer(word);
  if (remove_prefix(word, "offset1:")) instruction.offset1 = parse_integer(word);
  instruction.glc |= name == "glc";

  // This one only repeats what the suffix ".h" of a register says.
  auto is_high = [](const Operand &operand) { return operand.half == Operand::high; };
  if (name == "op_sel" && std::count(word.begin(), word.end(), '1') !=
                              std::count_if(instruction.operands.begin(), instruction.operands.end(), is_high))
    fault("unknown modifier op_sel");
}

Instruction parse(Decoder &decoder, std::string_view text) {
  Instruction instruction;
  auto name = next_word(text);
  remove_suffix(name, "_e32") || remove_suffix(name, "_e64");
  bool is_dual = remove_prefix(name, "v_dual_");
  std::string mnemonic = (is_dual ? "v_" : "") + std::string(name);
  instruction.opcode = &decoder.find(mnemonic);
  if (!instruction.opcode->has_plain_operands) return instruction;

  // Commas join the operands. The words after the last operand are modifiers.
  bool expects_operand = true;
  for (auto word = next_word(text); !word.empty(); word = next_word(text)) {
    if (word == "::") {
      instruction.partner.push_back(parse(decoder, text));
      break;
    }
    if (expects_operand) {
      expects_operand = remove_suffix(word, ",");
      instruction.operands.push_back(parse_operand(word, mnemonic));
    } else {
      parse_modifier(word, instruction);
    }
  }
  if (is_dual && mnemonic == "v_cndmask_b32") instruction.operands.push_back(scalar_register(vcc_lo));
  return instruction;
}

} // namespace

Instruction decode(Device &device, u64 address) {
  static Decoder &decoder = *new Decoder;
  std::lock_guard lock(decoder.mutex);

  // The disassembler reads only as far as the instruction goes, and its size is checked afterwards.
  constexpr u64 longest = 12;
  char text[256];
  auto *bytes = reinterpret_cast<u8 *>(device.global(address, 4, Access::execute));
  size_t size = LLVMDisasmInstruction(decoder.disassembler, bytes, longest, address, text, sizeof text);
  if (size == 0) fault("no instruction at " + hex(address));
  device.global(address, size, Access::execute);

  const char *start = text + std::strspn(text, " \t");
  try {
    Instruction instruction = parse(decoder, start);
    instruction.text = start;
    instruction.size = size;
    return instruction;
  } catch (const std::exception &error) {
    fault(error.what() + std::string(" in '") + start + "'");
  }
}

} // namespace gfx1100
