//! AMD GPUs: lld optimises and compiles the bitcode into a code object, with clang's own options.

use std::ffi::OsString;

use super::inputs::Inputs;
use crate::Result;
use crate::device_link::{InputModule, LinkRequest};
use crate::error::bail;
use crate::format::bitcode::{self, Linkage, MODE_FLAGS};
use crate::rdc::unit::{UnitDriver, UnitModule, UnitPart};
use crate::relink::session::Session;
use crate::toolchain::{LlvmTool, Tool};

/// The first lld with `--lto-CGO`, which sets the level of code generation separately from the
/// optimisation level.
const CODEGEN_LEVEL_SINCE: u32 = 17;
const HIPSTDPAR_SINCE: u32 = 18;
/// The features that clang passes to the link, beyond those of the target id.
const MODES: [&str; 4] = ["cumode", "precise-memory", "tgsplit", "wavefrontsize64"];

pub(super) fn request<'f>(
    session: &Session<'_>,
    inputs: &Inputs<'_, 'f>,
) -> Result<LinkRequest<'f>> {
    let lld = inputs.llvm_tool(session, LlvmTool::Lld)?;
    check_lds(inputs)?;

    let mut modules = Vec::new();
    for &UnitPart { unit, part } in inputs.parts {
        modules.push(InputModule {
            stem: unit.object.member_name,
            extension: part.format().extension(),
            label: unit.label(),
            data: &part.module.data,
            is_thin: part.bitcode.as_ref().is_some_and(|module| module.is_thin),
            has_debug_info: part.bitcode.as_ref().is_some_and(|module| module.has_debug_info),
        });
    }

    modules.extend(inputs.image.libraries.iter().map(|library| InputModule {
        stem: b"library",
        extension: "bc",
        label: &library.label,
        data: library.data,
        is_thin: library.facts.is_thin,
        has_debug_info: library.facts.has_debug_info,
    }));
    Ok(LinkRequest {
        subject: inputs.subject(),
        options: options(inputs, &lld, session.options.optimisation),
        lld,
        modules,
        trailing: session.options.linker_arguments.clone(),
    })
}

fn options(inputs: &Inputs<'_, '_>, lld: &Tool, optimisation: u8) -> Vec<OsString> {
    let target = &inputs.device.target;
    let flavour = inputs.group.flavour();
    let mut flags = ["--no-undefined", "-shared", "--threads=1"].map(String::from).to_vec();

    // Only the old driver internalizes. That removes variables that only the host refers to:
    // OpenMP's `declare target` variables, and the constants of clang 23, whose own link loses
    // them.
    let has_constants = inputs.parts.iter().any(|input| input.unit.registers_unmarked_constant);
    if flavour.driver == UnitDriver::Old && !has_constants {
        flags.push("-plugin-opt=-amdgpu-internalize-symbols".to_owned());
    }

    flags.push(format!("-plugin-opt=mcpu={}", target.processor()));
    flags.push(format!("-plugin-opt=O{optimisation}"));
    if lld.major_version >= CODEGEN_LEVEL_SINCE {
        flags.push(format!("--lto-CGO{optimisation}"));
    }

    if lld.major_version >= HIPSTDPAR_SINCE
        && inputs.bitcode_modules().any(|module| module.is_for_hipstdpar())
    {
        flags.push("-plugin-opt=-amdgpu-enable-hipstdpar".to_owned());
    }

    let features = features(inputs);
    if !features.is_empty() {
        flags.push(format!("-plugin-opt=-mattr={}", features.join(",")));
    }

    // Old bitcode does not state its code object version, and old linkers do not read the version
    // from bitcode. In either case the code would silently get the wrong version.
    if let Some(version) = flavour.code_object_version {
        flags.push(format!("-plugin-opt=-amdhsa-code-object-version={version}"));
    }

    // Remove `__clang_gpu_used_external`, which refers to kernels that are in other images.
    if inputs.image.plan.has_outside_host_references() {
        flags.push("--gc-sections".to_owned());
    }
    flags.into_iter().map(OsString::from).collect()
}

/// Returns the target features for the link. Each function states its own features, so these apply
/// to the kernels that the back end generates to run the constructors. Those kernels must have the
/// mode of the code that they call.
fn features(inputs: &Inputs<'_, '_>) -> Vec<String> {
    let mut features = Vec::new();
    for (name, is_on) in inputs.device.target.features() {
        // From LLVM 24 on the modules state their modes in flags, and lld rejects those modes in
        // `-mattr`.
        let flag = MODE_FLAGS.iter().find(|(mode, _)| mode == name).map(|&(_, flag)| flag);
        let states_mode = |module: &bitcode::ModuleFacts<'_>| {
            flag.and_then(|it| module.numeric_flag(it)).is_some()
        };
        if !inputs.bitcode_modules().any(states_mode) {
            features.push(format!("{}{name}", if *is_on { '+' } else { '-' }));
        }
    }

    let with_features =
        Vec::from_iter(inputs.bitcode_modules().filter(|module| !module.features.is_empty()));
    let with_constructors = with_features.iter().find(|module| module.has_constructors());
    if let Some(model) = with_constructors.or(with_features.first()) {
        for feature in model.features.split(',') {
            if MODES.contains(&feature.trim_start_matches(['+', '-'])) {
                features.push(feature.to_owned());
            }
        }
    }
    features
}

/// The state of a module's variables in LDS, which is AMD's name for `__shared__` memory.
#[derive(PartialEq)]
enum Lds {
    None,
    Unlowered,
    /// The variables are replaced with structures named `llvm.amdgcn.*`, at fixed addresses.
    Lowered,
}

fn lds_of(part: &UnitModule<'_>) -> Lds {
    let globals = part.bitcode.iter().flat_map(|module| &module.globals);
    let variables = Vec::from_iter(globals.filter(|global| global.is_shared_memory()));
    if variables.iter().any(|variable| variable.is_builtin()) {
        Lds::Lowered
    } else if variables.iter().any(|variable| variable.linkage != Linkage::WeakUndefined) {
        Lds::Unlowered
    } else {
        Lds::None
    }
}

fn check_lds(inputs: &Inputs<'_, '_>) -> Result<()> {
    let lowered = inputs.parts.iter().find(|input| lds_of(input.part) == Lds::Lowered);
    let unlowered = inputs.parts.iter().find(|input| lds_of(input.part) == Lds::Unlowered);
    if let (Some(lowered), Some(unlowered)) = (lowered, unlowered) {
        bail!(
            "the LDS of {} is lowered to fixed addresses and that of {} is not, so in one image \
             they would overlap; compile both alike",
            lowered.unit.label(),
            unlowered.unit.label()
        );
    }
    Ok(())
}
