//! The saved output of `fatsaw list --json` that `--expect` names.

use std::path::Path;

use serde::Deserialize;

use crate::Result;
use crate::check::Options;
use crate::error::{Within, bail};
use crate::listing::ListedImage;
use crate::text::show_path;

pub(in crate::check) struct SavedList<'p> {
    pub path: &'p Path,
    pub images: Vec<ListedImage>,
}

#[derive(Deserialize)]
struct Listing {
    schema: u64,
    images: Vec<ListedImage>,
}

impl<'p> SavedList<'p> {
    pub fn read(options: &'p Options) -> Result<Option<Self>> {
        let Some(path) = options.expected.as_deref() else { return Ok(None) };
        Ok(Some(Self { path, images: read_images(path).within(|| show_path(path))? }))
    }
}

fn read_images(path: &Path) -> Result<Vec<ListedImage>> {
    let text = std::fs::read(path).within(|| "cannot read it")?;
    let text = text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&text);
    match serde_json::from_slice(text).within(|| "it is not what `fatsaw list --json` prints")? {
        Listing { schema: 1, images } => Ok(images),
        Listing { schema, .. } => bail!("it has schema {schema}, and this fatsaw reads schema 1"),
    }
}
