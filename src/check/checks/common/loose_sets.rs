//! Whether the required GPUs find code among the files of a package that are each for one GPU.

use std::collections::BTreeSet;

use crate::check::model::Model;
use crate::check::wording::listed;
use crate::check::{Code, Finding, Place};
use crate::text::{show, show_path};
use crate::{Image, Target};

pub fn missing_targets(model: &Model<'_>) -> Vec<Finding> {
    let mut findings = Vec::new();
    let required = BTreeSet::from_iter(&model.options.required_targets);
    for code in model.packages {
        let path = &code.package.path;
        for (set, images) in code.loose_sets() {
            for gpu in &required {
                let modes = gpu.unserved_modes(&images);
                if !modes.is_empty() {
                    findings.push(finding(gpu, &modes, &set.label(path), &images));
                }
            }
        }
        if code.has_only_compiler_libraries() {
            let message = format!(
                "no GPU can load anything from {}, which has only bitcode for a compiler",
                show_path(path)
            );
            findings.push(Finding::error(Code::MissingTarget, message));
        }
    }
    findings
}

fn finding(gpu: &Target, modes: &[Target], label: &str, images: &[&Image]) -> Finding {
    let targets = BTreeSet::from_iter(images.iter().map(|image| image.target_name()));
    let message = format!(
        "{} can load nothing from {label}, which have code for {}",
        listed(modes.iter().map(|mode| show(mode.to_string()))),
        Vec::from_iter(targets).join(", ")
    );
    let mut finding = Finding::error(Code::MissingTarget, message);
    // A library may have thousands of such files, so one stands for all.
    let place = |image: &&Image| Place { file: image.file.clone(), member: None, role: "holds" };
    finding.places.extend(images.first().map(place));
    finding.advise(format!("Compile these for {} too.", show(gpu.to_string())))
}
