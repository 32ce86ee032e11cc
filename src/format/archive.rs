//! Unix archives in the GNU, thin and BSD dialects.
//!
//! ```text
//! magic  { name[16] date[12] uid[6] gid[6] mode[8] size[10] "`\n"  data, padded to even }*
//! ```
//!
//! GNU keeps the symbol index in the member `/` (or `/SYM64/`) and long names in `//`. A thin
//! archive stores only those two; its other members are files. BSD keeps the index in `__.SYMDEF`,
//! and writes `#1/N` for a name that takes the first N bytes of the data.

use std::borrow::Cow;

use super::bytes::{Rope, slice, until_nul};
use crate::Result;
use crate::error::{Within, bail, error};
use crate::text::show;

pub const MAGIC: &[u8] = b"!<arch>\n";
pub const THIN_MAGIC: &[u8] = b"!<thin>\n";
const HEADER_SIZE: u64 = 60;
/// As long as a path can be.
const MAX_NAME_SIZE: usize = 4096;
const MAX_MEMBER_SIZE: u64 = 9_999_999_999;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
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

pub struct Member<'a> {
    pub name: &'a [u8],
    pub stamp: Stamp,
    /// Empty in a thin archive.
    pub data: &'a [u8],
}

pub struct Archive<'a> {
    pub dialect: Dialect,
    pub members: Vec<Member<'a>>,
}

pub fn parse(data: &[u8]) -> Result<Archive<'_>> {
    let dialect = if data.starts_with(THIN_MAGIC) { Dialect::Thin } else { Dialect::Gnu };
    let mut archive = Archive { dialect, members: Vec::new() };
    let mut long_names: &[u8] = &[];
    let mut offset = MAGIC.len() as u64;
    while offset < data.len() as u64 {
        let header = slice(data, offset, HEADER_SIZE, "a member's header")?;
        let damaged = |what| error!("damaged archive: the member at offset {offset} has {what}");
        let size = number(&header[48..58])
            .filter(|_| header.ends_with(b"`\n"))
            .ok_or_else(|| damaged("no valid header"))?;
        let field = header[..16].trim_ascii_end();
        let is_table = matches!(field, b"/" | b"//" | b"/SYM64/");
        let stored = if dialect == Dialect::Thin && !is_table { 0 } else { size };
        let mut name = match field.strip_prefix(b"/").filter(|_| !is_table) {
            Some(at) if at.contains(&b':') => {
                bail!(
                    "a thin archive that holds another archive is not supported; flatten it with llvm-ar"
                )
            }
            Some(at) => {
                long_name(long_names, at).ok_or_else(|| damaged("a name outside the name table"))?
            }
            None => field.strip_suffix(b"/").unwrap_or(field),
        };
        let mut body = slice(data, offset + HEADER_SIZE, stored, "its data")
            .within(|| format!("member {}", show(name)))?;
        if let Some(length) =
            field.strip_prefix(b"#1/").and_then(number).filter(|_| dialect != Dialect::Thin)
        {
            let split = body
                .split_at_checked(length as usize)
                .ok_or_else(|| damaged("a name longer than itself"))?;
            (name, body) = (until_nul(split.0), split.1);
            archive.dialect = Dialect::Bsd;
        }
        if name.len() > MAX_NAME_SIZE {
            return Err(damaged("a name that is over the limit of 4096 bytes"));
        } else if field == b"//" {
            long_names = body;
        } else if is_table {
            check_last_indexed_member(body, if field == b"/" { 4 } else { 8 }, data)?;
        } else if name.starts_with(b"__.SYMDEF") && archive.members.is_empty() {
            archive.dialect = Dialect::Bsd;
        } else {
            let mut stamp = Stamp::BLANK;
            stamp.0.copy_from_slice(&header[16..48]);
            archive.members.push(Member { name, stamp, data: body });
        }
        offset = (offset + HEADER_SIZE + stored).next_multiple_of(2);
    }
    Ok(archive)
}

/// An archive that is cut between two members looks whole, but for its index.
fn check_last_indexed_member(index: &[u8], width: usize, archive: &[u8]) -> Result<()> {
    let mut numbers = index
        .chunks_exact(width)
        .map(|bytes| bytes.iter().fold(0, |number, &byte| number << 8 | u64::from(byte)));
    let count = numbers.next().unwrap_or(0);
    numbers.take(count as usize).max().map_or(Ok(()), |last| {
        slice(archive, last, HEADER_SIZE, "a member that the index names").map(drop)
    })
}

fn number(field: &[u8]) -> Option<u64> {
    str::from_utf8(field.trim_ascii()).ok()?.parse().ok()
}

fn long_name<'a>(table: &'a [u8], at: &[u8]) -> Option<&'a [u8]> {
    // GNU ar can leave the slash of a 15-character name at the end of the field.
    let rest = table.get(usize::try_from(number(at.strip_suffix(b"/").unwrap_or(at))?).ok()?..)?;
    let near = &rest[..rest.len().min(MAX_NAME_SIZE + 2)];
    let end = memchr::memmem::find(near, b"/\n").or_else(|| memchr::memchr2(b'\n', 0, near));
    end.or((near.len() < rest.len()).then_some(near.len())).map(|end| &near[..end])
}

pub struct NewMember<'a> {
    pub name: Cow<'a, [u8]>,
    pub stamp: Stamp,
    pub data: Rope<'a>,
    /// The names under which the index finds this member.
    pub symbols: Vec<Cow<'a, [u8]>>,
}

/// Lays an archive out with a fresh index.
pub fn write(dialect: Dialect, members: Vec<NewMember<'_>>) -> Result<Rope<'_>> {
    let mut long_names = Vec::new();
    let mut body = Rope::default();
    let mut symbols = Vec::new();
    for member in members {
        symbols.push((member.symbols, body.len()));
        let name = &*member.name;
        let size = member.data.len();
        if dialect == Dialect::Bsd {
            body.push(bsd_header(name, member.stamp, size)?);
        } else if dialect == Dialect::Thin
            || name.len() > 15
            || name.contains(&b'/')
            || name.is_empty()
            || name == b"#1"
        {
            body.push(header(format!("/{}", long_names.len()).as_bytes(), member.stamp, size)?);
            long_names.extend([name, b"/\n"].concat());
        } else {
            body.push(header(&[name, b"/"].concat(), member.stamp, size)?);
        }
        if dialect != Dialect::Thin {
            body.append(member.data);
            body.push(&b"\n"[..size as usize % 2]);
        }
    }
    if !long_names.is_empty() {
        long_names.resize(long_names.len().next_multiple_of(2), b'\n');
        long_names = [header(b"//", Stamp::BLANK, long_names.len() as u64)?, long_names].concat();
    }

    let mut out = Rope::of(if dialect == Dialect::Thin { THIN_MAGIC } else { MAGIC });
    if body.len() > 0 {
        let with_width = |width| index(dialect, &symbols, width, long_names.len()).transpose();
        out.push(with_width(4).or_else(|| with_width(8)).transpose()?.unwrap_or_default());
    }
    out.push(long_names);
    out.append(body);
    Ok(out)
}

fn header(name: &[u8], stamp: Stamp, size: u64) -> Result<Vec<u8>> {
    if size > MAX_MEMBER_SIZE {
        bail!("a member of {size} bytes is too large for an archive");
    }
    let mut header = name.to_vec();
    header.resize(16, b' ');
    header.extend(stamp.0);
    header.extend(format!("{size:<10}`\n").into_bytes());
    Ok(header)
}

fn bsd_header(name: &[u8], stamp: Stamp, size: u64) -> Result<Vec<u8>> {
    let length = (name.len() + 4).next_multiple_of(8) - 4;
    let mut out = header(format!("#1/{length}").as_bytes(), stamp, size + length as u64)?;
    out.extend(name);
    out.resize(HEADER_SIZE as usize + length, 0);
    Ok(out)
}

/// The names that one member defines, and its offset among the members.
type Indexed<'a> = (Vec<Cow<'a, [u8]>>, u64);

/// The index member, with numbers of `width` bytes, or None if they are too narrow. `gap` bytes lie
/// between it and the members.
fn index(
    dialect: Dialect,
    members: &[Indexed<'_>],
    width: usize,
    gap: usize,
) -> Result<Option<Vec<u8>>> {
    let bsd = dialect == Dialect::Bsd;
    let symbols =
        || members.iter().flat_map(|(names, offset)| names.iter().map(move |name| (name, offset)));
    let (count, names_size) =
        symbols().fold((0, 0), |(count, size), (name, _)| (count + 1, size + name.len() + 1));
    // Some linkers reject an index without a string table.
    let names_size = usize::max(names_size, 4).next_multiple_of(if bsd { 8 } else { 2 });
    let size = (count + 1) * width * if bsd { 2 } else { 1 } + names_size;
    let mut out = match (bsd, width) {
        (true, 4) => bsd_header(b"__.SYMDEF", Stamp::INDEX, size as u64),
        (true, _) => bsd_header(b"__.SYMDEF_64", Stamp::INDEX, size as u64),
        (false, 4) => header(b"/", Stamp::INDEX, size as u64),
        (false, _) => header(b"/SYM64/", Stamp::INDEX, size as u64),
    }?;
    let end = out.len() + size;
    let start = (MAGIC.len() + end + gap) as u64;
    if width == 4
        && symbols().next_back().is_some_and(|(_, offset)| start + offset > u32::MAX.into())
    {
        return Ok(None);
    }
    out.reserve_exact(size);
    let mut put = |number: u64| match bsd {
        true => out.extend(&number.to_le_bytes()[..width]),
        false => out.extend(&number.to_be_bytes()[8 - width..]),
    };
    put((count * if bsd { 2 * width } else { 1 }) as u64);
    let mut name_at = 0;
    for (name, offset) in symbols() {
        if bsd {
            put(name_at);
        }
        put(start + offset);
        name_at += name.len() as u64 + 1;
    }
    if bsd {
        put(names_size as u64);
    }
    for (name, _) in symbols() {
        out.extend(&**name);
        out.push(0);
    }
    out.resize(end, 0);
    Ok(Some(out))
}

#[cfg(test)]
mod tests {
    use object::read::archive::ArchiveFile;

    use super::*;

    #[test]
    fn an_index_widens_for_members_past_4_gib() {
        for dialect in [Dialect::Gnu, Dialect::Bsd] {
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
            let dialect = [Dialect::Gnu, Dialect::Bsd][round % 2];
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
