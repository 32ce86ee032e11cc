//! The arguments and the report that all editing verbs share.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use clap::Args;
use fatsaw::text::show_path;
use fatsaw::{Destination, Edit, EditOptions, EditReport, Error, Renames, Result, Selection};

use crate::{Status, render};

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
    /// Accept an edit that names something which no input has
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

    /// The folder of the result of `input`, if results have a place.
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
        (options.selection, options.allow_missing) = (selection, self.allow_missing);
        options.destination = match (self.output, self.out_dir) {
            _ if self.dry_run => None,
            (Some(file), _) => Some(Destination::File(file)),
            (_, Some(folder)) => Some(Destination::Folder(folder)),
            _ if self.write_through => Some(Destination::ThroughThinArchives),
            _ if self.in_place => Some(Destination::InPlace),
            _ => {
                return Err(Error::new(
                    "say where the result goes: -o FILE, --out-dir DIR or --in-place",
                ));
            }
        };
        fatsaw::edit_paths(files, edit, &options)
    }
}

pub fn print(report: &EditReport) -> Result<Status> {
    report.notes.iter().for_each(render::note);
    report.warnings.iter().for_each(render::warning);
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
    /// Take each OLD as a regular expression, whose first match NEW replaces; $1 is its first group
    #[arg(long)]
    regex: bool,
    /// Take more renames from FILE, one `OLD NEW` on each line; # starts a comment
    #[arg(long, value_name = "FILE")]
    map: Vec<PathBuf>,
    /// Only the archive members, and the loose files, whose names match
    #[arg(long, value_name = "REGEX")]
    member: Option<String>,
}

impl RenameArguments {
    /// A word with `=` in it is a rule, unless there is such a file.
    pub fn resolve(self, has_other_rules: bool) -> Result<(Vec<PathBuf>, Renames, Selection)> {
        let is_rule = |word: &OsString| {
            word.as_bytes().contains(&b'=')
                && !word.as_bytes().starts_with(b"file://")
                && !Path::new(word).exists()
        };
        let (rules, files): (Vec<_>, Vec<_>) = self.words.into_iter().partition(is_rule);
        if files.is_empty() {
            return Err(Error::new("give at least one file"));
        }
        if rules.is_empty() && self.map.is_empty() && !has_other_rules {
            return Err(Error::new("give at least one rename, as OLD=NEW"));
        }
        let mut renames = Renames::default();
        for rule in &rules {
            match (self.regex, rule.to_str()) {
                (false, _) => renames.add_pair(rule.as_bytes())?,
                (true, Some(rule)) => renames.add_pattern(rule)?,
                (true, None) => {
                    return Err(Error::new(format_args!(
                        "the pattern {} is not UTF-8",
                        show_path(rule)
                    )));
                }
            }
        }
        self.map.iter().try_for_each(|path| renames.add_map(path))?;
        let selection = Selection::new(Vec::new(), Vec::new(), self.member.as_deref(), None)?;
        Ok((files.into_iter().map(PathBuf::from).collect(), renames, selection))
    }
}
