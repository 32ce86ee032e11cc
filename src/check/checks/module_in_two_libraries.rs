//! One object is in the device links of two shared libraries, or of a library and the program.
//!
//! nvcc's device link counts the calls from its objects' constructors, and registers its image on
//! the last call that it expects. If the loader sends a call to another library, one device link
//! never reaches its count, and the other reaches its count too early.
//!
//! Clang's old driver exports a name for the fat binary of each object. If that name resolves to
//! another library's fat binary, the constructor registers the wrong fat binary for all objects of
//! its own library.

use std::collections::{BTreeMap, BTreeSet};

use crate::check::finding::FindingCause;
use crate::check::model::Model;
use crate::check::model::nvcc_modules::{device_linked_ids, registration_function};
use crate::check::model::process::{LoadedFile, Process};
use crate::check::verdict::Verdict;
use crate::check::wording::listed;
use crate::check::{Code, Finding};
use crate::naming::{HIP_FAT_BINARY, NV_WRAPPER, Role};
use crate::text::show;

const CODE: Code = Code::ModuleInTwoLibraries;

pub(super) fn check(model: &Model<'_>) -> Verdict {
    let process = Process::of(model);
    let mut verdict = Verdict::of_process(model, &process.gaps);
    check_nvcc_modules(&process, &mut verdict);
    check_hip_fat_binaries(&process, &mut verdict);
    verdict
}

/// A program or library with the modules of its device links.
#[derive(Clone, Copy)]
struct FileWithModules<'a, 'p> {
    unit: &'a LoadedFile<'a, 'p>,
    /// Each module's id, and whether this file has its object too.
    modules: &'a BTreeMap<&'p [u8], bool>,
}

/// What goes wrong in the orders in which the loader may search two files.
#[derive(Default)]
struct LoadOutcome<'p> {
    /// The modules whose constructors do not call each device link exactly once.
    miscounted: BTreeSet<&'p [u8]>,
    /// The files that lose kernels for certain.
    losers: Vec<String>,
}

fn check_nvcc_modules(process: &Process<'_, '_>, verdict: &mut Verdict) {
    let modules = Vec::from_iter(process.units.iter().map(|unit| device_linked_ids(unit.link)));
    let ids = modules.iter().map(|modules| modules.keys().copied());
    for (pair, shared) in process.pairs_sharing(ids) {
        let [a, b] =
            pair.map(|id| FileWithModules { unit: process.unit(id), modules: &modules[id.0] });
        let mut outcome = LoadOutcome::default();
        for (first, second) in [(a, b), (b, a)] {
            if first.unit.may_precede(second.unit) {
                outcome.add(first, second, &shared);
            }
        }
        if outcome.miscounted.is_empty() {
            continue;
        }

        // Hidden symbols avoid the fault only if both files have their own copy of the object.
        let has_copies = shared.iter().all(|id| a.modules[id] && b.modules[id]);
        match a.unit.doubt_about_exports() {
            Some(reason) if has_copies => verdict.skip_link(a.unit.link, reason),
            _ => {
                let is_certain = !outcome.losers.is_empty() && process.loads_both(a.unit, b.unit);
                verdict.add(nvcc_finding(a.unit, b.unit, &outcome).error_if(is_certain));
            }
        }
    }
}

impl<'p> LoadOutcome<'p> {
    /// Adds the outcome of each constructor's call when the loader searches `first` before
    /// `second`.
    fn add(
        &mut self,
        first: FileWithModules<'_, 'p>,
        second: FileWithModules<'_, 'p>,
        shared: &[&'p [u8]],
    ) {
        let mut miscounted_by_first = Vec::new();
        let mut missed_by_second = Vec::new();
        for &id in shared {
            let function = registration_function(id);
            let [in_first, in_second] = [first, second].map(|side| side.modules[id]);
            let is_diverted = in_second && first.unit.preempts(second.unit, &function);
            // An object that neither file has is in a third file, and calls the first definition.
            let first_gets_own_call = in_first || !in_second;
            if first_gets_own_call == is_diverted {
                miscounted_by_first.push(id);
            }
            if !in_second || is_diverted {
                missed_by_second.push(id);
            }
        }

        for (side, ids) in [(second, missed_by_second), (first, miscounted_by_first)] {
            if !ids.is_empty() && side.modules.len() > ids.len() {
                self.losers.push(side.unit.to_string());
            }
            self.miscounted.extend(ids);
        }
    }
}

fn nvcc_finding(
    a: &LoadedFile<'_, '_>,
    b: &LoadedFile<'_, '_>,
    outcome: &LoadOutcome<'_>,
) -> Finding {
    let ids = &outcome.miscounted;
    let effect = if outcome.losers.is_empty() {
        "one of the two never registers its image, and its kernels work only if the other has them"
            .to_owned()
    } else {
        format!("kernels of {} are never registered", listed(&outcome.losers))
    };
    let message = format!(
        "the device links of {a} and {b} both have the nvcc module {}. A device link registers \
         its image when it has counted one call from each of its modules, and the loader sends \
         these calls to the file that it searches first. So {effect}",
        listed(ids.iter().map(show))
    );

    let functions = Vec::from_iter(ids.iter().map(|id| registration_function(id)));
    let parts = [a.parts_with(&functions), b.parts_with(&functions)].concat();
    Finding::error(CODE, message)
        .about(&functions)
        .at("registers", parts)
        .advise(
            "Put each object into one device link only. If both files need its device code, link \
             the object into both, and hide its symbols in each with a version script.",
        )
        .effect_of(FindingCause::Code(Code::HiddenHandle))
}

fn check_hip_fat_binaries(process: &Process<'_, '_>, verdict: &mut Verdict) {
    let names = process.units.iter().map(|unit| {
        unit.exports.symbols.keys().map(|name| &**name).filter(|name| is_hip_fat_binary(name))
    });
    for (pair, mut shared) in process.pairs_sharing(names) {
        let [a, b] = pair.map(|id| process.unit(id));
        shared.retain(|name| a.may_share(b, name));
        if shared.is_empty() {
            continue;
        }
        match a.doubt_about_exports() {
            Some(reason) => verdict.skip_link(a.link, reason),
            None => verdict.add(hip_finding(a, b, &shared)),
        }
    }
}

fn is_hip_fat_binary(name: &[u8]) -> bool {
    Role::of(name) == Some(Role::FatBinary) && !name.starts_with(NV_WRAPPER.as_bytes())
}

/// Reports fat binary names that both files export. This is only a warning, since only the first
/// constructor of a library registers a fat binary.
fn hip_finding(a: &LoadedFile<'_, '_>, b: &LoadedFile<'_, '_>, names: &[&[u8]]) -> Finding {
    let message = format!(
        "{a} and {b} both export {}, so one object is in the device links of both. If its \
         constructor is the first to run in the file that the loader searches second, that file \
         registers all its kernels with the other's fat binary",
        listed(names.iter().map(show))
    );
    let advice = format!(
        "Put each object into one device link only, or hide {}* in both with a version script.",
        HIP_FAT_BINARY
    );
    Finding::warning(CODE, message)
        .about(names)
        .at("registers", [a.parts_with(names), b.parts_with(names)].concat())
        .advise(advice)
        .effect_of(FindingCause::Code(Code::HiddenHandle))
}
