//! The shell patterns by which objcopy names sections.

use std::fmt::Write;

use regex::bytes::Regex;

use crate::Result;
use crate::error::Within;
use crate::text::show;

/// `*`, `?`, `[a-z]`, `[!a-z]` and `\`. A `[` that is never closed stands for itself.
pub(super) fn compile(pattern: &[u8]) -> Result<Regex> {
    let literal = |regex: &mut String, byte: u8| _ = write!(regex, r"\x{byte:02x}");
    let (mut regex, mut rest) = (String::from("(?s-u)^"), pattern);
    while let Some(&byte) = rest.split_off_first() {
        let negation = usize::from(matches!(rest.first(), Some(b'!' | b'^')));
        // A `]` right after the opening is a member of the class.
        let class_end = rest
            .iter()
            .skip(negation + 1)
            .position(|&byte| byte == b']')
            .map(|at| at + negation + 1);
        match (byte, class_end) {
            (b'*', _) => regex.push_str(".*"),
            (b'?', _) => regex.push('.'),
            (b'\\', _) => {
                literal(&mut regex, rest.split_off_first().map_or(byte, |&escaped| escaped))
            }
            (b'[', Some(end)) => {
                regex.push_str(if negation == 1 { "[^" } else { "[" });
                for (at, &member) in rest.iter().enumerate().take(end).skip(negation) {
                    match member {
                        b'-' if at != negation && at != end - 1 => regex.push('-'),
                        _ => literal(&mut regex, member),
                    }
                }
                regex.push(']');
                rest = &rest[end + 1..];
            }
            _ => literal(&mut regex, byte),
        }
    }
    Regex::new(&(regex + "$"))
        .map_err(|_| "a range in it is invalid")
        .within(|| format!("`{}`", show(pattern)))
}

#[cfg(test)]
mod tests {
    #[test]
    fn patterns_match_as_for_the_c_library() {
        let mut random = fastrand::Rng::with_seed(6);
        let mut matches = 0;
        for _ in 0..400 {
            const PARTS: [&str; 12] =
                ["a", "b", ".", "+", "*", "*", "?", r"\*", "[ab]", "[!a]", "[a-c]", "[]-]"];
            let pattern: String =
                (0..random.usize(..4)).map(|_| PARTS[random.usize(..PARTS.len())]).collect();
            let regex = super::compile(pattern.as_bytes()).unwrap();
            for _ in 0..20 {
                let name: Vec<u8> =
                    (0..random.usize(..4)).map(|_| b"abc.+*]-"[random.usize(..8)]).collect();
                let [c_pattern, c_name] =
                    [pattern.as_bytes(), &name].map(|text| std::ffi::CString::new(text).unwrap());
                // SAFETY: both are C strings that outlive the call.
                let expected =
                    unsafe { libc::fnmatch(c_pattern.as_ptr(), c_name.as_ptr(), 0) } == 0;
                assert_eq!(regex.is_match(&name), expected, "{pattern} on {c_name:?}");
                matches += usize::from(expected);
            }
        }
        assert!(matches > 500);
    }
}
