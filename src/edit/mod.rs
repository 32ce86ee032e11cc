//! The edits. Each edit makes an [`EditPlan`] for a member, which is printable data, and one writer
//! applies all plans.
//!
//! A `job` opens the inputs and asks the edit for a `plan` for each member. The `writer` applies
//! the plans in memory, `edited_input` puts the archives together again, and `destination` writes
//! all results in one commit. `packages` does this file by file for folders and wheels.

mod dedupe;
mod destination;
mod edited;
mod edited_input;
mod index;
mod job;
mod names;
mod objcopy;
mod options;
mod packages;
mod plan;
mod removal;
mod rename;
mod renames;
mod report;
mod shrink;
mod stepwise;
mod strip;
mod wildcard;
mod writer;

use std::path::PathBuf;

pub use self::destination::Destination;
pub(crate) use self::edited::{Edited, archive_member};
use self::job::EditJob;
pub use self::objcopy::Objcopy;
pub use self::options::EditOptions;
pub(crate) use self::plan::{EditPlan, Step};
pub use self::renames::Renames;
use self::report::with_warnings;
pub use self::report::{EditReport, Resized};
pub use self::shrink::compress::Compress;
pub use self::shrink::place::Placement;
pub use self::shrink::prune::Prune;
pub use self::shrink::replace::Replace;
use self::stepwise::Stepwise;
pub(crate) use self::wildcard::Wildcard;
use crate::error::bail;
use crate::package::work::is_folder_or_wheel;
use crate::{Input, Result, Unsupported};

/// What to change.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Edit {
    /// Removes the selected device code that is not linked yet.
    Strip,
    /// Renames sections, with their `__start_` and `__stop_` symbols.
    Rename(Renames),
    /// Renames symbols.
    Redefine(Renames),
    /// Gives the offload symbols and sections of each early-linked input names of its own.
    Dedupe,
    /// Does what objcopy does for the same flags.
    Objcopy(Box<Objcopy>),
    /// Drops the selected images that none of the given GPUs would load.
    Prune(Prune),
    /// Changes how the selected images are compressed.
    Compress(Compress),
    /// Swaps one image.
    Replace(Replace),
    /// Moves fat binaries out of the range of 32-bit relocations.
    Place(Placement),
}

/// Opens `paths` and edits them as [`edit`] does. For [`Edit::Prune`] and [`Edit::Compress`] the
/// paths may be folders and wheels, whose files without device code stay as they are.
pub fn edit_paths(paths: &[PathBuf], change: &Edit, options: &EditOptions) -> Result<EditReport> {
    let has_package = paths.iter().any(|path| is_folder_or_wheel(path));
    match change {
        Edit::Prune(prune) if has_package => packages::edit(paths, prune, options),
        Edit::Compress(compress) if has_package => packages::edit(paths, compress, options),
        _ => {
            let inputs: Vec<Input> = paths.iter().map(Input::open).collect::<Result<_>>()?;
            edit(&inputs, change, options)
        }
    }
}

/// Edits `inputs`. No file is replaced until all results are ready, and none after an error.
pub fn edit(inputs: &[Input], edit: &Edit, options: &EditOptions) -> Result<EditReport> {
    let unsupported = match edit {
        Edit::Rename(_) | Edit::Redefine(_) | Edit::Objcopy(_) => Vec::new(),
        _ => Unsupported::warnings(&Unsupported::find(inputs, &options.selection)),
    };
    with_warnings(run(inputs, edit, options), unsupported)
}

fn run(inputs: &[Input], edit: &Edit, options: &EditOptions) -> Result<EditReport> {
    // The job borrows from the image that `replace` puts in, so the image must outlive the job.
    let new_image;
    let mut job = EditJob::new(inputs, options)?;
    job.reports_sizes = matches!(edit, Edit::Prune(_) | Edit::Compress(_) | Edit::Replace(_));

    match edit {
        Edit::Strip => strip::strip(&mut job),
        Edit::Rename(renames) => rename::sections(&mut job, renames),
        Edit::Redefine(renames) => rename::symbols(&mut job, renames),
        Edit::Dedupe => dedupe::dedupe(&mut job),
        Edit::Objcopy(objcopy) => objcopy.run(&mut job),
        Edit::Prune(prune) if prune.remove_files => {
            bail!("--remove-files leaves files out of a folder or wheel, and no input is one")
        }
        Edit::Prune(prune) => prune.run(&mut job),
        Edit::Compress(compress) => compress.run(&mut job),
        Edit::Replace(replace) => {
            new_image = Input::open(&replace.image)?;
            replace.run(&mut job, &new_image)
        }
        Edit::Place(place) => place.run(&mut job),
    }?;
    job.finish()
}
