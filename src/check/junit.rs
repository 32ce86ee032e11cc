//! A report as JUnit XML, with one test case for each check.

use std::fmt::Write;
use std::path::Path;

use super::{Check, Report};
use crate::format::bytes::Rope;
use crate::text::show;
use crate::{Result, output};

impl Report {
    /// Writes JUnit XML to `path`, or to standard output for `-`. With `deny_warnings`, a warning
    /// fails its case.
    pub fn write_junit(&self, path: &Path, suite: &str, deny_warnings: bool) -> Result<()> {
        output::check_holds_no_code(path)?;
        let fails = |check: &Check| {
            check.outcome == "failed"
                || (deny_warnings && check.outcome == "warned")
                || self.denied.contains(&check.code)
        };
        let is_skipped =
            |check: &Check| matches!(check.outcome, "skipped" | "allowed") && !fails(check);
        let suite = escaped(suite);
        let mut xml = format!(
            "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites>\n  \
             <testsuite name=\"{suite}\" tests=\"{}\" failures=\"{}\" errors=\"{}\" skipped=\"{}\">\n",
            self.checks.len() + self.unreadable.len(),
            self.checks.iter().filter(|check| fails(check)).count(),
            self.unreadable.len(),
            self.checks.iter().filter(|check| is_skipped(check)).count(),
        );
        let mut case = |name: &str, element: Option<&str>, lines: &[String]| {
            let _ = write!(xml, "    <testcase classname=\"{suite}\" name=\"{name}\">");
            let text = lines.iter().map(|line| escaped(line)).collect::<Vec<_>>().join("\n");
            let _ = match (element, lines.first()) {
                (Some(tag), Some(first)) => {
                    write!(xml, "<{tag} message=\"{}\">{text}</{tag}>", escaped(first))
                }
                (None, Some(_)) => write!(xml, "<system-out>{text}</system-out>"),
                (_, None) => Ok(()),
            };
            xml.push_str("</testcase>\n");
        };
        for check in &self.checks {
            let element =
                if fails(check) { Some("failure") } else { is_skipped(check).then_some("skipped") };
            case(check.code.name(), element, &self.lines_of(check));
        }
        self.unreadable
            .iter()
            .for_each(|error| case("unreadable-input", Some("error"), &[error.to_string()]));
        output::write_file(path, &Rope::of((xml + "  </testsuite>\n</testsuites>\n").into_bytes()))
    }

    fn lines_of(&self, check: &Check) -> Vec<String> {
        let mut lines = Vec::new();
        for finding in
            self.findings.iter().chain(&self.allowed).filter(|finding| finding.code == check.code)
        {
            lines.push(finding.message.clone());
            lines.extend(finding.details.iter().chain(&finding.advice).cloned());
            lines.extend(finding.fix.iter().map(|fix| format!("fix: {fix}")));
        }
        let skipped = self.skipped.iter().filter(|skipped| skipped.code == check.code);
        lines.extend(
            skipped.map(|skipped| format!("skipped for {}: {}", skipped.file, skipped.reason)),
        );
        if lines.is_empty() && check.outcome == "skipped" {
            lines.push("another error has to be put right first".to_owned());
        }
        lines
    }
}

/// XML has no way to write a control character or a noncharacter.
fn escaped(text: &str) -> String {
    let text = show(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}");
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}
