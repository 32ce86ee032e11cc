// The argument lists of kernels, from a code object's metadata note.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

struct KernelArgument {
  std::string value_kind;
  uint64_t offset, size;
};

// By the name of the kernel's descriptor.
using ArgumentLists = std::map<std::string, std::vector<KernelArgument>>;

void read_argument_lists(std::string_view message_pack, ArgumentLists &);
