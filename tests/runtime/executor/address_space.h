// The memory that kernels may touch. A device address is the host's address of the same byte.
#pragma once

#include <map>

#include "../gfx1100/device.h"

class AddressSpace : public gfx1100::Device {
public:
  using Access = gfx1100::Access;

  // Every region can be read. `allowed` is what else it permits.
  void add(const void *start, uint64_t size, Access allowed) {
    regions[reinterpret_cast<uint64_t>(start)] = {size, allowed};
  }

  void remove(const void *start) { regions.erase(reinterpret_cast<uint64_t>(start)); }

  bool holds(uint64_t address, uint64_t size) const {
    auto found = regions.lower_bound(address);
    return found != regions.end() && address - found->first + size <= found->second.size;
  }

  char *global(uint64_t address, uint64_t size, Access access) override {
    if (!holds(address, size)) gfx1100::fault("address " + gfx1100::hex(address) + " is outside known memory");
    if (access != Access::read && access != regions.lower_bound(address)->second.allowed)
      gfx1100::fault("address " + gfx1100::hex(address) + " is not " + (access == Access::write ? "writable" : "code"));
    return reinterpret_cast<char *>(address);
  }

private:
  struct Region {
    uint64_t size;
    Access allowed;
  };

  // Descending, so that `lower_bound` finds the last region that starts at or before an address.
  std::map<uint64_t, Region, std::greater<>> regions;
};
