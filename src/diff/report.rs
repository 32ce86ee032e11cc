//! What a comparison has found. `docs/diff.md` describes these fields as JSON.

use serde::Serialize;

use crate::{Image, Unopened};

/// How two releases differ. In each list the largest changes come first.
#[derive(Serialize)]
pub struct Report {
    /// Whether anything differs in what was compared.
    pub differs: bool,
    /// Whether all device code of both releases could be read.
    pub complete: bool,
    /// If not, `kernels` is empty.
    pub kernels_compared: bool,
    /// Whether the kernels' instructions were compared too.
    pub code_compared: bool,
    /// The first release.
    pub old: ReleaseSummary,
    /// The second release.
    pub new: ReleaseSummary,
    /// The targets whose code differs in any file, summed over all files.
    pub targets: Vec<TargetChange>,
    /// The files whose images differ.
    pub files: Vec<FileChange>,
    /// The kernels that differ.
    pub kernels: Vec<KernelChange>,
    /// Where the device functions that kernels call have other instructions.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub functions: Vec<FunctionsChange>,
    /// The files that were taken for one although their names differ.
    pub renamed: Vec<Renamed>,
    /// The files that could not be read in full in one of the releases.
    pub not_compared: Vec<String>,
}

/// One release.
#[derive(Serialize)]
pub struct ReleaseSummary {
    /// As it was given.
    pub path: String,
    /// The size of a wheel or a single file, with all else that it holds.
    pub file_size: Option<u64>,
    /// Whether it is a saved listing that was made without `--kernels`.
    pub lacks_kernels: bool,
    /// How many files with device code were compared.
    pub files: usize,
    /// The device code in those.
    #[serde(flatten)]
    pub amount: Amount,
    /// How many of the images are no machine code, so that their kernels are not known.
    pub images_without_machine_code: usize,
    /// What could not be read, in words.
    pub problems: Vec<String>,
    /// The packages and archives of files in it, which were not compared.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unopened: Vec<Unopened>,
}

/// A sum of images.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Amount {
    /// How many there are.
    pub images: usize,
    /// Their bytes, inflated.
    pub size: u64,
    /// Their bytes in the files.
    pub stored_size: u64,
}

/// What has become of a file or a target.
#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Change {
    /// Only the new release has code there.
    Added,
    /// Only the old release has code there.
    Removed,
    /// Both have, and it differs.
    Changed,
}

/// The images of one target and format.
#[derive(Serialize)]
pub struct TargetChange {
    /// The target, or the triple of code that names no processor.
    pub target: String,
    /// It tells PTX from cubins.
    pub format: &'static str,
    /// What has become of them.
    pub change: Change,
    /// In the old release.
    pub old: Amount,
    /// In the new release.
    pub new: Amount,
    /// What differs besides the sizes.
    pub properties: Vec<PropertyChange>,
}

/// A field of the images that has other values than before.
#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct PropertyChange {
    /// The field's name in a listing.
    pub name: &'static str,
    /// Its distinct values in the old release.
    pub old: Vec<String>,
    /// Its distinct values in the new release.
    pub new: Vec<String>,
}

/// The images of one file.
#[derive(Serialize)]
pub struct FileChange {
    /// Its name in the new release, or else in the old one.
    pub file: String,
    /// What has become of them.
    pub change: Change,
    /// In the old release.
    pub old: Amount,
    /// In the new release.
    pub new: Amount,
    /// Its targets that differ.
    pub targets: Vec<TargetChange>,
}

/// The device functions for one target in one file.
#[derive(Serialize)]
pub struct FunctionsChange {
    /// As in [`FileChange`].
    pub file: String,
    /// The processor that they are for.
    pub target: String,
}

/// The two names of one file.
#[derive(Serialize)]
pub struct Renamed {
    /// In the old release.
    pub old: String,
    /// In the new release.
    pub new: String,
}

/// One kernel for one target in one file.
#[derive(Serialize)]
pub struct KernelChange {
    /// As in [`FileChange`].
    pub file: String,
    /// The processor that it is for.
    pub target: String,
    /// Its symbol, without the parts that change from build to build.
    pub name: String,
    /// The first of these that applies.
    pub change: KernelChangeKind,
    /// Whether it came or went with all of the file's machine code for the target.
    pub with_target: bool,
    /// In the old release.
    pub old: Option<KernelState>,
    /// In the new release.
    pub new: Option<KernelState>,
}

/// What has become of a kernel.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum KernelChangeKind {
    /// Only the new release has it.
    Added,
    /// Only the old release has it.
    Removed,
    /// Its registers, LDS or scratch differ.
    Resources,
    /// The file has more or fewer copies of it.
    Copies,
    /// Its machine code has another size.
    CodeSize,
    /// Its machine code has other bytes. This is looked for only on request.
    Instructions,
}

/// A kernel in one release. Of several copies, it is the one that has changed most.
#[derive(Serialize)]
pub struct KernelState {
    /// As it is in the image.
    pub symbol: String,
    /// As in [`Kernel`](crate::Kernel).
    pub registers: u64,
    /// As in [`Kernel`](crate::Kernel).
    pub scalar_registers: Option<u64>,
    /// As in [`Kernel`](crate::Kernel).
    pub shared: u64,
    /// As in [`Kernel`](crate::Kernel).
    pub scratch: u64,
    /// How many times the file has it for this target.
    pub copies: usize,
    /// Of all copies together.
    pub code_size: u64,
}

impl Amount {
    pub(super) fn of<'a>(images: impl IntoIterator<Item = &'a Image>) -> Self {
        images.into_iter().fold(Self::default(), |sum, image| Self {
            images: sum.images + 1,
            size: sum.size.saturating_add(image.size),
            stored_size: sum.stored_size.saturating_add(image.stored_size),
        })
    }

    /// Orders changes by the stored bytes, which a size limit counts, and then by the inflated.
    pub(super) fn distance(self, other: Self) -> (u64, u64) {
        (self.stored_size.abs_diff(other.stored_size), self.size.abs_diff(other.size))
    }
}

impl Change {
    pub(super) fn between(old: Amount, new: Amount) -> Self {
        match (old.images, new.images) {
            (0, _) => Self::Added,
            (_, 0) => Self::Removed,
            _ => Self::Changed,
        }
    }

    /// The name that JSON output uses.
    pub fn name(self) -> &'static str {
        match self {
            Self::Added => "added",
            Self::Removed => "removed",
            Self::Changed => "changed",
        }
    }
}

impl KernelChange {
    /// Returns the bytes of machine code in the old and in the new release.
    pub fn code_sizes(&self) -> [u64; 2] {
        [&self.old, &self.new].map(|state| state.as_ref().map_or(0, |state| state.code_size))
    }
}
