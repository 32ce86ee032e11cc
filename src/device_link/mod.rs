//! Device links: modules and options go in, and one image comes out.
//!
//! This module knows nothing of host objects. An AMDGPU link of bitcode is cut into pieces, which
//! are compiled in parallel and cached one by one. Any other link is a single job.
//!
//! Each tool run is a `recipe`, whose hash is its cache key, and a job in a graph. `dispatch`
//! starts the jobs that are ready, longest chain first. A piece goes through these steps:
//!
//! 1. Trim: fatsaw rewrites each module with only the definitions that the piece reaches.
//! 2. Slice: a local lld merges the trimmed modules into one.
//! 3. Compile: lld optimises the slice and generates an object, through the launcher if there is
//!    one.
//! 4. Check: the object must call no function of another piece, since no kernel would reserve
//!    registers for it.
//! 5. Combine: a local lld links all objects. Their metadata notes are merged first, since runtimes
//!    up to ROCm 7.2 drop a second note that has printf formats.
//!
//! The tools are the user's own, so that the code comes from the compiler that they validated.
//! Linking libLLVM would cost every start, and tie the binary to one version.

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
