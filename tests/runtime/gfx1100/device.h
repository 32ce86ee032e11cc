// What the interpreter needs from the runtime that it works for.
#pragma once

#include <cstdio>
#include <cstring>
#include <stdexcept>
#include <string>

#include "abi.h"

namespace gfx1100 {

[[noreturn]] inline void fault(const std::string &what) { throw std::runtime_error(what); }

inline std::string hex(u64 value) {
  char text[19];
  std::snprintf(text, sizeof text, "0x%lx", value);
  return text;
}

enum class Access { read, write, execute };

struct Device {
  virtual ~Device() = default;

  // Where the host finds these bytes of global memory. It faults if they are not there for `access`.
  virtual char *global(u64 address, u64 size, Access access) = 0;

  // A wave wants the host's attention, as it does for printf.
  virtual void interrupt(u32 /*event*/) { fault("nothing serves interrupts"); }

  template <class T> T load(u64 address) {
    T value;
    std::memcpy(&value, global(address, sizeof value, Access::read), sizeof value);
    return value;
  }
};

} // namespace gfx1100
