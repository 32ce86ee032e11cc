//! `*.dist-info/RECORD`, which gives the hash and the size of each file of a Python package.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use sha2::{Digest, Sha256};

use crate::Result;
use crate::error::Within;
use crate::format::bytes::Rope;

/// The files beside a RECORD that sign it.
pub(crate) const SIGNATURES: [&str; 2] = ["RECORD.jws", "RECORD.p7s"];

/// What a row says of its file.
#[derive(Debug, Clone)]
pub(crate) struct Fingerprint {
    hash: String,
    size: u64,
}

impl Fingerprint {
    pub fn of(contents: &Rope<'_>) -> Self {
        let mut hasher = Sha256::new();
        for chunk in contents.chunks() {
            hasher.update(chunk);
        }
        Self::new(hasher, contents.len())
    }

    pub fn of_file(file: &File) -> io::Result<Self> {
        let mut hasher = Sha256::new();
        let mut buffer = vec![0; 1 << 16];
        let mut size = 0;
        while let length @ 1.. = file.read_at(&mut buffer, size)? {
            hasher.update(&buffer[..length]);
            size += length as u64;
        }
        Ok(Self::new(hasher, size))
    }

    fn new(hasher: Sha256, size: u64) -> Self {
        Self { hash: format!("sha256={}", URL_SAFE_NO_PAD.encode(hasher.finalize())), size }
    }
}

/// What has become of the file that a row names.
pub(crate) enum FileState {
    Unchanged,
    Changed(Fingerprint),
    Removed,
}

/// Returns the folder that the rows of `path` are relative to, if `path` is a RECORD.
pub(crate) fn base_of(path: &Path) -> Option<&Path> {
    let folder = path.parent()?;
    if path.ends_with("RECORD") && folder.extension()? == "dist-info" {
        folder.parent()
    } else {
        None
    }
}

/// Returns the name as installers read it: without `./`, and with Windows' separators as slashes.
pub(crate) fn normalized(name: &[u8]) -> PathBuf {
    let name = Vec::from_iter(name.iter().map(|&byte| if byte == b'\\' { b'/' } else { byte }));
    Path::new(OsStr::from_bytes(&name)).iter().filter(|&part| part != ".").collect()
}

/// Returns the new text, or `None` if no row changes. All other bytes stay, line ends included.
pub(crate) fn update(
    text: &[u8],
    mut state_of: impl FnMut(&Path) -> FileState,
) -> Result<Option<Vec<u8>>> {
    let rows = crate::user_text::without_byte_order_mark(text);
    let mut reader = csv::ReaderBuilder::new().has_headers(false).flexible(true).from_reader(rows);
    let mut updated = text[..text.len() - rows.len()].to_vec();
    let mut fields = csv::ByteRecord::new();
    let mut next = 0;
    let mut copied = 0;

    while reader.read_byte_record(&mut fields).within(|| "it is not valid CSV")? {
        // The reader stops in the middle of a CRLF, and counts blank lines with the next row.
        let stop = reader.position().byte() as usize;
        let start = next + line_end_bytes(rows[next..stop].iter());
        let end = stop - line_end_bytes(rows[start..stop].iter().rev());
        next = stop;

        let name = fields.get(0).unwrap_or_default();
        let (row, resume) = match state_of(&normalized(name)) {
            FileState::Unchanged => continue,
            FileState::Changed(new) => (write_row(name, &new).within(|| "a row")?, end),
            FileState::Removed => (Vec::new(), end + line_end_bytes(rows[end..].iter())),
        };
        updated.extend(&rows[copied..start]);
        updated.extend(row);
        copied = resume;
    }
    updated.extend(&rows[copied..]);
    Ok(if updated == text { None } else { Some(updated) })
}

fn line_end_bytes<'t>(bytes: impl Iterator<Item = &'t u8>) -> usize {
    bytes.take_while(|byte| matches!(byte, b'\r' | b'\n')).count()
}

/// Returns the row without a line end.
fn write_row(name: &[u8], Fingerprint { hash, size }: &Fingerprint) -> io::Result<Vec<u8>> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record([name, hash.as_bytes(), size.to_string().as_bytes()])?;
    let mut row = writer.into_inner().map_err(csv::IntoInnerError::into_error)?;
    row.pop();
    Ok(row)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The hash is that of `abc` in FIPS 180-2.
    const ABC: &str = "sha256=ungWv48Bz-pBQUDeXa4iI7ADYaOWF3qctBD_YfIAFa0,3";

    fn state_by_name(name: &Path) -> FileState {
        match name.as_os_str().as_bytes().first() {
            Some(b'c') => FileState::Changed(Fingerprint::of(&Rope::of(&b"abc"[..]))),
            Some(b'r') => FileState::Removed,
            _ => FileState::Unchanged,
        }
    }

    #[test]
    fn only_the_rows_of_changed_and_removed_files_differ() {
        let mut random = fastrand::Rng::with_seed(15);
        let names = ["?", "./?/x", r".\?\x", "\"?,x\"", "\"?\"\"x\"", "\"?\nx\"", "? é"];
        for _ in 0..500 {
            let mut old = String::from(["", "\u{feff}"][random.usize(..2)]);
            let mut expected = old.clone();
            for rows_left in (0..random.usize(..6)).rev() {
                let state = ["c", "r", "u"][random.usize(..3)];
                let name = names[random.usize(..names.len())].replace('?', state);
                let rest = [",md5=x,12", ",,", ""][random.usize(..3)];
                let end = ["", "\n", "\r\n", "\r\n\r\n"][random.usize(rows_left.min(1)..4)];
                old += &format!("{name}{rest}{end}");
                match state {
                    "c" => expected += &format!("{name},{ABC}{end}"),
                    "u" => expected += &format!("{name}{rest}{end}"),
                    _ => {}
                }
            }
            let new = update(old.as_bytes(), state_by_name).unwrap();
            assert_eq!(new.is_none(), old == expected);
            assert_eq!(new.map_or(old, |new| String::from_utf8(new).unwrap()), expected);
        }
    }

    #[test]
    fn no_text_causes_a_panic() {
        let mut random = fastrand::Rng::with_seed(16);
        let pieces = ["c", "r", "u", ",", "\"", "\r", "\n", "\u{feff}"];
        for _ in 0..3000 {
            let text =
                String::from_iter((0..random.usize(..12)).map(|_| pieces[random.usize(..8)]));
            update(text.as_bytes(), state_by_name).unwrap();
        }
    }
}
