//! Prepares the compiled pieces for the link that combines them.

use std::borrow::Cow;
use std::collections::HashSet;

use super::pieces::{KernelNames, PieceContents, is_of_runtime};
use crate::Result;
use crate::error::{Within, bail};
use crate::format::bytes::Rope;
use crate::format::code_object_notes;
use crate::format::elf::{Draft, Elf, Home, abi};
use crate::text::demangle;

pub(super) struct CompiledPiece<'a> {
    pub object: Cow<'a, [u8]>,
    /// The symbols that must stay global.
    pub exports: Vec<Vec<u8>>,
}

impl<'a> CompiledPiece<'a> {
    /// Pairs `object` with the exports of the `contents` that it was compiled from.
    pub fn new(object: &'a [u8], contents: &PieceContents<'_>) -> Self {
        let exports = contents.exported_symbols().map(<[u8]>::to_vec).collect();
        Self { object: object.into(), exports }
    }
}

pub(super) fn prepare(
    pieces: &[CompiledPiece<'_>],
    kernel_names: &KernelNames,
) -> Result<Vec<Rope<'static>>> {
    let mut files: Vec<Elf<'_>> =
        pieces.iter().map(|it| Elf::parse(&it.object)).collect::<Result<_>>()?;
    code_object_notes::merge_into_first(&mut files, |name| kernel_names.real(name).into_owned())?;

    let mut prepared = Vec::new();
    let mut defined = HashSet::new();
    for (elf, piece) in files.into_iter().zip(pieces) {
        let exports: HashSet<&[u8]> = piece.exports.iter().map(Vec::as_slice).collect();
        let mut draft = Draft::new(elf)?;
        for symbol in &mut draft.symbols {
            let is_exported = exports.contains(&*symbol.name);
            if let Cow::Owned(real) = kernel_names.real(&symbol.name) {
                symbol.name = real.into();
            }
            let is_merged =
                symbol.bind == abi::STB_WEAK && !symbol.is_hidden() && is_of_runtime(&symbol.name);
            if is_merged || symbol.is_local() || !matches!(symbol.home, Home::Section(_)) {
                continue;
            }
            // LTO does not make a copied function local if it is named like a function of the C
            // library. The linker would then bind all pieces to one copy, whose LDS is laid out for
            // another piece.
            if symbol.is_hidden() && !is_exported {
                symbol.bind = abi::STB_LOCAL;
            } else if !defined.insert(symbol.name.clone()) {
                bail!("two pieces define {}", demangle(&symbol.name));
            }
        }
        prepared.push(Rope::of(draft.write()?.to_vec()));
    }
    Ok(prepared)
}

/// Returns the undefined symbols of a compiled piece, which the final link must resolve.
pub(super) fn undefined_symbols(object: &[u8]) -> Result<Vec<Vec<u8>>> {
    let symbols = Elf::parse(object).and_then(|elf| elf.symbols()).within(|| "a compiled piece")?;
    let undefined = symbols.into_iter().filter(|it| !it.is_defined() && !it.name.is_empty());
    Ok(undefined.map(|symbol| symbol.name.into_owned()).collect())
}
