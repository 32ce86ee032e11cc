//! The device link of one image, with one file for each vendor.

mod amdgpu;
mod cpu;
mod inputs;
pub(super) mod libraries;
mod nvptx;
mod openmp;
mod undefined;

use self::inputs::Inputs;
pub(super) use self::undefined::MOST_UNDEFINED_SHOWN;
use super::session::Session;
use crate::device_link::{ImageLink, Recipe, WholeLink};
use crate::error::bail;
use crate::rdc::group::{Group, PlannedImage};
use crate::rdc::openmp_symbols::is_openmp_runtime;
use crate::rdc::unit::UnitDriver;
use crate::text::show;
use crate::{Kind, Result};

/// Decides which commands will make `image`.
pub(super) fn link<'f>(
    session: &Session<'_>,
    group: &Group<'f>,
    image: &'f PlannedImage<'f>,
) -> Result<ImageLink<'f>> {
    let device = &image.device;
    let flavour = group.flavour();
    let inputs = Inputs { group, image, device, parts: &image.parts };
    match (flavour.kind, flavour.driver) {
        (Kind::Hip, UnitDriver::Old | UnitDriver::New) | (Kind::OpenMp, UnitDriver::New)
            if device.is_amd() =>
        {
            let request = amdgpu::request(session, &inputs)?;
            Ok(ImageLink::as_planned(whole_link(&inputs, request.whole()?), request, &image.plan))
        }
        (Kind::OpenMp | Kind::Cuda, UnitDriver::New | UnitDriver::Nvcc) if device.is_nvidia() => {
            Ok(ImageLink::in_one_go(whole_link(&inputs, nvptx::recipe(session, &inputs)?)))
        }
        (Kind::OpenMp, UnitDriver::New) if device.is_cpu() => {
            Ok(ImageLink::in_one_go(whole_link(&inputs, cpu::recipe(session, &inputs)?)))
        }
        (kind, _) => bail!(
            "{}: relink does not support {} code for {} from {}",
            inputs.parts[0].unit.label(),
            kind.name(),
            show(&device.triple),
            inputs.parts[0].unit.origin()
        ),
    }
}

/// Returns the link that makes the whole image with `recipe`.
fn whole_link<'f>(inputs: &Inputs<'_, 'f>, recipe: Recipe<'f>) -> WholeLink<'f> {
    let kind = inputs.group.flavour().kind;
    let mut uses = inputs.image.undefined.clone();
    // OpenMP's device runtime defines its own symbols, so no input has to.
    if kind == Kind::OpenMp {
        uses.retain(|used| !is_openmp_runtime(used.symbol));
    }

    let purpose = recipe.purpose.clone();
    WholeLink {
        recipe,
        kernels: inputs.image.kernels(),
        instructions: inputs.image.plan.whole_cost,
        is_suspect: kind == Kind::Hip && !uses.is_empty(),
        explain: Box::new(move |error| undefined::explain(error, &purpose, &uses)),
    }
}
