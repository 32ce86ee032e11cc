//! `host-lto`: objects whose host code was compiled with `-flto`.
//!
//! Link-time optimisation joins the assembly of all objects, and nvcc gives the fatbin the same
//! label in each. Also, nvlink does not look for device code inside a host compiler's intermediate
//! code.

use std::collections::HashSet;

use super::common::waiting;
use crate::check::command::line::{DeviceLink, Linker};
use crate::check::model::{Fact, Link, LinkInput};
use crate::check::verdict::Verdict;
use crate::check::wording::{IS, subject};
use crate::check::{Code, Finding};
use crate::format::bitcode;
use crate::inventory::nvcc_lto::{FATBIN_LABEL, NvccLto};
use crate::naming::Role;

const ADVICE: &str = "Compile the CUDA sources without host LTO: give nvcc -Xcompiler -fno-lto \
                      after any -flto. The other sources can keep it.";

pub(super) fn check(link: &Link<'_>) -> Verdict {
    let mut verdict = Verdict::relying_on(link, &[Fact::HostSymbols]);
    verdict.findings.extend(label_defined_twice(link));
    verdict.findings.extend(hidden_from_nvlink(link));
    verdict.findings.extend(hidden_from_clang(link));
    verdict
}

fn label_defined_twice(link: &Link<'_>) -> Option<Finding> {
    let logged = link.log.errors_of(Code::HostLto);
    let is_logged = !logged.is_empty();

    let mut parts = link.scope.parts.clone();
    parts.retain(|part| is_merged(part, is_logged || may_use_gcc_plugin(link)));
    if parts.len() < 2 {
        return None;
    }

    let objects = subject(&parts, IS);
    let message = format!(
        "{objects} from nvcc, with host code compiled with -flto. Each calls its fatbin \
         {FATBIN_LABEL}, so a link with LTO defines that name twice"
    );
    // An unknown compiler may link the machine code of fat LTO objects, and then nothing clashes.
    let certain = parts.iter().filter(|part| part.nvcc_lto != Some(NvccLto::GccFat));
    let finding = Finding::error(Code::HostLto, message).error_if(is_logged || certain.count() > 1);
    Some(finding.about([FATBIN_LABEL]).at("defines", parts).quoting(logged).advise(ADVICE))
}

/// Whether the link may run GCC's LTO plugin. GCC optimises fat LTO objects at link time even if
/// the link has no `-flto`.
fn may_use_gcc_plugin(link: &Link<'_>) -> bool {
    let line = link.line;
    line.wants_lto != Some(false) && !line.is_clang && line.linker != Some(Linker::Lld)
}

/// Whether LTO puts the assembly of the fatbin in `part` into one file with that of other objects.
fn is_merged(part: &LinkInput<'_>, uses_gcc_plugin: bool) -> bool {
    match part.nvcc_lto {
        Some(NvccLto::GccSlim) => true,
        Some(NvccLto::GccFat) => uses_gcc_plugin,
        Some(NvccLto::Clang) => !is_thin(part),
        None => false,
    }
}

/// Whether `part` is ThinLTO bitcode, whose modules are compiled separately.
fn is_thin(part: &LinkInput<'_>) -> bool {
    let module = bitcode::BitcodeFile::parse(part.member.data).and_then(|file| file.outline());
    module.is_ok_and(|module| module.is_thin)
}

/// Reports the objects whose device code nvlink cannot see because of host LTO. nvlink succeeds
/// without them, and its output lacks their registration functions.
fn hidden_from_nvlink(link: &Link<'_>) -> Option<Finding> {
    let mut needs = Vec::new();
    for &part in &link.scope.parts {
        if matches!(part.nvcc_lto, Some(NvccLto::GccSlim | NvccLto::Clang)) {
            let stubs = part.needs().filter(|name| Role::of(name) == Some(Role::Registration));
            needs.extend(stubs.map(|name| (part, name)));
        }
    }
    if needs.is_empty() {
        return None;
    }
    let definitions = link.offered.iter().flat_map(|part| part.definitions());
    let defined: HashSet<&[u8]> = definitions.map(|symbol| &*symbol.name).collect();
    needs.retain(|(_, name)| !defined.contains(name));
    if needs.is_empty() {
        return None;
    }

    let (parts, names): (Vec<_>, Vec<_>) = needs.into_iter().unzip();
    let message = format!(
        "{} from nvcc, with relocatable device code inside host code compiled with -flto. nvlink \
         does not find it there, so no device link can serve it",
        subject(&parts, IS)
    );
    Some(Finding::error(Code::HostLto, message).about(names).at("needs", parts).advise(ADVICE))
}

/// Reports the objects whose handles stay undefined because their host code is bitcode. Clang's old
/// driver looks for undefined handles only in machine code.
fn hidden_from_clang(link: &Link<'_>) -> Option<Finding> {
    let mut objects = link.rdc_objects();
    objects.retain(|object| {
        let is_missed = |handle: &&[u8]| link.log.calls_undefined(handle);
        object.part.has_bitcode_host() && waiting::handles(&[object]).iter().any(is_missed)
    });
    if objects.is_empty() || link.command.device_link != Some(DeviceLink::Hip) {
        return None;
    }
    let message = format!(
        "{} compiled with -flto. Clang's device link does not look into host bitcode for the fat \
         binary handles that it must define",
        subject(waiting::parts(&objects), IS)
    );
    let finding = Finding::error(Code::HostLto, message).about(waiting::handles(&objects));
    let finding =
        finding.advise("Compile the HIP sources with -fno-lto. The other sources can keep -flto.");
    Some(waiting::left_out(finding, &objects))
}
