//! Writes images, and on request their host objects, into a folder.

use std::collections::HashSet;
use std::path::Path;

use crate::edit::EditPlan;
use crate::error::{Within, bail};
use crate::format::bytes::{Rope, until_nul};
use crate::interrupt::{self, Temporary, mappings};
use crate::inventory::{FatBinary, HostFile};
use crate::manifest::{self, ExtractedHost, ExtractedImage, Manifest};
use crate::text::{count, file_name, raw, show_path};
use crate::{Format, Image, Input, Inventory, Result, Selection, Unsupported, output, parallel};

/// What [`extract`] writes. The default is all images.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct ExtractOptions {
    /// The images to write.
    pub selection: Selection,
    /// Whether to add the host objects, so that the folder can be relinked.
    pub hosts: bool,
    /// Whether to also write the images that [`Inventory::scanned`] finds.
    pub scan: bool,
}

/// The selected images of one fat binary, which is opened only once for all of them.
struct Batch<'r, 'a> {
    inventory: &'r Inventory<'a>,
    /// The index of `inventory`, and so of its host object in the manifest.
    host_index: usize,
    fat_binary: &'r FatBinary<'a>,
    files: Vec<ImageFile<'r>>,
}

struct ImageFile<'r> {
    image: &'r Image,
    name: String,
}

/// Writes the selected images of `inputs` into `folder`, inflated, with a `manifest.json`, and
/// returns how many there are. If `folder` is `-`, the one selected image goes to standard output.
pub fn extract(inputs: &[Input], folder: &Path, options: &ExtractOptions) -> Result<usize> {
    extract_and_warn(inputs, folder, options, |_| {})
}

/// Like [`extract`], but first calls `warn` with the device code that cannot be read.
#[doc(hidden)]
pub fn extract_and_warn(
    inputs: &[Input],
    folder: &Path,
    options: &ExtractOptions,
    warn: impl FnOnce(&[Unsupported]),
) -> Result<usize> {
    let inventories = read_inventories(inputs, options)?;
    let unsupported = parallel::map(&inventories, Inventory::unsupported);
    warn(&Vec::from_iter(unsupported.into_iter().flatten()));

    let mut names = FileNames::default();
    let batches = select_images(&inventories, &options.selection, &mut names)?;
    let total = batches.iter().map(|batch| batch.files.len()).sum();

    if output::is_standard_output(folder) {
        if total > 1 || options.hosts {
            bail!(
                "`-o -` takes one image and no host object, but the selection has {}; narrow it \
                 with --target or --member",
                count(total, "image")
            );
        }
        batches[0].write(|_, contents| output::write_file(folder, contents))?;
        return Ok(total);
    }

    let stage = StagedFolder::new(folder)?;
    parallel::try_map(&batches, |batch| batch.write(|name, contents| stage.write(name, contents)))?;
    let mut hosts = None;
    if options.hosts {
        hosts = Some(write_hosts(&inventories, &mut names, &stage)?);
    }
    write_manifest(&batches, hosts, &stage)?;

    mappings::check_unchanged()?;
    stage.commit(&names.in_order)?;
    Ok(total)
}

fn read_inventories<'a>(
    inputs: &'a [Input],
    options: &ExtractOptions,
) -> Result<Vec<Inventory<'a>>> {
    let mut members = Vec::new();
    for input in inputs {
        members.extend(input.members()?.into_iter().filter(|it| options.selection.has_member(it)));
    }
    let inventories = parallel::try_map(&members, Inventory::for_reading)?;
    if options.scan {
        return inventories.into_iter().map(Inventory::scanned).collect();
    }
    Ok(inventories)
}

/// Gives each selected image a file name. Fails if no image is selected.
fn select_images<'r, 'a>(
    inventories: &'r [Inventory<'a>],
    selection: &Selection,
    names: &mut FileNames,
) -> Result<Vec<Batch<'r, 'a>>> {
    let mut batches = Vec::new();
    for (host_index, inventory) in inventories.iter().enumerate() {
        for fat_binary in &inventory.fat_binaries {
            let mut files = Vec::new();
            for image in fat_binary.images.iter().filter(|image| selection.has_image(image)) {
                files.push(ImageFile { image, name: names.for_image(inventory, image) });
            }
            if !files.is_empty() {
                batches.push(Batch { inventory, host_index, fat_binary, files });
            }
        }
    }

    if batches.is_empty() {
        if inventories.iter().any(|inventory| inventory.images().next().is_some()) {
            bail!("no image matches the selection; `fatsaw list` shows what there is");
        }
        bail!("there is no device code to extract that fatsaw can read");
    }
    Ok(batches)
}

impl Batch<'_, '_> {
    /// Calls `write` with the file name and the inflated contents of each image.
    fn write(&self, write: impl Fn(&str, &Rope<'_>) -> Result<()> + Sync) -> Result<()> {
        let member = self.inventory.member;
        let opened = self.fat_binary.open().within(|| member)?;
        parallel::try_map(&self.files, |ImageFile { image, name }| {
            let data = opened
                .image(image)
                .within(|| format!("{member}: the image for {}", image.target_name()))?;
            // A fatbin holds PTX as a C string, and a text file has no NUL.
            let contents = if image.format == Format::Ptx { until_nul(&data) } else { &data };
            write(name, &Rope::of(contents))
        })?;
        Ok(())
    }
}

fn write_manifest(
    batches: &[Batch<'_, '_>],
    hosts: Option<Vec<ExtractedHost>>,
    stage: &StagedFolder<'_>,
) -> Result<()> {
    let mut images = Vec::new();
    for batch in batches {
        let host = hosts.is_some().then_some(batch.host_index);
        for file in &batch.files {
            images.push(ExtractedImage {
                path: file.name.clone(),
                image: file.image.clone(),
                host,
            });
        }
    }

    let json = crate::text::json(&Manifest::new(images, hosts)).map_err(crate::Error::new)?;
    stage.write(manifest::FILE_NAME, &Rope::of(json.into_bytes()))
}

fn write_hosts(
    inventories: &[Inventory<'_>],
    names: &mut FileNames,
    stage: &StagedFolder<'_>,
) -> Result<Vec<ExtractedHost>> {
    inventories.iter().map(|inventory| write_host(inventory, names, stage)).collect()
}

/// Writes a member without the device code that `relink` will take from the folder.
fn write_host(
    inventory: &Inventory<'_>,
    names: &mut FileNames,
    stage: &StagedFolder<'_>,
) -> Result<ExtractedHost> {
    let member = &inventory.member;
    let contents = match &inventory.host {
        HostFile::Elf(elf) => {
            let plan = EditPlan::removing_sections(inventory.unlinked_sections());
            plan.apply(elf).within(|| member)?.data
        }
        HostFile::Bitcode(bitcode) => Rope::of(&**bitcode),
        HostFile::Windows(_) => {
            bail!("{member}: --host takes no Windows file, since none can be relinked")
        }
        HostFile::None => Rope::of(member.data),
    };
    let path = names.unique(&format!("{}.host", stem(inventory)), "o");
    stage.write(&path, &contents)?;
    Ok(ExtractedHost { path, name: raw(member.base_name()) })
}

fn stem(inventory: &Inventory<'_>) -> String {
    let name = inventory.member.base_name();
    file_name(name.strip_suffix(b".o").unwrap_or(name))
}

/// Hands out file names that differ, even on a file system that ignores case.
#[derive(Default)]
struct FileNames {
    /// The names so far, in lower case.
    taken: HashSet<String>,
    in_order: Vec<String>,
}

impl FileNames {
    fn for_image(&mut self, inventory: &Inventory<'_>, image: &Image) -> String {
        let target = file_name(image.target_name().replace('/', "_").as_bytes());
        self.unique(&format!("{}.{target}", stem(inventory)), image.format.extension())
    }

    fn unique(&mut self, stem: &str, extension: &str) -> String {
        let mut name = format!("{stem}.{extension}");
        // Numbering starts at the count of all files so far. That number is nearly always free, so
        // thousands of members with one name do not cause a quadratic search.
        let mut number = self.in_order.len();
        while !self.taken.insert(name.to_lowercase()) {
            number += 1;
            name = format!("{stem}.{number}.{extension}");
        }
        self.in_order.push(name.clone());
        name
    }
}

/// A hidden folder that is filled first, so that a failure leaves the real one as it was.
struct StagedFolder<'r> {
    folder: &'r Path,
    temporary: Temporary,
}

impl<'r> StagedFolder<'r> {
    fn new(folder: &'r Path) -> Result<Self> {
        let nearest =
            folder.ancestors().find(|ancestor| ancestor.exists()).unwrap_or(Path::new("."));
        let temporary = Temporary::folder_in(nearest, ".fatsaw-")
            .map_err(|error| error.kind())
            .within(|| format!("cannot write into {}", show_path(nearest)))?;
        Ok(Self { folder, temporary })
    }

    fn write(&self, name: &str, contents: &Rope<'_>) -> Result<()> {
        let written = std::fs::File::create_new(self.temporary.path().join(name))
            .and_then(|mut file| contents.write_to(&mut file));
        written.within(|| format!("cannot write {}", show_path(self.folder.join(name))))
    }

    /// Moves the staged files into the real folder. The manifest goes last, so a folder with a
    /// manifest is complete.
    fn commit(&self, names: &[String]) -> Result<()> {
        let _uninterrupted = interrupt::leftovers();
        std::fs::create_dir_all(self.folder)
            .within(|| format!("cannot create {}", show_path(self.folder)))?;

        for name in names.iter().map(String::as_str).chain([manifest::FILE_NAME]) {
            let destination = self.folder.join(name);
            std::fs::rename(self.temporary.path().join(name), &destination)
                .within(|| format!("cannot write {}", show_path(&destination)))?;
        }
        Ok(())
    }
}
