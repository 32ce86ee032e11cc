//! Inspect, edit and early-link the GPU code embedded in ELF objects, archives and shared
//! libraries.
//!
//! This relinks a library for one GPU, lists the result and checks it:
//!
//! ```
//! use fatsaw::{Input, Inventory, Selection, check, relink};
//!
//! let folder = tempfile::tempdir()?;
//! let output = folder.path().join("libalpha-linked.a");
//! let mut options = relink::Options::default();
//! options.selection = Selection::new(vec!["gfx908".parse()?], Vec::new(), None, None)?;
//! relink::relink(&["corpus/clang-19/libalpha.a".into()], &output, &options, &|event| eprintln!("{event:?}"))?;
//!
//! let library = Input::open(&output)?;
//! for member in library.members()? {
//!     for image in Inventory::of(&member)?.images() {
//!         println!("{member}: {} bytes for {}", image.size, image.target);
//!     }
//! }
//!
//! let mut options = check::Options::default();
//! options.no_rdc = true;
//! let report = check::verify(&[output], &options)?;
//! assert_eq!((report.images, report.findings.len()), (1, 0));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! [`extract`] writes images to files, and [`edit`] changes objects and libraries. All that is
//! documented here keeps working in later releases. What is hidden from these pages serves the
//! `fatsaw` binary, and may change.

#![warn(missing_docs)]

pub mod check;
mod device_graph;
mod device_link;
#[doc(hidden)]
pub mod diff;
mod edit;
mod error;
mod extract;
mod format;
#[doc(hidden)]
pub mod fuzzing;
mod input;
mod interrupt;
mod inventory;
mod ir;
mod kind;
#[doc(hidden)]
pub mod listing;
mod manifest;
mod naming;
mod output;
#[doc(hidden)]
pub mod package;
mod parallel;
#[doc(hidden)]
pub mod progress;
mod rdc;
pub mod relink;
#[doc(hidden)]
pub mod response_file;
#[doc(hidden)]
pub mod run;
mod runtime;
mod target;
#[cfg(test)]
mod test_tools;
#[doc(hidden)]
pub mod text;
mod toolchain;
mod user_text;

pub use edit::{Compress, Placement, Prune, Replace, Resized};
pub use edit::{Destination, Edit, EditOptions, EditReport, Objcopy, Renames, edit, edit_paths};
pub use error::{Error, Result};
pub use extract::{ExtractOptions, extract, extract_and_warn};
pub use format::compressed::Compression;
pub use input::{Input, Member};
pub use interrupt::clean_up_on_signals;
#[doc(hidden)]
pub use inventory::served::{ServedGpu, ServedGpus};
pub use inventory::{
    Container, Format, Image, Inventory, Kernel, OffloadSection, OffloadSymbol, Selection,
    Unsupported,
};
#[doc(hidden)]
pub use ir::ir;
pub use kind::Kind;
pub use naming::Role;
#[doc(hidden)]
pub use output::is_standard_output;
pub use package::{PackageSummary, Unopened};
pub use runtime::Runtime;
pub use target::Target;
