//! A scope is what ends up in one executable or shared library. Resolving a scope tells which names
//! each fat binary will be asked for, and which objects still wait for a device link.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ops::Index;

use super::part::{LinkInput, LinkInputId};
use crate::format::binding::Binding;
use crate::inventory::FatBinary;
use crate::inventory::registration::{Entries, FatBinaryRoute, RegisteredSizes, Registrar};
use crate::naming::{EntryLayout, Role};
use crate::{Image, Kind};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(in crate::check) struct ImageSetId(pub usize);

#[derive(Default)]
pub(in crate::check) struct HostScope<'p> {
    /// The inputs, in the order of their ids.
    pub parts: Vec<&'p LinkInput<'p>>,
    /// For each symbol, the objects that define it, in order.
    definitions: HashMap<&'p [u8], Vec<HostDefinition<'p>>>,
    /// The functions of nvcc's stubs that each input leaves undefined.
    undefined_stubs: HashSet<(LinkInputId, &'p [u8])>,
    pub image_sets: Vec<ImageSet<'p>>,
    pub registrations: Vec<ResolvedRegistration<'p>>,
    pub waiting: Vec<Waiting<'p>>,
    /// The inputs whose kernels of one language have a linked image, and so need no device link.
    pub device_linked: BTreeSet<(&'p LinkInput<'p>, Kind)>,
    /// For each entry section and language, the image sets whose constructors iterate over it. More
    /// than one such set is an error.
    pub entry_section_readers: BTreeMap<(&'p [u8], Kind), Vec<ImageSetId>>,
}

#[derive(Clone, Copy)]
pub(in crate::check) struct HostDefinition<'p> {
    pub part: &'p LinkInput<'p>,
    pub binding: Binding,
}

/// The images from which a GPU takes one: a fat binary, or one object's rdc code in one language.
pub(in crate::check) struct ImageSet<'p> {
    pub id: ImageSetId,
    pub part: &'p LinkInput<'p>,
    /// The positions of the set's fat binaries among the fat binaries of `part`.
    positions: Vec<usize>,
    /// The set is meant for a device link, and not for a runtime.
    pub is_link_input: bool,
    /// The set comes from a device link, and not from a compilation without rdc.
    pub is_device_link: bool,
    /// Each name that is registered with the set, and the input that registers the name.
    pub names: Vec<(&'p [u8], &'p LinkInput<'p>)>,
    /// The names that are known to be registered as variables, with their sizes.
    pub variables: Vec<RegisteredVariable<'p>>,
}

pub(in crate::check) struct RegisteredVariable<'p> {
    pub name: &'p [u8],
    pub size: u64,
    pub part: &'p LinkInput<'p>,
}

/// A module constructor such as `__hip_module_ctor`, and the images that it gives to the runtime.
pub(in crate::check) struct ResolvedRegistration<'p> {
    pub part: &'p LinkInput<'p>,
    pub registrar: &'p Registrar<'p>,
    pub image_set: ImageSetId,
}

/// An input whose kernels and variables have no finished image in this scope.
pub(in crate::check) struct Waiting<'p> {
    pub part: &'p LinkInput<'p>,
    pub kind: Kind,
    pub driver: ObjectDriver,
    /// The symbol that the input needs, or the input's entry section.
    pub wants: &'p [u8],
    pub names: &'p [&'p [u8]],
    pub sizes: &'p RegisteredSizes<'p>,
    /// Whether the input has the device code from which a link could make the missing image.
    pub has_code: bool,
    /// An early-linked image set that still has the common name, `__hip_fatbin` or the default
    /// entry section. This object would bind to that set, and register its kernels with the wrong
    /// image.
    pub captured_by: Option<ImageSetId>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::check) enum ObjectDriver {
    Old,
    New(EntryLayout),
    Nvcc,
}

/// For each input, the image set of each of its fat binaries.
type SetsOfParts = HashMap<LinkInputId, Vec<ImageSetId>>;

impl<'p> HostScope<'p> {
    /// Resolves the scope of `parts`, which must be in the order of their ids.
    pub fn new(parts: Vec<&'p LinkInput<'p>>) -> Self {
        let mut scope = Self { parts: parts.clone(), ..Self::default() };
        scope.collect_definitions();
        for &part in parts.iter().filter(|part| !part.code.registrars.is_empty()) {
            let stubs = part.needs().filter(|name| Role::of(name) == Some(Role::Registration));
            scope.undefined_stubs.extend(stubs.map(|name| (part.id, name)));
        }

        let mut sets = SetsOfParts::new();
        for &part in parts.iter().filter(|part| !part.inventory.fat_binaries.is_empty()) {
            sets.insert(part.id, scope.add_image_sets(part));
        }

        let stubs = sets_of_only_stubs(&parts, &sets);
        for &part in &parts {
            for registrar in &part.code.registrars {
                scope.resolve_registrar(part, registrar, &sets, &stubs);
            }
        }
        for readers in scope.entry_section_readers.values_mut() {
            readers.sort_unstable();
        }
        for &part in &parts {
            for entries in &part.code.entries {
                scope.resolve_entries(part, entries);
            }
        }
        scope.register_waiting_names_with_own_code();
        scope
    }

    pub fn has_part(&self, part: &LinkInput<'_>) -> bool {
        self.parts.binary_search_by_key(&part.id, |own| own.id).is_ok()
    }

    /// Whether `set` is the input of a device link that has been done.
    pub fn is_spent_link_input(&self, set: &ImageSet<'p>) -> bool {
        set.is_link_input
            && (set.part.is_linked() || self.device_linked.contains(&(set.part, set.kind())))
    }

    pub fn definitions_of(&self, symbol: &[u8]) -> &[HostDefinition<'p>] {
        self.definitions.get(symbol).map_or(&[], Vec::as_slice)
    }

    pub fn strong_definers(&self, symbol: &[u8]) -> impl Iterator<Item = &'p LinkInput<'p>> {
        let strong = self.definitions_of(symbol).iter().filter(|it| it.binding == Binding::Strong);
        strong.map(|definition| definition.part)
    }

    /// Returns the definition that `user` was built to go with: its own, one in its archive, or
    /// else the first.
    pub fn definition_for(
        &self,
        user: &LinkInput<'_>,
        symbol: &[u8],
    ) -> Option<HostDefinition<'p>> {
        nearest_to(user, self.definitions_of(symbol), |definition| definition.part).copied()
    }

    fn collect_definitions(&mut self) {
        self.definitions.reserve(self.parts.iter().map(|part| part.definitions().count()).sum());
        for &part in self.parts.iter().filter(|part| !part.is_linked()) {
            for symbol in part.definitions() {
                let known = self.definitions.entry(&symbol.name).or_default();
                // A fat LTO object has each name twice.
                if known.last().is_none_or(|last| last.part != part) {
                    known.push(HostDefinition { part, binding: symbol.binding });
                }
            }
        }
    }

    /// Returns the image set of each fat binary of `part`.
    fn add_image_sets(&mut self, part: &'p LinkInput<'p>) -> Vec<ImageSetId> {
        // The fat binaries that one constructor registers make one set, named after the first.
        let mut first_of = HashMap::new();
        for registrar in &part.code.registrars {
            if let FatBinaryRoute::Here(positions) = &registrar.route {
                first_of.extend(positions.iter().map(|&position| (position, positions[0])));
            }
        }

        let mut known = HashMap::new();
        let mut ids = Vec::new();
        for (position, fat_binary) in part.inventory.fat_binaries.iter().enumerate() {
            let mut first = first_of.get(&position).copied();
            // Where containers hold one image each, all containers of one language make a set.
            if first.is_none() && !fat_binary.container.holds_one_image() {
                first = Some(position);
            }

            let is_link_input = part.is_link_input(fat_binary);
            let kind = fat_binary.images.first().map(|image| image.kind);
            let next_id = ImageSetId(self.image_sets.len());
            let id = *known.entry((is_link_input, first, kind)).or_insert(next_id);
            if id == next_id {
                let (positions, names, variables) = Default::default();
                let is_device_link = false;
                let set = ImageSet {
                    id,
                    part,
                    positions,
                    is_link_input,
                    is_device_link,
                    names,
                    variables,
                };
                self.image_sets.push(set);
            }
            self.image_sets[id.0].positions.push(position);
            ids.push(id);
        }
        ids
    }

    fn resolve_registrar(
        &mut self,
        part: &'p LinkInput<'p>,
        registrar: &'p Registrar<'p>,
        sets: &SetsOfParts,
        stubs: &HashMap<LinkInputId, ImageSetId>,
    ) {
        let (wants, driver) = match &registrar.route {
            FatBinaryRoute::Here(positions) => {
                return self.register(part, registrar, sets[&part.id][positions[0]]);
            }
            FatBinaryRoute::Symbol(name) => (&**name, ObjectDriver::Old),
            FatBinaryRoute::Stub(name) => (&**name, ObjectDriver::Nvcc),
            FatBinaryRoute::Unlisted | FatBinaryRoute::Broken => return,
        };

        // A stub's function is resolved within the input if the input is linked, and may be if the
        // function was localised.
        let has_own_stub =
            driver == ObjectDriver::Nvcc && !self.undefined_stubs.contains(&(part.id, wants));
        let definer = if has_own_stub {
            Some(part)
        } else {
            self.definition_for(part, wants).map(|definition| definition.part)
        };
        let set = definer.and_then(|definer| match driver {
            ObjectDriver::Nvcc => stubs.get(&definer.id).copied(),
            _ => definer.code.fat_binary_names.get(wants).map(|&at| sets[&definer.id][at]),
        });

        let Registrar { kind, ref names, ref sizes, .. } = *registrar;
        let has_code = !part.is_linked() && part.unlinked_images().any(|image| image.kind == kind);
        let is_captured = driver == ObjectDriver::Old
            && has_code
            && set.is_some_and(|set| self.is_foreign(set, part));
        if let Some(set) = set
            && !is_captured
        {
            self.register(part, registrar, set);
        } else if definer.is_some() && set.is_none() {
            self.device_linked.insert((part, kind));
        } else {
            let captured_by = set;
            self.waiting.push(Waiting {
                part,
                kind,
                driver,
                wants,
                names,
                sizes,
                has_code,
                captured_by,
            });
        }
    }

    /// Whether `set` was linked for other objects than `part`. A wrapper that stands alone may have
    /// been linked for any objects.
    fn is_foreign(&self, set: ImageSetId, part: &LinkInput<'_>) -> bool {
        let holder = self[set].part;
        let has_own_names = !holder.code.entries.is_empty()
            || holder.code.registrars.iter().any(|own| own.walks.is_none());
        holder.id != part.id && has_own_names
    }

    fn register(&mut self, part: &'p LinkInput<'p>, registrar: &'p Registrar<'p>, id: ImageSetId) {
        let set = &mut self.image_sets[id.0];
        set.add_names(part, &registrar.names, &registrar.sizes);
        set.is_device_link |= registrar.is_device_link;
        if let Some(section) = &registrar.walks {
            self.entry_section_readers.entry((section, registrar.kind)).or_default().push(id);
        }
        self.device_linked.insert((part, registrar.kind));
        self.registrations.push(ResolvedRegistration { part, registrar, image_set: id });
    }

    fn resolve_entries(&mut self, part: &'p LinkInput<'p>, entries: &'p Entries<'p>) {
        let Entries { kind, ref section, ref names, ref sizes, layout } = *entries;
        // A separate finding reports several sets that read one section. Here each set keeps the
        // entries that it was built for.
        let readers = self.entry_section_readers.get(&(section, kind));
        let readers = readers.map_or(&[][..], Vec::as_slice);
        let reader = nearest_to(part, readers, |&set| self[set].part).copied();

        let has_code = part.unlinked_images().any(|image| image.kind == kind);
        if let Some(set) = reader
            && !(has_code && self.is_foreign(set, part))
        {
            self.image_sets[set.0].add_names(part, names, sizes);
            self.device_linked.insert((part, kind));
        } else {
            let driver = ObjectDriver::New(layout);
            let wants = &**section;
            let captured_by = reader;
            self.waiting.push(Waiting {
                part,
                kind,
                driver,
                wants,
                names,
                sizes,
                has_code,
                captured_by,
            });
        }
    }

    /// Adds the names that each waiting object registers to the object's own unlinked image set,
    /// since that device code must have them.
    fn register_waiting_names_with_own_code(&mut self) {
        let mut own_code: HashMap<(LinkInputId, Kind), Vec<ImageSetId>> = HashMap::new();
        for set in self.image_sets.iter().filter(|set| set.is_link_input) {
            own_code.entry((set.part.id, set.kind())).or_default().push(set.id);
        }
        for waiting in &self.waiting {
            if let Some(&[set]) = own_code.get(&(waiting.part.id, waiting.kind)).map(Vec::as_slice)
            {
                self.image_sets[set.0].add_names(waiting.part, waiting.names, waiting.sizes);
            }
        }
    }
}

impl<'p> Index<ImageSetId> for HostScope<'p> {
    type Output = ImageSet<'p>;

    fn index(&self, id: ImageSetId) -> &ImageSet<'p> {
        &self.image_sets[id.0]
    }
}

impl<'p> ImageSet<'p> {
    fn add_names(
        &mut self,
        part: &'p LinkInput<'p>,
        names: &[&'p [u8]],
        sizes: &RegisteredSizes<'p>,
    ) {
        self.names.extend(names.iter().map(|&name| (name, part)));
        self.variables.extend(sizes.iter().map(|&(name, size)| RegisteredVariable {
            name,
            size,
            part,
        }));
    }

    pub fn fat_binaries(&self) -> impl Iterator<Item = &'p FatBinary<'p>> {
        let all = &self.part.inventory.fat_binaries;
        self.positions.iter().map(|&position| &all[position])
    }

    pub fn images(&self) -> impl Iterator<Item = &'p Image> {
        self.fat_binaries().flat_map(|fat_binary| &fat_binary.images)
    }

    pub fn kind(&self) -> Kind {
        self.images().next().map_or(Kind::None, |image| image.kind)
    }

    /// Returns `file(member)`, with the number of this fat binary if the input has several.
    pub fn label(&self) -> String {
        let part = self.part;
        let mut finished = part.inventory.fat_binaries.iter().filter(|it| !part.is_link_input(it));
        if !self.is_link_input && finished.nth(self.positions.len()).is_some() {
            format!("{part} (fat binary {})", self.positions[0])
        } else {
            part.to_string()
        }
    }
}

/// Returns the item in `user` itself, the first item in `user`'s archive, or else the first of all.
/// `items` must be in the order of their inputs.
fn nearest_to<'i, 'p, T>(
    user: &LinkInput<'_>,
    items: &'i [T],
    part_of: impl Fn(&T) -> &'p LinkInput<'p>,
) -> Option<&'i T> {
    let own = items.get(items.partition_point(|item| part_of(item).id < user.id));
    if own.is_some_and(|item| part_of(item).id == user.id) {
        return own;
    }
    let in_file = items.get(items.partition_point(|item| part_of(item).file < user.file));
    if in_file.is_some_and(|item| part_of(item).file == user.file) {
        return in_file;
    }
    items.first()
}

/// Returns the image set of each input that has exactly one stub of nvcc's device link. With
/// several stubs, nothing records which stub serves an object.
fn sets_of_only_stubs(
    parts: &[&LinkInput<'_>],
    sets: &SetsOfParts,
) -> HashMap<LinkInputId, ImageSetId> {
    let mut found = HashMap::new();
    for part in parts {
        let registrars = part.code.registrars.iter();
        let mut stubs = registrars.filter(|it| it.kind == Kind::Cuda && it.is_device_link);
        if let (Some(stub), None) = (stubs.next(), stubs.next())
            && let FatBinaryRoute::Here(positions) = &stub.route
        {
            found.insert(part.id, sets[&part.id][positions[0]]);
        }
    }
    found
}
