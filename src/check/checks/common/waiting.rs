//! Objects that wait for a device link, and the ways in which a link can leave them out.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use crate::check::command::line::{DeviceLink, FileNaming};
use crate::check::finding::FindingCause;
use crate::check::model::scope::{ObjectDriver, Waiting};
use crate::check::model::{FileId, Link, LinkInput};
use crate::check::wording::{NEEDS, subject};
use crate::check::{Code, Finding};
use crate::naming::Role;

/// The last tested clang whose device link extracts an archive member only if other device code
/// needs it, and never for a kernel that the host launches.
const LAZY_ARCHIVES_UNTIL: u32 = 16;
/// The first tested clang that takes the kernels of an archive, whichever clang compiled it.
const WHOLE_ARCHIVES_FROM: u32 = 19;
/// The last tested clang that defines no fat binary for the objects that `-l` names.
const NO_LIBRARIES_UNTIL: u32 = 19;

pub const LINK_LEFT_THEM_OUT: &str = "Its link left out the device code of some objects. `fatsaw \
                                      explain` on the inputs of that link tells why.";

/// Why the old driver's device link does not see an object that the host link takes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum IgnoredInput {
    ForLinkerOnly,
    InLazyArchive,
    NamedAsLibrary,
}

pub fn parts<'p>(objects: &[&Waiting<'p>]) -> Vec<&'p LinkInput<'p>> {
    objects.iter().map(|waiting| waiting.part).collect()
}

pub fn wanted<'p>(objects: &[&Waiting<'p>]) -> Vec<&'p [u8]> {
    objects.iter().map(|waiting| waiting.wants).collect()
}

pub fn registered_names<'p>(objects: &[&Waiting<'p>]) -> Vec<&'p [u8]> {
    objects.iter().flat_map(|waiting| waiting.names).copied().collect()
}

/// Returns the handles that `objects` need. A linker that misses the objects' fat binaries reports
/// these handles as undefined too.
pub fn handles<'p>(objects: &[&Waiting<'p>]) -> Vec<&'p [u8]> {
    let needs = objects.iter().flat_map(|waiting| waiting.part.needs());
    needs.filter(|name| Role::of(name) == Some(Role::Handle)).collect()
}

pub fn has_entries(waiting: &Waiting<'_>) -> bool {
    matches!(waiting.driver, ObjectDriver::New(_))
}

pub fn needed_by(finding: Finding, objects: &[&Waiting<'_>]) -> Finding {
    finding.about(BTreeSet::from_iter(wanted(objects))).at("needs", parts(objects))
}

/// Completes a finding about rdc objects that a link leaves out. If the objects come from several
/// drivers, every link leaves some out, so `mixed-drivers` is then the cause.
pub fn left_out(finding: Finding, objects: &[&Waiting<'_>]) -> Finding {
    needed_by(finding, objects)
        .cured_by_relinking(parts(objects))
        .effect_of(FindingCause::Code(Code::MixedDrivers))
}

/// Whether the link is known to have no device link of the sort that `waiting` needs.
pub fn lacks_its_device_link(link: &Link<'_>, waiting: &Waiting<'_>) -> bool {
    let needed = match waiting.driver {
        ObjectDriver::Old => DeviceLink::Hip,
        ObjectDriver::New(_) => DeviceLink::Offload,
        ObjectDriver::Nvcc => DeviceLink::Nvcc,
    };
    link.command.device_link.is_some_and(|present| present != needed)
}

/// Returns the objects that no later link can give an image, since they are linked already or have
/// lost their device code. They are grouped by file, and by whether they use offload entries.
pub fn without_device_code<'l, 'p>(link: &'l Link<'p>) -> Vec<Vec<&'l Waiting<'p>>> {
    let mut by_file: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for waiting in link.objects_without_image() {
        if !waiting.has_code && waiting.part.damage.is_none() {
            by_file.entry((waiting.part.file, has_entries(waiting))).or_default().push(waiting);
        }
    }
    by_file.into_values().collect()
}

/// Reports the objects that the old driver overlooks because of `reason`.
pub fn overlooked(code: Code, link: &Link<'_>, reason: IgnoredInput) -> Vec<Finding> {
    if link.command.device_link != Some(DeviceLink::Hip) {
        return Vec::new();
    }
    let mut objects = link.rdc_objects();
    objects
        .retain(|it| it.driver == ObjectDriver::Old && why_ignored(link, it.part) == Some(reason));
    if objects.is_empty() {
        return Vec::new();
    }

    let alone = link.modules().files_that_stand_alone();
    let (certain, possible): (Vec<_>, Vec<_>) =
        objects.into_iter().partition(|waiting| reason.is_certain(link, waiting.part, &alone));
    let mut findings = Vec::new();
    for (objects, is_certain) in [(possible, false), (certain, true)] {
        if !objects.is_empty() {
            findings.push(reason.finding(code, &objects).error_if(is_certain));
        }
    }
    findings
}

/// Returns why the old driver's device link ignores `part`, if it does. Unless the command's name
/// shows its release, the linking clang is assumed to be the one that compiled `part`.
fn why_ignored(link: &Link<'_>, part: &LinkInput<'_>) -> Option<IgnoredInput> {
    let naming = link.command.naming_of(part);
    if naming == Some(FileNaming::ToLinkerOnly) {
        return Some(IgnoredInput::ForLinkerOnly);
    }
    if !part.is_in_archive() && naming != Some(FileNaming::AsLibrary) {
        return None;
    }
    let reads_whole_archives = link.line.llvm_release() >= Some(WHOLE_ARCHIVES_FROM);
    if reads_whole_archives && naming == Some(FileNaming::ByPath) {
        return None;
    }
    let version = part.llvm_version()?;
    if part.is_in_archive() && version <= LAZY_ARCHIVES_UNTIL {
        Some(IgnoredInput::InLazyArchive)
    } else if naming == Some(FileNaming::AsLibrary) && version <= NO_LIBRARIES_UNTIL {
        Some(IgnoredInput::NamedAsLibrary)
    } else {
        None
    }
}

impl IgnoredInput {
    /// Whether the device link is certain to ignore `part`. A compiler wrapper such as hipcc may
    /// unpack archives for clang, and other device code may pull a member in.
    fn is_certain(self, link: &Link<'_>, part: &LinkInput<'_>, alone: &HashSet<FileId>) -> bool {
        match self {
            Self::ForLinkerOnly => true,
            Self::InLazyArchive => link.line.is_clang && alone.contains(&part.file),
            Self::NamedAsLibrary => link.line.is_clang,
        }
    }

    fn finding(self, code: Code, objects: &[&Waiting<'_>]) -> Finding {
        let cause = match self {
            Self::ForLinkerOnly => {
                "Clang does not look into a file that stands after -Wl or -Xlinker"
            }
            Self::InLazyArchive => {
                "Up to clang 16, a device link takes from an archive only what other device code \
                 needs, and no kernel for the host"
            }
            Self::NamedAsLibrary => {
                "Clang 19 defines no fat binary for the objects that -l names; the archive's path \
                 works"
            }
        };
        let who = subject(parts(objects), NEEDS);
        let message = format!("{who} an image that this link does not make. {cause}");
        let mut finding = left_out(Finding::error(code, message).about(handles(objects)), objects);
        if objects[0].part.llvm_version() == Some(15) {
            let caveat = "Clang 15 fails on a device link without input: if no rdc object \
                          remains, drop --hip-link -fgpu-rdc.";
            finding.details.push(caveat.to_owned());
        }
        finding
    }
}
