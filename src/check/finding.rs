//! One problem that a check found, and how a check puts it together.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use itertools::Itertools;
use serde::Serialize;

use super::Code;
use super::model::{FileId, LinkId, LinkInput};
use crate::text::raw;

/// One problem.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// The check that found the problem.
    pub code: Code,
    /// How bad the problem is.
    pub severity: Severity,
    /// What is wrong and why, safe to print.
    pub message: String,
    /// The symbols that the finding is about, not demangled.
    pub symbols: Vec<String>,
    /// Every file and archive member that is involved.
    pub places: Vec<Place>,
    /// More lines of facts, such as a difference or sizes.
    pub details: Vec<String>,
    /// What to do about the problem, in words.
    pub advice: Option<String>,
    /// A shell command that repairs the inputs in place.
    pub fix: Option<String>,
    /// Where the inputs have an undefined or duplicate symbol in some form.
    pub near_misses: Vec<NearMiss>,
    #[serde(skip)]
    pub(super) relations: Relations,
}

/// How a finding relates to the other findings and to the log. The passes that follow the checks
/// read this, so that no check has to know what another has found.
#[derive(Debug, Clone, Default)]
pub(super) struct Relations {
    /// The link in which the problem was found, or `None` if the check looks at all inputs
    /// together.
    pub link: Option<LinkId>,
    /// The finding is hidden if one of these causes is reported.
    pub causes: Vec<FindingCause>,
    /// The finding never hides another finding.
    pub explains_nothing: bool,
    /// The lines of the log that the finding explains.
    pub log_lines: Vec<String>,
    /// The inputs that must be relinked to repair the problem. One command relinks the inputs for
    /// all findings.
    pub files_to_relink: Vec<FileId>,
}

/// Describes the findings that would explain another one.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) enum FindingCause {
    /// Any finding with this code.
    Code(Code),
    /// A finding with this code that is about this symbol.
    CodeAbout(Code, String),
    /// A finding of any other check that is about this symbol.
    AnythingAbout(String),
}

/// How bad a finding is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Severity {
    /// The link or the program fails.
    Error,
    /// The link or the program may fail, depending on what the files do not show.
    Warning,
}

/// A file or archive member, and its role in a finding.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize)]
#[non_exhaustive]
pub struct Place {
    /// The input.
    pub file: String,
    /// The archive member.
    pub member: Option<String>,
    /// `defines`, `needs`, `registers` or `holds`.
    pub role: &'static str,
}

/// A definition that the link cannot use, or takes in addition to another definition.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct NearMiss {
    /// What is wrong with the definition, such as `other-target`. `docs/checks.md` lists the kinds.
    pub kind: &'static str,
    /// The name of the definition, not demangled. The name is empty if the file is only suspected
    /// of having a definition.
    pub symbol: String,
    /// The input.
    pub file: String,
    /// The archive member.
    pub member: Option<String>,
    /// The targets that have the definition. Host code has none.
    pub targets: Vec<String>,
}

impl Finding {
    pub(super) fn error(code: Code, message: impl Into<String>) -> Self {
        Self {
            code,
            severity: Severity::Error,
            message: message.into(),
            symbols: Vec::new(),
            places: Vec::new(),
            details: Vec::new(),
            advice: None,
            fix: None,
            near_misses: Vec::new(),
            relations: Relations::default(),
        }
    }

    pub(super) fn warning(code: Code, message: impl Into<String>) -> Self {
        Self::error(code, message).error_if(false)
    }

    /// Makes the finding an error if `is_certain`, and a warning otherwise.
    pub(super) fn error_if(self, is_certain: bool) -> Self {
        Self { severity: if is_certain { Severity::Error } else { Severity::Warning }, ..self }
    }

    pub(super) fn about(mut self, symbols: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        self.symbols.extend(symbols.into_iter().map(raw));
        self
    }

    pub(super) fn at<'a, 'p: 'a>(
        mut self,
        role: &'static str,
        parts: impl IntoIterator<Item = &'a LinkInput<'p>>,
    ) -> Self {
        for part in parts.into_iter().unique_by(|part| part.id) {
            let (file, member) = part.member.json_names();
            self.places.push(Place { file, member, role });
        }
        self
    }

    /// Adds a place for a file that has been closed, and so has no [`LinkInput`].
    pub(super) fn in_file(mut self, path: &Path) -> Self {
        let file = raw(path.as_os_str().as_bytes());
        self.places.push(Place { file, member: None, role: "holds" });
        self
    }

    pub(super) fn with_details(mut self, lines: impl IntoIterator<Item = String>) -> Self {
        self.details.extend(lines);
        self
    }

    pub(super) fn advise(self, advice: impl Into<String>) -> Self {
        Self { advice: Some(advice.into()), ..self }
    }

    pub(super) fn fix(self, fix: Option<String>) -> Self {
        Self { fix, ..self }
    }

    /// Says that relinking the files of `parts` repairs the problem. The command is added later, if
    /// a relink would succeed and is safe.
    pub(super) fn cured_by_relinking<'a, 'p: 'a>(
        mut self,
        parts: impl IntoIterator<Item = &'a LinkInput<'p>>,
    ) -> Self {
        self.relations.files_to_relink = parts.into_iter().map(|part| part.file).collect();
        self
    }

    /// Hides the finding if `cause` is reported for the same link.
    pub(super) fn effect_of(mut self, cause: FindingCause) -> Self {
        self.relations.causes.push(cause);
        self
    }

    /// Keeps this finding from hiding the findings that name it as their cause.
    pub(super) fn explaining_nothing(mut self) -> Self {
        self.relations.explains_nothing = true;
        self
    }

    /// Unless `is_certain`, makes the finding a warning that hides no other finding.
    pub(super) fn only_suspected_unless(self, is_certain: bool) -> Self {
        if is_certain { self } else { self.error_if(false).explaining_nothing() }
    }

    /// Records that the finding explains these lines of the log, and shows the first line.
    pub(super) fn quoting<'l>(mut self, lines: impl IntoIterator<Item = &'l str>) -> Self {
        self.relations.log_lines.extend(lines.into_iter().map(str::to_owned));
        self.details.extend(self.relations.log_lines.first().cloned());
        self
    }
}
