//! The symbols of device code that is not linked yet: which files must be linked together, and what
//! a device link would find twice or not at all.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use super::device::{self, Entity};
use super::part::Part;
use crate::format::bitcode::{self, Linkage};
use crate::naming::{HOST_REFERENCES, ID_MARKERS, Role};
use crate::{Format, Image, Kind, Result, parallel};

/// One object's device code in one language, for one target.
pub(super) struct Module<'p> {
    pub part: &'p Part<'p>,
    pub image: &'p Image,
    globals: Vec<Global>,
    /// It calls through pointers, or may: any function whose address is taken must then be in its
    /// image.
    is_opaque: bool,
}

struct Global {
    name: Vec<u8>,
    linkage: Linkage,
    /// A link keeps it whether or not anything uses it.
    is_root: bool,
    is_state: bool,
    references: Vec<u32>,
}

/// The position of a module, and of one of its globals.
type Node = (usize, usize);

pub(super) struct Modules<'p> {
    all: Vec<Module<'p>>,
    /// For each symbol its strong definitions, or else its weak ones, in the order of the files.
    definitions: BTreeMap<(Kind, Vec<u8>), Vec<Node>>,
    /// For each file, a number that it shares with the files whose device code must be linked with
    /// its own.
    clusters: HashMap<usize, usize>,
    /// The clusters whose device link would fail.
    unlinkable: HashSet<usize>,
}

impl<'p> Modules<'p> {
    /// Damaged code is left out: that is a finding of its own.
    pub fn read(parts: &[&'p Part<'p>]) -> Self {
        let all: Vec<Module<'p>> =
            parallel::map(parts, |part| modules_of(part).unwrap_or_default())
                .into_iter()
                .flatten()
                .collect();
        let mut definitions: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (index, module) in all.iter().enumerate() {
            for (position, global) in module.globals.iter().enumerate() {
                if matches!(global.linkage, Linkage::Strong | Linkage::Weak) {
                    definitions
                        .entry((module.image.kind, global.name.clone()))
                        .or_default()
                        .push((index, position));
                }
            }
        }
        let is_strong =
            |&(module, global): &Node| all[module].globals[global].linkage == Linkage::Strong;
        definitions
            .values_mut()
            .filter(|nodes| nodes.iter().any(is_strong))
            .for_each(|nodes| nodes.retain(is_strong));
        let mut modules =
            Self { all, definitions, clusters: HashMap::new(), unlinkable: HashSet::new() };
        modules.clusters = modules.find_clusters();
        modules.unlinkable = modules.find_unlinkable();
        modules
    }

    fn is_strong(&self, (module, global): Node) -> bool {
        self.all[module].globals[global].linkage == Linkage::Strong
    }

    fn definitions_of(&self, module: usize, name: &[u8]) -> &[Node] {
        self.definitions
            .get(&(self.all[module].image.kind, name.to_vec()))
            .map_or(&[], Vec::as_slice)
    }

    /// The definition that `module` means by `name`: one in its own file, and for its own target,
    /// if there is one.
    fn resolve(&self, module: usize, name: &[u8]) -> Option<Node> {
        let (all, file_of) =
            (self.definitions_of(module, name), |module: usize| self.all[module].part.file);
        let own = &all[all.partition_point(|node| file_of(node.0) < file_of(module))..];
        let from = if own.first().is_some_and(|node| file_of(node.0) == file_of(module)) {
            own
        } else {
            all
        };
        let of_one_part = from.chunk_by(|a, b| self.is_one_part(*a, *b)).next()?;
        let is_for_target =
            |node: &&Node| self.all[node.0].image.target == self.all[module].image.target;
        of_one_part.iter().find(is_for_target).or(of_one_part.first()).copied()
    }

    fn is_one_part(&self, a: Node, b: Node) -> bool {
        std::ptr::eq(self.all[a.0].part, self.all[b.0].part)
    }

    /// The symbols with several strong definitions. Names with a compilation id clash with it, and
    /// are cured with it.
    pub fn duplicates(&self) -> impl Iterator<Item = (&[u8], Vec<&Module<'p>>)> {
        let has_id = |name: &[u8]| {
            Role::of(name).is_some()
                || ID_MARKERS.iter().any(|marker| memchr::memmem::find(name, marker).is_some())
        };
        let contested =
            self.definitions.iter().filter(|(_, all)| all.len() > 1 && self.is_strong(all[0]));
        let for_one_target = |nodes: &[Node]| {
            let modules = nodes.iter().map(|node| &self.all[node.0]);
            Vec::from_iter(
                modules.filter(|module| module.image.target == self.all[nodes[0].0].image.target),
            )
        };
        let definers = move |all: &[Node]| {
            all.chunk_by(|a, b| self.is_one_part(*a, *b)).flat_map(for_one_target).collect()
        };
        contested
            .filter(move |(key, _)| !has_id(&key.1))
            .map(move |(key, all)| (&*key.1, definers(all)))
    }

    /// What the kernels and variables of the modules that are `wanted` reach and nothing defines,
    /// with who needs it.
    pub fn undefined(
        &self,
        wanted: impl Fn(&Module<'_>) -> bool,
    ) -> BTreeMap<&[u8], Vec<&Module<'p>>> {
        let mut pending = Vec::new();
        for (index, module) in self.all.iter().enumerate().filter(|(_, module)| wanted(module)) {
            pending.extend(
                (0..module.globals.len())
                    .filter(|&global| module.globals[global].is_root)
                    .map(|global| (index, global)),
            );
        }
        let mut seen: HashSet<Node> = pending.iter().copied().collect();
        let mut undefined: BTreeMap<&[u8], Vec<&Module<'p>>> = BTreeMap::new();
        while let Some((index, position)) = pending.pop() {
            let (module, global) = (&self.all[index], &self.all[index].globals[position]);
            let mut next: Vec<_> =
                global.references.iter().map(|&other| (index, other as usize)).collect();
            if matches!(global.linkage, Linkage::Undefined | Linkage::WeakUndefined) {
                match self.resolve(index, &global.name) {
                    Some(definition) => next.push(definition),
                    None if global.linkage == Linkage::Undefined => {
                        undefined.entry(&global.name).or_default().push(module)
                    }
                    None => {}
                }
            }
            pending.extend(next.into_iter().filter(|&node| seen.insert(node)));
        }
        undefined.retain(|name, users| !is_in_device_library(users[0].image.kind, name));
        undefined
    }

    fn find_clusters(&self) -> HashMap<usize, usize> {
        fn leader(leaders: &mut [usize], mut file: usize) -> usize {
            while leaders[file] != file {
                leaders[file] = leaders[leaders[file]];
                file = leaders[file];
            }
            file
        }
        let mut leaders: Vec<usize> =
            (0..=self.all.last().map_or(0, |last| last.part.file)).collect();
        let mut join = |a: usize, b: usize| {
            let [a, b] = [a, b].map(|module| leader(&mut leaders, self.all[module].part.file));
            leaders[a.max(b)] = a.min(b);
        };
        let opaque = self.all.iter().position(|module| module.is_opaque);
        for (index, module) in self.all.iter().enumerate() {
            opaque.into_iter().for_each(|opaque| join(index, opaque));
            for global in module.globals.iter().filter(|global| global.linkage != Linkage::Local) {
                let Some(&first) = self.definitions_of(index, &global.name).first() else {
                    continue;
                };
                let partner = match global.linkage {
                    Linkage::Undefined | Linkage::WeakUndefined => {
                        self.resolve(index, &global.name)
                    }
                    _ if global.is_state || Role::of(&global.name) == Some(Role::Cuid) => {
                        Some(first)
                    }
                    Linkage::Weak if self.is_strong(first) => Some(first),
                    _ => None,
                };
                partner.into_iter().for_each(|(other, _)| join(index, other));
            }
        }
        self.all
            .iter()
            .map(|module| (module.part.file, leader(&mut leaders, module.part.file)))
            .collect()
    }

    fn find_unlinkable(&self) -> HashSet<usize> {
        let cluster = |module: &Module<'_>| self.clusters[&module.part.file];
        let mut unlinkable = HashSet::new();
        for (name, users) in self.undefined(|_| true) {
            unlinkable.extend(
                users.into_iter().filter(|user| !user.may_find_elsewhere(name)).map(cluster),
            );
        }
        for (_, definers) in self.duplicates() {
            let mut seen = HashSet::new();
            unlinkable
                .extend(definers.into_iter().map(cluster).filter(|&cluster| !seen.insert(cluster)));
        }
        let mut usual_targets = HashMap::new();
        for module in &self.all {
            let images =
                module.part.unlinked_images().filter(|image| image.kind == module.image.kind);
            let targets: BTreeSet<String> = images.map(Image::target_name).collect();
            if *usual_targets.entry((cluster(module), module.image.kind)).or_insert(targets.clone())
                != targets
            {
                unlinkable.insert(cluster(module));
            }
        }
        unlinkable
    }

    pub fn can_relink(&self, files: &[usize]) -> bool {
        files.iter().all(|file| {
            self.clusters.get(file).is_some_and(|cluster| !self.unlinkable.contains(cluster))
        })
    }

    /// Whether the device code of `file` has nothing to do with that of any other.
    pub fn stands_alone(&self, file: usize) -> bool {
        self.clusters
            .get(&file)
            .is_none_or(|own| self.clusters.values().filter(|&other| other == own).nth(1).is_none())
    }

    /// The sets of files that `files` must be relinked in, with one part for each file.
    pub fn linked_with(&self, files: &[usize]) -> Vec<Vec<&'p Part<'p>>> {
        let mut sets: BTreeMap<usize, Vec<_>> =
            files.iter().map(|file| (self.clusters[file], Vec::new())).collect();
        for file in self.all.chunk_by(|a, b| a.part.file == b.part.file) {
            sets.entry(self.clusters[&file[0].part.file]).and_modify(|set| set.push(file[0].part));
        }
        sets.into_values().collect()
    }
}

impl Module<'_> {
    /// OpenMP's device links also search a C library, and for the CPU any library.
    pub fn may_find_elsewhere(&self, name: &[u8]) -> bool {
        self.image.kind == Kind::OpenMp
            && (!name.starts_with(b"_Z") || self.image.triple.contains("-linux"))
    }
}

/// What a device link takes from the compiler's own libraries. HIP objects have theirs inside.
fn is_in_device_library(kind: Kind, name: &[u8]) -> bool {
    let starts = |starts: &[&str]| starts.iter().any(|start| name.starts_with(start.as_bytes()));
    let after_vendor =
        name.strip_prefix(b"cuda").or(name.strip_prefix(b"cnp")).and_then(<[u8]>::first);
    let is_common =
        matches!(name, b"malloc" | b"free" | b"printf" | b"vprintf" | b"_GLOBAL_OFFSET_TABLE_")
            || starts(&["_Zn", "_Zd", "_ZNSt", "_ZSt", "_ZTV"]);
    starts(&["__", ".", "$", "%"])
        || match kind {
            Kind::Hip => false,
            Kind::Cuda => is_common || after_vendor.is_some_and(u8::is_ascii_uppercase),
            _ => is_common || starts(&["omp_", "ompx_", "llvm", "_ZN4ompx"]),
        }
}

fn modules_of<'p>(part: &'p Part<'p>) -> Result<Vec<Module<'p>>> {
    // PTX and LTO-IR repeat what a cubin beside them says.
    let is_telling =
        |image: &Image| matches!(image.format, Format::Bitcode | Format::Cubin | Format::Object);
    let told: HashSet<Kind> =
        part.unlinked_images().filter(|image| is_telling(image)).map(|image| image.kind).collect();
    let mut modules = Vec::new();
    for fat_binary in
        part.inventory.fat_binaries.iter().filter(|fat_binary| part.is_link_input(fat_binary))
    {
        for image in fat_binary
            .images
            .iter()
            .filter(|image| is_telling(image) || !told.contains(&image.kind))
        {
            let opened = fat_binary.open()?;
            let data = opened.image(image)?;
            let (globals, is_opaque) = match image.format {
                Format::Bitcode => from_bitcode(&bitcode::File::parse(&data)?.module()?),
                _ => {
                    (device::read(image.format, &data)?.map(from_symbols).unwrap_or_default(), true)
                }
            };
            modules.push(Module { part, image, globals, is_opaque });
        }
    }
    Ok(modules)
}

fn from_bitcode(module: &bitcode::Module<'_>) -> (Vec<Global>, bool) {
    let global = |global: &bitcode::Global<'_>| {
        let is_outside =
            global.is_builtin() || global.name == HOST_REFERENCES || global.is_shared_memory();
        let is_variable = global.is_variable() && global.linkage == Linkage::Strong;
        Global {
            name: global.name.to_vec(),
            linkage: if is_outside { Linkage::Local } else { global.linkage },
            is_root: !is_outside
                && global.is_exported_definition()
                && (global.entity == bitcode::Entity::Kernel || is_variable),
            is_state: matches!(global.entity, bitcode::Entity::Variable { writable: true, .. }),
            references: global.references().collect(),
        }
    };
    let is_opaque =
        module.unreadable.is_some() || module.globals.iter().any(|global| global.calls_indirectly);
    (module.globals.iter().map(global).collect(), is_opaque)
}

/// Machine code does not say who uses what, so all that it needs counts as used.
fn from_symbols(code: device::DeviceCode<'_>) -> Vec<Global> {
    let global = |symbol: device::DeviceSymbol<'_>| Global {
        linkage: match (symbol.is_defined, symbol.is_weak) {
            _ if symbol.is_local => Linkage::Local,
            (true, true) => Linkage::Weak,
            (true, false) => Linkage::Strong,
            (false, true) => Linkage::WeakUndefined,
            (false, false) => Linkage::Undefined,
        },
        is_root: !symbol.is_defined && symbol.entity != Entity::Other,
        is_state: symbol.entity == Entity::State,
        name: symbol.name.into_owned(),
        references: Vec::new(),
    };
    code.symbols.into_iter().map(global).collect()
}
