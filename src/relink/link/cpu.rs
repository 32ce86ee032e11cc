//! OpenMP with the CPU as its device: the image is a shared library, which clang links.

use std::ffi::OsString;

use super::{Inputs, OUTPUT};
use crate::Result;
use crate::device_link::{Argument, Recipe};
use crate::error::Within;
use crate::relink::session::Session;
use crate::toolchain::LlvmTool;

/// An image binds to its own definitions, though the program may have others of the same names.
const FLAGS: [&str; 4] =
    ["-shared", "-fPIC", "-Qunused-arguments", "-Wl,-Bsymbolic,--no-undefined,--as-needed"];

pub(super) fn recipe<'f>(session: &Session<'_>, inputs: &Inputs<'_, 'f>) -> Result<Recipe<'f>> {
    let newest = inputs.newest();
    let clang =
        session.llvm.find(LlvmTool::Clang, newest.llvm_version).within(|| newest.label())?;
    let (mut recipe, files) = inputs.recipe(OUTPUT);
    let mut arguments: Vec<Argument> = FLAGS.map(Argument::from).into();
    arguments.push(format!("--target={}", inputs.device.triple).into());
    arguments.push(format!("-O{}", session.options.optimisation).into());
    arguments.extend(["-o".into(), Argument::file(OUTPUT)]);
    arguments.extend(files);
    for argument in &session.options.linker_arguments {
        arguments.extend(["-Xlinker".into(), Argument::Outside(argument.clone())]);
    }
    // Other libraries are asked for only if needed, since not every installation has them.
    if inputs.needs_any(super::openmp::is_runtime_symbol) {
        let folders = clang.library_folders().into_iter();
        arguments.extend(
            folders
                .map(|folder| OsString::from_iter(["-L".into(), folder.into_os_string()]).into()),
        );
        arguments.push("-lomp".into());
    }
    let is_cpp = |name: &[u8]| {
        [&b"_Z"[..], b"__cxa_", b"__gxx_"].iter().any(|start| name.starts_with(start))
    };
    arguments.extend(inputs.needs_any(is_cpp).then(|| "-lstdc++".into()));
    arguments.push("-lm".into());
    recipe.add_step(clang, arguments);
    Ok(recipe)
}
