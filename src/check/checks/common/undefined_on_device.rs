//! Device symbols that no rdc object defines, and the finished images that may have them.

use std::collections::{HashMap, HashSet};

use crate::check::finding::Cause;
use crate::check::model::modules::Undefined;
use crate::check::model::{Link, Part, device};
use crate::check::wording::listed;
use crate::check::{Code, Finding};
use crate::inventory::FatBinary;
use crate::text::demangle;

pub struct Missing<'l, 'p> {
    pub symbol: Undefined<'l, 'p>,
    /// The input whose finished image has a symbol of that name.
    pub home: Option<&'p Part<'p>>,
}

/// Returns what the link's device code, or only its host code, needs in vain.
pub fn find<'l, 'p>(link: &'l Link<'p>) -> Vec<Missing<'l, 'p>> {
    let mut undefined = link.modules().undefined(|module| link.device_link_compiles(module));
    // With only a log we see just some of the inputs. If the linker did not report a symbol as
    // undefined, assume that an unseen file defines it.
    if link.command.has_only_logged_inputs {
        undefined.retain(|symbol| link.log.calls_undefined(symbol.name));
    }
    if undefined.is_empty() {
        return Vec::new();
    }

    let names: HashSet<&[u8]> = undefined.iter().map(|symbol| symbol.name).collect();
    let mut homes = HashMap::new();
    for part in link.parts_with_finished_images() {
        for fat_binary in part.inventory.fat_binaries.iter().filter(|it| !part.is_link_input(it)) {
            let defined = defined_names(fat_binary, &names).unwrap_or_default();
            homes.extend(defined.into_iter().map(|name| (name, part)));
        }
    }
    let with_home =
        |symbol: Undefined<'l, 'p>| Missing { home: homes.get(symbol.name).copied(), symbol };
    undefined.into_iter().map(with_home).collect()
}

/// Returns those of `names` that the first image of `fat_binary` defines.
fn defined_names<'n>(
    fat_binary: &FatBinary<'_>,
    names: &HashSet<&'n [u8]>,
) -> Option<Vec<&'n [u8]>> {
    let (opened, image) = (fat_binary.open().ok()?, fat_binary.images.first()?);
    let data = opened.image(image).ok()?;
    let code = device::read(image.format, &data).ok()??;
    let defined = code.symbols.iter().filter(|symbol| symbol.is_defined);
    Some(defined.filter_map(|symbol| names.get(&*symbol.name).copied()).collect())
}

impl<'p> Missing<'_, 'p> {
    pub fn is_used_on_device(&self) -> bool {
        !self.symbol.users.is_empty()
    }

    pub fn may_be_in_compilers_library(&self, link: &Link<'_>) -> bool {
        self.home.is_none()
            && self.symbol.users[0].may_find_elsewhere(self.symbol.name)
            && !link.log.calls_undefined(self.symbol.name)
    }

    /// Returns the inputs with finished images in the language of the symbol's users.
    pub fn suspects(&self, finished: &[&'p Part<'p>]) -> Vec<&'p Part<'p>> {
        let kind = self.symbol.users[0].image.kind;
        let mut suspects = finished.to_vec();
        suspects.retain(|part| part.inventory.images().any(|image| image.kind == kind));
        suspects
    }

    /// `rest` continues the sentence that says who needs the symbol.
    pub fn finding(&self, code: Code, link: &Link<'_>, rest: &str) -> Finding {
        let Undefined { name, ref users, is_certain, .. } = self.symbol;
        let users = Vec::from_iter(users.iter().map(|module| module.part));
        let message =
            format!("the device symbol {} is needed by {}{rest}", demangle(name), listed(&users));
        let mut finding = Finding::error(code, message).about([name]).at("needs", users);
        if link.log.calls_undefined(name) {
            return finding;
        }

        if !link.modules().gaps().is_empty() || link.line.is_incomplete {
            let doubt = "Device code that fatsaw cannot read may define it.";
            finding = finding.error_if(false).with_details([doubt.to_owned()]);
        } else if !is_certain {
            let doubt = "The link succeeds if link-time optimisation finds that the use is dead.";
            finding = finding.error_if(false).with_details([doubt.to_owned()]);
        }
        finding.effect_of(Cause::Code(Code::DamagedContainer))
    }
}
