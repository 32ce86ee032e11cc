//! The summary that `list` and `verify` give of a folder or wheel.

use fatsaw::PackageSummary;
use fatsaw::text::{count, show};
use indicatif::HumanBytes;

use crate::render;

pub fn warn_of_unopened(package: &PackageSummary) {
    for unopened in &package.unopened {
        render::warning(unopened.warning());
    }
}

pub fn summarize(package: &PackageSummary) {
    let path = show(&package.path);
    if package.images == 0 && package.complete && package.gpus.is_empty() {
        let limit = if package.unopened.is_empty() { "" } else { " outside its unopened files" };
        return render::say(format_args!("{path}: no images{limit}"));
    }
    render::say(format_args!(
        "{path}: {} in {}, {} stored\n  {}",
        count(package.images, "image"),
        count(package.files, "file"),
        HumanBytes(package.stored_size),
        served_gpus(package)
    ));
}

fn served_gpus(package: &PackageSummary) -> String {
    if !package.complete {
        return "it may have more device code, so it is not known which GPUs are served".to_owned();
    }
    let mut ready = Vec::new();
    let mut compiled = Vec::new();
    for served in &package.gpus {
        let names = if served.needs_compiling { &mut compiled } else { &mut ready };
        names.push(served.gpu.to_string());
    }

    let mut lines = Vec::new();
    if !ready.is_empty() {
        lines.push(format!("GPUs that can run all of it: {}", ready.join(", ")));
    }
    if !compiled.is_empty() {
        lines.push(format!("GPUs for which the driver must compile code: {}", compiled.join(", ")));
    }
    if lines.is_empty() { "no GPU can run all of it".to_owned() } else { lines.join("\n  ") }
}
