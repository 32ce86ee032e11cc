//! The functions that compilers generate to register device code, and what each refers to.

use std::collections::HashMap;

use super::view::{Referent, TABLE_OF_CONTENTS, View};
use crate::Result;
use crate::format::elf::pointer::{Pointee, Spot};
use crate::format::elf::{Home, Symbol, abi};
use crate::format::instructions;
use crate::format::instructions::x86_64::{self, Constants};

/// The functions that hand a fat binary to the runtime or to a device link's stub, by their name
/// prefixes.
const CONSTRUCTORS: [&str; 3] =
    ["__hip_module_ctor", "__cuda_module_ctor", "__sti____cudaRegisterAll"];
/// The constructors of the new driver's wrappers and of fatsaw's wrappers. They take the names to
/// register from an entry section.
const WALKING_CONSTRUCTORS: [&str; 3] =
    [".hip.fatbin_reg", ".cuda.fatbin_reg", "register_fat_binary"];
/// The listers: the functions that register the kernels and variables for a constructor, where they
/// are not inlined.
const LISTERS: [&str; 5] = [
    "__hip_register_globals",
    "__cuda_register_globals",
    ".hip.globals_reg",
    ".cuda.globals_reg",
    "__nv_cudaEntityRegisterCallback",
];

/// The registration code of one compilation.
pub(super) struct Routine<'a> {
    /// What the constructor refers to, in the order of its code, and then what its lister refers
    /// to.
    pub references: Vec<Referent<'a>>,
    /// Whether all of the routine's code was found and understood.
    pub is_complete: bool,
    /// Whether the routine takes the names to register from an entry section.
    pub walks_entries: bool,
    /// The routine's calls, which are read only from x86-64 code.
    pub calls: Vec<RoutineCall<'a>>,
}

pub(super) struct RoutineCall<'a> {
    pub callee: Option<Referent<'a>>,
    /// What the code between the previous call and this one refers to.
    pub operands: Vec<Referent<'a>>,
    pub constants: Constants,
}

/// A constructor or a lister.
struct Function<'a> {
    start: Spot,
    size: u64,
    source_file: SourceFile,
    is_constructor: bool,
    walks_entries: bool,
    /// What the function refers to, or `None` if its code could not be read.
    references: Option<Vec<Reference<'a>>>,
}

/// The number of `STT_FILE` symbols in front of a symbol. The number tells compilations apart.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct SourceFile(usize);

struct Reference<'a> {
    /// The offset of the reference in its function.
    offset: u64,
    to: Referent<'a>,
}

impl<'a> Routine<'a> {
    /// Returns the places in the same file that the routine refers to.
    pub fn spots(&self) -> impl Iterator<Item = Spot> {
        self.references.iter().filter_map(Referent::spot)
    }

    /// Returns the global symbols that the routine refers to. Only the code of an object has any.
    pub fn symbols(&self) -> impl Iterator<Item = &[u8]> {
        self.references.iter().filter_map(|location| match location {
            Referent::Symbol(name) => Some(&**name),
            Referent::Here(_) => None,
        })
    }

    fn of_constructor(view: &View<'_, 'a>, constructor: &Function<'a>) -> Self {
        let mut routine = Self {
            references: Vec::new(),
            is_complete: true,
            walks_entries: constructor.walks_entries,
            calls: Vec::new(),
        };
        routine.add(view, constructor);
        routine
    }

    fn add(&mut self, view: &View<'_, 'a>, function: &Function<'a>) {
        self.is_complete &= function.references.is_some();
        self.calls.extend(calls(view, function));
        self.references.extend(function.references().map(|reference| reference.to.clone()));
    }
}

impl<'a> Function<'a> {
    fn references(&self) -> impl Iterator<Item = &Reference<'a>> {
        self.references.iter().flatten()
    }

    fn contains(&self, spot: Spot) -> bool {
        spot.section == self.start.section
            && spot.offset.checked_sub(self.start.offset).is_some_and(|offset| offset < self.size)
    }
}

pub(super) fn read<'a>(view: &View<'_, 'a>) -> Result<Vec<Routine<'a>>> {
    let mut functions = find_functions(view);
    if view.elf.is_relocatable() {
        read_relocations(view, &mut functions)?;
    } else {
        for function in &mut functions {
            function.references = read_instructions(view, function);
        }
    }
    Ok(join_listers_to_constructors(view, &functions))
}

fn join_listers_to_constructors<'a>(
    view: &View<'_, 'a>,
    functions: &[Function<'a>],
) -> Vec<Routine<'a>> {
    // The maps hold positions in `routines`.
    let mut routines = Vec::new();
    let mut user_of = HashMap::new();
    let mut in_file: HashMap<SourceFile, Vec<usize>> = HashMap::new();
    for constructor in functions.iter().filter(|function| function.is_constructor) {
        for spot in constructor.references().filter_map(|reference| reference.to.spot()) {
            user_of.insert(spot, routines.len());
        }
        in_file.entry(constructor.source_file).or_default().push(routines.len());
        routines.push(Routine::of_constructor(view, constructor));
    }

    for lister in functions.iter().filter(|function| !function.is_constructor) {
        if let Some(&user) = user_of.get(&lister.start) {
            routines[user].add(view, lister);
        } else if let Some(&[only]) = in_file.get(&lister.source_file).map(Vec::as_slice) {
            // A call within one section has no relocation, but the source file has only one
            // constructor that can call this lister.
            routines[only].add(view, lister);
        } else {
            // Any constructor of the source file may be the one that calls this lister, and so lack
            // its names.
            for suspect in in_file.remove(&lister.source_file).unwrap_or_default() {
                routines[suspect].is_complete = false;
            }
        }
    }
    routines
}

/// Returns the constructors and the listers, sorted by where they lie.
fn find_functions<'a>(view: &View<'_, 'a>) -> Vec<Function<'a>> {
    let mut functions = Vec::new();
    let mut source_file = SourceFile(0);
    for symbol in view.symbols {
        if symbol.kind == abi::STT_FILE {
            source_file.0 += 1;
        }
        if symbol.kind != abi::STT_FUNC {
            continue;
        }

        let walks_entries = is_among(&symbol.name, &WALKING_CONSTRUCTORS);
        let is_constructor = walks_entries || is_among(&symbol.name, &CONSTRUCTORS);
        if (is_constructor || is_among(&symbol.name, &LISTERS))
            && let Some(start) = view.spot_of(symbol)
        {
            functions.push(Function {
                start,
                size: symbol.size,
                source_file,
                is_constructor,
                walks_entries,
                references: None,
            });
        }
    }
    functions.sort_by_key(|function| function.start);
    functions.dedup_by_key(|function| function.start);
    functions
}

/// Whether `symbol` is one of `names`. Only the start of the symbol counts, since link-time
/// optimisation appends numbers. nvcc's functions are static C++ functions, whose names follow
/// `_ZL` and a length of two digits.
fn is_among(symbol: &[u8], names: &[&str]) -> bool {
    let unmangled = match symbol.strip_prefix(b"_ZL") {
        Some(rest) => rest.get(2..).unwrap_or_default(),
        None => symbol,
    };
    names.iter().any(|name| unmangled.starts_with(name.as_bytes()))
}

fn code_of<'v>(view: &'v View<'_, '_>, function: &Function<'_>) -> Option<&'v [u8]> {
    let section = &view.elf.sections[function.start.section];
    section.data.get(function.start.offset as usize..)?.get(..function.size as usize)
}

fn calls<'a>(view: &View<'_, 'a>, function: &Function<'a>) -> Vec<RoutineCall<'a>> {
    let mut calls = Vec::new();
    if view.elf.header.e_machine != abi::EM_X86_64 || function.walks_entries {
        return calls;
    }

    let mut references = function.references().peekable();
    for site in x86_64::calls(code_of(view, function).unwrap_or_default()) {
        let mut call =
            RoutineCall { callee: None, operands: Vec::new(), constants: site.constants };
        while let Some(reference) = references.next_if(|it| it.offset < site.range.end) {
            if site.range.contains(&reference.offset) {
                call.callee = Some(reference.to.clone());
            } else {
                call.operands.push(reference.to.clone());
            }
        }
        calls.push(call);
    }
    calls
}

/// Decodes the instructions of `function` to find its references, since a linked file has no
/// relocations for its code.
fn read_instructions<'a>(
    view: &View<'_, 'a>,
    function: &Function<'a>,
) -> Option<Vec<Reference<'a>>> {
    let header = &view.elf.header;
    let code = code_of(view, function)?;
    let start = view.address(function.start);
    let has_fixed_address = header.e_type == abi::ET_EXEC;
    let addresses = instructions::addresses(header.e_machine, code, start, has_fixed_address)?;

    let mut references = Vec::new();
    for (offset, address) in addresses {
        if let Some(spot) = view.map.find(address) {
            references.push(Reference { offset, to: Referent::Here(spot) });
        }
    }
    Some(references)
}

/// Gives each of the sorted `functions` of an object the references that its relocations make.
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
            let Some(function) = function_at(functions, at) else { continue };
            let Some(symbol) = view.symbols.get(relocation.r_sym as usize) else { continue };

            let addend = match table.header.sh_type {
                abi::SHT_REL => elf.word(at).unwrap_or(0) as i32 as u64,
                _ => relocation.r_addend as u64,
            };
            let addend = addend
                .wrapping_add_signed(distance_to_origin(elf.header.e_machine, relocation.r_type));

            let references = function.references.get_or_insert_default();
            if let Some(to) = location(view, symbol, addend) {
                references.push(Reference { offset: at.offset - function.start.offset, to });
            }
        }
    }
    Ok(())
}

fn function_at<'f, 'a>(
    functions: &'f mut [Function<'a>],
    at: Spot,
) -> Option<&'f mut Function<'a>> {
    let count_before = functions.partition_point(|function| function.start <= at);
    functions[..count_before].last_mut().filter(|function| function.contains(at))
}

/// Returns the distance from a relocated field to the origin of its relative operand. Such an
/// operand counts from the start or the end of its instruction, and the addend makes up for that
/// distance.
fn distance_to_origin(machine: abi::Machine, kind: abi::RelocationType) -> i64 {
    match (machine, kind) {
        (abi::EM_X86_64, abi::R_X86_64_PC32 | abi::R_X86_64_PLT32 | abi::R_X86_64_GOTPCREL) => 4,
        (abi::EM_X86_64, abi::R_X86_64_GOTPCRELX | abi::R_X86_64_REX_GOTPCRELX) => 4,
        (abi::EM_S390, abi::R_390_PC32DBL | abi::R_390_PLT32DBL | abi::R_390_GOTENT) => -2,
        _ => 0,
    }
}

/// Returns what a relocation against `symbol` leads to.
fn location<'a>(view: &View<'_, 'a>, symbol: &Symbol<'a>, addend: u64) -> Option<Referent<'a>> {
    let Home::Section(section) = symbol.home else {
        if symbol.name.is_empty() {
            return None;
        }
        return Some(Referent::Symbol(symbol.name.clone()));
    };
    if !symbol.is_local() {
        return Some(Referent::Symbol(symbol.name.clone()));
    }
    let spot = Spot { section, offset: symbol.value.wrapping_add(addend) };
    if *view.elf.sections[section].name != *TABLE_OF_CONTENTS {
        return Some(Referent::Here(spot));
    }

    // POWER code refers to a slot of the table of contents, which holds the real address.
    let pointer = view.pointers.get(&spot)?;
    if let Some(global) = view.global_behind(pointer) {
        return Some(Referent::Symbol(global));
    }
    let Pointee::Here(spot) = pointer.to else { return None };
    Some(Referent::Here(spot))
}
