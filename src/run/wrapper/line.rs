//! The command line of clang-linker-wrapper: its own options, mixed with those of the host's
//! linker.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::device_link::unknown_option;
use crate::run::library_search;
use crate::run::outcome::Decline;
use crate::text::quote;

/// The prefixes of the wrapper's options that change its device link, or ask for other outputs.
const UNSUPPORTED: [&str; 16] = [
    "arch",
    "builtin-bitcode",
    "clang-backend",
    "device-linker",
    "dry-run",
    "embed-bitcode",
    "linker-arg",
    "offload-opt",
    "override-image",
    "pass-remarks",
    "print-wrapped-module",
    "relocatable",
    "save-temps",
    "triple",
    "whole-program",
    "wrapper-time-trace",
];
const LEVEL: &[u8] = b"--opt-level=O";
const LINKER: &[u8] = b"--linker-path=";

pub(in crate::run) struct WrapperLine {
    /// All arguments but `-o` and the output. An option and its value are joined into one word.
    words: Vec<OsString>,
    pub output: PathBuf,
}

impl WrapperLine {
    pub fn parse(arguments: &[OsString]) -> Self {
        let mut line = Self { words: Vec::new(), output: "a.out".into() };
        let mut arguments = arguments.iter();
        while let Some(word) = arguments.next() {
            let mut value = || arguments.next().cloned().unwrap_or_default();
            match word.as_bytes() {
                b"-o" => line.output = value().into(),
                b"-mllvm" => line.words.push(OsString::from_iter(["-mllvm=".into(), value()])),
                bytes => line.words.push(match library_option(bytes) {
                    Some((short, Some(joined))) => OsString::from_iter([short.as_ref(), joined]),
                    Some((short, None)) => OsString::from_iter([short.into(), value()]),
                    None => word.clone(),
                }),
            }
        }
        line
    }

    fn values<'l>(&'l self, option: &'l [u8]) -> impl Iterator<Item = &'l OsStr> {
        self.words
            .iter()
            .filter_map(move |it| it.as_bytes().strip_prefix(option))
            .map(OsStr::from_bytes)
    }

    /// Returns the files that the line names, by a path or by `-l`.
    pub fn input_files(&self) -> Vec<PathBuf> {
        let folders = Vec::from_iter(self.values(b"-L").map(PathBuf::from));
        let libraries = self.values(b"-l").filter_map(|name| library_search::find(name, &folders));
        self.words
            .iter()
            .map(PathBuf::from)
            .chain(libraries)
            .filter(|path| path.is_file())
            .collect()
    }

    /// Returns the options with which lld does what the wrapper's own link would do.
    pub fn lld_options(&self) -> Result<Vec<OsString>, Decline> {
        let is_unsupported = |word: &&OsString| {
            let name = word.as_bytes().strip_prefix(b"--").unwrap_or_default();
            // `-L=` names a folder in the sysroot, where fatsaw does not look for device code.
            let is_in_sysroot = word.as_bytes().starts_with(b"-L=");
            *word == "-r"
                || is_in_sysroot
                || UNSUPPORTED.iter().any(|start| name.starts_with(start.as_bytes()))
        };
        let level = self.values(LEVEL).last().unwrap_or(OsStr::new("2"));
        let mut options = Vec::from(
            ["-plugin-opt=O", "--lto-CGO"].map(|it| OsString::from_iter([it.as_ref(), level])),
        );
        options.extend(
            self.words.iter().filter(|word| word.as_bytes().starts_with(b"-mllvm=")).cloned(),
        );

        match self
            .words
            .iter()
            .find(is_unsupported)
            .map(OsString::as_os_str)
            .or(unknown_option(&options))
        {
            Some(option) => Err(Decline::UnknownOption(quote(option))),
            None => Ok(options),
        }
    }

    /// Returns the arguments that make the wrapper merge the modules and link nothing. All paths
    /// are absolute, so that the wrapper can run in any folder.
    pub fn merging_arguments(&self) -> Vec<OsString> {
        let absolute = |path: &OsStr| std::path::absolute(path).map_or(path.into(), OsString::from);
        let own = [
            "--embed-bitcode",
            "--save-temps",
            "--opt-level=O0",
            "--linker-path=/bin/true",
            "-o",
            "merged",
        ];
        let mut arguments = Vec::from(own.map(OsString::from));
        for word in &self.words {
            let bytes = word.as_bytes();
            if let Some(folder) = bytes.strip_prefix(b"-L") {
                arguments
                    .push(OsString::from_iter(["-L".into(), absolute(OsStr::from_bytes(folder))]));
            } else if Path::new(word).is_file() {
                arguments.push(absolute(word));
            } else if ![LEVEL, LINKER, b"-mllvm="].iter().any(|start| bytes.starts_with(start)) {
                arguments.push(word.clone());
            }
        }
        arguments
    }
}

/// Returns `-l` or `-L` if `word` spells one of these options, with the value if `word` includes
/// one.
fn library_option(word: &[u8]) -> Option<(&'static str, Option<&OsStr>)> {
    let mut parts = word.splitn(2, |&byte| byte == b'=');
    let short = match parts.next()? {
        b"--library-path" | b"-library-path" => "-L",
        b"--library" | b"-library" => "-l",
        b"-L" if word.len() == 2 => "-L",
        b"-l" if word.len() == 2 => "-l",
        _ => return None,
    };
    Some((short, parts.next().map(OsStr::from_bytes)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_of_a_folder_or_library_becomes_the_short_one() {
        let words = "--library-path=a --library-path b -L c -Ld --library=e --library f -l g";
        let line = WrapperLine::parse(&Vec::from_iter(words.split(' ').map(OsString::from)));
        assert_eq!(line.words, ["-La", "-Lb", "-Lc", "-Ld", "-le", "-lf", "-lg"]);
    }

    #[test]
    fn the_level_and_llvms_options_reach_lld_in_any_order_and_other_device_options_decline() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..100 {
            let mut parts =
                vec!["--opt-level=O3", "-o out", "-mllvm -x", "-L lib", "-lm", "a.o", "--build-id"];
            let parse = |parts: &[&str]| {
                WrapperLine::parse(&Vec::from_iter(parts.join(" ").split(' ').map(OsString::from)))
            };
            random.shuffle(&mut parts);
            let line = parse(&parts);
            assert_eq!(line.lld_options().unwrap(), ["-plugin-opt=O3", "--lto-CGO3", "-mllvm=-x"]);
            assert_eq!(line.output, Path::new("out"));

            let unsupported =
                ["-r", "--save-temps", "--device-linker=-lm", "-mllvm -stats", "-L=/lib"];
            parts.insert(random.usize(..parts.len()), random.choice(unsupported).unwrap());
            assert!(parse(&parts).lld_options().is_err(), "{parts:?}");
        }
    }
}
