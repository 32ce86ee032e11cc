// The structures through which a runtime starts a kernel, as LLVM's AMDGPUUsage and HSA define them.
#pragma once

#include <cstdint>

namespace gfx1100 {

using u8 = uint8_t;
using u16 = uint16_t;
using u32 = uint32_t;
using u64 = uint64_t;
using i8 = int8_t;
using i16 = int16_t;
using i32 = int32_t;
using i64 = int64_t;

struct DispatchPacket {
  u16 header, setup;
  u16 workgroup_size[3], reserved0;
  // In work-items.
  u32 grid_size[3];
  u32 private_segment_size, group_segment_size;
  u64 kernel_object, kernarg_address, reserved2, completion_signal;
};

struct KernelDescriptor {
  enum Property : u16 {
    enable_sgpr_dispatch_ptr = 1 << 1,
    enable_sgpr_queue_ptr = 1 << 2,
    enable_sgpr_kernarg_segment_ptr = 1 << 3,
    enable_sgpr_dispatch_id = 1 << 4,
    enable_wavefront_size32 = 1 << 10,
    uses_dynamic_stack = 1 << 11,
  };

  u32 group_segment_fixed_size, private_segment_fixed_size, kernarg_size, reserved0;
  i64 kernel_code_entry_byte_offset;
  u8 reserved1[20];
  u32 compute_pgm_rsrc3, compute_pgm_rsrc1, compute_pgm_rsrc2;
  u16 kernel_code_properties, kernarg_preload;
  u32 reserved3;

  // There is no such count for SGPRs: since gfx10, every wave gets all of them.
  u32 vgpr_count() const { return ((compute_pgm_rsrc1 & 0x3f) + 1) * 8; }
  bool enable_private_segment() const { return compute_pgm_rsrc2 & 1; }
  u32 user_sgpr_count() const { return compute_pgm_rsrc2 >> 1 & 0x1f; }
  bool enable_sgpr_workgroup_id(int axis) const { return compute_pgm_rsrc2 >> (7 + axis) & 1; }
  // The last axis whose work-item id the kernel gets.
  int enable_vgpr_workitem_id() const { return compute_pgm_rsrc2 >> 11 & 3; }
};

static_assert(sizeof(DispatchPacket) == 64 && sizeof(KernelDescriptor) == 64);

} // namespace gfx1100
