//! The objects of a relink, each taken apart into its host code and its unlinked device modules.

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use crate::error::{Within, bail, error};
use crate::format::archive::Stamp;
use crate::format::{Magic, bitcode, nv_fatbin};
use crate::input::Contents;
use crate::inventory::{Host, format_of};
use crate::manifest::{self, Manifest};
use crate::text::{raw, show, show_path};
use crate::{
    Container, Format, Image, Input, Inventory, Member, Result, Selection, Target, parallel,
};

/// An input, open for as long as its objects are in use.
pub(super) enum Source {
    File(Input),
    /// What `extract --host` wrote, and its manifest.
    Folder(Vec<Extracted>, PathBuf),
}

pub(super) struct Extracted {
    name: String,
    path: PathBuf,
    host: Contents,
    modules: Vec<(Image, PathBuf, Contents)>,
}

pub(super) struct Object<'a> {
    /// `file(member)`, for messages.
    pub label: String,
    /// What `groups` calls it.
    pub name: String,
    /// What the output archive calls it.
    pub member_name: &'a [u8],
    pub stamp: Stamp,
    /// Whether it was given by itself, and not in an archive or a folder.
    pub is_loose: bool,
    /// The whole object, or only its host bitcode if it was compiled with `-flto`.
    pub host: Cow<'a, [u8]>,
    /// Empty if the object passes through unchanged.
    pub modules: Vec<DeviceModule<'a>>,
    /// Parts of device symbols' names that were changed, and which the host must change too.
    pub changed_ids: Vec<(Vec<u8>, Vec<u8>)>,
}

pub(super) struct DeviceModule<'a> {
    pub image: Image,
    pub data: Cow<'a, [u8]>,
    /// For PTX from an NVIDIA fatbin, its whole entry there.
    pub fatbin_entry: Option<&'a [u8]>,
}

impl Source {
    pub fn open(path: &Path) -> Result<Self> {
        if !path.is_dir() {
            return Input::open(path).map(Self::File);
        }
        let manifest = Manifest::read(path)?;
        let hosts = manifest.hosts.ok_or_else(|| {
            error!("{}: it has no host objects; extract it with --host", show_path(path))
        })?;
        let read = |name: &str| {
            let file = manifest::resolve(path, name)?;
            Contents::of(&file)
                .within(|| format!("cannot read {}", show_path(&file)))
                .map(|contents| (file, contents))
        };
        let mut objects = Vec::new();
        for host in hosts {
            let (path, contents) = read(&host.path)?;
            objects.push(Extracted { name: host.name, path, host: contents, modules: Vec::new() });
        }
        for extracted in manifest.images.into_iter().filter(|extracted| !extracted.image.linked) {
            let (file, contents) = read(&extracted.path)?;
            let owner = extracted.host.and_then(|host| objects.get_mut(host));
            owner
                .ok_or_else(|| {
                    error!("{}: the manifest gives it no host object", show_path(&file))
                })?
                .modules
                .push((extracted.image, file, contents));
        }
        Ok(Self::Folder(objects, path.join(manifest::FILE_NAME)))
    }

    /// All files that were read.
    pub fn files(&self) -> Vec<&PathBuf> {
        match self {
            Self::File(input) => input.files().collect(),
            Self::Folder(objects, manifest) => {
                let modules =
                    objects.iter().flat_map(|object| &object.modules).map(|(_, path, _)| path);
                objects.iter().map(|object| &object.path).chain(modules).chain([manifest]).collect()
            }
        }
    }

    pub fn objects(&self, selection: &Selection) -> Result<Vec<Object<'_>>> {
        match self {
            Self::File(input) => {
                parallel::try_map(&input.members()?, |member| from_member(member, selection))
            }
            Self::Folder(objects, _) => {
                objects.iter().map(|object| from_folder(object, selection)).collect()
            }
        }
    }
}

impl<'a> Object<'a> {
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

fn from_member<'a>(member: &Member<'a>, selection: &Selection) -> Result<Object<'a>> {
    let inventory = Inventory::of(member)?;
    let mut object = Object::without_modules(member);
    match &inventory.host {
        Host::Elf(elf) if !elf.is_relocatable() => {
            bail!(
                "{member}: it is a shared library or an executable, whose device code is linked already; relink takes objects and archives"
            )
        }
        Host::None if !inventory.fat_binaries.is_empty() => {
            bail!(
                "{member}: it is device code with no host object; relink takes objects, archives and the folders of `extract --host`"
            )
        }
        _ => {}
    }
    let unlinked = || inventory.images().filter(|image| !image.linked);
    if unlinked().any(|image| image.is_unread_container)
        && selection.has_member(member)
        && let Some(unsupported) = inventory.unsupported()
    {
        bail!("{member}: {}", unsupported.reason);
    }
    let selected = unlinked().filter(|image| selection.has_image_for_any_target(image)).count();
    if selected == 0 || !selection.has_member(member) {
        return Ok(object);
    }
    if selected < unlinked().count() {
        bail!(
            "{member}: the selection takes only some of its device code, but an object is relinked whole or not at all"
        );
    }
    for fat_binary in inventory
        .fat_binaries
        .iter()
        .filter(|fat_binary| fat_binary.images.iter().any(|image| !image.linked))
    {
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
    if let Host::Bitcode(bitcode) = inventory.host {
        object.host = bitcode;
    }
    Ok(object)
}

fn from_folder<'a>(extracted: &'a Extracted, selection: &Selection) -> Result<Object<'a>> {
    let member = Member {
        name: Some(extracted.name.as_bytes()),
        ..Member::whole(&extracted.path, &extracted.host)
    };
    let mut object =
        Object { label: show_path(&extracted.path), ..Object::without_modules(&member) };
    if !selection.has_member(&member)
        || !extracted.modules.iter().all(|(image, ..)| selection.has_image_for_any_target(image))
    {
        bail!(
            "{}: only --target can narrow a folder, whose host objects have lost their device code",
            object.label
        );
    }
    for (image, path, contents) in &extracted.modules {
        // The user may have replaced the file. What is in an NVIDIA fatbin has no magic to go by.
        let format = if image.innermost_container() == Container::NvFatbin {
            image.format
        } else {
            format_of(contents).0
        };
        match format {
            Format::Bitcode => check_processor(image, contents).within(|| show_path(path))?,
            _ if format == image.format => {}
            _ => bail!("{}: it should be {}, and is not", show_path(path), image.format.name()),
        }
        object.modules.push(DeviceModule {
            image: Image { format, ..image.clone() },
            data: Cow::Borrowed(contents),
            fatbin_entry: None,
        });
    }
    Ok(object)
}

/// A linker would compile a module for the wrong GPU without a word.
fn check_processor(image: &Image, module: &[u8]) -> Result<()> {
    let found = Target::from_input(&bitcode::File::parse(module)?.outline()?.processor);
    if image.names_processor() && !["", image.target.processor()].contains(&found.processor()) {
        bail!(
            "it is compiled for {}, and the manifest says {}",
            show(found.to_string()),
            image.target_name()
        );
    }
    Ok(())
}
