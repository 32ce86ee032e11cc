//! The functions that compilers generate to register device code, and what each refers to.

use std::collections::HashMap;

use super::{Location, View};
use crate::Result;
use crate::format::elf::pointer::{Pointee, Spot};
use crate::format::elf::{Home, Symbol, abi};
use crate::format::instructions;
use crate::format::instructions::x86_64::{self, Constants};

/// The functions that hand a fat binary to the runtime or to a device link's stub, by how their
/// names start.
const CONSTRUCTORS: [&str; 3] =
    ["__hip_module_ctor", "__cuda_module_ctor", "__sti____cudaRegisterAll"];
/// The same in the new driver's wrappers and in ours, which take their names from an entry section.
const WALKING_CONSTRUCTORS: [&str; 3] =
    [".hip.fatbin_reg", ".cuda.fatbin_reg", "register_fat_binary"];
/// The functions that then register kernels and variables, where they are not inlined.
const LISTERS: [&str; 5] = [
    "__hip_register_globals",
    "__cuda_register_globals",
    ".hip.globals_reg",
    ".cuda.globals_reg",
    "__nv_cudaEntityRegisterCallback",
];

/// The registration code of one compilation.
pub(super) struct Routine<'a> {
    /// In the order of the constructor's code, and then of its lister's.
    pub references: Vec<Location<'a>>,
    /// Whether all its code was found and understood.
    pub is_complete: bool,
    pub walks_entries: bool,
    /// Empty unless it is x86-64 code.
    pub calls: Vec<Call<'a>>,
}

pub(super) struct Call<'a> {
    pub callee: Option<Location<'a>>,
    /// What the code between the previous call and this one refers to.
    pub operands: Vec<Location<'a>>,
    pub constants: Constants,
}

struct Function<'a> {
    start: Spot,
    size: u64,
    /// Counts the file symbols before it.
    source_file: usize,
    is_constructor: bool,
    walks_entries: bool,
    references: Option<Vec<Location<'a>>>,
    /// Where in the function each of its references is.
    offsets: Vec<u64>,
}

pub(super) fn routines<'a>(view: &View<'_, 'a>) -> Result<Vec<Routine<'a>>> {
    let mut functions = functions(view);
    if view.elf.is_relocatable() {
        read_relocations(view, &mut functions)?;
    } else {
        for function in &mut functions {
            if let Some((offsets, references)) = read_instructions(view, function) {
                (function.offsets, function.references) = (offsets, Some(references));
            }
        }
    }
    let (constructors, listers): (Vec<_>, Vec<_>) =
        functions.into_iter().partition(|function| function.is_constructor);
    let (mut user_of, mut in_file) = (HashMap::new(), HashMap::<usize, Vec<usize>>::new());
    for (index, constructor) in constructors.iter().enumerate() {
        user_of.extend(
            constructor.references.iter().flatten().map(|location| (location.clone(), index)),
        );
        in_file.entry(constructor.source_file).or_default().push(index);
    }
    let routine = |function: Function<'a>| Routine {
        calls: calls(view, &function),
        is_complete: function.references.is_some(),
        walks_entries: function.walks_entries,
        references: function.references.unwrap_or_default(),
    };
    let mut routines: Vec<Routine<'a>> = constructors.into_iter().map(routine).collect();
    for lister in listers {
        // A call within a section has no relocation.
        let only_one_beside =
            in_file.get(&lister.source_file).filter(|beside| beside.len() == 1).map(|one| one[0]);
        match user_of.get(&Location::Here(lister.start)).copied().or(only_one_beside) {
            Some(user) => {
                routines[user].is_complete &= lister.references.is_some();
                routines[user].calls.extend(calls(view, &lister));
                routines[user].references.extend(lister.references.into_iter().flatten());
            }
            None => {
                let suspects = in_file.remove(&lister.source_file).unwrap_or_default();
                suspects.into_iter().for_each(|suspect| routines[suspect].is_complete = false);
            }
        }
    }
    Ok(routines)
}

/// Sorted by where they lie.
fn functions<'a>(view: &View<'_, 'a>) -> Vec<Function<'a>> {
    let (mut functions, mut source_file) = (Vec::new(), 0);
    for symbol in view.symbols {
        source_file += usize::from(symbol.kind == abi::STT_FILE);
        if symbol.kind != abi::STT_FUNC {
            continue;
        }
        // nvcc's are static C++ functions. Link-time optimisation appends numbers.
        let mangled = symbol.name.strip_prefix(b"_ZL");
        let name = mangled.map_or(&*symbol.name, |rest| rest.get(2..).unwrap_or_default());
        let is_among =
            |names: &[&str]| names.iter().any(|known| name.starts_with(known.as_bytes()));
        let walks_entries = is_among(&WALKING_CONSTRUCTORS);
        let is_constructor = walks_entries || is_among(&CONSTRUCTORS);
        if let Some(start) = view.spot_of(symbol).filter(|_| is_constructor || is_among(&LISTERS)) {
            functions.push(Function {
                start,
                size: symbol.size,
                source_file,
                is_constructor,
                walks_entries,
                references: None,
                offsets: Vec::new(),
            });
        }
    }
    functions.sort_by_key(|function| function.start);
    functions.dedup_by_key(|function| function.start);
    functions
}

fn code_of<'v>(view: &'v View<'_, '_>, function: &Function<'_>) -> Option<&'v [u8]> {
    let start = function.start;
    view.elf.sections[start.section]
        .data
        .get(start.offset as usize..)?
        .get(..function.size as usize)
}

fn calls<'a>(view: &View<'_, 'a>, function: &Function<'a>) -> Vec<Call<'a>> {
    let mut calls = Vec::new();
    if view.elf.header.e_machine != abi::EM_X86_64 || function.walks_entries {
        return calls;
    }

    let locations = function.references.iter().flatten().cloned();
    let mut references = function.offsets.iter().copied().zip(locations).peekable();
    for site in x86_64::calls(code_of(view, function).unwrap_or_default()) {
        let mut call = Call { callee: None, operands: Vec::new(), constants: site.constants };
        while let Some((offset, location)) = references.next_if(|it| it.0 < site.range.end) {
            if site.range.contains(&offset) {
                call.callee = Some(location);
            } else {
                call.operands.push(location);
            }
        }
        calls.push(call);
    }
    calls
}

/// Returns the function's references, and where in it each one is.
fn read_instructions<'a>(
    view: &View<'_, 'a>,
    function: &Function<'a>,
) -> Option<(Vec<u64>, Vec<Location<'a>>)> {
    let (header, start) = (&view.elf.header, function.start);
    let code = code_of(view, function)?;
    let used = instructions::addresses(
        header.e_machine,
        code,
        view.address(start),
        header.e_type == abi::ET_EXEC,
    )?;
    let found = used.into_iter().filter_map(|(at, address)| Some((at, view.map.find(address)?)));
    Some(found.map(|(at, spot)| (at, Location::Here(spot))).unzip())
}

fn read_relocations<'a>(view: &View<'_, 'a>, functions: &mut [Function<'a>]) -> Result<()> {
    let elf = view.elf;
    for table in elf.sections.iter().filter(|section| section.is_relocations()) {
        let section = table.header.sh_info as usize;
        if functions.binary_search_by_key(&section, |function| function.start.section).is_err() {
            continue;
        }
        let mut relocations = elf.relocations(table)?;
        relocations.sort_by_key(|relocation| relocation.r_offset);
        for relocation in relocations {
            let at = Spot { section, offset: relocation.r_offset };
            let before = functions.partition_point(|function| function.start <= at);
            let contains = |function: &&mut Function<'a>| {
                function.start.section == section
                    && at.offset - function.start.offset < function.size
            };
            let Some(function) = functions[..before].last_mut().filter(contains) else { continue };
            let Some(symbol) = view.symbols.get(relocation.r_sym as usize) else { continue };
            let addend = match table.header.sh_type {
                abi::SHT_REL => elf.word(at).unwrap_or(0) as i32 as u64,
                _ => relocation.r_addend as u64,
            };
            let addend = addend
                .wrapping_add_signed(distance_to_origin(elf.header.e_machine, relocation.r_type));
            let references = function.references.get_or_insert_default();
            if let Some(location) = location(view, symbol, addend) {
                references.push(location);
                function.offsets.push(at.offset - function.start.offset);
            }
        }
    }
    Ok(())
}

/// A relative operand counts from the start or the end of its instruction, which its addend makes
/// up for.
fn distance_to_origin(machine: abi::Machine, kind: abi::RelocationType) -> i64 {
    match (machine, kind) {
        (abi::EM_X86_64, abi::R_X86_64_PC32 | abi::R_X86_64_PLT32 | abi::R_X86_64_GOTPCREL) => 4,
        (abi::EM_X86_64, abi::R_X86_64_GOTPCRELX | abi::R_X86_64_REX_GOTPCRELX) => 4,
        (abi::EM_S390, abi::R_390_PC32DBL | abi::R_390_PLT32DBL | abi::R_390_GOTENT) => -2,
        _ => 0,
    }
}

fn location<'a>(view: &View<'_, 'a>, symbol: &Symbol<'a>, addend: u64) -> Option<Location<'a>> {
    let Home::Section(section) = symbol.home else {
        return (!symbol.name.is_empty()).then(|| Location::Symbol(symbol.name.clone()));
    };
    if !symbol.is_local() {
        return Some(Location::Symbol(symbol.name.clone()));
    }
    let spot = Spot { section, offset: symbol.value.wrapping_add(addend) };
    if *view.elf.sections[section].name != *super::TABLE_OF_CONTENTS {
        return Some(Location::Here(spot));
    }
    let pointer = view.pointers.get(&spot)?;
    view.global_behind(pointer).map(Location::Symbol).or(match pointer.to {
        Pointee::Here(spot) => Some(Location::Here(spot)),
        _ => None,
    })
}
