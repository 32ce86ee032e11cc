//! Host code that is meant for link-time optimisation, and that a relink excludes from that
//! optimisation.
//!
//! fatsaw can only edit machine code. So it compiles host bitcode, and drops the second copy of the
//! code that a fat LTO object has. That is harmless unless the optimiser relies on seeing all code.

use super::Emit;
use super::source::RdcObject;
use crate::Result;
use crate::error::{Within, bail};
use crate::format::bitcode::{self, ModuleFacts, Visibility};
use crate::format::elf::Elf;
use crate::text::demangle;

const LLVM_COPY: &[u8] = b".llvm.lto";
const GCC_COPY_PREFIXES: [&[u8]; 2] = [b".gnu.lto_", b".gnu.debuglto_"];
/// GCC defines this in an object that has no machine code.
const GCC_SLIM_MARKER: &[u8] = b"__gnu_lto_slim";

/// Clang sets this module flag for `-fwhole-program-vtables`, to 1 if unused functions may go.
const WHOLE_PROGRAM_VTABLES: &[u8] = b"Virtual Function Elim";
/// The module flags of `-fsanitize=cfi`.
const CONTROL_FLOW_INTEGRITY: [&[u8]; 2] = [b"CFI Canonical Jump Tables", b"Cross-DSO CFI"];
const VTABLE_PREFIX: &[u8] = b"_ZTV";

/// Returns the sections with a copy of the code that a link with `-flto` takes instead of the
/// machine code.
pub(crate) fn sections(elf: &Elf<'_>) -> impl Iterator<Item = usize> {
    (0..elf.sections.len()).filter(|&index| {
        let name = &*elf.sections[index].name;
        name == LLVM_COPY || GCC_COPY_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
    })
}

/// Refuses the objects whose meaning would change. Objects without device code are at risk only if
/// all objects are merged into one.
pub(crate) fn check(warn: &dyn Fn(&str), objects: &[RdcObject<'_>], emit: Emit) -> Result<()> {
    for object in objects {
        let is_changed = match emit {
            Emit::Object => true,
            Emit::Archive => !object.modules.is_empty(),
            Emit::FatBinary => false,
        };
        if is_changed {
            check_object(warn, object).within(|| &object.label)?;
        }
    }
    Ok(())
}

fn check_object(warn: &dyn Fn(&str), object: &RdcObject<'_>) -> Result<()> {
    if object.host.starts_with(bitcode::MAGIC) {
        return check_bitcode(warn, object, &bitcode::BitcodeFile::parse(&object.host)?.module()?);
    }

    // Only an ELF file can hold a copy. Other files are judged when the output is put together.
    let Ok(elf) = Elf::parse(&object.host) else { return Ok(()) };
    for index in sections(&elf) {
        if *elf.sections[index].name == *LLVM_COPY {
            for file in bitcode::split(&elf.sections[index].data)? {
                check_bitcode(warn, object, &file.module()?)?;
            }
        }
    }
    if sections(&elf).next().is_some()
        && elf.symbols()?.iter().any(|symbol| *symbol.name == *GCC_SLIM_MARKER)
    {
        bail!(
            "GCC compiled it with -flto, so it has no machine code that could be edited or merged; \
             add -ffat-lto-objects, or if it has no device code write a .a"
        );
    }
    Ok(())
}

fn check_bitcode(
    warn: &dyn Fn(&str),
    object: &RdcObject<'_>,
    module: &ModuleFacts<'_>,
) -> Result<()> {
    if CONTROL_FLOW_INTEGRITY.into_iter().any(|name| module.numeric_flag(name).is_some()) {
        bail!(
            "-fsanitize=cfi needs all host code in one link-time optimisation, and a relink would \
             take this object out of it; compile it without that option"
        );
    }

    let mut vtables = module.globals.iter().filter(|global| {
        global.name.starts_with(VTABLE_PREFIX) && global.is_variable() && !global.is_declaration()
    });
    match module.numeric_flag(WHOLE_PROGRAM_VTABLES) {
        Some(drops_functions) if drops_functions != 0 || vtables.clone().next().is_some() => bail!(
            "-fwhole-program-vtables needs all classes in one link-time optimisation, and a relink \
             would take this object out of it, so that virtual calls could reach the wrong \
             function; compile the program without that option"
        ),
        Some(_) => {}
        // `-fwhole-program-vtables` may still be given for the rest of the program.
        None => {
            if let Some(vtable) = vtables.find(|vtable| vtable.visibility == Visibility::Hidden) {
                warn(&format!(
                    "{} has the hidden {}, which the program's link-time optimisation will not \
                     see; do not build the program with -fwhole-program-vtables",
                    object.label,
                    demangle(vtable.name)
                ));
            }
        }
    }
    Ok(())
}
