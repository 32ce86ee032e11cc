// Reads a fat binary the way a GPU runtime would. Shares no code with fatsaw, which it judges.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

struct Symbol {
  static constexpr uint64_t unknown_size = UINT64_MAX;

  bool is_function;
  bool is_exported;
  bool is_writable;
  uint64_t size;
};

struct CodeObject {
  std::string target;
  std::string bytes;
  std::multimap<std::string, Symbol> symbols;

  // What the runtime finds when it looks a name up, or null.
  const Symbol *exported(const std::string &name) const;
};

// Both throw std::runtime_error if an image is unfit to load.
// The code objects of a plain or compressed bundle.
std::vector<CodeObject> read_hip_fat_binary(const char *data);
// The cubins (sm_80) and the PTX (compute_80) of a fatbin.
std::vector<CodeObject> read_cuda_fat_binary(const char *data);
