//! Runs the table of checks on a model, and makes the report from their verdicts.

use std::collections::{BTreeMap, HashSet};

use super::checks::table::{CheckRow, Occasion, Probe, ROWS};
use super::model::runtime_needs::loaded_images;
use super::model::{LinkInput, Model};
use super::request::CheckRequest;
use super::verdict::Verdict;
use super::wording::listed;
use super::{
    Check, Code, Finding, OldestRuntime, Report, Severity, Skipped, effects, logged_errors,
    relink_fix,
};
use crate::Error;
use crate::runtime::RuntimeNeed;
use crate::text::{show, show_path};

/// The reason that is reported for an input which a check neither examined nor skipped.
const NOT_EXAMINED: &str = "the check did not examine it";
const MOST_QUOTED: usize = 10;

pub(super) fn judge(model: &Model<'_>, notes: Vec<String>) -> Report {
    let mut report = Report { notes, images: model.image_count(), ..Report::default() };
    report.unreadable = model.unreadable.to_vec();

    if !model.is_one_link {
        report.oldest_runtimes = oldest_runtimes(model);
    }

    // Run each check by itself.
    let mut findings = Vec::new();
    let mut notes_by_code = BTreeMap::new();
    for row in rows_to_run(model) {
        let mut verdict = run(row, model);
        if gate_of(row, model).is_some() && !model.is_one_link {
            leave_kpack_code_to_archives(&mut verdict, model);
        }
        let skipped = what_was_skipped(row.code, &verdict, model);
        findings.extend(verdict.findings);
        findings.extend(unchecked_request(row, &skipped, model));
        report.skipped.extend(skipped);
        notes_by_code.insert(row.code, verdict.notes);
    }
    let codes_run = HashSet::from_iter(notes_by_code.keys().copied());
    report.notes.extend(notes_by_code.into_values().flatten());
    findings.sort_by_key(|finding| finding.code);
    report.skipped.sort_by_key(|skipped| skipped.code);

    // Keep the causes, and account for whatever else the log complains of.
    let (mut findings, hidden) = effects::hide(findings, &model.options.allowed);
    let failed_link = model.links.first().filter(|link| link.log.has_failed());
    let unexplained = failed_link.map(|it| logged_errors::account_for(it, &mut findings, &hidden));
    findings.sort_by_key(|finding| finding.code);

    (report.allowed, report.findings) =
        findings.into_iter().partition(|finding| model.options.allowed.contains(&finding.code));
    relink_fix::add(model, &mut report.findings);
    report.checks = outcomes(model, &report, &codes_run, &hidden);
    if model.options.deny_skipped {
        report.deny_skipped_checks(&model.options.allowed);
    }
    if let Some(unexplained) = unexplained {
        account_for_failed_link(&unexplained, &mut report);
    }
    report
}

fn oldest_runtimes(model: &Model<'_>) -> Vec<OldestRuntime> {
    OldestRuntime::among(loaded_images(model).into_iter().filter_map(|loaded| {
        let RuntimeNeed { runtime, cause, .. } = loaded.need.ok()??.clone();
        Some(OldestRuntime { runtime, file: model.json_name(loaded.set.part.file), cause })
    }))
}

/// Returns the flag with which the user has asked for this check.
fn gate_of(row: &CheckRow, model: &Model<'_>) -> Option<&'static str> {
    let Occasion::OnRequest(request) = row.occasion else { return None };
    if let CheckRequest::Made(flag) = request(model) { Some(flag) } else { None }
}

/// Counts the inputs whose code is in kpack archives as examined. A gate judges that code in the
/// archives, and [`unchecked_request`] demands that the archives are among the inputs.
fn leave_kpack_code_to_archives(verdict: &mut Verdict, model: &Model<'_>) {
    let moved = verdict.skipped.extract_if(.., |skip| {
        let part = &model.parts[skip.part.0];
        part.has_kpack_reference && part.obstacle == Some(skip.reason)
    });
    verdict.examined.extend(moved.map(|skip| skip.part));
}

fn rows_to_run(model: &Model<'_>) -> Vec<&'static CheckRow> {
    let mut rows = Vec::from_iter(ROWS.iter().filter(|row| match row.occasion {
        Occasion::Always => true,
        Occasion::Explain => model.is_one_link,
        Occasion::OnRequest(request) => request(model) != CheckRequest::Absent,
    }));
    if let Some(seed) = model.options.shuffle_seed {
        fastrand::Rng::with_seed(seed).shuffle(&mut rows);
    }
    rows
}

fn run(row: &CheckRow, model: &Model<'_>) -> Verdict {
    match row.probe {
        Probe::Whole(check) => check(model),
        Probe::EachLink(check) => {
            let mut all = Verdict::default();
            for link in &model.links {
                let mut verdict = check(link);
                for finding in &mut verdict.findings {
                    finding.relations.link = Some(link.id);
                }
                all.merge(verdict);
            }
            all
        }
    }
}

/// Lists what the check skipped, and every judged input that the check does not claim to have
/// examined.
fn what_was_skipped(code: Code, verdict: &Verdict, model: &Model<'_>) -> Vec<Skipped> {
    let mut is_accounted_for = vec![false; model.parts.len()];
    for id in &verdict.examined {
        is_accounted_for[id.0] = true;
    }

    let mut by_file: BTreeMap<_, Vec<&LinkInput<'_>>> = BTreeMap::new();
    for skip in &verdict.skipped {
        is_accounted_for[skip.part.0] = true;
        let part = &model.parts[skip.part.0];
        let members = by_file.entry((part.file, skip.reason)).or_default();
        if !skip.is_of_whole_file {
            members.push(part);
        }
    }
    for part in model.judged_parts().filter(|part| !is_accounted_for[part.id.0]) {
        by_file.entry((part.file, NOT_EXAMINED)).or_default().push(part);
    }

    let mut all = Vec::new();
    for ((file, reason), mut parts) in by_file {
        parts.sort_unstable();
        parts.dedup();
        let members = parts.iter().filter_map(|part| part.member.json_names().1).collect();
        all.push(Skipped { code, file: model.json_name(file), members, reason });
    }
    all
}

/// Returns an error for whatever a gate could not check, since a gate's exit status 0 must mean
/// that everything was checked.
fn unchecked_request(row: &CheckRow, skipped: &[Skipped], model: &Model<'_>) -> Vec<Finding> {
    let Some(flag) = gate_of(row, model) else { return Vec::new() };

    let mut files_by_reason: BTreeMap<&str, Vec<&Skipped>> = BTreeMap::new();
    for skip in skipped {
        files_by_reason.entry(skip.reason).or_default().push(skip);
    }
    let mut findings = Vec::new();
    for (reason, skips) in files_by_reason {
        let files = listed(skips.iter().map(|skip| show(&skip.file)));
        let message = format!("{flag} could not be checked for {files}: {reason}");
        let mut finding = Finding::error(row.code, message);
        finding.places.extend(skips.iter().flat_map(|skip| skip.places()));
        findings.push(finding);
    }
    // `missing-target` is exempt, since it reads the kpack archives wherever they are found.
    for file in model.file_codes().filter(|_| row.code != Code::MissingTarget) {
        if file.ties.kpack.as_ref().is_some_and(|supply| !supply.is_among_inputs) {
            let message = format!(
                "{flag} could not be checked for {}: its kpack archives are not among the inputs",
                show_path(&file.path)
            );
            findings.push(Finding::error(row.code, message).in_file(&file.path));
        }
    }
    let selection = &model.options.selection;
    for code in model.packages.iter().filter(|code| code.has_no_device_code(selection)) {
        let path = show_path(&code.package.path);
        let limits = code.limits_in_words(selection);
        let message = format!("{flag} fails for {path}: it has no device code{limits}");
        findings.push(Finding::error(row.code, message));
    }
    if model.is_incomplete {
        let message = format!("{flag} could not be checked for the inputs that are left out");
        findings.push(Finding::error(row.code, message));
    }
    findings
}

fn outcomes(
    model: &Model<'_>,
    report: &Report,
    codes_run: &HashSet<Code>,
    hidden: &[Finding],
) -> Vec<Check> {
    let sees_all_inputs = !model.is_incomplete && model.unreadable.is_empty();
    let mut checks = Vec::new();
    for &code in Code::ALL {
        let has_code = |finding: &Finding| finding.code == code;
        let mut findings = report.findings.iter().filter(|finding| has_code(finding));
        let outcome = if findings.clone().any(|finding| finding.severity == Severity::Error) {
            "failed"
        } else if findings.next().is_some() {
            "warned"
        } else if report.allowed.iter().any(has_code) {
            "allowed"
        } else if !codes_run.contains(&code) {
            continue;
        } else if !sees_all_inputs
            || hidden.iter().any(has_code)
            || report.skipped.iter().any(|skipped| skipped.code == code)
        {
            "skipped"
        } else {
            "passed"
        };
        checks.push(Check { code, outcome });
    }
    checks
}

/// Reports the lines of the log that no finding explains. The log of a failed link must never lead
/// to exit status 0.
fn account_for_failed_link(unexplained: &logged_errors::Unexplained<'_>, report: &mut Report) {
    let lines = unexplained.lines.iter().take(MOST_QUOTED);
    if !unexplained.has_explained_any {
        let mut quoted: String = lines.flat_map(|line| ["\n  ", line]).collect();
        if unexplained.lines.len() > MOST_QUOTED {
            quoted += &format!("\n  and {} more", unexplained.lines.len() - MOST_QUOTED);
        }
        report.unreadable.push(Error::new(format_args!(
            "the link failed with an error that fatsaw cannot explain:{quoted}"
        )));
    } else if report.count(Severity::Error) == 0 {
        let message = "the link failed, and every finding that explains the failure is allowed";
        report.unreadable.push(Error::new(message));
    } else {
        let notes = lines.map(|line| format!("fatsaw cannot explain this line of the log: {line}"));
        report.notes.extend(notes);
    }
}
