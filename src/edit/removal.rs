//! The report of `prune --remove-files`: how much was removed, and which files for the dropped GPUs
//! remain.

use std::collections::BTreeSet;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use regex::bytes::Regex;

use super::report::EditReport;
use crate::Target;
use crate::text::{count, show, show_path};

const MOST_FILES_NAMED: usize = 10;

/// The files that were removed from one folder or wheel.
#[derive(Default)]
pub(super) struct Removal {
    files: Vec<PathBuf>,
    bytes: u64,
    processors: BTreeSet<String>,
}

impl Removal {
    pub fn add(&mut self, path: &Path, bytes: usize, processors: BTreeSet<String>) {
        self.files.push(path.to_owned());
        self.bytes += bytes as u64;
        self.processors.extend(processors);
    }

    /// Returns the report for `package`. `remaining` names all files that stay in the package. Only
    /// the report of a dry run has a plan.
    pub fn report<'n>(
        self,
        package: &Path,
        remaining: impl Iterator<Item = &'n Path>,
        kept: &[Target],
        is_dry_run: bool,
    ) -> EditReport {
        let mut report = EditReport { changed: self.files.len(), ..EditReport::default() };
        if self.files.is_empty() {
            return report;
        }
        report.notes.push(format!(
            "{}: {} of {} bytes {} left out, with code for {}",
            show_path(package),
            count(self.files.len(), "file"),
            self.bytes,
            if self.files.len() == 1 { "is" } else { "are" },
            self.processors.iter().map(show).join(", ")
        ));

        let dropped = naming_any(self.processors.iter().map(String::as_str));
        let kept = naming_any(kept.iter().map(Target::processor));
        let mut left = Vec::from_iter(remaining);
        left.retain(|name| {
            let name = name.as_os_str().as_bytes();
            dropped.is_match(name) && !kept.is_match(name)
        });
        if !left.is_empty() {
            let mut names = left.iter().take(MOST_FILES_NAMED).map(show_path).join("\n  ");
            if left.len() > MOST_FILES_NAMED {
                names += &format!(
                    "\n  and {} more, which --dry-run lists",
                    left.len() - MOST_FILES_NAMED
                );
            }
            report.warnings.push(format!(
                "{}: fatsaw leaves {} with a dropped GPU in the name, since it cannot tell whether \
                 a kept GPU needs such a file:\n  {names}",
                show_path(package),
                count(left.len(), "file")
            ));
        }
        if is_dry_run {
            let lines = self.files.iter().map(|path| format!("{}: remove", show_path(path)));
            let others =
                left.iter().map(|name| format!("{}: leave", show_path(package.join(name))));
            report.plan.extend(lines.chain(others));
        }
        report
    }
}

/// Returns a regex for file names that mention one of `processors`. File names also spell `sm_90`
/// as `Sm90`. `gfx90` must not match in `gfx90a`, nor `sm_10` in `sm_100`.
fn naming_any<'p>(processors: impl Iterator<Item = &'p str>) -> Regex {
    let mut patterns = processors.map(|name| {
        let (end, name) = match name.strip_prefix("sm_") {
            Some(number) => {
                ("[^0-9]", format!("sm_?{}", regex::escape(number.trim_end_matches(['a', 'f']))))
            }
            None => ("[^0-9a-f]", regex::escape(name)),
        };
        format!("{name}(?:{end}|$)")
    });
    let never = || Regex::new("$^a").expect("the pattern is constant");
    Regex::new(&format!("(?i-u){}", patterns.join("|"))).unwrap_or_else(|_| never())
}
