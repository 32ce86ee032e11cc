//! The containers of all vendors behind one interface.
//!
//! Each container has a file with its [`ContainerDefinition`], and a row in the table below. Other
//! modules ask a [`Container`] for a property, and name a variant only where they mean that very
//! format.

mod bare;
mod bundle;
mod bundle_section;
mod compressed_bundle;
mod definition;
mod kpack;
mod nv_fatbin;
mod offload_binary;
pub mod sycl_table;

use serde::{Deserialize, Serialize};

pub use self::bundle_section::read as read_bundle_section;
pub use self::definition::{
    Compressor, ContainerContents, ContainerDefinition, ContainerEntry, ContainerOrigin,
    ContainerReader, EntryEdit, Producer, Recompression, SetExtent,
};

/// Makes the enum, the list of its variants and the lookup of their definitions from one table, so
/// that none of the three can lack a container.
macro_rules! containers {
    ($($(#[$doc:meta])* $variant:ident => $file:ident,)*) => {
        /// What wraps an image.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(rename_all = "kebab-case")]
        #[non_exhaustive]
        pub enum Container {
            $($(#[$doc])* $variant,)*
        }

        impl Container {
            const ALL: &[Self] = &[$(Self::$variant,)*];

            pub(crate) fn definition(self) -> &'static ContainerDefinition {
                match self {
                    $(Self::$variant => &$file::DEFINITION,)*
                }
            }
        }
    };
}

containers! {
    /// A section of its own in an rdc object of clang's old driver.
    BundleSection => bundle_section,
    /// A clang offload bundle.
    Bundle => bundle,
    /// A compressed clang offload bundle.
    CompressedBundle => compressed_bundle,
    /// LLVM's OffloadBinary.
    OffloadBinary => offload_binary,
    /// NVIDIA's fatbin.
    NvFatbin => nv_fatbin,
    /// Nothing: the file is the image.
    Bare => bare,
    /// AMD's kpack archive.
    Kpack => kpack,
    /// A section whose images SYCL's table `.tgtimg` lists.
    SyclTable => sycl_table,
}

impl Container {
    /// Returns the containers that start with a magic number, each with its reader.
    pub(crate) fn readers() -> impl Iterator<Item = (Self, &'static ContainerReader)> {
        Self::ALL.iter().filter_map(|&it| Some((it, it.definition().reader.as_ref()?)))
    }

    /// Returns the readers of the containers that can lie inside other files.
    pub(crate) fn embedded_readers() -> impl Iterator<Item = &'static ContainerReader> {
        Self::readers().map(|(_, reader)| reader).filter(|reader| !reader.sections.is_empty())
    }

    /// Returns the container whose magic number `data` starts with, and its reader.
    pub(crate) fn reader_for(data: &[u8]) -> Option<(Self, &'static ContainerReader)> {
        Self::readers().find(|(_, reader)| data.starts_with(reader.magic))
    }

    /// Returns the container whose magic number `data` starts with.
    pub(crate) fn starting(data: &[u8]) -> Option<Self> {
        Self::reader_for(data).map(|(container, _)| container)
    }

    /// Lists the containers with a magic number for a message, as in "a bundle or a fatbin".
    pub(crate) fn readable_in_words() -> String {
        list_in_words(Self::embedded_readers().map(|reader| reader.singular).collect(), "or")
    }

    /// Lists, for a message, the containers that have no compressed form.
    pub(crate) fn incompressible_in_words() -> String {
        let incompressible =
            Self::ALL.iter().filter(|it| !it.is_compressible() && !it.is_read_only());
        list_in_words(incompressible.map(|it| it.definition().plural).collect(), "and")
    }

    pub(crate) fn producer(self) -> Producer {
        self.definition().producer
    }

    pub(crate) fn is_of_old_driver(self) -> bool {
        self.producer() == Producer::OldDriver
    }

    pub(crate) fn is_of_new_driver(self) -> bool {
        self.producer() == Producer::NewDriver
    }

    pub(crate) fn is_of_nvcc(self) -> bool {
        self.producer() == Producer::Nvcc
    }

    /// Whether a compiler writes one such container for each target, and not one for all targets.
    pub(crate) fn holds_one_image(self) -> bool {
        self.definition().set_extent != SetExtent::Container
    }

    /// See [`ContainerDefinition::header_decides_format`].
    pub(crate) fn header_decides_format(self) -> bool {
        self.definition().header_decides_format
    }

    /// Returns the size of the container `stored` once it is inflated, if it is compressed as a
    /// whole.
    pub(crate) fn inflated_size(self, stored: &[u8]) -> crate::Result<Option<u64>> {
        let inflater = self.definition().inflater.as_ref();
        inflater.map_or(Ok(None), |inflater| (inflater.inflated_size)(stored))
    }

    /// Whether the images of the container `stored` exist only once all of it has been inflated.
    pub(crate) fn is_compressed_whole(self, stored: &[u8]) -> bool {
        matches!(self.inflated_size(stored), Ok(Some(_)))
    }

    pub(crate) fn is_read_only(self) -> bool {
        self.definition().rebuild.is_none()
    }

    pub(crate) fn is_compressible(self) -> bool {
        self.definition().compressor.is_some()
    }
}

fn list_in_words(mut names: Vec<&str>, conjunction: &str) -> String {
    names.dedup();
    let last = names.pop().unwrap_or_default();
    if names.is_empty() {
        return last.to_owned();
    }
    format!("{} {conjunction} {last}", names.join(", "))
}
