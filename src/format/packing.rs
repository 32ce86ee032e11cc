//! The packages and archives of files that fatsaw recognises and does not open.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::text::quote;

const DEB_MAGIC: &[u8] = b"!<arch>\ndebian-binary";
const RPM_MAGIC: &[u8] = b"\xed\xab\xee\xdb";
const TAR_MAGIC: &[u8] = b"ustar";
const TAR_MAGIC_OFFSET: usize = 257;
/// The magic numbers of gzip, xz, zstd and bzip2.
const COMPRESSOR_MAGICS: [&[u8]; 4] = [b"\x1f\x8b", b"\xfd7zXZ\0", b"\x28\xb5\x2f\xfd", b"BZh"];
const COMPRESSED_TAR_EXTENSIONS: [&[u8]; 5] = [b"tgz", b"txz", b"tzst", b"tbz", b"tbz2"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Packing {
    Deb,
    Rpm,
    Conda,
    Tar,
    Zip,
}

pub fn is_zip(head: &[u8]) -> bool {
    // The second signature starts a zip file without entries.
    head.starts_with(b"PK\x03\x04") || head.starts_with(b"PK\x05\x06")
}

impl Packing {
    /// Recognises a package by its first bytes, `head`. Manual pages are compressed too, and Java's
    /// archives and NumPy's data are zip files, so the name decides for those formats.
    pub fn of(path: &Path, head: &[u8]) -> Option<Self> {
        let name = path.as_os_str().as_bytes().to_ascii_lowercase();
        let mut extensions = name.rsplit(|&byte| byte == b'.');
        let last = extensions.next()?;
        let second_last = extensions.next().unwrap_or_default();
        if head.starts_with(DEB_MAGIC) {
            Some(Self::Deb)
        } else if head.starts_with(RPM_MAGIC) {
            Some(Self::Rpm)
        } else if is_zip(head) && last == b"conda" {
            Some(Self::Conda)
        } else if is_zip(head) {
            matches!(last, b"zip" | b"whl").then_some(Self::Zip)
        } else if COMPRESSOR_MAGICS.iter().any(|magic| head.starts_with(magic)) {
            let is_tar = second_last == b"tar" || COMPRESSED_TAR_EXTENSIONS.contains(&last);
            is_tar.then_some(Self::Tar)
        } else {
            let has_magic = head.get(TAR_MAGIC_OFFSET..)?.starts_with(TAR_MAGIC);
            // An object may have `ustar` among its strings.
            (has_magic && super::Magic::of(head) == super::Magic::Unknown).then_some(Self::Tar)
        }
    }

    /// Returns the name of the format with its article, to follow "it is" in a message.
    pub fn in_words(self) -> &'static str {
        match self {
            Self::Deb => "a Debian package",
            Self::Rpm => "an RPM package",
            Self::Conda => "a conda package",
            Self::Tar => "a tar file",
            Self::Zip => "a zip file",
        }
    }

    /// Returns the shell command that unpacks `path` into the folder `unpacked`.
    pub fn command_to_unpack(self, path: &Path) -> String {
        // The prefix `./` keeps tar from taking a name with a colon for a remote file, and any tool
        // from taking a leading dash for an option.
        let file = quote(Path::new(".").join(path));
        match self {
            Self::Deb => format!("dpkg-deb -x {file} unpacked"),
            Self::Rpm => format!("mkdir unpacked && rpm2cpio {file} | cpio -idm -D unpacked"),
            Self::Conda => format!("cph extract {file} --dest unpacked"),
            Self::Tar => format!("mkdir unpacked && tar -xf {file} -C unpacked"),
            Self::Zip => format!("unzip {file} -d unpacked"),
        }
    }
}
