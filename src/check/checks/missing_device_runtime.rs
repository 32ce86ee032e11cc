//! Device code needs a library that comes with the compiler, and the link does not have it.

use std::collections::{BTreeMap, BTreeSet};

use crate::Kind;
use crate::check::command::line::DeviceLink;
use crate::check::model::device_runtimes::DeviceRuntime;
use crate::check::model::{Fact, Link, LinkInput, nvcc_links};
use crate::check::verdict::Verdict;
use crate::check::wording::{NEEDS, listed_symbols, subject};
use crate::check::{Code, Finding};
use crate::naming::NV_WRAPPER;

const CUDA_LIBRARY: &[u8] = b"cudadevrt";

/// What a link needs from one runtime.
#[derive(Default)]
struct DeviceRuntimeUse<'p> {
    names: BTreeSet<Vec<u8>>,
    users: BTreeSet<&'p LinkInput<'p>>,
}

pub(super) fn check(link: &Link<'_>) -> Verdict {
    let mut verdict = Verdict::relying_on(link, &[Fact::DeviceModules, Fact::HostSymbols]);
    for (runtime, need) in needs(link) {
        let is_in_log = need.names.iter().any(|name| is_missed_by_device_link(link, name));
        if is_in_log || is_left_out(link, runtime) {
            // Options that fatsaw does not follow can add bitcode, and LTO can remove its uses.
            let is_certain =
                is_in_log || (runtime == DeviceRuntime::Cuda && link.sees_all_inputs());
            verdict.add(finding(runtime, &need).error_if(is_certain));
        }
    }
    verdict.findings.extend(missing_from_host_link(link));
    verdict
}

fn needs<'p>(link: &Link<'p>) -> BTreeMap<DeviceRuntime, DeviceRuntimeUse<'p>> {
    let mut all: BTreeMap<DeviceRuntime, DeviceRuntimeUse<'_>> = BTreeMap::new();
    for (runtime, name, mut users) in link.modules().runtime_uses() {
        users.retain(|module| link.device_link_compiles(module));
        if !users.is_empty() {
            let need = all.entry(runtime).or_default();
            need.names.insert(name.to_vec());
            need.users.extend(users.iter().map(|module| module.part));
        }
    }
    all
}

/// Whether the log of a device link reports `name` as undefined. A host link's log does not count,
/// since host libraries define many of the same names.
fn is_missed_by_device_link(link: &Link<'_>, name: &[u8]) -> bool {
    link.log.is_of_device_link && link.log.calls_undefined(name)
}

/// Whether the command has a device link, and does not add `runtime` to it.
fn is_left_out(link: &Link<'_>, runtime: DeviceRuntime) -> bool {
    let line = link.line;
    match (runtime, link.command.device_link) {
        (DeviceRuntime::Cuda, Some(DeviceLink::Nvcc)) => {
            line.omits_device_runtime && !names_cuda_library(link)
        }
        // Clang links AMD's device libraries into HIP code at compile time, and never later.
        (DeviceRuntime::Amd, Some(DeviceLink::Hip)) => true,
        (DeviceRuntime::Amd | DeviceRuntime::OpenMp, Some(DeviceLink::Offload)) => {
            line.omits_device_runtime || (runtime == DeviceRuntime::Amd && has_only_hip_code(link))
        }
        _ => false,
    }
}

fn has_only_hip_code(link: &Link<'_>) -> bool {
    link.modules().all().iter().all(|module| module.image.kind == Kind::Hip)
}

fn names_cuda_library(link: &Link<'_>) -> bool {
    link.line.library_names.iter().any(|name| name == CUDA_LIBRARY)
}

fn finding(runtime: DeviceRuntime, need: &DeviceRuntimeUse<'_>) -> Finding {
    let (library, advice) = match runtime {
        DeviceRuntime::Cuda => (
            "CUDA's device runtime",
            "Add -lcudadevrt to the device link and to the host link, or drop -cudadevrt none.",
        ),
        DeviceRuntime::Amd => (
            "AMD's device libraries",
            "Compile it again without -nogpulib. If clang does not find the libraries, name their \
             folder with --rocm-device-lib-path.",
        ),
        DeviceRuntime::OpenMp => (
            "OpenMP's device runtime",
            "Compile and link without -nogpulib, with a clang that has the runtime for this GPU.",
        ),
    };
    let who = subject(&need.users, NEEDS);
    let names = Vec::from_iter(need.names.iter().map(Vec::as_slice));
    let message = format!(
        "{who} {} from {library}, which the device link does not have",
        listed_symbols(&names)
    );
    let finding = Finding::error(Code::MissingDeviceRuntime, message).about(names);
    finding.at("needs", need.users.iter().copied()).advise(advice)
}

/// Reports a host link that lacks libcudadevrt.a. `nvcc -dlink` adds that library implicitly, and
/// its output then needs the library's host code.
fn missing_from_host_link(link: &Link<'_>) -> Option<Finding> {
    let is_runtime_wrapper = |name: &&[u8]| {
        name.starts_with(NV_WRAPPER.as_bytes()) && nvcc_links::is_of_device_runtime(name)
    };
    let is_in_log = link.log.undefined_symbols().any(|name| is_runtime_wrapper(&name.as_bytes()));
    let is_host_link = link.command.device_link == Some(DeviceLink::Absent);
    if !is_in_log && (!is_host_link || names_cuda_library(link)) {
        return None;
    }

    let exported = link.shared_libraries.iter().flat_map(|library| library.definitions());
    let exported = BTreeSet::from_iter(exported.map(|it| &*it.name).filter(is_runtime_wrapper));
    let mut names = BTreeSet::new();
    let mut users = Vec::new();
    for &part in &link.scope.parts {
        for name in part.needs().filter(is_runtime_wrapper) {
            if link.scope.definitions_of(name).is_empty() && !exported.contains(name) {
                names.insert(name);
                users.push(part);
            }
        }
    }
    if names.is_empty() {
        return None;
    }

    let who = subject(&users, NEEDS);
    let message = format!(
        "{who} the host code of the libcudadevrt.a that it was linked with, which the host link \
         does not have"
    );
    let is_certain = is_in_log || (link.sees_all_inputs() && link.line.program.is_some());
    let finding = Finding::error(Code::MissingDeviceRuntime, message).error_if(is_certain);
    Some(finding.about(names).at("needs", users).advise(
        "Add -lcudadevrt after the device link's object, from the toolkit that made that object.",
    ))
}
