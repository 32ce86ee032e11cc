//! Device code that is not linked yet: which files must be linked together, and what a device link
//! would find twice or not at all.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use itertools::Itertools;

pub(in crate::check) use super::device_links::UnlinkedModule;
use super::device_links::{self, MACHINE_CODE, TargetLink};
use super::device_runtimes::{self, DeviceRuntime, RuntimeUses};
use super::gaps::Gap;
use super::part::{FileId, LinkInput};
use super::resources::{CONSTANT_BANK_SIZE, CallRoute, ResourceExcesses};
use super::undefined::{self, Uses};
use super::variable_sizes::VariableSizes;
use crate::device_graph::DisjointSets;
use crate::format::bitcode::{self, Linkage};
use crate::naming::{ID_MARKERS, Role};
use crate::{Format, Image, Kind, Result, parallel};

/// The id of a set of files whose device code must be linked together.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct FileCluster(usize);

pub(in crate::check) struct Modules<'p> {
    all: Vec<UnlinkedModule<'p>>,
    /// The inputs whose device code is not read in full.
    gaps: Vec<Gap<'p>>,
    /// The symbols with several strong definitions, and the positions of the modules that define
    /// them.
    duplicates: BTreeMap<(Kind, Vec<u8>), Vec<usize>>,
    /// The symbols that some module reaches and nothing defines.
    undefined: BTreeMap<Vec<u8>, Uses>,
    /// The subset of `undefined` that the modules of this link's own device links reach.
    undefined_in_link: BTreeMap<Vec<u8>, Uses>,
    resources: ResourceExcesses,
    variable_sizes: VariableSizes,
    runtime_uses: RuntimeUses,
    clusters: HashMap<FileId, FileCluster>,
    /// For each cluster, one input from each of its files.
    cluster_files: HashMap<FileCluster, Vec<&'p LinkInput<'p>>>,
    /// The clusters whose device link would fail.
    unlinkable: OnceCell<HashSet<FileCluster>>,
}

/// A device symbol that no module defines.
pub(in crate::check) struct Undefined<'m, 'p> {
    pub name: &'m [u8],
    /// The modules whose device code uses the symbol.
    pub users: Vec<&'m UnlinkedModule<'p>>,
    /// At least one use in device code survives link-time optimisation for certain.
    pub is_certain: bool,
    /// The modules that name the symbol only because their host code does.
    pub host_users: Vec<&'m UnlinkedModule<'p>>,
}

impl<'p> Modules<'p> {
    pub fn read(
        parts: &[&'p LinkInput<'p>],
        is_in_link: impl Fn(&UnlinkedModule<'_>) -> bool,
    ) -> Self {
        let mut all = Vec::new();
        let mut gaps = Vec::new();
        for (&part, modules) in parts.iter().zip(parallel::map(parts, |part| modules_of(part))) {
            match modules {
                Ok(modules) => all.extend(modules),
                Err(_) => gaps.push(Gap { part, reason: "its device code is damaged" }),
            }
        }

        let facts = device_links::facts_of(&all);
        for (module, facts) in all.iter().zip(&facts) {
            let part = module.part;
            gaps.extend(obstacle_in(module, facts).map(|reason| Gap { part, reason }));
        }
        let links = device_links::links_of(&all, &facts);
        let duplicates = find_duplicates(&all, &links);
        let undefined = undefined::find(&all, &links, |_| true);
        let mut undefined_in_link = BTreeMap::new();
        if !undefined.is_empty() {
            undefined_in_link = undefined::find(&all, &links, is_in_link);
            undefined_in_link.retain(|name, _| undefined.contains_key(name));
        }
        let runtime_uses = device_runtimes::find_uses(&all, &links);
        let clusters = find_clusters(&all, &links);
        let files = all.iter().map(|module| module.part).dedup_by(|a, b| a.file == b.file);
        let cluster_files = files.into_group_map_by(|part| clusters[&part.file]);
        let resources = ResourceExcesses::find(parts, &all, &links);
        let variable_sizes = VariableSizes::find(&links);
        Self {
            all,
            gaps,
            duplicates,
            undefined,
            undefined_in_link,
            resources,
            variable_sizes,
            runtime_uses,
            clusters,
            cluster_files,
            unlinkable: OnceCell::new(),
        }
    }

    pub fn all(&self) -> &[UnlinkedModule<'p>] {
        &self.all
    }

    pub fn gaps(&self) -> &[Gap<'p>] {
        &self.gaps
    }

    pub fn resources(&self) -> &ResourceExcesses {
        &self.resources
    }

    pub fn variable_sizes(&self) -> &VariableSizes {
        &self.variable_sizes
    }

    /// Gives `inspect` the graph of each language and target. The graphs take much memory and are
    /// not kept, so a check should call this only when it has a reason to look.
    pub fn with_graphs<T>(&self, inspect: impl FnOnce(&[TargetLink<'_>]) -> T) -> T {
        let facts = device_links::facts_of(&self.all);
        inspect(&device_links::links_of(&self.all, &facts))
    }

    /// Returns the symbols with several strong definitions, with one module of each input that
    /// defines them.
    pub fn duplicates(&self) -> impl Iterator<Item = (&[u8], Vec<&UnlinkedModule<'p>>)> {
        self.duplicates.iter().map(|((_, name), definers)| (&name[..], self.modules_at(definers)))
    }

    /// Returns the symbols that the link's modules need and nothing defines, in the order of names.
    pub fn undefined(&self) -> Vec<Undefined<'_, 'p>> {
        let all = self.undefined_in_link.iter().map(|(name, uses)| Undefined {
            name,
            users: self.modules_at(&uses.in_device_code),
            is_certain: uses.is_certain,
            host_users: self.modules_at(&uses.in_host_code),
        });
        all.collect()
    }

    /// Returns each symbol that is left to a runtime of the compiler, with the modules that use it.
    pub fn runtime_uses(
        &self,
    ) -> impl Iterator<Item = (DeviceRuntime, &[u8], Vec<&UnlinkedModule<'p>>)> {
        let uses = self.runtime_uses.iter();
        uses.map(|((runtime, name), users)| (*runtime, &name[..], self.modules_at(users)))
    }

    fn modules_at<'i>(
        &self,
        positions: impl IntoIterator<Item = &'i usize>,
    ) -> Vec<&UnlinkedModule<'p>> {
        positions.into_iter().map(|&position| &self.all[position]).collect()
    }

    fn cluster_of(&self, module: &UnlinkedModule<'_>) -> FileCluster {
        self.clusters[&module.part.file]
    }

    fn find_unlinkable(&self) -> HashSet<FileCluster> {
        let mut unlinkable = HashSet::new();
        for (name, uses) in &self.undefined {
            for user in self.modules_at(&uses.in_device_code) {
                if !user.may_find_elsewhere(name) {
                    unlinkable.insert(self.cluster_of(user));
                }
            }
        }

        unlinkable.extend(self.clusters_over_limits());
        unlinkable
    }

    /// Returns the clusters that nvlink would refuse even alone, if it dropped nothing.
    fn clusters_over_limits(&self) -> Vec<FileCluster> {
        /// No variable needs a greater alignment, unless it asks for one explicitly.
        const ALIGNMENT: u64 = 16;

        let mut positions = Vec::new();
        let registers = self.resources.registers.iter().map(|it| &it.excess);
        for excess in registers.chain(self.resources.shared_memory.iter().map(|it| &it.excess)) {
            if excess.route == CallRoute::Direct || excess.is_used {
                positions.push(excess.kernel.module);
            }
        }

        for bank in &self.resources.constant_banks {
            let mut filled: HashMap<FileCluster, u64> = HashMap::new();
            for (variable, _) in &bank.variables {
                let bytes = filled.entry(self.cluster_of(&self.all[variable.module])).or_default();
                let padded = variable.amount.checked_next_multiple_of(ALIGNMENT);
                *bytes = bytes.saturating_add(padded.unwrap_or(u64::MAX));
                if *bytes > CONSTANT_BANK_SIZE {
                    positions.push(variable.module);
                }
            }
        }

        for conflict in &self.variable_sizes.conflicts {
            let mut sizes = HashMap::new();
            for claim in &conflict.claims {
                let cluster = self.cluster_of(&self.all[claim.module]);
                if *sizes.entry(cluster).or_insert(claim.bytes) != claim.bytes {
                    positions.push(claim.module);
                }
            }
        }

        let mut modules = self.modules_at(&positions);
        modules.retain(|module| module.image.format == Format::Cubin);
        modules.into_iter().map(|module| self.cluster_of(module)).collect()
    }

    /// Whether the device linker would find all symbols of these files, and keep within its limits.
    pub fn can_be_linked(&self, files: &[FileId]) -> bool {
        let unlinkable = self.unlinkable.get_or_init(|| self.find_unlinkable());
        let mut clusters = files.iter().map(|file| self.clusters.get(file));
        clusters.all(|cluster| cluster.is_some_and(|cluster| !unlinkable.contains(cluster)))
    }

    /// Returns the files whose device code is independent of every other file's.
    pub fn files_that_stand_alone(&self) -> HashSet<FileId> {
        let mut sizes: HashMap<FileCluster, usize> = HashMap::new();
        for &cluster in self.clusters.values() {
            *sizes.entry(cluster).or_default() += 1;
        }
        let alone = self.clusters.iter().filter(|(_, cluster)| sizes[cluster] == 1);
        alone.map(|(&file, _)| file).collect()
    }

    /// Returns the sets of files that `files` must be relinked in, with one input for each file.
    pub fn linked_with(&self, files: &[FileId]) -> Vec<&[&'p LinkInput<'p>]> {
        let clusters = BTreeSet::from_iter(files.iter().map(|file| self.clusters[file]));
        clusters.iter().map(|cluster| &self.cluster_files[cluster][..]).collect()
    }
}

impl UnlinkedModule<'_> {
    /// Whether the device link may find `name` outside the inputs. OpenMP's device links also
    /// search a C library, and for the CPU any library.
    pub fn may_find_elsewhere(&self, name: &[u8]) -> bool {
        self.image.kind == Kind::OpenMp
            && (!name.starts_with(b"_Z") || self.image.triple.contains("-linux"))
    }
}

fn obstacle_in(
    module: &UnlinkedModule<'_>,
    facts: &bitcode::ModuleFacts<'_>,
) -> Option<&'static str> {
    match (module.image.format, facts.unreadable) {
        (Format::Bitcode | Format::Cubin, None) => None,
        (Format::Cubin | Format::Object | Format::CodeObject, Some(MACHINE_CODE)) => None,
        (Format::Ptx | Format::LtoIr | Format::Spirv | Format::Unknown, _) => {
            Some("its device code is PTX, LTO-IR or SPIR-V, whose functions fatsaw does not read")
        }
        _ => Some("its device code is damaged, or has records that fatsaw does not know"),
    }
}

fn find_duplicates(
    all: &[UnlinkedModule<'_>],
    links: &[TargetLink<'_>],
) -> BTreeMap<(Kind, Vec<u8>), Vec<usize>> {
    let mut duplicates = BTreeMap::new();
    for link in links {
        for nodes in link.graph.duplicates() {
            let name = link.graph.global(nodes[0]).name;
            let definers = Vec::from_iter(nodes.iter().map(|&node| link.module_of(node)));
            // `duplicate-cuid` reports these names, and its fix renames them.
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

fn find_clusters(
    all: &[UnlinkedModule<'_>],
    links: &[TargetLink<'_>],
) -> HashMap<FileId, FileCluster> {
    let mut files = DisjointSets::new(all.last().map_or(0, |last| last.part.file.0 + 1));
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
                let [a, b] = [node, partner].map(|node| all[link.module_of(node)].part.file.0);
                files.unite(a, b);
            }
        }
    }

    // Code that calls through pointers, or may, needs every function whose address is taken.
    if links.iter().any(TargetLink::may_call_indirectly) {
        for module in all {
            files.unite(module.part.file.0, all[0].part.file.0);
        }
    }
    all.iter().map(|it| (it.part.file, FileCluster(files.find(it.part.file.0)))).collect()
}

fn modules_of<'p>(part: &'p LinkInput<'p>) -> Result<Vec<UnlinkedModule<'p>>> {
    // PTX and LTO-IR repeat what a cubin beside them says.
    let is_telling =
        |image: &Image| matches!(image.format, Format::Bitcode | Format::Cubin | Format::Object);
    let told: HashSet<Kind> =
        part.unlinked_images().filter(|image| is_telling(image)).map(|image| image.kind).collect();
    let mut modules = Vec::new();
    for fat_binary in part.inventory.fat_binaries.iter().filter(|it| part.is_link_input(it)) {
        for (image, data) in fat_binary.images.iter().zip(fat_binary.image_data()?) {
            if is_telling(image) || !told.contains(&image.kind) {
                modules.push(UnlinkedModule { part, image, data });
            }
        }
    }
    Ok(modules)
}
