//! The checks that look into images. Each is inflated once, and only a summary of it is kept.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::device::{self, DeviceCode, DeviceSymbol, Entity};
use super::fix;
use super::report::{Collector, listed, listed_symbols, subject};
use super::scope::{Group, Scope};
use super::{Code, Finding};
use crate::format::elf::{SHT_LLVM_OFFLOADING, abi};
use crate::format::{Magic, compressed};
use crate::inventory::{FatBinary, format_of};
use crate::target::Vendor;
use crate::text::{count, demangle, show};
use crate::{Container, Format, Image, Kind, Selection, parallel};

/// What later checks need to know of a group's images.
#[derive(Default)]
pub(super) struct Summary {
    /// It has no kernel or variable, so nothing is lost on a GPU that cannot load it.
    pub is_empty: bool,
    /// The variables that a link would have merged with those of the same name in other objects.
    shared_state: BTreeSet<Vec<u8>>,
}

pub(super) fn check(scope: &Scope<'_>, selection: &Selection, out: &mut Collector) -> Vec<Summary> {
    let mut summaries = Vec::new();
    for (summary, found) in
        parallel::map(&scope.groups, |group| check_group(scope, group, selection))
    {
        summaries.push(summary);
        out.absorb(found);
    }
    split_variables(scope, &summaries, out);
    summaries
}

fn check_group(
    scope: &Scope<'_>,
    group: &Group<'_>,
    selection: &Selection,
) -> (Summary, Collector) {
    let (part, label) = (scope.parts[group.part], scope.label(group));
    let (mut summary, mut out) =
        (Summary { is_empty: true, ..Summary::default() }, Collector::default());
    let wanted: HashSet<&[u8]> = group.names.iter().map(|&(name, _)| name).collect();
    // The modules that `ld -r` has joined count together.
    let mut missing: BTreeMap<(String, usize), HashSet<&[u8]>> = BTreeMap::new();
    for fat_binary in group.fat_binaries.iter().map(|&index| &part.inventory.fat_binaries[index]) {
        let selected = || fat_binary.images.iter().filter(|image| selection.has_image(image));
        if !selection.has_member(&part.member) || selected().next().is_none() {
            continue;
        }
        check_container(scope, group, fat_binary, &mut out);
        let opened = fat_binary.open();
        for image in selected() {
            out.report.images += 1;
            let name = format!("{label}: the {} for {}", image.format.name(), image.target_name());
            let read = opened
                .as_ref()
                .map_err(Clone::clone)
                .and_then(|opened| opened.image(image))
                .and_then(|data| {
                    let Some(code) = examine(scope, group, image, &name, &data, &mut out)? else {
                        return Ok(false);
                    };
                    let key = (
                        image.target_name(),
                        if group.is_link_input { image.format as usize } else { out.report.images },
                    );
                    let absent = missing.entry(key).or_insert_with(|| wanted.clone());
                    for symbol in code
                        .symbols
                        .iter()
                        .filter(|symbol| symbol.is_defined || group.is_link_input)
                    {
                        let is_found = symbol.is_exported && absent.remove(&*symbol.name);
                        summary.is_empty &= is_bookkeeping(symbol);
                        if group.is_device_link && is_shared_state(symbol, is_found) {
                            summary.shared_state.insert(symbol.name.to_vec());
                        }
                    }
                    Ok(true)
                });
            summary.is_empty &= read == Ok(true);
            if let Err(error) = &read {
                out.add(
                    Finding::error(Code::DamagedContainer, format!("{name}: {error}"))
                        .at("holds", [part.member]),
                );
            }
            if read != Ok(true) && !wanted.is_empty() {
                out.skip(
                    Code::MissingKernel,
                    part.member,
                    "the names in one of its images cannot be read",
                );
            }
        }
    }
    if scope.images(group).is_empty() && selection.has_member(&part.member) {
        missing.insert(("any GPU".to_owned(), 0), wanted.clone());
    }
    summary.is_empty &= wanted.is_empty() && out.report.images > 0;
    missing_kernels(scope, group, &missing, &mut out);
    (summary, out)
}

fn check_container(
    scope: &Scope<'_>,
    group: &Group<'_>,
    fat_binary: &FatBinary<'_>,
    out: &mut Collector,
) {
    let part = scope.parts[group.part];
    let is_version_1 =
        || compressed::parse(&fat_binary.stored).is_ok_and(|bundle| bundle.version == 1);
    if fat_binary.container == Container::CompressedBundle && is_version_1() {
        let message = format!(
            "{} has a compressed bundle of version 1, which has no total size. ROCm 6.2 crashes on it, and earlier \
             runtimes read no compressed bundle",
            scope.label(group)
        );
        let finding = Finding::error(Code::OldCompression, message)
            .error_if(false)
            .at("holds", [part.member]);
        out.add(finding.fix(fix::in_place("compress", [part], "")));
    }
    let section =
        part.inventory.elf().zip(fat_binary.section).map(|(elf, index)| &elf.sections[index]);
    let is_unsealed = section.is_some_and(|held| {
        held.header.sh_type == SHT_LLVM_OFFLOADING && held.has_flag(abi::SHF_ALLOC)
    });
    if is_unsealed && !part.is_linked() && !out.has(Code::UnsealedImage) {
        let message = format!(
            "{} has a finished image in a section of the type that offload links read, as `clang -r` leaves it. \
             The next offload link takes it for an input, and the program aborts when it loads the result",
            part.member
        );
        out.add(
            Finding::error(Code::UnsealedImage, message)
                .at("holds", [part.member])
                .fix(fix::in_place("dedupe", [part], "")),
        );
    }
}

/// Compares an image with its id, and returns its symbols if they can be read.
fn examine<'d>(
    scope: &Scope<'_>,
    group: &Group<'_>,
    image: &Image,
    name: &str,
    data: &'d [u8],
    out: &mut Collector,
) -> crate::Result<Option<DeviceCode<'d>>> {
    let (member, format) = (scope.member(group.part), format_of(data).0);
    let mut wrong = |truth: String| {
        out.add(Finding::error(Code::WrongImage, format!("{name} {truth}")).at("holds", [member]));
        Ok(None)
    };
    let is_nested = matches!(
        Magic::of(data),
        Magic::Bundle | Magic::CompressedBundle | Magic::NvFatbin | Magic::Archive
    );
    // Long comments may hide the directives by which PTX is recognised.
    let format =
        if (image.format, format) == (Format::Ptx, Format::Unknown) { Format::Ptx } else { format };
    match (Vendor::of(&image.triple, &image.target), format) {
        _ if is_nested || matches!(image.format, Format::LtoIr | Format::Spirv) => {}
        (Vendor::Other, _) if format == image.format => {}
        (_, Format::Unknown)
            if image.container == Container::NvFatbin && image.format == Format::Unknown => {}
        (_, Format::Unknown) => return wrong("is no device code of any known format".to_owned()),
        _ if format != image.format => return wrong(format!("is really {}", format.name())),
        (Vendor::Amd, Format::Cubin | Format::Ptx | Format::Object)
        | (Vendor::Nvidia, Format::CodeObject | Format::Object) => {
            return wrong("is code for another machine".to_owned());
        }
        _ => {}
    }
    let is_for_runtime = !group.is_link_input && image.container != Container::Bare;
    // A library may hand relocatable cubins to nvJitLink, but registers no kernel with them.
    let must_be_finished =
        format == Format::CodeObject || (format == Format::Cubin && !group.names.is_empty());
    if is_for_runtime && must_be_finished && format_of(data).1 {
        return wrong("is a relocatable object, which no runtime loads".to_owned());
    }
    let Some(code) = device::read(if is_nested { Format::Unknown } else { format }, data)? else {
        out.skip(Code::WrongImage, member, "only its vendor's compiler reads such an image");
        return Ok(None);
    };
    match &code.target {
        Some(own) if image.names_processor() && !own.may_be_filed_as(&image.target) => {
            return wrong(format!("is code for {}", show(own.to_string())));
        }
        None if format == Format::Ptx => return wrong("has no .target directive".to_owned()),
        None if format == Format::CodeObject => {
            out.skip(Code::WrongImage, member, "an image names no processor that fatsaw knows")
        }
        _ => {}
    }
    if image.kind == Kind::OpenMp && is_for_runtime && !out.has(Code::UnsealedImage) {
        let needed = goblin::elf::Elf::parse(data).map(|elf| elf.libraries).unwrap_or_default();
        if let Some(temporary) = needed.iter().find(|library| library.ends_with(".o")) {
            let message = format!(
                "{name} needs {}, a temporary copy of a finished image that its link took for an input. \
                 The program aborts when it loads it",
                show(temporary)
            );
            let finding = Finding::error(Code::UnsealedImage, message).at("holds", [member]);
            out.add(
                finding.advise("Run `fatsaw dedupe` on the early-linked inputs, and link again."),
            );
        }
    }
    Ok(Some(code))
}

/// What compilers and their device runtimes put into every image.
fn is_bookkeeping(symbol: &DeviceSymbol<'_>) -> bool {
    const STARTS: [&[u8]; 6] =
        [b"__hip_", b"__clang_", b"__oclc_", b"_DYNAMIC", b".nv.", b"amdgpu."];
    symbol.entity == Entity::Other && symbol.is_local
        || STARTS.iter().any(|start| symbol.name.starts_with(start))
}

/// The host can write a constant that it registers.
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
    let is_writable =
        symbol.entity == Entity::State || (symbol.entity == Entity::Constant && is_registered);
    is_writable
        && (symbol.is_weak || is_static_of_external_function(&symbol.name))
        && !PRIVATE.iter().any(|start| symbol.name.starts_with(start))
}

/// A device link makes such a variable local, so that only its mangled name tells it from a private
/// one.
fn is_static_of_external_function(name: &[u8]) -> bool {
    let Some(mut rest) = name.strip_prefix(b"_ZZ") else { return false };
    if memchr::memmem::find(rest, b"_GLOBAL__N").is_some()
        || rest.contains(&b'$')
        || rest.contains(&b'.')
    {
        return false;
    }
    let is_nested = rest.iter().find(|&&byte| byte != b'Z') == Some(&b'N');
    rest = &rest[rest.iter().take_while(|byte| b"ZNKVRO".contains(byte)).count()..];
    // `L` before one of the function's names marks it as static.
    while let Some(digits) = rest
        .iter()
        .position(|byte| !byte.is_ascii_digit())
        .filter(|&digits| digits > 0 && is_nested)
    {
        let length = String::from_utf8_lossy(&rest[..digits]).parse().unwrap_or(usize::MAX);
        rest = rest[digits..].get(length..).unwrap_or_default();
    }
    !rest.starts_with(b"L")
}

fn missing_kernels(
    scope: &Scope<'_>,
    group: &Group<'_>,
    missing: &BTreeMap<(String, usize), HashSet<&[u8]>>,
    out: &mut Collector,
) {
    let lacking: BTreeSet<&str> =
        missing.iter().filter(|(_, names)| !names.is_empty()).map(|(key, _)| &*key.0).collect();
    let is_absent =
        |(name, _): &&(&[u8], usize)| missing.values().any(|absent| absent.contains(name));
    let (names, users): (Vec<&[u8]>, Vec<usize>) =
        group.names.iter().filter(is_absent).copied().unzip();
    if names.is_empty() {
        return;
    }
    let (part, users) = (scope.parts[group.part], scope.members(users));
    let is_own = users.iter().all(|user| std::ptr::eq(user.data, part.member.data));
    let message = format!(
        "{} has no {} for {}, which {} with it. The link succeeds, and the program fails on the GPU",
        scope.label(group),
        listed_symbols(&names),
        listed(&lacking),
        if is_own {
            "its host code registers".to_owned()
        } else {
            subject(&users, ["registers", "register"])
        },
    );
    let finding = Finding::error(Code::MissingKernel, message).about(BTreeSet::from_iter(names));
    let finding = finding.at("holds", [part.member]).at("registers", users);
    let whole: Vec<&str> =
        missing.keys().map(|key| &*key.0).filter(|target| !lacking.contains(target)).collect();
    // Pruning the file would take sound images from its other fat binaries too.
    let is_in_file =
        |other: &&Group<'_>| !other.is_link_input && scope.parts[other.part].file == part.file;
    let is_alone = || scope.groups.iter().filter(is_in_file).nth(1).is_none();
    out.add(match (group.is_link_input || !group.is_device_link, &whole[..]) {
        (true, _) => finding.advise("Look for a kernel or variable that only the host's pass of the compiler sees, as behind an #if."),
        (false, []) => finding.advise("Do the device link again: of these very objects, and for the --offload-arch that they were compiled for."),
        (false, _) => finding
            .advise(format!(
                "The device link had an --offload-arch that the objects were not compiled for. Compile them for {}, or drop that image.",
                listed(&lacking)
            ))
            .fix(fix::prune([part], &whole.join(",")).filter(|_| is_alone())),
    });
}

fn split_variables(scope: &Scope<'_>, summaries: &[Summary], out: &mut Collector) {
    let mut holders: BTreeMap<&[u8], Vec<&Group<'_>>> = BTreeMap::new();
    for (group, summary) in scope.groups.iter().zip(summaries) {
        summary.shared_state.iter().for_each(|name| holders.entry(name).or_default().push(group));
    }
    for (name, groups) in holders.into_iter().filter(|(_, groups)| groups.len() > 1) {
        let message = format!(
            "the device variable {} has a copy in each of {}: {}. Kernels of one never see what those of another write",
            demangle(name),
            count(groups.len(), "separately linked image"),
            listed(groups.iter().map(|group| scope.label(group))),
        );
        let finding = Finding::error(Code::SplitVariable, message).about([name]);
        out.add(finding.at("defines", groups.iter().map(|group| scope.member(group.part))).advise(
            "Give the rdc objects of these groups to one `fatsaw relink`. If each is meant to have its own copy, make the variable static.",
        ));
    }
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
