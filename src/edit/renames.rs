//! The renames that a user asks for: pairs, patterns and map files.

use std::collections::HashMap;
use std::fmt::Write;
use std::path::Path;

use regex::bytes::Regex;

use crate::Result;
use crate::error::{Within, bail};
use crate::text::{show, show_path};

/// Rules that give sections or symbols new names. A pair takes precedence over any pattern.
#[derive(Debug, Clone, Default)]
pub struct Renames {
    pub(super) pairs: Vec<(Vec<u8>, Vec<u8>)>,
    /// The index in `pairs` of each old name.
    positions: HashMap<Vec<u8>, usize>,
    patterns: Vec<(Regex, String)>,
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
            self.add_line(line).within(|| format!("line {number}"))?;
        }
        Ok(())
    }

    fn add_line(&mut self, line: &[u8]) -> Result<()> {
        match words(line)?[..] {
            [] => Ok(()),
            [old, new] => self.add(old, new),
            _ => bail!("expected an old and a new name, found `{}`", show(line)),
        }
    }

    /// Appends `_SUFFIX` to the names of all offload entry sections and of the symbols that belong
    /// to them.
    pub fn add_entry_suffix(&mut self, suffix: &str) -> Result<()> {
        if suffix.is_empty() || !is_identifier(format!("_{suffix}").as_bytes()) {
            bail!(
                "the suffix `{}` must be letters, digits and underscores, or the sections could \
                 have no __start_ and __stop_ symbols",
                show(suffix)
            );
        }
        self.entry_suffix = Some(format!("_{}", suffix.strip_prefix('_').unwrap_or(suffix)));
        Ok(())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.rule_count() == 0 && self.entry_suffix.is_none()
    }

    /// Returns the number of rules. The rules are numbered from 0: first the pairs, then the
    /// patterns.
    pub(super) fn rule_count(&self) -> usize {
        self.pairs.len() + self.patterns.len()
    }

    /// Returns the number of the first rule that matches `name`, and the new name.
    pub(super) fn apply(&self, name: &[u8]) -> Option<(usize, Vec<u8>)> {
        if let Some(&position) = self.positions.get(name) {
            let (_, new) = &self.pairs[position];
            return Some((position, new.clone()));
        }
        for (position, (regex, replacement)) in self.patterns.iter().enumerate() {
            if regex.is_match(name) {
                let new = regex.replace(name, replacement.as_bytes()).into_owned();
                return Some((self.pairs.len() + position, new));
            }
        }
        None
    }

    /// Says what the rule with this number would match. `noun` is "section" or "symbol".
    pub(super) fn describe_match(&self, rule: usize, noun: &str) -> String {
        if let Some((old, _)) = self.pairs.get(rule) {
            return format!("the {noun} {}", show(old));
        }
        let (regex, _) = &self.patterns[rule - self.pairs.len()];
        format!("a {noun} that `{}` renames", show(regex.as_str()))
    }
}

/// Whether `name` is a C identifier. Linkers define `__start_` and `__stop_` symbols only for
/// sections with such names.
pub(super) fn is_identifier(name: &[u8]) -> bool {
    name.first().is_some_and(|first| !first.is_ascii_digit())
        && name.iter().all(|byte| byte.is_ascii_alphanumeric() || *byte == b'_')
}

/// Rewrites each reference to a group as `${GROUP}`. The regex crate would take `$1_old` for a
/// group called `1_old`, and replace it with nothing.
fn with_braces(replacement: &str, regex: &Regex) -> Result<String> {
    let reference =
        regex::Regex::new(r"\$\$|[$\\]([0-9]+)|\$\{([^}]*)\}|\$(\w+)").within(|| "a pattern")?;

    let mut braced = String::new();
    let mut copied = 0;
    for found in reference.captures_iter(replacement) {
        // `$$` captures nothing, and stays as it is.
        let Some(group) = found.iter().skip(1).flatten().next().map(|group| group.as_str()) else {
            continue;
        };
        if !has_group(regex, group) {
            bail!("the pattern has no group {}", show(group));
        }
        let _ = write!(braced, "{}${{{group}}}", &replacement[copied..found.get_match().start()]);
        copied = found.get_match().end();
    }
    Ok(braced + &replacement[copied..])
}

fn has_group(regex: &Regex, number_or_name: &str) -> bool {
    match number_or_name.parse::<usize>() {
        Ok(number) => number < regex.captures_len(),
        Err(_) => regex.capture_names().any(|name| name == Some(number_or_name)),
    }
}

/// Splits one line of a map file into names.
fn words(mut line: &[u8]) -> Result<Vec<&[u8]>> {
    let mut words = Vec::new();
    while let Some((&first, rest)) = line.split_first()
        && first != b'#'
    {
        if let Some(length) = separator_length(line) {
            line = &line[length..];
        } else if matches!(first, b'"' | b'\'') {
            let Some(end) = memchr::memchr(first, rest) else {
                bail!("a {} is opened and never closed", char::from(first))
            };
            words.push(&rest[..end]);
            line = &rest[end + 1..];
        } else {
            let end = (0..line.len())
                .find(|&at| line[at] == b'#' || separator_length(&line[at..]).is_some())
                .unwrap_or(line.len());
            words.push(&line[..end]);
            line = &line[end..];
        }
    }
    Ok(words)
}

/// Returns the length of the separator that `text` starts with, if it starts with one.
fn separator_length(text: &[u8]) -> Option<usize> {
    /// Concatenated files have a byte order mark in the middle, and pasted text has no-break
    /// spaces.
    const SEPARATORS: [&str; 7] = [" ", "\t", "=", ",", ";", "\u{feff}", "\u{a0}"];
    SEPARATORS.into_iter().find(|separator| text.starts_with(separator.as_bytes())).map(str::len)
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
