//! `mixed-code-object-versions`: device bitcode that one link must merge, and cannot.
//!
//! LLVM refuses to merge modules that disagree in certain module flags, of which the code object
//! version is the one that changes with the compiler's release.

use std::collections::BTreeMap;

use crate::check::command::line::DeviceLink;
use crate::check::model::modules::UnlinkedModule;
use crate::check::model::{Fact, Link, LinkInput};
use crate::check::verdict::Verdict;
use crate::check::wording::{HAS, subject};
use crate::check::{Code, Finding};
use crate::format::bitcode::{self, CODE_OBJECT_VERSION_FLAG, FlagValue};
use crate::text::show;
use crate::{Format, Kind, parallel};

/// These module flags repeat the features of the target id, so the images for one processor may
/// differ in them.
const TARGET_ID_FLAGS: [&[u8]; 2] = [b"amdgpu.xnack", b"amdgpu.sramecc"];

const FLAG_CONFLICT: &str = "IDs have conflicting values";
const TARGET_CONFLICT: &str = "Cannot bundle inputs with conflicting targets";

/// One module, with those of its flags that must match in all modules of a link.
struct ModuleFlags<'m, 'p> {
    module: &'m UnlinkedModule<'p>,
    flags: Vec<bitcode::Flag<'m>>,
    compiler: Option<u32>,
}

/// The modules with equal keys go into one device link.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct DeviceKey<'m> {
    kind: Kind,
    triple: &'m str,
    processor: &'m str,
}

/// The modules that have each value of one flag.
type ByValue<'s, 'm, 'p> = BTreeMap<FlagValue<'m>, Vec<&'s ModuleFlags<'m, 'p>>>;

pub(super) fn check(link: &Link<'_>) -> Verdict {
    let mut verdict = Verdict::relying_on(link, &[Fact::Containers]);
    if link.command.device_link.is_some() && !link.command.links_device_code {
        return verdict;
    }

    // The new driver takes archive members that the host link leaves out, if they have kernels.
    let takes_all = !link.log.errors_with(FLAG_CONFLICT).is_empty();
    let mut modules = Vec::from_iter(link.modules().all());
    modules.retain(|module| module.image.format == Format::Bitcode);
    verdict.findings.extend(mixed_target_settings(link, &modules));
    modules.retain(|module| takes_all || link.device_link_compiles(module));

    let mut all = Vec::new();
    for (module, settings) in modules.iter().zip(parallel::map(&modules, |it| ModuleFlags::of(it)))
    {
        match settings {
            Some(settings) => all.push(settings),
            None => verdict.skip(module.part, "its device code is damaged"),
        }
    }
    verdict.skip_unread_modules(link, |image| image.format == Format::Bitcode);

    let conflicts = conflicts(&all);
    for (flag, by_value) in &conflicts {
        verdict.add(flag_conflict(link, flag, by_value));
    }
    verdict
}

impl<'m, 'p> ModuleFlags<'m, 'p> {
    fn of(module: &'m UnlinkedModule<'p>) -> Option<Self> {
        let file = bitcode::BitcodeFile::parse(&module.data).ok()?;
        let mut flags = file.outline_with_flags().ok()?.flags;
        flags.retain(|flag| flag.must_match() && !TARGET_ID_FLAGS.contains(&flag.name));
        Some(Self { module, flags, compiler: file.producer_version() })
    }
}

impl<'m> DeviceKey<'m> {
    fn of(module: &'m UnlinkedModule<'_>) -> Self {
        let image = module.image;
        Self { kind: image.kind, triple: &image.triple, processor: image.target.processor() }
    }
}

/// Returns each flag that has several values in some device link. The targets of a build have the
/// same conflicts, so each flag is reported once. A module without a flag agrees with all others.
fn conflicts<'s, 'm, 'p>(
    all: &'s [ModuleFlags<'m, 'p>],
) -> BTreeMap<&'m [u8], ByValue<'s, 'm, 'p>> {
    let mut by_link: BTreeMap<_, ByValue<'_, '_, '_>> = BTreeMap::new();
    for settings in all {
        for flag in &settings.flags {
            let by_value = by_link.entry((flag.name, DeviceKey::of(settings.module))).or_default();
            by_value.entry(flag.value).or_default().push(settings);
        }
    }

    let mut conflicts: BTreeMap<_, ByValue<'_, '_, '_>> = BTreeMap::new();
    for ((flag, _), by_value) in by_link.into_iter().filter(|(_, by_value)| by_value.len() > 1) {
        for (value, modules) in by_value {
            conflicts.entry(flag).or_default().entry(value).or_default().extend(modules);
        }
    }
    conflicts
}

fn flag_conflict(link: &Link<'_>, flag: &[u8], by_value: &ByValue<'_, '_, '_>) -> Finding {
    let mut sides = Vec::new();
    for (&value, modules) in by_value {
        let parts = modules.iter().map(|settings| settings.module.part);
        sides.push(format!("{} {}", subject(parts, HAS), described(flag, value)));
    }
    let message = format!("one device link cannot merge these modules: {}", sides.join("; "));

    let logged = logged_conflicts(link, flag);

    // A driver may not find the device code of another release at all, and then its link succeeds.
    let all = Vec::from_iter(by_value.values().flatten());
    let is_of_one_compiler = all.iter().all(|settings| settings.compiler == all[0].compiler);
    let is_certain = link.command.links_device_code
        && is_of_one_compiler
        && all.iter().all(|settings| link.device_link_compiles(settings.module));

    Finding::error(Code::MixedCodeObjectVersions, message)
        .error_if(is_certain || !logged.is_empty())
        .at("holds", all.iter().map(|settings| settings.module.part))
        .quoting(logged)
        .advise(advice_for(flag))
}

fn logged_conflicts<'p>(link: &Link<'p>, flag: &[u8]) -> Vec<&'p str> {
    // In LLVM 18 and older, the flag for the code object version has a prefix other than `amdhsa`.
    let name = show(flag.strip_prefix(b"amdhsa").unwrap_or(flag));
    link.log.errors_with(&format!("{name}': {FLAG_CONFLICT}"))
}

fn described(flag: &[u8], value: FlagValue<'_>) -> String {
    match value {
        FlagValue::Number(number) if flag == CODE_OBJECT_VERSION_FLAG => {
            format!("code object version {}", number / 100)
        }
        FlagValue::Number(number) => format!("{} {number}", show(flag)),
        FlagValue::Text(text) => format!("{} {}", show(flag), show(text)),
    }
}

fn advice_for(flag: &[u8]) -> &'static str {
    match flag {
        CODE_OBJECT_VERSION_FLAG => {
            "Compile them with one compiler and the same -mcode-object-version, whose default \
             differs between releases."
        }
        b"amdgpu_printf_kind" => "Compile them with the same -mprintf-kind.",
        b"wchar_size" => "Compile all of them with -fshort-wchar, or none.",
        _ => "Compile them with one compiler and the same options.",
    }
}

/// Reports target ids that cannot share a fat binary. The new driver makes an image for each target
/// id among its inputs. For one processor, a HIP bundle cannot hold both an image that sets a
/// feature such as xnack and an image that leaves the feature unset.
fn mixed_target_settings(link: &Link<'_>, modules: &[&UnlinkedModule<'_>]) -> Option<Finding> {
    let logged = link.log.errors_with(TARGET_CONFLICT);
    let mut by_processor: BTreeMap<_, Vec<&UnlinkedModule<'_>>> = BTreeMap::new();
    for &module in modules {
        let is_taken = !logged.is_empty() || link.device_link_takes(module);
        let image = module.image;
        if is_taken && image.kind == Kind::Hip && image.container.is_of_new_driver() {
            by_processor.entry(DeviceKey::of(module)).or_default().push(module);
        }
    }
    let mixed = by_processor.into_values().find(|modules| {
        modules.iter().any(|module| !features_set_by(module).eq(features_set_by(modules[0])))
    })?;

    let mut by_target: BTreeMap<String, Vec<&LinkInput<'_>>> = BTreeMap::new();
    for module in &mixed {
        by_target.entry(module.image.target_name()).or_default().push(module.part);
    }
    let sides = by_target.iter().map(|(target, parts)| format!("{} {target}", subject(parts, HAS)));
    let message = format!(
        "clang's new driver cannot put these targets into one fat binary, since only some of them \
         set a feature: {}",
        Vec::from_iter(sides).join("; ")
    );
    let is_certain = link.command.device_link == Some(DeviceLink::Offload) || !logged.is_empty();
    let finding = Finding::error(Code::MixedCodeObjectVersions, message)
        .error_if(is_certain)
        .at("holds", mixed.iter().map(|module| module.part))
        .quoting(logged)
        .advise("Compile them with the same --offload-arch, with its xnack and sramecc settings.");
    Some(finding)
}

fn features_set_by<'m>(module: &'m UnlinkedModule<'_>) -> impl Iterator<Item = &'m str> {
    module.image.target.features().iter().map(|(name, _)| name.as_str())
}
