//! Edits folders and wheels. Their files are edited one at a time, so that memory does not grow
//! with their number, and each result waits on disk until all results can be put in place together.

use std::collections::HashSet;
use std::fs::{File, Metadata};
use std::io::Read;
use std::path::{Path, PathBuf};

use super::destination::{self, Destination, OutputFile};
use super::job::EditJob;
use super::options::EditOptions;
use super::removal::Removal;
use super::report::{EditReport, Resized, with_warnings};
use super::stepwise::Stepwise;
use crate::error::{Within, bail};
use crate::format::bytes::Rope;
use crate::format::elf::abi;
use crate::format::{Magic, windows};
use crate::interrupt::mappings;
use crate::output::{self, OutputBody, Staged};
use crate::package::new_folder::{Goal, NewFolder};
use crate::package::new_wheel::NewWheel;
use crate::package::work::{self, PathArgument, WorkItem};
use crate::package::{FileOrigin, PackagedFile};
use crate::progress::Progress;
use crate::text::show_path;
use crate::{Input, Inventory, Result, Unsupported};

/// The state of one edit, as it goes from file to file.
struct PackageEdit<'r, E: Stepwise> {
    edit: &'r E,
    options: &'r EditOptions,
    findings: E::Findings,
    has_selected_member: bool,
    report: EditReport,
    /// The warnings about device code that the edit does not reach.
    passed_over: Vec<String>,
    /// The files that another argument has a symbolic link to. These files are never removed.
    link_targets: HashSet<PathBuf>,
    progress: Progress,
    staged: Vec<Staged>,
    /// The path of each edited file, with its metadata from before the file was read.
    sources: Vec<(PathBuf, Metadata)>,
}

pub(super) fn edit<E: Stepwise>(
    paths: &[PathBuf],
    edit: &E,
    options: &EditOptions,
) -> Result<EditReport> {
    let paths = distinct_arguments(paths, options.destination.as_ref())?;
    let mut arguments = Vec::new();
    let mut passed_over = Vec::new();
    for path in paths {
        arguments.push(work::find(path, &mut passed_over)?);
    }

    let items = arguments.iter().flat_map(|argument| &argument.items);
    let files = Vec::from_iter(items.flat_map(|item| &item.files));
    let mut run = PackageEdit {
        edit,
        options,
        findings: E::Findings::default(),
        has_selected_member: false,
        report: EditReport::default(),
        passed_over,
        link_targets: arguments.iter().flat_map(|it| it.link_targets.clone()).collect(),
        progress: Progress::of_items("editing", files.len(), "files"),
        staged: Vec::new(),
        sources: Vec::new(),
    };

    let outcome = destination::with_folder(options.destination.as_ref(), || {
        let outcome = run.edit_all(&arguments, &files);
        // After a failure, a new folder can only be removed once the staged files in it are gone.
        run.staged.clear();
        outcome
    });
    with_warnings(outcome.map(|()| run.report), run.passed_over)
}

/// Drops the paths that another argument covers, and refuses a destination that cannot take all
/// results.
fn distinct_arguments<'p>(
    paths: &'p [PathBuf],
    destination: Option<&Destination>,
) -> Result<Vec<&'p PathBuf>> {
    let mut paths = Vec::from_iter(output::distinct(paths));
    match destination {
        Some(Destination::ThroughThinArchives) => {
            bail!("--write-through takes no folder or wheel; name the thin archives themselves")
        }
        None | Some(Destination::InPlace) => drop_covered_paths(&mut paths),
        Some(destination) => check_results_differ(&paths, destination)?,
    }
    Ok(paths)
}

/// Drops each path that repeats an earlier one, or that the walk of another path will reach.
fn drop_covered_paths(paths: &mut Vec<&PathBuf>) {
    let all: HashSet<PathBuf> = paths.iter().map(|path| real_path(path)).collect();
    let mut seen = HashSet::new();
    paths.retain(|path| {
        let real = real_path(path);
        let is_covered = real.ancestors().skip(1).any(|ancestor| all.contains(ancestor));
        (!is_covered || work::is_zip_that_walks_miss(&real)) && seen.insert(real)
    });
}

fn real_path(path: &Path) -> PathBuf {
    path.canonicalize().unwrap_or_else(|_| path.to_owned())
}

fn check_results_differ(paths: &[&PathBuf], destination: &Destination) -> Result<()> {
    destination.check_count(paths.len())?;
    let mut results = HashSet::new();
    for path in paths {
        let result = destination.path_for(path)?;
        if !results.insert(result.clone()) {
            bail!("two different results would be written to {}", show_path(result));
        }
    }
    Ok(())
}

impl<E: Stepwise> PackageEdit<'_, E> {
    fn edit_all(&mut self, arguments: &[PathArgument], files: &[&PackagedFile]) -> Result<()> {
        if E::NEEDS_SURVEY {
            self.survey(files)?;
        }
        for argument in arguments {
            if argument.is_folder {
                self.edit_folder(argument)?;
            } else {
                for item in &argument.items {
                    self.edit_named_item(item)?;
                }
            }
        }
        self.conclude()?;

        for (path, metadata_before) in &self.sources {
            mappings::check_same(path, metadata_before)?;
        }
        output::commit(&self.staged)
    }

    fn survey(&mut self, files: &[&PackagedFile]) -> Result<()> {
        for file in files.iter().filter(|file| !is_linked_file_in_wheel(file)) {
            let input = file.open()?;
            let job = EditJob::for_packaged_file(Some(&input), self.options)?;
            self.edit.survey(&job, &mut self.findings)?;
        }
        Ok(())
    }

    fn conclude(&mut self) -> Result<()> {
        let mut job = EditJob::for_packaged_file(None, self.options)?;
        if !self.has_selected_member {
            job.report_no_selected_member()?;
        }
        self.edit.conclude(&mut job, std::mem::take(&mut self.findings))?;
        self.report.append(job.report);
        Ok(())
    }

    fn edit_folder(&mut self, argument: &PathArgument) -> Result<()> {
        let copy;
        let goal = match &self.options.destination {
            None => Goal::DryRun,
            Some(Destination::InPlace) => Goal::InPlace,
            Some(destination) => {
                copy = destination.path_for(&argument.path)?;
                Goal::CopyAt(&copy)
            }
        };

        let mut folder = NewFolder::new(&argument.path, goal)?;
        let mut warnings = Vec::new();
        let mut removal = Removal::default();
        for item in &argument.items {
            let file = item.files.first().filter(|file| !file.is_in_wheel());
            if let Some(file) = file.filter(|_| self.edit.removes_files())
                && !self.link_targets.contains(&real_path(&item.path))
                && self.is_removed(file, &file.open()?, &mut removal)?
            {
                folder.remove(&item.name)?;
            } else {
                self.edit_item(item, |body| folder.replace(&item.name, body, &mut warnings))?;
            }
        }
        self.report_removal(removal, &argument.path, folder.remaining_files());
        self.staged.extend(folder.finish(&mut warnings)?);
        self.report.warnings.extend(warnings);
        Ok(())
    }

    /// Edits a file or wheel that is an argument itself, and not part of a folder.
    fn edit_named_item(&mut self, item: &WorkItem) -> Result<()> {
        let Some(destination) = &self.options.destination else {
            return self.edit_item(item, |_| Ok(()));
        };
        let output = OutputFile::for_result(&item.path, destination)?;
        if !destination.is_in_place() {
            output::check_writable(&destination.path_for(&item.path)?)?;
        }

        let mut staged = None;
        let mut warnings = Vec::from_iter(warning_on_wheel_name(&item.path, destination));
        self.edit_item(item, |body| {
            staged = Some(output.stage(body, &mut warnings)?);
            Ok(())
        })?;

        // A file that does not change is copied to its destination.
        if staged.is_none() && !destination.is_in_place() {
            let file = File::open(&item.path).within(|| show_path(&item.path))?;
            staged = Some(output.stage(OutputBody::File(&file), &mut warnings)?);
        }
        self.staged.extend(staged);
        self.report.warnings.extend(warnings);
        Ok(())
    }

    /// Edits `item`, and calls `write` with the new file or wheel if the item changes.
    fn edit_item(
        &mut self,
        item: &WorkItem,
        mut write: impl FnMut(OutputBody<'_>) -> Result<()>,
    ) -> Result<()> {
        let Some(first) = item.files.first() else { return Ok(()) };
        let metadata = item.path.metadata().within(|| show_path(&item.path))?;
        let before = metadata.len();
        self.sources.push((item.path.clone(), metadata));
        let FileOrigin::InWheel { wheel, .. } = &first.source else {
            return self
                .edit_file(first, &first.open()?, |contents| write(OutputBody::Bytes(contents)));
        };

        let sizes_so_far = self.report.sizes.len();
        let mut new_wheel = NewWheel::new(wheel)?;
        let mut removal = Removal::default();
        for file in &item.files {
            let FileOrigin::InWheel { entry, .. } = file.source else { continue };
            let input = file.open()?;
            if self.is_removed(file, &input, &mut removal)? {
                new_wheel.remove(entry);
            } else {
                self.edit_file(file, &input, |contents| new_wheel.replace(entry, contents))?;
            }
        }
        self.report_removal(removal, &item.path, new_wheel.remaining_files());

        let mut after = before;
        if let Some(file) = new_wheel.finish(&mut self.report.warnings)? {
            after = file.metadata().within(|| show_path(&item.path))?.len();
            write(OutputBody::File(&file))?;
        }
        if after > before {
            self.report.warnings.push(format!(
                "{} grows from {before} to {after} bytes; a wheel is a compressed file already",
                show_path(&item.path)
            ));
        }

        // The wheel's sizes are reported only if they differ, or if a file in the wheel has its
        // sizes reported.
        if self.report.sizes.len() > sizes_so_far || after != before {
            let path = item.path.clone();
            self.report.sizes.push(Resized { path, before, after, is_in_wheel: false });
        }
        Ok(())
    }

    /// Asks the edit whether `file` is to be left out, and if so records the file in `removal`.
    fn is_removed(
        &mut self,
        file: &PackagedFile,
        input: &Input,
        removal: &mut Removal,
    ) -> Result<bool> {
        let removed =
            self.edit.removes(file, input, &self.options.selection, &mut self.findings)?;
        let Some(processors) = removed else { return Ok(false) };
        removal.add(&file.path, input.data().len(), processors);
        self.has_selected_member = true;
        self.progress.advance(1);
        Ok(true)
    }

    fn report_removal<'n>(
        &mut self,
        removal: Removal,
        package: &Path,
        remaining: impl Iterator<Item = &'n Path>,
    ) {
        let is_dry_run = self.options.destination.is_none();
        self.report.append(removal.report(package, remaining, self.edit.kept_gpus(), is_dry_run));
    }

    fn edit_file(
        &mut self,
        file: &PackagedFile,
        input: &Input,
        write: impl FnOnce(&Rope<'_>) -> Result<()>,
    ) -> Result<()> {
        let mut unsupported = Unsupported::find([input], &self.options.selection);
        // When files may be removed, a library's kpack archives are handled like any other file, so
        // the library needs no warning.
        unsupported.retain(|it| !(it.names_archives() && self.edit.removes_files()));
        self.passed_over.extend(Unsupported::warnings(&unsupported));
        self.passed_over.extend(warning_on_windows_code(input));

        let mut job = EditJob::for_packaged_file(Some(input), self.options)?;
        self.has_selected_member |= job.has_selected_member();
        let has_images = self.edit.apply(&mut job, &mut self.findings)?;
        let (mut report, result) = job.into_result()?;
        if let Some(contents) = result {
            // If another process has cut the input short, that is the cause to report.
            let written = write(&contents);
            mappings::check_unchanged()?;
            written?;
        }

        // Leave unchanged files out of the report: a package with a file for each GPU has thousands
        // of them.
        if report.changed == 0 && (!has_images || self.edit.removes_files()) {
            report.sizes.clear();
        }
        for sizes in &mut report.sizes {
            sizes.is_in_wheel = file.is_in_wheel();
        }
        self.report.append(report);
        self.progress.advance(1);
        Ok(())
    }
}

fn warning_on_wheel_name(input: &Path, destination: &Destination) -> Option<String> {
    let Destination::File(result) = destination else { return None };
    // A wheel's name has the distribution, the version and three tags.
    let suits_pip = |path: &Path| {
        let name = show_path(path.file_name().unwrap_or_default());
        name.ends_with(".whl") && name.split('-').count() >= 5
    };
    let is_stream = output::is_standard_output(result) || (result.exists() && !result.is_file());
    (suits_pip(input) && !suits_pip(result) && !is_stream).then(|| {
        format!("pip will refuse the name {}; --out-dir keeps the wheel's name", show_path(result))
    })
}

fn warning_on_windows_code(input: &Input) -> Option<String> {
    let mut members = input.members().ok()?;
    members.retain(|member| windows::starts_windows_file(member.data));
    let may_have_code =
        |it| Inventory::for_reading(it).map_or(true, |it| it.images().next().is_some());
    let warning =
        || format!("{} stays as it is: fatsaw only reads Windows files", show_path(input.path()));
    members.iter().any(may_have_code).then(warning)
}

/// Whether `file` is an executable or a shared library in a wheel. Such a file takes part in no
/// device link, so the survey need not inflate it.
fn is_linked_file_in_wheel(file: &PackagedFile) -> bool {
    const E_TYPE_OFFSET: usize = 16;
    let FileOrigin::InWheel { wheel, entry } = &file.source else { return false };

    let mut archive = wheel.archive();
    let mut head = [0; E_TYPE_OFFSET + size_of::<u16>()];
    let is_read = archive.by_index(*entry).is_ok_and(|mut file| file.read_exact(&mut head).is_ok());
    let e_type = abi::FileType(u16::from_le_bytes([head[E_TYPE_OFFSET], head[E_TYPE_OFFSET + 1]]));
    is_read && Magic::of(&head) == Magic::Elf && matches!(e_type, abi::ET_DYN | abi::ET_EXEC)
}
