//! What the ELF header of an AMD code object or an NVIDIA cubin says about its target.

use object::LittleEndian;

use super::elf::{Elf, abi};
use crate::target::amd::Processor;

pub const EM_CUDA: abi::Machine = abi::Machine(190);

// These names are those of LLVM's `ELF.h`.
const ELFABIVERSION_CUDA_V2: u8 = 8;
const EF_CUDA_SM: u32 = 0xff;
const EF_CUDA_SM_OFFSET: u32 = 8;
const EF_CUDA_ACCELERATORS_V1: u32 = 0x800;
const EF_CUDA_ACCELERATORS: u32 = 0x8;

const ELFABIVERSION_AMDGPU_HSA_V4: u8 = 2;
const EF_AMDGPU_FEATURE_XNACK_V4: u32 = 0x300;
const EF_AMDGPU_FEATURE_XNACK_OFF_V4: u32 = 0x200;
const EF_AMDGPU_FEATURE_XNACK_ON_V4: u32 = 0x300;
const EF_AMDGPU_FEATURE_SRAMECC_V4: u32 = 0xc00;
const EF_AMDGPU_FEATURE_SRAMECC_OFF_V4: u32 = 0x800;
const EF_AMDGPU_FEATURE_SRAMECC_ON_V4: u32 = 0xc00;

/// Whether `kind` is one of the section types that a relocatable cubin uses for memory that takes
/// no room in the file, like `SHT_NOBITS`.
pub fn is_cuda_no_bits(kind: abi::SectionType) -> bool {
    const SHT_CUDA_GLOBAL: u32 = 0x7000_0007;
    const SHT_CUDA_LOCAL: u32 = 0x7000_0009;
    const SHT_CUDA_SHARED: u32 = 0x7000_000a;
    const SHT_CUDA_RESERVED_SHARED: u32 = 0x7000_0015;
    matches!(kind.0, SHT_CUDA_GLOBAL | SHT_CUDA_LOCAL | SHT_CUDA_SHARED | SHT_CUDA_RESERVED_SHARED)
}

/// Returns the target id of a device image. The id is empty for any other ELF file and for a
/// processor not known here.
pub fn target(elf: &Elf<'_>) -> String {
    let flags = elf.header.e_flags.0;
    match elf.header.e_machine {
        abi::EM_AMDGPU => amd_target(flags, elf.header.abi_version).unwrap_or_default(),
        EM_CUDA => nvidia_target(flags, elf.header.abi_version),
        _ => String::new(),
    }
}

/// Returns the version of the AMD code object that starts with `header`. Only code objects for HSA
/// have a version.
pub fn code_object_version(header: &[u8]) -> Option<u64> {
    const EI_OSABI: usize = 7;
    const ELFOSABI_AMDGPU_HSA: u8 = 64;
    const VERSION_OF_FIRST_ABI: u64 = 2;
    match *header.get(EI_OSABI..)? {
        [ELFOSABI_AMDGPU_HSA, abi, ..] => Some(VERSION_OF_FIRST_ABI + u64::from(abi)),
        _ => None,
    }
}

/// Returns the size of the device image that `data` starts with. Linkers put the section headers or
/// the program headers last, and the caller's parse fails if a section lies behind them.
pub fn size(data: &[u8]) -> Option<usize> {
    let (header, _) = object::pod::from_bytes::<abi::FileHeader64<LittleEndian>>(data).ok()?;
    let end =
        |offset: u64, count: u16, size: u16| offset.checked_add(u64::from(count) * u64::from(size));
    let endian = LittleEndian;
    let sections = end(
        header.e_shoff.get(endian),
        header.e_shnum.get(endian),
        header.e_shentsize.get(endian),
    )?;
    let segments = end(
        header.e_phoff.get(endian),
        header.e_phnum.get(endian),
        header.e_phentsize.get(endian),
    )?;
    usize::try_from(sections.max(segments)).ok().filter(|_| header.e_shnum.get(endian) > 0)
}

fn nvidia_target(flags: u32, abi_version: u8) -> String {
    // The architecture moved up a byte with the ABI of Blackwell.
    let (number, arch_specific) = if abi_version >= ELFABIVERSION_CUDA_V2 {
        (flags >> EF_CUDA_SM_OFFSET & EF_CUDA_SM, EF_CUDA_ACCELERATORS)
    } else {
        (flags & EF_CUDA_SM, EF_CUDA_ACCELERATORS_V1)
    };
    let suffix = if flags & arch_specific != 0 { "a" } else { "" };
    format!("sm_{number}{suffix}")
}

fn amd_target(flags: u32, abi_version: u8) -> Option<String> {
    let mut id = Processor::of_machine(flags as u8)?.name.to_owned();
    if abi_version >= ELFABIVERSION_AMDGPU_HSA_V4 {
        id += match flags & EF_AMDGPU_FEATURE_SRAMECC_V4 {
            EF_AMDGPU_FEATURE_SRAMECC_ON_V4 => ":sramecc+",
            EF_AMDGPU_FEATURE_SRAMECC_OFF_V4 => ":sramecc-",
            _ => "",
        };
        id += match flags & EF_AMDGPU_FEATURE_XNACK_V4 {
            EF_AMDGPU_FEATURE_XNACK_ON_V4 => ":xnack+",
            EF_AMDGPU_FEATURE_XNACK_OFF_V4 => ":xnack-",
            _ => "",
        };
    }
    Some(id)
}
