#include "image.h"

#include <elf.h>
#include <zlib.h>
#include <zstd.h>

#include <cstdlib>

#include "bytes.h"

namespace {

constexpr std::string_view bundle_magic = "__CLANG_OFFLOAD_BUNDLE__";
constexpr uint16_t machine_amdgpu = 224;

std::string decompress(const char *data) {
  std::string_view header(data, 32);
  auto version = read<uint16_t>(header, 4), method = read<uint16_t>(header, 6);
  require(version == 2 || version == 3, "compressed bundle version " + std::to_string(version));
  uint64_t total = version == 2 ? read<uint32_t>(header, 8) : read<uint64_t>(header, 8);
  uint64_t size = version == 2 ? read<uint32_t>(header, 12) : read<uint64_t>(header, 16);
  uint64_t start = version == 2 ? 24 : 32;
  auto packed = slice({data, total}, start, total - start);

  std::string bundle(size, '\0');
  uLongf length = size;
  if (method == 1) {
    length = ZSTD_decompress(bundle.data(), size, packed.data(), packed.size());
  } else {
    require(method == 0, "compression method " + std::to_string(method));
    int status = uncompress(reinterpret_cast<Bytef *>(bundle.data()), &length,
                            reinterpret_cast<const Bytef *>(packed.data()), packed.size());
    require(status == Z_OK, "damaged zlib data");
  }
  require(length == size, "a compressed bundle does not inflate to its stated size");
  return bundle;
}

// The MessagePack string after the key "amdhsa.target" in the metadata note.
std::string_view target_in_metadata(std::string_view note) {
  constexpr std::string_view key = "\255amdhsa.target";
  size_t at = note.find(key);
  if (at == note.npos) return {};
  at += key.size();
  auto tag = read<uint8_t>(note, at);
  return tag == 0xd9 ? slice(note, at + 2, read<uint8_t>(note, at + 1)) : slice(note, at + 1, tag & 0x1f);
}

// "amdgcn-amd-amdhsa--gfx90a:xnack+" gives "gfx90a:xnack+".
std::string target_of(std::string_view id) {
  size_t at = id.find("-gfx");
  require(at != id.npos, "no AMD GPU in '" + std::string(id) + "'");
  return std::string(id.substr(at + 1));
}

CodeObject read_code_object(const std::string &target, std::string_view bytes) {
  require(bytes.substr(0, SELFMAG) == ELFMAG, "the entry for " + target + " is not ELF");
  auto header = read<Elf64_Ehdr>(bytes, 0);
  require(header.e_machine == machine_amdgpu && header.e_type == ET_DYN,
          "the entry for " + target + " is not a linked AMD GPU code object");
  auto section = [&](size_t index) { return read<Elf64_Shdr>(bytes, header.e_shoff + index * sizeof(Elf64_Shdr)); };
  auto contents = [&](const Elf64_Shdr &of) { return slice(bytes, of.sh_offset, of.sh_size); };

  CodeObject object{target, std::string(bytes), {}};
  for (size_t index = 0; index < header.e_shnum; ++index) {
    auto table = section(index);
    if (table.sh_type == SHT_NOTE) {
      auto built_for = target_in_metadata(contents(table));
      require(built_for.empty() || target_of(built_for) == target,
              "the entry for " + target + " holds code for " + std::string(built_for));
    }
    if (table.sh_type != SHT_DYNSYM && table.sh_type != SHT_SYMTAB) continue;
    bool dynamic = table.sh_type == SHT_DYNSYM;
    auto names = contents(section(table.sh_link));
    for (size_t at = sizeof(Elf64_Sym); at < table.sh_size; at += sizeof(Elf64_Sym)) {
      auto symbol = read<Elf64_Sym>(contents(table), at);
      auto rest = names.substr(symbol.st_name);
      std::string name(rest.substr(0, rest.find('\0')));
      require(symbol.st_shndx != SHN_UNDEF || ELF64_ST_BIND(symbol.st_info) == STB_WEAK ||
                  std::getenv("RECORDER_ALLOW_UNDEFINED"),
              "the code object for " + target + " leaves " + name + " undefined");
      int type = ELF64_ST_TYPE(symbol.st_info);
      bool placed = symbol.st_shndx != SHN_UNDEF && symbol.st_shndx < SHN_LORESERVE;
      bool seen_as_dynamic = !dynamic && ELF64_ST_BIND(symbol.st_info) != STB_LOCAL;
      if (!placed || seen_as_dynamic || (type != STT_FUNC && type != STT_OBJECT)) continue;
      bool writable = section(symbol.st_shndx).sh_flags & SHF_WRITE;
      object.symbols.emplace(name, Symbol{type == STT_FUNC, dynamic, writable, symbol.st_size});
    }
  }
  return object;
}

std::vector<CodeObject> read_bundle(std::string_view bundle) {
  // The runtime looks for the table in the first page only.
  auto table = bundle.substr(0, 4096);
  require(slice(table, 0, bundle_magic.size()) == bundle_magic, "the fat binary is not a bundle");
  std::vector<CodeObject> objects;
  uint64_t at = bundle_magic.size() + 8;
  for (auto left = read<uint64_t>(table, bundle_magic.size()); left > 0; --left) {
    auto id = slice(table, at + 24, read<uint64_t>(table, at + 16));
    if (id.substr(0, 5) != "host-") {
      require(id.substr(0, 3) == "hip", "entry '" + std::string(id) + "' is not for HIP");
      auto bytes = slice(bundle, read<uint64_t>(table, at), read<uint64_t>(table, at + 8));
      objects.push_back(read_code_object(target_of(id), bytes));
    }
    at += 24 + id.size();
  }
  require(!objects.empty(), "the fat binary has no code object");
  return objects;
}

} // namespace

const Symbol *CodeObject::exported(const std::string &name) const {
  for (auto [at, end] = symbols.equal_range(name); at != end; ++at)
    if (at->second.is_exported) return &at->second;
  return nullptr;
}

std::vector<CodeObject> read_hip_fat_binary(const char *data) {
  if (std::memcmp(data, "CCOB", 4) == 0) return read_bundle(decompress(data));
  // A plain bundle does not state its size, so the table has to be trusted.
  return read_bundle({data, uint64_t{1} << 40});
}
