//! The shell patterns by which objcopy names sections.

use std::ffi::CString;

use crate::Result;
use crate::error::Within;
use crate::text::show;

/// A shell pattern, which the C library's `fnmatch` matches, as it does for objcopy. The glob
/// crates take only UTF-8 patterns, and give `/`, `{` and `**` meanings of their own.
#[derive(Debug, Clone)]
pub(crate) struct Wildcard(CString);

impl Wildcard {
    pub fn new(pattern: &[u8]) -> Result<Self> {
        Ok(Self(CString::new(pattern).within(|| format!("`{}`", show(pattern)))?))
    }

    pub fn matches(&self, name: &[u8]) -> bool {
        let Ok(name) = CString::new(name) else { return false };
        // SAFETY: both are C strings that outlive the call.
        unsafe { libc::fnmatch(self.0.as_ptr(), name.as_ptr(), 0) == 0 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_works_on_bytes_and_knows_no_folders() {
        let table: [(&[u8], &[u8], bool); 6] = [
            (b"*", b".text/a", true),
            (b".te?t.[a-c]", b".text.b", true),
            (b"[!a]", b"a", false),
            (br"\*", b"a", false),
            (b"{a,b}", b"a", false),
            (b"\xff?", b"\xff\xfe", true),
        ];
        for (pattern, name, expected) in table {
            assert_eq!(
                Wildcard::new(pattern).unwrap().matches(name),
                expected,
                "{}",
                show(pattern)
            );
        }
    }
}
