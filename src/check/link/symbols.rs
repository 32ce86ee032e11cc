//! Symbols that a link finds twice or not at all, on the host and on the device.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use super::log::{self, Log};
use super::sealing;
use crate::check::modules::Module;
use crate::check::part::Part;
use crate::check::report::{Collector, listed};
use crate::check::scope::Scope;
use crate::check::{Code, Context, DeviceLink, Finding, clashes, device, fix};
use crate::edit::Binding;
use crate::naming::{self, Role};
use crate::text::{demangle, raw};
use crate::{Container, Image};

const NOT_OFFLOAD: &str = "It is an ordinary host symbol, so this is not an offload problem";
const ONE_DEFINITION: &str = "Remove all definitions but one, or make them inline or static.";

/// `shadowed` parts are in the scope, but the linker takes another definition in their place.
pub(super) fn host_duplicates(
    scope: &Scope<'_>,
    shadowed: &HashSet<*const u8>,
    out: &mut Collector,
) {
    // Compilers give a kernel, a device variable and sometimes a device function a twin on the
    // host.
    let on_device =
        out.report.findings.iter().filter(|finding| finding.code == Code::DuplicateDeviceSymbol);
    let on_device: HashSet<String> =
        on_device.flat_map(|finding| finding.symbols.clone()).collect();
    let is_twin = |name: &[u8]| {
        !on_device.is_empty()
            && (on_device.contains(&raw(name))
                || memchr::memmem::find(name, b"__device_stub_").is_some())
    };
    let waiting: HashSet<usize> = scope.waiting.iter().map(|waiting| waiting.part).collect();
    let mut reported = HashSet::new();
    for name in scope.parts.iter().flat_map(|part| part.definitions()).map(|symbol| &*symbol.name) {
        if !reported.insert(name)
            || scope.definers(name).len() < 2
            || naming::is_common_to_all_links(name)
        {
            continue;
        }
        let strong = scope
            .definers(name)
            .iter()
            .filter(|definer| definer.1 == Binding::Strong)
            .map(|definer| definer.0);
        let definers: Vec<usize> =
            strong.filter(|&part| !shadowed.contains(&scope.member(part).data.as_ptr())).collect();
        if definers.len() < 2 || is_twin(name) {
            continue;
        }
        let (members, parts) = (
            scope.members(definers.iter().copied()),
            definers.iter().map(|&part| scope.parts[part]),
        );
        let finding = |code, cause: &str| {
            let message = format!("{} is defined by {}. {cause}", demangle(name), listed(&members));
            Finding::error(code, message).about([name]).at("defines", members.iter().copied())
        };
        let is_nvcc = [naming::NV_WRAPPER, naming::NV_REGISTRATION]
            .iter()
            .any(|start| name.starts_with(start.as_bytes()));
        out.add(match Role::of(name) {
            _ if is_nvcc && out.has(Code::SharedModule) => continue,
            _ if is_nvcc => {
                finding(Code::DuplicateCuid, "nvcc gave two compilations one module id, or one object is linked twice")
                    .advise("Link it once, or compile the two under different file names.")
            }
            Some(Role::Cuid) => {
                let cause =
                    "They have one compilation id, as from a compiler cache or from one relative path in two folders";
                let is_pending =
                    |part: &Part<'_>| part.unlinked_images().next().is_some() && part.code.fat_binary_names.is_empty();
                let finding =
                    finding(Code::DuplicateCuid, cause).advise("For good, compile each with a -cuid= of its own.");
                match definers.iter().any(|part| waiting.contains(part)) || parts.clone().all(is_pending) {
                    true => finding.relink(parts.filter(|part| is_pending(part))),
                    false => finding.fix(fix::dedupe(parts)),
                }
            }
            Some(Role::FatBinary | Role::Handle | Role::Dummy | Role::Anchor) => {
                clashes::duplicate(scope, name, &definers)
            }
            _ => finding(Code::DuplicateSymbol, NOT_OFFLOAD).advise(ONE_DEFINITION),
        });
    }
}

/// What is needed and defined only by an archive member that the linker has passed, or what the log
/// says is undefined.
pub(super) fn host_undefined(
    scope: &Scope<'_>,
    offered: &[&Part<'_>],
    is_order_certain: bool,
    log: &Log,
    out: &mut Collector,
) {
    let complaints = log.undefined_spellings();
    let mut users: BTreeMap<&[u8], Vec<usize>> = BTreeMap::new();
    for (index, part) in scope.parts.iter().enumerate() {
        part.needs()
            .filter(|name| scope.definers(name).is_empty())
            .for_each(|name| users.entry(name).or_default().push(index));
    }
    let mut passed: HashMap<&[u8], &Part<'_>> = HashMap::new();
    for &part in offered {
        for name in part.definitions().map(|symbol| &*symbol.name) {
            if part.is_linked() {
                users.remove(name);
            } else if users.contains_key(name) {
                passed.entry(name).or_insert(part);
            }
        }
    }
    let covered: HashSet<String> =
        out.report.findings.iter().flat_map(|finding| finding.symbols.clone()).collect();
    for (name, users) in users
        .into_iter()
        .filter(|(name, _)| Role::of(name).is_none() && !covered.contains(&raw(name)))
    {
        let is_in_log = !complaints.is_empty()
            && log::spellings(name).iter().any(|spelling| complaints.contains(spelling));
        let members = scope.members(users);
        let (cause, advice) = match passed.get(name) {
            Some(definer) => (
                format!(
                    "{} defines it, but GNU ld and gold have left that archive behind by then. {NOT_OFFLOAD}",
                    definer.member
                ),
                "Put the archive after the files that need it.",
            ),
            None if !is_in_log => continue,
            None if [&b"__hip"[..], b"hip", b"__cuda", b"cuda", b"__tgt_"]
                .iter()
                .any(|start| name.starts_with(start)) =>
            {
                (
                    "It belongs to the GPU's runtime library".to_owned(),
                    "Add -lamdhip64, -lcudart or -lomptarget to the link.",
                )
            }
            None => (NOT_OFFLOAD.to_owned(), "Add the object or library that defines it."),
        };
        let message =
            format!("{} is undefined, and needed by {}. {cause}", demangle(name), listed(&members));
        let finding = Finding::error(Code::UndefinedSymbol, message)
            .error_if(is_in_log || is_order_certain)
            .about([name]);
        out.add(
            finding
                .at("needs", members)
                .at("defines", passed.get(name).map(|part| part.member))
                .advise(advice),
        );
    }
}

/// `finished` are the parts with finished images, shared libraries among them.
pub(super) fn on_the_device<'p>(
    scope: &Scope<'p>,
    context: &Context<'p>,
    finished: &[&'p Part<'p>],
    log: &Log,
    out: &mut Collector,
) {
    let modules = context.modules();
    let taken: HashSet<*const u8> =
        scope.parts.iter().map(|part| part.member.data.as_ptr()).collect();
    let waiting_files: HashSet<usize> =
        scope.waiting.iter().map(|waiting| scope.parts[waiting.part].file).collect();
    // From clang 19 on the old driver links the device code of every member of an archive, and so
    // does a relink.
    let is_linked = |module: &Module<'_>| {
        let is_old = matches!(
            module.image.container,
            Container::BundleSection | Container::Bundle | Container::CompressedBundle
        );
        let takes_all = matches!(context.device_link, None | Some(DeviceLink::Hip));
        taken.contains(&module.part.member.data.as_ptr())
            || (is_old && (takes_all || waiting_files.contains(&module.part.file)))
    };
    for (name, definers) in modules.duplicates() {
        let parts: Vec<&Part<'_>> = definers
            .into_iter()
            .filter(|module| is_linked(module))
            .map(|module| module.part)
            .collect();
        if parts.len() < 2 {
            continue;
        }
        let message = format!(
            "the device symbol {} is defined by {}, which go into one device link",
            demangle(name),
            listed(parts.iter().map(|part| part.member))
        );
        let finding = Finding::error(Code::DuplicateDeviceSymbol, message)
            .about([name])
            .at("defines", parts.iter().map(|part| part.member));
        let is_on_host_too =
            scope.definers(name).iter().filter(|definer| definer.1 == Binding::Strong).count() > 1;
        let files: Vec<usize> = parts.iter().map(|part| part.file).collect();
        out.add(match !is_on_host_too && modules.can_relink(&files) {
            true => finding.advise(format!("{ONE_DEFINITION} Or link each file's device code by itself, as the fix does, so that each keeps its own.")).relink(parts),
            false => finding.advise(ONE_DEFINITION),
        });
    }
    let is_for_link = |image: &Image| {
        context.link_targets.is_empty()
            || context
                .link_targets
                .iter()
                .any(|gpu| gpu.choose(&[image.offer()]).iter().any(|choice| choice.image.is_some()))
    };
    let mut undefined = modules.undefined(|module| is_linked(module) && is_for_link(module.image));
    // What a log does not miss is in a file that it does not name.
    let complaints = log.undefined_spellings();
    undefined.retain(|name, _| {
        context.is_program || log::spellings(name).iter().any(|name| complaints.contains(name))
    });
    if !undefined.is_empty() {
        device_undefined(&undefined, finished, out);
    }
    merged_code(scope, context, out);
    sealing::check(context, finished, is_linked, out);
}

fn device_undefined(
    undefined: &BTreeMap<&[u8], Vec<&Module<'_>>>,
    finished: &[&Part<'_>],
    out: &mut Collector,
) {
    let mut homes: HashMap<Vec<u8>, &Part<'_>> = HashMap::new();
    for &part in finished {
        for fat_binary in &part.inventory.fat_binaries {
            let (Ok(opened), Some(image)) = (fat_binary.open(), fat_binary.images.first()) else {
                continue;
            };
            let Ok(data) = opened.image(image) else { continue };
            let symbols = device::read(image.format, &data)
                .ok()
                .flatten()
                .into_iter()
                .flat_map(|code| code.symbols);
            let wanted =
                symbols.filter(|symbol| symbol.is_defined && undefined.contains_key(&*symbol.name));
            homes.extend(wanted.map(|symbol| (symbol.name.into_owned(), part)));
        }
    }
    for (&name, users) in undefined {
        let (home, kind) = (homes.get(name), users[0].image.kind);
        if home.is_none() && users[0].may_find_elsewhere(name) {
            let reason = "its device code needs symbols that no input defines, and that a library of the compiler may";
            out.skip(Code::UndefinedDeviceSymbol, users[0].part.member, reason);
            continue;
        }
        let who = || users.iter().map(|module| module.part.member);
        let start = format!("the device symbol {} is needed by {}", demangle(name), listed(who()));
        let suspects = fix::files_of(
            finished
                .iter()
                .copied()
                .filter(|part| part.inventory.images().any(|image| image.kind == kind)),
        );
        let relink_together = "Device code cannot call into a finished image. Give the library's rdc objects to the same device link as their \
                               callers, or move the function into a header.";
        let finding = match (home, &suspects[..]) {
            (Some(home), _) => Finding::error(
                Code::SealedDeviceSymbol,
                format!(
                    "{start}. It is in {}, whose device code is linked, and so sealed",
                    home.member
                ),
            )
            .at("defines", [home.member])
            .advise(relink_together),
            (None, []) => Finding::error(
                Code::UndefinedDeviceSymbol,
                format!("{start}, and no input defines it"),
            )
            .advise(
                "Add the object or library that defines it, compiled with relocatable device code.",
            ),
            (None, _) => {
                let files = listed(suspects.iter().map(|part| crate::text::show_path(part.path())));
                let message = format!(
                    "{start}, and no rdc object defines it. It may come from {files}, whose device code is linked, and so sealed: a device link inlines or drops a function, and leaves no name behind"
                );
                Finding::error(Code::SealedDeviceSymbol, message)
                    .at("holds", suspects.iter().map(|part| part.member))
                    .advise(relink_together)
            }
        };
        out.add(finding.about([name]).at("needs", who()));
    }
}

/// Compilers read one module from each section of an object.
fn merged_code<'p>(scope: &Scope<'p>, context: &Context<'p>, out: &mut Collector) {
    let is_merged = |part: &&Part<'_>| {
        let is_joined = |held: &crate::inventory::FatBinary<'_>| {
            held.container == Container::BundleSection && held.images.len() > 1
        };
        let nvcc = part
            .inventory
            .fat_binaries
            .iter()
            .filter(|held| held.container == Container::NvFatbin && part.is_link_input(held));
        part.inventory.fat_binaries.iter().any(is_joined) || nvcc.count() > 1
    };
    let waiting: BTreeSet<usize> = scope
        .waiting
        .iter()
        .filter(|_| context.links_device_code)
        .map(|waiting| waiting.part)
        .collect();
    for part in waiting.into_iter().map(|part| scope.parts[part]).filter(is_merged) {
        let message = format!(
            "{} has several device modules in one section, as `ld -r` joins them. Clang's device link fails on that with \"Invalid encoding\", and nvlink reads only the first",
            part.member
        );
        out.add(
            Finding::error(Code::MergedDeviceCode, message)
                .at("holds", [part.member])
                .relink([part]),
        );
    }
}

/// Accounts for each complaint of the linker that the files at hand do not explain.
pub(super) fn rest_of_log(log: &Log, out: &mut Collector) {
    let symbols = out.report.findings.iter().flat_map(|finding| &finding.symbols);
    let covered: HashSet<String> =
        symbols.flat_map(|symbol| log::spellings(symbol.as_bytes())).collect();
    let unexplained = |code, message: String| {
        Finding::error(code, message).advise(
            "The files that cause it were not found. Run this where the link ran, and give its inputs beside --log.",
        )
    };
    let located = out.report.findings.iter().filter(|finding| !finding.places.is_empty());
    let located: HashSet<Code> = located.map(|finding| finding.code).collect();
    for (symbols, is_duplicate) in [(&log.duplicates, true), (&log.undefined, false)] {
        for symbol in symbols.iter().filter(|symbol| !covered.contains(&log::plain(symbol))) {
            let (code, cause) = match (Role::of(symbol.as_bytes()), is_duplicate) {
                (Some(Role::Cuid), true) => {
                    (Code::DuplicateCuid, "Two objects have one compilation id")
                }
                (Some(Role::Dummy), true) => {
                    (Code::DuplicateEntry, "Two device links of clang's new driver define it")
                }
                (Some(Role::Registration), true) => {
                    (Code::SharedModule, "One nvcc object is in two device links")
                }
                (Some(Role::FatBinary | Role::Handle), true) => {
                    (Code::DuplicateFatBinary, "Two device links use that name")
                }
                (Some(Role::Bound), false) => (
                    Code::EntryWithoutImage,
                    "No object has the entry section that an image registers",
                ),
                (Some(_), false) => (
                    Code::NeedsDeviceLink,
                    "Only a device link defines it for an object with relocatable device code",
                ),
                (_, true) if log.is_of_device_link => {
                    (Code::DuplicateDeviceSymbol, "Two objects define it in their device code")
                }
                (_, false) if log.is_of_device_link => (
                    Code::UndefinedDeviceSymbol,
                    "Device code needs it, and no rdc object of the link has it",
                ),
                (_, true) => (Code::DuplicateSymbol, NOT_OFFLOAD),
                (_, false) => (Code::UndefinedSymbol, NOT_OFFLOAD),
            };
            // Such a finding is about the same cause, under a name that the linker spells in its
            // own way.
            let is_effect = (Role::of(symbol.as_bytes()).is_some() && located.contains(&code))
                || (symbol.contains("__device_stub_")
                    && located.contains(&Code::DuplicateDeviceSymbol))
                || (code == Code::NeedsDeviceLink && out.has(Code::FatBinaryName));
            if !is_effect {
                let state = if is_duplicate { "defined twice" } else { "undefined" };
                out.add(
                    unexplained(code, format!("{} is {state}. {cause}", demangle(symbol)))
                        .about([symbol]),
                );
            }
        }
    }
    if log.has_invalid_bitcode
        && !out.has(Code::StaleDeviceCode)
        && !out.has(Code::MergedDeviceCode)
    {
        let message = "the device link met \"Invalid encoding\". An input has several modules in one section, as `clang -r` and `ld -r` leave them";
        out.add(unexplained(Code::StaleDeviceCode, message.to_owned()));
    }
}
