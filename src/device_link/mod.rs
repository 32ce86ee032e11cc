//! Device links: modules and options go in, and one image comes out.
//!
//! This module knows nothing of host objects. An AMDGPU link of bitcode is cut into pieces, which
//! are compiled in parallel and cached one by one. Any other link is a single job.

mod amdgpu;
mod cache;
mod combination;
mod dispatch;
mod event;
mod executor;
mod functions;
mod job_graph;
mod link;
mod memory;
mod objects;
mod options;
mod piece_jobs;
mod pieces;
mod recipe;
mod schedule;
mod slots;
mod trimming;

pub(crate) use self::amdgpu::{InputModule, LinkRequest};
pub(crate) use self::cache::Cache;
pub use self::event::Event;
pub(crate) use self::event::timed;
pub(crate) use self::executor::{Executor, ExecutorSettings};
pub use self::functions::FunctionPieces;
pub(crate) use self::job_graph::JobPlacement;
pub(crate) use self::link::{
    DeviceLinkOutput, Fallback, ImageLink, LinkFailure, WholeLink, link_all,
};
pub(crate) use self::options::{is_partitions_option, unknown_option};
pub(crate) use self::pieces::{Cutting, DEFAULT_PIECE_SIZE, Piece, PiecePlan};
pub use self::recipe::Refusal;
pub(crate) use self::recipe::{Recipe, RecipeArgument, adds_code};
pub use self::schedule::join_jobserver;
