// Reads that throw std::runtime_error rather than run past the end.
#pragma once

#include <cstdint>
#include <cstring>
#include <stdexcept>
#include <string>
#include <string_view>

inline void require(bool condition, const std::string &otherwise) {
  if (!condition) throw std::runtime_error(otherwise);
}

inline std::string_view slice(std::string_view bytes, uint64_t offset, uint64_t size) {
  require(offset <= bytes.size() && size <= bytes.size() - offset, "a read runs past the end");
  return bytes.substr(offset, size);
}

template <class T> T read(std::string_view bytes, uint64_t offset) {
  T value;
  std::memcpy(&value, slice(bytes, offset, sizeof value).data(), sizeof value);
  return value;
}
