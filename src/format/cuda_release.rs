//! Which release of the CUDA toolkit wrote a cubin or some PTX.

use memchr::memmem;

use super::elf::Elf;
use super::image_format::Format;
use super::ptx;

/// From this version of the cubin ABI on, a note names the toolkit, and `e_version` does not.
const FIRST_ABI_WITH_TOOLKIT_NOTE: u8 = 8;
const TOOLKIT_NOTE_TEXT: &[u8] = b"Cuda compilation tools, release ";
const E_VERSION: std::ops::Range<usize> = 20..24;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct CudaRelease {
    pub major: u32,
    pub minor: u32,
}

impl CudaRelease {
    /// Returns the release of the toolkit that wrote an image, if the image says. For PTX that is
    /// the first release with its version.
    pub fn of_image(format: Format, data: &[u8]) -> Option<Self> {
        if format == Format::Ptx {
            let version = ptx::version(data)?;
            return Self::first_with_ptx(version.major.into(), version.minor.into());
        }
        if Elf::parse(data).ok()?.header.abi_version >= FIRST_ABI_WITH_TOOLKIT_NOTE {
            return Self::after(TOOLKIT_NOTE_TEXT, data);
        }
        let version = u32::from_le_bytes(data.get(E_VERSION)?.try_into().ok()?);
        Some(Self { major: version / 10, minor: version % 10 })
    }

    /// Returns the first CUDA release with this PTX version, from the release history in NVIDIA's
    /// PTX ISA. CUDA 12.6 brought no new version.
    fn first_with_ptx(major: u32, minor: u32) -> Option<Self> {
        Some(match (major, minor) {
            (..6, _) => return None,
            (6, ..3) => Self { major: 9, minor },
            (6, _) => Self { major: 10, minor: minor - 3 },
            (8, 6..) => Self { major: 12, minor: minor + 1 },
            _ => Self { major: major + 4, minor },
        })
    }

    fn after(text: &[u8], data: &[u8]) -> Option<Self> {
        let rest = &data[memmem::find(data, text)? + text.len()..];
        let numbers = rest.split(|byte| !byte.is_ascii_digit());
        let mut numbers = numbers.map(|digits| std::str::from_utf8(digits).ok()?.parse().ok());
        Some(Self { major: numbers.next()??, minor: numbers.next()?? })
    }
}
