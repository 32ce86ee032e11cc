//! The old driver: each object registers itself with a fat binary and keeps the runtime's handle
//! in a variable. The wrapper only has to define those two, so it holds no code.

use super::{Host, Linked};
use crate::Result;
use crate::edit::{Plan, Step};
use crate::format::elf::{Section, Symbol, abi};
use crate::naming::{self, Role};
use crate::relink::unit::Unit;

const HANDLE_SECTION: &str = ".data";
const HANDLE_SIZE: u64 = 8;
/// Says which protections, such as shadow stacks, an object allows. One without it turns them off
/// for the whole program.
const PROPERTY_SECTION: &[u8] = b".note.gnu.property";

/// Edits `owners`, and returns the wrapper. `wrapper` already adds the fat binary.
pub(super) fn bind<'a>(
    linked: &Linked<'_>,
    owners: &mut [(&Unit<'_>, Host<'_>)],
    mut wrapper: Plan<'a>,
) -> Result<Vec<u8>> {
    let (fat_binary, handle) =
        (linked.name(naming::OWN_FAT_BINARY), linked.name(naming::OWN_HANDLE));
    for (_, host) in owners.iter_mut() {
        // Both must change: with a shared handle, the first group's image is taken for everyone's.
        // An object that `ld -r` has merged may also hold finished ones, which are defined.
        let is_pending = |symbol: &Symbol<'_>, role| {
            Role::of(&symbol.name) == Some(role) && !symbol.name.starts_with(b"__fatsaw")
        };
        host.rename(
            |symbol| is_pending(symbol, Role::FatBinary) && !symbol.is_defined(),
            |_| fat_binary.clone(),
        );
        host.rename(
            |symbol| {
                is_pending(symbol, Role::Handle)
                    && (!symbol.is_defined() || *symbol.name == *b"__hip_gpubin_handle")
            },
            |_| handle.clone(),
        );
    }

    let model = &owners[0].1.elf;
    let writable = abi::SectionFlags(abi::SHF_ALLOC.0 | abi::SHF_WRITE.0);
    wrapper.steps.extend([
        Step::AddSection(
            Section::new(HANDLE_SECTION, abi::SHT_PROGBITS, writable, HANDLE_SIZE)
                .with_data(&[0; HANDLE_SIZE as usize]),
        ),
        Step::DefineSymbol {
            name: handle,
            section: HANDLE_SECTION.into(),
            offset: 0,
            size: HANDLE_SIZE,
        },
        Step::AddSection(Section::new(
            naming::STACK_NOTE_SECTION,
            abi::SHT_PROGBITS,
            abi::SectionFlags(0),
            1,
        )),
    ]);
    if let Some(property) =
        model.section_named(PROPERTY_SECTION).map(|index| &model.sections[index])
    {
        let copy = Section::new(
            PROPERTY_SECTION,
            abi::SHT_NOTE,
            abi::SHF_ALLOC,
            property.header.sh_addralign,
        );
        wrapper.push(Step::AddSection(copy.with_data(property.data.to_vec())));
    }
    Ok(wrapper.apply(&model.empty_sibling())?.data.to_vec())
}
