//! Shell commands that repair inputs in place, so that the same link line works afterwards.

use std::collections::HashSet;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::model::Part;
use crate::text::quote;

pub(super) const OVERWRITES: &str = "The fix links several files into one of them and overwrites the others, which it keeps as NAME.before-relink. In a build, relink them into a new file.";

/// `path` as one word that no program takes for an option. None for what is no file of its own.
pub(super) fn word(path: &Path) -> Option<String> {
    match path.as_os_str().as_bytes() {
        b"-" => None,
        name if name.starts_with(b"file://") => None,
        [b'-' | b'@', ..] => Some(quote(Path::new(".").join(path))),
        _ => Some(quote(path)),
    }
}

/// One part for each of the files that `parts` are in.
pub(super) fn files_of<'p>(parts: impl IntoIterator<Item = &'p Part<'p>>) -> Vec<&'p Part<'p>> {
    let mut seen = HashSet::new();
    let mut files: Vec<_> = parts.into_iter().filter(|part| seen.insert(part.file)).collect();
    files.sort_by_key(|part| part.file);
    files
}

fn words<'p>(parts: impl IntoIterator<Item = &'p Part<'p>>) -> Option<String> {
    Some(
        files_of(parts).iter().map(|part| word(part.path())).collect::<Option<Vec<_>>>()?.join(" "),
    )
}

/// `fatsaw VERB FILE… OPTIONS --in-place`.
pub(super) fn in_place<'p>(
    verb: &str,
    parts: impl IntoIterator<Item = &'p Part<'p>>,
    options: &str,
) -> Option<String> {
    Some(format!(
        "fatsaw {verb} {} {options}{}--in-place",
        words(parts)?,
        if options.is_empty() { "" } else { " " }
    ))
}

/// Names are resolved in a linked file, so only its inputs can be deduped.
pub(super) fn dedupe<'p>(parts: impl IntoIterator<Item = &'p Part<'p>>) -> Option<String> {
    let files = files_of(parts);
    files.iter().all(|part| !part.is_linked()).then(|| in_place("dedupe", files, ""))?
}

pub(super) fn prune<'p>(
    parts: impl IntoIterator<Item = &'p Part<'p>>,
    keep: &str,
) -> Option<String> {
    in_place("prune", parts, &format!("--keep {}", quote(keep)))
}

/// Makes a file one that adds nothing to a link. Linkers go by content, so an empty archive will do
/// under any name.
pub(super) fn empty(part: &Part<'_>) -> Option<String> {
    overwrite(part, "printf '!<arch>\\n' >")
}

/// Moving the file away first also spares the target of a symbolic link.
fn overwrite(part: &Part<'_>, command: &str) -> Option<String> {
    let file = word(part.path())?;
    Some(format!("mv {file} {file}.before-relink && {command} {file}"))
}

/// Where no edit in place would do.
pub(super) fn relink_into_new_file<'p>(
    parts: impl IntoIterator<Item = &'p Part<'p>>,
) -> Option<String> {
    Some(format!(
        "In place of these files, link the output of: fatsaw relink {} -o relinked.a",
        words(parts)?
    ))
}

/// Relinks the files of `parts` together into the first. None for objects beside archives: one file
/// cannot be linked whole and also member by member.
pub(super) fn relink_together<'p>(parts: impl IntoIterator<Item = &'p Part<'p>>) -> Option<String> {
    let files = files_of(parts);
    let first = *files
        .first()
        .filter(|first| files.iter().all(|part| part.is_in_archive() == first.is_in_archive()))?;
    let (extension, form) =
        if first.is_in_archive() { ("a", " --emit archive") } else { ("o", " --emit object") };
    let form = if first.path().extension().is_some_and(|own| own == extension) { "" } else { form };
    let output = word(first.path())?;
    let mut steps =
        vec![Some(format!("fatsaw relink {} -o {output}{form}", words(files.iter().copied())?))];
    for other in files.iter().filter(|part| part.file != first.file) {
        // An object after the first archive may still need members of a later one.
        steps.push(if first.is_in_archive() {
            overwrite(other, &format!("cp {output}"))
        } else {
            empty(other)
        });
    }
    all(steps)
}

/// One command that runs `steps` in order, if each is known.
pub(super) fn all(steps: impl IntoIterator<Item = Option<String>>) -> Option<String> {
    Some(steps.into_iter().collect::<Option<Vec<_>>>()?.join(" && "))
        .filter(|command| !command.is_empty())
}
