//! The root of the model: all inputs of one run, and the links that they make up.

use super::link::Link;
use super::part::{FileId, LinkInput};
use super::saved_list::SavedList;
use crate::check::Options;
use crate::check::command::log::Log;
use crate::package::{FileCode, PackageCode};
use crate::{Error, Input, Member};

pub(in crate::check) struct Model<'p> {
    pub options: &'p Options,
    pub inputs: &'p [Input],
    /// The members of all inputs that could be read, by [`LinkInputId`](super::LinkInputId).
    pub parts: &'p [LinkInput<'p>],
    /// The links that are judged, by [`LinkId`](super::LinkId). `verify` has one link for the
    /// objects and one for each linked file, and `explain` has a single link.
    pub links: Vec<Link<'p>>,
    /// The shared libraries on `explain`'s link line. What is inside them is not this link's doing,
    /// so only the checks that look at the whole process see them.
    pub libraries: Vec<Link<'p>>,
    /// The folders and wheels. Their files have been judged already, each in a model of its own.
    pub packages: &'p [PackageCode<'p>],
    /// The inputs of `verify` that are in no package. They are kept for their dependencies on other
    /// files.
    pub own_files: &'p [FileCode],
    pub log: &'p Log,
    pub saved_list: Option<&'p SavedList<'p>>,
    pub unreadable: &'p [Error],
    /// The inputs are those of one link, as in `explain`.
    pub is_one_link: bool,
    /// The input is one file of a package, so the requests about the whole package are answered
    /// later.
    pub is_packaged_file: bool,
    /// The packaged file holds code for one GPU, so whether a GPU is served is checked for the
    /// whole set of such files.
    pub is_in_loose_set: bool,
    /// An input that may matter is left out, so no check can pass.
    pub is_incomplete: bool,
}

/// One input, with its members that could be read.
pub(in crate::check) struct InputFile<'p> {
    pub input: &'p Input,
    pub parts: &'p [LinkInput<'p>],
}

impl InputFile<'_> {
    pub fn has_all_members(&self) -> bool {
        self.input.members().is_ok_and(|members| members.len() == self.parts.len())
    }
}

impl<'p> Model<'p> {
    /// Returns the inputs that are judged, which are all but `explain`'s shared libraries.
    pub fn judged_files(&self) -> impl Iterator<Item = InputFile<'p>> {
        let files = self.parts.chunk_by(|a, b| a.file == b.file);
        let judged = files.filter(|parts| parts.iter().any(|part| self.is_judged(part)));
        judged.map(|parts| InputFile { input: &self.inputs[parts[0].file.0], parts })
    }

    /// Returns the link inputs that every check must examine in order to pass.
    pub fn judged_parts(&self) -> impl Iterator<Item = &'p LinkInput<'p>> {
        self.parts.iter().filter(|part| self.is_judged(part))
    }

    fn is_judged(&self, part: &LinkInput<'_>) -> bool {
        !(self.is_one_link && part.is_linked())
    }

    /// Returns the judged links and then the libraries. Unless the files are to be checked
    /// separately, they are all loaded into one process.
    pub fn all_links(&self) -> impl Iterator<Item = &Link<'p>> {
        self.links.iter().chain(&self.libraries)
    }

    /// Returns what is known of all files after they were closed, in packages or not.
    pub fn file_codes(&self) -> impl Iterator<Item = &'p FileCode> {
        self.own_files.iter().chain(self.packages.iter().flat_map(|package| &package.files))
    }

    /// Returns the link that takes the objects of `file`.
    pub fn link_of(&self, file: FileId) -> Option<&Link<'p>> {
        self.links.iter().find(|link| link.has_file(file))
    }

    /// Counts the selected images of the judged links.
    pub fn image_count(&self) -> usize {
        self.links.iter().map(Link::selected_image_count).sum()
    }

    /// Whether it is certain that no input has a selected image. This is false if packages are
    /// involved, since each request checks a package as a whole.
    pub fn has_no_device_code(&self) -> bool {
        !self.is_packaged_file && self.packages.is_empty() && self.own_files_lack_device_code()
    }

    /// Like [`Self::has_no_device_code`], but ignores the packages.
    pub fn own_files_lack_device_code(&self) -> bool {
        self.unreadable.is_empty()
            && self.parts.iter().all(|part| part.unseen_code().is_none())
            && self.all_links().all(|link| link.selected_image_count() == 0)
    }

    pub fn json_name(&self, file: FileId) -> String {
        Member::whole(self.inputs[file.0].path(), &[]).json_names().0
    }
}
