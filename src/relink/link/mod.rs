//! The device link of one image, with one small part for each vendor.

mod amdgpu;
mod cpu;
mod nvptx;
mod openmp;

use std::collections::HashSet;
use std::sync::Arc;

pub(super) use self::openmp::is_runtime_symbol as is_openmp_runtime;
use super::device::Device;
use super::group::{Group, PlannedImage};
use super::session::Session;
use super::unit::{Driver, Part, Unit};
use crate::device_link::{Argument, Job, Link, Recipe};
use crate::error::{Within, bail, error};
use crate::text::{demangle, show};
use crate::toolchain::{LlvmTool, Tool};
use crate::{Error, Kind, Result};

const OUTPUT: &str = "image";
/// Undefined symbols that one message lists.
pub(super) const MOST_UNDEFINED_SHOWN: usize = 10;

/// What one image is linked from.
struct Inputs<'r, 'f> {
    group: &'r Group<'f>,
    image: &'r PlannedImage<'f>,
    device: &'r Device,
    /// In the order of the link.
    parts: &'r [(&'f Unit<'f>, &'f Part<'f>)],
}

/// Decides which commands will make `image`.
pub(super) fn link<'f>(
    session: &Session<'_>,
    group: &Group<'f>,
    image: &'f PlannedImage<'f>,
) -> Result<Link<'f>> {
    let (device, flavour) = (&image.device, group.flavour());
    let inputs = Inputs { group, image, device, parts: &image.parts };
    match (flavour.kind, flavour.driver) {
        (Kind::Hip, Driver::Old | Driver::New) | (Kind::OpenMp, Driver::New) if device.is_amd() => {
            let request = amdgpu::request(session, &inputs)?;
            inputs.in_one_go(request.whole()?).in_pieces(request, &image.plan)
        }
        (Kind::OpenMp | Kind::Cuda, Driver::New | Driver::Nvcc) if device.is_nvidia() => {
            Ok(inputs.in_one_go(nvptx::recipe(session, &inputs)?))
        }
        (Kind::OpenMp, Driver::New) if device.is_cpu() => {
            Ok(inputs.in_one_go(cpu::recipe(session, &inputs)?))
        }
        (kind, _) => bail!(
            "{}: relink does not support {} code for {} from {}",
            inputs.parts[0].0.label(),
            kind.name(),
            show(&device.triple),
            inputs.parts[0].0.origin()
        ),
    }
}

impl<'f> Inputs<'_, 'f> {
    fn subject(&self) -> String {
        format!("{} for {}", self.group.label(), self.device)
    }

    fn empty_recipe(&self, output: &str) -> Recipe<'f> {
        Recipe::new(format!("the device link of {}", self.subject()), output)
    }

    fn in_one_go(&self, recipe: Recipe<'f>) -> Link<'f> {
        let (mut undefined, purpose) = (self.image.undefined.clone(), recipe.purpose.clone());
        // No input has to define what the runtime brings.
        if self.group.flavour().kind == Kind::OpenMp {
            undefined.retain(|(symbol, _)| !openmp::is_runtime_symbol(symbol));
        }
        let job = Job {
            instructions: self.image.plan.whole_cost,
            is_suspect: self.group.flavour().kind == Kind::Hip && !undefined.is_empty(),
            explain: Box::new(move |error| explain_undefined(error, &purpose, &undefined)),
            ..recipe.into()
        };
        Link::in_one_go(job, self.image.kernels())
    }

    /// Whether a module needs a symbol that is `wanted`, and that none defines.
    fn needs_any(&self, wanted: impl Fn(&[u8]) -> bool) -> bool {
        let symbols = || {
            self.parts
                .iter()
                .flat_map(|(_, part)| part.symbols())
                .filter(|symbol| wanted(symbol.name))
        };
        let defined: HashSet<&[u8]> =
            symbols().filter(|symbol| symbol.defined).map(|symbol| symbol.name).collect();
        symbols().any(|symbol| !defined.contains(symbol.name))
    }

    /// A recipe with all modules as its files, and their arguments.
    fn recipe(&self, output: &str) -> (Recipe<'f>, Vec<Argument>) {
        let mut recipe = self.empty_recipe(output);
        let add = |&(unit, part): &(&'f Unit<'f>, &'f Part<'f>)| {
            Argument::file(&recipe.add_file(
                unit.object.member_name,
                part.module.image.format.extension(),
                unit.label(),
                &*part.module.data,
            ))
        };
        let files = self.parts.iter().map(add).collect();
        (recipe, files)
    }

    /// An LLVM tool that reads all the bitcode, and is its producer's own if possible.
    fn llvm_tool(&self, session: &Session<'_>, tool: LlvmTool) -> Result<Arc<Tool>> {
        let newest = self.newest();
        let release = newest.parts.iter().find_map(|part| part.facts.as_ref()?.release.as_deref());
        session.llvm.find_release(tool, newest.llvm_version, release).within(|| newest.label())
    }

    /// The unit from the newest LLVM, which decides what tools are new enough.
    fn newest(&self) -> &'f Unit<'f> {
        self.parts
            .iter()
            .map(|&(unit, _)| unit)
            .rev()
            .max_by_key(|unit| unit.llvm_version)
            .unwrap_or(self.parts[0].0)
    }
}

/// After link-time optimisation a linker cannot say which member needs a symbol, but the facts can.
fn explain_undefined(error: Error, purpose: &str, undefined: &[(&[u8], &str)]) -> Error {
    let said = error.to_string();
    let complaints: Vec<&str> =
        said.lines().filter(|line| line.to_lowercase().contains("undefined")).collect();
    // The linker's demangler may spell a name differently from ours, so any will do if none
    // matches.
    let is_named = |symbol: &[u8]| {
        complaints
            .iter()
            .any(|line| line.ends_with(&demangle(symbol)) || line.contains(&show(symbol)))
    };
    let all_count = !undefined.iter().any(|(symbol, _)| is_named(symbol));
    let lines: Vec<String> = undefined
        .iter()
        .filter(|(symbol, _)| !complaints.is_empty() && (all_count || is_named(symbol)))
        .map(|(symbol, user)| {
            format!(
                "\n  {user} needs the device symbol {}, which no input defines",
                demangle(symbol)
            )
        })
        .take(MOST_UNDEFINED_SHOWN)
        .collect();
    if lines.is_empty() {
        return error;
    }
    error!(
        "{purpose} has undefined symbols:{}\nDevice code can only use what is relinked with it: add the object or library that defines it.",
        lines.concat()
    )
}
