//! `@FILE` arguments, with the quoting that GCC and LLVM use.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use fatsaw::text::show_path;
use fatsaw::{Error, Result};

/// Response files may name others. One that names itself ends here.
const MAX_DEPTH: usize = 16;

pub fn expand(arguments: impl IntoIterator<Item = OsString>) -> Result<Vec<OsString>> {
    let mut expanded = Vec::new();
    arguments.into_iter().try_for_each(|argument| expand_into(&mut expanded, argument, 0))?;
    Ok(expanded)
}

fn expand_into(expanded: &mut Vec<OsString>, argument: OsString, depth: usize) -> Result<()> {
    let Some(path) = argument
        .as_bytes()
        .strip_prefix(b"@")
        .filter(|path| !path.is_empty())
        .map(OsStr::from_bytes)
    else {
        expanded.push(argument);
        return Ok(());
    };
    let fail =
        |cause: String| Error::new(format_args!("response file {}: {cause}", show_path(path)));
    if depth == MAX_DEPTH {
        return Err(fail(format!("it is nested more than {MAX_DEPTH} deep; does it name itself?")));
    }
    let text = std::fs::read(path).map_err(|error| fail(format!("cannot read it: {error}")))?;
    split(&text)
        .map_err(fail)?
        .into_iter()
        .try_for_each(|word| expand_into(expanded, OsString::from_vec(word), depth + 1))
}

/// Splits text into words as a shell would, without expanding anything.
pub fn split(text: &[u8]) -> std::result::Result<Vec<Vec<u8>>, String> {
    if text.contains(&0) {
        return Err("it holds NUL bytes; if it is UTF-16, save it as UTF-8".to_owned());
    }
    let mut bytes = text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(text).iter().copied().peekable();
    let (mut words, mut word, mut quote) = (Vec::new(), None::<Vec<u8>>, None);
    while let Some(byte) = bytes.next() {
        match (byte, quote) {
            (b'\\', None | Some(b'"')) => {
                bytes.next_if_eq(&b'\r');
                // A backslash at the end of a line only joins it to the next.
                if let Some(escaped) = bytes.next().filter(|&escaped| escaped != b'\n') {
                    word.get_or_insert_default().push(escaped);
                }
            }
            (b'"' | b'\'', None) => (quote, word) = (Some(byte), Some(word.unwrap_or_default())),
            _ if quote == Some(byte) => quote = None,
            (_, None) if byte.is_ascii_whitespace() => words.extend(word.take()),
            _ => word.get_or_insert_default().push(byte),
        }
    }
    match quote {
        Some(quote) => Err(format!("a {} is opened and never closed", char::from(quote))),
        None => Ok(words.into_iter().chain(word).collect()),
    }
}

#[cfg(test)]
mod tests {
    use super::split;

    #[test]
    fn quotes_line_ends_and_a_byte_order_mark_are_not_part_of_the_words() {
        let words = split(b"\xef\xbb\xbfa.o\r\n\r\n\"b c.o\" 'd\"e'\tf\\ g \\\r\n ''\n").unwrap();
        assert_eq!(words, [&b"a.o"[..], b"b c.o", b"d\"e", b"f g", b""]);
        assert!(split(b"it's.o").is_err());
    }
}
