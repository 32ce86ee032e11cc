//! The error output of a link: whether it failed, what the linkers complain of, and the files that
//! they name. The output may come from GNU ld, gold, lld, mold or nvlink, amid a build system's own
//! lines.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use memchr::memmem;
use regex::bytes::Regex;

use super::known_messages::KnownMessage;
use super::line::Linker;
use crate::Result;
use crate::check::Code;
use crate::error::bail;
use crate::text::{demangle, show};

/// A longer line is a build system's echo of a command, or names a huge C++ symbol. Only its start
/// is read.
const LONGEST_LINE: usize = 16 << 10;
const LONGEST_PATH: usize = 1024;

#[derive(Default)]
pub(in crate::check) struct Log {
    /// Each line that shows a failure, once.
    pub errors: Vec<LoggedError>,
    /// Each line with a warning, once.
    pub warnings: Vec<String>,
    /// The symbols that the log reports as undefined, as the linker spells them, without spaces.
    undefined: HashSet<String>,
    pub is_of_device_link: bool,
    /// The linker says that it has stopped before its last error.
    pub omits_errors: bool,
    /// The linker says that it has not named every file that refers to an undefined symbol.
    pub omits_references: bool,
    pub linker: Option<Linker>,
    /// The files that exist, in the order of the log.
    pub files: Vec<PathBuf>,
    /// The words of the log that may be names of archive members.
    pub members: HashSet<Vec<u8>>,
}

pub(in crate::check) struct LoggedError {
    /// The line, safe to print.
    pub line: String,
    pub complaint: Complaint,
}

/// The errors that mean something even without the link's inputs. Symbols are spelled as the linker
/// spells them, which is mostly demangled.
#[derive(PartialEq, Eq, Hash)]
pub(in crate::check) enum Complaint {
    Symbol(SymbolFault, String),
    Known(&'static KnownMessage),
    /// A driver or a build system reports that a program has failed, and gives no cause.
    FollowUp,
    /// Any other error. A check that recognises such an error finds it with [`Log::errors_with`].
    Other,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(in crate::check) enum SymbolFault {
    Duplicate,
    Undefined,
}

struct Patterns {
    duplicate: Regex,
    undefined: Regex,
    follow_up: Regex,
    failure: Regex,
    warning: Regex,
    context: Regex,
    more_references: Regex,
    linker: Regex,
    of_device_link: Regex,
    member: Regex,
}

fn pattern(alternatives: &[&str]) -> Regex {
    Regex::new(&format!("(?-u){}", alternatives.join("|"))).expect("the patterns are constant")
}

impl Patterns {
    fn new() -> Self {
        Self {
            duplicate: pattern(&[
                r"[Mm]ultiple definition of [`'](.*?)'",
                r"mold: error: duplicate symbol: .*?: .*?: (.*)",
                r"duplicate symbol: (.*)",
            ]),
            undefined: pattern(&[
                r"[Uu]ndefined reference to (?:symbol )?[`'](.*?)'",
                r"undefined reference(?: due to --no-allow-shlib-undefined)?: (.*)",
                r"symbol lookup error: .*: undefined symbol: ([^\s,]*)",
                r"relocation \w+ against undefined (?:hidden |protected )symbol [`'](.*?)'",
                r"undefined (?:hidden |protected )?symbol: (.*)",
                r"symbol [`'](.*?)' (?:isn't defined|is not defined locally|in .* is referenced by DSO)",
            ]),
            follow_up: pattern(&[
                r"^collect2: ",
                r"command failed with exit code",
                r"error: '[^']*' failed$",
                r"^nvlink fatal +: merge_elf failed",
                r"^lto-wrapper: fatal error: .* returned \d+ exit status",
                r"(?:final link|lto-wrapper) failed(?:: bad value)?$",
                r"too many errors emitted",
                r"more undefined references to .* follow",
                r"^g?make(?:\[\d+\])?: \*\*\*",
                r"^ninja: build stopped",
                r"^FAILED: ",
            ]),
            // These words must stand alone, since an echoed command has them in options like
            // -Werror.
            failure: pattern(&[
                r"(?i:(?:^|[ :])(?:error|fatal|failed)(?:[ :]|$))",
                r"(?:^|[ :])(?:Killed|Aborted|Terminated|Segmentation fault|Bus error)\b",
                r": (?:command )?not found$",
                r"^PLEASE submit a bug report",
                r"sh: .*: (?:Permission denied|No such file or directory)$",
                r"\bIllegal instruction\b|\boom[-_]kill\b",
                r"file (?:format )?not recognized|; recompile with -fPI[CE]$",
            ]),
            warning: pattern(&[r"(?i:(?:^|[ :])(?:warning|note|remark|info)(?: #[\w-]+)? *:)"]),
            context: pattern(&[
                r"[Ii]n function [`'].*':$",
                r"^>>> ",
                r"previous definition here",
                r": skipping incompatible .* when searching for ",
                // Compilers quote source lines in this form.
                r"^\d* *\| ",
                // The probes of CMake and of configure scripts may fail, and so may a rule of make.
                r"^-- (?:Performing Test|Looking for|Detecting) ",
                r"^checking .*\.\.\. ",
                r"^g?make(?:\[\d+\])?: \[.*\(ignored\)$",
            ]),
            more_references: pattern(&[
                r"more undefined references to .* follow",
                r"^>>> referenced \d+ more times",
            ]),
            // CI systems put a time or a step's number before each line.
            linker: pattern(&[r"(?:^| )(?:\S*/)?((?:\S*-)?ld|ld\.\w+|lld|mold)(?:-\d+)?: "]),
            of_device_link: pattern(&[
                r"(?:^| )nvlink (?:error|fatal)",
                r"(?:amdgcn-link|ld\.lld) command failed",
                r"'(?:nvlink|ld\.lld)' failed",
            ]),
            // These patterns match the notations of lld, of the GNU linkers and mold, and of
            // nvlink.
            member: pattern(&[r"^>>> +(.*?):\(.*\) in archive ", r"\(([^()]*)\)", r":([^:']*)'"]),
        }
    }

    /// Returns `None` for a line that shows no failure.
    fn complaint_in(&self, line: &[u8]) -> Option<Complaint> {
        if self.follow_up.is_match(line) {
            return Some(Complaint::FollowUp);
        }
        if self.is_warning(line) || self.context.is_match(line) {
            return None;
        }

        if let Some(symbol) = first_capture(&self.duplicate, line) {
            Some(Complaint::Symbol(SymbolFault::Duplicate, symbol))
        } else if let Some(symbol) = first_capture(&self.undefined, line) {
            Some(Complaint::Symbol(SymbolFault::Undefined, symbol))
        } else if let Some(known) = KnownMessage::matching(&show(line)) {
            Some(Complaint::Known(known))
        } else if self.failure.is_match(line) || self.linker.is_match(line) {
            // GNU ld does not mark its errors, so each of its lines but a warning is an error.
            Some(Complaint::Other)
        } else {
            None
        }
    }

    /// Whether `line` is a warning. An error may quote a warning and the reverse, so the marker
    /// that comes first decides.
    fn is_warning(&self, line: &[u8]) -> bool {
        let Some(warning) = self.warning.find(line) else { return false };
        self.failure.find(line).is_none_or(|failure| warning.start() < failure.start())
    }
}

/// Whether `line` underlines a quoted source line. nvcc and older compilers mark such a quote in no
/// other way.
fn is_caret_line(line: &[u8]) -> bool {
    line.contains(&b'^') && line.iter().all(|byte| b"^~ ".contains(byte))
}

fn first_capture(pattern: &Regex, line: &[u8]) -> Option<String> {
    Some(show(pattern.captures(line)?.iter().skip(1).flatten().next()?.as_bytes()))
}

impl Log {
    pub fn parse(text: &[u8]) -> Result<Self> {
        if text.starts_with(b"\xff\xfe") || text.starts_with(b"\xfe\xff") {
            bail!("the log is in UTF-16; save it as UTF-8");
        }
        let colours = pattern(&[r"\x1b\[[0-9;]*[mK]", r"\r"]);
        let text = colours.replace_all(crate::user_text::without_byte_order_mark(text), b"");
        // GNU tools use typographic quotes in some locales.
        let text = pattern(&[r"\xe2\x80[\x98\x99]"]).replace_all(&text, b"'").into_owned();

        let patterns = Patterns::new();
        let mut log = Self::default();
        let mut seen = HashSet::new();
        let mut tried = HashSet::new();
        let mut lines = text.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii).peekable();
        while let Some(line) = lines.next() {
            let is_quoted_source = lines.peek().is_some_and(|next| is_caret_line(next));
            if is_quoted_source || !seen.insert(line) {
                continue;
            }
            let is_overlong = line.len() > LONGEST_LINE;
            let line = &line[..line.len().min(LONGEST_LINE)];
            log.read_message(line, &patterns);
            // GNU ld's warnings name an archive member as if it were a file, and an unrelated file
            // of that name may exist.
            if !is_overlong && !patterns.is_warning(line) {
                log.read_file_names(line, &patterns, &mut tried);
            }
        }
        Ok(log)
    }

    fn read_message(&mut self, line: &[u8], patterns: &Patterns) {
        if let Some(complaint) = patterns.complaint_in(line) {
            if let Complaint::Symbol(SymbolFault::Undefined, symbol) = &complaint {
                self.undefined.insert(without_spaces(symbol));
            }
            self.errors.push(LoggedError { line: show(line), complaint });
        } else if patterns.is_warning(line) {
            self.warnings.push(show(line));
        }

        self.is_of_device_link |= patterns.of_device_link.is_match(line);
        self.omits_errors |= memmem::find(line, b"too many errors emitted").is_some();
        self.omits_references |= patterns.more_references.is_match(line);
        if self.linker.is_none()
            && let Some(found) = patterns.linker.captures(line)
        {
            self.linker = Some(Linker::named(&found[1]).unwrap_or(Linker::Bfd));
        }
    }

    fn read_file_names<'t>(
        &mut self,
        line: &'t [u8],
        patterns: &Patterns,
        tried: &mut HashSet<&'t [u8]>,
    ) {
        for found in patterns.member.captures_iter(line) {
            let name = found.iter().skip(1).flatten().next();
            self.members.extend(name.map(|name| name.as_bytes().to_vec()));
        }

        // lld names a member first, as if it were a file, and then its archive.
        let line = &line[memmem::find(line, b" in archive ").unwrap_or(0)..];
        for candidate in possible_paths(line) {
            let path = Path::new(OsStr::from_bytes(candidate));
            if tried.insert(candidate) && path.is_file() {
                self.files.push(path.to_owned());
            }
        }
    }

    pub fn has_failed(&self) -> bool {
        !self.errors.is_empty()
    }

    /// Returns the lines with an error that have `text` in them.
    pub fn errors_with(&self, text: &str) -> Vec<&str> {
        let lines = self.errors.iter().map(|error| error.line.as_str());
        lines.filter(|line| line.contains(text)).collect()
    }

    /// Returns what [`Self::errors_with`] does for each of `texts` in turn.
    pub fn errors_with_any(&self, texts: &[&str]) -> Vec<&str> {
        texts.iter().flat_map(|text| self.errors_with(text)).collect()
    }

    /// Returns the lines with a known message whose usual cause has `code`.
    pub fn errors_of(&self, code: Code) -> Vec<&str> {
        let has_code = |error: &&LoggedError| matches!(error.complaint, Complaint::Known(known) if known.codes[0] == code);
        self.errors.iter().filter(has_code).map(|error| error.line.as_str()).collect()
    }

    pub fn calls_undefined(&self, symbol: &[u8]) -> bool {
        !self.undefined.is_empty()
            && spellings(symbol).iter().any(|spelling| self.undefined.contains(spelling))
    }

    pub fn undefined_symbols(&self) -> impl Iterator<Item = &str> {
        self.undefined.iter().map(String::as_str)
    }
}

/// Returns the names by which a log may refer to `symbol`: plain, and demangled without spaces.
pub(in crate::check) fn spellings(symbol: &[u8]) -> [String; 2] {
    [show(symbol), without_spaces(&demangle(symbol))]
}

/// Removes all spaces, since demanglers differ in where they put them.
pub(in crate::check) fn without_spaces(spelling: &str) -> String {
    spelling.replace(' ', "")
}

/// Returns each stretch of `line` between two separators. Linkers do not quote file names, so any
/// such stretch may be a path.
fn possible_paths(line: &[u8]) -> Vec<&[u8]> {
    const BEFORE: [&[u8]; 9] =
        [b": ", b"; ", b" in ", b" at ", b" by ", b" archive ", b"  ", b">>> ", b" '"];
    const AFTER: &[u8] = b":('";

    let mut paths = Vec::new();
    for start in 0..line.len() {
        let is_after_separator = BEFORE.iter().any(|text| line[..start].ends_with(text));
        if line[start] == b' ' || !(start == 0 || is_after_separator) {
            continue;
        }
        let rest = &line[start..];
        for end in 1..=rest.len().min(LONGEST_PATH) {
            if rest.get(end).is_none_or(|byte| AFTER.contains(byte)) {
                paths.push(&rest[..end]);
            }
        }
    }
    paths
}

#[cfg(test)]
mod tests {
    use super::*;

    const FAILURES: [&str; 14] = [
        "2026-01-01T10:00:00Z /usr/bin/ld: cannot find -lfoo",
        "a.o: file not recognized: file truncated",
        "bash: /opt/rocm/bin/hipcc: No such file or directory",
        "/bin/sh: 1: ./hipcc: Permission denied",
        "Illegal instruction (core dumped)",
        "/usr/bin/ld: cannot find -lfoo: No such file or directory",
        "collect2: Fehler: ld gab 1 als Ende-Status zurück",
        "nvlink fatal   : Could not open input file 'a.o'",
        "LLVM ERROR: out of memory",
        "clang++: error: unable to execute command: Killed",
        "ld.lld: error: cannot open a.o: warning: this is a file name",
        "make[2]: *** [Makefile:3: all] Fehler 1",
        "/bin/sh: 1: hipcc: not found",
        "Segmentation fault (core dumped)",
    ];
    const HARMLESS: [&str; 11] = [
        "-- Performing Test HAVE_X - Failed",
        "checking for error in -lc... no",
        "make: [Makefile:3: clean] Error 1 (ignored)",
        "/usr/bin/ld: skipping incompatible /usr/lib/libm.so when searching for -lm",
        "c++ -Werror -Wl,--fatal-warnings error.o failed_tests.o -o app",
        "/usr/bin/ld: warning: a.o: missing .note.GNU-stack section implies executable stack",
        "/usr/bin/ld: NOTE: This behaviour is deprecated",
        "/usr/bin/ld: a.o: in function `main':",
        "nvlink warning : Stack size for entry function 'k' cannot be statically determined",
        "a.c:1:1: warning: error handling is missing",
        "[100%] Built target error-tests",
    ];

    #[test]
    fn a_failure_is_noticed_among_any_other_lines_however_they_are_saved() {
        let mut random = fastrand::Rng::with_seed(14);
        for failure in FAILURES {
            for line_end in ["\n", "\r\n", " \n\n"] {
                let mut lines = HARMLESS.to_vec();
                assert!(!Log::parse(lines.join(line_end).as_bytes()).unwrap().has_failed());
                lines.insert(random.usize(..=lines.len()), failure);
                let text = format!("\u{feff}{}", lines.join(line_end));
                let log = Log::parse(text.as_bytes()).unwrap();
                assert_eq!(log.errors_with(""), [failure]);
            }
        }
    }

    #[test]
    fn an_overlong_line_still_shows_its_failure() {
        let line = format!("ld.lld: error: undefined symbol: {}", "x".repeat(2 * LONGEST_LINE));
        assert!(Log::parse(line.as_bytes()).unwrap().has_failed());
    }
}
