// The device behind the recorder in `build --execute`, and the HIP functions that move its data.
#include <algorithm>
#include <cstdlib>

#include "../bytes.h"
#include "../executor.h"
#include "../gfx1100/interpreter.h"
#include "loader.h"

namespace {

using gfx1100::Access;
using gfx1100::DispatchPacket;
using gfx1100::KernelDescriptor;

// What hipLimitStackSize would be set to. Kernels get it if the compiler could not bound their stack.
constexpr uint32_t dynamic_stack_size = 8192;

uint64_t device_address(const void *pointer) { return reinterpret_cast<uint64_t>(pointer); }

uint64_t hidden_argument(const std::string &kind, Dim3 grid, Dim3 block, size_t lds) {
  const std::pair<const char *, uint64_t> values[] = {
      {"hidden_block_count_x", grid.x}, {"hidden_block_count_y", grid.y}, {"hidden_block_count_z", grid.z},
      {"hidden_group_size_x", block.x}, {"hidden_group_size_y", block.y}, {"hidden_group_size_z", block.z},
      {"hidden_grid_dims", 3},          {"hidden_dynamic_lds_size", lds},
  };
  for (auto [name, value] : values)
    if (kind == name) return value;
  // Offsets and remainders are zero in HIP. The rest point to services that are not here, so a use faults.
  return 0;
}

class InterpretedGpu : public Executor {
public:
  AddressSpace memory;

  void load(const std::vector<CodeObject> &objects) override {
    auto is_ours = [](const CodeObject &object) { return object.target == "gfx1100"; };
    auto object = std::find_if(objects.begin(), objects.end(), is_ours);
    require(object != objects.end(), "there is no code for gfx1100");
    images.push_back(load_code_object(object->bytes, memory));
  }

  void add_variable(size_t image, const std::string &name, const void *shadow) override {
    variables.emplace(shadow, images.at(image).symbols.at(name));
  }

  void add_managed(size_t image, const std::string &name, void *storage, size_t size) override {
    memory.add(storage, size, Access::write);
    std::memcpy(memory.global(images.at(image).symbols.at(name), 8, Access::read), &storage, 8);
  }

  void launch(size_t image, const std::string &kernel, Dim3 grid, Dim3 block, void **arguments, size_t lds) override {
    const LoadedObject &object = images.at(image);
    require(object.argument_lists.count(kernel + ".kd"), "the metadata does not describe " + kernel);
    DispatchPacket packet = make_packet(object.symbols.at(kernel + ".kd"), grid, block, lds);

    // The compiler may widen a load of the last arguments, up to their alignment of 16.
    std::string kernarg((memory.load<KernelDescriptor>(packet.kernel_object).kernarg_size + 15) & ~15, '\0');
    for (const auto &[kind, offset, size] : object.argument_lists.at(kernel + ".kd")) {
      bool is_hidden = kind.rfind("hidden_", 0) == 0;
      require(offset + size <= kernarg.size() && (!is_hidden || size <= 8), "an argument of " + kernel + " does not fit");
      uint64_t hidden = hidden_argument(kind, grid, block, lds);
      std::memcpy(&kernarg[offset], is_hidden ? &hidden : *arguments++, size);
    }
    packet.kernarg_address = device_address(kernarg.data());

    memory.add(&packet, sizeof packet, Access::read);
    memory.add(kernarg.data(), kernarg.size(), Access::read);
    try {
      interpreter.dispatch(device_address(&packet), 0);
    } catch (const std::exception &error) {
      gfx1100::fault(kernel + ": " + error.what());
    }
    memory.remove(kernarg.data());
    memory.remove(&packet);
  }

  // The host may write a __constant__ variable, although kernels may not.
  char *in_variable(const void *shadow, size_t offset, size_t size) {
    require(variables.count(shadow), "a copy names a variable that is not registered");
    return memory.global(variables.at(shadow) + offset, size, Access::read);
  }

private:
  DispatchPacket make_packet(uint64_t kernel_object, Dim3 grid, Dim3 block, size_t lds) {
    auto descriptor = memory.load<KernelDescriptor>(kernel_object);
    DispatchPacket packet = {};
    packet.kernel_object = kernel_object;
    int axis = 0;
    for (auto size : {&Dim3::x, &Dim3::y, &Dim3::z}) {
      require(grid.*size != 0 && block.*size != 0, "a launch is empty");
      packet.workgroup_size[axis] = block.*size;
      packet.grid_size[axis++] = grid.*size * block.*size;
    }
    packet.group_segment_size = descriptor.group_segment_fixed_size + lds;
    packet.private_segment_size = descriptor.private_segment_fixed_size;
    if (descriptor.kernel_code_properties & KernelDescriptor::uses_dynamic_stack)
      packet.private_segment_size = std::max(packet.private_segment_size, dynamic_stack_size);
    return packet;
  }

  gfx1100::Interpreter interpreter{memory};
  std::vector<LoadedObject> images;
  std::map<const void *, uint64_t> variables;
};

InterpretedGpu &gpu() {
  static InterpretedGpu &instance = *new InterpretedGpu;
  return instance;
}

} // namespace

Executor &linked_executor() { return gpu(); }

extern "C" {

int hipMallocManaged(void **pointer, size_t size, unsigned) {
  *pointer = std::calloc(1, size);
  gpu().memory.add(*pointer, size, Access::write);
  return 0;
}

int hipFree(void *pointer) {
  gpu().memory.remove(pointer);
  std::free(pointer);
  return 0;
}

int hipMemcpyToSymbol(const void *shadow, const void *from, size_t size, size_t offset, int) {
  fail_on_error([&] { std::memcpy(gpu().in_variable(shadow, offset, size), from, size); });
  return 0;
}

int hipMemcpyFromSymbol(void *to, const void *shadow, size_t size, size_t offset, int) {
  fail_on_error([&] { std::memcpy(to, gpu().in_variable(shadow, offset, size), size); });
  return 0;
}

} // extern "C"
