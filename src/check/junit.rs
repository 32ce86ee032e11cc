//! A report as JUnit XML, with one test case for each check.

use std::path::Path;

use quick_junit::{NonSuccessKind, TestCase, TestCaseStatus, TestSuite};

use super::{Check, Report};
use crate::format::bytes::Rope;
use crate::text::show;
use crate::{Error, Result, output};

impl Report {
    /// Writes JUnit XML to `path`, or to standard output for `-`. With `deny_warnings`, a warning
    /// fails its case.
    pub fn write_junit(&self, path: &Path, suite: &str, deny_warnings: bool) -> Result<()> {
        output::check_holds_no_code(path)?;

        let mut cases = TestSuite::new(xml_text(suite));
        for check in &self.checks {
            let status = self.status_of(check, deny_warnings);
            cases.add_test_case(test_case(suite, check.code.name(), status, &self.lines_of(check)));
        }
        for error in &self.unreadable {
            let status = TestCaseStatus::non_success(NonSuccessKind::Error);
            cases.add_test_case(test_case(suite, "unreadable-input", status, &[error.to_string()]));
        }

        let mut document = quick_junit::Report::unnamed();
        document.add_test_suite(cases);
        let xml = document.to_string().map_err(Error::new)?;
        output::write_file(path, &Rope::of(xml.into_bytes()))
    }

    fn status_of(&self, check: &Check, deny_warnings: bool) -> TestCaseStatus {
        let is_denied =
            (deny_warnings && check.outcome == "warned") || self.denied.contains(&check.code);
        if check.outcome == "failed" || is_denied {
            TestCaseStatus::non_success(NonSuccessKind::Failure)
        } else if matches!(check.outcome, "skipped" | "allowed") {
            TestCaseStatus::skipped()
        } else {
            TestCaseStatus::success()
        }
    }

    fn lines_of(&self, check: &Check) -> Vec<String> {
        let mut lines = Vec::new();
        let findings = self.findings.iter().chain(&self.allowed);
        for finding in findings.filter(|finding| finding.code == check.code) {
            lines.push(finding.message.clone());
            lines.extend(finding.details.iter().chain(&finding.advice).cloned());
            lines.extend(finding.fix.iter().map(|fix| format!("fix: {fix}")));
        }
        for skipped in self.skipped.iter().filter(|skipped| skipped.code == check.code) {
            lines.push(format!("skipped for {}: {}", skipped.file, skipped.reason));
        }
        if lines.is_empty() && check.outcome == "skipped" {
            lines.push(
                "skipped because of another error, or of an input that was not read".to_owned(),
            );
        }
        lines
    }
}

/// Returns a test case whose message is the first of `lines`. A case that passes has no message, so
/// its warnings go to its standard output.
fn test_case(suite: &str, name: &str, status: TestCaseStatus, lines: &[String]) -> TestCase {
    let mut case = TestCase::new(name, status);
    case.set_classname(xml_text(suite));

    let lines = Vec::from_iter(lines.iter().map(|line| xml_text(line)));
    let Some(message) = lines.first() else { return case };
    if matches!(case.status, TestCaseStatus::Success { .. }) {
        case.set_system_out(lines.join("\n"));
    } else {
        case.status.set_message(message).set_description(lines.join("\n"));
    }
    case
}

/// Replaces control characters and noncharacters, which XML cannot represent.
fn xml_text(text: &str) -> String {
    show(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}
