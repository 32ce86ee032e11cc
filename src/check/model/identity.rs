//! Reads one image, and compares its actual format and target with the id under which its container
//! lists it.

use super::device::{self, DeviceCode};
use super::scope::ImageSet;
use crate::format::Magic;
use crate::inventory::{format_of, starts_container};
use crate::target::Vendor;
use crate::text::show;
use crate::{Container, Format, Image, Result};

pub(super) enum ImageIdentity<'d> {
    /// The image differs from what its id says. The text completes a sentence about the image.
    Misfiled(String),
    /// Only the vendor's compiler can read the image.
    Opaque,
    Read(DeviceCode<'d>),
}

pub(super) fn read<'d>(
    set: &ImageSet<'_>,
    image: &Image,
    data: &'d [u8],
) -> Result<ImageIdentity<'d>> {
    if starts_container(data) || Magic::of(data) == Magic::Archive {
        return Ok(ImageIdentity::Opaque);
    }

    let (mut format, is_relocatable) = format_of(data);
    // Long comments may hide the directives by which PTX is recognised.
    if (image.format, format) == (Format::Ptx, Format::Unknown) {
        format = Format::Ptx;
    }
    if let Some(truth) = wrong_format(image, format) {
        return Ok(ImageIdentity::Misfiled(truth));
    }
    if is_relocatable && must_be_finished(set, image, format) {
        let truth = "is a relocatable object, which no runtime loads";
        return Ok(ImageIdentity::Misfiled(truth.to_owned()));
    }

    let Some(code) = device::read(format, data)? else { return Ok(ImageIdentity::Opaque) };
    Ok(match &code.target {
        Some(own) if image.names_processor() && !own.may_be_filed_as(&image.target) => {
            ImageIdentity::Misfiled(format!("is code for {}", show(own.to_string())))
        }
        None if format == Format::Ptx => {
            ImageIdentity::Misfiled("has no .target directive".to_owned())
        }
        _ => ImageIdentity::Read(code),
    })
}

fn wrong_format(image: &Image, found: Format) -> Option<String> {
    let vendor = Vendor::of(&image.triple, &image.target);
    if matches!(image.format, Format::LtoIr | Format::Spirv) {
        return None;
    }

    if found == Format::Unknown {
        // Other vendors, and future entries of NVIDIA's fatbins, may have any format.
        let may_be_unknown =
            vendor == Vendor::Other || image.innermost_container().header_decides_format();
        if image.format == Format::Unknown && may_be_unknown {
            return None;
        }
        return Some("is no device code of any known format".to_owned());
    }
    if found != image.format {
        return Some(format!("is really {}", found.name()));
    }
    match (vendor, found) {
        (Vendor::Amd, Format::Cubin | Format::Ptx | Format::Object)
        | (Vendor::Nvidia, Format::CodeObject | Format::Object) => {
            Some("is code for another machine".to_owned())
        }
        _ => None,
    }
}

fn must_be_finished(set: &ImageSet<'_>, image: &Image, format: Format) -> bool {
    if set.is_link_input || image.container == Container::Bare {
        return false;
    }
    // A library may hand relocatable cubins to nvJitLink, but registers no kernel with them.
    format == Format::CodeObject || (format == Format::Cubin && !set.names.is_empty())
}
