//! What a link's command line says, once it is parsed.

use std::path::PathBuf;
use std::sync::LazyLock;

use regex::Regex;

use super::export_options::ExportOptions;
use super::linker::Linker;
use crate::Target;

/// A program like `clang++-19` or `ld.lld-19`, or one in a folder like `llvm-19/bin`.
static VERSIONED_PROGRAM: LazyLock<Regex> = LazyLock::new(|| {
    let programs = r"(?:clang|clang\+\+|flang|flang-new|lld)";
    Regex::new(&format!(r"{programs}-([0-9]+)$|llvm-([0-9]+)[0-9.]*/bin/(?:ld\.)?{programs}$"))
        .expect("the pattern is constant")
});

/// The device link that a compiler does within a link. Each kind serves the objects of one driver.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::check) enum DeviceLink {
    Absent,
    /// `--hip-link` alone, which links no device code before clang 23.
    HipWithoutRdc,
    Hip,
    Offload,
    Nvcc,
}

/// How a link line names a file, which decides whether clang's old driver sees its device code.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::check) enum FileNaming {
    ByPath,
    AsLibrary,
    ToLinkerOnly,
}

/// The ways to leave the choice of GPUs to nvcc.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::check) enum UnnamedTargets {
    Default,
    /// `-arch=all` or `-arch=all-major`.
    All,
    Native,
}

/// All paths but `program` are relative to the current folder, wherever the command runs.
#[derive(Default)]
pub(in crate::check) struct Line {
    /// The compiler or linker, as it was typed.
    pub program: Option<PathBuf>,
    pub output: Option<PathBuf>,
    pub items: Vec<LineInput>,
    /// What follows each `-l`, whether or not the library was found.
    pub library_names: Vec<Vec<u8>>,
    /// The symbols that `-u`, `--require-defined` and `--entry` ask for.
    pub roots: Vec<Vec<u8>>,
    pub linker: Option<Linker>,
    /// The linker that the program usually runs, for when neither an option nor a log names one.
    pub usual_linker: Option<Linker>,
    /// `None` if the options ask for several kinds of device link, so that the compiler's version
    /// decides.
    pub device_link: Option<DeviceLink>,
    pub targets: Vec<Target>,
    /// The GPUs that nvcc chooses. `explain` adds them to `targets` once it has read the inputs.
    pub unnamed_targets: Option<UnnamedTargets>,
    /// The line names a language and its GPUs, so clang 22 searches archives for their device code.
    pub asks_archives: bool,
    /// The program is clang itself, and not a wrapper that may unpack archives for clang.
    pub is_clang: bool,
    /// An input that may matter is left out.
    pub is_incomplete: bool,
    /// The libraries that were not found, and the sources and linker scripts.
    pub left_out: Vec<String>,
    /// The link makes a shared library.
    pub is_shared: bool,
    /// The link has `-r`, and makes an object for a later link.
    pub is_partial: bool,
    pub exports: ExportOptions,
    /// The command is nvcc's `-dlink`, which makes an object and links no host code.
    pub is_only_device_link: bool,
    /// The last of `-flto` and `-fno-lto`. With neither, GCC optimises the objects that allow it.
    pub wants_lto: Option<bool>,
    /// The device code is linked with nvcc's `-dlto`.
    pub has_device_lto: bool,
    /// The compiler adds no device runtime, as with `-nogpulib` or `-cudadevrt none`.
    pub omits_device_runtime: bool,
    pub has_script: bool,
    pub allows_duplicates: bool,
    /// The device link drops the sections that nothing refers to.
    pub collects_device_sections: bool,
    pub notes: Vec<String>,
}

pub(in crate::check) struct LineInput {
    pub path: PathBuf,
    pub is_whole: bool,
    /// Inputs with the same number are searched repeatedly, as between `--start-group` and
    /// `--end-group`.
    pub group: usize,
    pub named: FileNaming,
}

impl Line {
    /// Returns the major release of LLVM, if the name of the program shows it.
    pub fn llvm_release(&self) -> Option<u32> {
        let program = self.program.as_ref()?.to_string_lossy();
        VERSIONED_PROGRAM.captures(&program)?.iter().skip(1).flatten().next()?.as_str().parse().ok()
    }

    pub fn makes_program(&self) -> bool {
        !self.is_shared && !self.is_only_device_link
    }

    /// Whether `targets` holds only nvcc's default, which says nothing about the user's GPUs.
    pub fn has_default_target(&self) -> bool {
        self.unnamed_targets == Some(UnnamedTargets::Default)
    }
}
