#include "metadata.h"

#include "../bytes.h"

namespace {

// A MessagePack value. The elements of a map are its keys and values in turn.
struct Packed {
  uint64_t number = 0;
  std::string_view text;
  std::vector<Packed> elements;

  // A missing key gives an empty value.
  const Packed &operator[](std::string_view key) const {
    static const Packed missing;
    for (size_t at = 0; at + 1 < elements.size(); at += 2)
      if (elements[at].text == key) return elements[at + 1];
    return missing;
  }
};

struct Unpacker {
  std::string_view bytes;
  size_t at = 0;

  uint64_t big_endian(int size) {
    uint64_t value = 0;
    while (size-- > 0) value = value << 8 | read<uint8_t>(bytes, at++);
    return value;
  }

  Packed text(uint64_t size) {
    at += size;
    return {0, slice(bytes, at - size, size), {}};
  }

  Packed elements(uint64_t count) {
    Packed list;
    while (count-- > 0) list.elements.push_back(next());
    return list;
  }

  Packed next() {
    enum : uint8_t { fixmap = 0x80, fixarray = 0x90, fixstr = 0xa0, nil = 0xc0, is_false = 0xc2, is_true = 0xc3 };
    enum : uint8_t { uint8 = 0xcc, uint64 = 0xcf, str8 = 0xd9, str32 = 0xdb, array16 = 0xdc, map16 = 0xde };
    uint8_t tag = big_endian(1);
    if (tag < fixmap) return {tag, {}, {}};
    if (tag < fixarray) return elements(2 * (tag - fixmap));
    if (tag < fixstr) return elements(tag - fixarray);
    if (tag < nil) return text(tag - fixstr);
    if (tag == is_false || tag == is_true) return {tag == is_true, {}, {}};
    if (tag >= uint8 && tag <= uint64) return {big_endian(1 << (tag - uint8)), {}, {}};
    if (tag >= str8 && tag <= str32) return text(big_endian(1 << (tag - str8)));
    if (tag == array16) return elements(big_endian(2));
    require(tag == map16, "the metadata has the unknown MessagePack tag " + std::to_string(tag));
    return elements(2 * big_endian(2));
  }
};

} // namespace

void read_argument_lists(std::string_view message_pack, ArgumentLists &lists) {
  Packed root = Unpacker{message_pack}.next();
  for (const Packed &kernel : root["amdhsa.kernels"].elements) {
    std::string name(kernel[".symbol"].text);
    require(lists.count(name) == 0, "the metadata describes " + name + " twice");
    auto &list = lists[name];
    for (const Packed &argument : kernel[".args"].elements)
      list.push_back({std::string(argument[".value_kind"].text), argument[".offset"].number, argument[".size"].number});
  }
}
