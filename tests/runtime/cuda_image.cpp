#include <elf.h>
#include <zstd.h>

#include <sstream>

#include "bytes.h"
#include "image.h"

namespace {

constexpr uint16_t machine_cuda = 190, kind_ptx = 1, kind_cubin = 2;
constexpr uint64_t flag_lz4 = 0x2000, flag_zstd = 0x8000, flag_suffix_a = 0x100000, flag_suffix_f = 0x200000;

// A block is a row of sequences: some literal bytes, then a copy of earlier output.
std::string inflate_lz4(std::string_view block) {
  std::string out;
  size_t at = 0;
  auto length = [&](size_t total) {
    for (uint8_t more = total == 15 ? 255 : 0; more == 255; total += more) more = read<uint8_t>(block, at++);
    return total;
  };
  for (;;) {
    auto token = read<uint8_t>(block, at++);
    size_t literals = length(token >> 4);
    out += slice(block, at, literals);
    if ((at += literals) == block.size()) return out;
    auto distance = read<uint16_t>(block, at);
    at += 2;
    require(distance != 0 && distance <= out.size(), "damaged LZ4 data");
    for (size_t left = length(token & 15) + 4; left > 0; --left) out += out[out.size() - distance];
  }
}

std::string payload_of(std::string_view entry) {
  auto stored = slice(entry, read<uint32_t>(entry, 4), read<uint64_t>(entry, 8));
  auto flags = read<uint64_t>(entry, 40), size = read<uint64_t>(entry, 56);
  if (!(flags & (flag_lz4 | flag_zstd))) return std::string(stored);
  auto packed = slice(stored, 0, read<uint32_t>(entry, 16));
  std::string out = flags & flag_lz4 ? inflate_lz4(packed) : std::string(size, '\0');
  size_t length = flags & flag_lz4 ? out.size() : ZSTD_decompress(out.data(), size, packed.data(), packed.size());
  require(length == size, "a compressed image does not inflate to its stated size");
  return out;
}

// The driver defines these when it loads an image.
bool comes_from_driver(const std::string &name) {
  return name.rfind("__cuda_syscall", 0) == 0 || name.rfind(".nv.", 0) == 0 || name == "vprintf" ||
         name == "malloc" || name == "free" || name == "__assertfail";
}

void read_cubin(CodeObject &object, uint32_t architecture) {
  std::string_view bytes = object.bytes;
  require(bytes.substr(0, SELFMAG) == ELFMAG, "the entry for " + object.target + " is not ELF");
  auto header = read<Elf64_Ehdr>(bytes, 0);
  require(header.e_machine == machine_cuda && header.e_type == ET_EXEC,
          "the entry for " + object.target + " is not a linked cubin");
  uint32_t built_for = (header.e_flags >> (header.e_ident[EI_ABIVERSION] < 8 ? 0 : 8)) & 0xff;
  require(built_for == architecture, "the entry for " + object.target + " holds code for sm_" + std::to_string(built_for));
  auto section = [&](size_t index) { return read<Elf64_Shdr>(bytes, header.e_shoff + index * sizeof(Elf64_Shdr)); };
  for (size_t index = 0; index < header.e_shnum; ++index) {
    auto table = section(index);
    if (table.sh_type != SHT_SYMTAB) continue;
    for (size_t at = sizeof(Elf64_Sym); at < table.sh_size; at += sizeof(Elf64_Sym)) {
      auto symbol = read<Elf64_Sym>(bytes, table.sh_offset + at);
      auto rest = bytes.substr(section(table.sh_link).sh_offset + symbol.st_name);
      std::string name(rest.substr(0, rest.find('\0')));
      int type = ELF64_ST_TYPE(symbol.st_info);
      if (symbol.st_shndx == SHN_UNDEF) {
        require(ELF64_ST_BIND(symbol.st_info) != STB_GLOBAL || comes_from_driver(name),
                "the cubin for " + object.target + " leaves " + name + " undefined");
      } else if (symbol.st_shndx < SHN_LORESERVE && (type == STT_FUNC || type == STT_OBJECT)) {
        // The driver finds local symbols too.
        bool writable = section(symbol.st_shndx).sh_flags & SHF_WRITE;
        object.symbols.emplace(name, Symbol{type == STT_FUNC, true, writable, symbol.st_size});
      }
    }
  }
}

// Definitions start in the first column, and the name is the first word that is no directive or number.
void read_ptx(CodeObject &object) {
  require(object.bytes.find("\n.target sm_") != std::string::npos, "the entry for " + object.target + " is not PTX");
  std::istringstream text(object.bytes);
  for (std::string line; std::getline(text, line);) {
    if (line.rfind(".", 0) != 0 || line.rfind(".extern", 0) == 0) continue;
    std::istringstream words(line);
    bool is_kernel = false, is_variable = false;
    std::string word;
    while (words >> word && (word[0] == '.' || std::isdigit(word[0]))) {
      is_kernel |= word == ".entry";
      is_variable |= word == ".global" || word == ".const";
    }
    if (is_kernel || is_variable)
      object.symbols.emplace(word.substr(0, word.find_first_of("([;")), Symbol{is_kernel, true, false, Symbol::unknown_size});
  }
}

} // namespace

std::vector<CodeObject> read_cuda_fat_binary(const char *data) {
  std::string_view header(data, 16);
  require(read<uint32_t>(header, 0) == 0xba55ed50, "the fat binary is not a fatbin");
  std::vector<CodeObject> objects;
  std::string_view rest(data + read<uint16_t>(header, 6), read<uint64_t>(header, 8));
  while (!rest.empty()) {
    auto entry = slice(rest, 0, read<uint32_t>(rest, 4) + read<uint64_t>(rest, 8));
    auto kind = read<uint16_t>(entry, 0);
    auto architecture = read<uint32_t>(entry, 28);
    auto flags = read<uint64_t>(entry, 40);
    require(kind == kind_cubin || kind == kind_ptx, "an entry is neither a cubin nor PTX");
    std::string suffix = flags & flag_suffix_a ? "a" : flags & flag_suffix_f ? "f" : "";
    std::string target = (kind == kind_ptx ? "compute_" : "sm_") + std::to_string(architecture) + suffix;
    objects.push_back({target, payload_of(entry), {}});
    kind == kind_ptx ? read_ptx(objects.back()) : read_cubin(objects.back(), architecture);
    rest.remove_prefix(entry.size());
  }
  require(!objects.empty(), "the fat binary has no image");
  return objects;
}
