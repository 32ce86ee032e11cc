//! An ELF file, prepared for following the references of its code and data.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::collections::HashMap;

use crate::Result;
use crate::format::Magic;
use crate::format::bytes::until_nul;
use crate::format::elf::pointer::{AddressMap, Pointee, Pointer, PointerSource, Spot};
use crate::format::elf::{Elf, Home, Section, Symbol, abi};
use crate::format::instructions::x86_64;
use crate::naming::Role;

pub(crate) type SymbolName<'a> = Cow<'a, [u8]>;

/// Where POWER code keeps the addresses that it loads.
pub(super) const TABLE_OF_CONTENTS: &[u8] = b".toc";

/// No linker makes longer entries in the procedure linkage table.
const PLT_ENTRY_SIZE: usize = 16;

/// The prefixes of the symbols that a compiler or a linker makes up for things without a name.
const ANONYMOUS_PREFIXES: [&[u8]; 6] =
    [b".L", b".str", b"__unnamed_", b"___asan_gen_", b"$", b"__start_"];

/// What a reference leads to.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Referent<'a> {
    Here(Spot),
    /// In an object: wherever the link puts this global symbol.
    Symbol(SymbolName<'a>),
}

impl Referent<'_> {
    pub(super) fn spot(&self) -> Option<Spot> {
        if let Self::Here(spot) = self { Some(*spot) } else { None }
    }
}

pub(super) struct View<'e, 'a> {
    pub elf: &'e Elf<'a>,
    pub symbols: &'e [Symbol<'a>],
    pub map: AddressMap,
    pub pointers: HashMap<Spot, Pointer<'a>>,
    /// The symbols with real names, by where they lie. Anonymous symbols and linker markers are
    /// left out.
    pub named: HashMap<Spot, &'e Symbol<'a>>,
    /// The symbol whose address the dynamic linker writes to each slot of the global offset table.
    got_slots: OnceCell<HashMap<Spot, SymbolName<'a>>>,
}

impl<'e, 'a> View<'e, 'a> {
    /// Reads the pointers of the sections that `has_pointers` accepts.
    pub fn new(
        elf: &'e Elf<'a>,
        symbols: &'e [Symbol<'a>],
        has_pointers: impl Fn(&Section<'a>) -> bool,
    ) -> Result<Self> {
        let pointers = elf.pointers(has_pointers)?;
        let mut view = Self {
            elf,
            symbols,
            map: AddressMap::of(elf),
            pointers: pointers.into_iter().map(|pointer| (pointer.at, pointer)).collect(),
            named: HashMap::new(),
            got_slots: OnceCell::new(),
        };
        for symbol in symbols.iter().filter(|symbol| has_real_name(elf, symbol)) {
            if let Some(spot) = view.spot_of(symbol) {
                view.named.insert(spot, symbol);
            }
        }
        Ok(view)
    }

    pub fn spot_of(&self, symbol: &Symbol<'_>) -> Option<Spot> {
        let Home::Section(section) = symbol.home else { return None };
        let start =
            if self.elf.is_relocatable() { 0 } else { self.elf.sections[section].header.sh_addr };
        Some(Spot { section, offset: symbol.value.checked_sub(start)? })
    }

    pub fn address(&self, spot: Spot) -> u64 {
        self.elf.sections[spot.section].header.sh_addr.wrapping_add(spot.offset)
    }

    fn bytes_from(&self, spot: Spot) -> Option<&'a [u8]> {
        self.elf.contents(spot.section).ok()?.get(usize::try_from(spot.offset).ok()?..)
    }

    pub fn string(&self, spot: Spot) -> Option<&'a [u8]> {
        self.bytes_from(spot).map(until_nul)
    }

    pub fn starts_container(&self, spot: Spot) -> bool {
        let magic = self.bytes_from(spot).map(Magic::of);
        matches!(magic, Some(Magic::Container(container)) if !container.holds_one_image())
    }

    pub fn pointee(&self, at: Spot) -> Pointee<'a> {
        match self.pointers.get(&at) {
            Some(pointer) => pointer.to.clone(),
            None if self.elf.header.e_type == abi::ET_EXEC => {
                self.elf.word(at).map_or(Pointee::Nowhere, |address| self.map.pointee(address))
            }
            None => Pointee::Nowhere,
        }
    }

    /// Returns the global symbol that a pointer of an object goes through.
    pub fn global_behind(&self, pointer: &Pointer<'a>) -> Option<SymbolName<'a>> {
        let PointerSource::Relocation { symbol, .. } = pointer.source else { return None };
        let symbol = self.symbols.get(symbol)?;
        if symbol.is_local() { None } else { Some(symbol.name.clone()) }
    }

    fn name_of(&self, location: &Referent<'a>) -> Option<SymbolName<'a>> {
        match location {
            Referent::Here(spot) => self.named.get(spot).map(|symbol| symbol.name.clone()),
            Referent::Symbol(name) => Some(name.clone()),
        }
    }

    /// Returns the name of the function that `callee` leads to. A linked file calls a function
    /// directly, through a slot of the global offset table, or through an entry of the procedure
    /// linkage table that jumps through such a slot.
    pub fn callee_name(&self, callee: &Referent<'a>) -> Option<SymbolName<'a>> {
        let spot = match callee {
            Referent::Here(spot) if !self.elf.is_relocatable() => *spot,
            _ => return self.name_of(callee),
        };

        let section = &self.elf.sections[spot.section].name;
        let slot = if section.starts_with(b".plt") {
            let entry = self.bytes_from(spot)?;
            let entry = &entry[..entry.len().min(PLT_ENTRY_SIZE)];
            self.map.find(x86_64::jump_slot(entry, self.address(spot))?)?
        } else if section.starts_with(b".got") {
            spot
        } else {
            return self.name_of(callee);
        };
        self.got_slots.get_or_init(|| read_got_slots(self.elf)).get(&slot).cloned()
    }

    /// Returns the kernels and variables that registration code with these `references` names.
    ///
    /// Such code refers to no other string, except that a sanitizer adds the name of the source
    /// file, which is not an identifier.
    pub fn registered_names(&self, references: &[Referent<'a>]) -> Vec<&'a [u8]> {
        let spots = references.iter().filter_map(Referent::spot);
        let strings = spots.filter_map(|spot| self.string_literal(spot));
        let mut names: Vec<_> = strings.filter(|string| is_identifier(string)).collect();
        names.dedup();
        names
    }

    fn string_literal(&self, spot: Spot) -> Option<&'a [u8]> {
        let section = &self.elf.sections[spot.section].name;
        let holds_strings = section.starts_with(b".rodata") || section.starts_with(b".lrodata");
        if holds_strings && !self.named.contains_key(&spot) { self.string(spot) } else { None }
    }
}

fn has_real_name(elf: &Elf<'_>, symbol: &Symbol<'_>) -> bool {
    if symbol.name.is_empty() || symbol.kind == abi::STT_SECTION {
        return false;
    }
    // A linker's markers, such as `_edata`, share their addresses with whatever follows.
    let is_marker =
        symbol.kind == abi::STT_NOTYPE && Role::of(&symbol.name).is_none() && !elf.is_relocatable();
    !is_marker && !ANONYMOUS_PREFIXES.iter().any(|prefix| symbol.name.starts_with(prefix))
}

/// Whether `name` can name a kernel or variable. A mangled name may have a suffix after a dot.
fn is_identifier(name: &[u8]) -> bool {
    let punctuation: &[u8] = if name.starts_with(b"_Z") { b"_$." } else { b"_$" };
    name.first().is_some_and(|first| !first.is_ascii_digit())
        && name.iter().all(|byte| byte.is_ascii_alphanumeric() || punctuation.contains(byte))
}

fn read_got_slots<'a>(elf: &Elf<'a>) -> HashMap<Spot, SymbolName<'a>> {
    // Damage leaves the callees unknown, and with them the sizes of the registered variables.
    let symbols = elf.dynamic_symbols().unwrap_or_default();
    let pointers = elf.pointers(|section| section.name.starts_with(b".got"));

    let mut slots = HashMap::new();
    for pointer in pointers.unwrap_or_default() {
        if let PointerSource::Relocation { symbol, .. } = pointer.source
            && let Some(symbol) = symbols.get(symbol)
        {
            slots.insert(pointer.at, symbol.name.clone());
        }
    }
    slots
}
