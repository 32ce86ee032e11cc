//! The result of editing one member.

use std::borrow::Cow;

use super::index;
use crate::Result;
use crate::format::archive::{NewMember, Stamp};
use crate::format::bytes::Rope;

/// A file that is ready to be written, alone or into an archive.
pub(crate) struct Edited<'a> {
    pub data: Rope<'a>,
    /// The names that an archive's index lists for this file.
    pub symbols: Vec<Cow<'a, [u8]>>,
}

impl<'a> Edited<'a> {
    /// Wraps any archive member, ELF or not, without changing it.
    pub fn unchanged(data: &'a [u8]) -> Result<Self> {
        Ok(Self { data: Rope::of(data), symbols: index::definitions(data)? })
    }

    /// Wraps a file that defines no symbols for a linker, such as a bare container.
    pub(super) fn without_symbols(data: Rope<'a>) -> Self {
        Self { data, symbols: Vec::new() }
    }
}

pub(crate) fn archive_member<'a>(
    name: impl Into<Cow<'a, [u8]>>,
    stamp: Stamp,
    edited: Edited<'a>,
) -> NewMember<'a> {
    NewMember { name: name.into(), stamp, data: edited.data, symbols: edited.symbols }
}
