//! What each stand-in tells the `fatsaw run` above it: one line of JSON for each link.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::compare::LinkComparison;
use super::outcome::{Decline, LinkStats};
use crate::toolchain::folders_in;

/// The variable that lists the log of each enclosing run, the innermost first.
pub(super) const LOGS: &str = "FATSAW_RUN_LOGS";

/// What became of one link.
#[derive(Debug, Serialize, Deserialize)]
pub enum LogEntry {
    /// fatsaw did the device link.
    Linked(LinkStats),
    /// The device link was done both ways.
    Compared(LinkComparison),
    /// The real linker did the device link.
    Declined(Decline),
    /// The real linker did the device link, after the pieces had failed.
    Failed,
    /// lld refused a piece, which ended the link.
    Refused,
    /// What `--timings` prints of a device link.
    Timings(String),
    /// The link was not for an AMD GPU.
    HostLink,
}

/// The sum of all links of a run.
#[derive(Debug, Default)]
pub struct RunReport {
    /// The device links that fatsaw did.
    pub linked: Vec<LinkStats>,
    /// The device links that were done both ways.
    pub compared: Vec<LinkComparison>,
    /// How many device links passed through for each reason.
    pub declined: BTreeMap<Decline, usize>,
    /// How many device links passed through after their pieces had failed.
    pub failed: usize,
    /// How many device links lld refused in a piece.
    pub refused: usize,
    /// What `--timings` prints of each device link.
    pub timings: Vec<String>,
    /// How many other links passed through.
    pub host_links: usize,
}

impl LogEntry {
    /// Appends the entry to the log of each enclosing run, and returns whether any log took it. A
    /// log that is gone or full must not fail a link.
    pub fn record(&self) -> bool {
        let Ok(line) = serde_json::to_string(self) else { return false };
        let mut is_recorded = false;
        for log in folders_in(LOGS).unwrap_or_default() {
            // One write in append mode does not interleave with the writes of other links.
            let opened = std::fs::File::options().append(true).open(log);
            let written = opened.and_then(|mut log| log.write_all(format!("{line}\n").as_bytes()));
            is_recorded |= written.is_ok();
        }
        is_recorded
    }
}

impl RunReport {
    pub(super) fn read(log: &Path) -> Self {
        let mut report = Self::default();
        let lines = std::fs::read_to_string(log).unwrap_or_default();
        for entry in lines.lines().flat_map(serde_json::from_str) {
            match entry {
                LogEntry::Linked(stats) => report.linked.push(stats),
                LogEntry::Compared(comparison) => report.compared.push(comparison),
                LogEntry::Declined(decline) => *report.declined.entry(decline).or_default() += 1,
                LogEntry::Failed => report.failed += 1,
                LogEntry::Refused => report.refused += 1,
                LogEntry::Timings(text) => report.timings.push(text),
                LogEntry::HostLink => report.host_links += 1,
            }
        }
        report
    }
}
