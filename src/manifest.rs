//! `manifest.json`: what `extract` wrote into a folder, and all that `relink` needs to link it.

use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::error::{Within, bail};
use crate::text::{show, show_path};
use crate::{Image, Result};

pub(crate) const FILE_NAME: &str = "manifest.json";
const SCHEMA: u64 = 1;

#[derive(Serialize, Deserialize)]
pub(crate) struct Manifest {
    schema: u64,
    pub images: Vec<ExtractedImage>,
    /// Every input object in order, device code or not. Absent without `--host`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hosts: Option<Vec<ExtractedHost>>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct ExtractedImage {
    /// Relative to the folder.
    pub path: String,
    #[serde(flatten)]
    pub image: Image,
    /// The index in `hosts` of the image's host object.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host: Option<usize>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct ExtractedHost {
    /// Relative to the folder.
    pub path: String,
    /// The name that the object gets in a relinked archive.
    pub name: String,
}

impl Manifest {
    pub fn new(images: Vec<ExtractedImage>, hosts: Option<Vec<ExtractedHost>>) -> Self {
        Self { schema: SCHEMA, images, hosts }
    }

    pub fn read(folder: &Path) -> Result<Self> {
        let path = folder.join(FILE_NAME);
        let text = std::fs::read(&path).within(|| format!("cannot read {}", show_path(&path)))?;
        Self::parse(&text).within(|| show_path(&path))
    }

    fn parse(text: &[u8]) -> Result<Self> {
        let json: serde_json::Value =
            serde_json::from_slice(crate::user_text::decode(text)?).within(|| "it is not JSON")?;
        if json["schema"] != SCHEMA {
            bail!("it has schema {}, and this fatsaw reads schema {SCHEMA}", json["schema"]);
        }
        serde_json::from_value(json).within(|| "it is not a manifest from `fatsaw extract`")
    }
}

/// Returns the file in `folder` that a manifest calls `path`.
pub(crate) fn resolve(folder: &Path, path: &str) -> Result<PathBuf> {
    let mut parts = Path::new(path).components();
    if !parts.all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
        bail!(
            "{}: the path {} leads out of the folder",
            show_path(folder.join(FILE_NAME)),
            show(path)
        );
    }
    Ok(folder.join(path))
}

/// Whether `extract` has written `folder`. Other software has files called `manifest.json` too.
pub(crate) fn is_in(folder: &Path) -> bool {
    folder.join(FILE_NAME).is_file() && Manifest::read(folder).is_ok()
}
