//! The edits that change what is inside fat binaries, and `place`, which moves them in a link.
//!
//! An edit says what each fat binary becomes (`container`). `repack` then plans the new member:
//! `holds` finds what must not move, `layout` packs the other fat binaries around that, and
//! `give_back` cuts the freed bytes out of a linked file.

pub(super) mod compress;
mod container;
mod give_back;
mod holds;
mod layout;
pub(super) mod place;
pub(super) mod prune;
mod prune_report;
mod remarks;
mod repack;
pub(super) mod replace;
mod slot;
