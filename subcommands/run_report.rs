//! What `run` prints about the links of its command.

use fatsaw::run::{FinishedLink, LinkComparison, LinkStats, RunReport};
use fatsaw::text::count;

use crate::piece_text;

pub fn summary(report: &RunReport, has_succeeded: bool) -> String {
    let mut passed = Vec::from_iter(
        report.declined.iter().map(|(reason, links)| format!("{links} with {reason}")),
    );
    if report.failed > 0 {
        passed.push(format!("{} with a failure of the pieces", report.failed));
    }
    let own_links = report.linked.len() + report.compared.len() + report.refused;
    if own_links == 0 && passed.is_empty() {
        return format!("fatsaw: found no device link; {}", why_none(report, has_succeeded));
    }

    let mut line = format!("fatsaw: {}", own_work(report));
    if report.refused > 0 {
        line += &format!("; {} ended by an error in a piece", count(report.refused, "link"));
    }
    if report.host_links > 0 {
        passed.push(count(report.host_links, "host link"));
    }
    if !passed.is_empty() {
        line += &format!("; passed through: {}", passed.join(", "));
    }
    line
}

fn why_none(report: &RunReport, has_succeeded: bool) -> &'static str {
    if !has_succeeded {
        "the command failed before any device link started"
    } else if report.host_links > 0 {
        "the code that was linked is probably not built for an AMD GPU with -fgpu-rdc or OpenMP"
    } else {
        "the build was up to date, has no rdc or OpenMP code for an AMD GPU, or picks its own lld \
         with COMPILER_PATH or -B"
    }
}

fn own_work(report: &RunReport) -> String {
    if !report.compared.is_empty() {
        let worse: usize = report.compared.iter().map(|it| it.worse.len()).sum();
        let kernels = count(report.compared.iter().map(|it| it.kernels).sum(), "kernel");
        let links = count(report.compared.len(), "device link");
        let missing: usize = report.compared.iter().map(|it| it.missing.len()).sum();
        let missing = if missing > 0 {
            format!(", {} missing", count(missing, "symbol"))
        } else {
            String::new()
        };
        return format!("{links} compared, {worse} of {kernels} worse in pieces{missing}");
    }

    let (faster, uncut): (Vec<_>, Vec<_>) = report.linked.iter().partition(|it| it.is_faster());
    let mut text = format!("{} made faster", count(faster.len(), "device link"));
    if !faster.is_empty() {
        let total = LinkStats {
            pieces: faster.iter().map(|link: &&LinkStats| link.pieces).sum(),
            cached: faster.iter().map(|link| link.cached).sum(),
            seconds: faster.iter().map(|link| link.seconds).sum(),
        };
        text += &format!(" ({}, {:.2} s)", cache_hits(&total), total.seconds);
    }
    if !uncut.is_empty() {
        text += &format!(
            "; {} done in one piece (too small to cut, or see --timings)",
            count(uncut.len(), "link")
        );
    }
    text
}

fn cache_hits(stats: &LinkStats) -> String {
    format!("{} of {} from the cache", stats.cached, count(stats.pieces, "piece"))
}

pub fn comparison(comparison: &LinkComparison) -> String {
    let LinkComparison { title, linker_seconds, in_pieces, worse, .. } = comparison;
    let mut lines = vec![format!(
        "{title}: {linker_seconds:.2} s by the linker, {:.2} s in pieces ({}); {} of {} worse",
        in_pieces.seconds,
        cache_hits(in_pieces),
        worse.len(),
        count(comparison.kernels, "kernel"),
    )];
    if in_pieces.cached > 0 {
        lines.push("  add --cache-dir= to time the pieces without the cache".to_owned());
    }
    if comparison.better_modes > 0 {
        lines.push(format!(
            "  {} left generic mode only in pieces",
            count(comparison.better_modes, "kernel")
        ));
    }
    for kernel in worse {
        let increases = kernel.increases.iter();
        let increases =
            increases.map(|it| format!("{} {} -> {}", it.resource, it.by_linker, it.in_pieces));
        lines.push(format!("  {}: {}", Vec::from_iter(increases).join(", "), kernel.name));
    }
    lines.extend(comparison.missing.iter().map(|name| format!("  missing in pieces: {name}")));
    lines.join("\n")
}

pub fn timings(
    FinishedLink { stats, details, .. }: &FinishedLink,
    phases: &[(String, f64)],
) -> String {
    let mut lines =
        vec![format!("{}: {:.2} s, {}", details.title, stats.seconds, cache_hits(stats))];
    lines.extend(phases.iter().map(|(phase, seconds)| format!("{seconds:9.3} s  {phase}")));
    for (seconds, piece) in &details.slowest {
        let kernels = count(piece.kernels, "kernel");
        lines.push(format!(
            "{seconds:9.3} s  a piece of {kernels}, about {} instructions",
            piece.instructions
        ));
        let description = piece_text::kernels(piece).into_iter().chain(piece_text::joins(piece));
        lines.extend(description.map(|line| format!("{:15}{line}", "")));
    }
    lines.join("\n")
}
