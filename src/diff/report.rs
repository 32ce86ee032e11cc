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
    /// Whether the kernels were compared. If not, `kernels` is empty.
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
    /// The files and targets in which the device functions that kernels call have different
    /// instructions.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub functions: Vec<FunctionsChange>,
    /// The files that were paired although their names differ.
    pub renamed: Vec<Renamed>,
    /// The files that could not be read in full in one of the releases.
    pub not_compared: Vec<String>,
}

/// The totals of one release.
#[derive(Serialize)]
pub struct ReleaseSummary {
    /// The release's path, as the user gave it.
    pub path: String,
    /// The size of a wheel or a single file, including everything that is not device code.
    pub file_size: Option<u64>,
    /// Whether the release is a saved listing that was made without `--kernels`.
    pub lacks_kernels: bool,
    /// How many files with device code were compared.
    pub files: usize,
    /// The device code in the compared files.
    #[serde(flatten)]
    pub amount: Amount,
    /// The number of images that are not machine code, and whose kernels are thus unknown.
    pub images_without_machine_code: usize,
    /// A message for each thing that could not be read.
    pub problems: Vec<String>,
    /// The packages and file archives nested in the release, which were not compared.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unopened: Vec<Unopened>,
}

/// The number and total size of some images.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Amount {
    /// The number of images.
    pub images: usize,
    /// The inflated size of the images, in bytes.
    pub size: u64,
    /// The stored size of the images, in bytes.
    pub stored_size: u64,
}

/// What has become of a file or a target.
#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Change {
    /// Only the new release has code for the file or target.
    Added,
    /// Only the old release has code for the file or target.
    Removed,
    /// Both releases have code, and the code differs.
    Changed,
}

/// The change in the images of one target and format.
#[derive(Serialize)]
pub struct TargetChange {
    /// The target, or the triple of code that names no processor.
    pub target: String,
    /// The format of the images, which tells PTX from cubins.
    pub format: &'static str,
    /// Whether the images were added, removed or changed.
    pub change: Change,
    /// The target's images in the old release.
    pub old: Amount,
    /// The target's images in the new release.
    pub new: Amount,
    /// What differs besides the sizes.
    pub properties: Vec<PropertyChange>,
}

/// A field of the images whose values differ between the releases.
#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct PropertyChange {
    /// The field's name in a listing.
    pub name: &'static str,
    /// The field's distinct values in the old release.
    pub old: Vec<String>,
    /// The field's distinct values in the new release.
    pub new: Vec<String>,
}

/// The change in the images of one file.
#[derive(Serialize)]
pub struct FileChange {
    /// The file's name in the new release, or else in the old one.
    pub file: String,
    /// Whether the file's device code was added, removed or changed.
    pub change: Change,
    /// The file's images in the old release.
    pub old: Amount,
    /// The file's images in the new release.
    pub new: Amount,
    /// The file's targets that differ.
    pub targets: Vec<TargetChange>,
}

/// A change in the device functions for one target in one file.
#[derive(Serialize)]
pub struct FunctionsChange {
    /// The file's name, as in [`FileChange`].
    pub file: String,
    /// The processor that the functions are for.
    pub target: String,
}

/// The two names of one file.
#[derive(Serialize)]
pub struct Renamed {
    /// The file's name in the old release.
    pub old: String,
    /// The file's name in the new release.
    pub new: String,
}

/// The change in one kernel for one target in one file.
#[derive(Serialize)]
pub struct KernelChange {
    /// The file's name, as in [`FileChange`].
    pub file: String,
    /// The processor that the kernel is for.
    pub target: String,
    /// The kernel's symbol, without the parts that change from build to build.
    pub name: String,
    /// The first [`KernelChangeKind`] that applies.
    pub change: KernelChangeKind,
    /// Whether the kernel was added or removed along with all of the file's machine code for the
    /// target.
    pub with_target: bool,
    /// The kernel in the old release.
    pub old: Option<KernelState>,
    /// The kernel in the new release.
    pub new: Option<KernelState>,
}

/// What has become of a kernel.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum KernelChangeKind {
    /// Only the new release has the kernel.
    Added,
    /// Only the old release has the kernel.
    Removed,
    /// The kernel's registers, LDS or scratch differ.
    Resources,
    /// The file has more or fewer copies of the kernel.
    Copies,
    /// The kernel's machine code has a different size.
    CodeSize,
    /// The kernel's machine code has different bytes. This is checked only on request.
    Instructions,
}

/// A kernel in one release. If there are several copies, this is the copy that has changed most.
#[derive(Serialize)]
pub struct KernelState {
    /// The symbol as it appears in the image.
    pub symbol: String,
    /// As in [`Kernel`](crate::Kernel).
    pub registers: u64,
    /// As in [`Kernel`](crate::Kernel).
    pub scalar_registers: Option<u64>,
    /// As in [`Kernel`](crate::Kernel).
    pub shared: u64,
    /// As in [`Kernel`](crate::Kernel).
    pub scratch: u64,
    /// The number of copies of the kernel that the file has for this target.
    pub copies: usize,
    /// The bytes of machine code in all copies together.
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

    /// Returns the key by which changes are sorted: the difference in stored bytes, which is what a
    /// size limit counts, and then the difference in inflated bytes.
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
