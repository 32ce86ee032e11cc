//! Folders, wheels and releases, as packagers hold them.

mod diff;
mod editing;
mod gpus;
mod kpack;
mod mistakes;
mod nested;
mod terminal;
mod trees;
mod zip_reader;
