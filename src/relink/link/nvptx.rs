//! NVIDIA GPUs: nvlink links cubins. Bitcode goes through clang first, and PTX through ptxas.
//!
//! Each cubin is a file of its own, since nvlink reads only the first fatbin of an object that `ld
//! -r` has merged, and silently ignores PTX files.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashSet};
use std::ffi::OsString;
use std::path::PathBuf;

use super::inputs::{Inputs, OUTPUT};
use super::openmp;
use crate::device_link::{Recipe, RecipeArgument};
use crate::error::{Within, bail};
use crate::format::bytes::{Rope, until_nul};
use crate::format::{cubin_symbols, nv_fatbin};
use crate::rdc::openmp_symbols::is_openmp_runtime;
use crate::rdc::unit::{Unit, UnitDriver, UnitModule, UnitPart};
use crate::relink::session::Session;
use crate::toolchain::{CudaTool, LlvmTool};
use crate::{Format, Result};

/// The names of a recipe's files, by the tool that reads them next.
#[derive(Default)]
struct FilesByTool {
    for_clang: Vec<String>,
    for_ptxas: Vec<String>,
    for_nvlink: Vec<String>,
    has_lto_ir: bool,
}

pub(super) fn recipe<'f>(session: &Session<'_>, inputs: &Inputs<'_, 'f>) -> Result<Recipe<'f>> {
    let nvlink = session.cuda.find(CudaTool::Nvlink).within(|| inputs.group.label())?;
    let mut recipe = inputs.empty_recipe();
    let mut files = add_files(inputs, &mut recipe)?;

    let runtime = openmp::device_runtime(session, inputs)?;
    if !files.for_clang.is_empty() || runtime.is_some() {
        let merged = merge_bitcode(session, inputs, &mut recipe, &files.for_clang, runtime)?;
        files.for_ptxas.push(compile_bitcode(session, inputs, &mut recipe, merged)?);
    }
    for ptx in &files.for_ptxas {
        files.for_nvlink.push(assemble_ptx(session, inputs, &mut recipe, ptx)?);
    }

    recipe.add_step(nvlink, nvlink_arguments(session, inputs, &files)?);
    Ok(recipe)
}

fn add_files<'f>(inputs: &Inputs<'_, 'f>, recipe: &mut Recipe<'f>) -> Result<FilesByTool> {
    let kernels = kernels_in_cubins(inputs)?;
    let mut files = FilesByTool::default();
    for &UnitPart { unit, part } in inputs.parts {
        if !is_best_form(inputs, unit, part) {
            continue;
        }

        let stem = unit.object.member_name;
        let label = unit.label();
        let data = &*part.module.data;
        match part.format() {
            Format::Cubin => {
                let cubin = cubin_symbols::mark_as_kernels(data, &kernels).within(|| label)?;
                files.for_nvlink.push(recipe.add_file(stem, "cubin", label, cubin));
            }
            Format::Ptx => match &part.module.fatbin_entry {
                // The entry has the options that the PTX must be compiled with, which nvlink
                // applies.
                Some(entry) => {
                    let fatbin = nv_fatbin::write(Rope::of(&entry[..])).to_vec();
                    files.for_nvlink.push(recipe.add_file(stem, "fatbin", label, fatbin));
                }
                None => files.for_ptxas.push(recipe.add_file(stem, "ptx", label, until_nul(data))),
            },
            Format::Bitcode => files.for_clang.push(recipe.add_file(stem, "bc", label, data)),
            // nvlink takes LTO IR only inside its host object.
            Format::LtoIr if is_one_compilation(unit) => {
                files.for_nvlink.push(recipe.add_file(stem, "o", label, &*unit.object.host));
                files.has_lto_ir = true;
            }
            Format::LtoIr => bail!(
                "{label}: it was merged from objects built with -dlto; relink those objects instead"
            ),
            _ => bail!("{label}: its image for {} is not a cubin, PTX or bitcode", inputs.device),
        }
    }
    Ok(files)
}

fn kernels_in_cubins<'f>(inputs: &Inputs<'_, 'f>) -> Result<HashSet<Cow<'f, [u8]>>> {
    let mut kernels = HashSet::new();
    for &UnitPart { unit, part } in inputs.parts {
        if part.format() == Format::Cubin {
            let defined = cubin_symbols::defined_kernels(&part.module.data);
            kernels.extend(defined.within(|| unit.label())?);
        }
    }
    Ok(kernels)
}

/// Whether `part` is the preferred form of its code. One compilation may hold the same code in
/// several forms, of which the link takes only one.
fn is_best_form(inputs: &Inputs<'_, '_>, unit: &Unit<'_>, part: &UnitModule<'_>) -> bool {
    for other in unit.parts_for(inputs.device) {
        let is_same_code = unit.flavour.driver == UnitDriver::New
            || other.module.image.fat_binary == part.module.image.fat_binary;
        if is_same_code && rank_of_form(unit, other) < rank_of_form(unit, part) {
            return false;
        }
    }
    true
}

/// Ranks the form of a module's code. The link prefers the lowest rank.
fn rank_of_form(unit: &Unit<'_>, part: &UnitModule<'_>) -> u8 {
    match part.format() {
        Format::Cubin | Format::Bitcode => 0,
        Format::LtoIr if is_one_compilation(unit) => 1,
        Format::Ptx => 2,
        _ => 3,
    }
}

fn is_one_compilation(unit: &Unit<'_>) -> bool {
    unit.parts
        .windows(2)
        .all(|pair| pair[0].module.image.fat_binary == pair[1].module.image.fat_binary)
}

/// Adds the steps that merge `modules` and OpenMP's `runtime`, and returns clang's input.
fn merge_bitcode(
    session: &Session<'_>,
    inputs: &Inputs<'_, '_>,
    recipe: &mut Recipe<'_>,
    modules: &[String],
    runtime: Option<PathBuf>,
) -> Result<Vec<RecipeArgument>> {
    let mut sources: Vec<RecipeArgument> =
        modules.iter().map(|name| RecipeArgument::file(name)).collect();
    if runtime.is_some()
        && let Some(text) = runtime_uses_of_cubins(inputs)
    {
        let file = recipe.add_file(b"uses", "ll", "the uses of the runtime", text.into_bytes());
        sources.push(RecipeArgument::file(&file));
    }
    if sources.len() > 1 {
        sources = vec![add_llvm_link(session, inputs, recipe, sources, "merged.bc")?];
    }

    // Clang links the runtime in with the same options. Parts of the runtime cannot be compiled
    // unless they are inlined.
    if let Some(path) = runtime {
        sources.push(RecipeArgument::Outside(path.into()));
        sources.extend(["--only-needed", "--internalize"].map(RecipeArgument::from));
        sources = vec![add_llvm_link(session, inputs, recipe, sources, "with-runtime.bc")?];
    }
    Ok(sources)
}

/// Adds a step that runs llvm-link, and returns its output.
fn add_llvm_link(
    session: &Session<'_>,
    inputs: &Inputs<'_, '_>,
    recipe: &mut Recipe<'_>,
    mut arguments: Vec<RecipeArgument>,
    output: &str,
) -> Result<RecipeArgument> {
    arguments.extend(["--suppress-warnings".into(), "-o".into(), RecipeArgument::file(output)]);
    recipe.add_step(inputs.llvm_tool(session, LlvmTool::Link)?, arguments);
    Ok(RecipeArgument::file(output))
}

/// Returns an LLVM module that marks as used the functions of the OpenMP runtime that the cubins
/// need, so that those functions stay visible to nvlink.
fn runtime_uses_of_cubins(inputs: &Inputs<'_, '_>) -> Option<String> {
    let cubins = inputs.parts.iter().filter(|input| input.part.bitcode.is_none());
    let names: BTreeSet<&str> = cubins
        .flat_map(|input| input.part.symbols())
        .filter(|symbol| !symbol.defined && is_openmp_runtime(symbol.name))
        .filter_map(|symbol| str::from_utf8(symbol.name).ok())
        .filter(|name| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_'))
        .collect();
    if names.is_empty() {
        return None;
    }

    let declarations: String =
        names.iter().map(|name| format!("declare void @{name}()\n")).collect();
    let list = Vec::from_iter(names.iter().map(|name| format!("ptr @{name}"))).join(", ");
    let count = names.len();
    Some(format!(
        "{declarations}@llvm.used = appending global [{count} x ptr] [{list}], \
         section \"llvm.metadata\"\n"
    ))
}

/// Adds the step that compiles the merged bitcode, and returns the name of the PTX file.
fn compile_bitcode(
    session: &Session<'_>,
    inputs: &Inputs<'_, '_>,
    recipe: &mut Recipe<'_>,
    sources: Vec<RecipeArgument>,
) -> Result<String> {
    const PTX_FILE: &str = "merged.ptx";
    let triple = &*inputs.device.triple;
    let processor = inputs.device.target.processor();

    // Without `-cc1`, clang would insist on a CUDA installation that it knows.
    let mut arguments: Vec<RecipeArgument> = ["-cc1", "-S", "-w"].map(RecipeArgument::from).into();
    // ptxas rejects a `.file` directive that gives the folder and the file name separately.
    arguments.push("-fno-dwarf-directory-asm".into());
    arguments.extend(["-triple", triple, "-target-cpu", processor].map(RecipeArgument::from));
    if let Some(version) = inputs.bitcode_modules().filter_map(|module| module.ptx_version).max() {
        arguments.extend(["-target-feature".into(), format!("+ptx{version}").into()]);
    }
    arguments.push(format!("-O{}", session.options.optimisation).into());
    arguments.extend(["-o".into(), RecipeArgument::file(PTX_FILE)]);
    arguments.extend(sources);

    recipe.add_step(inputs.llvm_tool(session, LlvmTool::Clang)?, arguments);
    Ok(PTX_FILE.to_owned())
}

/// Adds the step that runs ptxas on the file `ptx`, and returns the name of the cubin.
fn assemble_ptx(
    session: &Session<'_>,
    inputs: &Inputs<'_, '_>,
    recipe: &mut Recipe<'_>,
    ptx: &str,
) -> Result<String> {
    let cubin = format!("{ptx}.cubin");
    let arguments = vec![
        "-m64".into(),
        "-c".into(),
        format!("-O{}", session.options.optimisation).into(),
        format!("--gpu-name={}", inputs.device.target.processor()).into(),
        "-o".into(),
        RecipeArgument::file(&cubin),
        RecipeArgument::file(ptx),
    ];
    recipe.add_step(session.cuda.find(CudaTool::Ptxas)?, arguments);
    Ok(cubin)
}

fn nvlink_arguments(
    session: &Session<'_>,
    inputs: &Inputs<'_, '_>,
    files: &FilesByTool,
) -> Result<Vec<RecipeArgument>> {
    let architecture = format!("--arch={}", inputs.device.target.processor());
    let mut arguments =
        vec!["-m64".into(), architecture.into(), "-o".into(), RecipeArgument::file(OUTPUT)];
    if files.has_lto_ir {
        let nvvm =
            OsString::from_iter(["--nvvmpath=".into(), session.cuda.nvvm()?.into_os_string()]);
        // Host code in other libraries may launch any kernel, so nvlink must keep them all.
        arguments.extend(["--dlto".into(), "--ignore-host-info".into(), nvvm.into()]);
    }

    arguments.extend(files.for_nvlink.iter().map(|name| RecipeArgument::file(name)));
    arguments.extend(session.options.linker_arguments.iter().cloned().map(RecipeArgument::Outside));
    if inputs.group.flavour().driver == UnitDriver::Nvcc
        && let Some(library) = session.cuda.device_runtime()?
    {
        arguments.push(RecipeArgument::Outside(library.into()));
    }
    Ok(arguments)
}
