//! Code needs a newer driver or ROCm than the one that is required.

use std::collections::BTreeMap;

use crate::check::model::runtime_needs::{LoadedImage, loaded_images};
use crate::check::model::{Fact, Model};
use crate::check::request::CheckRequest;
use crate::check::verdict::Verdict;
use crate::check::wording::{HAS, listed, subject};
use crate::check::{Code, Finding};
use crate::runtime::RuntimeNeed;
use crate::target::Vendor;
use crate::{Image, Runtime};

pub(super) fn request(model: &Model<'_>) -> CheckRequest {
    CheckRequest::made_if(!model.options.required_runtimes.is_empty(), "--require-runtime")
}

pub(super) fn check(model: &Model<'_>) -> Verdict {
    let mut verdict = Verdict::default();
    for link in &model.links {
        verdict.examine_link(link, &[Fact::Containers]);
    }

    let loaded = loaded_images(model);
    for &runtime in &model.options.required_runtimes {
        let mut unmet: BTreeMap<&RuntimeNeed, Vec<&LoadedImage<'_, '_>>> = BTreeMap::new();
        for loaded in loaded.iter().filter(|it| is_for(runtime, it.image)) {
            match loaded.need {
                Ok(Some(need)) if need.runtime > runtime => {
                    unmet.entry(need).or_default().push(loaded)
                }
                Ok(_) => {}
                Err(obstacle) => verdict.skip(loaded.set.part, obstacle),
            }
        }
        verdict.findings.extend(unmet.iter().map(|(need, loaded)| finding(runtime, need, loaded)));

        if !model.is_packaged_file && !has_code_for(runtime, model) {
            let message = format!("no input has device code for {runtime} to load");
            verdict.add(Finding::error(Code::NewerRuntime, message));
        }
    }
    verdict
}

fn is_for(runtime: Runtime, image: &Image) -> bool {
    Vendor::of(&image.triple, &image.target) == runtime.vendor()
}

fn has_code_for(runtime: Runtime, model: &Model<'_>) -> bool {
    let own = model.parts.iter().flat_map(|part| part.all_images());
    let mut images = own.chain(model.file_codes().flat_map(|file| &file.images));
    images.any(|image| is_for(runtime, image) && model.options.selection.has_image(image))
}

fn finding(runtime: Runtime, need: &RuntimeNeed, loaded: &[&LoadedImage<'_, '_>]) -> Finding {
    let parts = Vec::from_iter(loaded.iter().map(|it| it.set.part));
    let message = format!(
        "{} {} for {}, which needs {} or later, and so does not load on {runtime}",
        subject(&parts, HAS),
        need.cause,
        listed(loaded.iter().map(|it| it.image.target_name())),
        need.runtime.in_words(),
    );
    Finding::error(Code::NewerRuntime, message).at("holds", parts).advise(need.remedy)
}
