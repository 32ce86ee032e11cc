//! Shell commands that repair inputs in place, so that the same link line works afterwards.
//!
//! Each function returns `None` if there is no such command, as for standard input.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use itertools::Itertools;

use super::model::LinkInput;
use crate::text::quote;

pub(super) const OVERWRITES: &str = "The fix links several files into one of them and overwrites \
                                     the others, which it keeps as NAME.before-relink. In a \
                                     build, relink them into a new file.";

/// Returns `path` as one shell word that no program takes for an option. Returns `None` for
/// standard input and for a `file://` URI.
pub(super) fn word(path: &Path) -> Option<String> {
    match path.as_os_str().as_bytes() {
        b"-" => None,
        name if name.starts_with(b"file://") => None,
        [b'-' | b'@', ..] => Some(quote(Path::new(".").join(path))),
        _ => Some(quote(path)),
    }
}

/// Returns the first of `parts` in each file, in the order of the files.
pub(super) fn files_of<'p>(
    parts: impl IntoIterator<Item = &'p LinkInput<'p>>,
) -> Vec<&'p LinkInput<'p>> {
    let mut files = Vec::from_iter(parts.into_iter().unique_by(|part| part.file));
    files.sort_by_key(|part| part.file);
    files
}

/// Returns the files of `parts` as the arguments of a command.
fn words<'p>(parts: impl IntoIterator<Item = &'p LinkInput<'p>>) -> Option<String> {
    let mut words = Vec::new();
    for part in files_of(parts) {
        words.push(word(part.path())?);
    }
    Some(words.join(" "))
}

/// Returns `fatsaw VERB FILE… OPTIONS --in-place`.
pub(super) fn in_place<'p>(
    verb: &str,
    parts: impl IntoIterator<Item = &'p LinkInput<'p>>,
    options: &str,
) -> Option<String> {
    let files = words(parts)?;
    let space = if options.is_empty() { "" } else { " " };
    Some(format!("fatsaw {verb} {files} {options}{space}--in-place"))
}

/// Returns the `fatsaw dedupe` command. A linked file gets none, since its symbols are resolved
/// already and only its inputs can be deduped.
pub(super) fn dedupe<'p>(parts: impl IntoIterator<Item = &'p LinkInput<'p>>) -> Option<String> {
    let files = files_of(parts);
    if files.iter().any(|part| part.is_linked()) {
        return None;
    }
    in_place("dedupe", files, "")
}

pub(super) fn prune<'p>(
    parts: impl IntoIterator<Item = &'p LinkInput<'p>>,
    keep: &str,
) -> Option<String> {
    in_place("prune", parts, &format!("--keep {}", quote(keep)))
}

/// Returns a command that empties the file of `part`, so that the file adds nothing to a link.
/// Linkers go by content, so an empty archive will do under any name.
pub(super) fn empty(part: &LinkInput<'_>) -> Option<String> {
    overwrite(part, "printf '!<arch>\\n' >")
}

/// Returns a command that replaces the file of `part`. Moving the file away first keeps a backup,
/// and also spares the target of a symbolic link.
fn overwrite(part: &LinkInput<'_>, command: &str) -> Option<String> {
    let file = word(part.path())?;
    Some(format!("mv {file} {file}.before-relink && {command} {file}"))
}

/// Returns the advice for when no edit in place would do.
pub(super) fn relink_into_new_file<'p>(
    parts: impl IntoIterator<Item = &'p LinkInput<'p>>,
) -> Option<String> {
    let files = words(parts)?;
    Some(format!(
        "In place of these files, link the output of: fatsaw relink {files} -o relinked.a"
    ))
}

/// Returns a command that relinks the files of `parts` together into the first of those files.
pub(super) fn relink_together<'p>(
    parts: impl IntoIterator<Item = &'p LinkInput<'p>>,
) -> Option<String> {
    let files = files_of(parts);
    let (first, others) = files.split_first()?;
    let is_archive = first.is_in_archive();
    // One file cannot be linked whole, as an object is, and also member by member.
    if others.iter().any(|other| other.is_in_archive() != is_archive) {
        return None;
    }

    let inputs = words(files.iter().copied())?;
    let output = word(first.path())?;
    let emit = emit_option(first.path(), is_archive);
    let mut steps = vec![format!("fatsaw relink {inputs} -o {output}{emit}")];
    for other in others {
        if is_archive {
            // An object after the first archive may still need members of a later one.
            steps.push(overwrite(other, &format!("cp {output}"))?);
        } else {
            steps.push(empty(other)?);
        }
    }
    Some(steps.join(" && "))
}

/// Returns the `--emit` option, which `relink` needs only if the extension of `output` does not say
/// what to write.
fn emit_option(output: &Path, is_archive: bool) -> &'static str {
    let (extension, option) =
        if is_archive { ("a", " --emit archive") } else { ("o", " --emit object") };
    if output.extension().is_some_and(|own| own == extension) { "" } else { option }
}

/// Returns one command that runs `steps` in order, if each is known.
pub(super) fn all(steps: impl IntoIterator<Item = Option<String>>) -> Option<String> {
    let steps: Vec<String> = steps.into_iter().collect::<Option<_>>()?;
    if steps.is_empty() { None } else { Some(steps.join(" && ")) }
}
