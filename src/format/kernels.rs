//! The kernels of an AMD code object or an NVIDIA cubin, and what each needs of its GPU.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::bytes::slice;
use super::cubin::{CubinAttributes, EIATTR_MIN_STACK_SIZE};
use super::device_elf::EM_CUDA;
use super::elf::{Elf, Home, abi};
use super::message_pack::{Token, TokenReader};
use super::{Magic, code_object_notes, cubin_symbols};
use crate::Result;
use crate::error::bail;

/// An AMD kernel's descriptor has the kernel's name with this suffix.
pub const DESCRIPTOR_SUFFIX: &[u8] = b".kd";

const ELFABIVERSION_AMDGPU_HSA_V2: u8 = 0;
/// A cubin gives this stack size where recursion leaves the size open.
const UNKNOWN_STACK_SIZE: u32 = u32::MAX;

#[derive(Debug, Default)]
pub struct KernelRecord {
    pub name: Vec<u8>,
    /// The registers of each thread. On AMD these are the vector registers.
    pub registers: u64,
    pub scalar_registers: Option<u64>,
    /// LDS or shared memory, in bytes, without what a launch adds.
    pub shared: u64,
    /// The private memory of each thread, in bytes.
    pub scratch: u64,
    /// The kernel needs a stack of unknown size beyond `scratch`.
    pub has_dynamic_stack: bool,
    pub code_size: u64,
    /// The hash of the kernel's own machine code.
    pub code_hash: String,
    /// The hash of the machine code of all functions in the image that are not kernels, if there
    /// are any.
    pub functions_hash: Option<String>,
}

/// Returns the kernels of `image`. The list is empty unless the image is machine code, since other
/// formats have no registers assigned yet.
pub fn read(image: &[u8]) -> Result<Vec<KernelRecord>> {
    if Magic::of(image) != Magic::Elf {
        return Ok(Vec::new());
    }
    let elf = Elf::parse(image)?;
    let mut kernels = match elf.header.e_machine {
        abi::EM_AMDGPU => amd(&elf)?,
        EM_CUDA => nvidia(&elf)?,
        _ => return Ok(Vec::new()),
    };
    add_hashes(&elf, &mut kernels)?;
    Ok(kernels)
}

fn add_hashes(elf: &Elf<'_>, kernels: &mut [KernelRecord]) -> Result<()> {
    const HASH_DIGITS: usize = 16;
    let hash = |bytes: &[u8]| blake3::hash(bytes).to_hex()[..HASH_DIGITS].to_owned();
    let mut code = machine_code_by_name(elf)?;
    for kernel in kernels.iter_mut() {
        kernel.code_hash = hash(&code.remove(&kernel.name).unwrap_or_default().concat());
    }
    let mut others = BTreeSet::new();
    for (name, copies) in code {
        // The name of a local function holds an id that changes from build to build. The id follows
        // a dot, or comes first in nvcc's names.
        let stable =
            name.split(|&byte| byte == b'.').next().filter(|it| !it.starts_with(b"__nv_static_"));
        others.extend(copies.into_iter().map(|it| hash(stable.unwrap_or_default()) + &hash(it)));
    }
    let of_others = (!others.is_empty()).then(|| hash(String::from_iter(others).as_bytes()));
    for kernel in kernels {
        kernel.functions_hash.clone_from(&of_others);
    }
    Ok(())
}

/// Returns the machine code of the functions with each name. A cubin has a section for each
/// function, which also holds the functions that only that function calls.
fn machine_code_by_name<'e>(elf: &'e Elf<'_>) -> Result<HashMap<Vec<u8>, Vec<&'e [u8]>>> {
    let mut code: HashMap<_, Vec<_>> = HashMap::new();
    let mut seen = HashSet::new();
    let mut unread_size = elf.data.len();
    for symbol in [elf.dynamic_symbols()?, elf.symbols()?].concat() {
        let (abi::STT_FUNC, Home::Section(index)) = (symbol.kind, symbol.home) else { continue };
        let section = &elf.sections[index];
        let bytes = if elf.header.e_machine == EM_CUDA {
            let is_own = section.name.strip_prefix(b".text.") == Some(&*symbol.name);
            is_own.then_some(&*section.data)
        } else {
            let offset = symbol.value.wrapping_sub(section.header.sh_addr);
            slice(&section.data, offset, symbol.size, "a function").ok()
        };
        let Some(bytes) = bytes else { continue };
        // Aliases repeat a function, and must not make a small file take unbounded time.
        if seen.insert((bytes.as_ptr(), bytes.len())) && bytes.len() <= unread_size {
            unread_size -= bytes.len();
            code.entry(symbol.name.into_owned()).or_default().push(bytes);
        }
    }
    Ok(code)
}

fn amd(elf: &Elf<'_>) -> Result<Vec<KernelRecord>> {
    if elf.header.abi_version == ELFABIVERSION_AMDGPU_HSA_V2 {
        bail!("it is a code object of version 2 or older, whose kernels fatsaw does not read");
    }
    let mut kernels = described_by_metadata(elf)?;
    let symbols = [elf.dynamic_symbols()?, elf.symbols()?].concat();
    let sizes: HashMap<&[u8], u64> =
        symbols.iter().map(|symbol| (&*symbol.name, symbol.size)).collect();
    for kernel in &mut kernels {
        kernel.code_size = sizes.get(&*kernel.name).copied().unwrap_or(0);
    }
    Ok(kernels)
}

/// Returns the kernels that the notes of an AMD code object list, without their code sizes.
pub fn described_by_metadata(elf: &Elf<'_>) -> Result<Vec<KernelRecord>> {
    let mut kernels = Vec::new();
    // A link in several partitions leaves one note for each partition.
    for section in &elf.sections {
        for note in code_object_notes::metadata_in(section)? {
            amd_metadata(note, &mut kernels)?;
        }
    }
    Ok(kernels)
}

/// Returns the OpenMP kernels of an AMD code object whose threads wait for work from one main
/// thread, which is much slower than the other modes.
pub fn in_generic_mode(elf: &Elf<'_>) -> Result<HashSet<Vec<u8>>> {
    const MODE_OFFSET: u64 = 2;
    const OMP_TGT_EXEC_MODE_GENERIC: u8 = 1;
    let mut kernels = HashSet::new();
    for symbol in elf.dynamic_symbols()? {
        if let (Some(kernel), Home::Section(index)) =
            (symbol.name.strip_suffix(b"_kernel_environment"), symbol.home)
        {
            let section = &elf.sections[index];
            let offset =
                symbol.value.wrapping_sub(section.header.sh_addr).wrapping_add(MODE_OFFSET);
            if section.data.get(offset as usize) == Some(&OMP_TGT_EXEC_MODE_GENERIC) {
                kernels.insert(kernel.to_vec());
            }
        }
    }
    Ok(kernels)
}

fn amd_metadata(note: &[u8], kernels: &mut Vec<KernelRecord>) -> Result<()> {
    TokenReader::new(note).map(|reader, key| {
        if key != code_object_notes::KERNELS {
            return reader.value().map(drop);
        }
        let Token::Array(count) = reader.token()? else {
            bail!("damaged metadata: amdhsa.kernels is not a list")
        };
        for _ in 0..count {
            kernels.push(amd_kernel(reader)?);
        }
        Ok(())
    })
}

fn amd_kernel(reader: &mut TokenReader<'_>) -> Result<KernelRecord> {
    let mut kernel = KernelRecord::default();
    reader.map(|reader, key| {
        match (key, reader.value()?) {
            (b".symbol", Token::Text(name)) => {
                kernel.name = name.strip_suffix(DESCRIPTOR_SUFFIX).unwrap_or(name).to_vec()
            }
            (b".vgpr_count", Token::Number(count)) => kernel.registers = count,
            (b".sgpr_count", Token::Number(count)) => kernel.scalar_registers = Some(count),
            (b".group_segment_fixed_size", Token::Number(size)) => kernel.shared = size,
            (b".private_segment_fixed_size", Token::Number(size)) => kernel.scratch = size,
            (b".uses_dynamic_stack", Token::Boolean(is_used)) => kernel.has_dynamic_stack = is_used,
            _ => {}
        }
        Ok(())
    })?;
    if kernel.name.is_empty() {
        bail!("damaged metadata: a kernel has no symbol");
    }
    Ok(kernel)
}

/// Returns the kernels of a cubin. The layout is not documented; this reading agrees with
/// `cuobjdump -res-usage`.
fn nvidia(elf: &Elf<'_>) -> Result<Vec<KernelRecord>> {
    let attributes = CubinAttributes::in_sections(&elf.sections)?;
    let sizes: HashMap<&[u8], u64> =
        elf.sections.iter().map(|section| (&*section.name, section.header.sh_size)).collect();
    let mut kernels = Vec::new();
    for (index, symbol) in elf.symbols()?.iter().enumerate() {
        let Home::Section(code) = symbol.home else { continue };
        if symbol.kind != abi::STT_FUNC || !cubin_symbols::is_kernel(symbol) {
            continue;
        }

        let stated_size = attributes.get(EIATTR_MIN_STACK_SIZE, index as u32);
        let stack_size =
            stated_size.filter(|&size| size != UNKNOWN_STACK_SIZE).map_or(0, u64::from);
        let size_of =
            |prefix: &[u8]| sizes.get(&*[prefix, &symbol.name].concat()).copied().unwrap_or(0);
        let code = &elf.sections[code];
        kernels.push(KernelRecord {
            name: symbol.name.to_vec(),
            registers: attributes.registers(index as u32, code).into(),
            scalar_registers: None,
            shared: size_of(b".nv.shared."),
            scratch: size_of(b".nv.local.").saturating_add(stack_size),
            has_dynamic_stack: stated_size == Some(UNKNOWN_STACK_SIZE),
            code_size: code.header.sh_size,
            ..KernelRecord::default()
        });
    }
    Ok(kernels)
}
