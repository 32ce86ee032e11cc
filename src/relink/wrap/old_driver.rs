//! The old driver: each object registers itself with a fat binary and keeps the runtime's handle in
//! a variable. The wrapper only has to define the fat binary and the handle, so it holds no code.

use super::host::{HostObject, Owner};
use super::linked::LinkedGroup;
use crate::Result;
use crate::edit::{EditPlan, Step};
use crate::format::elf::{Elf, Section, Symbol, abi};
use crate::naming::{self, Role};

const HANDLE_SECTION: &str = ".data";
const HANDLE_SIZE: u64 = 8;
/// The note that says which protections, such as shadow stacks, an object supports. An object
/// without this note turns them off for the whole program.
const PROPERTY_SECTION: &[u8] = b".note.gnu.property";

/// Edits `owners`, and returns the wrapper. The plan `wrapper` already adds the fat binary.
pub(super) fn bind(
    linked: &LinkedGroup<'_>,
    owners: &mut [Owner<'_, '_>],
    mut wrapper: EditPlan<'_>,
) -> Result<Vec<u8>> {
    let fat_binary = linked.name(naming::OWN_FAT_BINARY);
    let handle = linked.name(naming::OWN_HANDLE);
    for owner in owners.iter_mut() {
        redirect(&mut owner.host, &fat_binary, &handle);
    }

    let model = &owners[0].host.elf;
    define_handle(&mut wrapper, handle);
    add_notes(&mut wrapper, model);
    Ok(wrapper.apply(&model.empty_sibling())?.data.to_vec())
}

/// Points `host` at its group's fat binary and handle. Both symbols must be renamed: with a shared
/// handle, every group would use the first group's image.
fn redirect(host: &mut HostObject<'_>, fat_binary: &[u8], handle: &[u8]) {
    // An object that `ld -r` has merged may also hold finished registrations, whose symbols are
    // defined. Clang 15 and 16 define their one handle in every object, though.
    host.rename(
        |symbol| is_from_clang(symbol, Role::FatBinary) && !symbol.is_defined(),
        |_| fat_binary.to_vec(),
    );
    host.rename(
        |symbol| {
            is_from_clang(symbol, Role::Handle)
                && (!symbol.is_defined() || *symbol.name == *b"__hip_gpubin_handle")
        },
        |_| handle.to_vec(),
    );
}

/// Whether `symbol` has `role` and was not named by an earlier run of fatsaw.
fn is_from_clang(symbol: &Symbol<'_>, role: Role) -> bool {
    Role::of(&symbol.name) == Some(role) && !symbol.name.starts_with(b"__fatsaw")
}

fn define_handle(wrapper: &mut EditPlan<'_>, name: Vec<u8>) {
    let writable = abi::SectionFlags(abi::SHF_ALLOC.0 | abi::SHF_WRITE.0);
    let section = Section::new(HANDLE_SECTION, abi::SHT_PROGBITS, writable, HANDLE_SIZE);
    wrapper.push(Step::AddSection(section.with_data(&[0; HANDLE_SIZE as usize])));
    wrapper.push(Step::DefineSymbol {
        name,
        section: HANDLE_SECTION.into(),
        offset: 0,
        size: HANDLE_SIZE,
    });
}

/// Adds the notes that keep the stack non-executable and the protections of `model` enabled.
fn add_notes(wrapper: &mut EditPlan<'_>, model: &Elf<'_>) {
    let no_flags = abi::SectionFlags(0);
    let stack_note = Section::new(naming::STACK_NOTE_SECTION, abi::SHT_PROGBITS, no_flags, 1);
    wrapper.push(Step::AddSection(stack_note));

    if let Some(index) = model.section_named(PROPERTY_SECTION) {
        let property = &model.sections[index];
        let alignment = property.header.sh_addralign;
        let copy = Section::new(PROPERTY_SECTION, abi::SHT_NOTE, abi::SHF_ALLOC, alignment);
        wrapper.push(Step::AddSection(copy.with_data(property.data.to_vec())));
    }
}
