//! A container or an image cannot be read.

use crate::check::model::images::ImageState;
use crate::check::model::{Fact, Link, Model};
use crate::check::verdict::Verdict;
use crate::check::{Code, Finding};
use crate::inventory::registration::FatBinaryRoute;
use crate::text::count;

pub(super) fn check(model: &Model<'_>) -> Verdict {
    let mut verdict = Verdict::default();
    for part in model.parts {
        if let Some(damage) = &part.damage {
            let finding = Finding::error(Code::DamagedContainer, damage.to_string());
            verdict.add(finding.at("holds", [part]));
        }
    }
    for link in &model.links {
        verdict.examine_link(link, &[Fact::Containers]);
        verdict.findings.extend(damaged_images(link));
        verdict.findings.extend(broken_wrappers(link));
    }
    verdict
}

fn damaged_images(link: &Link<'_>) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (set, facts) in link.scope.image_sets.iter().zip(link.image_facts()) {
        for image in &facts.images {
            if let ImageState::Damaged(error) = &image.state {
                let message = format!("{}: {error}", image.name(set));
                let finding = Finding::error(Code::DamagedContainer, message);
                findings.push(finding.at("holds", [set.part]));
            }
        }
    }
    findings
}

fn broken_wrappers(link: &Link<'_>) -> Vec<Finding> {
    let mut findings = Vec::new();
    for &part in &link.scope.parts {
        let registrars = part.code.registrars.iter();
        let broken = registrars.filter(|it| matches!(it.route, FatBinaryRoute::Broken)).count();
        if broken > 0 {
            let wrappers = count(broken, "wrapper");
            let message = format!(
                "{part} has {wrappers} for the runtime whose address field points to no fat binary"
            );
            findings.push(Finding::error(Code::DamagedContainer, message).at("holds", [part]));
        }
    }
    findings
}
