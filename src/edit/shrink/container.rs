//! Writes a fat binary again, with images dropped or swapped, in the form that it had.

use std::borrow::Cow;

use crate::error::bail;
use crate::format::bytes::Rope;
use crate::format::container::EntryEdit;
use crate::inventory::FatBinary;
use crate::{Container, Inventory, Result};

/// Returns the bytes of `fat_binary` in the input.
pub(super) fn stored<'a>(fat_binary: &FatBinary<'a>) -> Result<&'a [u8]> {
    let Cow::Borrowed(stored) = fat_binary.stored else {
        bail!(
            "its device code lies inside host bitcode, which cannot be edited; compile it without \
             -flto"
        );
    };
    Ok(stored)
}

pub(super) fn read_only_warning(inventory: &Inventory<'_>, container: Container) -> String {
    let plural = container.definition().plural;
    format!("{}: fatsaw only reads {plural}, so that code stays as it is", inventory.member)
}

/// Returns `fat_binary` with `edits` applied. There is one edit for each image.
pub(super) fn rebuild<'a>(fat_binary: &FatBinary<'a>, edits: &[EntryEdit<'a>]) -> Result<Rope<'a>> {
    let stored = stored(fat_binary)?;
    let edits = edits_of_entries(fat_binary, edits)?;
    let definition = fat_binary.container.definition();
    let Some(rebuild) = definition.rebuild else {
        bail!("fatsaw reads {}, and does not rewrite them", definition.plural);
    };
    rebuild(stored, &edits)
}

/// Turns the edits of images into edits of container entries. An entry that is itself a container
/// has several images, which can only be kept or removed together.
fn edits_of_entries<'a>(
    fat_binary: &FatBinary<'_>,
    edits_of_images: &[EntryEdit<'a>],
) -> Result<Vec<EntryEdit<'a>>> {
    let mut of_entries = Vec::new();
    let mut position = 0;
    for images in fat_binary.entries() {
        let edits = &edits_of_images[position..position + images.len()];
        position += images.len();

        let changes_inside =
            edits.iter().any(|edit| matches!(edit, EntryEdit::Replace(_)) || *edit != edits[0]);
        if images[0].is_nested() && changes_inside {
            bail!("the image lies in a container inside another, which fatsaw cannot rewrite");
        }
        of_entries.push(edits[0]);
    }
    Ok(of_entries)
}
