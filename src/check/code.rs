//! The names of the checks.

use std::str::FromStr;

use serde::Serialize;

use super::checks::with_rows;
use crate::error::bail;
use crate::{Error, Result};

macro_rules! define_code {
    ($(
        $(#[$summary:meta])*
        $variant:ident = $name:literal, $occasion:ident, $probe:ident($module:ident);
    )*) => {
        /// What a finding is about. Each code has a section in `docs/findings.md`.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
        #[serde(into = "&str")]
        #[non_exhaustive]
        pub enum Code {
            $($(#[$summary])* $variant,)*
        }

        impl Code {
            pub(super) const ALL: &[Self] = &[$(Self::$variant),*];

            /// Returns the code's stable name, such as `shared-handle`.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }
    };
}
with_rows!(define_code);

const MANUAL: &str = include_str!("../../docs/findings.md");

impl Code {
    /// Returns the code's section of the manual, in Markdown.
    #[doc(hidden)]
    pub fn description(self) -> &'static str {
        let mut sections = MANUAL.split("\n## ").filter_map(|section| section.split_once('\n'));
        sections.find(|&(title, _)| title == self.name()).map_or("", |(_, text)| text.trim())
    }
}

impl From<Code> for &str {
    fn from(code: Code) -> Self {
        code.name()
    }
}

impl FromStr for Code {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        if let Some(&code) = Self::ALL.iter().find(|code| code.name() == name) {
            return Ok(code);
        }
        bail!(
            "the codes are {}",
            Vec::from_iter(Self::ALL.iter().map(|code| code.name())).join(", ")
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manual_has_a_section_for_each_code_and_for_no_other() {
        let sections = Vec::from_iter(MANUAL.lines().filter_map(|line| line.strip_prefix("## ")));
        assert_eq!(sections, Code::ALL.iter().map(|code| code.name()).collect::<Vec<_>>());
    }
}
