//! NVIDIA GPUs: nvlink links cubins. Bitcode goes through clang first, and PTX through ptxas.
//!
//! Each cubin is a file of its own, since nvlink reads only the first fatbin of an object that
//! `ld -r` has merged, and ignores PTX files without a word.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashSet};
use std::ffi::OsString;
use std::path::PathBuf;

use super::{Inputs, OUTPUT, openmp};
use crate::device_link::{Argument, Recipe};
use crate::error::{Within, bail};
use crate::format::bytes::{Rope, until_nul};
use crate::format::{cubin_symbols, nv_fatbin};
use crate::relink::session::Session;
use crate::relink::unit::{Driver, Part, Unit};
use crate::toolchain::{CudaTool, LlvmTool};
use crate::{Format, Result};

pub(super) fn recipe<'f>(session: &Session<'_>, inputs: &Inputs<'_, 'f>) -> Result<Recipe<'f>> {
    let nvlink = session.cuda.find(CudaTool::Nvlink).within(|| inputs.group.label())?;
    let architecture = format!("--arch={}", inputs.device.target.processor());
    let mut recipe = inputs.empty_recipe(OUTPUT);
    let kernels = kernels_in_cubins(inputs)?;
    let (mut linked, mut assembly, mut modules, mut has_lto_ir) =
        (Vec::new(), Vec::new(), Vec::new(), false);
    for &(unit, part) in
        inputs.parts.iter().filter(|&&(unit, part)| is_best_form(inputs, unit, part))
    {
        let (format, stem, data) =
            (part.module.image.format, unit.object.member_name, &*part.module.data);
        let mut add =
            |extension, data: Cow<'f, [u8]>| recipe.add_file(stem, extension, unit.label(), data);
        match format {
            Format::Cubin => {
                let cubin =
                    cubin_symbols::mark_as_kernels(data, &kernels).within(|| unit.label())?;
                linked.push(add("cubin", cubin));
            }
            Format::Ptx => match &part.module.fatbin_entry {
                // The entry has the options that the PTX must be compiled with, which nvlink
                // applies.
                Some(entry) => {
                    let fatbin = nv_fatbin::write(Rope::of(&entry[..]));
                    linked.push(add("fatbin", fatbin.to_vec().into()));
                }
                None => assembly.push(add("ptx", until_nul(data).into())),
            },
            Format::Bitcode => modules.push(add("bc", data.into())),
            // nvlink takes this only inside its host object.
            Format::LtoIr if is_one_compilation(unit) => {
                linked.push(add("o", Cow::Borrowed(&unit.object.host)));
                has_lto_ir = true;
            }
            Format::LtoIr => {
                bail!(
                    "{}: it was merged from objects built with -dlto; relink those objects instead",
                    unit.label()
                )
            }
            _ => bail!(
                "{}: its image for {} is no cubin, PTX or bitcode",
                unit.label(),
                inputs.device
            ),
        }
    }
    let runtime = openmp::device_runtime(session, inputs)?;
    if !modules.is_empty() || runtime.is_some() {
        assembly.push(compile(session, inputs, &mut recipe, &modules, runtime)?);
    }
    for source in assembly {
        let cubin = format!("{source}.cubin");
        let level = format!("-O{}", session.options.optimisation);
        let flags = ["-m64", "-c", &level, &architecture.replace("--arch", "--gpu-name"), "-o"]
            .map(Argument::from);
        let files = [Argument::file(&cubin), Argument::file(&source)];
        recipe.add_step(
            session.cuda.find(CudaTool::Ptxas)?,
            flags.into_iter().chain(files).collect(),
        );
        linked.push(cubin);
    }

    let mut arguments =
        vec!["-m64".into(), architecture.into(), "-o".into(), Argument::file(OUTPUT)];
    if has_lto_ir {
        let nvvm =
            OsString::from_iter(["--nvvmpath=".into(), session.cuda.nvvm()?.into_os_string()]);
        // Host code in other libraries may launch any kernel.
        arguments.extend(["--dlto".into(), "--ignore-host-info".into(), nvvm.into()]);
    }
    arguments.extend(linked.iter().map(|name| Argument::file(name)));
    arguments.extend(session.options.linker_arguments.iter().cloned().map(Argument::Outside));
    if inputs.group.flavour().driver == Driver::Nvcc {
        arguments.extend(session.cuda.device_runtime()?.map(|path| Argument::Outside(path.into())));
    }
    recipe.add_step(nvlink, arguments);
    Ok(recipe)
}

fn kernels_in_cubins<'f>(inputs: &Inputs<'_, 'f>) -> Result<HashSet<Cow<'f, [u8]>>> {
    let mut kernels = HashSet::new();
    for &(unit, part) in inputs.parts {
        if part.module.image.format == Format::Cubin {
            kernels
                .extend(cubin_symbols::defined_kernels(&part.module.data).within(|| unit.label())?);
        }
    }
    Ok(kernels)
}

/// One compilation may hold the same code in several forms.
fn is_best_form(inputs: &Inputs<'_, '_>, unit: &Unit<'_>, part: &Part<'_>) -> bool {
    let rank = |part: &Part<'_>| match part.module.image.format {
        Format::Cubin | Format::Bitcode => 0,
        Format::LtoIr if is_one_compilation(unit) => 1,
        Format::Ptx => 2,
        _ => 3,
    };
    let is_same_code = |other: &Part<'_>| {
        unit.flavour.driver == Driver::New
            || other.module.image.fat_binary == part.module.image.fat_binary
    };
    !unit
        .parts_for(inputs.device)
        .into_iter()
        .any(|other| is_same_code(other) && rank(other) < rank(part))
}

fn is_one_compilation(unit: &Unit<'_>) -> bool {
    unit.parts
        .windows(2)
        .all(|pair| pair[0].module.image.fat_binary == pair[1].module.image.fat_binary)
}

/// Adds the steps that make one PTX file of all bitcode, and returns its name.
fn compile(
    session: &Session<'_>,
    inputs: &Inputs<'_, '_>,
    recipe: &mut Recipe<'_>,
    modules: &[String],
    runtime: Option<PathBuf>,
) -> Result<String> {
    const ASSEMBLY: &str = "merged.ptx";
    let find = |tool| inputs.llvm_tool(session, tool);
    let mut sources: Vec<Argument> = modules.iter().map(|name| Argument::file(name)).collect();
    if let Some(text) = runtime.as_ref().and_then(|_| runtime_uses_of_cubins(inputs)) {
        sources.push(Argument::file(&recipe.add_file(
            b"uses",
            "ll",
            "the uses of the runtime",
            text.into_bytes(),
        )));
    }
    let mut merge = |mut arguments: Vec<Argument>, output: &str| -> Result<Vec<Argument>> {
        arguments.extend(["--suppress-warnings".into(), "-o".into(), Argument::file(output)]);
        recipe.add_step(find(LlvmTool::Link)?, arguments);
        Ok(vec![Argument::file(output)])
    };
    if sources.len() > 1 {
        sources = merge(sources, "merged.bc")?;
    }
    if let Some(path) = runtime {
        // As the compiler itself takes it in. Parts of it cannot be compiled unless they are
        // inlined.
        sources.extend([
            Argument::Outside(path.into()),
            "--only-needed".into(),
            "--internalize".into(),
        ]);
        sources = merge(sources, "with-runtime.bc")?;
    }
    // The driver would insist on a CUDA installation that it knows.
    let (triple, processor) = (&*inputs.device.triple, inputs.device.target.processor());
    // ptxas rejects a `.file` directive that names the folder apart from the file.
    let mut arguments: Vec<Argument> = [
        "-cc1",
        "-S",
        "-w",
        "-fno-dwarf-directory-asm",
        "-triple",
        triple,
        "-target-cpu",
        processor,
    ]
    .map(Argument::from)
    .into();
    let facts = inputs.parts.iter().filter_map(|(_, part)| part.facts.as_ref());
    let ptx_version = facts.filter_map(|facts| facts.ptx_version).max();
    arguments.extend(
        ptx_version
            .into_iter()
            .flat_map(|version| ["-target-feature".into(), format!("+ptx{version}").into()]),
    );
    arguments.extend([
        format!("-O{}", session.options.optimisation).into(),
        "-o".into(),
        Argument::file(ASSEMBLY),
    ]);
    arguments.extend(sources);
    recipe.add_step(find(LlvmTool::Clang)?, arguments);
    Ok(ASSEMBLY.to_owned())
}

/// A module that uses what compiled code needs of the OpenMP runtime, so that it stays visible to
/// nvlink.
fn runtime_uses_of_cubins(inputs: &Inputs<'_, '_>) -> Option<String> {
    let cubins = inputs.parts.iter().filter(|(_, part)| part.facts.is_none());
    let names: BTreeSet<&str> = cubins
        .flat_map(|(_, part)| part.symbols())
        .filter(|symbol| !symbol.defined && openmp::is_runtime_symbol(symbol.name))
        .filter_map(|symbol| str::from_utf8(symbol.name).ok())
        .filter(|name| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_'))
        .collect();
    let declarations: String =
        names.iter().map(|name| format!("declare void @{name}()\n")).collect();
    let list = names.iter().map(|name| format!("ptr @{name}")).collect::<Vec<_>>().join(", ");
    (!names.is_empty()).then(|| {
        let count = names.len();
        format!("{declarations}@llvm.used = appending global [{count} x ptr] [{list}], section \"llvm.metadata\"\n")
    })
}
