//! Tells which host symbols stand for a kernel or a device variable, also in a stripped file.
//!
//! A kernel's handle or stub, and a variable's shadow, have the same name as their device symbol.
//! Host code passes that name to the runtime as a string.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use aho_corasick::AhoCorasick;

use super::device::{self, SymbolKind};
use super::gaps::Gap;
use super::kernel_digests::{self, Digest};
use super::scope::ImageSet;
use super::{Link, LinkInput};
use crate::format::elf::abi;
use crate::{Format, Image, Kind, Result, Selection, parallel};

/// What the images of one program or library have under one name.
#[derive(Default)]
pub(in crate::check) struct DeviceDefinition {
    pub is_kernel: bool,
    pub targets: BTreeSet<String>,
    /// The digest of each copy, with its target. `None` stands for code that cannot be compared.
    pub copies: BTreeSet<(String, Option<Digest>)>,
}

#[derive(Default)]
pub(in crate::check) struct DeviceDefinitions<'n, 'p> {
    pub by_name: BTreeMap<&'n [u8], DeviceDefinition>,
    pub gaps: Vec<Gap<'p>>,
}

/// One image's definition of a name.
struct ImageDefinition<'n, 'p> {
    name: &'n [u8],
    image: &'p Image,
    is_kernel: bool,
    digest: Option<Digest>,
}

/// Returns those of `names` that end a string in the host data of `part`. This is far cheaper than
/// inflating images, and rules out nearly all symbols of ordinary host code.
pub(in crate::check) fn among_strings<'n>(
    part: &LinkInput<'_>,
    names: &[&'n [u8]],
) -> Vec<&'n [u8]> {
    if names.is_empty() {
        return Vec::new();
    }
    let strings = names.iter().map(|name| [name, &b"\0"[..]].concat());
    let (Some(elf), Ok(searcher)) = (part.inventory.elf(), AhoCorasick::new(strings)) else {
        return names.to_vec();
    };

    let containers: HashSet<usize> =
        part.inventory.fat_binaries.iter().filter_map(|fat_binary| fat_binary.section).collect();
    let mut found = BTreeSet::new();
    for (index, section) in elf.sections.iter().enumerate() {
        if section.header.sh_type == abi::SHT_PROGBITS
            && section.has_flag(abi::SHF_ALLOC)
            && !section.has_flag(abi::SHF_EXECINSTR)
            && !containers.contains(&index)
        {
            let matches = searcher.find_overlapping_iter(&*section.data);
            found.extend(matches.map(|found| found.pattern().as_usize()));
        }
    }
    found.into_iter().map(|position| names[position]).collect()
}

/// Looks for `names` in the selected HIP and CUDA images of `link`, which are inflated for this.
pub(in crate::check) fn in_images<'n, 'p>(
    link: &Link<'p>,
    names: &HashSet<&'n [u8]>,
) -> DeviceDefinitions<'n, 'p> {
    let mut definitions = DeviceDefinitions::default();
    if names.is_empty() {
        return definitions;
    }
    for &part in &link.scope.parts {
        definitions.gaps.extend(part.unseen_code().map(|reason| Gap { part, reason }));
    }

    // The inputs of a device link matter only until that link has been done.
    let mut sets = Vec::from_iter(&link.scope.image_sets);
    sets.retain(|set| set.kind() != Kind::OpenMp && !link.scope.is_spent_link_input(set));
    let selection = &link.options.selection;
    let results = parallel::map(&sets, |set| in_set(set, names, selection));

    for (set, result) in sets.iter().zip(results) {
        let Ok(Some(all_found)) = result else {
            let reason = "one of its images cannot be read";
            definitions.gaps.push(Gap { part: set.part, reason });
            continue;
        };
        for ImageDefinition { name, image, is_kernel, digest } in all_found {
            let definition = definitions.by_name.entry(name).or_default();
            definition.is_kernel |= is_kernel;
            let target = match image.format {
                Format::Ptx => format!("PTX for {}", image.target_name()),
                _ => image.target_name(),
            };
            definition.targets.insert(target.clone());
            if !has_cubin_from(image, set) {
                definition.copies.insert((target, digest));
            }
        }
    }
    definitions
}

/// Whether `image` is PTX and `set` has a cubin for the same target. That cubin is then compared in
/// place of the PTX.
fn has_cubin_from(image: &Image, set: &ImageSet<'_>) -> bool {
    image.format == Format::Ptx
        && set.images().any(|other| other.format == Format::Cubin && other.target == image.target)
}

/// Returns `None` if only the vendor's compiler can read the images.
fn in_set<'n, 'p>(
    set: &ImageSet<'p>,
    names: &HashSet<&'n [u8]>,
    selection: &Selection,
) -> Result<Option<Vec<ImageDefinition<'n, 'p>>>> {
    let mut found = Vec::new();
    let mut has_read_any = false;
    let mut has_opaque = false;
    for fat_binary in set.fat_binaries() {
        let opened = fat_binary.open()?;
        for image in fat_binary.images.iter().filter(|image| selection.has_image(image)) {
            let data = opened.image(image)?;
            let Some(code) = device::read(image.format, &data)? else {
                has_opaque = true;
                continue;
            };
            has_read_any = true;

            let digests = kernel_digests::read(&data, names)?;
            for symbol in code.symbols.iter().filter(|it| it.is_defined && it.is_exported) {
                let Some(&name) = names.get(&*symbol.name) else { continue };
                let is_kernel = symbol.entity == SymbolKind::Code;
                let digest = digests.get(name);
                let is_plain_function = is_kernel && image.has_machine_code() && digest.is_none();
                if !is_plain_function {
                    found.push(ImageDefinition {
                        name,
                        image,
                        is_kernel,
                        digest: digest.copied().flatten(),
                    });
                }
            }
        }
    }
    Ok(if has_opaque && !has_read_any { None } else { Some(found) })
}
