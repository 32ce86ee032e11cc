//! Device links: modules and options go in, and one image comes out.
//!
//! This module knows nothing of host objects. An AMDGPU link of bitcode is cut into pieces, which
//! are compiled in parallel and cached one by one. Any other link is a single job.

mod amdgpu;
mod cache;
mod event;
mod executor;
mod memory;
mod objects;
mod options;
mod pieces;
mod recipe;
mod schedule;
mod slots;
mod stages;

pub(crate) use self::amdgpu::{Module, Request};
pub(crate) use self::cache::Cache;
pub use self::event::Event;
pub(crate) use self::event::timed;
pub(crate) use self::executor::{Batch, Executor, Job, Settings};
pub(crate) use self::options::{is_partitions_option, unknown_option};
pub(crate) use self::pieces::{DEFAULT_PIECE_SIZE, Plan};
pub(crate) use self::recipe::{Argument, Recipe, adds_code};
pub use self::schedule::join_jobserver;
pub(crate) use self::stages::{Image, Link, describe, link_all};
