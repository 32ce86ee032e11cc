//! nvcc, and clang's old driver for CUDA: the constructor of each object calls a function that the
//! device link defines. Nothing is registered until all have called, so the wrapper pulls all in.

use std::collections::HashSet;

use super::registration::{Compiler, Registration};
use super::{Host, Linked, Wrapper};
use crate::edit::{Plan, Step};
use crate::error::{Within, bail};
use crate::format::elf::{Elf, Symbol};
use crate::naming::{self, Role};
use crate::relink::session::Session;
use crate::relink::source::Object;
use crate::relink::unit::Unit;
use crate::text::show_path;
use crate::{Container, Input, Result};

const SOURCE: &str = include_str!("nvcc.c");
const FUNCTION_PLACEHOLDER: &[u8] = b"fatsaw_register";

/// Leaves out what an earlier `nvcc -dlink` made for the objects that are now linked anew.
pub(in crate::relink) fn drop_device_links(
    objects: &mut Vec<Object<'_>>,
    note: impl Fn(&str),
) -> Result<()> {
    let is_nvcc = |object: &&Object<'_>| {
        object.modules.iter().any(|module| module.image.container == Container::NvFatbin)
    };
    let is_registration = |name: &[u8]| Role::of(name) == Some(Role::Registration);
    let globals = |object: &Object<'_>, defined: bool| -> Vec<Vec<u8>> {
        let symbols =
            Elf::parse(&object.host).and_then(|elf| elf.symbols()).unwrap_or_default().into_iter();
        let wanted = symbols.filter(|symbol| !symbol.is_local() && symbol.is_defined() == defined);
        wanted.map(|symbol| symbol.name.into_owned()).collect()
    };
    let needed = objects.iter().filter(is_nvcc).flat_map(|object| globals(object, false));
    let needed: HashSet<Vec<u8>> = needed.filter(|name| is_registration(name)).collect();
    let mut kept = Vec::new();
    for object in std::mem::take(objects) {
        let defined = if needed.is_empty() { Vec::new() } else { globals(&object, true) };
        if !defined.iter().any(|name| needed.contains(name)) {
            kept.push(object);
        } else if defined.iter().all(|name| is_registration(name)) {
            note(&format!(
                "leaving out {}, which is an earlier device link of the same objects",
                object.label
            ));
        } else {
            bail!(
                "{}: it holds an earlier device link of the other inputs, merged with more code; relink without that link",
                object.label
            );
        }
    }
    *objects = kept;
    Ok(())
}

/// Edits `owners`, and returns the wrapper and any other object that the group needs.
pub(super) fn bind(
    session: &Session<'_>,
    compiler: &mut Compiler<'_>,
    linked: &Linked<'_>,
    owners: &mut [(&Unit<'_>, Host<'_>)],
    mut additions: Plan<'_>,
) -> Result<Vec<Wrapper>> {
    let mut modules = 0;
    for (_, host) in owners.iter_mut() {
        claim(linked, host, &mut modules, &mut additions);
    }
    let runtime = device_runtime(session, linked, owners, &mut modules, &mut additions)?;
    let registration = Registration {
        source: SOURCE,
        macros: vec![format!("FATSAW_MODULES={modules}")],
        names: vec![(FUNCTION_PLACEHOLDER.into(), linked.name(naming::OWN_REGISTRATION))],
    };
    let wrapper = compiler.wrapper(linked, &owners[0].1.elf, registration, additions)?;
    Ok(std::iter::once(linked.wrapper(wrapper)).chain(runtime).collect())
}

/// Makes `host` register with this group alone, and hides its code from a later nvlink.
fn claim(linked: &Linked<'_>, host: &mut Host<'_>, modules: &mut usize, wrapper: &mut Plan<'_>) {
    // An object that `ld -r` has merged may also hold compilations that are device-linked already.
    let pending: HashSet<Vec<u8>> = host
        .symbols
        .iter()
        .filter(|symbol| !symbol.is_defined())
        .filter_map(|symbol| {
            Some(symbol.name.strip_prefix(naming::NV_REGISTRATION.as_bytes())?.to_vec())
        })
        .collect();
    let is_pending = |symbol: &Symbol<'_>, prefix: &str| {
        symbol.name.strip_prefix(prefix.as_bytes()).is_some_and(|id| pending.contains(id))
    };
    host.rename(
        |symbol| is_pending(symbol, naming::NV_REGISTRATION),
        |_| linked.name(naming::OWN_REGISTRATION),
    );
    let mut number = *modules;
    host.rename(
        |symbol| is_pending(symbol, naming::NV_WRAPPER),
        |_| {
            number += 1;
            let anchor =
                [linked.name(naming::OWN_ANCHOR), format!("_{number}").into_bytes()].concat();
            wrapper.push(Step::RequireSymbol(anchor.clone()));
            anchor
        },
    );
    *modules += pending.len();
    // cuobjdump crashes on an object that has this section and no fatbin that it knows.
    let has_finished = host.elf.section_named(naming::NV_FAT_BINARY_SECTION.as_bytes()).is_some();
    let renames = || {
        naming::NV_LINK_SECTIONS
            .into_iter()
            .chain((!has_finished).then_some(naming::NV_WRAPPER_SECTION))
    };
    for (index, section) in host.elf.sections.iter().enumerate() {
        let hidden = renames().find(|(name, _)| *section.name == *name.as_bytes());
        host.plan.steps.extend(hidden.map(|(_, name)| Step::RenameSection(index, name.into())));
    }
}

/// If nvlink took in libcudadevrt, the group's own copy of its host half, which registers its
/// kernels and variables.
fn device_runtime(
    session: &Session<'_>,
    linked: &Linked<'_>,
    owners: &[(&Unit<'_>, Host<'_>)],
    modules: &mut usize,
    wrapper: &mut Plan<'_>,
) -> Result<Vec<Wrapper>> {
    let Some(path) = session.cuda.device_runtime()? else { return Ok(Vec::new()) };
    let is_own = |symbol: &Symbol<'_>| {
        symbol.is_defined()
            && symbol.bind == object::elf::STB_GLOBAL
            && Role::of(&symbol.name).is_none()
    };
    let mut unregistered = HashSet::new();
    for image in &linked.images {
        unregistered.extend(
            Elf::parse(image)?.symbols()?.into_iter().filter(is_own).map(|symbol| symbol.name),
        );
    }
    for symbol in
        owners.iter().flat_map(|(_, host)| &host.symbols).filter(|symbol| symbol.is_defined())
    {
        unregistered.remove(&*symbol.name);
    }
    let (library, mut copies) = (Input::open(&path)?, Vec::new());
    for member in library.members()? {
        let elf = Elf::parse(member.data).within(|| member)?;
        let mut host =
            Host { symbols: elf.symbols().within(|| member)?, elf, plan: Plan::default() };
        if !host.symbols.iter().any(|symbol| is_own(symbol) && unregistered.contains(&*symbol.name))
        {
            continue;
        }
        if host.elf.header.e_machine != owners[0].1.elf.header.e_machine {
            bail!(
                "{} is for another host machine; give --cuda a toolkit for that of the objects",
                show_path(&path)
            );
        }
        claim(linked, &mut host, modules, wrapper);
        host.rename(is_own, |symbol| [&symbol.name[..], &linked.name("")].concat());
        let data = host.plan.apply(&host.elf).within(|| member)?.data.to_vec();
        copies.push(Wrapper {
            name: format!("fatsaw-{}-cudadevrt-{}.o", linked.tag, copies.len()),
            data,
        });
    }
    Ok(copies)
}
