//! A recipe is everything that determines the output of a sequence of tool runs: the tools'
//! identities, their arguments and their input files. A recipe holds no temporary path, so its hash
//! is the key of the cache.

mod running;

use std::borrow::Cow;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use self::running::Refusal;
pub(super) use self::running::{Environment, JobFailure, Made};
use crate::Result;
use crate::format::bytes::Rope;
use crate::format::{Magic, archive};
use crate::input::FileData;
use crate::text::file_name;
use crate::toolchain::{Command, Tool};

#[derive(Clone)]
pub(crate) enum RecipeArgument {
    Text(OsString),
    /// Text, directly followed by the path of a file in the job's folder.
    File(String, String),
    /// An argument from the user, or the path of a library. The contents of any file that the
    /// argument names are part of the cache key.
    Outside(OsString),
}

impl<T: Into<OsString>> From<T> for RecipeArgument {
    fn from(text: T) -> Self {
        Self::Text(text.into())
    }
}

impl RecipeArgument {
    pub fn file(name: &str) -> Self {
        Self::File(String::new(), name.to_owned())
    }
}

#[derive(Clone)]
struct RecipeInput<'a> {
    name: String,
    /// The name of the file in messages.
    label: String,
    data: FileSource<'a>,
}

#[derive(Clone)]
enum FileSource<'a> {
    Given(Rope<'a>),
    Derived(DerivedFile<'a>),
}

/// An input file that is made only if the recipe runs.
#[derive(Clone)]
pub(super) struct DerivedFile<'a> {
    /// The hash of everything that determines the file's bytes.
    pub digest: blake3::Hash,
    pub size_limit: u64,
    pub make: Arc<dyn Fn() -> Result<Vec<u8>> + Send + Sync + 'a>,
}

#[derive(Clone)]
pub(crate) struct Recipe<'a> {
    /// What is being done, such as `the device link of a.o for gfx90a`.
    pub purpose: String,
    files: Vec<RecipeInput<'a>>,
    steps: Vec<(Arc<Tool>, Vec<RecipeArgument>)>,
    /// The file that the last step makes.
    output: String,
}

impl<'a> Recipe<'a> {
    pub fn new(purpose: String, output: &str) -> Self {
        Self { purpose, files: Vec::new(), steps: Vec::new(), output: output.to_owned() }
    }

    /// Adds an input file, and returns its name in the job's folder.
    pub fn add_file(
        &mut self,
        stem: &[u8],
        extension: &str,
        label: &str,
        data: impl Into<Cow<'a, [u8]>>,
    ) -> String {
        self.add_rope(stem, extension, label, Rope::of(data))
    }

    pub fn add_rope(
        &mut self,
        stem: &[u8],
        extension: &str,
        label: &str,
        data: Rope<'a>,
    ) -> String {
        self.add_input(stem, extension, label, FileSource::Given(data))
    }

    pub(super) fn add_derived(
        &mut self,
        stem: &[u8],
        extension: &str,
        label: &str,
        file: DerivedFile<'a>,
    ) -> String {
        self.add_input(stem, extension, label, FileSource::Derived(file))
    }

    fn add_input(
        &mut self,
        stem: &[u8],
        extension: &str,
        label: &str,
        data: FileSource<'a>,
    ) -> String {
        let name = format!(
            "{}-{}.{extension}",
            self.files.len(),
            file_name(stem.strip_suffix(b".o").unwrap_or(stem))
        );
        self.files.push(RecipeInput { name: name.clone(), label: label.to_owned(), data });
        name
    }

    pub fn add_step(&mut self, tool: Arc<Tool>, arguments: Vec<RecipeArgument>) {
        self.steps.push((tool, arguments));
    }

    pub fn input_size(&self) -> u64 {
        let size = |file: &RecipeInput<'_>| match &file.data {
            FileSource::Given(data) => data.len(),
            FileSource::Derived(derived) => derived.size_limit,
        };
        self.files.iter().map(size).sum()
    }

    /// Returns the cache key, or `None` if an argument makes the linker search for files, since
    /// those files could change unnoticed.
    pub fn key(&self) -> Option<blake3::Hash> {
        self.key_with(|_, data, hasher| {
            hasher.update(&data.len().to_le_bytes());
            for chunk in data.chunks() {
                hasher.update(chunk);
            }
            Some(())
        })
    }

    /// Returns the key for the files in `folder` that the tools have really read. It differs from
    /// [`Self::key`] if a mapped input was rewritten in between.
    pub(super) fn key_as_run(&self, folder: &Path) -> Option<blake3::Hash> {
        self.key_with(|name, _, hasher| {
            add_field(hasher, &FileData::of(&folder.join(name)).ok()?);
            Some(())
        })
    }

    /// Returns when each tool and each outside file was last changed.
    pub(super) fn outside_changes(&self) -> Vec<(i64, i64)> {
        let files = self.outside_files().filter_map(|path| path.metadata().ok());
        files.map(|file| (file.ctime(), file.ctime_nsec())).collect()
    }

    fn key_with(
        &self,
        add_contents: impl Fn(&str, &Rope<'_>, &mut blake3::Hasher) -> Option<()>,
    ) -> Option<blake3::Hash> {
        let mut hasher = blake3::Hasher::new();
        for file in &self.files {
            add_field(&mut hasher, file.name.as_bytes());
            match &file.data {
                FileSource::Given(data) => add_contents(&file.name, data, &mut hasher)?,
                FileSource::Derived(derived) => add_field(&mut hasher, derived.digest.as_bytes()),
            }
        }
        let mut add = |field: &[u8]| add_field(&mut hasher, field);
        for (tool, arguments) in &self.steps {
            add(tool.identity.as_bytes());
            for argument in arguments {
                match argument {
                    RecipeArgument::Text(text) => add(text.as_bytes()),
                    RecipeArgument::File(prefix, name) => {
                        add(format!("{prefix}/{name}").as_bytes())
                    }
                    RecipeArgument::Outside(text) if names_unseen_files(text.as_bytes()) => {
                        return None;
                    }
                    RecipeArgument::Outside(text) => {
                        add(text.as_bytes());
                        for contents in files_named_by(text.as_bytes()).flat_map(FileData::of) {
                            if names_more_files(&contents) {
                                return None;
                            }
                            add(&contents);
                        }
                    }
                }
            }
        }
        Some(hasher.finalize())
    }

    /// Returns the tools, and the files outside the job's folder that their arguments name.
    pub fn outside_files(&self) -> impl Iterator<Item = &Path> {
        let arguments = self.steps.iter().flat_map(|(_, arguments)| arguments);
        let outside = arguments.filter_map(|argument| {
            if let RecipeArgument::Outside(text) = argument { Some(text) } else { None }
        });
        self.steps
            .iter()
            .map(|(tool, _)| &*tool.path)
            .chain(outside.flat_map(|text| files_named_by(text.as_bytes())))
    }

    pub fn commands(&self, folder: &Path, launcher: &[OsString]) -> Vec<Command> {
        self.steps
            .iter()
            .map(|(tool, arguments)| {
                tool.command().with(resolve(arguments, folder)).under(launcher)
            })
            .collect()
    }
}

fn add_field(hasher: &mut blake3::Hasher, field: &[u8]) {
    hasher.update(&(field.len() as u64).to_le_bytes()).update(field);
}

fn resolve(arguments: &[RecipeArgument], folder: &Path) -> Vec<OsString> {
    let word = |argument: &RecipeArgument| match argument {
        RecipeArgument::Text(text) | RecipeArgument::Outside(text) => text.clone(),
        RecipeArgument::File(prefix, name) => prefixed(prefix, folder.join(name)),
    };
    arguments.iter().map(word).collect()
}

fn prefixed(prefix: &str, path: PathBuf) -> OsString {
    [prefix.as_ref(), path.as_os_str()].into_iter().collect()
}

/// Whether one of the user's arguments may bring code into a link.
pub(crate) fn adds_code(argument: &OsStr) -> bool {
    let is_code = |data: &[u8]| Magic::of(data) != Magic::Unknown || names_more_files(data);
    is_search(argument.as_bytes())
        || files_named_by(argument.as_bytes()).flat_map(FileData::of).any(|data| is_code(&data))
}

/// Whether the file `data` may name further input files, as a thin archive or a linker script does.
fn names_more_files(data: &[u8]) -> bool {
    let has = |word: &str| memchr::memmem::find(data, word.as_bytes()).is_some();
    data.starts_with(archive::THIN_MAGIC)
        || (matches!(Magic::of(data), Magic::LinkerScript | Magic::Unknown)
            && ["INPUT", "GROUP", "INCLUDE"].into_iter().any(has))
}

/// Whether a tool may read files because of `argument` that [`files_named_by`] does not find.
fn names_unseen_files(argument: &[u8]) -> bool {
    // These options change where relative paths are searched, or name a file that lists more files.
    const OPTIONS: [&[u8]; 7] =
        [b"L", b"library-path", b"sysroot", b"chroot", b"remap-inputs", b"optf", b"options-file"];
    let name = argument.strip_prefix(b"--").or(argument.strip_prefix(b"-")).unwrap_or_default();
    is_search(argument)
        || OPTIONS.iter().any(|option| name.starts_with(option))
        || argument.windows(2).any(|pair| matches!(pair, [b'=' | b',', b'@']))
}

fn is_search(argument: &[u8]) -> bool {
    argument.starts_with(b"@")
        || argument.starts_with(b"--library")
        || (argument.starts_with(b"-l") && !argument.starts_with(b"-lto"))
}

/// Returns the existing files that `argument` names, as a whole or as the value of an option.
fn files_named_by(argument: &[u8]) -> impl Iterator<Item = &Path> {
    let starts = std::iter::once(0)
        .chain(memchr::memchr2_iter(b'=', b',', argument).map(|at| at + 1))
        .chain(argument.starts_with(b"-T").then_some(2));
    // A value reaches to the end, or in a list to the next comma.
    let values = starts.flat_map(|start| {
        let rest = &argument[start..];
        std::iter::once(rest).chain(memchr::memchr(b',', rest).map(|end| &rest[..end]))
    });
    values.map(|value| Path::new(OsStr::from_bytes(value))).filter(|path| path.is_file())
}
