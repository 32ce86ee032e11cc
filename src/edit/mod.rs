//! Edits. Each turns a member into a [`Plan`], which is printable data, and one writer applies it.

mod dedupe;
mod destination;
mod index;
mod job;
mod names;
mod objcopy;
mod packages;
mod plan;
mod rename;
mod renames;
mod shrink;
mod stepwise;
mod strip;
mod wildcard;

use std::path::PathBuf;

pub use self::destination::Destination;
pub(crate) use self::index::archive_member;
use self::job::Job;
pub use self::objcopy::Objcopy;
pub(crate) use self::plan::{Edited, Plan, Step};
pub use self::renames::Renames;
pub use self::shrink::compress::Compress;
pub use self::shrink::place::Placement;
pub use self::shrink::prune::Prune;
pub use self::shrink::replace::Replace;
use self::stepwise::Stepwise;
use crate::error::error;
use crate::package::work::is_folder_or_wheel;
use crate::{Input, Result, Selection, Unsupported};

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
    /// Drops the selected images that some GPUs would not load.
    Prune(Prune),
    /// Changes how the selected images are compressed.
    Compress(Compress),
    /// Swaps one image.
    Replace(Replace),
    /// Moves fat binaries out of the range of 32-bit relocations.
    Place(Placement),
}

/// How to go about an [`Edit`].
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct EditOptions {
    /// Where the results go. `None` makes a dry run, which writes nothing and reports the plan.
    pub destination: Option<Destination>,
    /// Members outside it stay as they are. Edits of device code also heed its targets, kinds and
    /// sections.
    pub selection: Selection,
    /// Accepts an edit that names something which no input has.
    pub allow_missing: bool,
}

/// What an [`Edit`] came to.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct EditReport {
    /// How many objects and archive members change.
    pub changed: usize,
    /// After a dry run, one line for each change.
    pub plan: Vec<String>,
    /// What is likely to go wrong with the results.
    pub warnings: Vec<String>,
    /// What was done beyond the obvious.
    pub notes: Vec<String>,
    /// For each input of an edit that changes images, in a dry run too.
    pub sizes: Vec<Resized>,
}

impl EditReport {
    fn append(&mut self, other: Self) {
        self.changed += other.changed;
        self.plan.extend(other.plan);
        self.warnings.extend(other.warnings);
        self.notes.extend(other.notes);
        self.sizes.extend(other.sizes);
    }
}

/// The size of one input and of its result, in bytes.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Resized {
    /// The input.
    pub path: PathBuf,
    /// A thin archive counts with its members.
    pub before: u64,
    /// Likewise.
    pub after: u64,
    /// Whether these are the inflated sizes of a file in a wheel, which has sizes of its own.
    pub is_in_wheel: bool,
}

/// Like [`edit`], but it opens the inputs itself. For [`Edit::Prune`] and [`Edit::Compress`] they
/// may be folders and wheels, whose files without device code stay as they are.
pub fn edit_paths(paths: &[PathBuf], change: &Edit, options: &EditOptions) -> Result<EditReport> {
    let has_package = paths.iter().any(|path| is_folder_or_wheel(path));
    match change {
        Edit::Prune(prune) if has_package => packages::edit(paths, prune, options),
        Edit::Compress(compress) if has_package => packages::edit(paths, compress, options),
        _ => edit(&paths.iter().map(Input::open).collect::<Result<Vec<_>>>()?, change, options),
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

/// An error gets the warnings too: the code that the edit misses may be code that it passed over.
fn with_warnings(outcome: Result<EditReport>, passed_over: Vec<String>) -> Result<EditReport> {
    match outcome {
        Ok(report) => {
            Ok(EditReport { warnings: [passed_over, report.warnings].concat(), ..report })
        }
        Err(error) if passed_over.is_empty() => Err(error),
        Err(error) => Err(error!("{error}\n{}", passed_over.join("\n"))),
    }
}

fn run(inputs: &[Input], edit: &Edit, options: &EditOptions) -> Result<EditReport> {
    let new_image;
    let mut job = Job::new(inputs, options)?;
    job.reports_sizes = matches!(edit, Edit::Prune(_) | Edit::Compress(_) | Edit::Replace(_));
    match edit {
        Edit::Strip => strip::strip(&mut job),
        Edit::Rename(renames) => rename::sections(&mut job, renames),
        Edit::Redefine(renames) => rename::symbols(&mut job, renames),
        Edit::Dedupe => dedupe::dedupe(&mut job),
        Edit::Objcopy(objcopy) => objcopy.run(&mut job),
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
