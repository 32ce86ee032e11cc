//! Text files as users save them. The text stays as bytes, since the file and symbol names in it
//! need not be UTF-8.

use crate::Result;
use crate::error::bail;

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// Returns the text of a response file, a map, a manifest or a saved listing.
pub(crate) fn decode(contents: &[u8]) -> Result<&[u8]> {
    if contents.contains(&0) {
        bail!("it holds NUL bytes; if it is UTF-16, save it as UTF-8");
    }
    Ok(without_byte_order_mark(contents))
}

/// Strips a leading byte order mark. Unlike [`decode`], this suits text that programs have written,
/// in which a stray NUL does no harm.
pub(crate) fn without_byte_order_mark(contents: &[u8]) -> &[u8] {
    contents.strip_prefix(BYTE_ORDER_MARK).unwrap_or(contents)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_leading_byte_order_mark_goes_and_other_bytes_stay() {
        assert_eq!(decode(b"\xef\xbb\xbfa\xff\xef\xbb\xbf").unwrap(), b"a\xff\xef\xbb\xbf");
    }

    #[test]
    fn utf_16_is_refused_by_name() {
        assert!(decode(b"\xff\xfea\0").unwrap_err().to_string().contains("UTF-16"));
    }
}
