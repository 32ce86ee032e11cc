//! What a member holds: its host code, its fat binaries and their images.
//!
//! `member` has the [`Inventory`], and `read` fills it. `site` turns one container into images, and
//! `nested` opens the images that are containers themselves. Most other modules answer one question
//! about an inventory.

mod alternatives;
mod code_object_version;
pub(crate) mod entries;
mod fat_binary;
mod host;
mod image;
mod kernel;
mod kpack;
mod member;
mod nested;
pub(crate) mod nvcc_lto;
mod read;
pub(crate) mod registration;
mod scan;
mod sections;
mod select;
pub(crate) mod served;
mod site;
mod unsupported;
pub(crate) mod wrapper;

pub(crate) use self::alternatives::{Alternatives, alternatives};
pub(crate) use self::fat_binary::FatBinary;
pub use self::host::{OffloadSection, OffloadSymbol};
pub use self::image::Image;
pub use self::kernel::Kernel;
pub(crate) use self::kpack::KpackReference;
pub(crate) use self::member::HostFile;
pub use self::member::Inventory;
pub(crate) use self::sections::{
    holds_containers, holds_finished_code, holds_unlinked_code, unlinked_sections,
};
pub use self::select::Selection;
pub(crate) use self::site::{format_of, starts_container};
pub use self::unsupported::Unsupported;
pub use crate::format::container::Container;
pub use crate::format::image_format::Format;
