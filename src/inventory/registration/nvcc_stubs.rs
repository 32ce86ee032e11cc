//! The constructors of nvcc's rdc objects. They do not call the runtime, but a stub that the device
//! link defines.

use super::host_references::{self, HostReferences};
use super::registrar::{FatBinaryRoute, Registrar};
use super::routines::Routine;
use super::sizes::SizeReader;
use super::view::{SymbolName, View};
use crate::Kind;
use crate::format::elf::Section;
use crate::format::elf::pointer::Pointee;
use crate::inventory::wrapper::Wrapper;
use crate::naming::{self, Role};

/// Whether `section` has the relocatable fatbins of nvcc objects, under nvcc's section name or the
/// name that `relink` gives the section.
pub(crate) fn is_prelinked(section: &Section<'_>) -> bool {
    let names = [naming::NV_RELOCATABLE_SECTION, naming::NV_PRELINKED_SECTION];
    names.iter().any(|name| section.name.starts_with(name.as_bytes()))
}

/// Whether the fat binary of `wrapper` reaches the runtime only through a device link's stub.
pub(super) fn needs_stub(view: &View<'_, '_>, wrapper: &Wrapper<'_>) -> bool {
    let Pointee::Here(spot) = wrapper.pointer.to else { return false };
    is_prelinked(&view.elf.sections[spot.section])
}

/// Returns a registrar for each routine that calls a stub.
pub(super) fn registrars<'a>(
    view: &View<'_, 'a>,
    wrappers: &[Wrapper<'a>],
    routines: &[Routine<'a>],
    sizes: &SizeReader<'_, '_, 'a>,
) -> Vec<Registrar<'a>> {
    let has_lists = host_references::lists_of(view.elf).next().is_some();
    let host_uses = HostReferences::of([view.elf]);
    let mut registrars = Vec::new();
    for routine in routines {
        let Some(stub) = stub_called_by(view, routine) else { continue };
        let mut registrar = Registrar::new(Kind::Cuda, FatBinaryRoute::Stub(stub));
        registrar.names = view.registered_names(&routine.references);
        if has_lists {
            registrar.names.retain(|name| host_uses.contains(name));
        }
        registrar.sizes = sizes.read(routine, &registrar.names);
        registrar.is_understood = routine.is_complete;
        registrars.push(registrar);
    }

    // If the call of a stub was not found, neither were the names that go with it. A registrar that
    // is not understood records that.
    let expected = wrappers.iter().filter(|wrapper| needs_stub(view, wrapper)).count();
    if registrars.len() < expected && !view.elf.is_relocatable() {
        registrars.push(Registrar::new(Kind::Cuda, FatBinaryRoute::Stub(SymbolName::default())));
    }
    registrars
}

fn stub_called_by<'a>(view: &View<'_, 'a>, routine: &Routine<'a>) -> Option<SymbolName<'a>> {
    let mut callees = routine.references.iter().filter_map(|it| view.callee_name(it));
    callees.find(|name| Role::of(name) == Some(Role::Registration))
}
