//! The objects from an earlier `nvcc -dlink` among the inputs.

use std::collections::HashSet;

use super::source::RdcObject;
use crate::Result;
use crate::error::bail;
use crate::format::elf::{Elf, Symbol};
use crate::naming::Role;

/// Leaves out what an earlier `nvcc -dlink` made for the objects that are now linked anew.
pub(crate) fn drop_device_links(
    objects: &mut Vec<RdcObject<'_>>,
    note: impl Fn(&str),
) -> Result<()> {
    let is_nvcc = |object: &&RdcObject<'_>| {
        object.modules.iter().any(|module| module.image.container.is_of_nvcc())
    };
    let mut needed = HashSet::new();
    for object in objects.iter().filter(is_nvcc) {
        for symbol in global_symbols(object) {
            if !symbol.is_defined() && is_registration(&symbol) {
                needed.insert(symbol.name.into_owned());
            }
        }
    }
    if needed.is_empty() {
        return Ok(());
    }

    for object in std::mem::take(objects) {
        if is_earlier_link(&object, &needed)? {
            note(&format!(
                "leaving out {}, which is an earlier device link of the same objects",
                object.label
            ));
        } else {
            objects.push(object);
        }
    }
    Ok(())
}

/// Whether `object` defines one of the `needed` registration functions. It is an error if it
/// defines other symbols too, since it cannot be left out then.
fn is_earlier_link(object: &RdcObject<'_>, needed: &HashSet<Vec<u8>>) -> Result<bool> {
    let mut defined = global_symbols(object);
    defined.retain(|symbol| symbol.is_defined());
    if !defined.iter().any(|symbol| needed.contains(&*symbol.name)) {
        return Ok(false);
    }
    if !defined.iter().all(is_registration) {
        bail!(
            "{}: it holds an earlier device link of the other inputs, merged with more code; \
             relink without that link",
            object.label
        );
    }
    Ok(true)
}

/// Returns the host code's global symbols. An object that is not a readable ELF file has none.
fn global_symbols<'o>(object: &'o RdcObject<'_>) -> Vec<Symbol<'o>> {
    let mut symbols = Elf::parse(&object.host).and_then(|elf| elf.symbols()).unwrap_or_default();
    symbols.retain(|symbol| !symbol.is_local());
    symbols
}

fn is_registration(symbol: &Symbol<'_>) -> bool {
    Role::of(&symbol.name) == Some(Role::Registration)
}
