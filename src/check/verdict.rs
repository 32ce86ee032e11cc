//! What one check returns: its findings, and the inputs that it examined.

use super::Finding;
use super::model::{Fact, Gap, Link, LinkInput, LinkInputId, Model};
use crate::Image;

/// A check passes only for the inputs that its verdict lists as examined. The default lists none,
/// so a check that returns early is reported as skipped.
#[derive(Default)]
#[must_use]
pub(super) struct Verdict {
    pub findings: Vec<Finding>,
    pub examined: Vec<LinkInputId>,
    /// An input that is skipped for any reason does not count as examined.
    pub skipped: Vec<Skip>,
    /// What the user should know, although it is no fault.
    pub notes: Vec<String>,
}

pub(super) struct Skip {
    pub part: LinkInputId,
    /// The reason concerns the archive around the input, and no single member.
    pub is_of_whole_file: bool,
    pub reason: &'static str,
}

impl Verdict {
    /// Starts the verdict of a check that looks at all inputs of `link` and needs `facts` of each.
    /// An input is skipped if the model does not know one of those facts for it.
    pub fn relying_on(link: &Link<'_>, facts: &[Fact]) -> Self {
        let mut verdict = Self::default();
        verdict.examine_link(link, facts);
        verdict
    }

    /// Starts the verdict of a check that looks at a program and its libraries together.
    pub fn of_process(model: &Model<'_>, gaps: &[Gap<'_>]) -> Self {
        let mut verdict = Self::default();
        for link in model.all_links() {
            verdict.examine_link(link, &[Fact::HostSymbols]);
        }
        verdict.skip_gaps(gaps);
        verdict
    }

    /// Like [`Self::relying_on`], for a check that looks at several links.
    pub fn examine_link(&mut self, link: &Link<'_>, facts: &[Fact]) {
        self.examined.extend(link.offered.iter().map(|part| part.id));
        for &fact in facts {
            self.skip_gaps(&link.gaps(fact));
        }
    }

    /// Counts `part` as examined, unless there is an `obstacle`.
    pub fn examine(&mut self, part: &LinkInput<'_>, obstacle: Option<&'static str>) {
        match obstacle {
            Some(reason) => self.skip(part, reason),
            None => self.examined.push(part.id),
        }
    }

    pub fn skip(&mut self, part: &LinkInput<'_>, reason: &'static str) {
        self.skipped.push(Skip { part: part.id, is_of_whole_file: false, reason });
    }

    pub fn skip_gaps(&mut self, gaps: &[Gap<'_>]) {
        for gap in gaps {
            self.skip(gap.part, gap.reason);
        }
    }

    /// Skips the inputs whose device code is not read in full, if one of their images `matters`.
    pub fn skip_unread_modules(&mut self, link: &Link<'_>, matters: impl Fn(&Image) -> bool) {
        for gap in link.modules().gaps() {
            if gap.part.unlinked_images().any(&matters) {
                self.skip(gap.part, gap.reason);
            }
        }
    }

    /// Skips the inputs of `link` that may have device code.
    pub fn skip_link(&mut self, link: &Link<'_>, reason: &'static str) {
        for part in link.scope.parts.iter().filter(|part| !part.is_host_only()) {
            self.skip(part, reason);
        }
    }

    /// Skips the file that `parts` make up, without naming its members.
    pub fn skip_file(&mut self, parts: &[LinkInput<'_>], reason: &'static str) {
        let skips = parts.iter().map(|part| Skip { part: part.id, is_of_whole_file: true, reason });
        self.skipped.extend(skips);
    }

    pub fn add(&mut self, finding: Finding) {
        self.findings.push(finding);
    }

    pub fn note(&mut self, note: String) {
        self.notes.push(note);
    }

    pub fn merge(&mut self, other: Self) {
        self.findings.extend(other.findings);
        self.examined.extend(other.examined);
        self.skipped.extend(other.skipped);
        self.notes.extend(other.notes);
    }
}
