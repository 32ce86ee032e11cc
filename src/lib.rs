//! Inspect, edit and early-link the GPU code embedded in ELF objects, archives and shared libraries.
//!
//! This lists the images of a library, as `fatsaw list` does:
//!
//! ```
//! use fatsaw::{Input, Inventory};
//!
//! let library = Input::open("corpus/clang-19/libalpha.a")?;
//! for member in library.members()? {
//!     for image in Inventory::of(&member)?.images() {
//!         println!("{member}: {} bytes for {}", image.size, image.target);
//!         assert!(!image.linked);
//!     }
//! }
//! # Ok::<(), fatsaw::Error>(())
//! ```

#![warn(missing_docs)]

pub mod check;
mod edit;
mod error;
mod extract;
mod format;
mod input;
mod interrupt;
mod inventory;
mod ir;
mod manifest;
mod naming;
mod output;
mod parallel;
pub mod relink;
mod target;
pub mod text;
mod toolchain;

pub use edit::{Compress, Place, Prune, Replace, Resized};
pub use edit::{Destination, Edit, EditOptions, EditReport, Objcopy, Renames, edit};
pub use error::{Error, Result};
pub use extract::extract;
pub use format::compressed::Compression;
pub use input::{Input, Member};
pub use interrupt::clean_up_on_signals;
pub use inventory::{Container, Format, Image, Inventory, Kernel, Kind, OffloadSection, OffloadSymbol, Selection};
pub use ir::ir;
pub use naming::Role;
pub use target::Target;
