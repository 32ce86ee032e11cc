//! The arguments and the report that all editing verbs share.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use clap::Args;
use fatsaw::text::show_path;
use fatsaw::{Destination, Edit, EditOptions, EditReport, Error, Renames, Result, Selection};

use crate::render;
use crate::status::Status;

#[derive(Args)]
#[command(next_help_heading = "Output")]
pub struct EditArguments {
    /// Write the result of the one input to FILE, or to standard output for -
    #[arg(short, long, value_name = "FILE", group = "destination")]
    pub output: Option<PathBuf>,
    /// Write the results into DIR, under the base names of their inputs
    #[arg(long, value_name = "DIR", group = "destination")]
    out_dir: Option<PathBuf>,
    /// Replace the inputs, once all results are ready
    #[arg(long, group = "destination")]
    pub in_place: bool,
    /// With --in-place, replace the files that a thin archive names, instead of making it an
    /// ordinary archive
    #[arg(long, requires = "in_place", conflicts_with_all = ["output", "out_dir"])]
    write_through: bool,
    /// Print the plan and write nothing
    #[arg(long)]
    dry_run: bool,
    /// Accept a name, pattern or selection that matches nothing in the inputs
    #[arg(long)]
    allow_missing: bool,
}

impl EditArguments {
    pub fn run(self, files: &[PathBuf], edit: &Edit, selection: Selection) -> Result<Status> {
        let report = self.edit(files, edit, selection)?;
        if report.changed == 0 {
            render::note("nothing to change");
        }
        print(&report)
    }

    /// Returns the folder that the result of `input` goes into, if a destination is given.
    pub fn folder<'p>(&'p self, input: &'p Path) -> Option<&'p Path> {
        let file = self.output.as_deref().or(self.in_place.then_some(input));
        self.out_dir.as_deref().or(file.and_then(Path::parent))
    }

    /// Whether standard output carries a result or the plan.
    pub fn uses_stdout(&self) -> bool {
        self.dry_run || self.output.as_deref().is_some_and(fatsaw::is_standard_output)
    }

    pub fn edit(self, files: &[PathBuf], edit: &Edit, selection: Selection) -> Result<EditReport> {
        let mut options = EditOptions::default();
        options.selection = selection;
        options.allow_missing = self.allow_missing;
        if !self.dry_run {
            options.destination = Some(self.into_destination()?);
        }
        fatsaw::edit_paths(files, edit, &options)
    }

    fn into_destination(self) -> Result<Destination> {
        if let Some(file) = self.output {
            Ok(Destination::File(file))
        } else if let Some(folder) = self.out_dir {
            Ok(Destination::Folder(folder))
        } else if self.write_through {
            Ok(Destination::ThroughThinArchives)
        } else if self.in_place {
            Ok(Destination::InPlace)
        } else {
            Err(Error::new("say where the result goes: -o FILE, --out-dir DIR or --in-place"))
        }
    }
}

pub fn print(report: &EditReport) -> Result<Status> {
    for note in &report.notes {
        render::note(note);
    }
    for warning in &report.warnings {
        render::warning(warning);
    }
    render::print(report.plan.iter().map(|line| format!("{line}\n")).collect::<String>())?;

    for sizes in &report.sizes {
        print_sizes(&show_path(&sizes.path), sizes.before, sizes.after);
    }
    let on_disk = Vec::from_iter(report.sizes.iter().filter(|sizes| !sizes.is_in_wheel));
    if on_disk.len() > 1 {
        let before = on_disk.iter().map(|sizes| sizes.before).sum();
        let after = on_disk.iter().map(|sizes| sizes.after).sum();
        print_sizes("total", before, after);
    }
    Ok(Status::Fine)
}

fn print_sizes(name: &str, before: u64, after: u64) {
    let percent = 100.0 * after as f64 / before.max(1) as f64;
    render::say(format_args!("{name}: {before} bytes before, {after} after ({percent:.1}%)"));
}

/// The files and rules of `rename` and `redefine`.
#[derive(Args)]
pub struct RenameArguments {
    /// Objects and archives, and the renames as OLD=NEW
    #[arg(required = true, value_name = "FILE|OLD=NEW")]
    words: Vec<OsString>,
    /// Treat each OLD as a regular expression, and replace its first match with NEW; $1 in NEW
    /// stands for the first capture group
    #[arg(long)]
    regex: bool,
    /// Take more renames from FILE, one `OLD NEW` on each line; # starts a comment
    #[arg(long, value_name = "FILE")]
    map: Vec<PathBuf>,
    /// Only the archive members and loose files whose names match
    #[arg(long, value_name = "REGEX")]
    member: Option<String>,
}

impl RenameArguments {
    pub fn resolve(self, has_other_rules: bool) -> Result<(Vec<PathBuf>, Renames, Selection)> {
        let (rules, files): (Vec<_>, Vec<_>) =
            self.words.into_iter().partition(|word| is_rule(word));
        if files.is_empty() {
            return Err(Error::new("give at least one file"));
        }
        if rules.is_empty() && self.map.is_empty() && !has_other_rules {
            return Err(Error::new("give at least one rename, as OLD=NEW"));
        }

        let mut renames = Renames::default();
        for rule in &rules {
            if !self.regex {
                renames.add_pair(rule.as_bytes())?;
            } else if let Some(pattern) = rule.to_str() {
                renames.add_pattern(pattern)?;
            } else {
                let pattern = show_path(rule);
                return Err(Error::new(format_args!("the pattern {pattern} is not UTF-8")));
            }
        }
        for path in &self.map {
            renames.add_map(path)?;
        }

        let selection = Selection::new(Vec::new(), Vec::new(), self.member.as_deref(), None)?;
        Ok((files.into_iter().map(PathBuf::from).collect(), renames, selection))
    }
}

/// Whether `word` is a rename rule: it has `=` in it, and is neither a URI nor an existing file.
fn is_rule(word: &OsStr) -> bool {
    let bytes = word.as_bytes();
    bytes.contains(&b'=') && !bytes.starts_with(b"file://") && !Path::new(word).exists()
}
