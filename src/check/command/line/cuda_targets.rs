//! The GPUs of nvcc's device link. Where the line does not name them, they depend on its version.

use itertools::Itertools;
use memchr::memmem;

use super::parsed::{Line, UnnamedTargets};
use crate::format::elf::Elf;
use crate::format::ptx;
use crate::target::nvidia;
use crate::text::show;
use crate::{Format, Target};

/// From this version of the cubin ABI on, a note names the toolkit, and `e_version` does not.
const FIRST_ABI_WITH_TOOLKIT_NOTE: u8 = 8;
const TOOLKIT_NOTE_TEXT: &[u8] = b"Cuda compilation tools, release ";
const E_VERSION: std::ops::Range<usize> = 20..24;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::check) struct CudaRelease {
    pub major: u32,
    pub minor: u32,
}

/// The values of `-arch`, `-code` and `-gencode`.
#[derive(Default)]
pub(super) struct Architectures {
    /// Only the last `-arch` counts.
    pub arch: Option<Vec<u8>>,
    pub codes: Vec<Vec<u8>>,
    pub gencodes: Vec<Vec<u8>>,
}

impl Architectures {
    pub fn is_empty(&self) -> bool {
        self.arch.is_none() && self.codes.is_empty() && self.gencodes.is_empty()
    }

    pub fn add_to(&self, line: &mut Line) {
        match self.arch.as_deref() {
            Some(b"all" | b"all-major") => line.unnamed_targets = Some(UnnamedTargets::All),
            Some(b"native") => line.unnamed_targets = Some(UnnamedTargets::Native),
            _ => {}
        }

        // Beside `-code`, `-arch` names only what the code is compiled from.
        let mut lists = Vec::from_iter(self.codes.iter().map(Vec::as_slice));
        if lists.is_empty() {
            lists.extend(self.arch.as_deref());
        }
        for gencode in &self.gencodes {
            lists.extend(memmem::find(gencode, b"code=").map(|at| &gencode[at..]));
        }
        let names = lists.iter().flat_map(|list| list.split(|byte| b",=[]\"".contains(byte)));
        let names = Vec::from_iter(names.map(show));

        let mut numbers = numbers_after("sm_", &names);
        numbers.extend(numbers_after("lto_", &names));
        if numbers.is_empty() {
            numbers = numbers_after("compute_", &names);
            if !numbers.is_empty() {
                let note = "the link names only virtual architectures, so the driver links at run \
                            time; it is not checked that each object has PTX for that";
                line.notes.push(note.to_owned());
            }
        }
        add_targets(line, &numbers);
    }
}

fn numbers_after<'n>(prefix: &str, names: &'n [String]) -> Vec<&'n str> {
    names.iter().filter_map(|name| name.strip_prefix(prefix)).collect()
}

fn add_targets(line: &mut Line, numbers: &[&str]) {
    for number in numbers.iter().unique() {
        line.targets.push(Target::from_input(&format!("sm_{number}")));
    }
}

impl CudaRelease {
    /// Returns the release of the toolkit that wrote an image, if the image says.
    pub fn of_image(format: Format, data: &[u8]) -> Option<Self> {
        if format == Format::Ptx {
            // PTX 7.0 came with CUDA 11.0, and their versions have moved in step since.
            let version = ptx::version(data)?;
            return Some(Self { major: u32::from(version.major) + 4, minor: version.minor.into() });
        }
        if Elf::parse(data).ok()?.header.abi_version >= FIRST_ABI_WITH_TOOLKIT_NOTE {
            return Self::after(TOOLKIT_NOTE_TEXT, data);
        }
        let version = u32::from_le_bytes(data.get(E_VERSION)?.try_into().ok()?);
        Some(Self { major: version / 10, minor: version % 10 })
    }

    fn after(text: &[u8], data: &[u8]) -> Option<Self> {
        let rest = &data[memmem::find(data, text)? + text.len()..];
        let numbers = rest.split(|byte| !byte.is_ascii_digit());
        let mut numbers = numbers.map(|digits| std::str::from_utf8(digits).ok()?.parse().ok());
        Some(Self { major: numbers.next()??, minor: numbers.next()?? })
    }

    /// Returns nothing for a release whose choice is not known.
    fn choice(self, targets: UnnamedTargets) -> Vec<Target> {
        let release = (self.major, self.minor);
        match targets {
            UnnamedTargets::Default => Vec::from_iter(nvidia::default_target(release)),
            UnnamedTargets::All => nvidia::major_targets(release),
            UnnamedTargets::Native => Vec::new(),
        }
    }
}

impl Line {
    /// Adds the GPUs that nvcc would choose, if it is of the `release` that compiled the objects.
    pub fn add_unnamed_targets(&mut self, release: Option<CudaRelease>) {
        let Some(unnamed) = self.unnamed_targets else { return };
        let targets = release.map(|release| release.choice(unnamed)).unwrap_or_default();
        self.targets.extend_from_slice(&targets);

        match (release, &targets[..]) {
            (_, []) => self.notes.push(
                "the GPUs that nvcc chooses for this link are not known, and are not checked; \
                 name them with -arch"
                    .to_owned(),
            ),
            (Some(CudaRelease { major, minor }), [target]) => self.notes.push(format!(
                "the link has no -arch, so nvcc links for {target}, the default of CUDA \
                 {major}.{minor}, which compiled the objects"
            )),
            _ => {}
        }
    }
}
