//! Objects from `-flto` hold their host code as bitcode, which has no sections or symbols to edit.

use super::session::Session;
use crate::Result;
use crate::device_link::{Event, JobPlacement, Recipe, RecipeArgument};
use crate::error::Within;
use crate::format::bitcode;
use crate::rdc::source::RdcObject;
use crate::text::count;
use crate::toolchain::LlvmTool;

/// Compiles the host code to machine code in each object that holds it as bitcode.
pub(super) fn compile_hosts(session: &Session<'_>, objects: &mut [RdcObject<'_>]) -> Result<()> {
    let with_bitcode = objects.iter().filter(|object| object.has_bitcode_host());
    let recipes: Vec<Recipe<'_>> = with_bitcode
        .map(|object| recipe(session, object).within(|| &object.label))
        .collect::<Result<_>>()?;
    if recipes.is_empty() {
        return Ok(());
    }

    session.notify(Event::Note(&format!(
        "compiling the host code of {} built with -flto; it takes no part in the \
         link-time optimisation of the program",
        count(recipes.len(), "object")
    )));
    let compiled = session.executor.run_all(JobPlacement::Local, &recipes)?;
    drop(recipes);

    let with_bitcode = objects.iter_mut().filter(|object| object.has_bitcode_host());
    for (object, host) in with_bitcode.zip(compiled) {
        object.host = host.into();
    }
    Ok(())
}

fn recipe<'a>(session: &Session<'_>, object: &'a RdcObject<'_>) -> Result<Recipe<'a>> {
    let file = bitcode::BitcodeFile::parse(&object.host)?;
    let clang = session.llvm.find(LlvmTool::Clang, file.producer_version().unwrap_or(0))?;
    let mut recipe = Recipe::new(format!("compiling the host code of {}", object.label), "host.o");
    let source = recipe.add_file(object.member_name, "bc", &object.label, file.data);

    let mut arguments: Vec<RecipeArgument> =
        ["-c", "-fPIC", "-ffunction-sections", "-fdata-sections", "-w"]
            .map(RecipeArgument::from)
            .into();
    arguments.push(format!("--target={}", file.outline()?.triple).into());
    // The user's optimisation level is meant for device code, so the host gets at least -O2.
    // Functions that were compiled with -O0 stay unoptimised through their own attributes.
    arguments.push(format!("-O{}", session.options.optimisation.max(2)).into());
    arguments.extend([RecipeArgument::file(&source), "-o".into(), RecipeArgument::file("host.o")]);
    recipe.add_step(clang, arguments);
    Ok(recipe)
}
