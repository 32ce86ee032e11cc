//! The constructors of nvcc's rdc objects. They do not call the runtime, but a stub that the device
//! link defines.

use std::collections::HashSet;

use super::registrar::{Registrar, Route};
use super::routines::Routine;
use super::sizes::SizeReader;
use super::view::{Name, View};
use crate::Kind;
use crate::format::elf::pointer::Pointee;
use crate::format::elf::{Elf, Section};
use crate::inventory::wrapper::Wrapper;
use crate::naming::{self, Role};

/// How the names begin of the six sections in which nvcc lists the kernels, variables and constants
/// that host code uses. nvlink drops the others.
pub(crate) const HOST_REFERENCE_SECTIONS: &[u8] = b".nvHR";

/// Whether `section` has the relocatable fatbins of nvcc objects, under its first name or after a
/// relink.
pub(crate) fn is_prelinked(section: &Section<'_>) -> bool {
    let (before, after) = naming::NV_LINK_SECTIONS[0];
    [before, after].iter().any(|name| section.name.starts_with(name.as_bytes()))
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
    let host_uses = HostUses::read(view.elf);
    let mut registrars = Vec::new();
    for routine in routines {
        let Some(stub) = stub_called_by(view, routine) else { continue };
        let mut registrar = Registrar::new(Kind::Cuda, Route::Stub(stub));
        registrar.names = view.registered_names(&routine.references);
        if let Some(host_uses) = &host_uses {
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
        registrars.push(Registrar::new(Kind::Cuda, Route::Stub(Name::default())));
    }
    registrars
}

fn stub_called_by<'a>(view: &View<'_, 'a>, routine: &Routine<'a>) -> Option<Name<'a>> {
    let mut callees = routine.references.iter().filter_map(|it| view.callee_name(it));
    callees.find(|name| Role::of(name) == Some(Role::Registration))
}

/// The names that host code uses. nvcc lists a name whole, or by its start and a `*`, which stands
/// for all overloads and instantiations.
#[derive(Default)]
struct HostUses<'a> {
    whole: HashSet<&'a [u8]>,
    starts: HashSet<&'a [u8]>,
}

impl<'a> HostUses<'a> {
    /// Returns `None` if the file has no list.
    fn read(elf: &Elf<'a>) -> Option<Self> {
        let mut uses: Option<Self> = None;
        for (index, section) in elf.sections.iter().enumerate() {
            if section.name.starts_with(HOST_REFERENCE_SECTIONS)
                && let Ok(list) = elf.contents(index)
            {
                uses.get_or_insert_default().add(list);
            }
        }
        uses
    }

    fn add(&mut self, list: &'a [u8]) {
        for pattern in list.split(|&byte| byte == 0) {
            match pattern.strip_suffix(b"*") {
                Some(start) => self.starts.insert(start),
                None => self.whole.insert(pattern),
            };
        }
    }

    fn contains(&self, name: &[u8]) -> bool {
        self.whole.contains(name)
            || (1..=name.len()).any(|length| self.starts.contains(&name[..length]))
    }
}
