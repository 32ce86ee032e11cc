//! Names from inputs are bytes. This is where they become text that is safe to show or to paste.

use std::ffi::OsStr;
use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;

use itertools::Itertools;

/// Escapes `name` for a terminal: control characters and bytes that are not UTF-8 become `\xNN`.
pub fn show(name: impl AsRef<[u8]>) -> String {
    escape(name.as_ref(), is_control)
}

/// Like [`show`], for a path.
pub fn show_path(path: impl AsRef<OsStr>) -> String {
    show(path.as_ref().as_bytes())
}

/// Converts `name` for JSON, which has its own escapes: only bytes that are not UTF-8 become
/// `\xNN`.
pub(crate) fn raw(name: impl AsRef<[u8]>) -> String {
    escape(name.as_ref(), |_| false)
}

/// Returns `value` as a JSON document. JSON allows some control characters in strings; here they
/// are escaped too.
pub fn json(value: &impl serde::Serialize) -> serde_json::Result<String> {
    let text = serde_json::to_string_pretty(value)? + "\n";
    let is_hidden = |c: char| c != '\n' && is_control(c);
    if !text.contains(is_hidden) {
        return Ok(text);
    }
    Ok(text
        .chars()
        .map(|c| if is_hidden(c) { format!("\\u{:04x}", u32::from(c)) } else { c.into() })
        .collect())
}

/// Like [`show`], for a tool's output, whose line breaks stay.
pub(crate) fn show_lines(output: &[u8]) -> String {
    escape(output.trim_ascii_end(), |c| is_control(c) && c != '\n' && c != '\t')
}

/// Whether `c` is a control character. That includes the characters that reorder text, which can
/// disguise a name just as an escape sequence can.
fn is_control(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn escape(bytes: &[u8], hidden: impl Fn(char) -> bool) -> String {
    if let Ok(plain) = str::from_utf8(bytes)
        && !plain.contains(&hidden)
    {
        return plain.to_owned();
    }
    let mut text = String::with_capacity(bytes.len());
    let as_hex = |text: &mut String, bytes: &[u8]| {
        for byte in bytes {
            let _ = write!(text, "\\x{byte:02x}");
        }
    };
    for chunk in bytes.utf8_chunks() {
        for c in chunk.valid().chars() {
            if hidden(c) {
                as_hex(&mut text, c.encode_utf8(&mut [0; 4]).as_bytes());
            } else {
                text.push(c);
            }
        }
        as_hex(&mut text, chunk.invalid());
    }
    text
}

/// Demangles `symbol`. A symbol that is not a C++ name is only escaped, as by [`show`].
pub fn demangle(symbol: impl AsRef<[u8]>) -> String {
    let symbol = symbol.as_ref();
    // Clang appends `.intern.<cuid>`, `.kd` and the like to mangled names.
    let (mangled, suffix) = symbol.split_at(memchr::memchr(b'.', symbol).unwrap_or(symbol.len()));
    let readable = mangled
        .starts_with(b"_Z")
        .then(|| cpp_demangle::Symbol::new(mangled).ok()?.demangle().ok());
    match readable.flatten() {
        // Spell the name of a vtable as linkers do: `vtable for CLASS`.
        Some(name) if mangled.starts_with(b"_ZTV") => {
            let class = name.strip_prefix("{vtable(").and_then(|it| it.strip_suffix(")}"));
            show(class.map_or(name.clone(), |class| format!("vtable for {class}"))) + &show(suffix)
        }
        Some(name) => show(name) + &show(suffix),
        None => show(symbol),
    }
}

/// Quotes `word` as one word of a shell command.
pub fn quote(word: impl AsRef<OsStr>) -> String {
    let word = word.as_ref().as_bytes();
    let plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"_-+=.,/:@%".contains(byte);
    match str::from_utf8(word) {
        Ok(text) if !text.is_empty() && word.iter().all(plain) => text.to_owned(),
        Ok(text) if !text.chars().any(is_control) => format!("'{}'", text.replace('\'', r"'\''")),
        _ => format!("$'{}'", escape(word, |c| is_control(c) || c == '\'' || c == '\\')),
    }
}

/// Turns `name` into one harmless component of a path.
pub(crate) fn file_name(name: &[u8]) -> String {
    const LONGEST: usize = 96;
    let base = name.rsplit(|&byte| byte == b'/').next().unwrap_or(name);
    let keep =
        |at: usize, byte: u8| byte.is_ascii_alphanumeric() || (at > 0 && b"+-.".contains(&byte));
    let characters = base.iter().take(LONGEST).enumerate();
    characters.map(|(at, &byte)| if keep(at, byte) { char::from(byte) } else { '_' }).collect()
}

/// Returns the first version number in `text`, such as `19.0.0` in `LLVM19.0.0git`.
pub(crate) fn release_in(text: &str) -> Option<&str> {
    let rest = &text[text.find(|c: char| c.is_ascii_digit())?..];
    rest.split(|c: char| !c.is_ascii_digit() && c != '.').next()
}

/// Returns a number with its noun, as in `1 image` or `2 images`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Returns `a, b and c`, and counts the items past the first `most`. A repeated item counts once.
pub(crate) fn listed_up_to(most: usize, items: impl IntoIterator<Item = impl ToString>) -> String {
    let mut items = Vec::from_iter(items.into_iter().map(|item| item.to_string()).unique());
    if items.len() > most {
        let more = items.len() - most;
        items.splice(most.., [format!("{more} more")]);
    }
    match items.split_last() {
        Some((last, others @ [_, ..])) => format!("{} and {last}", others.join(", ")),
        _ => items.concat(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_tools::{command, output_of};

    #[test]
    fn escapes_and_stray_bytes_never_reach_the_terminal() {
        assert_eq!(show(b"a\x1b[2J\xff\xc2\x9b\xc3\xa9"), r"a\x1b[2J\xff\xc2\x9bé");
    }

    #[test]
    fn a_suffix_survives_demangling() {
        assert_eq!(demangle("_ZL2skPi.intern.be17"), "sk(int*).intern.be17");
        assert_eq!(demangle("i"), "i");
        assert_eq!(demangle("_ZTV1B"), "vtable for B");
    }

    #[test]
    fn bash_reads_a_quoted_word_back() {
        let mut random = fastrand::Rng::with_seed(1);
        let words: Vec<Vec<u8>> = (0..200)
            .map(|n| {
                (0..n % 9).map(|_| random.u8(1..=if n % 2 == 0 { 126 } else { 255 })).collect()
            })
            .collect();
        let quoted: Vec<String> = words.iter().map(|word| quote(OsStr::from_bytes(word))).collect();
        let script = format!("printf '%s\\0' {}", quoted.join(" "));
        let printed = output_of(command("bash").args(["-c", &script]));
        assert_eq!(
            printed,
            words.iter().flat_map(|word| [word, &b"\0"[..]].concat()).collect::<Vec<u8>>()
        );
    }

    #[test]
    fn file_names_stay_in_their_folder() {
        assert_eq!(file_name(b"../../etc/x y.o"), "x_y.o");
        assert_eq!(file_name(b".."), "_.");
    }
}
