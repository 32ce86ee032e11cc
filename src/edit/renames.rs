//! The renames that a user asks for: pairs, patterns and map files.

use std::collections::HashMap;
use std::fmt::Write;
use std::path::Path;

use regex::bytes::Regex;

use crate::Result;
use crate::error::{Within, bail};
use crate::text::{show, show_path};

/// Rules that give sections or symbols new names. A pair comes before any pattern.
#[derive(Debug, Clone, Default)]
pub struct Renames {
    pub(super) pairs: Vec<(Vec<u8>, Vec<u8>)>,
    positions: HashMap<Vec<u8>, usize>,
    pub(super) patterns: Vec<(Regex, String)>,
    pub(super) entry_suffix: Option<String>,
}

impl Renames {
    /// Adds `OLD=NEW`.
    pub fn add_pair(&mut self, pair: &[u8]) -> Result<()> {
        let Some(at) = memchr::memchr(b'=', pair) else {
            bail!("`{}` is not of the form OLD=NEW", show(pair))
        };
        self.add(&pair[..at], &pair[at + 1..])
    }

    fn add(&mut self, old: &[u8], new: &[u8]) -> Result<()> {
        if old.is_empty() || new.is_empty() || new.contains(&0) {
            bail!("`{}={}` needs a name on each side", show(old), show(new));
        }
        match self.positions.get(old).map(|&position| &self.pairs[position].1) {
            Some(earlier) if earlier == new => {}
            Some(earlier) => {
                bail!("{} is renamed twice, to {} and to {}", show(old), show(earlier), show(new))
            }
            None => {
                self.positions.insert(old.to_vec(), self.pairs.len());
                self.pairs.push((old.to_vec(), new.to_vec()));
            }
        }
        Ok(())
    }

    /// Adds `REGEX=REPLACEMENT`, which replaces the first match in each name. `$1`, `\1` and
    /// `${name}` stand for groups. Of several patterns that match a name, the first counts.
    pub fn add_pattern(&mut self, rule: &str) -> Result<()> {
        let Some((pattern, replacement)) = rule.rsplit_once('=') else {
            bail!("`{}` is not of the form REGEX=REPLACEMENT", show(rule))
        };
        let regex = Regex::new(pattern).within(|| format!("`{}`", show(rule)))?;
        let replacement =
            with_braces(replacement, &regex).within(|| format!("`{}`", show(rule)))?;
        self.patterns.push((regex, replacement));
        Ok(())
    }

    /// Adds the pairs of a file that has `OLD NEW` or `OLD=NEW` on each line, and comments after
    /// `#`.
    pub fn add_map(&mut self, path: &Path) -> Result<()> {
        let text = std::fs::read(path).within(|| format!("cannot read {}", show_path(path)))?;
        self.add_lines(&text).within(|| show_path(path))
    }

    fn add_lines(&mut self, text: &[u8]) -> Result<()> {
        let lines = crate::user_text::decode(text)?
            .split(|&byte| byte == b'\n')
            .flat_map(|line| line.trim_ascii_end().split(|&byte| byte == b'\r'));
        for (number, line) in (1..).zip(lines) {
            let added = words(line).and_then(|words| match &words[..] {
                [] => Ok(()),
                [old, new] => self.add(old, new),
                _ => bail!("expected an old and a new name, found `{}`", show(line)),
            });
            added.within(|| format!("line {number}"))?;
        }
        Ok(())
    }

    /// Appends `_SUFFIX` to the names of all offload entry sections and of the symbols that belong
    /// to them.
    pub fn add_entry_suffix(&mut self, suffix: &str) -> Result<()> {
        if suffix.is_empty() || !is_identifier(format!("_{suffix}").as_bytes()) {
            bail!(
                "the suffix `{}` must be letters, digits and underscores, or the sections could have no __start_ and __stop_ symbols",
                show(suffix)
            );
        }
        self.entry_suffix = Some(format!("_{}", suffix.strip_prefix('_').unwrap_or(suffix)));
        Ok(())
    }

    /// The new name, and which rule gave it, counting the pairs and then the patterns.
    pub(super) fn apply(&self, name: &[u8]) -> Option<(usize, Vec<u8>)> {
        if let Some(&position) = self.positions.get(name) {
            return Some((position, self.pairs[position].1.clone()));
        }
        let (position, (regex, replacement)) =
            self.patterns.iter().enumerate().find(|(_, (regex, _))| regex.is_match(name))?;
        Some((
            self.pairs.len() + position,
            regex.replace(name, replacement.as_bytes()).into_owned(),
        ))
    }
}

/// Linkers define `__start_` and `__stop_` symbols only for sections with such names.
pub(super) fn is_identifier(name: &[u8]) -> bool {
    name.first().is_some_and(|first| !first.is_ascii_digit())
        && name.iter().all(|byte| byte.is_ascii_alphanumeric() || *byte == b'_')
}

/// The regex crate would take `$1_old` for a group called `1_old`, and put nothing for it.
fn with_braces(replacement: &str, regex: &Regex) -> Result<String> {
    let reference =
        regex::Regex::new(r"\$\$|[$\\]([0-9]+)|\$\{([^}]*)\}|\$(\w+)").within(|| "a pattern")?;
    let (mut braced, mut copied) = (String::new(), 0);
    for found in reference.captures_iter(replacement) {
        let Some(group) = found.iter().skip(1).flatten().next().map(|group| group.as_str()) else {
            continue;
        };
        let by_name = || regex.capture_names().any(|name| name == Some(group));
        if !group.parse().map_or_else(|_| by_name(), |number: usize| number < regex.captures_len())
        {
            bail!("the pattern has no group {}", show(group));
        }
        let _ = write!(braced, "{}${{{group}}}", &replacement[copied..found.get_match().start()]);
        copied = found.get_match().end();
    }
    Ok(braced + &replacement[copied..])
}

/// The names on one line of a map file.
fn words(mut line: &[u8]) -> Result<Vec<&[u8]>> {
    /// Joined files have a byte order mark in the middle, and pasted text has no-break spaces.
    const BLANKS: [&str; 7] = [" ", "\t", "=", ",", ";", "\u{feff}", "\u{a0}"];
    let blank = |text: &[u8]| {
        BLANKS.iter().find(|blank| text.starts_with(blank.as_bytes())).map(|blank| blank.len())
    };
    let mut words = Vec::new();
    loop {
        line = match (line, blank(line)) {
            ([] | [b'#', ..], _) => return Ok(words),
            (_, Some(length)) => &line[length..],
            ([quote @ (b'"' | b'\''), rest @ ..], _) => {
                let Some(end) = memchr::memchr(*quote, rest) else {
                    bail!("a {} is opened and never closed", char::from(*quote))
                };
                words.push(&rest[..end]);
                &rest[end + 1..]
            }
            _ => {
                let end =
                    (0..line.len()).find(|&at| line[at] == b'#' || blank(&line[at..]).is_some());
                let (word, rest) = line.split_at(end.unwrap_or(line.len()));
                words.push(word);
                rest
            }
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<Vec<String>> {
        let mut renames = Renames::default();
        renames.add_lines(text.as_bytes())?;
        Ok(renames.pairs.iter().map(|(old, new)| format!("{}>{}", show(old), show(new))).collect())
    }

    #[test]
    fn a_map_reads_the_same_however_it_was_saved() {
        for text in [
            "a b\nc d",
            "\u{feff}a b\r\n\r\nc d\r\n",
            "a b\rc d\r",
            "# it's a map\n  a\tb# one\n\n'c' \"d\" # two\n",
            "a=b\nc = d\na b\n",
            "a,b\n\u{feff}c\u{a0}d\u{a0}\n",
        ] {
            assert_eq!(read(text).unwrap(), ["a>b", "c>d"], "{text:?}");
        }
        assert_eq!(read("'a #=' b").unwrap(), ["a #=>b"]);
    }

    #[test]
    fn a_bad_line_is_named() {
        for text in ["a b\r\nc\r\n", "a b\nc d e", "a b\n\"c d", "a b\na c", "\nc ''"] {
            assert!(read(text).unwrap_err().to_string().starts_with("line 2: "), "{text:?}");
        }
    }

    #[test]
    fn a_group_number_ends_at_its_last_digit() {
        let mut renames = Renames::default();
        renames.add_pattern(r"^(a)(?<rest>.*)=$1_x\1${rest}$$1").unwrap();
        assert_eq!(renames.apply(b"abc"), Some((0, b"a_xabc$1".to_vec())));
        assert!(renames.add_pattern("(a)=$2").is_err() && renames.add_pattern("(a)=$b").is_err());
    }
}
