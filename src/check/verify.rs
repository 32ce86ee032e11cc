//! `verify`: the checks on files, whatever link they will go into.

use std::path::PathBuf;

use super::command::line::Line;
use super::command::log::Log;
use super::file_links::links_of;
use super::model::{self, LinkInput, Model};
use super::{OldestRuntime, Options, Report, engine, packaged};
use crate::error::bail;
use crate::package::{FileCode, Package, PackageForm, find_supplies};
use crate::text::show_path;
use crate::{Error, Input, Inventory, Result, output};

/// Checks objects, archives, shared libraries, executables and bare containers, and the folders and
/// wheels that hold such files.
///
/// Each file of a folder or wheel is judged alone, and passed over if it has no device code.
pub fn verify(paths: &[PathBuf], options: &Options) -> Result<Report> {
    let mut inputs = Vec::new();
    let mut packages = Vec::new();
    let mut unreadable = Vec::new();
    for path in output::distinct(paths) {
        match Package::open(path) {
            Ok(package) if package.form != PackageForm::File => packages.push(package),
            Ok(_) => match Input::open(path) {
                Ok(input) => inputs.push(input),
                Err(error) => unreadable.push(error),
            },
            Err(error) => unreadable.push(error),
        }
    }
    let mut report = verify_inputs(&inputs, &packages, unreadable, options)?;
    if options.required_runtimes.is_empty() {
        report.notes.extend(report.oldest_runtimes.iter().map(OldestRuntime::note));
    }
    Ok(report)
}

/// Checks inputs and packages that are already open. `unreadable` has the errors of the inputs that
/// could not be opened.
pub(super) fn verify_inputs(
    inputs: &[Input],
    packages: &[Package],
    mut unreadable: Vec<Error>,
    options: &Options,
) -> Result<Report> {
    let saved_list = model::SavedList::read(options)?;
    let (mut packages, of_packaged_files) =
        packaged::judge_files(packages, options, saved_list.as_ref());
    let parts = model::read_parts(inputs, Inventory::for_reading, &mut unreadable);
    let mut own_files = Vec::from_iter(inputs.iter().map(|it| FileCode::of_argument(it.path())));
    for part in &parts {
        own_files[part.file.0].ties.add(&part.inventory);
    }
    let packaged_files = packages.iter_mut().flat_map(|package| &mut package.files);
    find_supplies(own_files.iter_mut().chain(packaged_files), &options.required_targets);

    let packaged_images = packages.iter().flat_map(|it| &it.files).flat_map(|file| &file.images);
    options
        .check_target_names(parts.iter().flat_map(LinkInput::all_images).chain(packaged_images))?;

    let line = Line::default();
    let log = Log::default();
    let model = Model {
        options,
        inputs,
        parts: &parts,
        links: links_of(&parts, unreadable.is_empty(), &line, &log, options),
        libraries: Vec::new(),
        packages: &packages,
        own_files: &own_files,
        is_in_loose_set: false,
        log: &log,
        saved_list: saved_list.as_ref(),
        unreadable: &unreadable,
        is_one_link: false,
        is_packaged_file: false,
        is_incomplete: false,
    };
    let selection = &options.selection;
    if model.own_files_lack_device_code()
        && packages.iter().all(|package| package.has_no_device_code(selection))
        && !selection.is_everything()
    {
        bail!("the selection matches no device code; `fatsaw list` shows what there is");
    }

    let mut report = Report::merged([engine::judge(&model, Vec::new()), of_packaged_files]);
    report.packages = packages.iter().map(|package| package.summary(selection)).collect();
    for code in packages.iter().filter(|code| code.has_no_device_code(selection)) {
        let path = show_path(&code.package.path);
        let limits = code.limits_in_words(selection);
        report.notes.push(format!(
            "{path} has no device code{limits}, so the checks that passed say nothing about it"
        ));
    }
    for unopened in packages.iter().flat_map(|code| &code.package.unopened) {
        report.skip_all_checks(&unopened.file, "fatsaw does not open it");
    }
    if options.deny_skipped {
        report.deny_skipped_checks(&options.allowed);
    }
    Ok(report)
}
