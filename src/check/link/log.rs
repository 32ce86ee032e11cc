//! The error output of GNU ld, gold, lld, mold and nvlink: what they complain of, and the files
//! that they name.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use memchr::memmem;
use regex::bytes::Regex;

use super::line::Linker;
use crate::text::{demangle, show};

/// A longer line is a build system's echo of a command.
const LONGEST_LINE: usize = 16 << 10;
const LONGEST_PATH: usize = 1024;

#[derive(Default)]
pub(super) struct Log {
    /// As the linker spells them, which is mostly demangled.
    pub duplicates: Vec<String>,
    pub undefined: Vec<String>,
    pub overflow: Option<String>,
    pub has_invalid_bitcode: bool,
    pub is_of_device_link: bool,
    pub linker: Option<Linker>,
    /// The files that exist, in the order of the log.
    pub files: Vec<PathBuf>,
    /// What may be the names of archive members.
    pub members: HashSet<Vec<u8>>,
}

fn pattern(text: &str) -> Regex {
    Regex::new(&format!("(?-u){text}")).expect("the patterns are constant")
}

impl Log {
    pub fn parse(text: &[u8]) -> Self {
        let text = pattern(r"\x1b\[[0-9;]*[mK]|\r").replace_all(text, b"").into_owned();
        // GNU tools use typographic quotes in some locales.
        let text = pattern(r"\xe2\x80[\x98\x99]").replace_all(&text, b"'").into_owned();
        let duplicate = pattern(
            r"[Mm]ultiple definition of [`'](.*?)'|mold: error: duplicate symbol: .*?: .*?: (.*)|duplicate symbol: (.*)",
        );
        let undefined = pattern(
            r"[Uu]ndefined reference to [`'](.*?)'|undefined (?:hidden |protected )?symbol: (.*)|symbol [`'](.*?)' (?:isn't defined|is not defined locally)",
        );
        let overflow = pattern(
            r"relocation truncated to fit|relocation R_\w+ (?:against .* )?out of range|relocation overflow|PC-relative offset overflow|failed to convert GOTPCREL|\.eh_frame_hdr entry overflow|PC offset is too large",
        );
        let program = pattern(r"^(?:\S*/)?((?:\S*-)?ld|ld\.\w+|lld|mold)(?:-\d+)?: ");
        let of_device_link =
            pattern(r"^nvlink |amdgcn-link command failed|'(?:nvlink|ld\.lld)' failed");
        // As lld, the GNU linkers and mold, and nvlink name a member.
        let member = pattern(r"^>>> +(.*?):\(.*\) in archive |\(([^()]*)\)|:([^:']*)'");
        let mut log = Self::default();
        let (mut seen, mut tried) = (HashSet::new(), HashSet::new());
        for line in text.split(|&byte| byte == b'\n').filter(|line| line.len() <= LONGEST_LINE) {
            for (pattern, is_duplicate) in [(&duplicate, true), (&undefined, false)] {
                let symbol = pattern.captures(line).and_then(|found| {
                    Some(show(found.iter().skip(1).flatten().next()?.as_bytes()))
                });
                let list = if is_duplicate { &mut log.duplicates } else { &mut log.undefined };
                list.extend(symbol.filter(|symbol| seen.insert((symbol.clone(), is_duplicate))));
            }
            log.overflow = log
                .overflow
                .take()
                .or_else(|| overflow.is_match(line).then(|| show(line.trim_ascii())));
            log.has_invalid_bitcode |= memmem::find(line, b"Invalid encoding").is_some();
            log.is_of_device_link |= of_device_link.is_match(line);
            let linker =
                program.captures(line).map(|found| Linker::named(&found[1]).unwrap_or(Linker::Bfd));
            log.linker = log.linker.or(linker);
            // GNU ld's warnings and lld name a member as if it were a file, and such a file may lie
            // around.
            if memmem::find(line, b"warning: ").is_some() {
                continue;
            }
            let members = member
                .captures_iter(line)
                .filter_map(|found| found.iter().skip(1).flatten().next());
            log.members.extend(members.map(|name| name.as_bytes().to_vec()));
            let line = &line[memmem::find(line, b" in archive ").unwrap_or(0)..];
            let new = candidates(line).filter(|candidate| tried.insert(*candidate));
            log.files.extend(
                new.map(|name| Path::new(OsStr::from_bytes(name)))
                    .filter(|path| path.is_file())
                    .map(Path::to_owned),
            );
        }
        log
    }

    pub fn undefined_spellings(&self) -> HashSet<String> {
        self.undefined.iter().map(|symbol| plain(symbol)).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.duplicates.is_empty()
            && self.undefined.is_empty()
            && self.overflow.is_none()
            && !self.has_invalid_bitcode
    }
}

/// What a log may call `symbol`. Demanglers differ in their spaces.
pub(super) fn spellings(symbol: &[u8]) -> [String; 2] {
    [show(symbol), plain(&demangle(symbol))]
}

pub(super) fn plain(spelling: &str) -> String {
    spelling.replace(' ', "")
}

/// Linkers do not quote file names, so every stretch between two of their separators may be one.
fn candidates(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    const BEFORE: [&[u8]; 9] =
        [b": ", b"; ", b" in ", b" at ", b" by ", b" archive ", b"  ", b">>> ", b" '"];
    let starts = (0..line.len()).filter(move |&at| {
        line[at] != b' ' && (at == 0 || BEFORE.iter().any(|text| line[..at].ends_with(text)))
    });
    starts.flat_map(move |start| {
        let rest = &line[start..];
        let ends = (1..=rest.len().min(LONGEST_PATH))
            .filter(move |&end| rest.get(end).is_none_or(|byte| b":('".contains(byte)));
        ends.map(move |end| &rest[..end])
    })
}
