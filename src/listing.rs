//! What `list` shows of files, folders and wheels.

mod saved;

use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use serde::{Deserialize, Serialize, Serializer};

pub(crate) use self::saved::SavedListing;
use crate::package::{
    self, FileCode, Package, PackageCode, PackageForm, PackageSummary, PackagedFile,
};
use crate::target::PresentTargets;
use crate::text::raw;
use crate::{
    Error, Image, Inventory, Kernel, Member, OffloadSection, OffloadSymbol, Result, Selection,
    Unsupported, parallel,
};

/// This many members keep all cores busy, and their inventories take little memory.
const MEMBERS_AT_A_TIME: usize = 512;

/// What to list beside the images. The default asks for nothing more.
#[derive(Default)]
pub struct Options {
    /// The images to list.
    pub selection: Selection,
    /// Whether ordinary data sections are searched for containers too.
    pub scan: bool,
    /// Whether the URI of each image is listed, where it has one.
    pub uris: bool,
    /// Whether the offload sections are listed.
    pub sections: bool,
    /// Whether the offload symbols are listed.
    pub symbols: bool,
    /// Whether the kernels are listed.
    pub kernels: bool,
}

/// The device code of some files, in their order. What was not asked for is `None`.
#[derive(Default, Serialize)]
pub struct Listing {
    /// The selected images.
    pub images: Vec<ListedImage>,
    /// The files and members that may have more device code.
    pub unsupported: Vec<Unsupported>,
    /// See [`Options::sections`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sections: Option<Vec<OffloadSection>>,
    /// See [`Options::symbols`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub symbols: Option<Vec<OffloadSymbol>>,
    /// See [`Options::kernels`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kernels: Option<Vec<Kernel>>,
    /// A summary of each folder and wheel.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub packages: Vec<PackageSummary>,
    /// The errors from reading the inputs. If there are any, the listing is incomplete.
    #[serde(skip_serializing_if = "Vec::is_empty", serialize_with = "as_messages")]
    pub errors: Vec<Error>,
}

/// An image, with the fields that only a listing has.
#[derive(Serialize, Deserialize)]
pub struct ListedImage {
    /// The image.
    #[serde(flatten)]
    pub image: Image,
    /// The code object version, for AMD code.
    pub code_object_version: Option<u64>,
    /// See [`Options::uris`]. An image in a wheel has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uri: Option<String>,
    /// The path of the image's file inside the folder or wheel that was listed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path_in_package: Option<String>,
}

impl Listing {
    /// Lists files, folders and wheels. If an input cannot be read, the others are still listed.
    pub fn of(paths: &[PathBuf], options: &Options) -> Self {
        Self::with_notes(paths, options).0
    }

    /// Like [`Self::of`], with a note on each selected target that is misspelt.
    pub fn with_notes(paths: &[PathBuf], options: &Options) -> (Self, Vec<String>) {
        let mut listing = Self::empty(options);
        let mut packages = Vec::new();
        for path in paths {
            match Package::open(path) {
                Ok(package) => packages.push(package),
                Err(error) => listing.errors.push(error),
            }
        }
        let present = listing.add_packages(&packages, options);
        let targets = options.selection.targets.iter();
        let misspelt = targets.filter_map(|target| present.check_spelling(target).err());
        (listing, misspelt.map(|error| error.to_string()).collect())
    }

    /// Lists one file, folder or wheel.
    pub fn of_package(package: &Package, options: &Options) -> Self {
        let mut listing = Self::empty(options);
        listing.add_packages(std::slice::from_ref(package), options);
        listing
    }

    fn empty(options: &Options) -> Self {
        Self {
            sections: options.sections.then(Vec::new),
            symbols: options.symbols.then(Vec::new),
            kernels: options.kernels.then(Vec::new),
            ..Self::default()
        }
    }

    fn add_packages(&mut self, packages: &[Package], options: &Options) -> PresentTargets {
        let files = Vec::from_iter(packages.iter().flat_map(|package| &package.files));
        let listings = Self::of_files(&files, options);

        let mut present = PresentTargets::default();
        let mut listings = listings.into_iter();
        for package in packages {
            self.errors.extend_from_slice(&package.errors);
            let mut files = Vec::new();
            for (listing, mut code) in listings.by_ref().take(package.files.len()) {
                self.append(listing);
                present.merge(std::mem::take(&mut code.present));
                files.push(code);
            }
            if package.form != PackageForm::File {
                self.packages.push(PackageCode { package, files }.summary(&options.selection));
            }
        }
        present
    }

    fn append(&mut self, other: Self) {
        self.images.extend(other.images);
        self.unsupported.extend(other.unsupported);
        self.errors.extend(other.errors);
        append_if_listed(&mut self.sections, other.sections);
        append_if_listed(&mut self.symbols, other.symbols);
        append_if_listed(&mut self.kernels, other.kernels);
    }

    /// Lists each of `files`. A library whose kpack archives are among `files` is not reported as
    /// unsupported, since its code is listed with those archives.
    pub(crate) fn of_files(files: &[&PackagedFile], options: &Options) -> Vec<(Self, FileCode)> {
        let mut all =
            package::few_at_a_time("reading", files, |it| Self::with_code_of(it, options));
        package::find_supplies(all.iter_mut().map(|(_, code)| code), &[]);
        for (listing, code) in &mut all {
            if code.ties.kpack.as_ref().is_some_and(|supply| supply.is_among_inputs) {
                listing.unsupported.retain(|it| !it.names_archives());
            }
            code.is_incomplete = !listing.errors.is_empty() || !listing.unsupported.is_empty();
        }
        all
    }

    fn with_code_of(file: &PackagedFile, options: &Options) -> (Self, FileCode) {
        let mut listing = Self::empty(options);
        let mut code = FileCode::new(file);
        if let Err(error) = listing.add_file(file, options, &mut code) {
            listing.errors.push(error);
        }
        (listing, code)
    }

    fn add_file(
        &mut self,
        file: &PackagedFile,
        options: &Options,
        code: &mut FileCode,
    ) -> Result<()> {
        let input = file.open()?;
        let mut members = input.members()?;
        if file.is_for_other_system(&members) {
            return Ok(());
        }
        members.retain(|member| options.selection.has_member(member));
        for batch in members.chunks(MEMBERS_AT_A_TIME) {
            for read in parallel::map(batch, |member| ReadMember::of(member, options)) {
                if let Err(error) = read.and_then(|it| self.add_member(file, it, options, code)) {
                    self.errors.push(error);
                }
            }
        }
        Ok(())
    }

    fn add_member(
        &mut self,
        file: &PackagedFile,
        ReadMember { inventory, versions }: ReadMember<'_>,
        options: &Options,
        code: &mut FileCode,
    ) -> Result<()> {
        let selection = &options.selection;
        code.present.merge(PresentTargets::of(inventory.images().map(Image::offer)));
        if file.name_in_package().is_some() {
            code.add_member(file, &inventory, &[], selection);
        }

        self.unsupported.extend(inventory.unsupported());
        let images = inventory.images().filter(|image| selection.has_image(image));
        for (image, code_object_version) in images.zip(versions?) {
            let has_uri = options.uris && !file.is_in_wheel();
            self.images.push(ListedImage {
                image: image.clone(),
                code_object_version,
                uri: if has_uri { inventory.uri(image) } else { None },
                path_in_package: file.name_in_package().map(|it| raw(it.as_os_str().as_bytes())),
            });
        }
        if let Some(sections) = &mut self.sections {
            sections.extend(inventory.sections(selection));
        }
        if let Some(symbols) = &mut self.symbols {
            symbols.extend(inventory.symbols()?);
        }
        if let Some(kernels) = &mut self.kernels {
            kernels.extend(inventory.kernels(selection)?);
        }
        Ok(())
    }
}

/// The facts about a member that are slow to read, and so are read on all cores.
struct ReadMember<'a> {
    inventory: Inventory<'a>,
    /// The code object version of each selected image.
    versions: Result<Vec<Option<u64>>>,
}

impl<'a> ReadMember<'a> {
    fn of(member: &Member<'a>, options: &Options) -> Result<Self> {
        let mut inventory = Inventory::for_reading(member)?;
        if options.scan {
            inventory = inventory.scanned()?;
        }
        let images = inventory.code_object_versions(&options.selection);
        let versions = images.map(|images| images.into_iter().map(|(_, it)| it).collect());
        Ok(Self { inventory, versions })
    }
}

fn as_messages<S: Serializer>(errors: &[Error], to: S) -> std::result::Result<S::Ok, S::Error> {
    to.collect_seq(errors.iter().map(Error::to_string))
}

fn append_if_listed<T>(rows: &mut Option<Vec<T>>, more: Option<Vec<T>>) {
    if let (Some(rows), Some(more)) = (rows, more) {
        rows.extend(more);
    }
}
