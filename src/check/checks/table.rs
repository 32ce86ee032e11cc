//! The function of each check, and when it runs.

use super::with_rows;
use crate::check::Code;
use crate::check::model::{Link, Model};
use crate::check::request::CheckRequest;
use crate::check::verdict::Verdict;

pub(in crate::check) struct CheckRow {
    pub code: Code,
    pub occasion: Occasion,
    pub probe: Probe,
}

/// When a check runs.
#[derive(Clone, Copy)]
pub(in crate::check) enum Occasion {
    Always,
    /// The check needs all inputs of a link, which only `explain` has.
    Explain,
    OnRequest(fn(&Model<'_>) -> CheckRequest),
}

/// What a check looks at.
#[derive(Clone, Copy)]
pub(in crate::check) enum Probe {
    EachLink(fn(&Link<'_>) -> Verdict),
    Whole(fn(&Model<'_>) -> Verdict),
}

macro_rules! occasion {
    (OnRequest, $module:ident) => {
        Occasion::OnRequest(super::$module::request)
    };
    ($occasion:ident, $module:ident) => {
        Occasion::$occasion
    };
}

macro_rules! define_rows {
    ($(
        $(#[$summary:meta])*
        $variant:ident = $name:literal, $occasion:ident, $probe:ident($module:ident);
    )*) => {
        pub(in crate::check) const ROWS: &[CheckRow] = &[$(
            CheckRow {
                code: Code::$variant,
                occasion: occasion!($occasion, $module),
                probe: Probe::$probe(super::$module::check),
            },
        )*];
    };
}
with_rows!(define_rows);
