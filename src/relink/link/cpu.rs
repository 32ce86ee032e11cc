//! OpenMP with the CPU as its device: the image is a shared library, which clang links.

use std::ffi::OsString;

use super::inputs::{Inputs, OUTPUT};
use crate::Result;
use crate::device_link::{Recipe, RecipeArgument};
use crate::error::Within;
use crate::rdc::openmp_symbols::is_openmp_runtime;
use crate::rdc::unit::UnitPart;
use crate::relink::session::Session;
use crate::toolchain::LlvmTool;

/// `-Bsymbolic` binds an image to its own definitions, though the program may define the same
/// names.
const FLAGS: [&str; 4] =
    ["-shared", "-fPIC", "-Qunused-arguments", "-Wl,-Bsymbolic,--no-undefined,--as-needed"];
const CPP_PREFIXES: [&[u8]; 3] = [b"_Z", b"__cxa_", b"__gxx_"];

pub(super) fn recipe<'f>(session: &Session<'_>, inputs: &Inputs<'_, 'f>) -> Result<Recipe<'f>> {
    let newest = inputs.newest_unit();
    let clang =
        session.llvm.find(LlvmTool::Clang, newest.llvm_version).within(|| newest.label())?;

    let mut recipe = inputs.empty_recipe();
    let mut arguments: Vec<RecipeArgument> = FLAGS.map(RecipeArgument::from).into();
    arguments.push(format!("--target={}", inputs.device.triple).into());
    arguments.push(format!("-O{}", session.options.optimisation).into());
    arguments.extend(["-o".into(), RecipeArgument::file(OUTPUT)]);
    for &UnitPart { unit, part } in inputs.parts {
        let stem = unit.object.member_name;
        let extension = part.format().extension();
        let file = recipe.add_file(stem, extension, unit.label(), &*part.module.data);
        arguments.push(RecipeArgument::file(&file));
    }
    for argument in &session.options.linker_arguments {
        arguments.extend(["-Xlinker".into(), RecipeArgument::Outside(argument.clone())]);
    }

    // These libraries are asked for only if needed, since not every installation has them.
    if inputs.needs_any(is_openmp_runtime) {
        for folder in clang.library_folders() {
            arguments.push(OsString::from_iter(["-L".into(), folder.into_os_string()]).into());
        }
        arguments.push("-lomp".into());
    }
    if inputs.needs_any(is_cpp_symbol) {
        arguments.push("-lstdc++".into());
    }
    arguments.push("-lm".into());

    recipe.add_step(clang, arguments);
    Ok(recipe)
}

fn is_cpp_symbol(name: &[u8]) -> bool {
    CPP_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}
