//! Reads objects with relocatable device code, and groups those that must share an image.
//!
//! Every rule by which `relink` refuses its inputs before it runs a tool is here, so that a check
//! can ask whether the relink that it would recommend can run.

pub(crate) mod cuid;
pub(crate) mod device;
mod earlier_links;
mod emit;
pub(crate) mod group;
mod grouping;
pub(crate) mod lto_copies;
pub(crate) mod openmp_symbols;
mod read_units;
pub(crate) mod source;
mod summary;
mod targets;
pub(crate) mod unit;
pub(crate) mod wrappable;

use std::path::PathBuf;

pub use self::emit::Emit;
use self::group::{Splitting, groups_of};
pub(crate) use self::read_units::read_units;
use self::source::{RdcInput, RdcObject};
pub use self::summary::{GroupSummary, Join, PlannedPiece};
use crate::{Result, Selection, output};

/// Fails as a relink of `inputs` with the default options would before it runs its first tool.
pub(crate) fn check_relinkable(inputs: &[PathBuf], emit: Emit) -> Result<()> {
    let sources = open(inputs)?;
    let objects = objects_of(&sources, &Selection::default(), |_| ())?;
    lto_copies::check(&|_| (), &objects, emit)?;
    let units = read_units(&objects)?;
    let groups = groups_of(&units, &[], Splitting { into_groups: true, cutting: None })?;
    wrappable::check(&objects, &groups, emit)
}

/// Opens each input once, since link lines repeat libraries that need each other.
pub(crate) fn open(inputs: &[PathBuf]) -> Result<Vec<RdcInput>> {
    output::distinct(inputs).map(|path| RdcInput::open(path)).collect()
}

pub(crate) fn objects_of<'a>(
    sources: &'a [RdcInput],
    selection: &Selection,
    note: impl Fn(&str),
) -> Result<Vec<RdcObject<'a>>> {
    let mut objects = Vec::new();
    for source in sources {
        objects.extend(source.objects(selection)?);
    }
    earlier_links::drop_device_links(&mut objects, note)?;
    cuid::make_distinct(&mut objects)?;
    Ok(objects)
}
