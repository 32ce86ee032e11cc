//! nvcc, and clang's old driver for CUDA: the constructor of each object calls a function that the
//! device link defines. Nothing is registered until every object has made that call, so the wrapper
//! pulls all objects into the link.

use std::borrow::Cow;
use std::collections::HashSet;

use super::host::{HostObject, Owner};
use super::linked::{LinkedGroup, WrapperObject};
use super::registration::{Compiler, Registration, WrapperRename};
use crate::edit::{EditPlan, Step};
use crate::error::{Within, bail};
use crate::format::elf::{Elf, Symbol, abi};
use crate::naming::{self, Role};
use crate::relink::session::Session;
use crate::text::show_path;
use crate::{Input, Result};

const SOURCE: &str = include_str!("nvcc.c");
const FUNCTION_PLACEHOLDER: &[u8] = b"fatsaw_register";

/// Edits `owners`, and returns the wrapper and any other object that the group needs.
pub(super) fn bind(
    session: &Session<'_>,
    compiler: &mut Compiler<'_>,
    linked: &LinkedGroup<'_>,
    owners: &mut [Owner<'_, '_>],
    mut wrapper: EditPlan<'_>,
) -> Result<Vec<WrapperObject>> {
    let mut module_count = 0;
    for owner in owners.iter_mut() {
        redirect(linked, &mut owner.host, &mut module_count, &mut wrapper);
    }
    let runtime = copy_device_runtime(session, linked, owners, &mut module_count, &mut wrapper)?;

    let registration = Registration {
        source: SOURCE,
        macros: vec![format!("FATSAW_MODULES={module_count}")],
        names: vec![WrapperRename {
            placeholder: FUNCTION_PLACEHOLDER.into(),
            name: linked.name(naming::OWN_REGISTRATION),
        }],
    };
    let data = compiler.wrapper(linked, &owners[0].host.elf, registration, wrapper)?;
    Ok(std::iter::once(linked.wrapper(data)).chain(runtime).collect())
}

/// Makes `host` register with this group alone, and adds its compilations to `module_count`.
fn redirect(
    linked: &LinkedGroup<'_>,
    host: &mut HostObject<'_>,
    module_count: &mut usize,
    wrapper: &mut EditPlan<'_>,
) {
    let pending = pending_module_ids(host);
    host.rename(
        |symbol| has_id_among(symbol, naming::NV_REGISTRATION, &pending),
        |_| linked.name(naming::OWN_REGISTRATION),
    );

    let mut number = *module_count;
    host.rename(
        |symbol| has_id_among(symbol, naming::NV_WRAPPER, &pending),
        |_| {
            number += 1;
            let anchor = linked.anchor(number);
            wrapper.push(Step::RequireSymbol(anchor.clone()));
            anchor
        },
    );
    *module_count += pending.len();

    hide_from_nvlink(host);
}

/// Returns the ids of the compilations in `host` that wait for a device link. An object that `ld
/// -r` has merged may also hold compilations that are linked already.
fn pending_module_ids(host: &HostObject<'_>) -> HashSet<Vec<u8>> {
    let undefined = host.symbols.iter().filter(|symbol| !symbol.is_defined());
    undefined
        .filter_map(|symbol| symbol.name.strip_prefix(naming::NV_REGISTRATION.as_bytes()))
        .map(<[u8]>::to_vec)
        .collect()
}

fn has_id_among(symbol: &Symbol<'_>, prefix: &str, ids: &HashSet<Vec<u8>>) -> bool {
    symbol.name.strip_prefix(prefix.as_bytes()).is_some_and(|id| ids.contains(id))
}

/// Renames the sections in which a later nvlink would find the code again.
fn hide_from_nvlink(host: &mut HostObject<'_>) {
    let mut renames = naming::NV_LINK_SECTIONS.to_vec();
    // cuobjdump crashes on an object that has this section and no fatbin that it knows.
    if host.elf.section_named(naming::NV_FAT_BINARY_SECTION.as_bytes()).is_none() {
        renames.push(naming::NV_WRAPPER_SECTION);
    }

    for (index, section) in host.elf.sections.iter().enumerate() {
        if let Some(&(_, new)) = renames.iter().find(|(old, _)| *section.name == *old.as_bytes()) {
            host.plan.push(Step::RenameSection(index, new.into()));
        }
    }
}

/// Returns the group's own copy of libcudadevrt's host code, if nvlink has linked that library. The
/// copy registers the library's kernels and variables.
fn copy_device_runtime(
    session: &Session<'_>,
    linked: &LinkedGroup<'_>,
    owners: &[Owner<'_, '_>],
    module_count: &mut usize,
    wrapper: &mut EditPlan<'_>,
) -> Result<Vec<WrapperObject>> {
    let Some(path) = session.cuda.device_runtime()? else { return Ok(Vec::new()) };
    let unregistered = unregistered_definitions(linked, owners)?;

    let library = Input::open(&path)?;
    let mut copies = Vec::new();
    for member in library.members()? {
        let elf = Elf::parse(member.data).within(|| member)?;
        let symbols = elf.symbols().within(|| member)?;
        let is_needed = symbols
            .iter()
            .any(|symbol| is_ordinary_definition(symbol) && unregistered.contains(&*symbol.name));
        if !is_needed {
            continue;
        }
        if elf.header.e_machine != owners[0].host.elf.header.e_machine {
            bail!(
                "{} is for another host machine; give --cuda a toolkit for the objects' machine",
                show_path(&path)
            );
        }

        let mut host = HostObject { elf, symbols, plan: EditPlan::default() };
        redirect(linked, &mut host, module_count, wrapper);
        host.rename(is_ordinary_definition, |symbol| [&symbol.name[..], &linked.name("")].concat());
        copies.push(WrapperObject {
            name: format!("fatsaw-{}-cudadevrt-{}.o", linked.tag, copies.len()),
            data: host.plan.apply(&host.elf).within(|| member)?.data.to_vec(),
        });
    }
    Ok(copies)
}

/// Returns the names that the images define and no host object of the group does.
fn unregistered_definitions<'l>(
    linked: &'l LinkedGroup<'_>,
    owners: &[Owner<'_, '_>],
) -> Result<HashSet<Cow<'l, [u8]>>> {
    let mut names = HashSet::new();
    for image in &linked.images {
        let symbols = Elf::parse(image)?.symbols()?.into_iter();
        names.extend(symbols.filter(is_ordinary_definition).map(|symbol| symbol.name));
    }
    for symbol in owners.iter().flat_map(|owner| &owner.host.symbols) {
        if symbol.is_defined() {
            names.remove(&*symbol.name);
        }
    }
    Ok(names)
}

/// Whether `symbol` is a strong definition that plays no part in registration.
fn is_ordinary_definition(symbol: &Symbol<'_>) -> bool {
    symbol.is_defined() && symbol.bind == abi::STB_GLOBAL && Role::of(&symbol.name).is_none()
}
