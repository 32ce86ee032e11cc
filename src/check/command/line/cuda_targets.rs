//! The GPUs of nvcc's device link. If the link line names none, they depend on nvcc's version.

use itertools::Itertools;
use memchr::memmem;

use super::parsed::{Line, UnnamedTargets};
use crate::Target;
use crate::format::cuda_release::CudaRelease;
use crate::target::nvidia;
use crate::text::show;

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
                            time; fatsaw does not check that each object has PTX for them";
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
    /// Returns the GPUs that this release of nvcc chooses, or none if its choice is not known.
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
    /// Adds the GPUs that nvcc would choose, assuming that the nvcc which links has the same
    /// `release` as the nvcc that compiled the objects.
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
