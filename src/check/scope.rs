//! A scope is what ends up in one executable or shared library. Binding it tells which names each
//! fat binary will be asked for, and which objects still wait for a device link.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::host::{Registrar, Route};
use super::part::Part;
use crate::edit::Binding;
use crate::naming::EntryLayout;
use crate::{Container, Image, Kind, Member};

pub(super) struct Scope<'p> {
    pub parts: Vec<&'p Part<'p>>,
    /// For each symbol, the parts that define it, in order.
    definers: HashMap<&'p [u8], Vec<(usize, Binding)>>,
    pub groups: Vec<Group<'p>>,
    /// Each registrar that has found its fat binary: its part, and the group.
    pub bound: Vec<(usize, &'p Registrar<'p>, usize)>,
    pub waiting: Vec<Waiting<'p>>,
    /// The parts whose registration a finished link serves, by language.
    pub served: BTreeSet<(usize, Kind)>,
    /// The groups that register each entry section's entries of one language.
    pub walkers: BTreeMap<(&'p [u8], Kind), Vec<usize>>,
}

/// The images from which a GPU takes one: a fat binary, or one object's rdc code in one language.
pub(super) struct Group<'p> {
    pub part: usize,
    pub fat_binaries: Vec<usize>,
    pub is_link_input: bool,
    pub is_device_link: bool,
    /// What is registered with it, and by which part.
    pub names: Vec<(&'p [u8], usize)>,
}

/// A part whose kernels and variables have no finished image in this scope.
pub(super) struct Waiting<'p> {
    pub part: usize,
    pub kind: Kind,
    pub driver: Driver,
    /// The symbol that it needs, or its entry section.
    pub wants: &'p [u8],
    pub names: &'p [&'p [u8]],
    /// Whether it has the device code from which a link could make that image.
    pub has_code: bool,
    /// A finished group that would take it over, since that has not given up the common name.
    pub captor: Option<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Driver {
    Old,
    New(EntryLayout),
    Nvcc,
}

impl<'p> Scope<'p> {
    /// `parts` must be in the order of their files.
    pub fn new(parts: Vec<&'p Part<'p>>) -> Self {
        let mut definers: HashMap<&[u8], Vec<(usize, Binding)>> =
            HashMap::with_capacity(parts.iter().map(|part| part.definitions().count()).sum());
        for (index, part) in parts.iter().enumerate().filter(|(_, part)| !part.is_linked()) {
            for symbol in part.definitions() {
                let known = definers.entry(&symbol.name).or_default();
                // A fat LTO object has each name twice.
                if known.last().is_none_or(|last| last.0 != index) {
                    known.push((index, symbol.binding));
                }
            }
        }
        let (groups, bound, waiting, served, walkers) = Default::default();
        let mut scope = Self { parts, definers, groups, bound, waiting, served, walkers };
        let group_of = scope.make_groups();
        scope.bind_registrars(&group_of);
        scope.bind_entries();
        scope.bind_to_own_code();
        scope
    }

    pub fn member(&self, part: usize) -> Member<'p> {
        self.parts[part].member
    }

    pub fn members(&self, parts: impl IntoIterator<Item = usize>) -> Vec<Member<'p>> {
        parts.into_iter().map(|part| self.member(part)).collect()
    }

    pub fn holder(&self, group: usize) -> usize {
        self.groups[group].part
    }

    pub fn definers(&self, symbol: &[u8]) -> &[(usize, Binding)] {
        self.definers.get(symbol).map_or(&[], Vec::as_slice)
    }

    /// The definition that `user` was built to go with: its own, one in its archive, or else the
    /// first.
    pub fn definer_for(&self, user: usize, symbol: &[u8]) -> Option<(usize, Binding)> {
        let (all, file) = (self.definers(symbol), self.parts[user].file);
        let own = all
            .binary_search_by_key(&user, |definer| definer.0)
            .ok()
            .map(|position| &all[position]);
        let in_file = all.get(all.partition_point(|definer| self.parts[definer.0].file < file));
        own.or(in_file.filter(|definer| self.parts[definer.0].file == file))
            .or(all.first())
            .copied()
    }

    pub fn images(&self, group: &Group<'_>) -> Vec<&'p Image> {
        let fat_binaries = &self.parts[group.part].inventory.fat_binaries;
        group.fat_binaries.iter().flat_map(|&index| &fat_binaries[index].images).collect()
    }

    /// `file(member)`, and which of its fat binaries if it has several.
    pub fn label(&self, group: &Group<'_>) -> String {
        let part = self.parts[group.part];
        let mut finished =
            part.inventory.fat_binaries.iter().filter(|held| !part.is_link_input(held));
        match !group.is_link_input && finished.nth(group.fat_binaries.len()).is_some() {
            true => format!("{} (fat binary {})", part.member, group.fat_binaries[0]),
            false => part.member.to_string(),
        }
    }

    /// Returns the group of each part's each fat binary.
    fn make_groups(&mut self) -> Vec<Vec<usize>> {
        let mut group_of = Vec::new();
        for (index, part) in self.parts.iter().enumerate() {
            let described =
                part.code.registrars.iter().filter_map(|registrar| match &registrar.route {
                    Route::Here(all) => Some(all.iter().map(|&fat_binary| (fat_binary, all[0]))),
                    _ => None,
                });
            let first_of: HashMap<usize, usize> = described.flatten().collect();
            let (mut known, mut own) = (HashMap::new(), Vec::new());
            for (position, fat_binary) in part.inventory.fat_binaries.iter().enumerate() {
                let is_link_input = part.is_link_input(fat_binary);
                // These containers hold one image each, so that several make a set.
                let is_single = matches!(
                    fat_binary.container,
                    Container::BundleSection | Container::OffloadBinary
                );
                let first = first_of.get(&position).copied().or((!is_single).then_some(position));
                let key = (is_link_input, first, fat_binary.images.first().map(|image| image.kind));
                let group = *known.entry(key).or_insert_with(|| {
                    let (fat_binaries, names) = Default::default();
                    self.groups.push(Group {
                        part: index,
                        fat_binaries,
                        is_link_input,
                        is_device_link: false,
                        names,
                    });
                    self.groups.len() - 1
                });
                self.groups[group].fat_binaries.push(position);
                own.push(group);
            }
            group_of.push(own);
        }
        group_of
    }

    fn bind_registrars(&mut self, group_of: &[Vec<usize>]) {
        let is_stub =
            |registrar: &&Registrar<'_>| registrar.kind == Kind::Cuda && registrar.is_device_link;
        let only_stub =
            |part: &Part<'_>| match part.code.registrars.iter().filter(is_stub).collect::<Vec<_>>()
                [..]
            {
                [Registrar { route: Route::Here(fat_binaries), .. }] => Some(fat_binaries[0]),
                _ => None,
            };
        let only_stubs: Vec<Option<usize>> =
            self.parts.iter().map(|part| only_stub(part)).collect();
        for (index, part) in self.parts.clone().into_iter().enumerate() {
            for registrar in &part.code.registrars {
                let (wants, driver) = match &registrar.route {
                    Route::Here(fat_binaries) => {
                        self.bind(index, registrar, group_of[index][fat_binaries[0]]);
                        continue;
                    }
                    Route::Symbol(name) => (&**name, Driver::Old),
                    Route::Stub(name) => (&**name, Driver::Nvcc),
                    Route::Unlisted | Route::Broken => continue,
                };
                // Linking has resolved a stub's function, and localising may have.
                let is_own = driver == Driver::Nvcc
                    && (part.is_linked() || !part.needs().any(|name| name == wants));
                let definer = if is_own {
                    Some(index)
                } else {
                    self.definer_for(index, wants).map(|found| found.0)
                };
                let group = definer.and_then(|definer| {
                    let named = self.parts[definer].code.fat_binary_names.get(wants).copied();
                    Some(
                        group_of[definer]
                            [if driver == Driver::Nvcc { only_stubs[definer] } else { named }?],
                    )
                });
                let has_code = part.unlinked_images().any(|image| image.kind == registrar.kind);
                let captor = group.filter(|&group| {
                    driver == Driver::Old && has_code && self.is_foreign(group, index)
                });
                match (definer, group) {
                    (_, Some(group)) if captor.is_none() => self.bind(index, registrar, group),
                    (Some(_), None) => _ = self.served.insert((index, registrar.kind)),
                    _ => {
                        let (kind, names) = (registrar.kind, &registrar.names[..]);
                        self.waiting.push(Waiting {
                            part: index,
                            kind,
                            driver,
                            wants,
                            names,
                            has_code,
                            captor,
                        });
                    }
                }
            }
        }
    }

    /// Whether `group` was linked for other objects than `part`. A wrapper that stands alone may be
    /// for any.
    fn is_foreign(&self, group: usize, part: usize) -> bool {
        let holder = self.parts[self.groups[group].part];
        let has_own_names = !holder.code.entries.is_empty()
            || holder.code.registrars.iter().any(|own| own.walks.is_none());
        self.groups[group].part != part && has_own_names
    }

    fn bind(&mut self, part: usize, registrar: &'p Registrar<'p>, group: usize) {
        self.groups[group].names.extend(registrar.names.iter().map(|&name| (name, part)));
        self.groups[group].is_device_link |= registrar.is_device_link;
        if let Some(section) = &registrar.walks {
            self.walkers.entry((section, registrar.kind)).or_default().push(group);
        }
        self.served.insert((part, registrar.kind));
        self.bound.push((part, registrar, group));
    }

    fn bind_entries(&mut self) {
        self.walkers.values_mut().for_each(|groups| groups.sort_unstable());
        for (index, part) in self.parts.clone().into_iter().enumerate() {
            for entries in &part.code.entries {
                let walkers = self
                    .walkers
                    .get(&(&*entries.section, entries.kind))
                    .map_or(&[][..], Vec::as_slice);
                // That several groups walk one section is a finding of its own. Here each keeps its
                // own entries.
                let first_from = |part: usize| {
                    walkers.get(walkers.partition_point(|&at| self.holder(at) < part))
                };
                let own = first_from(index).filter(|&&group| self.holder(group) == index);
                let in_file =
                    first_from(self.parts.partition_point(|other| other.file < part.file))
                        .filter(|&&group| self.parts[self.holder(group)].file == part.file);
                let walker = own.or(in_file).or(walkers.first()).copied();
                let has_code = part.unlinked_images().any(|image| image.kind == entries.kind);
                let captor = walker.filter(|&group| has_code && self.is_foreign(group, index));
                match walker.filter(|_| captor.is_none()) {
                    Some(group) => {
                        self.groups[group]
                            .names
                            .extend(entries.names.iter().map(|&name| (name, index)));
                        self.served.insert((index, entries.kind));
                    }
                    None => {
                        let (kind, wants, names) =
                            (entries.kind, &*entries.section, &entries.names[..]);
                        let driver = Driver::New(entries.layout);
                        self.waiting.push(Waiting {
                            part: index,
                            kind,
                            driver,
                            wants,
                            names,
                            has_code,
                            captor,
                        });
                    }
                }
            }
        }
    }

    /// What a waiting object registers must be in its own device code.
    fn bind_to_own_code(&mut self) {
        let mut own_code: HashMap<(usize, Kind), Vec<usize>> = HashMap::new();
        for (index, group) in
            self.groups.iter().enumerate().filter(|(_, group)| group.is_link_input)
        {
            let kind = self.images(group).first().map_or(Kind::None, |image| image.kind);
            own_code.entry((group.part, kind)).or_default().push(index);
        }
        for waiting in &self.waiting {
            if let Some(&[group]) = own_code.get(&(waiting.part, waiting.kind)).map(Vec::as_slice) {
                self.groups[group]
                    .names
                    .extend(waiting.names.iter().map(|&name| (name, waiting.part)));
            }
        }
    }
}
