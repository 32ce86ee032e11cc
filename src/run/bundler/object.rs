//! An ELF object with a section for each bundle, or with none.

use serde::{Deserialize, Serialize};

use super::BundlerInput;
use crate::format::bytes::Rope;
use crate::format::elf::Elf;
use crate::format::{Magic, bundle};
use crate::input::FileData;

/// The section of the host's bundle holds only this byte, since the object itself is the host's
/// code.
const HOST_PLACEHOLDER: &[u8] = b"\0";

pub(super) struct BundledObject<'a> {
    elf: Elf<'a>,
    pub bundles: Vec<UnbundledEntry<'a>>,
}

pub(super) struct UnbundledEntry<'a> {
    pub id: Vec<u8>,
    pub data: &'a [u8],
}

/// What an output holds.
#[derive(Serialize, Deserialize)]
pub(super) enum OutputSource {
    Nothing,
    /// The bundle at this position.
    Bundle(usize),
    WholeObject,
    ObjectWithoutBundles,
}

impl<'a> BundledObject<'a> {
    /// Parses `data`. Returns `None` unless the bundles are the last sections, and all device
    /// bundles are bitcode.
    pub fn read(data: &'a [u8]) -> Option<Self> {
        let elf = Elf::parse(data).ok().filter(Elf::is_relocatable)?;
        let mut bundles = Vec::new();
        for (index, section) in elf.sections.iter().enumerate() {
            match section.name.strip_prefix(bundle::MAGIC) {
                Some(id) => bundles
                    .push(UnbundledEntry { id: id.to_vec(), data: elf.contents(index).ok()? }),
                None if bundles.is_empty() => {}
                None => return None,
            }
        }
        let is_usual = |bundle: &UnbundledEntry<'_>| {
            if bundle.is_host() {
                bundle.data == HOST_PLACEHOLDER
            } else {
                Magic::of(bundle.data) == Magic::Bitcode
            }
        };
        bundles.iter().all(is_usual).then_some(Self { elf, bundles })
    }
}

impl UnbundledEntry<'_> {
    pub fn is_host(&self) -> bool {
        self.id.starts_with(b"host-")
    }
}

impl BundlerInput for BundledObject<'_> {
    type Lesson = Vec<OutputSource>;

    fn ids(&self) -> Vec<&[u8]> {
        self.bundles.iter().map(|bundle| &bundle.id[..]).collect()
    }

    fn guess_lesson(&self, outputs: &[FileData]) -> Option<Self::Lesson> {
        let source_of = |output: &FileData| {
            let positions = 0..self.bundles.len();
            match Vec::from_iter(positions.filter(|&at| self.bundles[at].data == &output[..]))[..] {
                [position] => Some(OutputSource::Bundle(position)),
                [] if output.is_empty() => Some(OutputSource::Nothing),
                [] if &output[..] == self.elf.data => Some(OutputSource::WholeObject),
                [] => Some(OutputSource::ObjectWithoutBundles),
                // If several bundles equal the output, it is unknown which one the bundler took.
                _ => None,
            }
        };
        outputs.iter().map(source_of).collect()
    }

    fn unbundle(&self, lesson: &Self::Lesson) -> Option<Vec<Rope<'_>>> {
        let output = |source: &OutputSource| match source {
            OutputSource::Nothing => Some(Rope::default()),
            OutputSource::Bundle(position) => Some(Rope::of(self.bundles.get(*position)?.data)),
            OutputSource::WholeObject => Some(Rope::of(self.elf.data)),
            OutputSource::ObjectWithoutBundles => {
                self.elf.truncated_as_by_llvm_objcopy(self.elf.sections.len() - self.bundles.len())
            }
        };
        lesson.iter().map(output).collect()
    }
}
