//! Files whose device code is in other files: libraries with kpack archives, and nvcc libraries
//! whose device link is in another library. All inputs count, so a host wheel finds its device
//! wheels.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Component, Path, PathBuf};

use super::{FileCode, FileOrigin, PackagedFile};
use crate::inventory::KpackReference;
use crate::naming::Role;
use crate::{Image, Input, Inventory, Result, Target};

const TARGET_PLACEHOLDER: &str = "@GFXARCH@";

/// Where a file is when a program runs.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum RuntimeLocation {
    OnDisk(PathBuf),
    /// Relative to the folder that all wheels are installed into.
    InWheel(PathBuf),
}

/// What one file needs of the others, and offers them.
#[derive(Default)]
pub(crate) struct Ties {
    pub kpack: Option<KpackSupply>,
    /// The functions that register the file's rdc code, and that the file leaves undefined.
    awaited_links: Vec<Vec<u8>>,
    offered_links: Vec<Vec<u8>>,
    /// Whether the file awaits a device link that no input has, so that the file cannot even be
    /// loaded.
    pub lacks_device_link: bool,
}

pub(crate) struct KpackSupply {
    pub reference: KpackReference,
    /// What the runtime would find for each wrapper, for all GPUs together.
    pub images_by_index: BTreeMap<u32, Vec<Image>>,
    /// Whether some archive was found, and all archives that were found are among the inputs.
    pub is_among_inputs: bool,
}

impl KpackSupply {
    /// Returns the key under which the archives store the code of one wrapper.
    pub fn key(&self, index: u32) -> String {
        self.reference.key(index)
    }

    /// Returns the keys for which `gpu` finds no code in one of its modes.
    pub fn unserved_keys(&self, gpu: &Target) -> Vec<String> {
        let unserved = self
            .images_by_index
            .iter()
            .filter(|(_, images)| !gpu.unserved_modes(&Vec::from_iter(*images)).is_empty());
        unserved.map(|(&index, _)| self.key(index)).collect()
    }
}

impl RuntimeLocation {
    pub fn of(file: &PackagedFile) -> Self {
        let FileOrigin::InWheel { wheel, .. } = &file.source else {
            return Self::OnDisk(file.path.clone());
        };
        let name = file.path.strip_prefix(&wheel.path).unwrap_or(&file.name);
        let parts = Vec::from_iter(name);
        Self::InWheel(match parts[..] {
            [data, scheme, ..]
                if Path::new(data).extension().is_some_and(|it| it == "data")
                    && (scheme == "platlib" || scheme == "purelib") =>
            {
                parts[2..].iter().collect()
            }
            _ => name.to_owned(),
        })
    }

    /// Normalizes the location, so that two paths to one file become equal. Returns `None` if the
    /// file certainly does not exist.
    fn resolved(&self) -> Option<Self> {
        let path = match self {
            Self::OnDisk(path) => return path.canonicalize().ok().map(Self::OnDisk),
            Self::InWheel(path) => path,
        };
        let mut plain = PathBuf::new();
        for part in path.components() {
            match part {
                Component::Normal(name) => plain.push(name),
                Component::CurDir => {}
                Component::ParentDir if plain.pop() => {}
                _ => return None,
            }
        }
        Some(Self::InWheel(plain))
    }

    fn with_file_name(&self, relative: &str) -> Self {
        match self {
            Self::OnDisk(path) => Self::OnDisk(path.with_file_name(relative)),
            Self::InWheel(path) => Self::InWheel(path.with_file_name(relative)),
        }
    }
}

impl Ties {
    pub fn add(&mut self, inventory: &Inventory<'_>) {
        let Some(elf) = inventory.elf().filter(|_| inventory.is_linked()) else { return };
        self.kpack = inventory.kpack_reference().map(|reference| KpackSupply {
            reference,
            images_by_index: BTreeMap::new(),
            is_among_inputs: false,
        });
        if !inventory.images().any(|image| image.container.is_of_nvcc()) {
            return;
        }
        for symbol in elf.dynamic_symbols().unwrap_or_default() {
            if Role::of(&symbol.name) == Some(Role::Registration) {
                let names = if symbol.is_defined() {
                    &mut self.offered_links
                } else {
                    &mut self.awaited_links
                };
                names.push(symbol.name.into_owned());
            }
        }
    }

    pub fn awaits_device_link(&self) -> bool {
        !self.awaited_links.is_empty()
    }
}

/// Fills in the ties of `files`. Archives are searched for `gpus` as well as for the GPUs that
/// fatsaw knows.
pub(crate) fn find_supplies<'f>(files: impl Iterator<Item = &'f mut FileCode>, gpus: &[Target]) {
    let mut files = Vec::from_iter(files);
    let offered: HashSet<_> = files.iter().flat_map(|it| it.ties.offered_links.clone()).collect();
    for FileCode { ties, .. } in files.iter_mut().map(|file| &mut **file) {
        ties.lacks_device_link = ties.awaited_links.iter().any(|name| !offered.contains(name));
    }
    if files.iter().all(|file| file.ties.kpack.is_none()) {
        return;
    }

    let mut archives = Archives::among(&files, gpus);
    for file in files {
        if let Some(supply) = &mut file.ties.kpack {
            archives.fill(supply, &file.location);
            file.is_incomplete |= !supply.is_among_inputs;
        }
    }
}

type ImagesByKey = HashMap<String, Vec<Image>>;

struct Archives {
    inputs: HashSet<RuntimeLocation>,
    /// The images of the archives in wheels, and of the archives on disk that have been read.
    known: HashMap<RuntimeLocation, ImagesByKey>,
    ids: Vec<String>,
}

impl Archives {
    fn among(files: &[&mut FileCode], gpus: &[Target]) -> Self {
        let mut inputs = HashSet::new();
        let mut known = HashMap::new();
        for (location, file) in files.iter().filter_map(|it| Some((it.location.resolved()?, it))) {
            if matches!(location, RuntimeLocation::InWheel(_)) {
                // Wheels for several GPUs may use the same archive name, and each machine installs
                // one of those wheels.
                add_by_key(known.entry(location.clone()).or_default(), file.images.iter());
            }
            inputs.insert(location);
        }
        let images = files.iter().flat_map(|file| &file.images).filter(|it| it.key.is_some());
        let others = HashSet::<&Target>::from_iter(images.map(|image| &image.target).chain(gpus));
        let ids = Target::amd_ids(others.into_iter()).iter().map(Target::to_string).collect();
        Self { inputs, known, ids }
    }

    fn fill(&mut self, supply: &mut KpackSupply, library: &RuntimeLocation) {
        let KpackReference { search_paths, indexes, .. } = &supply.reference;
        supply.images_by_index = indexes.iter().map(|&index| (index, Vec::new())).collect();
        let Some(library) = library.resolved() else { return };

        let mut is_input = Vec::new();
        for pattern in search_paths {
            let is_per_target = pattern.contains(TARGET_PLACEHOLDER);
            for id in &self.ids[..if is_per_target { self.ids.len() } else { 1 }] {
                let path = library.with_file_name(&pattern.replacen(TARGET_PLACEHOLDER, id, 1));
                let Some(location) = path.resolved() else { continue };
                if let RuntimeLocation::OnDisk(path) = &location {
                    // The runtime skips an archive that it cannot read.
                    let read = || read_archive(path).unwrap_or_default();
                    self.known.entry(location.clone()).or_insert_with(read);
                }
                let Some(by_key) = self.known.get(&location) else { continue };
                is_input.push(self.inputs.contains(&location));

                // Only a GPU that looks for this id opens the archive.
                let opener = Target::from_input(id);
                let is_seen =
                    |it: &&Image| !is_per_target || it.target.processor() == opener.processor();
                for (index, images) in &mut supply.images_by_index {
                    let found = by_key.get(&supply.reference.key(*index)).into_iter().flatten();
                    images.extend(found.filter(is_seen).cloned());
                }
            }
        }
        supply.is_among_inputs = !is_input.is_empty() && !is_input.contains(&false);
    }
}

/// Reads the images of a kpack archive. The path comes from an input, so it may lead to a pipe or a
/// device, which must not be read.
fn read_archive(path: &Path) -> Result<ImagesByKey> {
    let mut by_key = ImagesByKey::new();
    if path.is_file() {
        for member in Input::open(path)?.members()? {
            add_by_key(&mut by_key, Inventory::of(&member)?.images());
        }
    }
    Ok(by_key)
}

fn add_by_key<'i>(by_key: &mut ImagesByKey, images: impl Iterator<Item = &'i Image>) {
    for (key, image) in images.filter_map(|image| Some((image.key.clone()?, image))) {
        by_key.entry(key).or_default().push(image.clone());
    }
}
