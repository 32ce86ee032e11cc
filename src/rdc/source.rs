//! The objects of a relink, each taken apart into its host code and its unlinked device modules.

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use crate::error::{Within, bail};
use crate::format::archive::Stamp;
use crate::format::{Magic, bitcode, nv_fatbin};
use crate::input::FileData;
use crate::inventory::{FatBinary, HostFile, format_of};
use crate::manifest::{self, Manifest};
use crate::text::{raw, show, show_path};
use crate::{
    Container, Format, Image, Input, Inventory, Member, Result, Selection, Target, parallel,
};

/// An input, open for as long as its objects are in use.
pub(crate) enum RdcInput {
    File(Input),
    Folder(Folder),
}

/// A folder that `extract --host` wrote.
pub(crate) struct Folder {
    objects: Vec<ExtractedObject>,
    manifest_path: PathBuf,
}

struct ExtractedObject {
    name: String,
    host: OpenFile,
    modules: Vec<ExtractedModule>,
}

struct ExtractedModule {
    image: Image,
    file: OpenFile,
}

struct OpenFile {
    path: PathBuf,
    contents: FileData,
}

pub(crate) struct RdcObject<'a> {
    /// `file(member)`, for messages.
    pub label: String,
    /// The object's name in the output of `groups`.
    pub name: String,
    /// The object's member name in the output archive.
    pub member_name: &'a [u8],
    pub stamp: Stamp,
    /// Whether the object was given by itself, and not in an archive or a folder.
    pub is_loose: bool,
    /// The whole object, or only its host bitcode if it was compiled with `-flto`.
    pub host: Cow<'a, [u8]>,
    /// Empty if the object passes through unchanged.
    pub modules: Vec<DeviceModule<'a>>,
    /// The compilation ids that were changed in the modules, and that must change in the host code
    /// too.
    pub changed_ids: Vec<IdChange>,
}

/// The replacement of a compilation id with another of the same length.
pub(crate) struct IdChange {
    pub old: Vec<u8>,
    pub new: Vec<u8>,
}

pub(crate) struct DeviceModule<'a> {
    pub image: Image,
    pub data: Cow<'a, [u8]>,
    /// For PTX from an NVIDIA fatbin, its whole entry there.
    pub fatbin_entry: Option<&'a [u8]>,
}

impl RdcInput {
    pub fn open(path: &Path) -> Result<Self> {
        if path.join(manifest::FILE_NAME).exists() {
            Folder::open(path).map(Self::Folder)
        } else {
            Input::open(path).map(Self::File)
        }
    }

    /// Returns all files that were read.
    pub fn files(&self) -> Vec<&PathBuf> {
        match self {
            Self::File(input) => input.files().collect(),
            Self::Folder(folder) => folder.files(),
        }
    }

    pub fn objects(&self, selection: &Selection) -> Result<Vec<RdcObject<'_>>> {
        match self {
            Self::File(input) => {
                parallel::try_map(&input.members()?, |member| from_member(member, selection))
            }
            Self::Folder(folder) => {
                folder.objects.iter().map(|object| from_folder(object, selection)).collect()
            }
        }
    }
}

impl Folder {
    fn open(path: &Path) -> Result<Self> {
        let manifest = Manifest::read(path)?;
        let Some(hosts) = manifest.hosts else {
            bail!("{}: the folder has no host objects; extract with --host", show_path(path));
        };

        let mut objects = Vec::new();
        for host in hosts {
            let file = OpenFile::in_folder(path, &host.path)?;
            objects.push(ExtractedObject { name: host.name, host: file, modules: Vec::new() });
        }

        for extracted in manifest.images.into_iter().filter(|extracted| !extracted.image.linked) {
            let file = OpenFile::in_folder(path, &extracted.path)?;
            let Some(owner) = extracted.host.and_then(|host| objects.get_mut(host)) else {
                bail!("{}: the manifest gives it no host object", show_path(&file.path));
            };
            owner.modules.push(ExtractedModule { image: extracted.image, file });
        }
        Ok(Self { objects, manifest_path: path.join(manifest::FILE_NAME) })
    }

    fn files(&self) -> Vec<&PathBuf> {
        let hosts = self.objects.iter().map(|object| &object.host.path);
        let modules = self.objects.iter().flat_map(|object| &object.modules);
        hosts.chain(modules.map(|module| &module.file.path)).chain([&self.manifest_path]).collect()
    }
}

impl OpenFile {
    fn in_folder(folder: &Path, name: &str) -> Result<Self> {
        let path = manifest::resolve(folder, name)?;
        let contents =
            FileData::of(&path).within(|| format!("cannot read {}", show_path(&path)))?;
        Ok(Self { path, contents })
    }
}

impl<'a> RdcObject<'a> {
    fn without_modules(member: &Member<'a>) -> Self {
        Self {
            label: member.to_string(),
            name: raw(member.own_name()),
            member_name: member.base_name(),
            stamp: member.stamp,
            is_loose: member.name.is_none(),
            host: member.data.into(),
            modules: Vec::new(),
            changed_ids: Vec::new(),
        }
    }

    pub fn has_bitcode_host(&self) -> bool {
        !self.modules.is_empty() && Magic::of(&self.host) == Magic::Bitcode
    }
}

fn from_member<'a>(member: &Member<'a>, selection: &Selection) -> Result<RdcObject<'a>> {
    let inventory = Inventory::of(member)?;
    check_is_relocatable(member, &inventory)?;

    let mut object = RdcObject::without_modules(member);
    if !is_selected(member, &inventory, selection)? {
        return Ok(object);
    }
    for fat_binary in inventory.fat_binaries.iter().filter(|found| has_unlinked_image(found)) {
        let modules =
            fat_binary.images.iter().cloned().zip(fat_binary.image_data().within(|| member)?);
        let mut entries = match fat_binary.stored {
            Cow::Borrowed(stored) if fat_binary.container == Container::NvFatbin => {
                nv_fatbin::parse(stored).within(|| member)?.entries.into_iter()
            }
            _ => Vec::new().into_iter(),
        };
        for (image, data) in modules {
            let entry = entries.next().filter(|entry| entry.kind == nv_fatbin::KIND_PTX);
            let fatbin_entry = entry.map(|entry| entry.stored);
            object.modules.push(DeviceModule { image, data, fatbin_entry });
        }
    }
    if let HostFile::Bitcode(bitcode) = inventory.host {
        object.host = bitcode;
    }
    Ok(object)
}

fn has_unlinked_image(fat_binary: &FatBinary<'_>) -> bool {
    fat_binary.images.iter().any(|image| !image.linked)
}

fn check_is_relocatable(member: &Member<'_>, inventory: &Inventory<'_>) -> Result<()> {
    match &inventory.host {
        HostFile::Elf(elf) if !elf.is_relocatable() => bail!(
            "{member}: it is a shared library or an executable, whose device code is linked \
             already; relink takes objects and archives"
        ),
        HostFile::None if !inventory.fat_binaries.is_empty() => bail!(
            "{member}: it is device code with no host object; relink takes objects, archives and \
             the folders of `extract --host`"
        ),
        _ => Ok(()),
    }
}

/// Whether `selection` takes the unlinked device code of `member`. It must take all or none.
fn is_selected(
    member: &Member<'_>,
    inventory: &Inventory<'_>,
    selection: &Selection,
) -> Result<bool> {
    if !selection.has_member(member) {
        return Ok(false);
    }

    let unlinked = Vec::from_iter(inventory.images().filter(|image| !image.linked));
    if unlinked.iter().any(|image| image.is_unread_container)
        && let Some(unsupported) = inventory.unsupported()
    {
        bail!("{member}: {}", unsupported.reason);
    }

    let selected =
        unlinked.iter().filter(|image| selection.has_image_for_any_target(image)).count();
    if selected > 0 && selected < unlinked.len() {
        bail!(
            "{member}: the selection takes only some of its device code, but an object is \
             relinked whole or not at all"
        );
    }
    Ok(selected > 0)
}

fn from_folder<'a>(extracted: &'a ExtractedObject, selection: &Selection) -> Result<RdcObject<'a>> {
    let host = &extracted.host;
    let member = Member {
        name: Some(extracted.name.as_bytes()),
        ..Member::whole(&host.path, &host.contents)
    };
    let mut object =
        RdcObject { label: show_path(&host.path), ..RdcObject::without_modules(&member) };
    if !selection.has_member(&member)
        || !extracted.modules.iter().all(|module| selection.has_image_for_any_target(&module.image))
    {
        bail!(
            "{}: only --target can select from an extracted folder, since its host objects no \
             longer hold their device code",
            object.label
        );
    }

    for ExtractedModule { image, file: OpenFile { path, contents } } in &extracted.modules {
        // The user may have replaced the file. An image from an NVIDIA fatbin has no magic number
        // to go by.
        let format = if image.innermost_container().header_decides_format() {
            image.format
        } else {
            format_of(contents).0
        };
        if format == Format::Bitcode {
            check_processor(image, contents).within(|| show_path(path))?;
        } else if format != image.format {
            bail!("{}: the file is not in the format {}", show_path(path), image.format.name());
        }

        object.modules.push(DeviceModule {
            image: Image { format, ..image.clone() },
            data: Cow::Borrowed(contents),
            fatbin_entry: None,
        });
    }
    Ok(object)
}

/// Fails if `module` is for another GPU than the manifest says. A linker would silently compile it
/// for the wrong GPU.
fn check_processor(image: &Image, module: &[u8]) -> Result<()> {
    let found = Target::from_input(&bitcode::BitcodeFile::parse(module)?.outline()?.processor);
    if image.names_processor() && !["", image.target.processor()].contains(&found.processor()) {
        bail!(
            "it is compiled for {}, and the manifest says {}",
            show(found.to_string()),
            image.target_name()
        );
    }
    Ok(())
}
