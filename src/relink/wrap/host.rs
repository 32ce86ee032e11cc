//! The host objects while they are being edited.

use std::borrow::Cow;

use crate::Result;
use crate::edit::{EditPlan, Step};
use crate::format::elf::{Elf, Symbol, abi};
use crate::inventory::unlinked_sections;
use crate::rdc::cuid::with_ids_changed;
use crate::rdc::lto_copies;
use crate::rdc::source::RdcObject;
use crate::rdc::unit::Unit;

/// A host object, and the edits that are planned for it.
pub(super) struct HostObject<'o> {
    pub elf: Elf<'o>,
    pub symbols: Vec<Symbol<'o>>,
    pub plan: EditPlan<'o>,
}

/// A member of a group, with its host object.
pub(super) struct Owner<'u, 'o> {
    pub unit: &'u Unit<'u>,
    pub host: HostObject<'o>,
}

impl<'o> HostObject<'o> {
    /// Starts with the edits that every relinked object needs, such as removing its device code.
    pub fn new(object: &'o RdcObject<'o>) -> Result<Self> {
        let elf = Elf::parse(&object.host)?;
        let mut plan = EditPlan::default();
        plan.steps.extend(unlinked_sections(&elf).into_iter().map(Step::RemoveSection));

        // A link with -flto would use the LTO copy of the host code, which has none of the edits.
        plan.steps.extend(lto_copies::sections(&elf).map(Step::RemoveSection));

        // The host registers static kernels and variables by names that hold the compilation id.
        for (index, section) in elf.sections.iter().enumerate() {
            if section.has_flag(abi::SHF_ALLOC)
                && let Some(data) = with_ids_changed(&section.data, &object.changed_ids)
            {
                plan.push(Step::ReplaceContents(index, Cow::Owned(data)));
            }
        }
        Ok(Self { symbols: elf.symbols()?, elf, plan })
    }

    /// Gives each global symbol that is `wanted` a new, hidden name.
    pub fn rename(
        &mut self,
        wanted: impl Fn(&Symbol<'_>) -> bool,
        mut new_name: impl FnMut(&Symbol<'_>) -> Vec<u8>,
    ) {
        for (index, symbol) in self.symbols.iter().enumerate() {
            if !symbol.is_local() && wanted(symbol) {
                self.plan.push(Step::RenameSymbol(index, new_name(symbol)));
                self.plan.push(Step::HideSymbol(index));
            }
        }
    }
}
