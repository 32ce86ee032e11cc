//! Reads what `fatsaw list --json` has printed, in this release or an earlier one.

use std::path::Path;

use serde::Deserialize;

use super::ListedImage;
use crate::error::{Within, bail};
use crate::{Kernel, Result, user_text};

const SCHEMA: u64 = 1;

#[derive(Deserialize)]
pub(crate) struct SavedListing {
    pub images: Vec<ListedImage>,
    #[serde(default)]
    pub unsupported: Vec<SavedUnsupported>,
    /// `None` if the listing was saved without `--kernels`.
    pub kernels: Option<Vec<Kernel>>,
    #[serde(default)]
    pub errors: Vec<String>,
}

/// See [`Unsupported`](crate::Unsupported).
#[derive(Deserialize)]
pub(crate) struct SavedUnsupported {
    pub file: String,
    pub member: Option<String>,
    pub reason: String,
}

/// The schema number alone. It is read before the rest of the listing, since a later schema may
/// have other fields.
#[derive(Deserialize)]
struct SchemaHeader {
    schema: u64,
}

impl SavedListing {
    pub fn read(path: &Path) -> Result<Self> {
        const NO_LISTING: &str = "it is not what `fatsaw list --json` prints";
        let contents = std::fs::read(path).within(|| "cannot read it")?;
        let text = user_text::decode(&contents).within(|| NO_LISTING)?;
        let SchemaHeader { schema } = serde_json::from_slice(text).within(|| NO_LISTING)?;
        if schema != SCHEMA {
            bail!("it has schema {schema}, and this fatsaw reads schema {SCHEMA}");
        }
        serde_json::from_slice(text).within(|| NO_LISTING)
    }
}
