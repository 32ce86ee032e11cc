//! Binds each group's host objects to its fat binary, which goes into one more object: the wrapper.
//!
//! Every added symbol is hidden, and its name ends in the group's tag: a hash of the group's images
//! and of all host code in the run. So the outputs of separate runs never clash, and never take
//! each other's images.

mod container;
mod host;
mod linked;
mod new_driver;
mod nvcc;
mod old_driver;
mod registration;

use self::host::{HostObject, Owner};
pub(super) use self::linked::{LinkedGroup, RunId, WrapperObject};
use self::registration::Compiler;
use super::session::Session;
use crate::edit::{EditPlan, Edited, Step};
use crate::error::Within;
use crate::naming::{self, Role};
use crate::rdc::source::RdcObject;
use crate::rdc::unit::UnitDriver;
use crate::{Kind, Result, parallel};

/// The name suffixes of the OpenMP entries that set up device state. Up to LLVM 17, the runtime
/// finds constructors and destructors among the entries. The last suffix marks the pointer to a
/// mapped variable.
const OPENMP_STATE_ENDINGS: [&[u8]; 3] = [b"_ctor", b"_dtor", b"_decl_tgt_ref_ptr"];

/// The edits to all objects, and the wrappers. Nothing has been written yet.
pub(super) struct Wrapped<'o> {
    /// The planned edits of each object, or `None` for an object that passes through.
    hosts: Vec<Option<HostObject<'o>>>,
    pub wrappers: Vec<WrapperObject>,
}

impl<'o> Wrapped<'o> {
    /// Returns all objects as they will be written.
    pub fn edited(&self, objects: &'o [RdcObject<'o>]) -> Result<Vec<Edited<'o>>> {
        let pairs = Vec::from_iter(objects.iter().zip(&self.hosts));
        parallel::try_map(&pairs, |&(object, host)| {
            let edited = match host {
                Some(host) => host.plan.clone().apply(&host.elf),
                None => Edited::unchanged(&object.host),
            };
            edited.within(|| &object.label)
        })
    }
}

pub(super) fn wrap<'o>(
    session: &Session<'_>,
    run: &RunId,
    objects: &'o [RdcObject<'o>],
    groups: &[LinkedGroup<'_>],
) -> Result<Wrapped<'o>> {
    let mut hosts = parallel::try_map(objects, |object| {
        if object.modules.is_empty() {
            return Ok(None);
        }
        HostObject::new(object).map(Some).within(|| &object.label)
    })?;

    let mut new_driver = new_driver::EntryBinder::new(groups)?;
    let mut compiler = Compiler::new(session);
    let mut wrappers = Vec::new();
    for linked in groups {
        // An object in two languages is in two groups, so each group only borrows its hosts.
        let mut owners = Vec::new();
        for unit in linked.group.owners() {
            if let Some(host) = hosts[unit.position].take() {
                owners.push(Owner { unit, host });
            }
        }

        let added = bind(session, &mut compiler, &mut new_driver, linked, &mut owners);
        wrappers.extend(added.within(|| format!("the wrapper for {}", linked.group.label()))?);

        for Owner { unit, host } in owners {
            hosts[unit.position] = Some(host);
        }
    }

    rename_cuid_symbols(run, &mut hosts);
    Ok(Wrapped { hosts, wrappers })
}

/// Edits `owners` so that they register with `linked`, and returns the objects to add.
fn bind(
    session: &Session<'_>,
    compiler: &mut Compiler<'_>,
    new_driver: &mut new_driver::EntryBinder,
    linked: &LinkedGroup<'_>,
    owners: &mut [Owner<'_, '_>],
) -> Result<Vec<WrapperObject>> {
    let mut plan = linked.fat_binary_plan();
    pull_in_with_wrapper(linked, owners, &mut plan);

    let data = match linked.group.flavour().driver {
        UnitDriver::Old => old_driver::bind(linked, owners, plan)?,
        UnitDriver::New => new_driver.bind(compiler, linked, owners, plan)?,
        UnitDriver::Nvcc => return nvcc::bind(session, compiler, linked, owners, plan),
    };
    Ok(vec![linked.wrapper(data)])
}

/// Gives each cuid symbol a unique name. Nothing refers to these symbols, but two of the same name
/// make a link fail.
fn rename_cuid_symbols(run: &RunId, hosts: &mut [Option<HostObject<'_>>]) {
    for (position, host) in hosts.iter_mut().enumerate() {
        let Some(host) = host else { continue };
        host.rename(
            |symbol| symbol.is_defined() && Role::of(&symbol.name) == Some(Role::Cuid),
            |symbol| {
                format!("{}_{}", naming::OWN_CUID, run.tag(position, &symbol.name)).into_bytes()
            },
        );
    }
}

/// Makes the wrapper pull in each object whose registration sets up device state. The kernels of
/// any member may use that state even if no host code uses the object, so the object must be linked
/// whenever the image is.
fn pull_in_with_wrapper(
    linked: &LinkedGroup<'_>,
    owners: &mut [Owner<'_, '_>],
    wrapper: &mut EditPlan<'_>,
) {
    const SECTION: &[u8] = b".text";
    for (position, owner) in owners.iter_mut().enumerate() {
        let has_section = owner.host.elf.sections.iter().any(|section| *section.name == *SECTION);
        if has_section && sets_up_device_state(owner) {
            let name = linked.anchor(position);
            owner.host.plan.push(Step::DefineSymbol {
                name: name.clone(),
                section: SECTION.to_vec(),
                offset: 0,
                size: 0,
            });
            wrapper.push(Step::RequireSymbol(name));
        }
    }
}

fn sets_up_device_state(owner: &Owner<'_, '_>) -> bool {
    match owner.unit.flavour.kind {
        // A managed variable gets its memory when it is registered.
        Kind::Hip => owner.unit.managed_variable().is_some(),
        Kind::OpenMp => owner.host.symbols.iter().any(|symbol| {
            Role::of(&symbol.name) == Some(Role::Entry)
                && OPENMP_STATE_ENDINGS.iter().any(|ending| symbol.name.ends_with(ending))
        }),
        _ => false,
    }
}
