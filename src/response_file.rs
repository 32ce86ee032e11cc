//! `@FILE` arguments, with the quoting that GCC and LLVM use.
//!
//! No crate serves, since words are bytes, and are not quoted as for a shell.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use crate::Result;
use crate::error::{Within, bail};
use crate::text::show_path;

/// The words of a command or of one line, without their quotes.
pub type Words = Vec<Vec<u8>>;

/// The limit on nested response files, which stops a file that names itself.
const MAX_DEPTH: usize = 16;
/// A few files that each name the next many times would otherwise expand without bounds.
const MAX_NESTED_FILES: usize = 1000;

/// Replaces each `@FILE` by the words in that file.
pub fn expand(arguments: impl IntoIterator<Item = OsString>) -> Result<Vec<OsString>> {
    let words = Vec::from_iter(arguments.into_iter().map(OsString::into_vec));
    let expanded = Expander::new(Path::new("")).expand(words)?;
    Ok(expanded.into_iter().map(OsString::from_vec).collect())
}

/// Returns FILE if `word` is `@FILE`.
pub fn file_named_by(word: &[u8]) -> Option<&Path> {
    match word {
        [b'@', path @ ..] if !path.is_empty() => Some(Path::new(OsStr::from_bytes(path))),
        _ => None,
    }
}

/// Reads the response files of one command.
pub(crate) struct Expander {
    /// The folder that the command runs in. Names within a response file are relative to it too.
    folder: PathBuf,
    depth: usize,
    nested_files: usize,
}

impl Expander {
    pub fn new(folder: &Path) -> Self {
        Self { folder: folder.to_owned(), depth: 0, nested_files: 0 }
    }

    /// Replaces each `@FILE` by the words in that file.
    pub fn expand(&mut self, words: Words) -> Result<Words> {
        let mut expanded = Vec::new();
        for word in words {
            match file_named_by(&word) {
                Some(path) => expanded.extend(self.read(path, Self::expand)?),
                None => expanded.push(word),
            }
        }
        Ok(expanded)
    }

    /// Returns the words of a file, after `expand` has replaced the files that they name in turn.
    pub fn read(
        &mut self,
        path: &Path,
        expand: fn(&mut Self, Words) -> Result<Words>,
    ) -> Result<Words> {
        let path = self.folder.join(path);
        let name = show_path(&path);
        if self.depth == MAX_DEPTH {
            bail!(
                "response file {name}: it is nested more than {MAX_DEPTH} deep; does it name \
                 itself?"
            );
        }
        self.nested_files += usize::from(self.depth > 0);
        if self.nested_files > MAX_NESTED_FILES {
            bail!("response file {name}: response files name more than {MAX_NESTED_FILES} others");
        }

        let words = read_lines(&path)?.into_iter().flatten().collect();
        self.depth += 1;
        let expanded = expand(self, words);
        self.depth -= 1;
        expanded
    }
}

/// Returns the words of each line of a file.
pub(crate) fn read_lines(path: &Path) -> Result<Vec<Words>> {
    let text = std::fs::read(path).within(|| "cannot read it");
    text.and_then(|text| split_as(&text, Quoting::Gcc))
        .within(|| format!("response file {}", show_path(path)))
}

/// Splits text into words as a shell would, without expanding anything.
pub fn split(text: &[u8]) -> Result<Words> {
    Ok(split_lines(text)?.into_iter().flatten().collect())
}

/// Like [`split`], but keeps the words of each line apart. Blank lines are left out.
pub(crate) fn split_lines(text: &[u8]) -> Result<Vec<Words>> {
    split_as(text, Quoting::Shell)
}

#[derive(Clone, Copy, PartialEq)]
enum Quoting {
    Shell,
    /// A backslash escapes the next character within quotes of either kind, even a line's end.
    Gcc,
}

fn split_as(text: &[u8], dialect: Quoting) -> Result<Vec<Words>> {
    let mut bytes = crate::user_text::decode(text)?.iter().copied().peekable();
    let mut lines = Vec::new();
    let mut line = Vec::new();
    let mut word = None::<Vec<u8>>;
    let mut quote = None;
    while let Some(byte) = bytes.next() {
        match (byte, quote) {
            (b'\\', Some(_)) if dialect == Quoting::Gcc => {
                bytes.next_if_eq(&b'\r');
                word.get_or_insert_default().extend(bytes.next());
            }
            (b'\\', None | Some(b'"')) => {
                bytes.next_if_eq(&b'\r');
                // A backslash at the end of a line only joins it to the next.
                if let Some(escaped) = bytes.next().filter(|&escaped| escaped != b'\n') {
                    word.get_or_insert_default().push(escaped);
                }
            }
            (b'"' | b'\'', None) => {
                quote = Some(byte);
                word.get_or_insert_default();
            }
            (b'"' | b'\'', Some(opening)) if opening == byte => quote = None,
            (b'\n' | b'\r', None) => {
                line.extend(word.take());
                lines.push(std::mem::take(&mut line));
            }
            (b' ' | b'\t' | b'\x0c', None) => line.extend(word.take()),
            _ => word.get_or_insert_default().push(byte),
        }
    }
    if let Some(quote) = quote {
        bail!("a {} is opened and never closed", char::from(quote));
    }

    line.extend(word);
    lines.push(line);
    lines.retain(|line| !line.is_empty());
    Ok(lines)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_line_ends_and_a_byte_order_mark_are_not_part_of_the_words() {
        let words = split(b"\xef\xbb\xbfa.o\r\n\r\n\"b c.o\" 'd\"e'\tf\\ g \\\r\n ''\n").unwrap();
        assert_eq!(words, [&b"a.o"[..], b"b c.o", b"d\"e", b"f g", b""]);
        assert!(split(b"it's.o").is_err());
    }

    #[test]
    fn only_in_a_response_file_a_backslash_escapes_within_single_quotes() {
        let text = b"\xef\xbb\xbf'a\\\\b' \"c\\\r\nd\"\r\n";
        assert_eq!(split_as(text, Quoting::Gcc).unwrap(), [[&br"a\b"[..], b"c\nd"]]);
        assert_eq!(split(text).unwrap(), [&br"a\\b"[..], b"cd"]);
    }

    #[test]
    fn quoted_words_read_back_on_their_lines() {
        let mut random = fastrand::Rng::with_seed(6);
        for _ in 0..200 {
            let mut lines = vec![Vec::new(); random.usize(1..4)];
            let mut text = String::new();
            for line in &mut lines {
                for _ in 0..random.usize(1..4) {
                    let letters = (0..random.usize(1..5)).map(|_| random.choice(*b"a '\"\\$,"));
                    let word = Vec::from_iter(letters.flatten());
                    text += &(crate::text::quote(OsStr::from_bytes(&word)) + " ");
                    line.push(word);
                }
                text += random.choice(["\n", "\r\n", "\r", "\n\t\n"]).unwrap();
            }
            assert_eq!(split_lines(text.as_bytes()).unwrap(), lines, "{text}");
        }
    }
}
