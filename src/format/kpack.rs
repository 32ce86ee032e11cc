//! AMD's kpack archive, which holds the code objects of libraries outside those libraries.
//!
//! ```text
//! "KPAK"  u32 version  u64 offset of the table  payload  table
//! ```
//!
//! The table is a MessagePack map. Its `toc` maps a key, `LIBRARY#INDEX`, and then a target to an
//! `ordinal` and an `original_size`. Without compression, `blobs` has the place of each ordinal.
//! With zstd the payload is a u32 count, and for each ordinal a u32 size and a frame.

use std::collections::HashSet;

use super::bytes::{Fields, slice};
use super::compressed::Compression;
use super::message_pack::{Token, TokenReader};
use crate::Result;
use crate::error::{Within, bail, error};
use crate::text::show;

pub const MAGIC: &[u8] = b"KPAK";
const VERSION: u32 = 1;
/// This is the runtime's own limit on frames.
const MAX_ITEMS: usize = 1 << 20;
/// Each item carries a copy of its key.
const MAX_KEY_SIZE: usize = 4096;

#[derive(Debug, PartialEq, Eq)]
pub struct KpackEntry<'a> {
    pub key: &'a [u8],
    pub target: &'a [u8],
    pub stored: &'a [u8],
    pub compression: Compression,
    pub inflated_size: u64,
}

#[derive(Default)]
struct KpackTable<'a> {
    targets: HashSet<&'a [u8]>,
    scheme: &'a [u8],
    /// The offset and the size of each blob.
    blobs: Vec<[u64; 2]>,
    zstd_offset: u64,
    zstd_size: u64,
    rows: Vec<KpackRow<'a>>,
}

struct KpackRow<'a> {
    key: &'a [u8],
    target: &'a [u8],
    ordinal: u64,
    original_size: u64,
}

/// Reads the archive that is all of `data`. The items are in the order of the table.
pub fn parse(data: &[u8]) -> Result<Vec<KpackEntry<'_>>> {
    let mut header = Fields::at(data, MAGIC.len() as u64, "the kpack archive's header");
    let version = header.u32()?;
    let table_offset = header.u64()?;
    if version != VERSION {
        bail!("kpack archive of version {version}; fatsaw reads version {VERSION}");
    }
    let size = (data.len() as u64).saturating_sub(table_offset);
    let table = read_table(slice(data, table_offset, size, "the kpack archive's table")?);
    table.and_then(|table| items_of(&table, data)).within(|| "damaged kpack archive")
}

fn read_table(data: &[u8]) -> Result<KpackTable<'_>> {
    let mut table = KpackTable::default();
    TokenReader::new(data).map(|reader, key| {
        match key {
            b"compression_scheme" => table.scheme = reader.text()?,
            b"zstd_offset" => table.zstd_offset = reader.unsigned()?,
            b"zstd_size" => table.zstd_size = reader.unsigned()?,
            b"gfx_arches" => table.targets = reader.list(TokenReader::text)?.into_iter().collect(),
            b"blobs" => table.blobs = reader.list(|it| numbers(it, ["offset", "size"]))?,
            b"toc" => read_rows(reader, &mut table.rows)?,
            _ => _ = reader.value()?,
        }
        Ok(())
    })?;
    Ok(table)
}

fn read_rows<'a>(reader: &mut TokenReader<'a>, rows: &mut Vec<KpackRow<'a>>) -> Result<()> {
    reader.map(|reader, key| {
        if key.len() > MAX_KEY_SIZE {
            bail!("a key is over the limit of {MAX_KEY_SIZE} bytes");
        }
        reader.map(|reader, target| {
            if rows.len() == MAX_ITEMS {
                bail!("it is over the limit of {MAX_ITEMS} code objects");
            }
            let [ordinal, original_size] = numbers(reader, ["ordinal", "original_size"])?;
            rows.push(KpackRow { key, target, ordinal, original_size });
            Ok(())
        })
    })
}

/// Reads a map that must have a number under each of `keys`.
fn numbers(reader: &mut TokenReader<'_>, keys: [&str; 2]) -> Result<[u64; 2]> {
    let mut found = [None; 2];
    reader.map(|reader, key| {
        let position = keys.iter().position(|wanted| wanted.as_bytes() == key);
        if let (Token::Number(number), Some(position)) = (reader.value()?, position) {
            found[position] = Some(number);
        }
        Ok(())
    })?;
    let [Some(first), Some(second)] = found else { bail!("an entry lacks {}", keys.join(" or ")) };
    Ok([first, second])
}

fn items_of<'a>(table: &KpackTable<'a>, data: &'a [u8]) -> Result<Vec<KpackEntry<'a>>> {
    let (compression, by_ordinal) = match table.scheme {
        b"none" => {
            let blobs = table.blobs.iter().map(|&[at, size]| slice(data, at, size, "a blob"));
            (Compression::None, blobs.collect::<Result<_>>()?)
        }
        b"zstd-per-kernel" => {
            let payload = slice(data, table.zstd_offset, table.zstd_size, "its payload")?;
            (Compression::Zstd, frames(payload)?)
        }
        other => bail!("its compression scheme `{}` is not known", show(other)),
    };

    let mut items = Vec::new();
    let mut unread_size = data.len();
    for &KpackRow { key, target, ordinal, original_size } in &table.rows {
        let stored = by_ordinal.get(ordinal as usize).copied();
        let stored = stored.ok_or_else(|| error!("{} has no stored code", show(key)))?;
        if !table.targets.contains(target) {
            bail!("gfx_arches lacks {}, so the runtime passes over that code", show(target));
        }
        // Items that overlap could make a small file take unbounded time.
        unread_size =
            unread_size.checked_sub(stored.len()).ok_or_else(|| error!("its entries overlap"))?;
        let is_plain = compression == Compression::None;
        let inflated_size = if is_plain { stored.len() as u64 } else { original_size };
        items.push(KpackEntry { key, target, stored, compression, inflated_size });
    }
    Ok(items)
}

fn frames(payload: &[u8]) -> Result<Vec<&[u8]>> {
    let mut fields = Fields::at(payload, 0, "its payload");
    let count = fields.u32()?;
    if count as usize > MAX_ITEMS {
        bail!("it is over the limit of {MAX_ITEMS} code objects");
    }
    (0..count).map(|_| fields.u32().and_then(|size| fields.bytes(size.into()))).collect()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::format::message_pack::{array, map, number, text};

    fn map_of<const N: usize>(entries: [(&str, Vec<u8>); N]) -> Vec<u8> {
        map(&entries.into_iter().map(|(key, value)| (key.as_bytes(), value)).collect())
    }

    /// The keys of `items` must be distinct and sorted.
    fn archive(items: &[KpackEntry<'_>], compression: Compression) -> Vec<u8> {
        const PAYLOAD_AT: usize = 16;
        let mut payload = (items.len() as u32).to_le_bytes().to_vec();
        let mut blobs = Vec::new();
        let mut toc = BTreeMap::new();
        for (ordinal, item) in (0..).zip(items) {
            payload.extend((item.stored.len() as u32).to_le_bytes());
            let offset = (PAYLOAD_AT + payload.len()) as u64;
            let size = item.stored.len() as u64;
            blobs.push(map_of([("offset", number(offset)), ("size", number(size))]));
            payload.extend(item.stored);
            let size = number(item.inflated_size);
            let row = map_of([("ordinal", number(ordinal)), ("original_size", size)]);
            toc.insert(item.key, map(&BTreeMap::from([(item.target, row)])));
        }
        let scheme = if compression == Compression::None { "none" } else { "zstd-per-kernel" };
        let table = map_of([
            ("blobs", array(&Vec::from_iter(blobs.iter().map(Vec::as_slice)))),
            ("compression_scheme", text(scheme.as_bytes())),
            ("gfx_arches", array(&[&text(b"gfx942")])),
            ("toc", map(&toc)),
            ("zstd_offset", number(PAYLOAD_AT as u64)),
            ("zstd_size", number(payload.len() as u64)),
        ]);
        let table_offset = ((PAYLOAD_AT + payload.len()) as u64).to_le_bytes();
        [MAGIC, &VERSION.to_le_bytes(), &table_offset, &payload, &table].concat()
    }

    #[test]
    fn items_are_read_whole_or_not_at_all() {
        let mut random = fastrand::Rng::with_seed(23);
        let bytes = Vec::from_iter((0..400).map(|_| random.u8(..)));
        let keys = Vec::from_iter((10..40).map(|index| format!("lib/liba.so#{index}")));
        for _ in 0..300 {
            let compression = [Compression::None, Compression::Zstd][random.usize(..2)];
            let items = Vec::from_iter(keys[..random.usize(..30)].iter().map(|key| {
                let stored = &bytes[random.usize(..400)..];
                let key = key.as_bytes();
                let target = b"gfx942";
                KpackEntry { key, target, stored, compression, inflated_size: stored.len() as u64 }
            }));
            let mut data = archive(&items, compression);
            assert_eq!(parse(&data).unwrap(), items);
            assert!(parse(&data[..random.usize(..data.len())]).is_err());

            let at = random.usize(..data.len());
            data[at] = random.u8(..);
            let read = parse(&data).unwrap_or_default();
            assert!(read.iter().map(|item| item.stored.len()).sum::<usize>() <= data.len());
        }
    }

    #[test]
    fn code_that_the_runtime_would_pass_over_is_damage() {
        let compression = Compression::None;
        let target = b"gfx90a";
        let item = KpackEntry { key: b"a#0", target, stored: b"x", compression, inflated_size: 1 };
        let error = parse(&archive(&[item], compression)).unwrap_err();
        assert!(error.to_string().contains("gfx_arches lacks gfx90a"), "{error}");
    }
}
