//! `--anchor`: one symbol that pulls every loose input object out of the output archive.
//!
//! A linker takes every object on its command line, but only those archive members that something
//! refers to. An object that only registers itself from a constructor would thus be lost.

use super::session::Session;
use crate::Result;
use crate::device_link::Event;
use crate::edit::{EditPlan, Step};
use crate::error::Within;
use crate::format::Magic;
use crate::format::binding::gcc_lto_symbols;
use crate::format::elf::{Draft, Elf, Home, Symbol, abi};
use crate::rdc::source::RdcObject;

/// Makes the first loose object define `anchor` and refer to a hidden symbol in each other loose
/// object.
pub(super) fn add(
    session: &Session<'_>,
    objects: &mut [RdcObject<'_>],
    anchor: &str,
) -> Result<()> {
    let mut loose = Vec::new();
    for object in objects.iter_mut().filter(|object| object.is_loose) {
        if is_machine_code(&object.host).within(|| &object.label)? {
            loose.push(object);
        } else {
            session.notify(Event::Warning(&format!(
                "{}: it was built with -flto, so --anchor cannot add a symbol to it, and a link \
                 takes it only if something refers to it; compile it without -flto if it registers \
                 itself",
                object.label
            )));
        }
    }
    let Some((first, others)) = loose.split_first_mut() else { return Ok(()) };

    let mut references = EditPlan::default();
    for (position, object) in others.iter_mut().enumerate() {
        let name = format!("{anchor}.{position}");
        object.host = with_symbol(&object.host, &name, true).within(|| &object.label)?.into();
        references.push(Step::RequireSymbol(name.into_bytes()));
    }

    // The anchor is not hidden. A shared library that holds the objects then satisfies the `-u` of
    // its users, who would otherwise get the objects a second time.
    let host = with_symbol(&first.host, anchor, false).within(|| &first.label)?;
    let edited = references.apply(&Elf::parse(&host)?).within(|| &first.label)?;
    first.host = edited.data.to_vec().into();
    Ok(())
}

fn is_machine_code(data: &[u8]) -> Result<bool> {
    Ok(Magic::of(data) == Magic::Elf && gcc_lto_symbols(&Elf::parse(data)?)?.is_empty())
}

fn with_symbol(object: &[u8], name: &str, is_hidden: bool) -> Result<Vec<u8>> {
    let mut symbol = Symbol {
        name: name.as_bytes().into(),
        bind: abi::STB_GLOBAL,
        home: Home::Special(abi::SHN_ABS),
        ..Symbol::default()
    };
    if is_hidden {
        symbol.hide();
    }
    let mut draft = Draft::new(Elf::parse(object)?)?;
    draft.add_symbol(symbol);
    Ok(draft.write()?.to_vec())
}
