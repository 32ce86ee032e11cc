//! What the ELF header of an AMD code object or an NVIDIA cubin says about its target.

use super::elf::{Elf, abi};

pub const EM_CUDA: abi::Machine = abi::Machine(190);

/// The bit of a cubin symbol's `st_other` that marks a kernel.
pub const STO_CUDA_ENTRY: u8 = 0x10;

/// A relocatable cubin has types of its own for global, local, shared and reserved shared memory,
/// which take no room in the file.
pub fn is_cuda_no_bits(kind: abi::SectionType) -> bool {
    matches!(kind.0, 0x7000_0007 | 0x7000_0009 | 0x7000_000a | 0x7000_0015)
}

/// The low byte of an AMD code object's flags.
#[rustfmt::skip]
const AMD_PROCESSORS: &[(u32, &str)] = &[
    (0x20, "gfx600"), (0x21, "gfx601"), (0x22, "gfx700"), (0x23, "gfx701"), (0x24, "gfx702"),
    (0x25, "gfx703"), (0x26, "gfx704"), (0x28, "gfx801"), (0x29, "gfx802"), (0x2a, "gfx803"),
    (0x2b, "gfx810"), (0x2c, "gfx900"), (0x2d, "gfx902"), (0x2e, "gfx904"), (0x2f, "gfx906"),
    (0x30, "gfx908"), (0x31, "gfx909"), (0x32, "gfx90c"), (0x33, "gfx1010"), (0x34, "gfx1011"),
    (0x35, "gfx1012"), (0x36, "gfx1030"), (0x37, "gfx1031"), (0x38, "gfx1032"), (0x39, "gfx1033"),
    (0x3a, "gfx602"), (0x3b, "gfx705"), (0x3c, "gfx805"), (0x3d, "gfx1035"), (0x3e, "gfx1034"),
    (0x3f, "gfx90a"), (0x41, "gfx1100"), (0x42, "gfx1013"), (0x43, "gfx1150"), (0x44, "gfx1103"),
    (0x45, "gfx1036"), (0x46, "gfx1101"), (0x47, "gfx1102"), (0x48, "gfx1200"), (0x49, "gfx1250"),
    (0x4a, "gfx1151"), (0x4c, "gfx942"), (0x4e, "gfx1201"), (0x4f, "gfx950"), (0x51, "gfx9-generic"),
    (0x52, "gfx10-1-generic"), (0x53, "gfx10-3-generic"), (0x54, "gfx11-generic"), (0x55, "gfx1152"), (0x58, "gfx1153"),
    (0x59, "gfx12-generic"), (0x5a, "gfx1251"), (0x5f, "gfx9-4-generic"),
];

/// The target id of a device image; empty for any other ELF file and for a processor not known
/// here.
pub fn target(elf: &Elf<'_>) -> String {
    let flags = elf.header.e_flags.0;
    let suffix = |arch_specific: u32| if flags & arch_specific != 0 { "a" } else { "" };
    match elf.header.e_machine {
        abi::EM_AMDGPU => amd_target(flags, elf.header.abi_version).unwrap_or_default(),
        // The architecture moved up a byte with the ABI of Blackwell.
        EM_CUDA if elf.header.abi_version >= 8 => format!("sm_{}{}", flags >> 8 & 0xff, suffix(8)),
        EM_CUDA => format!("sm_{}{}", flags & 0xff, suffix(0x800)),
        _ => String::new(),
    }
}

/// The version of the AMD code object that starts with `header`. Only those for HSA have one.
pub fn code_object_version(header: &[u8]) -> Option<u64> {
    const EI_OSABI: usize = 7;
    const ELFOSABI_AMDGPU_HSA: u8 = 64;
    const VERSION_OF_FIRST_ABI: u64 = 2;
    match *header.get(EI_OSABI..)? {
        [ELFOSABI_AMDGPU_HSA, abi, ..] => Some(VERSION_OF_FIRST_ABI + u64::from(abi)),
        _ => None,
    }
}

fn amd_target(flags: u32, abi_version: u8) -> Option<String> {
    const ABI_OF_CODE_OBJECT_V4: u8 = 2;
    let mut id = AMD_PROCESSORS.iter().find(|(number, _)| *number == flags & 0xff)?.1.to_owned();
    for (name, shift) in [("sramecc", 10), ("xnack", 8)] {
        match flags >> shift & 3 {
            setting @ (2 | 3) if abi_version >= ABI_OF_CODE_OBJECT_V4 => {
                id += &format!(":{name}{}", if setting == 3 { '+' } else { '-' })
            }
            _ => {}
        }
    }
    Some(id)
}
