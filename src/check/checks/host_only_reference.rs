//! If only host code names a kernel or device variable, clang still lists it in the device code, in
//! `__clang_gpu_used_external`. The device link then fails if no rdc object defines the symbol,
//! even if that host code is never used.

use super::common::undefined_on_device;
use crate::check::model::modules::Undefined;
use crate::check::model::{Fact, Link};
use crate::check::near_miss::{CodeSide, Miss, Tracing};
use crate::check::verdict::Verdict;
use crate::check::wording::listed;
use crate::check::{Code, Finding};
use crate::text::{demangle, show};

pub(super) fn check(link: &Link<'_>) -> Verdict {
    let mut verdict = Verdict::relying_on(link, &[Fact::DeviceModules]);
    if !link.command.links_device_code || link.line.collects_device_sections {
        return verdict;
    }
    for missing in undefined_on_device::find(link).iter().filter(|it| it.users.is_empty()) {
        verdict.add(finding(link, missing));
    }
    verdict
}

fn finding(link: &Link<'_>, missing: &Undefined<'_, '_>) -> Finding {
    let name = missing.name;
    let tracing = Tracing::of_undefined(link, &show(name), CodeSide::Device);
    let home = tracing
        .nearest()
        .filter(|it| matches!(it.0, Miss::Sealed | Miss::WithoutRdc))
        .map(|it| it.1);
    let users = Vec::from_iter(missing.host_users.iter().map(|module| module.part));
    let whereabouts = match home {
        Some(home) => format!("It is in {home}, whose device code is linked already"),
        None => "No device code defines it".to_owned(),
    };
    let message = format!(
        "the host code of {} names the kernel or device variable {}, and clang's device link \
         demands a definition although no device code uses it. {whereabouts}",
        listed(&users),
        demangle(name)
    );
    let sees_all_device_code = link.modules().gaps().is_empty() && !link.line.is_incomplete;
    let finding = Finding::error(Code::HostOnlyReference, message)
        .error_if(sees_all_device_code || link.log.calls_undefined(name))
        .about([name])
        .at("needs", users.clone())
        .at("defines", home);

    if home.is_none() {
        return finding.advise(
            "Define or instantiate it in a file that is compiled with -fgpu-rdc, or remove the \
             host code that names it.",
        );
    }
    finding.cured_by_relinking(users).advise(
        "With clang's old driver, `-Xoffload-linker --gc-sections` on the link drops such \
         references.",
    )
}
