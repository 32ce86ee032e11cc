//! What the host code of one ELF file will register when it is loaded, and with which fat binary.

mod entries;
mod routines;
mod sizes;

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

pub(crate) use self::entries::Entries;
use self::routines::Routine;
use self::sizes::SizeReader;
pub(crate) use self::sizes::{MANAGED_SUFFIX, VariableSizes};
use crate::format::Magic;
use crate::format::bytes::until_nul;
use crate::format::elf::pointer::{AddressMap, Pointee, Pointer, Source, Spot};
use crate::format::elf::{Elf, Home, Section, Symbol, abi};
use crate::inventory::Inventory;
use crate::naming::{self, BOUNDS, EntrySection, Role};
use crate::{Kind, Result};

pub(crate) type Name<'a> = Cow<'a, [u8]>;

/// Where POWER code keeps the addresses that it loads.
const TABLE_OF_CONTENTS: &[u8] = b".toc";
/// Where nvcc lists the kernels and variables that host code uses. nvlink drops the others.
const HOST_USES_SECTIONS: &[u8] = b".nvHR";
/// The version of a wrapper whose fat binary comes from nvcc's device link.
const LINKED_WRAPPER_VERSION: u32 = 2;

#[derive(Default)]
pub(crate) struct HostCode<'a> {
    pub registrars: Vec<Registrar<'a>>,
    pub entries: Vec<Entries<'a>>,
    /// The symbols that stand for its fat binaries.
    pub fat_binary_names: HashMap<Name<'a>, usize>,
}

/// Code that registers kernels and variables with one fat binary.
pub(crate) struct Registrar<'a> {
    pub kind: Kind,
    pub route: Route<'a>,
    /// Where it keeps the runtime's handle. It registers its fat binary only if that is still
    /// empty.
    pub handle: Option<Location<'a>>,
    /// The names in its own code.
    pub names: Vec<&'a [u8]>,
    pub sizes: VariableSizes<'a>,
    /// The entry section whose names it registers.
    pub walks: Option<Name<'a>>,
    /// Whether `handle`, `names` and `walks` tell all.
    pub is_understood: bool,
    /// Its fat binary comes from a device link, and not from a compilation without rdc.
    pub is_device_link: bool,
}

/// How a registrar finds its fat binary.
pub(crate) enum Route<'a> {
    /// By position in the same member. OpenMP has one for each target.
    Here(Vec<usize>),
    /// By a symbol that another member defines.
    Symbol(Name<'a>),
    /// Through the function of nvcc's device link that has this name.
    Stub(Name<'a>),
    /// It lies in a section that is not known to hold any.
    Unlisted,
    /// It points to something else.
    Broken,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Location<'a> {
    Here(Spot),
    /// In an object: wherever the link puts this global symbol.
    Symbol(Name<'a>),
}

/// An ELF file, prepared for following references.
struct View<'e, 'a> {
    elf: &'e Elf<'a>,
    symbols: &'e [Symbol<'a>],
    map: AddressMap,
    pointers: HashMap<Spot, Pointer<'a>>,
    /// The symbols that programmers and linkers know, by where they lie.
    named: HashMap<Spot, &'e Symbol<'a>>,
}

impl Location<'_> {
    fn spot(&self) -> Option<Spot> {
        if let Self::Here(spot) = self { Some(*spot) } else { None }
    }
}

impl<'a> Registrar<'a> {
    pub fn new(kind: Kind, route: Route<'a>) -> Self {
        Self {
            kind,
            route,
            handle: None,
            names: Vec::new(),
            sizes: VariableSizes::new(),
            walks: None,
            is_understood: false,
            is_device_link: false,
        }
    }
}

impl<'a> HostCode<'a> {
    pub fn read(inventory: &Inventory<'a>, elf: &Elf<'a>, symbols: &[Symbol<'a>]) -> Result<Self> {
        let wrappers = inventory.wrappers()?;
        let is_entries = |section: &Section<'_>| EntrySection::of(&section.name).is_some();
        let is_offloading = |section: &Section<'_>| is_entries(section) || is_prelinked(section);
        if wrappers.is_empty()
            && inventory.fat_binaries.is_empty()
            && !elf.sections.iter().any(is_offloading)
        {
            return Ok(Self::default());
        }
        let has_openmp = inventory.images().any(|image| image.kind == Kind::OpenMp);
        let view = View::new(elf, symbols, |section| {
            is_entries(section)
                || *section.name == *TABLE_OF_CONTENTS
                || (has_openmp && entries::may_hold_descriptors(section))
        })?;
        let routines = routines::routines(&view)?;
        let routine_at = users_of(&wrappers.iter().map(|wrapper| wrapper.at).collect(), &routines);

        let size_reader = SizeReader::new(&view);
        let mut registrars = entries::openmp_registrars(&view, inventory);
        let mut stubless_modules = 0usize;
        for wrapper in wrappers {
            let route = match (&wrapper.pointer.to, wrapper.fat_binary) {
                // These reach the runtime through a device link's stub.
                (Pointee::Here(spot), _) if is_prelinked(&elf.sections[spot.section]) => {
                    stubless_modules += 1;
                    continue;
                }
                (_, Some(fat_binary)) => Route::Here(vec![fat_binary]),
                (Pointee::Undefined(name), _) => Route::Symbol(name.clone()),
                (Pointee::Here(spot), _) if view.starts_container(*spot) => Route::Unlisted,
                _ => Route::Broken,
            };
            let mut registrar = Registrar::new(wrapper.kind, route);
            if let Some(routine) = routine_at.get(&wrapper.at) {
                registrar.handle = view.handle(routine, wrapper.at);
                let used = &routine.references[..];
                // Code that walks entries has a `switch`, whose table may look like a string.
                registrar.names = view.names(if routine.walks_entries { &[] } else { used });
                registrar.sizes = size_reader.read(routine, &registrar.names);
                registrar.walks = view.walked_section(used);
                // For POWER, clang may reach all names from the address of the first.
                let has_all = routine.walks_entries || registrations(used) <= registrar.names.len();
                registrar.is_understood = routine.is_complete && has_all;
            }
            // A stub registers what its objects tell it to, and nothing of its own.
            registrar.is_understood |=
                wrapper.version == LINKED_WRAPPER_VERSION && !symbols.is_empty();
            let is_named = !matches!(&wrapper.pointer.to, Pointee::Here(spot) if !view.named.contains_key(spot));
            registrar.is_device_link = wrapper.version == LINKED_WRAPPER_VERSION
                || registrar.walks.is_some()
                || (wrapper.kind == Kind::Hip && is_named);
            registrars.push(registrar);
        }
        let host_uses = view.host_uses();
        for routine in &routines {
            let mut callees =
                routine.references.iter().filter_map(|it| size_reader.callee_name(it));
            let Some(stub) = callees.find(|name| Role::of(name) == Some(Role::Registration)) else {
                continue;
            };
            stubless_modules = stubless_modules.saturating_sub(1);
            let mut names = view.names(&routine.references);
            names.retain(|name| host_uses.as_ref().is_none_or(|used| used.contains(name)));
            let registrar = Registrar::new(Kind::Cuda, Route::Stub(stub));
            let sizes = size_reader.read(routine, &names);
            registrars.push(Registrar {
                names,
                sizes,
                is_understood: routine.is_complete,
                ..registrar
            });
        }
        if stubless_modules > 0 && !elf.is_relocatable() {
            // The call of a stub was not found, so neither are the names that go with it.
            registrars.push(Registrar::new(Kind::Cuda, Route::Stub(Name::default())));
        }

        let starts: HashMap<Spot, usize> = (0..inventory.fat_binaries.len())
            .filter_map(|index| Some((inventory.start_of(index)?, index)))
            .collect();
        let fat_binary_names = symbols
            .iter()
            .filter(|symbol| !symbol.is_local())
            .filter_map(|symbol| Some((symbol.name.clone(), *starts.get(&view.spot_of(symbol)?)?)));
        Ok(Self {
            registrars,
            entries: entries::tables(&view)?,
            fat_binary_names: fat_binary_names.collect(),
        })
    }
}

/// The routine that registers each wrapper. The end of another's entry section may have a wrapper's
/// address too, but that one then refers to two.
fn users_of<'r, 'a>(
    wrappers: &HashSet<Spot>,
    routines: &'r [Routine<'a>],
) -> HashMap<Spot, &'r Routine<'a>> {
    let used_by = |routine: &Routine<'_>| -> HashSet<Spot> {
        routine
            .references
            .iter()
            .filter_map(Location::spot)
            .filter(|spot| wrappers.contains(spot))
            .collect()
    };
    let mut uses: Vec<_> = routines.iter().map(|routine| (used_by(routine), routine)).collect();
    uses.sort_by_key(|(used, _)| Reverse(used.len()));
    uses.into_iter()
        .flat_map(|(used, routine)| used.into_iter().map(move |spot| (spot, routine)))
        .collect()
}

/// How many calls in an object's code register a name.
fn registrations(references: &[Location<'_>]) -> usize {
    const ENDS: [&[u8]; 5] = [
        b"RegisterFunction",
        b"RegisterVar",
        b"RegisterManagedVar",
        b"RegisterSurface",
        b"RegisterTexture",
    ];
    let registers = |name: &[u8]| ENDS.iter().any(|end| name.ends_with(end));
    references
        .iter()
        .filter(|location| matches!(location, Location::Symbol(name) if registers(name)))
        .count()
}

/// Whether `section` has the relocatable fatbins of nvcc objects, under its first name or after a
/// relink.
pub(crate) fn is_prelinked(section: &Section<'_>) -> bool {
    let (before, after) = naming::NV_LINK_SECTIONS[0];
    [before, after].iter().any(|name| section.name.starts_with(name.as_bytes()))
}

impl<'e, 'a> View<'e, 'a> {
    fn new(
        elf: &'e Elf<'a>,
        symbols: &'e [Symbol<'a>],
        has_pointers: impl Fn(&Section<'a>) -> bool,
    ) -> Result<Self> {
        const ANONYMOUS: [&[u8]; 6] =
            [b".L", b".str", b"__unnamed_", b"___asan_gen_", b"$", b"__start_"];
        let pointers =
            elf.pointers(has_pointers)?.into_iter().map(|pointer| (pointer.at, pointer)).collect();
        let mut view =
            Self { elf, symbols, map: AddressMap::of(elf), pointers, named: HashMap::new() };
        for symbol in symbols
            .iter()
            .filter(|symbol| !symbol.name.is_empty() && symbol.kind != abi::STT_SECTION)
        {
            let is_marker = symbol.kind == abi::STT_NOTYPE
                && Role::of(&symbol.name).is_none()
                && !elf.is_relocatable();
            if !is_marker && !ANONYMOUS.iter().any(|start| symbol.name.starts_with(start)) {
                view.named.extend(view.spot_of(symbol).map(|spot| (spot, symbol)));
            }
        }
        Ok(view)
    }

    fn spot_of(&self, symbol: &Symbol<'_>) -> Option<Spot> {
        let Home::Section(section) = symbol.home else { return None };
        let start =
            if self.elf.is_relocatable() { 0 } else { self.elf.sections[section].header.sh_addr };
        Some(Spot { section, offset: symbol.value.checked_sub(start)? })
    }

    fn address(&self, spot: Spot) -> u64 {
        self.elf.sections[spot.section].header.sh_addr.wrapping_add(spot.offset)
    }

    fn bytes_from(&self, spot: Spot) -> Option<&'a [u8]> {
        self.elf.contents(spot.section).ok()?.get(usize::try_from(spot.offset).ok()?..)
    }

    fn string(&self, spot: Spot) -> Option<&'a [u8]> {
        self.bytes_from(spot).map(until_nul)
    }

    fn starts_container(&self, spot: Spot) -> bool {
        let magic = self.bytes_from(spot).map(Magic::of);
        matches!(magic, Some(Magic::Bundle | Magic::CompressedBundle | Magic::NvFatbin))
    }

    fn pointee(&self, at: Spot) -> Pointee<'a> {
        match self.pointers.get(&at) {
            Some(pointer) => pointer.to.clone(),
            None if self.elf.header.e_type == abi::ET_EXEC => {
                self.elf.word(at).map_or(Pointee::Nowhere, |address| self.map.pointee(address))
            }
            None => Pointee::Nowhere,
        }
    }

    /// The global symbol that a pointer of an object goes through.
    fn global_behind(&self, pointer: &Pointer<'a>) -> Option<Name<'a>> {
        let Source::Relocation { symbol, .. } = pointer.source else { return None };
        self.symbols
            .get(symbol)
            .filter(|symbol| !symbol.is_local())
            .map(|symbol| symbol.name.clone())
    }

    fn name_of(&self, location: &Location<'a>) -> Option<Name<'a>> {
        match location {
            Location::Here(spot) => self.named.get(spot).map(|symbol| symbol.name.clone()),
            Location::Symbol(name) => Some(name.clone()),
        }
    }

    /// Registration code refers to no string but the names that it registers, and for a sanitizer
    /// its source file's.
    fn names(&self, references: &[Location<'a>]) -> Vec<&'a [u8]> {
        let is_identifier = |name: &&[u8]| {
            let fits = |byte: &u8| {
                byte.is_ascii_alphanumeric()
                    || b"_$".contains(byte)
                    || (*byte == b'.' && name.starts_with(b"_Z"))
            };
            name.first().is_some_and(|first| !first.is_ascii_digit()) && name.iter().all(fits)
        };
        let string = |location: &Location<'_>| {
            let &Location::Here(spot) = location else { return None };
            let section = &self.elf.sections[spot.section].name;
            let holds_strings = section.starts_with(b".rodata") || section.starts_with(b".lrodata");
            self.string(spot)
                .filter(|_| holds_strings && !self.named.contains_key(&spot))
                .filter(is_identifier)
        };
        let mut names: Vec<_> = references.iter().filter_map(string).collect();
        names.dedup();
        names
    }

    /// The variable that a constructor reads before it uses its wrapper, and writes after.
    fn handle(&self, routine: &Routine<'a>, wrapper: Spot) -> Option<Location<'a>> {
        let position =
            routine.references.iter().position(|location| *location == Location::Here(wrapper))?;
        // The addend of `cmp $0, handle` is one less than that of a load.
        let aligned = |location: &Location<'a>| match *location {
            Location::Here(spot) if self.elf.header.e_machine == abi::EM_X86_64 => {
                Location::Here(Spot { offset: spot.offset.wrapping_add(1) & !1, ..spot })
            }
            _ => location.clone(),
        };
        let (before, after) = routine.references.split_at(position);
        let is_written =
            |candidate: &Location<'a>| after.iter().any(|later| aligned(later) == *candidate);
        before.iter().rev().map(aligned).find(is_written)
    }

    fn walked_section(&self, references: &[Location<'a>]) -> Option<Name<'a>> {
        if self.elf.is_relocatable() {
            let bounded = references.iter().find_map(|location| match location {
                Location::Symbol(name) => {
                    name.strip_prefix(BOUNDS[0]).filter(|name| EntrySection::of(name).is_some())
                }
                Location::Here(_) => None,
            });
            return bounded.map(|name| name.to_vec().into());
        }
        // One section's end is often the next one's start, so both ends must be used, and the
        // lowest such counts.
        let spots = || references.iter().filter_map(Location::spot);
        let is_walked = |section: &&Section<'a>| {
            let end = section.header.sh_addr.wrapping_add(section.header.sh_size);
            EntrySection::of(&section.name).is_some()
                && spots().any(|spot| self.address(spot) == end)
        };
        let entered =
            spots().filter(|spot| spot.offset < self.elf.sections[spot.section].header.sh_size);
        entered
            .map(|spot| &self.elf.sections[spot.section])
            .filter(is_walked)
            .min_by_key(|section| section.header.sh_addr)
            .map(|section| section.name.clone())
    }

    fn host_uses(&self) -> Option<HostUses<'a>> {
        let is_list =
            |index: &usize| self.elf.sections[*index].name.starts_with(HOST_USES_SECTIONS);
        let lists: Vec<&[u8]> = (0..self.elf.sections.len())
            .filter(is_list)
            .filter_map(|index| self.elf.contents(index).ok())
            .collect();
        let patterns = lists.iter().flat_map(|list| list.split(|&byte| byte == 0));
        let (starts, whole): (HashSet<&[u8]>, _) =
            patterns.partition(|pattern| pattern.ends_with(b"*"));
        let starts = starts.into_iter().map(|pattern| &pattern[..pattern.len() - 1]).collect();
        (!lists.is_empty()).then_some(HostUses { whole, starts })
    }
}

/// nvcc lists a name whole, or by its start and a `*`, which stands for all overloads and
/// instantiations.
struct HostUses<'a> {
    whole: HashSet<&'a [u8]>,
    starts: HashSet<&'a [u8]>,
}

impl HostUses<'_> {
    fn contains(&self, name: &[u8]) -> bool {
        self.whole.contains(name)
            || (1..=name.len()).any(|length| self.starts.contains(&name[..length]))
    }
}
