// Loads a linked code object as ROCm does: segments, then dynamic relocations.
#pragma once

#include "address_space.h"
#include "metadata.h"

struct LoadedObject {
  // The device addresses of the dynamic symbols.
  std::map<std::string, uint64_t> symbols;
  ArgumentLists argument_lists;
};

// The object stays in memory for good.
LoadedObject load_code_object(std::string_view bytes, AddressSpace &);
