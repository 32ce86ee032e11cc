//! A link's command line, as a compiler driver or a linker takes it.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::error::{Within, error};
use crate::text::show;
use crate::{Result, Target};

/// Options that do not matter here, and whose values are not inputs.
const WITH_VALUE: [&str; 37] = [
    "-exclude-libs",
    "-wrap",
    "-R",
    "-y",
    "-defsym",
    "-dynamic-list",
    "-hash-style",
    "-sysroot",
    "-isysroot",
    "-MQ",
    "-Xclang",
    "-Xptxas",
    "-Xnvlink",
    "-Xopenmp-target",
    "-Xarch_host",
    "-o",
    "-x",
    "-z",
    "-m",
    "-h",
    "-I",
    "-D",
    "-B",
    "-rpath",
    "-rpath-link",
    "-soname",
    "-dynamic-linker",
    "-plugin",
    "-Map",
    "-MF",
    "-MT",
    "-ccbin",
    "-isystem",
    "-include",
    "-mllvm",
    "-target",
    "-version-script",
];
/// How the options begin that are common in links and change nothing here. Others get a note.
const HARMLESS: [&str; 22] = [
    "-f",
    "-m",
    "-O",
    "-g",
    "-W",
    "-D",
    "-I",
    "-B",
    "-std",
    "-no",
    "-pie",
    "-pthread",
    "-shared",
    "-rdynamic",
    "-rpath",
    "-soname",
    "-as-needed",
    "-gc-sections",
    "-build-id",
    "-static-",
    "-export-dynamic",
    "-version-script",
];
/// How the names begin of the libraries that compilers find by themselves, and that have no part in
/// any finding.
const COMPILERS_LIBRARIES: [&str; 9] =
    ["stdc++", "c++", "gcc", "gomp", "gfortran", "omp", "cudart", "cudadevrt", "amdhip"];
const SOURCE_ENDINGS: [&str; 8] = [".c", ".cc", ".cpp", ".cxx", ".cu", ".hip", ".f90", ".F90"];
const SYSTEM_FOLDERS: [&str; 5] = ["/usr/local/lib", "/usr/lib64", "/lib64", "/usr/lib", "/lib"];

/// The device link that a compiler does within a link. Each serves the objects of one driver.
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
pub(in crate::check) enum Named {
    ByPath,
    AsLibrary,
    ToLinkerOnly,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::check) enum Linker {
    Bfd,
    Gold,
    Lld,
    Mold,
}

#[derive(Default)]
pub(in crate::check) struct Line {
    pub items: Vec<Item>,
    /// The symbols that `-u` asks for.
    pub roots: Vec<Vec<u8>>,
    pub linker: Option<Linker>,
    /// None where the options ask for several sorts, and the compiler's version decides.
    pub device_link: Option<DeviceLink>,
    pub targets: Vec<Target>,
    /// It names a language and its GPUs, for which clang 22 then looks into archives.
    pub asks_archives: bool,
    /// The program is clang itself, and no wrapper that may unpack archives for it.
    pub is_clang: bool,
    /// An input that may matter is left out.
    pub is_incomplete: bool,
    pub has_script: bool,
    pub allows_duplicates: bool,
    /// The device link drops the sections that nothing refers to.
    pub collects_device_sections: bool,
    pub notes: Vec<String>,
}

pub(in crate::check) struct Item {
    pub path: PathBuf,
    pub is_whole: bool,
    /// Items with the same number are searched again and again, as between `--start-group` and
    /// `--end-group`.
    pub group: usize,
    pub named: Named,
}

#[derive(Default)]
struct Parser {
    line: Line,
    folders: Vec<PathBuf>,
    /// The items that `-l` named, each with whether only an archive will do.
    libraries: Vec<(usize, bool)>,
    is_static: bool,
    is_whole: bool,
    /// What `--push-state` has saved of those two.
    states: Vec<(bool, bool)>,
    /// The word at hand came after `-Wl,` or `-Xlinker`.
    is_for_linker: bool,
    is_in_group: bool,
    groups: usize,
    offloading: Offloading,
}

/// The options that decide on a device link.
#[derive(Default)]
struct Offloading {
    rdc: bool,
    hip: bool,
    new_driver: bool,
    openmp: bool,
    openmp_targets: bool,
    arch: bool,
    nvcc: bool,
}

impl Offloading {
    fn device_link(&self) -> Option<DeviceLink> {
        let for_openmp = self.openmp_targets || (self.openmp && self.arch);
        Some(match (self.hip, self.rdc) {
            _ if self.nvcc => DeviceLink::Nvcc,
            _ if self.new_driver => DeviceLink::Offload,
            (true, _) if for_openmp => return None,
            (false, _) if for_openmp => DeviceLink::Offload,
            (true, true) => DeviceLink::Hip,
            (true, false) => DeviceLink::HipWithoutRdc,
            (false, _) => DeviceLink::Absent,
        })
    }
}

impl Linker {
    /// By its name, or the path of its program.
    pub fn named(name: &[u8]) -> Option<Self> {
        let name = name.rsplit(|&byte| byte == b'/').next()?;
        let name = name.strip_prefix(b"ld.").unwrap_or(name);
        let known =
            [("bfd", Self::Bfd), ("gold", Self::Gold), ("lld", Self::Lld), ("mold", Self::Mold)];
        known.iter().find(|(start, _)| name.starts_with(start.as_bytes())).map(|known| known.1)
    }

    /// Whether it takes members from archives that stand before the reference.
    pub fn looks_back(self) -> bool {
        matches!(self, Self::Lld | Self::Mold)
    }
}

impl Line {
    pub fn parse(arguments: &[OsString]) -> Result<Self> {
        let mut parser = Parser::default();
        let (mut words, mut has_program) = (Vec::new(), false);
        let is_launcher = |word: &&[u8]| word.ends_with(b"ccache") || word.ends_with(b"distcc");
        let mut arguments = arguments
            .iter()
            .map(|argument| argument.as_bytes())
            .skip_while(is_launcher)
            .enumerate();
        while let Some((position, argument)) = arguments.next() {
            match argument.strip_prefix(b"-Wl,").or(argument.strip_prefix(b"-Xlinker=")) {
                Some(list) => {
                    words.extend(list.split(|&byte| byte == b',').map(|word| (word, true)))
                }
                None if argument == b"-Xlinker" => {
                    words.extend(arguments.next().map(|(_, word)| (word, true)))
                }
                None if position == 0 && parser.take_program(argument) => has_program = true,
                None => words.push((argument, false)),
            }
        }
        let mut words = words.into_iter().filter(|(word, _)| !word.is_empty());
        while let Some((word, is_for_linker)) = words.next() {
            parser.is_for_linker = is_for_linker;
            parser.take(word, &mut || {
                Ok(words.next().ok_or_else(|| error!("{} needs a value", show(word)))?.0)
            })?;
        }
        // These may be the arguments of hipcc, which adds --hip-link.
        parser.offloading.hip |= !has_program && parser.offloading.rdc;
        Ok(parser.finish())
    }
}

impl Parser {
    /// Whether `word` is the compiler or linker of a whole command.
    fn take_program(&mut self, word: &[u8]) -> bool {
        const DRIVERS: [&str; 12] =
            ["cc", "++", "cxx", "lang", "ld", "CC", "fortran", "ftn", "f90", "icx", "icpx", "ifx"];
        let name = word.rsplit(|&byte| byte == b'/').next().unwrap_or(word);
        let name = &name[..name.len()
            - name.iter().rev().take_while(|&&byte| byte == b'-' || byte.is_ascii_digit()).count()];
        let linker = Linker::named(name).filter(|_| {
            !name.ends_with(b".o") && !name.ends_with(b".a") && !name.ends_with(b".so")
        });
        let is_program = linker.is_some()
            || DRIVERS
                .iter()
                .any(|driver| name.ends_with(driver.as_bytes()) && !name.contains(&b'.'));
        if !is_program || word.starts_with(b"-") {
            return false;
        }
        (self.line.linker, self.line.is_clang) = (linker, name.starts_with(b"clang"));
        (self.offloading.nvcc, self.offloading.hip) = (name == b"nvcc", name == b"hipcc");
        true
    }

    fn take<'w>(
        &mut self,
        word: &'w [u8],
        next: &mut dyn FnMut() -> Result<&'w [u8]>,
    ) -> Result<()> {
        if !word.starts_with(b"-")
            && SOURCE_ENDINGS.iter().any(|ending| word.ends_with(ending.as_bytes()))
        {
            self.line.is_incomplete = true;
            self.line
                .notes
                .push(format!("{} is a source file, and is left out; give its object", show(word)));
            return Ok(());
        } else if !word.starts_with(b"-") || word == b"-" {
            self.add(word, Named::ByPath);
            return Ok(());
        }
        // Linkers take long options with one dash or two.
        let option = if word.starts_with(b"--") { &word[1..] } else { word };
        let (name, attached) = memchr::memchr(b'=', option)
            .map_or((option, None), |at| (&option[..at], Some(&option[at + 1..])));
        let mut value = || attached.map_or_else(&mut *next, Ok);
        let starts =
            |starts: &[&str]| starts.iter().any(|start| option.starts_with(start.as_bytes()));
        match name {
            b"-fgpu-rdc" | b"-fno-gpu-rdc" => self.offloading.rdc = name == b"-fgpu-rdc",
            b"-hip-link" => self.offloading.hip = true,
            b"-offload-link" | b"-offload-new-driver" => self.offloading.new_driver = true,
            b"-no-offload-new-driver" => self.offloading.new_driver = false,
            b"-fopenmp" => self.offloading.openmp = true,
            b"-fopenmp-targets" => self.offloading.openmp_targets = true,
            b"-dlink" | b"-device-link" => self.offloading.nvcc = true,
            b"-whole-archive" | b"-no-whole-archive" => self.is_whole = name == b"-whole-archive",
            b"-push-state" => self.states.push((self.is_static, self.is_whole)),
            b"-pop-state" => {
                (self.is_static, self.is_whole) = self.states.pop().unwrap_or_default()
            }
            b"-start-group" | b"-(" => (self.is_in_group, self.groups) = (true, self.groups + 1),
            b"-end-group" | b"-)" => self.is_in_group = false,
            b"-static" | b"-Bstatic" | b"-dn" | b"-non_shared" => self.is_static = true,
            b"-Bdynamic" | b"-dy" | b"-call_shared" => self.is_static = false,
            b"-allow-multiple-definition" => self.line.allows_duplicates = true,
            b"-z" => self.line.allows_duplicates |= value()? == b"muldefs",
            b"-u" | b"-undefined" | b"-require-defined" | b"-e" | b"-entry" => {
                self.line.roots.push(value()?.to_vec())
            }
            b"-fuse-ld" | b"-ld-path" => self.line.linker = Linker::named(value()?),
            b"-T" | b"-script" => self.line.has_script = !value()?.is_empty(),
            b"-offload-arch" | b"-amdgpu-target" | b"-cuda-gpu-arch" => {
                self.offloading.arch = true;
                for id in value()?.split(|&byte| byte == b',').filter(|id| *id != b"native") {
                    self.line.targets.push(show(id).parse::<Target>().within(|| "--offload-arch")?);
                }
            }
            b"-L" | b"-library-path" => self.folders.push(OsStr::from_bytes(value()?).into()),
            b"-l" | b"-library" => self.add_library(value()?),
            b"-arch" | b"-gencode" | b"-code" | b"-gpu-architecture" | b"-generate-code"
            | b"-gpu-code" => {
                let ids = value()?
                    .split(|byte| b",=[]\"".contains(byte))
                    .filter(|id| id.starts_with(b"sm_"));
                self.line.targets.extend(ids.map(|id| Target::from_input(&show(id))));
            }
            b"-Xoffload-linker" => {
                self.line.collects_device_sections |= value()?.ends_with(b"-gc-sections")
            }
            b"-cudart" | b"-Xcompiler" => _ = value()?,
            b"-lineinfo" | b"-lib" => {}
            _ if word.starts_with(b"-L") => self.folders.push(OsStr::from_bytes(&word[2..]).into()),
            _ if word.starts_with(b"-l") => self.add_library(&word[2..]),
            _ if word.starts_with(b"-T") => self.line.has_script = true,
            _ if WITH_VALUE.iter().any(|known| known.as_bytes() == name) => _ = value()?,
            _ if starts(&HARMLESS) => {}
            _ => self.line.notes.push(format!("{} is not known here, and is left out", show(word))),
        }
        Ok(())
    }

    fn add(&mut self, path: &[u8], named: Named) {
        self.groups += usize::from(!self.is_in_group);
        self.line.items.push(Item {
            path: OsStr::from_bytes(path).into(),
            is_whole: self.is_whole,
            group: self.groups,
            named: if self.is_for_linker { Named::ToLinkerOnly } else { named },
        });
    }

    fn add_library(&mut self, name: &[u8]) {
        self.libraries.push((self.line.items.len(), self.is_static));
        self.add(name, Named::AsLibrary);
    }

    /// Every `-L` counts for every `-l`, wherever it stands.
    fn finish(mut self) -> Line {
        self.folders
            .extend(std::env::var_os("LIBRARY_PATH").iter().flat_map(std::env::split_paths));
        self.folders.push(format!("/usr/lib/{}-linux-gnu", std::env::consts::ARCH).into());
        self.folders.extend(SYSTEM_FOLDERS.map(PathBuf::from));
        for &(position, is_static) in &self.libraries {
            let path = &mut self.line.items[position].path;
            let name = std::mem::take(path).into_os_string();
            let files: Vec<Vec<u8>> = match name.as_bytes().strip_prefix(b":") {
                Some(exact) => vec![exact.to_vec()],
                None => [&b".so"[..], b".a"][usize::from(is_static)..]
                    .iter()
                    .map(|end| [b"lib", name.as_bytes(), end].concat())
                    .collect(),
            };
            let mut candidates = self
                .folders
                .iter()
                .flat_map(|folder| files.iter().map(|file| folder.join(OsStr::from_bytes(file))));
            match candidates.find(|candidate| candidate.is_file()) {
                Some(found) => *path = found,
                None if COMPILERS_LIBRARIES
                    .iter()
                    .any(|start| name.as_bytes().starts_with(start.as_bytes())) => {}
                None => {
                    let name = show(name.as_bytes());
                    self.line.is_incomplete = true;
                    self.line.notes.push(format!(
                        "-l{name} is in no folder that is searched, and is left out; add -L"
                    ));
                }
            }
        }
        self.line.device_link = self.offloading.device_link();
        self.line.asks_archives =
            self.offloading.arch && (self.offloading.hip || self.offloading.openmp);
        self.line.items.retain(|item| item.path != Path::new(""));
        self.line
    }
}
