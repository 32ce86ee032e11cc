//! The checks on the files of folders and wheels. Each file is judged alone, and closed before the
//! requests about a whole package are answered.

use super::command::line::Line;
use super::command::log::Log;
use super::file_links::links_of;
use super::model::{self, LinkInput, Model, SavedList};
use super::{Options, Report, engine};
use crate::package::{self, Duty, FileCode, Package, PackageCode, PackagedFile};
use crate::{Inventory, Result};

/// Returns the device code of each package, and one report on all their files.
pub(super) fn judge_files<'p>(
    packages: &'p [Package],
    options: &Options,
    saved_list: Option<&SavedList<'_>>,
) -> (Vec<PackageCode<'p>>, Report) {
    let files = Vec::from_iter(packages.iter().flat_map(|package| &package.files));
    let judged = package::few_at_a_time("checking", &files, |file| {
        let mut code = FileCode::new(file);
        let report = judge_file(file, options, saved_list, &mut code)
            .unwrap_or_else(|error| Report { unreadable: vec![error], ..Report::default() });
        code.is_incomplete |= !report.unreadable.is_empty();
        (code, report)
    });

    let mut judged = judged.into_iter();
    let mut all_code = Vec::new();
    let mut reports = Vec::new();
    for package in packages {
        let (files, of_files): (_, Vec<_>) = judged.by_ref().take(package.files.len()).unzip();
        all_code.push(PackageCode { package, files });
        reports.push(Report { unreadable: package.errors.clone(), ..Report::default() });
        reports.extend(of_files);
    }
    (all_code, Report::merged(reports))
}

fn judge_file(
    file: &PackagedFile,
    options: &Options,
    saved_list: Option<&SavedList<'_>>,
    code: &mut FileCode,
) -> Result<Report> {
    let inputs = [file.open()?];
    if file.is_for_other_system(&inputs[0].members()?) {
        return Ok(Report::default());
    }
    let mut unreadable = Vec::new();
    let parts = model::read_parts(&inputs, Inventory::for_reading, &mut unreadable);
    if parts.iter().all(LinkInput::is_host_only) {
        return Ok(Report { unreadable, ..Report::default() });
    }
    for part in &parts {
        code.add_member(file, &part.inventory, &part.unlisted, &options.selection);
        code.is_incomplete |= part.unseen_code().is_some() && !part.has_kpack_reference;
    }

    let mut options = options.clone();
    options.separately = true;

    let line = Line::default();
    let log = Log::default();
    let model = Model {
        options: &options,
        inputs: &inputs,
        parts: &parts,
        links: links_of(&parts, unreadable.is_empty(), &line, &log, &options),
        libraries: Vec::new(),
        packages: &[],
        own_files: &[],
        is_in_loose_set: !matches!(code.duty, Duty::Alone) && !code.is_incomplete,
        log: &log,
        saved_list,
        unreadable: &unreadable,
        is_one_link: false,
        is_packaged_file: true,
        is_incomplete: false,
    };
    let mut report = engine::judge(&model, Vec::new());
    if file.is_in_wheel() {
        // No command can reach a file inside a wheel.
        for finding in report.findings.iter_mut().chain(&mut report.allowed) {
            finding.fix = None;
        }
    }
    Ok(report)
}
