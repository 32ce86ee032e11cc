//! Reads the options of a compiler or a linker, in their order.

use std::path::{Path, PathBuf};

use super::cuda_targets::Architectures;
use super::libraries;
use super::linker::Linker;
use super::parsed::{DeviceLink, FileNaming, Line, LineInput, UnnamedTargets};
use super::program::{LinkProgram, Program};
use super::words::{
    Word, as_path, comma_separated, ends_with_any, is_among, name_and_value, starts_with_any,
};
use crate::error::{Within, error};
use crate::text::show;
use crate::{Result, Target};

/// These options do not affect the checks, and their values are not inputs.
const WITH_VALUE: &str = "\
    -exclude-libs -wrap -R -y -defsym -dynamic-list -hash-style -sysroot -isysroot -Xclang -Xptxas \
    -Xnvlink -Xopenmp-target -Xarch_host -Xarch_device -Xcompiler -cudart -ccbin -x -m -h -I -D -B \
    -rpath -rpath-link -soname -dynamic-linker -plugin -plugin-opt -Map -MF -MT -MQ -isystem \
    -include -mllvm -target -version-script -dependency-file -rtlib -unwindlib -rocm-path \
    -hip-path -cuda-path -gcc-toolchain -param";
/// The prefixes of common link options that do not affect the checks. Any other unknown option gets
/// a note.
const HARMLESS: &str = "\
    -f -m -O -g -W -D -I -B -std -no -pie -pthread -shared -rdynamic -rpath -soname -as-needed \
    -gc-sections -build-id -static- -export-dynamic -version-script -enable-new-dtags \
    -disable-new-dtags -driver-mode -eh-frame-hdr -hip-version -offload-compress";
/// These long options start with `-u`, but are not `-uSYMBOL`.
const LONG_OPTIONS_WITH_U: &str = "-unwindlib -unresolved-symbols -undefined- -use-";
const SOURCE_ENDINGS: &str = ".c .cc .cpp .cxx .cu .hip .f .F .f90 .F90 .s .S";

pub(super) fn read(words: &[Word], program: Option<&Program>, folder: &Path) -> Result<Line> {
    let mut reader =
        OptionReader { folder: folder.to_owned(), rest: words, ..OptionReader::default() };
    if let Some(program) = program {
        reader.take_program(program);
    }
    while let Some((word, rest)) = reader.rest.split_first() {
        reader.rest = rest;
        if word.text.starts_with(b"-") && word.text != b"-" {
            reader.take_option(word)?;
        } else {
            reader.take_file(word);
        }
    }
    Ok(reader.finish())
}

#[derive(Default)]
struct OptionReader<'w> {
    rest: &'w [Word],
    line: Line,
    /// The folder that the command runs in.
    folder: PathBuf,
    library_folders: Vec<PathBuf>,
    inputs: Vec<NamedInput<'w>>,
    state: PositionalOptions,
    /// What `--push-state` has saved.
    saved_states: Vec<PositionalOptions>,
    open_groups: usize,
    last_group: usize,
    offloading: Offloading,
    architectures: Architectures,
}

/// The options that apply to the inputs after them.
#[derive(Default, Clone, Copy)]
struct PositionalOptions {
    is_static: bool,
    is_whole: bool,
}

/// A path, or the name of a library that is still to be found.
struct NamedInput<'w> {
    name: &'w [u8],
    is_library: bool,
    is_for_linker: bool,
    state: PositionalOptions,
    group: usize,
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
        if self.nvcc {
            return Some(DeviceLink::Nvcc);
        }
        if self.new_driver {
            return Some(DeviceLink::Offload);
        }
        let is_for_openmp = self.openmp_targets || (self.openmp && self.arch);
        match (self.hip, is_for_openmp) {
            (true, true) => None,
            (true, false) if self.rdc => Some(DeviceLink::Hip),
            (true, false) => Some(DeviceLink::HipWithoutRdc),
            (false, true) => Some(DeviceLink::Offload),
            (false, false) => Some(DeviceLink::Absent),
        }
    }
}

impl<'w> OptionReader<'w> {
    fn take_program(&mut self, program: &Program) {
        self.line.program = Some(program.path.clone());
        self.line.usual_linker = program.usual_linker();
        match program.driver {
            LinkProgram::Clang => self.line.is_clang = true,
            LinkProgram::Hipcc => self.offloading.hip = true,
            LinkProgram::Nvcc => self.offloading.nvcc = true,
            LinkProgram::Linker(linker) => self.line.linker = Some(linker),
            LinkProgram::Other => {}
        }
    }

    fn take_file(&mut self, word: &'w Word) {
        if ends_with_any(&word.text, SOURCE_ENDINGS) {
            self.line.is_incomplete = true;
            let name = show(&word.text);
            self.line
                .notes
                .push(format!("{name} is a source file, and is left out; give its object"));
            self.line.left_out.push(name);
        } else {
            self.add_input(&word.text, false, word);
        }
    }

    fn take_option(&mut self, word: &'w Word) -> Result<()> {
        let (name, _) = name_and_value(&word.text);
        self.line.exports.note(name);
        let is_taken = self.take_offloading_option(name, word)?
            || self.take_search_option(name, word)?
            || self.take_output_option(name, word)?
            || self.take_joined_option(word);
        if is_taken {
            return Ok(());
        }

        if is_among(name, WITH_VALUE) {
            self.value_of(word)?;
        } else if !starts_with_any(name, HARMLESS) && !is_among(name, "-v -w -s") {
            let option = show(&word.text);
            self.line.notes.push(format!("fatsaw does not know {option}, and ignores it"));
        }
        Ok(())
    }

    /// Returns whether the option was recognised, as the next three functions do.
    fn take_offloading_option(&mut self, name: &[u8], word: &'w Word) -> Result<bool> {
        match name {
            b"-fgpu-rdc" => self.offloading.rdc = true,
            b"-fno-gpu-rdc" => self.offloading.rdc = false,
            b"-hip-link" => self.offloading.hip = true,
            b"-offload-link" | b"-offload-new-driver" => self.offloading.new_driver = true,
            b"-no-offload-new-driver" => self.offloading.new_driver = false,
            b"-fopenmp" => self.offloading.openmp = true,
            b"-fopenmp-targets" => self.offloading.openmp_targets = true,
            b"-dlto" => self.line.has_device_lto = true,
            b"-nogpulib" | b"-no-offloadlib" => self.line.omits_device_runtime = true,
            b"-cudadevrt" => self.line.omits_device_runtime = self.value_of(word)? == b"none",
            b"-nodlink" | b"-no-device-link" => self.offloading.nvcc = false,
            b"-dlink" | b"-device-link" => {
                self.offloading.nvcc = true;
                self.line.is_only_device_link = true;
            }
            b"-offload-arch" | b"-amdgpu-target" | b"-cuda-gpu-arch" => {
                self.offloading.arch = true;
                for id in comma_separated(self.value_of(word)?).filter(|id| *id != b"native") {
                    self.line.targets.push(show(id).parse::<Target>().within(|| "--offload-arch")?);
                }
            }
            b"-no-offload-arch" | b"-no-cuda-gpu-arch" => {
                for id in comma_separated(self.value_of(word)?) {
                    let removed = show(id).parse::<Target>().ok();
                    self.line.targets.retain(|it| id != b"all" && Some(it) != removed.as_ref());
                }
            }
            b"-arch" | b"-gpu-architecture" => {
                self.architectures.arch = Some(self.value_of(word)?.to_vec());
            }
            b"-code" | b"-gpu-code" => {
                let codes = self.value_of(word)?.to_vec();
                self.architectures.codes.push(codes);
            }
            b"-gencode" | b"-generate-code" => {
                let gencode = self.value_of(word)?.to_vec();
                self.architectures.gencodes.push(gencode);
            }
            b"-Xoffload-linker" => {
                let option = self.value_of(word)?;
                match option.strip_prefix(b"--").or(option.strip_prefix(b"-")) {
                    Some(b"gc-sections") => self.line.collects_device_sections = true,
                    Some(b"no-gc-sections") => self.line.collects_device_sections = false,
                    _ => {}
                }
            }
            // These are nvcc's options, and not libraries.
            b"-lineinfo" | b"-lib" => {}
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn take_search_option(&mut self, name: &[u8], word: &'w Word) -> Result<bool> {
        match name {
            b"-whole-archive" => self.state.is_whole = true,
            b"-no-whole-archive" => self.state.is_whole = false,
            b"-static" | b"-Bstatic" | b"-dn" | b"-non_shared" => self.state.is_static = true,
            b"-Bdynamic" | b"-dy" | b"-call_shared" => self.state.is_static = false,
            b"-push-state" => self.saved_states.push(self.state),
            b"-pop-state" => self.state = self.saved_states.pop().unwrap_or_default(),
            b"-start-group" | b"-(" => {
                self.last_group += usize::from(self.open_groups == 0);
                self.open_groups += 1;
            }
            b"-end-group" | b"-)" => self.open_groups = self.open_groups.saturating_sub(1),
            b"-u" | b"-undefined" | b"-require-defined" | b"-e" | b"-entry" => {
                let symbol = self.value_of(word)?.to_vec();
                self.line.roots.push(symbol);
            }
            b"-L" | b"-library-path" => {
                let folder = self.value_of(word)?;
                self.library_folders.push(self.path(folder));
            }
            b"-l" | b"-library" => {
                let library = self.value_of(word)?;
                self.add_input(library, true, word);
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn take_output_option(&mut self, name: &[u8], word: &'w Word) -> Result<bool> {
        match name {
            b"-o" | b"-output" | b"-output-file" => {
                let output = self.value_of(word)?;
                self.line.output = Some(self.path(output));
            }
            b"-shared" | b"-Bshareable" => self.line.is_shared = true,
            b"-r" | b"-relocatable" => self.line.is_partial = true,
            b"-flto" => self.line.wants_lto = Some(true),
            b"-fno-lto" => self.line.wants_lto = Some(false),
            b"-allow-multiple-definition" => self.line.allows_duplicates = true,
            b"-z" => self.line.allows_duplicates |= self.value_of(word)? == b"muldefs",
            b"-fuse-ld" | b"-ld-path" => {
                self.line.linker = Linker::named(self.value_of(word)?);
                self.line.usual_linker = None;
            }
            b"-T" | b"-script" => self.line.has_script = !self.value_of(word)?.is_empty(),
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// Takes a one-letter option whose value is in the same word.
    fn take_joined_option(&mut self, word: &'w Word) -> bool {
        match &word.text[..] {
            [b'-', b'L', folder @ ..] => self.library_folders.push(self.path(folder)),
            [b'-', b'l', library @ ..] => self.add_input(library, true, word),
            [b'-', b'u', symbol @ ..] if !starts_with_any(&word.text, LONG_OPTIONS_WITH_U) => {
                self.line.roots.push(symbol.to_vec());
            }
            [b'-', b'T', ..] => self.line.has_script = true,
            _ => return false,
        }
        true
    }

    fn value_of(&mut self, option: &'w Word) -> Result<&'w [u8]> {
        if let (_, Some(attached)) = name_and_value(&option.text) {
            return Ok(attached);
        }
        let next = self.rest.split_off_first();
        Ok(&next.ok_or_else(|| error!("{} needs a value", show(&option.text)))?.text)
    }

    fn path(&self, word: &[u8]) -> PathBuf {
        self.folder.join(as_path(word))
    }

    fn add_input(&mut self, name: &'w [u8], is_library: bool, word: &Word) {
        self.last_group += usize::from(self.open_groups == 0);
        let state = self.state;
        let group = self.last_group;
        let is_for_linker = word.is_for_linker;
        self.inputs.push(NamedInput { name, is_library, is_for_linker, state, group });
    }

    fn finish(mut self) -> Line {
        // nvcc gives the host linker's inputs to no device link, and CMake writes `-shared -dlink`.
        if self.line.is_only_device_link {
            self.inputs.retain(|input| !input.is_for_linker);
            self.line.is_shared = false;
        }

        // Every `-L` applies to every `-l`, whatever their order.
        self.library_folders.extend(libraries::default_folders(&self.folder));
        for input in std::mem::take(&mut self.inputs) {
            self.add_item(&input);
        }

        // Arguments without a program may be those of hipcc, which adds `--hip-link`.
        let mut line = self.line;
        let mut offloading = self.offloading;
        offloading.hip |= line.program.is_none() && offloading.rdc;
        line.device_link = offloading.device_link();
        line.asks_archives = offloading.arch && (offloading.hip || offloading.openmp);

        self.architectures.add_to(&mut line);
        if offloading.nvcc && self.architectures.is_empty() {
            line.unnamed_targets = Some(UnnamedTargets::Default);
        }
        line
    }

    fn add_item(&mut self, input: &NamedInput<'_>) {
        let (path, mut named) = if input.is_library {
            let Some(path) = self.find_library(input) else { return };
            (path, FileNaming::AsLibrary)
        } else {
            (self.path(input.name), FileNaming::ByPath)
        };
        if input.is_for_linker {
            named = FileNaming::ToLinkerOnly;
        }
        let is_whole = input.state.is_whole;
        let group = input.group;
        self.line.items.push(LineInput { path, is_whole, group, named });
    }

    fn find_library(&mut self, input: &NamedInput<'_>) -> Option<PathBuf> {
        self.line.library_names.push(input.name.to_vec());
        let found = libraries::find(input.name, input.state.is_static, &self.library_folders);
        self.line.left_out.extend(found.is_none().then(|| format!("-l{}", show(input.name))));
        if found.is_none() && !libraries::comes_with_compiler(input.name) {
            let name = show(input.name);
            self.line.is_incomplete = true;
            let note = format!("-l{name} is not in the search path, and is left out; add -L");
            self.line.notes.push(note);
        }
        found
    }
}
