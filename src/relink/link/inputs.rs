//! The inputs of one image's device link, with the queries that the links of all vendors share.

use std::collections::HashSet;
use std::sync::Arc;

use crate::Result;
use crate::device_link::Recipe;
use crate::error::Within;
use crate::format::bitcode;
use crate::rdc::device::Device;
use crate::rdc::group::{Group, PlannedImage};
use crate::rdc::unit::{Unit, UnitPart};
use crate::relink::session::Session;
use crate::toolchain::{LlvmTool, Tool};

/// What the linked image is called in the work folder.
pub(super) const OUTPUT: &str = "image";

pub(super) struct Inputs<'r, 'f> {
    pub group: &'r Group<'f>,
    pub image: &'r PlannedImage<'f>,
    pub device: &'r Device,
    /// The modules to link, in link order.
    pub parts: &'r [UnitPart<'f>],
}

impl<'f> Inputs<'_, 'f> {
    /// Names the image in messages.
    pub fn subject(&self) -> String {
        format!("{} for {}", self.group.label(), self.device)
    }

    pub fn empty_recipe(&self) -> Recipe<'f> {
        Recipe::new(format!("the device link of {}", self.subject()), OUTPUT)
    }

    pub fn bitcode_modules(&self) -> impl Iterator<Item = &'f bitcode::ModuleFacts<'f>> {
        self.parts.iter().filter_map(|input| input.part.bitcode.as_ref())
    }

    /// Whether a module needs a symbol that is `wanted`, and that no module defines.
    pub fn needs_any(&self, wanted: impl Fn(&[u8]) -> bool) -> bool {
        let symbols = self.parts.iter().flat_map(|input| input.part.symbols());
        let mut defined = HashSet::new();
        let mut needed = HashSet::new();
        for symbol in symbols.filter(|symbol| wanted(symbol.name)) {
            if symbol.defined {
                defined.insert(symbol.name);
            } else {
                needed.insert(symbol.name);
            }
        }
        !needed.is_subset(&defined)
    }

    /// Finds an LLVM tool that can read all the bitcode, preferably from the release that produced
    /// it.
    pub fn llvm_tool(&self, session: &Session<'_>, tool: LlvmTool) -> Result<Arc<Tool>> {
        let newest = self.newest_unit();
        let release = newest.bitcode_modules().find_map(|module| module.release.as_deref());
        session.llvm.find_release(tool, newest.llvm_version, release).within(|| newest.label())
    }

    /// Returns the first unit that the newest LLVM compiled. That unit sets the minimum version of
    /// the tools.
    pub fn newest_unit(&self) -> &'f Unit<'f> {
        let mut newest = self.parts[0].unit;
        for input in self.parts {
            if input.unit.llvm_version > newest.llvm_version {
                newest = input.unit;
            }
        }
        newest
    }
}
