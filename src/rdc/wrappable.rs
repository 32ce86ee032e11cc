//! Refuses the groups whose kernels and variables no wrapper could register.

use super::group::Group;
use super::source::RdcObject;
use super::unit::UnitDriver;
use super::{Emit, cuid};
use crate::error::{Within, bail};
use crate::format::elf::Elf;
use crate::naming::EntryLayout;
use crate::text::demangle;
use crate::{Kind, Result};

/// Older runtimes for the CPU device pair the entries of host and image by their positions.
const CPU_ENTRIES_BY_NAME_SINCE: u32 = 16;

/// Refuses, before any time goes into linking, what could not be wrapped afterwards.
pub(crate) fn check(objects: &[RdcObject<'_>], groups: &[Group<'_>], emit: Emit) -> Result<()> {
    check_one_host_machine(objects)?;
    for group in groups {
        if group.flavour().kind == Kind::Cuda {
            cuid::refuse_shared_cuda_ids(group)?;
        }
    }
    for group in groups {
        if group.flavour().driver == UnitDriver::New {
            check_entry_order(group, emit)?;
            check_managed_variables(group)?;
        }
    }
    Ok(())
}

fn check_one_host_machine(objects: &[RdcObject<'_>]) -> Result<()> {
    let mut first = None;
    for object in objects {
        if object.modules.is_empty() || object.has_bitcode_host() {
            continue;
        }
        let elf = Elf::parse(&object.host).within(|| &object.label)?;
        let machine = (elf.header.e_machine, elf.is_64, elf.endian);
        let (first_label, first_machine) = *first.get_or_insert((&object.label, machine));
        if machine != first_machine {
            bail!("{first_label} and {} are for different host machines", object.label);
        }
    }
    Ok(())
}

fn check_entry_order(group: &Group<'_>, emit: Emit) -> Result<()> {
    let paired_by_position = group
        .owners()
        .filter(|unit| unit.registers && unit.is_known_older_than(CPU_ENTRIES_BY_NAME_SINCE));
    if emit == Emit::Archive
        && group.devices().any(|device| device.is_cpu())
        && paired_by_position.count() > 1
    {
        bail!(
            "{}: the OpenMP runtime of LLVM 15 needs all members for the CPU device, in their \
             order, which an archive cannot ensure; write a .o",
            group.label()
        );
    }
    Ok(())
}

fn check_managed_variables(group: &Group<'_>) -> Result<()> {
    let flavour = group.flavour();
    if flavour.kind != Kind::Hip || flavour.entry_layout != Some(EntryLayout::Short) {
        return Ok(());
    }
    for unit in group.owners() {
        if let Some(variable) = unit.managed_variable() {
            bail!(
                "{}: the new driver of clang {} does not say where the pointer to the __managed__ \
                 variable {} is, so it can never be registered; compile with \
                 --no-offload-new-driver, or with clang 20 or newer",
                unit.label(),
                unit.llvm_version,
                demangle(variable)
            );
        }
    }
    Ok(())
}
