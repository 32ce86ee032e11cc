#include "loader.h"

#include <elf.h>

#include <cstdlib>

#include "../bytes.h"

namespace {

constexpr uint32_t r_amdgpu_none = 0, r_amdgpu_abs64 = 3, r_amdgpu_relative64 = 13, nt_amdgpu_metadata = 32;

uint64_t round_up(uint64_t value, uint64_t unit) { return (value + unit - 1) / unit * unit; }

template <class Entry> std::vector<Entry> read_table(std::string_view bytes, uint64_t offset, uint64_t count) {
  std::vector<Entry> entries(count);
  std::memcpy(entries.data(), slice(bytes, offset, count * sizeof(Entry)).data(), count * sizeof(Entry));
  return entries;
}

struct Loader {
  std::string_view bytes;
  AddressSpace &memory;
  Elf64_Ehdr header = read<Elf64_Ehdr>(bytes, 0);
  std::vector<Elf64_Shdr> sections = read_table<Elf64_Shdr>(bytes, header.e_shoff, header.e_shnum);
  uint64_t base = 0;
  LoadedObject object = {};

  template <class Entry> std::vector<Entry> entries(const Elf64_Shdr &section) {
    return read_table<Entry>(bytes, section.sh_offset, section.sh_size / sizeof(Entry));
  }

  void map_segments() {
    constexpr uint64_t page = 4096;
    auto segments = read_table<Elf64_Phdr>(bytes, header.e_phoff, header.e_phnum);
    uint64_t end = 0;
    for (const auto &segment : segments) end = std::max(end, round_up(segment.p_vaddr + segment.p_memsz, page));
    auto *start = static_cast<char *>(std::memset(std::aligned_alloc(page, end), 0, end));
    base = reinterpret_cast<uint64_t>(start);

    for (const auto &segment : segments) {
      if (segment.p_type != PT_LOAD) continue;
      require(segment.p_filesz <= segment.p_memsz, "a segment is larger in the file than in memory");
      slice(bytes, segment.p_offset, segment.p_filesz).copy(start + segment.p_vaddr, segment.p_filesz);
      auto allowed = AddressSpace::Access::read;
      if (segment.p_flags & PF_W) allowed = AddressSpace::Access::write;
      if (segment.p_flags & PF_X) allowed = AddressSpace::Access::execute;
      memory.add(start + segment.p_vaddr, segment.p_memsz, allowed);
    }
  }

  uint64_t address_of(const Elf64_Sym &symbol) {
    if (symbol.st_shndx == SHN_UNDEF) return 0;
    return symbol.st_shndx == SHN_ABS ? symbol.st_value : base + symbol.st_value;
  }

  void export_symbols(const Elf64_Shdr &table) {
    for (const auto &symbol : entries<Elf64_Sym>(table)) {
      auto rest = bytes.substr(sections.at(table.sh_link).sh_offset + symbol.st_name);
      if (symbol.st_shndx != SHN_UNDEF) object.symbols.emplace(rest.substr(0, rest.find('\0')), address_of(symbol));
    }
  }

  void relocate(const Elf64_Shdr &table) {
    auto symbols = entries<Elf64_Sym>(sections.at(table.sh_link));
    for (const auto &relocation : entries<Elf64_Rela>(table)) {
      uint32_t type = ELF64_R_TYPE(relocation.r_info);
      if (type == r_amdgpu_none) continue;
      require(type == r_amdgpu_abs64 || type == r_amdgpu_relative64, "unknown relocation " + std::to_string(type));
      uint64_t value = type == r_amdgpu_abs64 ? address_of(symbols.at(ELF64_R_SYM(relocation.r_info))) : base;
      value += relocation.r_addend;
      std::memcpy(memory.global(base + relocation.r_offset, 8, AddressSpace::Access::read), &value, 8);
    }
  }

  void read_notes(const Elf64_Shdr &section) {
    auto notes = slice(bytes, section.sh_offset, section.sh_size);
    for (uint64_t at = 0; at < notes.size();) {
      auto note = read<Elf64_Nhdr>(notes, at);
      at += sizeof note + round_up(note.n_namesz, 4);
      if (note.n_type == nt_amdgpu_metadata) read_argument_lists(slice(notes, at, note.n_descsz), object.argument_lists);
      at += round_up(note.n_descsz, 4);
    }
  }
};

} // namespace

LoadedObject load_code_object(std::string_view bytes, AddressSpace &memory) {
  Loader loader{bytes, memory};
  loader.map_segments();
  for (const auto &section : loader.sections) {
    if (section.sh_type == SHT_DYNSYM) loader.export_symbols(section);
    if (section.sh_type == SHT_RELA && section.sh_flags & SHF_ALLOC) loader.relocate(section);
    if (section.sh_type == SHT_NOTE) loader.read_notes(section);
  }
  return loader.object;
}
