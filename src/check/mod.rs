//! Finds, without a GPU, what would fail on one, and why a link fails.
//!
//! [`verify`] judges files, and [`explain`] one link. Each builds a read-only model of its inputs
//! and runs the checks that apply to that model. `docs/checks.md` describes the checks.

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
