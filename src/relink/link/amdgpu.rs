//! AMD GPUs: lld optimises and compiles the bitcode into a code object, with clang's own options.

use super::{Inputs, OUTPUT, openmp};
use crate::error::{Within, bail};
use crate::format::bitcode::{Global, Linkage};
use crate::relink::recipe::{Argument, Recipe};
use crate::relink::session::Session;
use crate::relink::split::Link;
use crate::toolchain::{LlvmTool, Tool};
use crate::{Kind, Result};

/// The first lld with a level for code generation apart from that for optimisation.
const CODEGEN_LEVEL_SINCE: u32 = 17;
/// The first lld that lays LDS out before it cuts a module into partitions.
const LDS_BEFORE_PARTITIONS_SINCE: u32 = 19;
/// The kernels that the back end makes to run constructors and destructors.
const GENERATED_KERNELS: [&[u8]; 2] = [b"amdgcn.device.init", b"amdgcn.device.fini"];

pub(super) fn recipe<'f>(session: &Session<'_>, inputs: &Inputs<'_, 'f>) -> Result<Recipe<'f>> {
    let (options, target, newest) = (session.options, &inputs.device.target, inputs.newest());
    let lld = session.llvm.find(LlvmTool::Lld, newest.llvm_version).within(|| newest.label())?;
    check_lds(inputs, &lld, options.lto_partitions)?;

    let (mut recipe, files) = inputs.recipe(OUTPUT);
    let mut flags = ["--no-undefined", "-shared", "--threads=1"].map(String::from).to_vec();
    // This would drop the `declare target` variables of OpenMP that only the host uses.
    flags.extend(
        (inputs.group.flavour().kind == Kind::Hip)
            .then(|| "-plugin-opt=-amdgpu-internalize-symbols".to_owned()),
    );
    flags.push(format!("-plugin-opt=mcpu={}", target.processor()));
    flags.push(format!("-plugin-opt=O{}", options.optimisation));
    flags.extend(
        (lld.major_version >= CODEGEN_LEVEL_SINCE)
            .then(|| format!("--lto-CGO{}", options.optimisation)),
    );
    flags.extend(
        (options.lto_partitions > 1)
            .then(|| format!("--lto-partitions={}", options.lto_partitions)),
    );
    let features: Vec<String> = target
        .features()
        .iter()
        .map(|(name, on)| format!("{}{name}", if *on { '+' } else { '-' }))
        .collect();
    flags.extend(
        (!features.is_empty()).then(|| format!("-plugin-opt=-mattr={}", features.join(","))),
    );
    // Old bitcode does not state its version, and old linkers do not read it. Either would silently
    // mislabel the code.
    flags.extend(
        inputs
            .group
            .flavour()
            .code_object_version
            .map(|version| format!("-plugin-opt=-amdhsa-code-object-version={version}")),
    );
    let borrows = !inputs.link.borrowed.is_empty();
    // This drops the list of what only host code refers to, and the variables of borrowed modules.
    flags.extend(
        (borrows || inputs.link.has_outside_host_references).then(|| "--gc-sections".to_owned()),
    );

    let mut arguments: Vec<Argument> = flags.into_iter().map(Argument::from).collect();
    if borrows {
        let script = recipe.add_file(
            b"exports",
            "map",
            "the list of the image's kernels and variables",
            version_script(inputs.link),
        );
        arguments.extend([
            "--undefined-version".into(),
            Argument::File("--version-script=".to_owned(), script),
        ]);
    }
    arguments.extend(["-o".into(), Argument::file(OUTPUT)]);
    arguments.extend(files);
    arguments.extend(
        openmp::device_runtime(session, inputs)?.map(|path| Argument::Outside(path.into())),
    );
    arguments.extend(options.linker_arguments.iter().cloned().map(Argument::Outside));
    recipe.add_step(lld, arguments);
    Ok(recipe)
}

/// Exports only what the owners define, so that the kernels of borrowed modules are never compiled.
fn version_script(link: &Link<'_>) -> Vec<u8> {
    let mut script = b"{\n  global:\n".to_vec();
    for (name, is_kernel) in
        link.exports.iter().copied().chain(GENERATED_KERNELS.map(|name| (name, true)))
    {
        // A kernel is launched through its descriptor.
        for suffix in [&b""[..], b".kd"].iter().take(1 + usize::from(is_kernel)) {
            script.extend([b"    \"", name, suffix, b"\";\n"].concat());
        }
    }
    script.extend(b"  local: *;\n};\n");
    script
}

fn check_lds(inputs: &Inputs<'_, '_>, lld: &Tool, partitions: u32) -> Result<()> {
    let first_with = |wanted: &dyn Fn(&[&Global<'_>]) -> bool| {
        inputs.parts.iter().find_map(|(unit, part)| {
            let lds: Vec<_> = part
                .facts
                .iter()
                .flat_map(|facts| &facts.globals)
                .filter(|global| global.is_shared_memory())
                .collect();
            wanted(&lds).then(|| unit.label())
        })
    };
    // Lowering replaces a module's LDS variables with structures named `llvm.amdgcn.*`, at fixed
    // addresses.
    let is_lowered = |lds: &[&Global<'_>]| lds.iter().any(|variable| variable.is_builtin());
    let unlowered = first_with(&|lds| {
        !is_lowered(lds) && lds.iter().any(|variable| variable.linkage != Linkage::WeakUndefined)
    });
    if let (Some(lowered), Some(unlowered)) = (first_with(&is_lowered), unlowered) {
        bail!(
            "the LDS of {lowered} is lowered to fixed addresses and that of {unlowered} is not, so in one image they would overlap; compile both alike"
        );
    }
    if let Some(user) =
        unlowered.filter(|_| partitions > 1 && lld.major_version < LDS_BEFORE_PARTITIONS_SINCE)
    {
        bail!(
            "{user} uses LDS, which lld {} would lay out separately in each of the --lto-partitions; use 1 partition, or lld {LDS_BEFORE_PARTITIONS_SINCE} or newer",
            lld.major_version
        );
    }
    Ok(())
}
