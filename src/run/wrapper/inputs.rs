//! Finds out, without running clang-linker-wrapper, which device links its inputs ask for.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::run::outcome::Decline;
use crate::{Format, Image, Input, Inventory, Kind, Target, parallel};

/// OpenMP's device runtime. It has code for every GPU, so it does not tell the targets of a link.
const RUNTIME_ARCHIVE: &str = "libomptarget.devicertl.a";

/// The one device link of a wrapper.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct WrapperDeviceLink {
    kind: Kind,
    triple: String,
    target: Target,
}

impl WrapperDeviceLink {
    /// Returns the device link that `files` ask for, or `None` if they have no bitcode for an AMD
    /// GPU.
    pub fn in_files(files: &[PathBuf]) -> Result<Option<Self>, Decline> {
        let files = Vec::from_iter(files.iter().filter(|path| !path.ends_with(RUNTIME_ARCHIVE)));
        let images = parallel::map(&files, |path| unlinked_images(path));
        let images = images
            .into_iter()
            .collect::<Option<Vec<_>>>()
            .ok_or(Decline::UnreadableInput)?
            .concat();
        if !images.iter().any(|it| it.format == Format::Bitcode && it.triple.starts_with("amdg")) {
            return Ok(None);
        }
        if images
            .iter()
            .any(|image| image.format != Format::Bitcode && image.triple.starts_with("amdg"))
        {
            return Err(Decline::NativeObjects);
        }

        let links = images.into_iter().map(|it| Self {
            kind: it.kind,
            triple: it.triple,
            target: it.target,
        });
        let links = Vec::from_iter(links.collect::<BTreeSet<_>>());
        let [link] = links.try_into().map_err(|_| Decline::SeveralImagesInWrapper)?;
        // The wrapper labels a finished image by its processor alone.
        if !link.target.features().is_empty() {
            return Err(Decline::FeaturesInWrapper);
        }
        Ok(Some(link))
    }

    pub fn lld_options(&self) -> Vec<OsString> {
        let processor = format!("-plugin-opt=mcpu={}", self.target.processor());
        vec!["-shared".into(), "--no-undefined".into(), processor.into()]
    }

    /// Returns the option that makes the wrapper take `image` as the result of this link.
    pub fn wrapper_option(&self, image: &Path) -> OsString {
        let mut option = OsString::from(format!("--override-image={}=", self.kind.name()));
        option.push(image);
        option
    }
}

/// Returns the new driver's unlinked images in `path`, or `None` for a damaged object or archive.
/// Linker scripts have no device code.
fn unlinked_images(path: &Path) -> Option<Vec<Image>> {
    let Ok(input) = Input::open(path) else { return Some(Vec::new()) };
    let mut images = Vec::new();
    for member in input.members().ok()? {
        let inventory = Inventory::of(&member).ok()?;
        let unlinked =
            inventory.images().filter(|it| !it.linked && it.container.is_of_new_driver());
        images.extend(unlinked.cloned());
    }
    Some(images)
}
