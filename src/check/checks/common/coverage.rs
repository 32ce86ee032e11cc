//! Whether a GPU finds code among some images.

use crate::target::Vendor;
use crate::{Format, Image, Target};

/// Returns the modes of `gpu` in which it can load none of `images`.
pub fn unserved_modes(gpu: &Target, images: &[&Image]) -> Vec<Target> {
    if images.iter().any(|image| is_compiled_for_any_gpu_like(gpu, image)) {
        return Vec::new();
    }
    let offers = Vec::from_iter(images.iter().map(|image| image.offer()));
    let unserved = gpu.choose(&offers).into_iter().filter(|choice| choice.image.is_none());
    unserved.map(|choice| choice.gpu).collect()
}

/// OpenMP compiles bitcode that names no processor for the GPU that it finds.
fn is_compiled_for_any_gpu_like(gpu: &Target, image: &Image) -> bool {
    let vendor = Vendor::of(&image.triple, &image.target);
    image.format == Format::Bitcode
        && !image.names_processor()
        && vendor != Vendor::Other
        && vendor == Vendor::of("", gpu)
}
