//! Input files, mapped into memory, and the members of archives.

use std::ffi::OsStr;
use std::fmt::{self, Write};
use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crate::Result;
use crate::error::{Within, bail, error};
use crate::format::archive::{self, Dialect, Stamp};
use crate::format::{Magic, bytes};
use crate::interrupt::mappings::Mapping;
use crate::text::{raw, show, show_path};

/// Smaller files are read: a thin archive may have more members than a process may have mappings.
const SMALLEST_MAPPED_FILE: u64 = 64 << 10;

/// The contents of a file.
pub(crate) enum Contents {
    Mapped(Mapping),
    Read(Vec<u8>),
}

impl Contents {
    /// For a path that an input names: reading a device or a pipe might never end.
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

    /// `file` must be at its start. `path` names it in errors.
    pub(crate) fn of_open(path: &Path, mut file: File) -> std::io::Result<Self> {
        let metadata = file.metadata()?;
        if metadata.is_file() && metadata.len() >= SMALLEST_MAPPED_FILE {
            return Mapping::new(path, &file, metadata).map(Self::Mapped);
        }
        Self::read(&mut file)
    }

    fn read(source: &mut impl Read) -> std::io::Result<Self> {
        let mut data = Vec::new();
        source.read_to_end(&mut data).map(|_| Self::Read(data))
    }
}

impl std::ops::Deref for Contents {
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
    contents: Contents,
    /// The part of the file that a URI asked for, or all of it.
    range: Range<usize>,
    thin_members: Vec<(PathBuf, Contents)>,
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
    pub(crate) contents: Option<&'a Contents>,
}

impl Input {
    /// Opens a path, `-` for standard input, or a URI like `file:///lib.so#offset=4096&size=512`.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        Self::load(path).within(|| show_path(path))
    }

    fn load(given: &Path) -> Result<Self> {
        let (path, offset, size) = match given.as_os_str().as_bytes().strip_prefix(b"file://") {
            Some(uri) => parse_uri(uri)?,
            None => (given.to_owned(), 0, None),
        };
        let contents = if path == Path::new("-") {
            Contents::read(&mut std::io::stdin())
        } else {
            Contents::of_any(&path)
        };
        let contents = contents.within(|| "cannot read it")?;
        let size = size.unwrap_or((contents.len() as u64).saturating_sub(offset));
        let data = bytes::slice(&contents, offset, size, "the range of the URI")?;
        let mut thin_members = Vec::new();
        match Magic::of(data) {
            Magic::Archive if data.starts_with(archive::THIN_MAGIC) => {
                for member in archive::parse(data)?.members {
                    let source = path.with_file_name("").join(OsStr::from_bytes(member.name));
                    let contents = Contents::of(&source)
                        .within(|| format!("cannot read its member {}", show_path(&source)))?;
                    thin_members.push((source, contents));
                }
            }
            Magic::LinkerScript => {
                bail!(
                    "it is a linker script, not a library: give the files that it names in INPUT or GROUP instead"
                )
            }
            Magic::Unknown if data.is_empty() => bail!("the file is empty"),
            // A URI may name an image of any format.
            Magic::Unknown if data.len() == contents.len() => {
                bail!("it is no ELF file, archive, bitcode, offload container or device image")
            }
            _ => {}
        }
        Ok(Self { path, range: offset as usize..(offset + size) as usize, contents, thin_members })
    }

    /// The file that `contents` would be at `path`. It must not be a thin archive.
    pub(crate) fn of_contents(path: &Path, contents: Contents) -> Self {
        Self { path: path.to_owned(), range: 0..contents.len(), contents, thin_members: Vec::new() }
    }

    /// The path that it was opened with.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Its own file, and those of a thin archive's members.
    pub(crate) fn files(&self) -> impl Iterator<Item = &PathBuf> {
        std::iter::once(&self.path).chain(self.thin_members.iter().map(|(path, _)| path))
    }

    pub(crate) fn data(&self) -> &[u8] {
        &self.contents[self.range.clone()]
    }

    /// Its members in order, if it is an archive, and otherwise itself.
    pub fn members(&self) -> Result<Vec<Member<'_>>> {
        Ok(self.layout()?.1)
    }

    /// [`Self::members`], with the dialect if it is an archive.
    pub(crate) fn layout(&self) -> Result<(Option<Dialect>, Vec<Member<'_>>)> {
        let (offset_in_source, contents) = (self.range.start as u64, Some(&self.contents));
        let whole = Member { offset_in_source, contents, ..Member::whole(&self.path, self.data()) };
        if Magic::of(whole.data) != Magic::Archive {
            return Ok((None, vec![whole]));
        }
        let archive = archive::parse(whole.data).within(|| whole)?;
        let members = archive.members.iter().enumerate().map(|(index, member)| {
            let (source, data) = self
                .thin_members
                .get(index)
                .map_or((&self.path, member.data), |(source, data)| (source, data));
            let offset_in_source = bytes::offset_in(&self.contents, data).unwrap_or(0) as u64;
            Member {
                name: Some(member.name),
                stamp: member.stamp,
                data,
                source,
                offset_in_source,
                ..whole
            }
        });
        Ok((Some(archive.dialect), members.collect()))
    }
}

impl<'a> Member<'a> {
    /// `data` as a file of its own.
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

    /// Stops `part` from counting as resident memory. Reading one header maps up to 2 MiB around
    /// it.
    pub(crate) fn release(&self, part: &[u8]) {
        if let Some(Contents::Mapped(map)) = self.contents
            && let Some(offset) = bytes::offset_in(map, part)
        {
            // SAFETY: the mapping is shared and never written, so the next read finds the same
            // bytes.
            let _ = unsafe {
                map.unchecked_advise_range(memmap2::UncheckedAdvice::DontNeed, offset, part.len())
            };
        }
    }

    /// Its name in the archive, or else the path of its file.
    pub(crate) fn own_name(&self) -> &'a [u8] {
        self.name.unwrap_or(self.file.as_os_str().as_bytes())
    }

    /// What it would be called in a new archive.
    pub(crate) fn base_name(&self) -> &'a [u8] {
        let name = self.own_name();
        &name[memchr::memrchr(b'/', name).map_or(0, |slash| slash + 1)..]
    }

    /// The `file` and `member` fields of JSON output.
    pub(crate) fn json_names(&self) -> (String, Option<String>) {
        (raw(self.file.as_os_str().as_bytes()), self.name.map(raw))
    }

    /// The URI of `size` bytes at `offset` in this member, in the form that ROCm's tools use.
    pub(crate) fn uri(&self, offset: u64, size: u64) -> String {
        let path = std::path::absolute(self.source).unwrap_or_else(|_| self.source.to_owned());
        let mut uri = String::from("file://");
        for &byte in path.as_os_str().as_bytes() {
            let plain = byte.is_ascii_alphanumeric() || b"/_.~-".contains(&byte);
            let _ = if plain {
                write!(uri, "{}", char::from(byte))
            } else {
                write!(uri, "%{byte:02X}")
            };
        }
        format!("{uri}#offset={}&size={size}", self.offset_in_source + offset)
    }
}

/// `file(member)`, as linkers name one.
impl fmt::Display for Member<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&show_path(self.file))?;
        self.name.map_or(Ok(()), |name| write!(f, "({})", show(name)))
    }
}

/// Takes apart what follows `file://`.
fn parse_uri(uri: &[u8]) -> Result<(PathBuf, u64, Option<u64>)> {
    let (mut encoded, range) = uri.split_at(memchr::memchr2(b'#', b'?', uri).unwrap_or(uri.len()));
    let mut path = Vec::new();
    while let Some(&byte) = encoded.split_off_first() {
        match encoded.get(..2).filter(|_| byte == b'%').and_then(|digits| hex::decode(digits).ok())
        {
            Some(decoded) => {
                path.extend(decoded);
                encoded = &encoded[2..];
            }
            None => path.push(byte),
        }
    }
    let (mut offset, mut size) = (0, None);
    for field in show(range.get(1..).unwrap_or_default()).split_terminator('&') {
        let number = |text: &str| {
            text.strip_prefix("0x")
                .map_or_else(|| text.parse(), |digits| u64::from_str_radix(digits, 16))
                .ok()
        };
        match field.split_once('=').and_then(|(key, value)| Some((key, number(value)?))) {
            Some(("offset", value)) => offset = value,
            Some(("size", value)) => size = Some(value),
            _ => return Err(error!("`{field}` is neither offset=N nor size=N")),
        }
    }
    Ok((OsStr::from_bytes(&path).into(), offset, size))
}
