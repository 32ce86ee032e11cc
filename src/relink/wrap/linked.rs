//! A group whose images are linked and packed, and the unique names that its wrapper gets.

use super::container::Container;
use crate::edit::{EditPlan, Step};
use crate::format::elf::{Section, abi};
use crate::format::open_ends;
use crate::rdc::group::Group;
use crate::rdc::source::RdcObject;
use crate::relink::session::Session;
use crate::{Result, naming, parallel};

/// Hex digits in a tag.
const TAG_LENGTH: usize = 20;

/// A hash of all input objects. Two libraries may have an object in common, and the names generated
/// for that object must differ between the libraries.
pub(in crate::relink) struct RunId(blake3::Hasher);

impl RunId {
    pub fn of(objects: &[RdcObject<'_>]) -> Self {
        let mut hasher = blake3::Hasher::new();
        for hash in parallel::map(objects, |object| blake3::hash(&object.host)) {
            hasher.update(hash.as_bytes());
        }
        Self(hasher)
    }

    /// Returns a tag for `what`, which belongs to the object at `position`.
    pub(super) fn tag(&self, position: usize, what: &[u8]) -> String {
        let mut hasher = self.0.clone();
        hasher.update(&(position as u64).to_le_bytes()).update(what);
        hasher.finalize().to_hex()[..TAG_LENGTH].to_owned()
    }
}

/// A group whose images are linked.
pub(in crate::relink) struct LinkedGroup<'g> {
    pub group: &'g Group<'g>,
    pub(super) images: Vec<Vec<u8>>,
    pub fat_binary: Container,
    pub(super) tag: String,
}

/// An object that this relink adds.
pub(in crate::relink) struct WrapperObject {
    pub name: String,
    pub data: Vec<u8>,
}

impl<'g> LinkedGroup<'g> {
    /// Packs `images`, which are in the order of the group's devices.
    pub fn new(
        session: &Session<'_>,
        run: &RunId,
        group: &'g Group<'g>,
        images: Vec<Vec<u8>>,
    ) -> Result<Self> {
        let fat_binary = Container::pack(session, group, &images)?;
        let tag = run.tag(group.owners().next().map_or(0, |unit| unit.position), &fat_binary.data);
        Ok(Self { group, images, fat_binary, tag })
    }

    /// Returns a symbol name that no other group has.
    pub(super) fn name(&self, prefix: &str) -> Vec<u8> {
        format!("{prefix}_{}", self.tag).into_bytes()
    }

    /// Returns the name of a symbol by which the wrapper pulls one member out of an archive.
    pub(super) fn anchor(&self, number: usize) -> Vec<u8> {
        [self.name(naming::OWN_ANCHOR), format!("_{number}").into_bytes()].concat()
    }

    pub(super) fn wrapper(&self, data: Vec<u8>) -> WrapperObject {
        WrapperObject { name: format!("fatsaw-{}.o", self.tag), data }
    }

    /// Returns the plan that every wrapper starts from, which adds the fat binary.
    pub(super) fn fat_binary_plan(&self) -> EditPlan<'_> {
        let section = self.fat_binary.section();
        let name = self.name(naming::OWN_FAT_BINARY);
        let size = section.data.len() as u64;
        let symbol = Step::DefineSymbol { name, section: section.name.to_vec(), offset: 0, size };
        let mut plan = EditPlan { steps: vec![Step::AddSection(section), symbol] };

        // `explain` compares these weak functions and indirect calls with the device code of the
        // application.
        let ends = open_ends::write(self.group.open_ends());
        if !ends.is_empty() {
            let section =
                Section::new(open_ends::SECTION, abi::SHT_PROGBITS, abi::SectionFlags(0), 1);
            plan.push(Step::AddSection(section.with_data(ends)));
        }
        plan
    }
}
