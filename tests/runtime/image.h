// Reads a fat binary the way a GPU runtime would. Shares no code with fatsaw, which it judges.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

struct Symbol {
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

// The code objects of a plain or compressed bundle. Throws std::runtime_error if one is unfit to load.
std::vector<CodeObject> read_fat_binary(const char *data);
