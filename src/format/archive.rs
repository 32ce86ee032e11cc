//! Unix archives in the GNU, thin and BSD dialects.
//!
//! ```text
//! magic  { name[16] date[12] uid[6] gid[6] mode[8] size[10] "`\n"  data, padded to even }*
//! ```
//!
//! GNU keeps the symbol index in the member `/` (or `/SYM64/`) and long names in `//`. A thin
//! archive stores only those two; its other members are files. BSD keeps the index in `__.SYMDEF`,
//! and writes `#1/N` for a name that takes the first N bytes of the data. Windows' libraries are
//! GNU archives with a second `/` in another layout, and perhaps more tables named like
//! `/<ECSYMBOLS>/`.
//!
//! The writer is our own, since names are bytes, members are not copied, and bitcode and GCC LTO
//! members keep their index entries.

use std::borrow::Cow;
use std::ops::Range;

use super::bytes::{Rope, slice, until_nul};
use crate::error::{Within, bail, error};
use crate::text::show;
use crate::{Error, Result};

pub const MAGIC: &[u8] = b"!<arch>\n";
pub const THIN_MAGIC: &[u8] = b"!<thin>\n";

const HEADER_SIZE: u64 = 60;
/// The fields of a member's header, named as in `ar.h`.
const AR_NAME: Range<usize> = 0..16;
const AR_DATE_TO_MODE: Range<usize> = 16..48;
const AR_SIZE: Range<usize> = 48..58;
const ARFMAG: &[u8] = b"`\n";

const GNU_INDEX: &[u8] = b"/";
const GNU_INDEX_64: &[u8] = b"/SYM64/";
const GNU_LONG_NAMES: &[u8] = b"//";
const WINDOWS_TABLE_PREFIX: &[u8] = b"/<";
const BSD_INDEX: &[u8] = b"__.SYMDEF";
const BSD_INDEX_64: &[u8] = b"__.SYMDEF_64";
const BSD_NAME_PREFIX: &[u8] = b"#1/";

/// The size in bytes of each number in a symbol index. The wide form is for archives past 4 GiB.
const NARROW: usize = 4;
const WIDE: usize = 8;

/// A name may be as long as a path.
const MAX_NAME_SIZE: usize = 4096;
const MAX_MEMBER_SIZE: u64 = 9_999_999_999;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ArchiveDialect {
    Gnu,
    Thin,
    Bsd,
}

/// A member's date, owner and mode, as the header spells them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Stamp([u8; 32]);

impl Stamp {
    pub const DETERMINISTIC: Self = Self(*b"0           0     0     644     ");
    const INDEX: Self = Self(*b"0           0     0     0       ");
    const BLANK: Self = Self([b' '; 32]);
}

pub struct ArchiveMember<'a> {
    pub name: &'a [u8],
    pub stamp: Stamp,
    /// The member's contents, which are empty in a thin archive.
    pub data: &'a [u8],
}

pub struct Archive<'a> {
    pub dialect: ArchiveDialect,
    pub members: Vec<ArchiveMember<'a>>,
}

/// A member as it is stored, which may be one of the archive's own tables.
struct StoredMember<'a> {
    member: ArchiveMember<'a>,
    name_field: &'a [u8],
    has_bsd_name: bool,
    /// The offset of the next member's header.
    end: u64,
}

pub fn parse(data: &[u8]) -> Result<Archive<'_>> {
    let is_thin = data.starts_with(THIN_MAGIC);
    let mut dialect = if is_thin { ArchiveDialect::Thin } else { ArchiveDialect::Gnu };
    let mut members = Vec::new();
    let mut long_names: &[u8] = &[];
    let mut offset = MAGIC.len() as u64;
    while offset < data.len() as u64 {
        let StoredMember { member, name_field, has_bsd_name, end } =
            read_member(data, offset, is_thin, long_names)?;
        let is_bsd_index = members.is_empty() && member.name.starts_with(BSD_INDEX);
        if has_bsd_name || is_bsd_index {
            dialect = ArchiveDialect::Bsd;
        }
        match name_field {
            GNU_LONG_NAMES => long_names = member.data,
            GNU_INDEX if offset > MAGIC.len() as u64 && members.is_empty() => {}
            _ if name_field.starts_with(WINDOWS_TABLE_PREFIX) => {}
            GNU_INDEX => check_last_indexed_member(member.data, NARROW, data)?,
            GNU_INDEX_64 => check_last_indexed_member(member.data, WIDE, data)?,
            _ if is_bsd_index => {}
            _ => members.push(member),
        }
        offset = end;
    }
    Ok(Archive { dialect, members })
}

fn read_member<'a>(
    archive: &'a [u8],
    offset: u64,
    is_thin: bool,
    long_names: &'a [u8],
) -> Result<StoredMember<'a>> {
    let header = slice(archive, offset, HEADER_SIZE, "a member's header")?;
    let size = match number(&header[AR_SIZE]) {
        Some(size) if header.ends_with(ARFMAG) => size,
        _ => return Err(damaged(offset, "no valid header")),
    };
    let mut stamp = Stamp::BLANK;
    stamp.0.copy_from_slice(&header[AR_DATE_TO_MODE]);

    let name_field = header[AR_NAME].trim_ascii_end();
    let is_table = matches!(name_field, GNU_INDEX | GNU_INDEX_64 | GNU_LONG_NAMES)
        || name_field.starts_with(WINDOWS_TABLE_PREFIX);
    let mut name = name_field.strip_suffix(b"/").unwrap_or(name_field);
    if !is_table && let Some(name_at) = name_field.strip_prefix(b"/") {
        if name_at.contains(&b':') {
            bail!(
                "a thin archive that holds another archive is not supported; flatten it with \
                 llvm-ar"
            );
        }
        name = long_name(long_names, name_at)
            .ok_or_else(|| damaged(offset, "a name outside the name table"))?;
    }

    let stored_size = if is_thin && !is_table { 0 } else { size };
    let mut data = slice(archive, offset + HEADER_SIZE, stored_size, "its data")
        .within(|| format!("member {}", show(name)))?;

    let mut has_bsd_name = false;
    if !is_thin && let Some(length) = name_field.strip_prefix(BSD_NAME_PREFIX).and_then(number) {
        let Some((padded_name, rest)) = data.split_at_checked(length as usize) else {
            return Err(damaged(offset, "a name that is longer than the member"));
        };
        (name, data) = (until_nul(padded_name), rest);
        has_bsd_name = true;
    }
    if name.len() > MAX_NAME_SIZE {
        return Err(damaged(offset, "a name that is over the limit of 4096 bytes"));
    }

    let end = (offset + HEADER_SIZE + stored_size).next_multiple_of(2);
    Ok(StoredMember { member: ArchiveMember { name, stamp, data }, name_field, has_bsd_name, end })
}

fn damaged(offset: u64, fault: &str) -> Error {
    error!("damaged archive: the member at offset {offset} has {fault}")
}

/// Checks that the last member in the symbol index exists. Only the index reveals that an archive
/// was cut off between two members.
fn check_last_indexed_member(index: &[u8], width: usize, archive: &[u8]) -> Result<()> {
    let mut numbers = index.chunks_exact(width).map(big_endian);
    let count = numbers.next().unwrap_or(0);
    if let Some(last) = numbers.take(count as usize).max() {
        slice(archive, last, HEADER_SIZE, "a member that the index names")?;
    }
    Ok(())
}

fn big_endian(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |number, &byte| number << 8 | u64::from(byte))
}

fn number(field: &[u8]) -> Option<u64> {
    str::from_utf8(field.trim_ascii()).ok()?.parse().ok()
}

fn long_name<'a>(table: &'a [u8], at: &[u8]) -> Option<&'a [u8]> {
    // GNU ar can leave the slash of a 15-character name at the end of the field.
    let at = number(at.strip_suffix(b"/").unwrap_or(at))?;
    let rest = table.get(usize::try_from(at).ok()?..)?;

    let near = &rest[..rest.len().min(MAX_NAME_SIZE + b"/\n".len())];
    match memchr::memmem::find(near, b"/\n").or_else(|| memchr::memchr2(b'\n', 0, near)) {
        Some(end) => Some(&near[..end]),
        // The caller refuses this name as too long.
        None if near.len() < rest.len() => Some(near),
        None => None,
    }
}

pub struct NewMember<'a> {
    pub name: Cow<'a, [u8]>,
    pub stamp: Stamp,
    pub data: Rope<'a>,
    /// The names under which the index finds this member.
    pub symbols: Vec<Cow<'a, [u8]>>,
}

/// Lays out an archive with a new symbol index.
pub fn write(dialect: ArchiveDialect, members: Vec<NewMember<'_>>) -> Result<Rope<'_>> {
    let mut long_names = Vec::new();
    let mut body = Rope::default();
    let mut symbols = Vec::new();
    for member in members {
        symbols.push((member.symbols, body.len()));
        let name = &*member.name;
        let size = member.data.len();
        if dialect == ArchiveDialect::Bsd {
            body.push(bsd_header(name, member.stamp, size)?);
        } else if dialect == ArchiveDialect::Thin || !fits_in_gnu_header(name) {
            body.push(header(format!("/{}", long_names.len()).as_bytes(), member.stamp, size)?);
            long_names.extend([name, b"/\n"].concat());
        } else {
            body.push(header(&[name, b"/"].concat(), member.stamp, size)?);
        }
        if dialect != ArchiveDialect::Thin {
            body.append(member.data);
            body.push(&b"\n"[..size as usize % 2]);
        }
    }

    if !long_names.is_empty() {
        long_names.resize(long_names.len().next_multiple_of(2), b'\n');
        long_names =
            [header(GNU_LONG_NAMES, Stamp::BLANK, long_names.len() as u64)?, long_names].concat();
    }

    let mut out = Rope::of(if dialect == ArchiveDialect::Thin { THIN_MAGIC } else { MAGIC });
    if body.len() > 0 {
        for width in [NARROW, WIDE] {
            if let Some(index) = index(dialect, &symbols, width, long_names.len())? {
                out.push(index);
                break;
            }
        }
    }
    out.push(long_names);
    out.append(body);
    Ok(out)
}

/// Whether `name` can be stored in the member's header. A slash ends the name there, so an empty
/// name and `#1` would read as something else.
fn fits_in_gnu_header(name: &[u8]) -> bool {
    name.len() < AR_NAME.len() && !name.contains(&b'/') && !matches!(name, b"" | b"#1")
}

fn header(name: &[u8], stamp: Stamp, size: u64) -> Result<Vec<u8>> {
    if size > MAX_MEMBER_SIZE {
        bail!("a member of {size} bytes is too large for an archive");
    }
    let mut header = name.to_vec();
    header.resize(AR_NAME.len(), b' ');
    header.extend(stamp.0);
    header.extend(format!("{size:<10}`\n").into_bytes());
    Ok(header)
}

fn bsd_header(name: &[u8], stamp: Stamp, size: u64) -> Result<Vec<u8>> {
    // The header and the padded name together take a multiple of 8 bytes.
    let length = (name.len() + 4).next_multiple_of(8) - 4;
    let mut out = header(format!("#1/{length}").as_bytes(), stamp, size + length as u64)?;
    out.extend(name);
    out.resize(HEADER_SIZE as usize + length, 0);
    Ok(out)
}

/// The names that one member defines, and its offset among the members.
type Indexed<'a> = (Vec<Cow<'a, [u8]>>, u64);

/// Returns the symbol index member with numbers of `width` bytes, or `None` if an offset does not
/// fit into that width. `gap` bytes lie between the index and the first of `members`.
fn index(
    dialect: ArchiveDialect,
    members: &[Indexed<'_>],
    width: usize,
    gap: usize,
) -> Result<Option<Vec<u8>>> {
    let is_bsd = dialect == ArchiveDialect::Bsd;
    let count = symbols_of(members).count();
    let names_size: usize = symbols_of(members).map(|(name, _)| name.len() + 1).sum();
    // Some linkers reject an index without a string table.
    let names_size = names_size.max(4).next_multiple_of(if is_bsd { 8 } else { 2 });
    let numbers_per_symbol = if is_bsd { 2 } else { 1 };
    let size = (count + 1) * numbers_per_symbol * width + names_size;

    let mut out = if is_bsd {
        let name = if width == NARROW { BSD_INDEX } else { BSD_INDEX_64 };
        bsd_header(name, Stamp::INDEX, size as u64)?
    } else {
        let name = if width == NARROW { GNU_INDEX } else { GNU_INDEX_64 };
        header(name, Stamp::INDEX, size as u64)?
    };
    let end = out.len() + size;
    let members_at = (MAGIC.len() + end + gap) as u64;
    if width == NARROW
        && let Some((_, last)) = symbols_of(members).next_back()
        && members_at + last > u32::MAX.into()
    {
        return Ok(None);
    }

    out.reserve_exact(size);
    if is_bsd {
        // A BSD index has the size of its table, the offsets of each name and of its member, and
        // the size of the string table.
        push_little_endian(&mut out, (count * numbers_per_symbol * width) as u64, width);
        let mut name_at = 0;
        for (name, offset) in symbols_of(members) {
            push_little_endian(&mut out, name_at, width);
            push_little_endian(&mut out, members_at + offset, width);
            name_at += name.len() as u64 + 1;
        }
        push_little_endian(&mut out, names_size as u64, width);
    } else {
        // A GNU index has the number of symbols, and the offset of each symbol's member.
        push_big_endian(&mut out, count as u64, width);
        for (_, offset) in symbols_of(members) {
            push_big_endian(&mut out, members_at + offset, width);
        }
    }

    for (name, _) in symbols_of(members) {
        out.extend(name);
        out.push(0);
    }
    out.resize(end, 0);
    Ok(Some(out))
}

/// Returns each name with the offset of its member.
fn symbols_of<'m>(members: &'m [Indexed<'m>]) -> impl DoubleEndedIterator<Item = (&'m [u8], u64)> {
    members.iter().flat_map(|(names, offset)| names.iter().map(|name| (&**name, *offset)))
}

fn push_little_endian(out: &mut Vec<u8>, number: u64, width: usize) {
    out.extend(&number.to_le_bytes()[..width]);
}

fn push_big_endian(out: &mut Vec<u8>, number: u64, width: usize) {
    out.extend(&number.to_be_bytes()[WIDE - width..]);
}

#[cfg(test)]
mod tests {
    use object::read::archive::ArchiveFile;

    use super::*;

    #[test]
    fn an_index_widens_for_members_past_4_gib() {
        for dialect in [ArchiveDialect::Gnu, ArchiveDialect::Bsd] {
            let members = [(vec![Cow::Borrowed(&b"far"[..])], u64::from(u32::MAX) - 8)];
            assert_eq!(index(dialect, &members, 4, 0).unwrap(), None);
            let written = [MAGIC, &index(dialect, &members, 8, 0).unwrap().unwrap()].concat();
            let symbol = ArchiveFile::parse(&*written)
                .unwrap()
                .symbols()
                .unwrap()
                .unwrap()
                .next()
                .unwrap()
                .unwrap();
            assert_eq!(
                (symbol.name(), symbol.offset().0),
                (&b"far"[..], written.len() as u64 + members[0].1)
            );
        }
    }

    #[test]
    fn both_readers_agree_on_what_was_written() {
        let mut random = fastrand::Rng::with_seed(4);
        for round in 0..300 {
            let dialect = [ArchiveDialect::Gnu, ArchiveDialect::Bsd][round % 2];
            let mut word = |most| {
                (0..random.usize(1..most)).map(|_| random.alphanumeric() as u8).collect::<Vec<u8>>()
            };
            let files: Vec<_> =
                (0..1 + round % 5).map(|_| (word(30), word(100), word(20))).collect();
            let members = files.iter().map(|(name, data, symbol)| NewMember {
                name: name.into(),
                stamp: Stamp::DETERMINISTIC,
                data: Rope::of(data),
                symbols: vec![symbol.into()],
            });
            let written = write(dialect, members.collect()).unwrap().to_vec();

            let ours = parse(&written).unwrap();
            assert_eq!(ours.dialect, dialect);
            assert!(
                ours.members
                    .iter()
                    .map(|member| (member.name, member.data))
                    .eq(files.iter().map(|file| (&file.0[..], &file.1[..])))
            );
            let theirs = ArchiveFile::parse(&*written).unwrap();
            let indexed = theirs.symbols().unwrap().unwrap().map(|symbol| {
                let symbol = symbol.unwrap();
                let member = theirs.member(symbol.offset()).unwrap();
                (
                    member.name().to_vec(),
                    member.data(&*written).unwrap().to_vec(),
                    symbol.name().to_vec(),
                )
            });
            assert_eq!(indexed.collect::<Vec<_>>(), files);
        }
    }
}
