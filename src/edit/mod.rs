//! Edits. Each turns an inventory into a [`Plan`], which is printable data, and one writer applies it.

mod index;
mod plan;

pub(crate) use self::index::archive_member;
pub(crate) use self::plan::{Edited, Plan, Step};
