//! The read-only model of the inputs, which is all that a check sees.
//!
//! What is costly to know, such as the symbols of each image, is read when a check first asks for
//! it. The model also knows its own [gaps](Fact), so that no check passes what it could not see.

mod calls;
mod command;
pub(super) mod cubin_contents;
pub(super) mod cubin_interface;
pub(super) mod device;
pub(super) mod device_links;
pub(super) mod device_runtimes;
mod exports;
mod gaps;
mod identity;
pub(super) mod images;
mod inputs;
mod kernel_digests;
mod link;
pub(super) mod losses;
pub(super) mod modules;
pub(super) mod nvcc_links;
pub(super) mod nvcc_modules;
pub(super) mod nvlink;
mod part;
pub(super) mod process;
pub(super) mod pull;
pub(super) mod registered;
pub(super) mod resources;
pub(super) mod runtime_needs;
mod saved_list;
pub(super) mod scope;
pub(super) mod symbol_index;
mod undefined;
pub(super) mod variable_sizes;
mod variables;

pub(super) use self::command::{FileMention, LinkCommand};
pub(super) use self::gaps::{Fact, Gap};
pub(super) use self::inputs::{InputFile, Model};
pub(super) use self::link::{Link, LinkId, MisnamedWrapper};
pub(super) use self::part::{FileId, LinkInput, LinkInputId, read_parts};
pub(super) use self::saved_list::SavedList;
