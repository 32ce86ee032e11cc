//! The kpack archives of a library have code for only some of its wrappers.

use std::collections::{BTreeMap, BTreeSet};

use crate::check::model::Model;
use crate::check::request::CheckRequest;
use crate::check::verdict::Verdict;
use crate::check::wording::listed;
use crate::check::{Code, Finding};
use crate::package::{FileCode, KpackSupply};
use crate::text::{show, show_path};

pub(super) fn request(model: &Model<'_>) -> CheckRequest {
    CheckRequest::implied_if(model.file_codes().any(|file| file.ties.kpack.is_some()))
}

pub(super) fn check(model: &Model<'_>) -> Verdict {
    let mut verdict = Verdict::default();
    for part in model.judged_parts() {
        verdict.examine(part, part.obstacle.filter(|_| !part.has_kpack_reference));
    }
    for file in model.file_codes() {
        let Some(supply) = &file.ties.kpack else { continue };
        if supply.images_by_index.values().all(Vec::is_empty) && !supply.is_among_inputs {
            verdict.note(format!(
                "{} has its device code in kpack archives, and none was found; the runtime looks \
                 in {}",
                show_path(&file.path),
                show(supply.reference.search_paths.join(", "))
            ));
        } else {
            verdict.findings.extend(findings(file, supply));
        }
    }
    verdict
}

/// Reports the wrappers that lack code for some GPU. The findings are only warnings, since a source
/// file may have been compiled for only some GPUs.
fn findings(file: &FileCode, supply: &KpackSupply) -> Vec<Finding> {
    let images = supply.images_by_index.values().flatten();
    let targets = BTreeSet::from_iter(images.map(|image| &image.target));
    let mut gpus_by_keys: BTreeMap<Vec<String>, Vec<String>> = BTreeMap::new();
    for gpu in &targets {
        gpus_by_keys.entry(supply.unserved_keys(gpu)).or_default().push(show(gpu.to_string()));
    }
    if targets.is_empty() {
        let keys = supply.images_by_index.keys().map(|&index| supply.key(index));
        gpus_by_keys.insert(keys.collect(), vec!["any GPU".to_owned()]);
    }
    gpus_by_keys.remove(&Vec::new());

    let finding = |(keys, gpus): (Vec<String>, Vec<String>)| {
        let message = format!(
            "no kpack archive of {} has {} for {}, so those kernels cannot be launched there",
            show_path(&file.path),
            listed(keys.iter().map(show)),
            listed(gpus)
        );
        let advice = "Take the library and its archives from one build.";
        Finding::warning(Code::IncompleteKpack, message).in_file(&file.path).advise(advice)
    };
    gpus_by_keys.into_iter().map(finding).collect()
}
