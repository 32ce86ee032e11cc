//! Edits. Each turns a member into a [`Plan`], which is printable data, and one writer applies it.

mod dedupe;
mod destination;
mod index;
mod job;
mod names;
mod objcopy;
mod plan;
mod rename;
mod renames;
mod strip;
mod wildcard;

pub use self::destination::Destination;
pub(crate) use self::index::{archive_member, gcc_lto_symbols};
use self::job::Job;
pub(crate) use self::names::{Binding, binding};
pub use self::objcopy::Objcopy;
pub(crate) use self::plan::{Edited, Plan, Step};
pub use self::renames::Renames;
use crate::{Input, Result, Selection};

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
}

/// How to go about an [`Edit`].
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct EditOptions {
    /// Where the results go. `None` makes a dry run, which writes nothing and reports the plan.
    pub destination: Option<Destination>,
    /// Members outside it stay as they are. [`Edit::Strip`] also heeds its targets, kinds and sections.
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
}

/// Edits `inputs`. No file is replaced until all results are ready, and none after an error.
pub fn edit(inputs: &[Input], edit: &Edit, options: &EditOptions) -> Result<EditReport> {
    let mut job = Job::new(inputs, options)?;
    match edit {
        Edit::Strip => strip::strip(&mut job),
        Edit::Rename(renames) => rename::sections(&mut job, renames),
        Edit::Redefine(renames) => rename::symbols(&mut job, renames),
        Edit::Dedupe => dedupe::dedupe(&mut job),
        Edit::Objcopy(objcopy) => objcopy.run(&mut job),
    }?;
    job.finish()
}
