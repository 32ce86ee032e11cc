//! Releases of CUDA's driver and of ROCm, and the oldest release that loads an image.
//!
//! `docs/packaging.md` gives the source of each rule.

use std::fmt;
use std::str::FromStr;

use serde::Serialize;

use crate::error::error;
use crate::format::cuda_release::CudaRelease;
use crate::format::{bitcode, compressed, device_elf};
use crate::inventory::FatBinary;
use crate::target::Vendor;
use crate::text::show;
use crate::{Compression, Container, Error, Format, Image, Result};

/// A release of CUDA's driver or of ROCm, such as `cuda-12.2` or `rocm-6.1`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(into = "String")]
pub struct Runtime {
    is_rocm: bool,
    major: u32,
    minor: u32,
}

const fn cuda(major: u32, minor: u32) -> Runtime {
    Runtime { is_rocm: false, major, minor }
}

const fn rocm(major: u32, minor: u32) -> Runtime {
    Runtime { is_rocm: true, major, minor }
}

/// The oldest runtime that loads an image, and the feature of the image that requires that runtime.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct RuntimeNeed {
    pub runtime: Runtime,
    pub cause: String,
    /// How the user can avoid this requirement.
    pub remedy: &'static str,
}

impl Runtime {
    pub(crate) fn vendor(self) -> Vendor {
        if self.is_rocm { Vendor::Amd } else { Vendor::Nvidia }
    }

    /// Whether sites may still run an older release, so that requiring this release excludes some.
    pub(crate) fn rules_out_any(self) -> bool {
        self > if self.is_rocm { rocm(5, 0) } else { cuda(11, 0) }
    }

    pub(crate) fn in_words(self) -> String {
        let Self { is_rocm, major, minor } = self;
        format!("{} {major}.{minor}", if is_rocm { "ROCm" } else { "a driver for CUDA" })
    }
}

impl fmt::Display for Runtime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}.{}", if self.is_rocm { "rocm" } else { "cuda" }, self.major, self.minor)
    }
}

impl From<Runtime> for String {
    fn from(runtime: Runtime) -> Self {
        runtime.to_string()
    }
}

impl FromStr for Runtime {
    type Err = Error;

    /// Parses a release. A missing minor version is 0, and a patch level is ignored.
    fn from_str(text: &str) -> Result<Self> {
        let read = || {
            let text = text.trim().to_ascii_lowercase();
            let (name, version) = text.split_at_checked("cuda".len())?;
            let numbers = version.trim_start_matches(['-', '_', '/', '@', ' ']).split('.');
            let numbers: Vec<u32> = numbers.map(|it| it.parse().ok()).collect::<Option<_>>()?;
            let major = numbers[0];
            let minor = numbers.get(1).copied().unwrap_or(0);
            // A major version from 50 on is a driver's version, such as 550, or a release without
            // its dot.
            let is_release = major < 50 && numbers.len() <= 3 && matches!(name, "cuda" | "rocm");
            is_release.then_some(Self { is_rocm: name == "rocm", major, minor })
        };
        read().ok_or_else(|| {
            error!(
                "`{}` is not a runtime; name a release like rocm-6.1, or like cuda-12.2 for the \
                 driver for which nvidia-smi shows that CUDA version",
                show(text)
            )
        })
    }
}

impl RuntimeNeed {
    /// Returns the oldest runtime that loads `image`, whose inflated bytes are `data`. For an input
    /// of a device link, neither the container nor the minor version of PTX matters, since the link
    /// repacks its inputs and compiles their PTX.
    pub fn of(
        fat_binary: &FatBinary<'_>,
        image: &Image,
        data: &[u8],
        is_link_input: bool,
    ) -> Option<Self> {
        let of_container = if is_link_input { None } else { Self::of_container(fat_binary, image) };
        of_container.max(Self::of_code(image, data, is_link_input))
    }

    fn new(runtime: Runtime, cause: impl Into<String>, remedy: &'static str) -> Option<Self> {
        Some(Self { runtime, cause: cause.into(), remedy })
    }

    fn of_container(fat_binary: &FatBinary<'_>, image: &Image) -> Option<Self> {
        match (fat_binary.container, Vendor::of(&image.triple, &image.target)) {
            (Container::CompressedBundle, Vendor::Amd) => {
                let version = compressed::parse(&fat_binary.stored).ok()?.version;
                // ROCm 6.2 crashes on version 1, which `old-compression` reports.
                let runtime =
                    [rocm(6, 3), rocm(6, 2), rocm(7, 1)].get(usize::from(version) - 1).copied()?;
                let remedy =
                    "`fatsaw compress` changes that, with --bundle-version 2 or --method none.";
                Self::new(runtime, format!("a compressed bundle of version {version}"), remedy)
            }
            (_, Vendor::Nvidia) if image.compression == Compression::Zstd => {
                let remedy = "`fatsaw compress --method lz4` changes that.";
                Self::new(cuda(12, 4), "zstd-compressed code", remedy)
            }
            _ => None,
        }
    }

    fn of_code(image: &Image, data: &[u8], is_link_input: bool) -> Option<Self> {
        let version = match image.format {
            Format::Ptx | Format::Cubin => {
                let CudaRelease { major, minor } = CudaRelease::of_image(image.format, data)?;
                return if image.format == Format::Ptx && !is_link_input {
                    let remedy = "Add a cubin for that GPU, or compile with an older toolkit.";
                    Self::new(
                        cuda(major, minor),
                        format!("only PTX of CUDA {major}.{minor}"),
                        remedy,
                    )
                } else {
                    Self::new(
                        cuda(major, 0),
                        format!("code of CUDA {major}"),
                        "Compile with an older toolkit.",
                    )
                };
            }
            Format::CodeObject => device_elf::code_object_version(data)?,
            Format::Bitcode if image.triple.starts_with("amdg") => {
                bitcode::BitcodeFile::parse(data)
                    .ok()?
                    .outline_with_flags()
                    .ok()?
                    .code_object_version()?
            }
            _ => return None,
        };
        let runtime = match version {
            ..4 => return None,
            4 => rocm(4, 1),
            5 => rocm(5, 2),
            _ => rocm(6, 3),
        };
        let remedy = "Compile with a lower -mcode-object-version.";
        Self::new(runtime, format!("code object version {version}"), remedy)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn releases_are_read_as_modules_and_package_managers_spell_them() {
        for text in ["cuda-12.2", "CUDA 12.2", "cuda/12.2.1", "cuda@12.2", "cuda12.2"] {
            assert_eq!(text.parse::<Runtime>().unwrap(), cuda(12, 2), "{text}");
        }
        assert_eq!("ROCm-6".parse::<Runtime>().unwrap(), rocm(6, 0));
        assert!(rocm(6, 10) > rocm(6, 9));
        for text in ["", "12.2", "cuda", "cuda-550", "cuda-122", "cuda-12.x", "hip-6.1", "cudé"] {
            assert!(text.parse::<Runtime>().is_err(), "{text}");
        }
    }
}
