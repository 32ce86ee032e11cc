//! AMD GPUs: lld optimises and compiles the bitcode into a code object, with clang's own options.

use std::ffi::OsString;

use super::{Inputs, openmp};
use crate::device_link::{Module, Request};
use crate::error::{Within, bail};
use crate::format::bitcode::Linkage;
use crate::relink::session::Session;
use crate::relink::unit::Part;
use crate::toolchain::{LlvmTool, Tool};
use crate::{Kind, Result};

/// The first lld with a level for code generation apart from that for optimisation.
const CODEGEN_LEVEL_SINCE: u32 = 17;

pub(super) fn request<'f>(session: &Session<'_>, inputs: &Inputs<'_, 'f>) -> Result<Request<'f>> {
    let newest = inputs.newest();
    let lld = session.llvm.find(LlvmTool::Lld, newest.llvm_version).within(|| newest.label())?;
    check_lds(inputs)?;

    let modules = inputs.parts.iter().map(|&(unit, part)| Module {
        stem: unit.object.member_name,
        extension: part.module.image.format.extension(),
        label: unit.label(),
        data: &part.module.data,
    });
    let mut trailing = Vec::from_iter(openmp::device_runtime(session, inputs)?.map(OsString::from));
    trailing.extend(session.options.linker_arguments.iter().cloned());
    Ok(Request {
        subject: inputs.subject(),
        options: options(inputs, &lld, session.options.optimisation),
        lld,
        modules: modules.collect(),
        trailing,
    })
}

fn options(inputs: &Inputs<'_, '_>, lld: &Tool, optimisation: u8) -> Vec<OsString> {
    let (target, flavour) = (&inputs.device.target, inputs.group.flavour());
    let mut flags = ["--no-undefined", "-shared", "--threads=1"].map(String::from).to_vec();

    // Internalize only for HIP. For OpenMP, it would remove `declare target` variables that only
    // the host refers to.
    if flavour.kind == Kind::Hip {
        flags.push("-plugin-opt=-amdgpu-internalize-symbols".to_owned());
    }

    flags.push(format!("-plugin-opt=mcpu={}", target.processor()));
    flags.push(format!("-plugin-opt=O{optimisation}"));
    if lld.major_version >= CODEGEN_LEVEL_SINCE {
        flags.push(format!("--lto-CGO{optimisation}"));
    }

    let features = target.features().iter();
    let features = features.map(|(name, on)| format!("{}{name}", if *on { '+' } else { '-' }));
    let features = Vec::from_iter(features);
    if !features.is_empty() {
        flags.push(format!("-plugin-opt=-mattr={}", features.join(",")));
    }

    // Old bitcode does not state its version, and old linkers do not read it. Either would silently
    // mislabel the code.
    if let Some(version) = flavour.code_object_version {
        flags.push(format!("-plugin-opt=-amdhsa-code-object-version={version}"));
    }

    // Remove `__clang_gpu_used_external`, which refers to kernels that are in other images.
    if inputs.image.plan.has_outside_host_references() {
        flags.push("--gc-sections".to_owned());
    }
    flags.into_iter().map(OsString::from).collect()
}

#[derive(PartialEq)]
enum Lds {
    None,
    Unlowered,
    /// Replaced with structures named `llvm.amdgcn.*`, at fixed addresses.
    Lowered,
}

fn lds_of(part: &Part<'_>) -> Lds {
    let globals = part.facts.iter().flat_map(|facts| &facts.globals);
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
    let firsts = [Lds::Lowered, Lds::Unlowered]
        .map(|wanted| inputs.parts.iter().find(|(_, part)| lds_of(part) == wanted));
    if let [Some((lowered, _)), Some((unlowered, _))] = firsts {
        bail!(
            "the LDS of {} is lowered to fixed addresses and that of {} is not, so in one image \
             they would overlap; compile both alike",
            lowered.label(),
            unlowered.label()
        );
    }
    Ok(())
}
