//! Input files, mapped into memory, and the members of archives.

use std::ffi::OsStr;
use std::fmt::{self, Write};
use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::Result;
use crate::error::{Within, bail};
use crate::format::archive::{self, ArchiveDialect, Stamp};
use crate::format::packing::{Packing, is_zip};
use crate::format::{Magic, bytes};
use crate::interrupt::mappings::MappedFile;
use crate::text::{raw, show, show_path};

/// Smaller files are read rather than mapped, since a thin archive may have more members than a
/// process may have mappings.
const SMALLEST_MAPPED_FILE: u64 = 64 << 10;

const VERBS_FOR_PACKAGES: &str = "`list`, `verify`, `diff`, `prune` and `compress`";

/// The contents of a file.
pub(crate) enum FileData {
    Mapped(MappedFile),
    Read(Vec<u8>),
}

impl FileData {
    /// Reads a regular file. A path that comes from an input must go through this, because
    /// reading a device or a pipe might never end.
    pub(crate) fn of(path: &Path) -> std::io::Result<Self> {
        if path.metadata()?.is_file() {
            Self::of_any(path)
        } else {
            Err(std::io::Error::other("it is no regular file"))
        }
    }

    fn of_any(path: &Path) -> std::io::Result<Self> {
        Self::of_open(path, File::open(path)?)
    }

    /// Reads or maps `file`, whose position must be at its start. `path` names the file in errors.
    pub(crate) fn of_open(path: &Path, mut file: File) -> std::io::Result<Self> {
        let metadata = file.metadata()?;
        if metadata.is_file() && metadata.len() >= SMALLEST_MAPPED_FILE {
            return MappedFile::new(path, &file, metadata).map(Self::Mapped);
        }
        Self::read(&mut file)
    }

    fn read(source: &mut impl Read) -> std::io::Result<Self> {
        let mut data = Vec::new();
        source.read_to_end(&mut data)?;
        Ok(Self::Read(data))
    }
}

impl std::ops::Deref for FileData {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Mapped(map) => map,
            Self::Read(data) => data,
        }
    }
}

/// An object, archive, shared library, executable, container or image.
pub struct Input {
    path: PathBuf,
    contents: FileData,
    /// The part of the file that a URI asked for, or all of it.
    range: Range<usize>,
    /// The files that a thin archive refers to, in the order of its members.
    thin_members: Vec<ThinMember>,
}

struct ThinMember {
    path: PathBuf,
    contents: FileData,
}

/// A file, or a range of bytes in it.
struct FileRange {
    path: PathBuf,
    offset: u64,
    /// None stands for the rest of the file.
    size: Option<u64>,
}

/// One member of an archive, or the whole of any other input.
#[derive(Clone, Copy)]
pub struct Member<'a> {
    pub(crate) file: &'a Path,
    pub(crate) name: Option<&'a [u8]>,
    pub(crate) stamp: Stamp,
    pub(crate) data: &'a [u8],
    /// The file that holds the bytes, which for a thin archive is not the archive.
    pub(crate) source: &'a Path,
    pub(crate) offset_in_source: u64,
    pub(crate) contents: Option<&'a FileData>,
}

impl Input {
    /// Opens a path, `-` for standard input, or a URI like `file:///lib.so#offset=4096&size=512`.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        Self::load(path).within(|| show_path(path))
    }

    fn load(given: &Path) -> Result<Self> {
        let FileRange { path, offset, size } =
            match given.as_os_str().as_bytes().strip_prefix(b"file://") {
                Some(uri) => parse_uri(uri)?,
                None => FileRange { path: given.to_owned(), offset: 0, size: None },
            };
        let contents = if path == Path::new("-") {
            FileData::read(&mut std::io::stdin())
        } else if path.is_dir() {
            bail!(
                "it is a folder; {VERBS_FOR_PACKAGES} take any folder, and `relink` takes one from \
                 `extract --host`; name the files in it instead"
            );
        } else {
            FileData::of_any(&path)
        };
        let contents = contents.within(|| "cannot read it")?;

        let size = size.unwrap_or((contents.len() as u64).saturating_sub(offset));
        let data = bytes::slice(&contents, offset, size, "the range of the URI")?;
        check_format(&path, data, data.len() == contents.len())?;
        let thin_members = open_thin_members(&path, data)?;

        Ok(Self { path, range: offset as usize..(offset + size) as usize, contents, thin_members })
    }

    /// Treats `contents` as the file at `path`. The contents must not be a thin archive.
    pub(crate) fn of_contents(path: &Path, contents: FileData) -> Self {
        Self { path: path.to_owned(), range: 0..contents.len(), contents, thin_members: Vec::new() }
    }

    /// Returns the path that this input was opened with.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Returns the path of this input, and the paths of a thin archive's members.
    pub(crate) fn files(&self) -> impl Iterator<Item = &PathBuf> {
        std::iter::once(&self.path).chain(self.thin_members.iter().map(|member| &member.path))
    }

    pub(crate) fn data(&self) -> &[u8] {
        &self.contents[self.range.clone()]
    }

    /// Returns the members of an archive in order, or any other input as a single member.
    pub fn members(&self) -> Result<Vec<Member<'_>>> {
        Ok(self.layout()?.1)
    }

    /// Like [`Self::members`], but also returns the dialect of an archive.
    pub(crate) fn layout(&self) -> Result<(Option<ArchiveDialect>, Vec<Member<'_>>)> {
        let whole = Member {
            offset_in_source: self.range.start as u64,
            contents: Some(&self.contents),
            ..Member::whole(&self.path, self.data())
        };
        if Magic::of(whole.data) != Magic::Archive {
            return Ok((None, vec![whole]));
        }

        let archive = archive::parse(whole.data).within(|| whole)?;
        let mut members = Vec::with_capacity(archive.members.len());
        for (index, member) in archive.members.iter().enumerate() {
            let (source, data) = match self.thin_members.get(index) {
                Some(thin) => (&thin.path, &*thin.contents),
                None => (&self.path, member.data),
            };
            members.push(Member {
                name: Some(member.name),
                stamp: member.stamp,
                data,
                source,
                offset_in_source: bytes::offset_in(&self.contents, data).unwrap_or(0) as u64,
                ..whole
            });
        }
        Ok((Some(archive.dialect), members))
    }
}

fn check_format(path: &Path, data: &[u8], is_whole_file: bool) -> Result<()> {
    if let Some(packing) = Packing::of(path, data).filter(|&it| it != Packing::Zip && is_whole_file)
    {
        bail!(
            "it is {}, which fatsaw does not open; unpack it, and name the folder or its files: {}",
            packing.in_words(),
            packing.command_to_unpack(path)
        );
    }
    match Magic::of(data) {
        Magic::LinkerScript => bail!(
            "it is a linker script, not a library: give the files that it names in INPUT or GROUP \
             instead"
        ),
        Magic::Unknown if data.is_empty() => bail!("the file is empty"),
        Magic::Unknown if is_whole_file && is_zip(data) => bail!(
            "it is a wheel or another zip file, which only {VERBS_FOR_PACKAGES} take, and only by \
             its path; unpack it, and name the files in it instead"
        ),
        // A range within a file is accepted, because a URI may name an image of any format.
        Magic::Unknown if is_whole_file => {
            bail!("it is no ELF file, archive, bitcode, offload container or device image")
        }
        _ => Ok(()),
    }
}

/// Opens the files that `data` refers to, if it is a thin archive. Their names are relative to the
/// folder of the archive.
fn open_thin_members(archive_path: &Path, data: &[u8]) -> Result<Vec<ThinMember>> {
    if !data.starts_with(archive::THIN_MAGIC) {
        return Ok(Vec::new());
    }

    let mut members = Vec::new();
    for member in archive::parse(data)?.members {
        let path = archive_path.with_file_name("").join(OsStr::from_bytes(member.name));
        let contents = FileData::of(&path)
            .within(|| format!("cannot read its member {}", show_path(&path)))?;
        members.push(ThinMember { path, contents });
    }
    Ok(members)
}

impl<'a> Member<'a> {
    /// Treats `data` as a file of its own.
    pub(crate) fn whole(file: &'a Path, data: &'a [u8]) -> Self {
        Self {
            file,
            name: None,
            stamp: Stamp::DETERMINISTIC,
            data,
            source: file,
            offset_in_source: 0,
            contents: None,
        }
    }

    /// Stops `part` from counting as resident memory. This matters because the kernel maps up to
    /// 2 MiB around each header that is read.
    pub(crate) fn release(&self, part: &[u8]) {
        if let Some(FileData::Mapped(map)) = self.contents
            && let Some(offset) = bytes::offset_in(map, part)
        {
            // SAFETY: the mapping is shared and never written, so the next read finds the same
            // bytes.
            let _ = unsafe {
                map.unchecked_advise_range(memmap2::UncheckedAdvice::DontNeed, offset, part.len())
            };
        }
    }

    /// Returns the member's name in the archive, or else the path of its file.
    pub(crate) fn own_name(&self) -> &'a [u8] {
        self.name.unwrap_or(self.file.as_os_str().as_bytes())
    }

    /// Returns the name that the member would have in a new archive.
    pub(crate) fn base_name(&self) -> &'a [u8] {
        let name = self.own_name();
        &name[memchr::memrchr(b'/', name).map_or(0, |slash| slash + 1)..]
    }

    /// Returns the `file` and `member` fields of JSON output.
    pub(crate) fn json_names(&self) -> (String, Option<String>) {
        (raw(self.file.as_os_str().as_bytes()), self.name.map(raw))
    }

    /// Returns the URI of `size` bytes at `offset` in this member, in the form that ROCm's tools
    /// use.
    pub(crate) fn uri(&self, offset: u64, size: u64) -> String {
        let path = std::path::absolute(self.source).unwrap_or_else(|_| self.source.to_owned());
        let path = percent_encode(path.as_os_str().as_bytes());
        format!("file://{path}#offset={}&size={size}", self.offset_in_source + offset)
    }
}

/// `file(member)`, as linkers name an archive member.
impl fmt::Display for Member<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&show_path(self.file))?;
        if let Some(name) = self.name {
            write!(f, "({})", show(name))?;
        }
        Ok(())
    }
}

/// Parses the part of a URI that follows `file://`.
fn parse_uri(uri: &[u8]) -> Result<FileRange> {
    let (path, fields) = match memchr::memchr2(b'#', b'?', uri) {
        Some(separator) => (&uri[..separator], &uri[separator + 1..]),
        None => (uri, &[][..]),
    };
    let path = OsStr::from_bytes(&percent_decode(path)).into();

    let mut range = FileRange { path, offset: 0, size: None };
    for field in show(fields).split_terminator('&') {
        let (key, value) = field.split_once('=').unwrap_or_default();
        match (key, parse_number(value)) {
            ("offset", Some(offset)) => range.offset = offset,
            ("size", Some(size)) => range.size = Some(size),
            _ => bail!("`{field}` is neither offset=N nor size=N"),
        }
    }
    Ok(range)
}

fn parse_number(text: &str) -> Option<u64> {
    match text.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => text.parse().ok(),
    }
}

fn percent_encode(path: &[u8]) -> String {
    let mut encoded = String::new();
    for &byte in path {
        if byte.is_ascii_alphanumeric() || b"/_.~-".contains(&byte) {
            encoded.push(char::from(byte));
        } else {
            let _ = write!(encoded, "%{byte:02X}");
        }
    }
    encoded
}

/// Decodes `%XX` escapes. A `%` that is not followed by two hexadecimal digits stands for itself.
fn percent_decode(mut encoded: &[u8]) -> Vec<u8> {
    let mut path = Vec::new();
    while let Some(&byte) = encoded.split_off_first() {
        if byte == b'%'
            && let Some((digits, rest)) = encoded.split_at_checked(2)
            && let Ok(decoded) = hex::decode(digits)
        {
            path.extend(decoded);
            encoded = rest;
        } else {
            path.push(byte);
        }
    }
    path
}
