//! The saved output of `fatsaw list --json` that `--expect` names.

use std::path::Path;

use crate::Result;
use crate::check::Options;
use crate::error::Within;
use crate::listing::{ListedImage, SavedListing};
use crate::text::show_path;

pub(in crate::check) struct SavedList<'p> {
    pub path: &'p Path,
    pub images: Vec<ListedImage>,
}

impl<'p> SavedList<'p> {
    pub fn read(options: &'p Options) -> Result<Option<Self>> {
        let Some(path) = options.expected.as_deref() else { return Ok(None) };
        let listing = SavedListing::read(path).within(|| show_path(path))?;
        Ok(Some(Self { path, images: listing.images }))
    }
}
