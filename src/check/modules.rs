//! Device code that is not linked yet: which files must be linked together, and what a device link
//! would find twice or not at all.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use super::device_links::{self, DeviceLink};
use super::part::Part;
use crate::device_graph::DisjointSets;
use crate::format::bitcode::Linkage;
use crate::naming::{ID_MARKERS, Role};
use crate::{Format, Image, Kind, Result, parallel};

/// One object's device code in one language, for one target.
pub(super) struct Module<'p> {
    pub part: &'p Part<'p>,
    pub image: &'p Image,
    pub data: Cow<'p, [u8]>,
}

/// Symbols, each with the positions of some modules.
type ModulesBySymbol = BTreeMap<Vec<u8>, BTreeSet<usize>>;

pub(super) struct Modules<'p> {
    all: Vec<Module<'p>>,
    /// The symbols with several strong definitions, and who defines them.
    duplicates: BTreeMap<(Kind, Vec<u8>), Vec<usize>>,
    /// What any kernel or variable reaches and nothing defines, and who needs it.
    undefined: ModulesBySymbol,
    /// For each file, a number that it shares with the files whose device code must be linked with
    /// its own.
    clusters: HashMap<usize, usize>,
    /// The clusters whose device link would fail.
    unlinkable: HashSet<usize>,
}

impl<'p> Modules<'p> {
    /// Damaged code is left out: that is a finding of its own.
    pub fn read(parts: &[&'p Part<'p>]) -> Self {
        let all = parallel::map(parts, |part| modules_of(part).unwrap_or_default());
        let all = Vec::from_iter(all.into_iter().flatten());

        let facts = device_links::facts_of(&all);
        let links = device_links::links_of(&all, &facts);
        let duplicates = find_duplicates(&all, &links);
        let undefined = find_undefined(&all, &links, |_| true);
        let clusters = find_clusters(&all, &links);

        let mut modules = Self { all, duplicates, undefined, clusters, unlinkable: HashSet::new() };
        modules.unlinkable = modules.find_unlinkable();
        modules
    }

    pub fn all(&self) -> &[Module<'p>] {
        &self.all
    }

    /// The symbols with several strong definitions, with one module of each part that defines them.
    pub fn duplicates(&self) -> impl Iterator<Item = (&[u8], Vec<&Module<'p>>)> {
        self.duplicates.iter().map(|((_, name), definers)| (&name[..], self.modules_at(definers)))
    }

    /// What the kernels and variables of the modules that are `wanted` reach and nothing defines,
    /// with who needs it.
    pub fn undefined(
        &self,
        wanted: impl Fn(&Module<'_>) -> bool,
    ) -> BTreeMap<&[u8], Vec<&Module<'p>>> {
        // The graphs take much memory and are not kept, since most links define all that they need.
        if self.undefined.is_empty() {
            return BTreeMap::new();
        }
        let facts = device_links::facts_of(&self.all);
        let needed = find_undefined(&self.all, &device_links::links_of(&self.all, &facts), wanted);
        let names = self.undefined.keys();
        names.filter_map(|name| Some((&name[..], self.modules_at(needed.get(name)?)))).collect()
    }

    fn modules_at<'i>(&self, positions: impl IntoIterator<Item = &'i usize>) -> Vec<&Module<'p>> {
        positions.into_iter().map(|&position| &self.all[position]).collect()
    }

    fn find_unlinkable(&self) -> HashSet<usize> {
        let cluster = |module: &Module<'_>| self.clusters[&module.part.file];
        let mut unlinkable = HashSet::new();
        for (name, users) in &self.undefined {
            let users = self.modules_at(users);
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

fn find_duplicates(
    all: &[Module<'_>],
    links: &[DeviceLink<'_>],
) -> BTreeMap<(Kind, Vec<u8>), Vec<usize>> {
    let mut duplicates = BTreeMap::new();
    for link in links {
        for nodes in link.graph.duplicates() {
            let name = link.graph.global(nodes[0]).name;
            let definers = Vec::from_iter(nodes.iter().map(|&node| link.module_of(node)));
            // Names with a compilation id clash with it, and are cured with it.
            if !has_compilation_id(name) {
                duplicates.entry((all[definers[0]].image.kind, name.to_vec())).or_insert(definers);
            }
        }
    }
    duplicates
}

fn has_compilation_id(name: &[u8]) -> bool {
    Role::of(name).is_some()
        || ID_MARKERS.iter().any(|marker| memchr::memmem::find(name, marker).is_some())
}

fn find_undefined(
    all: &[Module<'_>],
    links: &[DeviceLink<'_>],
    wanted: impl Fn(&Module<'_>) -> bool,
) -> ModulesBySymbol {
    let mut undefined = ModulesBySymbol::new();
    for link in links {
        for node in link.graph.reach(link.roots(all, &wanted)) {
            let (name, user) = (link.graph.global(node).name, link.module_of(node));
            if link.graph.is_undefined(node) && !is_in_device_library(all[user].image.kind, name) {
                undefined.entry(name.to_vec()).or_default().insert(user);
            }
        }
    }
    undefined
}

fn find_clusters(all: &[Module<'_>], links: &[DeviceLink<'_>]) -> HashMap<usize, usize> {
    let mut files = DisjointSets::new(all.last().map_or(0, |last| last.part.file + 1));
    for link in links {
        let graph = &link.graph;
        for node in graph.nodes() {
            let global = graph.global(node);
            if global.linkage == Linkage::Local || global.is_shared_memory() {
                continue;
            }
            // A file keeps its own copy of a function, but a variable must exist once.
            let is_unique = global.is_state() || Role::of(global.name) == Some(Role::Cuid);
            let partner = if is_unique && !global.is_declaration() {
                graph.first_definition(global.symbol_name())
            } else {
                graph.definition(node)
            };
            if let Some(partner) = partner {
                let [a, b] = [node, partner].map(|node| all[link.module_of(node)].part.file);
                files.unite(a, b);
            }
        }
    }

    // Code that calls through pointers, or may, needs every function whose address is taken.
    if links.iter().any(DeviceLink::may_call_indirectly) {
        for module in all {
            files.unite(module.part.file, all[0].part.file);
        }
    }
    all.iter().map(|module| (module.part.file, files.find(module.part.file))).collect()
}

fn modules_of<'p>(part: &'p Part<'p>) -> Result<Vec<Module<'p>>> {
    // PTX and LTO-IR repeat what a cubin beside them says.
    let is_telling =
        |image: &Image| matches!(image.format, Format::Bitcode | Format::Cubin | Format::Object);
    let told: HashSet<Kind> =
        part.unlinked_images().filter(|image| is_telling(image)).map(|image| image.kind).collect();
    let mut modules = Vec::new();
    for fat_binary in part.inventory.fat_binaries.iter().filter(|it| part.is_link_input(it)) {
        for (image, data) in fat_binary.images.iter().zip(fat_binary.image_data()?) {
            if is_telling(image) || !told.contains(&image.kind) {
                modules.push(Module { part, image, data });
            }
        }
    }
    Ok(modules)
}
