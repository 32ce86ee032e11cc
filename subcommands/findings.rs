//! The arguments and the output that `verify` and `explain` share.

use std::io;
use std::path::PathBuf;

use clap::Args;
use fatsaw::check::{Code, Finding, Options, Report, Severity, Skipped};
use fatsaw::text::{count, show};
use fatsaw::{Error, Result};

use crate::packages;
use crate::render::{self, Colour};
use crate::status::Status;

/// A line names up to this many skipped checks. If there are more, it gives only their number.
const MOST_CODES: usize = 5;

#[derive(Args)]
#[command(next_help_heading = "Output")]
pub struct ReportArguments {
    /// Print one JSON object instead of text
    #[arg(long)]
    pub json: bool,
    /// Also write JUnit XML to FILE, with one test case for each check; - prints the XML instead of
    /// text
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Do not count the findings that have this code
    #[arg(long, value_name = "CODE", value_delimiter = ',')]
    allow: Vec<Code>,
    /// Exit with status 1 for warnings too
    #[arg(long)]
    deny_warnings: bool,
    /// Exit with status 1 if a check is skipped, unless its code is allowed
    #[arg(long)]
    deny_skipped: bool,
    /// Run the checks in an order that SEED decides
    #[arg(long, value_name = "SEED", hide = true, env = "FATSAW_SHUFFLE_CHECKS")]
    shuffle_checks: Option<u64>,
}

impl ReportArguments {
    pub fn options(&self) -> Result<Options> {
        if self.json && self.prints_junit() {
            return Err(Error::new(
                "--json and --junit - both want standard output; give --junit a file",
            ));
        }
        let mut options = Options::default();
        options.allowed = self.allow.clone();
        options.deny_skipped = self.deny_skipped;
        options.shuffle_seed = self.shuffle_checks;
        Ok(options)
    }

    fn prints_junit(&self) -> bool {
        self.junit.as_deref().is_some_and(fatsaw::is_standard_output)
    }

    pub fn conclude(&self, verb: &str, report: &Report) -> Result<Status> {
        report.packages.iter().for_each(packages::warn_of_unopened);
        if self.json {
            render::json(report)?;
        } else {
            self.print_text(report)?;
        }
        if let Some(path) = &self.junit {
            report.write_junit(path, &format!("fatsaw {verb}"), self.deny_warnings)?;
        }

        let has_failed = report.count(Severity::Error) > 0
            || (self.deny_warnings && !report.findings.is_empty())
            || !report.denied.is_empty();
        let mut status = if has_failed { Status::FoundErrors } else { Status::Fine };
        for error in &report.unreadable {
            status = render::error(error);
        }
        Ok(status)
    }

    fn print_text(&self, report: &Report) -> Result<()> {
        for note in &report.notes {
            render::note(note);
        }
        if !self.prints_junit() {
            render::print(describe_report(report))?;
        }

        for package in &report.packages {
            packages::summarize(package);
        }
        render::say(summary(report));
        if !report.denied.is_empty() {
            let codes = Vec::from_iter(report.denied.iter().map(|code| code.name()));
            render::say(format!("fatsaw: --deny-skipped fails on {}", codes.join(", ")));
        }
        Ok(())
    }
}

fn painted(label: &str, colour: Colour) -> String {
    if render::wants_colour(&io::stdout()) { colour.paint(label) } else { label.to_owned() }
}

/// Returns a paragraph for each finding, and one for all skipped checks.
fn describe_report(report: &Report) -> String {
    let mut paragraphs: Vec<String> = report.findings.iter().map(describe_finding).collect();
    // A constructor has several symbols that demangle alike.
    paragraphs.dedup();

    let mut skipped: Vec<&Skipped> = report.skipped.iter().collect();
    skipped.sort_by_key(|skipped| (&skipped.file, skipped.reason));
    if !skipped.is_empty() {
        let lines = skipped
            .chunk_by(|a, b| (&a.file, a.reason, &a.members) == (&b.file, b.reason, &b.members))
            .map(describe_skipped);
        paragraphs.push(lines.collect());
    }
    paragraphs.join("\n")
}

/// Returns one line for checks that were skipped in the same members for the same reason.
fn describe_skipped(checks: &[&Skipped]) -> String {
    let codes = if checks.len() > MOST_CODES {
        count(checks.len(), "check")
    } else {
        Vec::from_iter(checks.iter().map(|skipped| skipped.code.name())).join(", ")
    };
    let label = painted(&format!("skipped[{codes}]"), Colour::Cyan);

    let Skipped { file, members, reason, .. } = checks[0];
    let mut place = show(render::place(file, members.first().map(String::as_str)));
    if members.len() > 1 {
        place += &format!(" and {}", count(members.len() - 1, "other member"));
    }
    format!("{label}: {place}: {reason}\n")
}

fn describe_finding(finding: &Finding) -> String {
    let (severity, colour) = if finding.severity == Severity::Error {
        ("error", Colour::Red)
    } else {
        ("warning", Colour::Yellow)
    };
    let label = painted(&format!("{severity}[{}]", finding.code.name()), colour);

    let mut lines = place_lines(finding);
    lines.extend(finding.details.iter().chain(&finding.advice).cloned());
    if let Some(fix) = &finding.fix {
        lines.push(format!("{}{fix}", painted("fix: ", Colour::Green)));
    }

    let mut text = format!("{label}: {}\n", finding.message);
    for line in lines {
        text += &format!("  {line}\n");
    }
    text
}

/// Returns a line for each place of a finding, unless its message or details already name the
/// places. A message names only a few places. The details of some findings list them all, with more
/// facts.
fn place_lines(finding: &Finding) -> Vec<String> {
    let mut names = Vec::new();
    for place in &finding.places {
        names.push(show(render::place(&place.file, place.member.as_deref())));
    }

    let are_in_message = names.iter().all(|name| finding.message.contains(name));
    let are_in_details = finding
        .details
        .first()
        .is_some_and(|detail| names.iter().any(|name| detail.contains(name)));
    if are_in_message || are_in_details {
        return Vec::new();
    }
    finding
        .places
        .iter()
        .zip(names)
        .map(|(place, name)| format!("{}: {name}", place.role))
        .collect()
}

fn summary(report: &Report) -> String {
    let mut findings = vec![
        count(report.count(Severity::Error), "error"),
        count(report.count(Severity::Warning), "warning"),
    ];
    if !report.allowed.is_empty() {
        findings.push(format!("{} allowed", report.allowed.len()));
    }

    let passed = report.checks.iter().filter(|check| check.outcome == "passed").count();
    let skipped = report.checks.iter().filter(|check| check.outcome == "skipped").count();
    format!(
        "fatsaw: {} in {}; {} passed, {skipped} skipped",
        findings.join(", "),
        count(report.images, "image"),
        count(passed, "check")
    )
}
