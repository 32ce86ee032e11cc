//! The arguments and the output that `verify` and `explain` share.

use std::fmt::Write;
use std::io;
use std::path::PathBuf;

use clap::Args;
use fatsaw::check::{Code, Finding, Options, Report, Severity, Skipped};
use fatsaw::text::{count, show};
use fatsaw::{Error, Result};

use crate::{Status, packages, render};

/// A line names this many skipped checks, and counts more.
const MOST_CODES: usize = 5;

#[derive(Args)]
#[command(next_help_heading = "Output")]
pub struct ReportArguments {
    /// Print one JSON object instead of text
    #[arg(long)]
    json: bool,
    /// Also write JUnit XML to FILE, with one test case for each check; - prints it instead of text
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Do not count the findings that have this code
    #[arg(long, value_name = "CODE", value_delimiter = ',')]
    allow: Vec<Code>,
    /// Exit with status 1 after a warning too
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
        if self.json {
            render::json(report)?;
        } else {
            report.notes.iter().for_each(render::note);
            if !self.prints_junit() {
                render::print(text(report))?;
            }
            report.packages.iter().for_each(packages::summarize);
            render::say(summary(report));
            if !report.denied.is_empty() {
                let codes = Vec::from_iter(report.denied.iter().map(|code| code.name()));
                render::say(format!("fatsaw: --deny-skipped fails on {}", codes.join(", ")));
            }
        }
        if let Some(path) = &self.junit {
            report.write_junit(path, &format!("fatsaw {verb}"), self.deny_warnings)?;
        }
        let has_failed = report.count(Severity::Error) > 0
            || (self.deny_warnings && !report.findings.is_empty())
            || !report.denied.is_empty();
        let status = if has_failed { Status::FoundErrors } else { Status::Fine };
        Ok(report.unreadable.iter().fold(status, |_, error| render::error(error)))
    }
}

fn painted(label: &str, colour: u8) -> String {
    if render::wants_colour(&io::stdout()) {
        format!("\x1b[1;{colour}m{label}\x1b[0m")
    } else {
        label.to_owned()
    }
}

fn text(report: &Report) -> String {
    let mut blocks: Vec<String> = report.findings.iter().map(block).collect();
    let mut skipped: Vec<&Skipped> = report.skipped.iter().collect();
    skipped.sort_by_key(|skipped| (&skipped.file, skipped.reason));
    let lines = skipped
        .chunk_by(|a, b| (&a.file, a.reason, &a.members) == (&b.file, b.reason, &b.members))
        .map(|same| {
            let codes: Vec<&str> = same.iter().map(|skipped| skipped.code.name()).collect();
            let codes = if codes.len() > MOST_CODES {
                count(codes.len(), "check")
            } else {
                codes.join(", ")
            };
            let Skipped { file, members, reason, .. } = same[0];
            let others = if members.len() > 1 {
                format!(" and {}", count(members.len() - 1, "other member"))
            } else {
                String::new()
            };
            let place = show(render::place(file, members.first().map(String::as_str)));
            format!("{}: {place}{others}: {reason}\n", painted(&format!("skipped[{codes}]"), 36))
        });
    blocks.extend(Some(lines.collect::<String>()).filter(|lines| !lines.is_empty()));
    blocks.join("\n")
}

fn block(finding: &Finding) -> String {
    let (severity, colour) =
        if finding.severity == Severity::Error { ("error", 31) } else { ("warning", 33) };
    let mut text = format!(
        "{}: {}\n",
        painted(&format!("{severity}[{}]", finding.code.name()), colour),
        finding.message
    );
    let mut line = |label: &str, content: &str| _ = writeln!(text, "  {label}{content}");
    // The message names only a few. The details of some findings list them all, with more facts.
    let places = finding
        .places
        .iter()
        .map(|place| (place.role, show(render::place(&place.file, place.member.as_deref()))));
    let is_listed =
        |place: &String| finding.details.iter().take(1).any(|detail| detail.contains(place));
    if places.clone().any(|(_, place)| !finding.message.contains(&place))
        && !places.clone().any(|(_, place)| is_listed(&place))
    {
        places.for_each(|(role, place)| line(&format!("{role}: "), &place));
    }
    finding.details.iter().chain(&finding.advice).for_each(|content| line("", content));
    finding.fix.iter().for_each(|fix| line(&painted("fix: ", 32), fix));
    text
}

fn summary(report: &Report) -> String {
    let outcomes = |outcome| report.checks.iter().filter(|check| check.outcome == outcome).count();
    let mut parts = vec![
        count(report.count(Severity::Error), "error"),
        count(report.count(Severity::Warning), "warning"),
    ];
    parts.extend((!report.allowed.is_empty()).then(|| format!("{} allowed", report.allowed.len())));
    format!(
        "fatsaw: {} in {}; {} passed, {} skipped",
        parts.join(", "),
        count(report.images, "image"),
        count(outcomes("passed"), "check"),
        outcomes("skipped")
    )
}
