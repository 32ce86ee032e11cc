//! The edits that change what is inside fat binaries, and `place`, which moves them in a link.
//!
//! An edit says what each fat binary becomes (`container`). `repack` lays the sections out anew,
//! around whatever `holds` finds that must not move. `give_back` cuts the freed bytes out of a
//! linked file.

pub(super) mod compress;
mod container;
mod give_back;
mod holds;
pub(super) mod place;
pub(super) mod prune;
mod repack;
pub(super) mod replace;
