//! Writes images, and on request their host objects, into a folder.

use std::collections::HashSet;
use std::path::Path;

use crate::edit::{Plan, Step};
use crate::error::{Within, bail};
use crate::format::bytes::{Rope, until_nul};
use crate::interrupt::{self, Temporary, mappings};
use crate::inventory::{FatBinary, Host};
use crate::manifest::{self, ExtractedHost, ExtractedImage, Manifest};
use crate::text::{count, file_name, raw, show_path};
use crate::{Format, Image, Input, Inventory, Result, Selection, Unsupported, output, parallel};

/// What [`extract`] writes. The default is all images.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct ExtractOptions {
    /// The images.
    pub selection: Selection,
    /// Adds the host objects, so that the folder can be relinked.
    pub hosts: bool,
    /// Also takes what [`Inventory::scanned`] finds.
    pub scan: bool,
}

/// The selected images of one fat binary, with their file names.
struct Batch<'r, 'a> {
    inventory: &'r Inventory<'a>,
    fat_binary: &'r FatBinary<'a>,
    files: Vec<(&'r Image, String)>,
    host: usize,
}

/// Writes the selected images of `inputs` into `folder`, inflated, with a `manifest.json`, and
/// returns how many there are. If `folder` is `-`, the one selected image goes to standard output.
pub fn extract(inputs: &[Input], folder: &Path, options: &ExtractOptions) -> Result<usize> {
    extract_and_warn(inputs, folder, options, |_| {})
}

/// [`extract`], which first tells `warn` of the device code that cannot be read.
#[doc(hidden)]
pub fn extract_and_warn(
    inputs: &[Input],
    folder: &Path,
    options: &ExtractOptions,
    warn: impl FnOnce(&[Unsupported]),
) -> Result<usize> {
    let (selection, with_hosts) = (&options.selection, options.hosts);
    let mut inventories = Inventory::of_all(inputs, |member| selection.has_member(member))?;
    if options.scan {
        inventories = inventories.into_iter().map(Inventory::scanned).collect::<Result<_>>()?;
    }
    let unsupported = parallel::map(&inventories, Inventory::unsupported);
    warn(&Vec::from_iter(unsupported.into_iter().flatten()));

    let mut names = Names::default();
    let mut batches = Vec::new();
    for (host, inventory) in inventories.iter().enumerate() {
        for fat_binary in &inventory.fat_binaries {
            let selected = fat_binary.images.iter().filter(|image| selection.has_image(image));
            let files: Vec<_> =
                selected.map(|image| (image, names.for_image(inventory, image))).collect();
            batches.extend((!files.is_empty()).then_some(Batch {
                inventory,
                fat_binary,
                files,
                host,
            }));
        }
    }
    let total = batches.iter().map(|batch| batch.files.len()).sum();
    if total == 0 {
        let any = inventories.iter().any(|inventory| inventory.images().next().is_some());
        bail!(
            "{}",
            if any {
                "no image matches the selection; `fatsaw list` shows what there is"
            } else {
                "there is no device code to extract that fatsaw can read"
            }
        );
    }
    if output::is_standard_output(folder) {
        if total > 1 || with_hosts {
            bail!(
                "`-o -` takes one image and no host object, but the selection has {}; narrow it with --target or --member",
                count(total, "image")
            );
        }
        return batches[0]
            .write(|_, contents| output::write_file(folder, contents))
            .map(|()| total);
    }

    let stage = Stage::new(folder)?;
    parallel::try_map(&batches, |batch| batch.write(|name, contents| stage.write(name, contents)))?;
    let hosts = with_hosts
        .then(|| {
            inventories.iter().map(|inventory| write_host(inventory, &mut names, &stage)).collect()
        })
        .transpose()?;
    let images = batches.iter().flat_map(|batch| {
        let host = with_hosts.then_some(batch.host);
        batch.files.iter().map(move |(image, path)| ExtractedImage {
            path: path.clone(),
            image: (*image).clone(),
            host,
        })
    });
    let json =
        crate::text::json(&Manifest::new(images.collect(), hosts)).map_err(crate::Error::new)?;
    stage.write(manifest::FILE_NAME, &Rope::of(json.into_bytes()))?;
    mappings::check_unchanged()?;
    stage.commit(&names.in_order).map(|()| total)
}

impl Batch<'_, '_> {
    fn write(&self, write: impl Fn(&str, &Rope<'_>) -> Result<()> + Sync) -> Result<()> {
        let opened = self.fat_binary.open().within(|| self.inventory.member)?;
        let written = parallel::try_map(&self.files, |(image, name)| {
            let data = opened.image(image).within(|| {
                format!("{}: the image for {}", self.inventory.member, image.target_name())
            })?;
            // A fatbin holds PTX as a C string, and a text file has no NUL.
            write(
                name,
                &Rope::of(if image.format == Format::Ptx { until_nul(&data) } else { &data }),
            )
        });
        written.map(drop)
    }
}

/// Writes a member without the device code that `relink` will take from the folder.
fn write_host(
    inventory: &Inventory<'_>,
    names: &mut Names,
    stage: &Stage<'_>,
) -> Result<ExtractedHost> {
    let member = &inventory.member;
    let contents = match &inventory.host {
        Host::Elf(elf) => {
            let plan = Plan {
                steps: inventory.unlinked_sections().into_iter().map(Step::RemoveSection).collect(),
            };
            plan.apply(elf).within(|| member)?.data
        }
        Host::Bitcode(bitcode) => Rope::of(&**bitcode),
        Host::None => Rope::of(member.data),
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
struct Names {
    taken: HashSet<String>,
    in_order: Vec<String>,
}

impl Names {
    fn for_image(&mut self, inventory: &Inventory<'_>, image: &Image) -> String {
        let target = file_name(image.target_name().replace('/', "_").as_bytes());
        self.unique(&format!("{}.{target}", stem(inventory)), image.format.extension())
    }

    fn unique(&mut self, stem: &str, extension: &str) -> String {
        let mut name = format!("{stem}.{extension}");
        // The position among all files is free nearly always, so thousands of twins cost no search.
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
struct Stage<'r> {
    folder: &'r Path,
    temporary: Temporary,
}

impl<'r> Stage<'r> {
    fn new(folder: &'r Path) -> Result<Self> {
        let nearest =
            folder.ancestors().find(|ancestor| ancestor.exists()).unwrap_or(Path::new("."));
        let temporary = Temporary::folder_in(nearest, ".fatsaw-").map_err(|error| error.kind());
        Ok(Self {
            folder,
            temporary: temporary.within(|| format!("cannot write into {}", show_path(nearest)))?,
        })
    }

    fn write(&self, name: &str, contents: &Rope<'_>) -> Result<()> {
        let written = std::fs::File::create_new(self.temporary.path().join(name))
            .and_then(|mut file| contents.write_to(&mut file));
        written.within(|| format!("cannot write {}", show_path(self.folder.join(name))))
    }

    /// The manifest goes last: a folder that has one is complete.
    fn commit(&self, names: &[String]) -> Result<()> {
        let _uninterrupted = interrupt::leftovers();
        std::fs::create_dir_all(self.folder)
            .within(|| format!("cannot create {}", show_path(self.folder)))?;
        names.iter().map(String::as_str).chain([manifest::FILE_NAME]).try_for_each(|name| {
            let destination = self.folder.join(name);
            std::fs::rename(self.temporary.path().join(name), &destination)
                .within(|| format!("cannot write {}", show_path(&destination)))
        })
    }
}
