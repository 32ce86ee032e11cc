//! Finds, without a GPU, what would fail on one, and why a link fails.
//!
//! [`verify`] judges files, and [`explain`] one link. Each builds a read-only model of its inputs
//! and runs the checks that apply to that model. `docs/checks.md` describes the checks.
//!
//! 1. `command` reads the link line and the log. `model` reads the inputs, takes archive members as
//!    the linker would, and resolves which fat binary each object registers with.
//! 2. `engine` runs each row of the table in `checks`. A check sees only the model, and passes only
//!    for the inputs that it has examined.
//! 3. `effects` hides each finding whose cause is reported. `logged_errors` accounts for every
//!    error in the log, and `relink_fix` makes the one relink command that cures all findings of a
//!    link.
//!
//! In a folder or wheel, `packaged` judges each file in a model of its own, and a last model
//! answers the gates that are about the whole package.

mod checks;
mod code;
mod command;
mod effects;
mod engine;
mod explain;
mod file_links;
mod finding;
mod fix;
mod junit;
mod logged_errors;
mod miss_kind;
mod model;
mod near_miss;
mod options;
mod packaged;
mod relink_fix;
mod relink_output;
mod report;
mod request;
mod symbol_findings;
mod trace;
mod verdict;
mod verify;
mod wording;

pub use self::code::Code;
pub use self::explain::explain;
pub use self::finding::{Finding, NearMiss, Place, Severity};
pub use self::options::Options;
pub(crate) use self::relink_output::check_output;
pub use self::report::{Check, OldestRuntime, Report, Skipped};
#[doc(hidden)]
pub use self::trace::{Trace, TracedPlace, TracedSymbol, trace};
pub use self::verify::verify;
