//! Checks that the required GPUs find code where no single file can tell: in a set of files that
//! are each for one GPU, in kpack archives, and in the device link of another library.

use std::collections::{BTreeMap, BTreeSet};

use crate::check::model::Model;
use crate::check::wording::listed;
use crate::check::{Code, Finding, Place};
use crate::package::{FileCode, LooseSet};
use crate::text::{show, show_path};
use crate::{Image, Target};

pub fn missing_targets(model: &Model<'_>) -> Vec<Finding> {
    let mut findings = Vec::new();
    let required = BTreeSet::from_iter(&model.options.required_targets);
    if required.is_empty() {
        return findings;
    }

    let mut sets = Vec::new();
    let mut in_kpack: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for code in model.packages {
        let path = &code.package.path;
        for (set, images) in code.loose_sets() {
            match set {
                LooseSet::Kpack(key) => in_kpack.entry(key).or_default().extend(images),
                _ => sets.push((set.label(path), images)),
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
    // Each device wheel is for one GPU, so the kpack archives of all inputs count together. Keys
    // that a library refers to are judged with that library instead, which is more exact.
    for supply in model.file_codes().flat_map(|file| &file.ties.kpack) {
        for &index in supply.images_by_index.keys() {
            in_kpack.remove(&supply.key(index));
        }
    }

    for gpu in &required {
        for (label, images) in &sets {
            let modes = gpu.unserved_modes(images);
            findings.extend((!modes.is_empty()).then(|| finding(gpu, &modes, label, images)));
        }
        findings.extend(unserved_in_archives(gpu, &in_kpack));
        findings.extend(model.file_codes().filter_map(|file| unserved_by_kpack(gpu, file)));
    }
    let unloadable = model.file_codes().filter(|file| file.ties.lacks_device_link);
    findings.extend(unloadable.map(without_device_link));
    findings
}

fn unserved_in_archives(gpu: &Target, by_key: &BTreeMap<String, Vec<&Image>>) -> Option<Finding> {
    let unserved = by_key.iter().filter(|(_, images)| !gpu.unserved_modes(images).is_empty());
    let images = Vec::from_iter(unserved.clone().flat_map(|(_, images)| images).copied());
    let label = format!("the kpack archives with {}", listed(unserved.map(|(key, _)| show(key))));
    (!images.is_empty()).then(|| finding(gpu, std::slice::from_ref(gpu), &label, &images))
}

fn unserved_by_kpack(gpu: &Target, file: &FileCode) -> Option<Finding> {
    let supply = file.ties.kpack.as_ref()?;
    let keys = supply.unserved_keys(gpu);
    if keys.is_empty() {
        return None;
    }
    let gpu = show(gpu.to_string());
    let message = format!(
        "{gpu} can load nothing for {} of {}, since no kpack archive has that code",
        listed(keys.iter().map(show)),
        show_path(&file.path)
    );
    let places =
        format!("The runtime looks in {}.", show(supply.reference.search_paths.join(", ")));
    let advice =
        format!("Add the archives for {gpu}. For a wheel, name its device wheels beside it.");
    let finding = Finding::error(Code::MissingTarget, message).with_details([places]);
    Some(finding.in_file(&file.path).advise(advice))
}

fn without_device_link(file: &FileCode) -> Finding {
    let message = format!(
        "no GPU can load the relocatable code of {}, since no input has its device link",
        show_path(&file.path)
    );
    Finding::error(Code::MissingTarget, message).in_file(&file.path).advise(
        "The file cannot even be loaded. Link it with nvcc, or with the object of `nvcc -dlink`. \
         If another library has that object, name it too.",
    )
}

fn finding(gpu: &Target, modes: &[Target], label: &str, images: &[&Image]) -> Finding {
    let targets = BTreeSet::from_iter(images.iter().map(|image| image.target_name()));
    let message = format!(
        "{} can load nothing from {label}, which have code for {}",
        listed(modes.iter().map(|mode| show(mode.to_string()))),
        Vec::from_iter(targets).join(", ")
    );
    let mut finding = Finding::error(Code::MissingTarget, message);
    // A library may have thousands of per-GPU files, so the finding names only the first.
    let place = |image: &&Image| Place { file: image.file.clone(), member: None, role: "holds" };
    finding.places.extend(images.first().map(place));
    finding.advise(format!("Compile these for {} too.", show(gpu.to_string())))
}
