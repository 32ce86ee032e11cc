//! What the ELF header of an AMD code object or an NVIDIA cubin says about its target.

use super::elf::{Elf, abi};
use crate::target::amd::Processor;

pub const EM_CUDA: abi::Machine = abi::Machine(190);

/// A relocatable cubin has types of its own for global, local, shared and reserved shared memory,
/// which take no room in the file.
pub fn is_cuda_no_bits(kind: abi::SectionType) -> bool {
    matches!(kind.0, 0x7000_0007 | 0x7000_0009 | 0x7000_000a | 0x7000_0015)
}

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
    let mut id = Processor::of_machine(flags as u8)?.name.to_owned();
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
