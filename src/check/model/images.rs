//! What the images of a scope hold. Each image is inflated once, and only these facts are kept.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::device::{DeviceCode, DeviceSymbol, SymbolKind};
use super::identity::{self, ImageIdentity};
use super::losses::{self, Losses};
use super::scope::{HostScope, ImageSet};
use super::variables;
use crate::naming::PIECE_SUFFIX;
use crate::runtime::RuntimeNeed;
use crate::{Container, Error, Image, Kind, Result, Selection, parallel};

/// What the selected images of one image set hold.
#[derive(Default)]
pub(in crate::check) struct ImageSetFacts<'p> {
    pub images: Vec<ImageFacts<'p>>,
    /// The set has no kernel or variable, so nothing is lost on a GPU that cannot load it.
    pub is_empty: bool,
    /// The variables that a link would have merged with those of the same name in other objects.
    pub shared_state: BTreeSet<Vec<u8>>,
    /// For each target whose images could be read, the registered names that one of those images
    /// lacks.
    pub missing_names: BTreeMap<String, HashSet<&'p [u8]>>,
    /// Each definition of a registered variable.
    pub variables: Vec<DeviceVariable<'p>>,
}

pub(in crate::check) struct DeviceVariable<'p> {
    pub name: &'p [u8],
    pub image: &'p Image,
    /// The size in bytes, or `None` if the image does not record it.
    pub size: Option<u64>,
}

pub(in crate::check) struct ImageFacts<'p> {
    pub image: &'p Image,
    pub state: ImageState,
    /// The oldest runtime that loads the image, if any runtime is too old.
    pub need: Option<RuntimeNeed>,
}

pub(in crate::check) enum ImageState {
    Damaged(Error),
    /// The image differs from what its id says. The text completes a sentence about the image.
    Misfiled(String),
    /// Only the vendor's compiler can read the image.
    Opaque,
    Read(ImageContents),
}

pub(in crate::check) struct ImageContents {
    /// The image names a processor that fatsaw knows.
    pub has_known_target: bool,
    /// The shared libraries that an OpenMP image needs.
    pub needed_libraries: Vec<String>,
    pub losses: Losses,
}

impl ImageFacts<'_> {
    /// Returns the subject of a sentence about the image.
    pub fn name(&self, set: &ImageSet<'_>) -> String {
        let format = self.image.format.name();
        let target = self.image.target_name();
        format!("{}: the {format} for {target}", set.label())
    }

    /// Returns what the image holds, or why that is unknown.
    pub fn contents(&self) -> std::result::Result<&ImageContents, &'static str> {
        match &self.state {
            ImageState::Read(contents) => Ok(contents),
            ImageState::Opaque => Err("only its vendor's compiler reads one of its images"),
            ImageState::Damaged(_) | ImageState::Misfiled(_) => {
                Err("one of its images cannot be read")
            }
        }
    }
}

impl ImageSetFacts<'_> {
    /// Returns why the contents of one of the set's images are unknown.
    pub fn obstacle(&self) -> Option<&'static str> {
        self.images.iter().find_map(|image| match image.contents() {
            Ok(contents) if contents.losses.hide_symbols(image.image) => {
                Some("one of its images has lost its symbols")
            }
            contents => contents.err(),
        })
    }
}

pub(super) fn read<'p>(scope: &HostScope<'p>, selection: &Selection) -> Vec<ImageSetFacts<'p>> {
    parallel::map(&scope.image_sets, |set| {
        if selection.has_member(&set.part.member) {
            ImageSetReader::new(set).read(selection)
        } else {
            ImageSetFacts::default()
        }
    })
}

struct ImageSetReader<'s, 'p> {
    set: &'s ImageSet<'p>,
    facts: ImageSetFacts<'p>,
    registered: HashSet<&'p [u8]>,
    /// For each target and program, the registered names that have not been found. Each finished
    /// image is a program of its own, while the modules that `ld -r` has joined count together.
    not_found: BTreeMap<(String, usize), HashSet<&'p [u8]>>,
    has_only_bookkeeping: bool,
}

impl<'s, 'p> ImageSetReader<'s, 'p> {
    fn new(set: &'s ImageSet<'p>) -> Self {
        Self {
            set,
            facts: ImageSetFacts::default(),
            registered: set.names.iter().map(|&(name, _)| name).collect(),
            not_found: BTreeMap::new(),
            has_only_bookkeeping: true,
        }
    }

    fn read(mut self, selection: &Selection) -> ImageSetFacts<'p> {
        for fat_binary in self.set.fat_binaries() {
            let images = fat_binary.images.iter().filter(|image| selection.has_image(image));
            let images = Vec::from_iter(images);
            if images.is_empty() {
                continue;
            }
            let opened = fat_binary.open();
            for image in images {
                let data = opened.as_ref().map_err(Clone::clone).and_then(|it| it.image(image));
                let is_link_input = self.set.is_link_input;
                let need = data
                    .as_ref()
                    .ok()
                    .and_then(|it| RuntimeNeed::of(fat_binary, image, it, is_link_input));
                let state = data.and_then(|data| self.read_image(image, &data));
                let state = state.unwrap_or_else(ImageState::Damaged);
                self.facts.images.push(ImageFacts { image, state, need });
            }
        }

        let mut facts = self.facts;
        facts.is_empty = self.has_only_bookkeeping
            && self.registered.is_empty()
            && !facts.images.is_empty()
            && facts.obstacle().is_none();
        for ((target, _), names) in self.not_found {
            facts.missing_names.entry(target).or_default().extend(names);
        }
        if self.set.images().next().is_none() {
            facts.missing_names.insert("any GPU".to_owned(), self.registered);
        }
        facts
    }

    fn read_image(&mut self, image: &'p Image, data: &[u8]) -> Result<ImageState> {
        let code = match identity::read(self.set, image, data)? {
            ImageIdentity::Misfiled(truth) => return Ok(ImageState::Misfiled(truth)),
            ImageIdentity::Opaque => return Ok(ImageState::Opaque),
            ImageIdentity::Read(code) => code,
        };
        let losses = losses::read(image.format, data)?;
        if !losses.hide_symbols(image) {
            self.note_symbols(image, &code);
        }
        for (name, size) in variables::sizes_in(&code, &self.registered) {
            self.facts.variables.push(DeviceVariable { name, image, size });
        }

        let is_for_runtime = !self.set.is_link_input && image.container != Container::Bare;
        let mut needed_libraries = Vec::new();
        if image.kind == Kind::OpenMp
            && is_for_runtime
            && let Ok(elf) = goblin::elf::Elf::parse(data)
        {
            needed_libraries.extend(elf.libraries.into_iter().map(str::to_owned));
        }
        Ok(ImageState::Read(ImageContents {
            has_known_target: code.target.is_some(),
            needed_libraries,
            losses,
        }))
    }

    fn note_symbols(&mut self, image: &Image, code: &DeviceCode<'_>) {
        let set = self.set;
        let program =
            if set.is_link_input { image.format as usize } else { self.facts.images.len() };
        let not_found = self.not_found.entry((image.target_name(), program));
        let not_found = not_found.or_insert_with(|| self.registered.clone());

        for symbol in code.symbols.iter().filter(|symbol| symbol.is_defined || set.is_link_input) {
            let is_registered = symbol.is_exported && not_found.remove(&*symbol.name);
            if let Some(name) = name_of_unshared_static(symbol) {
                not_found.remove(name);
            }
            self.has_only_bookkeeping &= is_bookkeeping(symbol);
            if set.is_device_link && is_shared_state(symbol, is_registered) {
                self.facts.shared_state.insert(symbol.name.to_vec());
            }
        }
    }
}

/// Returns the name of `symbol` if it is a static variable that host code does not refer to. Clang
/// registers a `used` static variable, but exports it only if host code refers to it. So nothing
/// looks up a local symbol whose mangled name shows internal linkage.
fn name_of_unshared_static<'s>(symbol: &'s DeviceSymbol<'_>) -> Option<&'s [u8]> {
    let suffix_at = memchr::memmem::find(&symbol.name, PIECE_SUFFIX.as_bytes());
    let name = &symbol.name[..suffix_at.unwrap_or(symbol.name.len())];
    // A static that host code refers to has its compilation id behind a dot.
    let is_static = has_internal_linkage(name.strip_prefix(b"_Z")?) && !name.contains(&b'.');
    (symbol.is_variable && !symbol.is_exported && is_static).then_some(name)
}

/// Whether `symbol` is among those that compilers and their device runtimes put into every image.
fn is_bookkeeping(symbol: &DeviceSymbol<'_>) -> bool {
    const STARTS: [&[u8]; 6] =
        [b"__hip_", b"__clang_", b"__oclc_", b"_DYNAMIC", b".nv.", b"amdgpu."];
    symbol.entity == SymbolKind::Other && symbol.is_local
        || STARTS.iter().any(|start| symbol.name.starts_with(start))
}

/// Whether `symbol` is a writable variable that a larger link would have merged with its namesakes.
/// A registered constant counts as writable, since the host can write it.
fn is_shared_state(symbol: &DeviceSymbol<'_>, is_registered: bool) -> bool {
    // Reserved names, vtables, and the libraries that each image has to itself or that keep no
    // state.
    const PRIVATE: [&[u8]; 9] = [
        b"__",
        b"_ZT",
        b".",
        b"$",
        b"_ZN4ompx",
        b"_ZZN4ompx",
        b"_ZN4_OMP",
        b"_ZN4cuda",
        b"_ZN6thrust",
    ];
    let is_writable = symbol.entity == SymbolKind::State
        || (symbol.entity == SymbolKind::Constant && is_registered);
    is_writable
        && (symbol.is_weak || is_static_of_external_function(&symbol.name))
        && !PRIVATE.iter().any(|start| symbol.name.starts_with(start))
}

/// Whether `name` is a static local variable of a function with external linkage. A device link
/// makes such a variable local, so only the mangled name tells it from a private variable.
fn is_static_of_external_function(name: &[u8]) -> bool {
    let Some(rest) = name.strip_prefix(b"_ZZ") else { return false };
    !rest.contains(&b'$') && !rest.contains(&b'.') && !has_internal_linkage(rest)
}

/// Whether a mangled name shows internal linkage. `rest` is the name without its `_Z`.
fn has_internal_linkage(mut rest: &[u8]) -> bool {
    if memchr::memmem::find(rest, b"_GLOBAL__N").is_some() {
        return true;
    }
    let is_nested = rest.iter().find(|&&byte| byte != b'Z') == Some(&b'N');
    rest = &rest[rest.iter().take_while(|byte| b"ZNKVRO".contains(byte)).count()..];
    // `L` before one of the nested names marks it as static.
    while is_nested && let Some(digits @ 1..) = rest.iter().position(|byte| !byte.is_ascii_digit())
    {
        let length = String::from_utf8_lossy(&rest[..digits]).parse().unwrap_or(usize::MAX);
        rest = rest[digits..].get(length..).unwrap_or_default();
    }
    rest.starts_with(b"L")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_statics_of_static_functions_are_private() {
        for name in
            ["_ZZ4tickvE1n", "_ZZN2ns4tickEvE1n", "_ZZNK1A4LoadEvE1n", "_ZZ4tickILi1EEivE1n"]
        {
            assert!(is_static_of_external_function(name.as_bytes()), "{name}");
        }
        for name in
            ["_ZZL4tickvE1n", "_ZZN2nsL4tickEvE1n", "_ZZN12_GLOBAL__N_14tickEvE1n", "_ZL1n", "n"]
        {
            assert!(!is_static_of_external_function(name.as_bytes()), "{name}");
        }
    }
}
