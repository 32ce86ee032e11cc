//! Folders, wheels and releases, as packagers hold them.

mod diff;
mod editing;
mod gpus;
mod terminal;
mod trees;
mod zip_reader;
