//! Two files of a process export the host symbol of one kernel or device variable.
//!
//! A runtime identifies a kernel by the address of its handle or stub, and a variable by the
//! address of its host shadow. The loader gives both files the same address, so only one of the two
//! device copies is reached.

use std::collections::{BTreeMap, HashMap, HashSet};

use crate::check::finding::FindingCause;
use crate::check::model::Model;
use crate::check::model::process::{LoadedFile, LoadedFileId, Process, linked_file};
use crate::check::model::registered::{self, DeviceDefinition};
use crate::check::verdict::Verdict;
use crate::check::wording::listed_symbols;
use crate::check::{Code, Finding};

/// Why it matters which of two copies is used. The worst comes first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Difference {
    /// The copies have code for different targets. Each string lists the targets of one copy.
    Targets([String; 2]),
    Code,
    Variable,
    Unknown,
}

pub(super) fn check(model: &Model<'_>) -> Verdict {
    let process = Process::of(model);
    let mut verdict = Verdict::of_process(model, &process.gaps);

    // Narrow the symbols down before any image is read.
    let candidates = candidates(&process);
    let mut pairs = process.pairs_sharing(candidates.iter().map(|names| names.iter().copied()));
    let mut wanted = vec![HashSet::new(); process.units.len()];
    for (&[a, b], names) in &mut pairs {
        names.retain(|name| process.unit(a).may_share(process.unit(b), name));
        wanted[a.0].extend(names.iter().copied());
        wanted[b.0].extend(names.iter().copied());
    }

    let mut definitions = Vec::new();
    for (unit, names) in process.units.iter().zip(&wanted) {
        let found = registered::in_images(unit.link, names);
        verdict.skip_gaps(&found.gaps);
        definitions.push(found.by_name);
    }

    for (pair, names) in pairs {
        let differences = differences(pair, &names, &definitions);
        if differences.is_empty() {
            continue;
        }
        let [a, b] = pair.map(|id| process.unit(id));
        match a.doubt_about_exports() {
            Some(reason) => verdict.skip_link(a.link, reason),
            None => verdict.add(finding(a, b, &differences)),
        }
    }
    verdict
}

/// Returns, for each loaded file, the exported symbols that it may register and that another file
/// exports too.
fn candidates<'u>(process: &'u Process<'_, '_>) -> Vec<Vec<&'u [u8]>> {
    let mut exporter_counts: HashMap<&[u8], usize> = HashMap::new();
    for name in process.units.iter().flat_map(|unit| unit.exports.symbols.keys()) {
        *exporter_counts.entry(name).or_default() += 1;
    }

    let mut all = Vec::new();
    for unit in &process.units {
        let mut names = Vec::from_iter(unit.exports.symbols.keys().map(|name| &**name));
        names.retain(|name| exporter_counts[name] > 1);
        all.push(match linked_file(unit.link) {
            Some(part) => registered::among_strings(part, &names),
            None => names,
        });
    }
    all
}

fn differences<'n>(
    pair: [LoadedFileId; 2],
    names: &[&'n [u8]],
    definitions: &[BTreeMap<&[u8], DeviceDefinition>],
) -> BTreeMap<Difference, Vec<&'n [u8]>> {
    let mut differences: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for &name in names {
        if let [Some(a), Some(b)] = pair.map(|id| definitions[id.0].get(name))
            && let Some(difference) = difference(a, b)
        {
            differences.entry(difference).or_default().push(name);
        }
    }
    differences
}

/// Returns how two copies differ, or `None` if they are interchangeable.
fn difference(a: &DeviceDefinition, b: &DeviceDefinition) -> Option<Difference> {
    if !a.is_kernel || !b.is_kernel {
        return Some(Difference::Variable);
    }
    if a.targets != b.targets {
        let targets = [a, b].map(|it| Vec::from_iter(it.targets.iter().cloned()).join(", "));
        return Some(Difference::Targets(targets));
    }
    if a.copies.iter().chain(&b.copies).any(|(_, digest)| digest.is_none()) {
        return Some(Difference::Unknown);
    }
    if a.copies == b.copies { None } else { Some(Difference::Code) }
}

fn finding(
    a: &LoadedFile<'_, '_>,
    b: &LoadedFile<'_, '_>,
    differences: &BTreeMap<Difference, Vec<&[u8]>>,
) -> Finding {
    let names = Vec::from_iter(differences.values().flatten().copied());
    let message = format!(
        "{a} and {b} each have their own {}, and export the host symbols. The loader makes \
         both use one symbol, so the host code of both reaches the copy in only one of them",
        listed_symbols(&names)
    );

    let mut details = Vec::new();
    for (difference, names) in differences {
        let reason = match difference {
            Difference::Targets([of_a, of_b]) => {
                format!("{a} has code for {of_a}, and {b} for {of_b}")
            }
            Difference::Code => "the machine code or the launch bounds differ".to_owned(),
            Difference::Variable => {
                "the kernels of one file use a copy that no host code reads or writes".to_owned()
            }
            Difference::Unknown => "the copies may use functions or variables of their own \
                                    images, or are not machine code, so they may differ"
                .to_owned(),
        };
        details.push(format!("{}: {reason}", listed_symbols(names)));
    }

    Finding::warning(Code::InterposedKernel, message)
        .about(&names)
        .at("defines", [a.parts_with(&names), b.parts_with(&names)].concat())
        .with_details(details)
        .advise(
            "Make them static, or hide them in each library with a version script. Clang's \
             -fvisibility=hidden does not hide a kernel's handle. From CUDA 12.8 on, nvcc hides \
             them with --device-entity-has-hidden-visibility=true.",
        )
        .effect_of(FindingCause::Code(Code::ModuleInTwoLibraries))
}
