#include "interpreter.h"

#include <unistd.h>

#include <algorithm>
#include <array>

#include "wave.h"

namespace gfx1100 {
namespace {

// A miscompiled loop must fail its test, and not hang it.
constexpr u64 most_steps_in_a_workgroup = 20'000'000;

using Triple = std::array<u32, 3>;

struct Launch {
  u64 packet_address, queue_address;
  DispatchPacket packet;
  KernelDescriptor descriptor;

  u32 workgroups(int axis) const {
    return (packet.grid_size[axis] + packet.workgroup_size[axis] - 1) / packet.workgroup_size[axis];
  }
};

void set_scalar_registers(Wave &wave, const Launch &launch, Triple workgroup) {
  const std::pair<u16, u64> user_sgprs[] = {
      {KernelDescriptor::enable_sgpr_dispatch_ptr, launch.packet_address},
      {KernelDescriptor::enable_sgpr_queue_ptr, launch.queue_address},
      {KernelDescriptor::enable_sgpr_kernarg_segment_ptr, launch.packet.kernarg_address},
      {KernelDescriptor::enable_sgpr_dispatch_id, 0},
  };
  u32 next = 0, properties = launch.descriptor.kernel_code_properties & ~KernelDescriptor::uses_dynamic_stack;
  for (auto [property, value] : user_sgprs) {
    if (!(properties & property)) continue;
    properties &= ~property;
    wave.sgprs[next++] = value;
    wave.sgprs[next++] = value >> 32;
  }
  if (properties != KernelDescriptor::enable_wavefront_size32)
    fault("the kernel is not for wave32, or has properties that are not modelled: " + hex(properties));
  if (next > launch.descriptor.user_sgpr_count())
    fault("the arguments are past the budget of " + std::to_string(launch.descriptor.user_sgpr_count()) + " user SGPRs");

  next = launch.descriptor.user_sgpr_count();
  for (int axis = 0; axis < 3; ++axis)
    if (launch.descriptor.enable_sgpr_workgroup_id(axis)) wave.sgprs[next++] = workgroup[axis];
}

std::vector<Wave> make_waves(Device &device, std::vector<char> &lds, const Launch &launch, Triple workgroup) {
  const auto &[packet_address, queue_address, packet, descriptor] = launch;
  Triple size;
  for (int axis = 0; axis < 3; ++axis) {
    u32 full = packet.workgroup_size[axis];
    size[axis] = std::min(full, packet.grid_size[axis] - workgroup[axis] * full);
  }

  std::vector<Wave> waves;
  for (u32 item = 0; item < size[0] * size[1] * size[2]; ++item) {
    u32 lane = item % wave_size;
    if (lane == 0) {
      u32 scratch_size = descriptor.enable_private_segment() ? packet.private_segment_size : 0;
      Wave &wave = waves.emplace_back(device, lds, descriptor.vgpr_count(), scratch_size);
      wave.pc = packet.kernel_object + descriptor.kernel_code_entry_byte_offset;
      wave.sgprs[exec_lo] = wave.sgprs[exec_hi] = 0;
      set_scalar_registers(wave, launch, workgroup);
    }

    // v0 holds the work-item's ids, in ten bits each.
    Triple id = {item % size[0], item / size[0] % size[1], item / size[0] / size[1]};
    u32 packed = 0;
    for (int axis = 0; axis <= descriptor.enable_vgpr_workitem_id(); ++axis) packed |= id.at(axis) << 10 * axis;
    waves.back().vgpr(0)[lane] = packed;
    waves.back().sgprs[exec_lo] |= 1u << lane;
  }
  return waves;
}

} // namespace

void Interpreter::dispatch(u64 packet_address, u64 queue) {
  auto packet = device.load<DispatchPacket>(packet_address);
  Launch launch{packet_address, queue, packet, device.load<KernelDescriptor>(packet.kernel_object)};
  for (u32 z = 0; z < launch.workgroups(2); ++z)
    for (u32 y = 0; y < launch.workgroups(1); ++y)
      for (u32 x = 0; x < launch.workgroups(0); ++x) {
        std::vector<char> lds(packet.group_segment_size, char(poison));
        auto waves = make_waves(device, lds, launch, {x, y, z});
        run_workgroup(waves);
      }
}

void Interpreter::run_workgroup(std::vector<Wave> &waves) {
  steps_left = most_steps_in_a_workgroup;
  for (;;) {
    size_t counts[Wave::ended + 1] = {};
    for (Wave &wave : waves) {
      run_wave(wave);
      ++counts[wave.state];
    }
    if (counts[Wave::ended] == waves.size()) return;

    // A barrier opens once all waves that have not ended wait at it.
    auto to_wake = counts[Wave::sleeping] ? Wave::sleeping : Wave::at_barrier;
    if (to_wake == Wave::sleeping) usleep(100);
    for (Wave &wave : waves)
      if (wave.state == to_wake) wave.state = Wave::running;
  }
}

void Interpreter::run_wave(Wave &wave) {
  while (wave.state == Wave::running) {
    if (steps_left-- == 0) fault("the kernel does not end");
    auto found = decoded.find(wave.pc);
    if (found == decoded.end()) found = decoded.emplace(wave.pc, decode(device, wave.pc)).first;
    const Instruction &instruction = found->second;
    wave.pc += instruction.size;
    try {
      wave.execute(instruction);
    } catch (const std::exception &error) {
      fault(error.what() + (" in '" + instruction.text + "'"));
    }
  }
}

} // namespace gfx1100
