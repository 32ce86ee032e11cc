//! What each stand-in tells the `fatsaw run` above it: one line of JSON for each link.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::toolchain::folders_in;

/// The log of each enclosing run, the innermost first.
pub(super) const LOGS: &str = "FATSAW_RUN_LOGS";

/// What became of one link.
#[derive(Debug, Serialize, Deserialize)]
pub enum Outcome {
    /// fatsaw did the device link.
    Linked {
        /// How many pieces it had.
        pieces: usize,
        /// How many of them came from the cache.
        cached: usize,
        /// Its wall time.
        seconds: f64,
    },
    /// The real linker did a device link, for this reason.
    PassedThrough(String),
    /// It was no AMDGPU link.
    HostLink,
}

/// The sum of all links of a run.
#[derive(Debug, Default)]
pub struct Report {
    /// How many device links fatsaw did.
    pub linked: usize,
    /// How many pieces they had.
    pub pieces: usize,
    /// How many of those came from the cache.
    pub cached: usize,
    /// The sum of their wall times.
    pub seconds: f64,
    /// How many device links passed through for each reason.
    pub passed_through: BTreeMap<String, usize>,
    /// How many other links passed through.
    pub host_links: usize,
}

impl Outcome {
    /// A log that is gone or full must not fail a link.
    pub(super) fn record(&self) {
        let Ok(line) = serde_json::to_string(self) else { return };
        for log in folders_in(LOGS).unwrap_or_default() {
            // One write in append mode does not mix with those of other links.
            let opened = std::fs::File::options().append(true).open(log);
            let _ = opened.and_then(|mut log| log.write_all(format!("{line}\n").as_bytes()));
        }
    }
}

impl Report {
    pub(super) fn read(log: &Path) -> Self {
        let mut report = Self::default();
        for line in std::fs::read_to_string(log).unwrap_or_default().lines() {
            match serde_json::from_str(line) {
                Ok(Outcome::Linked { pieces, cached, seconds }) => {
                    report.linked += 1;
                    report.pieces += pieces;
                    report.cached += cached;
                    report.seconds += seconds;
                }
                Ok(Outcome::PassedThrough(reason)) => {
                    *report.passed_through.entry(reason).or_default() += 1
                }
                Ok(Outcome::HostLink) => report.host_links += 1,
                Err(_) => {}
            }
        }
        report
    }
}
