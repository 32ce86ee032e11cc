//! The command line of an AMDGPU link, as clang writes it for lld.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::library_search;
use super::outcome::Decline;
use crate::Input;
use crate::device_link::unknown_option;
use crate::format::elf::{Elf, abi};
use crate::format::{Magic, bitcode};
use crate::text::quote;

const EMULATION: &str = "elf64_amdgpu";

#[derive(Debug, PartialEq)]
pub(super) struct LinkLine {
    pub output: PathBuf,
    pub inputs: Vec<LinkLineFile>,
    /// All other options, each of which a link in pieces supports.
    pub options: Vec<OsString>,
}

#[derive(Debug, PartialEq)]
pub(super) struct LinkLineFile {
    pub path: PathBuf,
    /// Whether `--whole-archive` applies, so that all members of an archive are linked.
    pub is_whole: bool,
}

pub(super) fn is_for_amdgpu(words: &[OsString]) -> bool {
    // Clang 15 names only the processor.
    let names_gpu =
        |word: &OsString| word == EMULATION || word.as_bytes().starts_with(b"-plugin-opt=mcpu=gfx");
    if words.iter().any(names_gpu) {
        return true;
    }
    // Clang 24 names neither the emulation nor the processor for most GPUs, and nor does the new
    // driver of clang 16. A host link has `-m`, so no input file is opened for it.
    let is_input = |word: &&OsString| {
        Path::new(word).extension().is_some_and(|it| it == "o" || it == "bc" || it == "a")
    };
    words.iter().any(|word| word == "--no-undefined")
        && !words.iter().any(|word| word == "-m")
        && words.iter().filter(is_input).find_map(|it| is_for_amd_gpu(it.as_ref())) == Some(true)
}

/// Whether the file at `path` has code for an AMD GPU. Returns `None` if the file does not tell,
/// for instance because it is empty.
fn is_for_amd_gpu(path: &Path) -> Option<bool> {
    let input = path.is_file().then(|| Input::open(path))?.ok()?;
    let data = input.members().ok()?.first()?.data;
    match Magic::of(data) {
        Magic::Elf => Some(Elf::parse(data).ok()?.header.e_machine == abi::EM_AMDGPU),
        Magic::Bitcode => {
            Some(bitcode::BitcodeFile::parse(data).ok()?.outline().ok()?.triple.starts_with("amdg"))
        }
        _ => None,
    }
}

impl LinkLine {
    pub fn parse(words: &[OsString]) -> Result<Self, Decline> {
        let mut output = None;
        let mut inputs = Vec::new();
        let mut options = Vec::new();
        let mut folders = Vec::new();
        let mut is_whole = false;
        let mut words = words.iter();
        while let Some(word) = words.next() {
            let mut value = || words.next().ok_or(Decline::IncompleteLine);
            match word.as_bytes() {
                b"-o" => output = Some(PathBuf::from(value()?)),
                // lld takes the machine from the bitcode.
                b"-flavor" => expect(value()?, "gnu")?,
                b"-m" => expect(value()?, EMULATION)?,
                b"--whole-archive" => is_whole = true,
                b"--no-whole-archive" => is_whole = false,
                b"-mllvm" | b"--mllvm" => options.extend([word.clone(), value()?.clone()]),
                b"-L" => folders.push(PathBuf::from(value()?)),
                b"-l" => inputs.push((value()?.as_os_str(), true, is_whole)),
                // Clang names the plug-in for the host's linker here too, and lld ignores it.
                b"-plugin" => drop(value()?),
                [b'-', b'L', folder @ ..] if !folder.starts_with(b"=") => {
                    folders.push(OsStr::from_bytes(folder).into())
                }
                [b'-', b'l', name @ ..]
                    if !name.starts_with(b"to-") && !name.starts_with(b"ibrary") =>
                {
                    inputs.push((OsStr::from_bytes(name), true, is_whole))
                }
                [b'-', ..] => options.push(word.clone()),
                _ => inputs.push((word.as_os_str(), false, is_whole)),
            }
        }

        if let Some(option) = unknown_option(&options) {
            // A path in the option is left out, so that the summary counts such links together.
            return Err(Decline::UnknownOption(quote(without_path(option))));
        }
        if !options.iter().any(|option| option == "-shared" || option == "--shared") {
            return Err(Decline::IncompleteLine);
        }
        let file = |(name, is_library, is_whole): (&OsStr, bool, bool)| {
            let path = if is_library { library_search::find(name, &folders)? } else { name.into() };
            Some(LinkLineFile { path, is_whole })
        };
        let inputs =
            inputs.into_iter().map(file).collect::<Option<_>>().ok_or(Decline::AbsentLibrary)?;
        Ok(Self { output: output.ok_or(Decline::IncompleteLine)?, inputs, options })
    }
}

fn expect(value: &OsStr, expected: &str) -> Result<(), Decline> {
    if value != expected {
        return Err(Decline::UnknownOption(format!("value {}", quote(value))));
    }
    Ok(())
}

fn without_path(option: &OsStr) -> &OsStr {
    OsStr::from_bytes(option.as_bytes().split(|&byte| byte == b'/').next().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Result<LinkLine, Decline> {
        LinkLine::parse(&Vec::from_iter(line.split(' ').map(OsString::from)))
    }

    #[test]
    fn inputs_keep_their_order_and_their_archive_mode() {
        let line = parse(
            "-flavor gnu -shared a.o --whole-archive -o out b.a -L x -mllvm -y --no-whole-archive c.a",
        );
        let line = line.unwrap();
        let inputs = line.inputs.iter().map(|it| (it.path.to_str().unwrap(), it.is_whole));
        assert_eq!(Vec::from_iter(inputs), [("a.o", false), ("b.a", true), ("c.a", false)]);
        assert_eq!(
            (line.output, line.options),
            ("out".into(), ["-shared", "-mllvm", "-y"].map(OsString::from).into())
        );
    }

    /// The value of an unknown option looks like an input, and must never be linked as one.
    #[test]
    fn an_unknown_option_anywhere_makes_the_link_pass_through() {
        let known = ["-shared", "-o out", "a.o", "-m elf64_amdgpu", "-plugin-opt=O3", "-mllvm -x"];
        let unknown =
            ["-T script", "-labsent", "--wrap f", "-r", "--start-lib", "-m elf_x86_64", "-u f"];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let mut words = known.to_vec();
            random.shuffle(&mut words);
            assert!(parse(&words.join(" ")).is_ok(), "{words:?}");
            words.insert(random.usize(..=words.len()), unknown[random.usize(..unknown.len())]);
            assert!(parse(&words.join(" ")).is_err(), "{words:?}");
        }
    }
}
