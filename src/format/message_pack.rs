//! As much of MessagePack as the metadata of an AMD code object needs.

use std::collections::BTreeMap;

use rmp::encode::{self, ByteBuf};

use super::bytes::Fields;
use crate::Result;
use crate::error::bail;

/// One token. The elements of an array, and the keys and values of a map, follow it.
#[derive(Debug, PartialEq, Eq)]
pub enum Token<'a> {
    Number(u64),
    Text(&'a [u8]),
    Array(u64),
    Map(u64),
    Other,
}

pub struct Reader<'a>(Fields<'a>);

impl<'a> Reader<'a> {
    pub fn new(data: &'a [u8]) -> Self {
        Self(Fields::at(data, 0, "the code object's metadata"))
    }

    fn number(&mut self, width: u8) -> Result<u64> {
        Ok(self
            .0
            .bytes(width.into())?
            .iter()
            .fold(0, |number, &byte| number << 8 | u64::from(byte)))
    }

    pub fn token(&mut self) -> Result<Token<'a>> {
        let [tag] = self.0.array()?;
        let (size, is_text) = match tag {
            0..0x80 => return Ok(Token::Number(tag.into())),
            0x80..0x90 => return Ok(Token::Map((tag & 15).into())),
            0x90..0xa0 => return Ok(Token::Array((tag & 15).into())),
            0xcc..=0xcf => return self.number(1 << (tag - 0xcc)).map(Token::Number),
            0xdc | 0xdd => return self.number(2 << (tag - 0xdc)).map(Token::Array),
            0xde | 0xdf => return self.number(2 << (tag - 0xde)).map(Token::Map),
            0xa0..0xc0 => ((tag & 31).into(), true),
            0xd9..=0xdb => (self.number(1 << (tag - 0xd9))?, true),
            0xc4..=0xc6 => (self.number(1 << (tag - 0xc4))?, false),
            0xc7..=0xc9 => (self.number(1 << (tag - 0xc7))? + 1, false),
            0xca | 0xcb => (4 << (tag - 0xca), false),
            0xd0..=0xd3 => (1 << (tag - 0xd0), false),
            0xd4..=0xd8 => ((1 << (tag - 0xd4)) + 1, false),
            0xc0..=0xc3 | 0xe0.. => (0, false),
        };
        self.0.bytes(size).map(|bytes| if is_text { Token::Text(bytes) } else { Token::Other })
    }

    /// Reads one whole value, however deep, and returns its first token.
    pub fn value(&mut self) -> Result<Token<'a>> {
        let inside = |token: &Token<'_>| match *token {
            Token::Array(count) => count,
            Token::Map(count) => 2 * count,
            _ => 0,
        };
        let first = self.token()?;
        let mut left = inside(&first);
        while left > 0 {
            left = (left - 1).saturating_add(inside(&self.token()?));
        }
        Ok(first)
    }

    /// Reads one whole value, and returns its bytes.
    pub fn encoded_value(&mut self) -> Result<&'a [u8]> {
        let start = self.0.offset();
        self.value()?;
        Ok(self.0.since(start))
    }

    /// Calls `read` with each key of a map. It must read that key's value.
    pub fn map(&mut self, mut read: impl FnMut(&mut Self, &'a [u8]) -> Result<()>) -> Result<()> {
        let Token::Map(count) = self.token()? else { bail!("damaged metadata: a map is missing") };
        (0..count).try_for_each(|_| match self.value()? {
            Token::Text(key) => read(self, key),
            _ => self.value().map(drop),
        })
    }
}

/// An array of elements that are encoded already.
pub fn array(elements: &[&[u8]]) -> Vec<u8> {
    let mut out = ByteBuf::new();
    // Writing to memory cannot fail.
    let _ = encode::write_array_len(&mut out, elements.len() as u32);
    out.as_mut_vec().extend(elements.concat());
    out.into_vec()
}

/// A map from texts to values that are encoded already.
pub fn map(entries: &BTreeMap<&[u8], Vec<u8>>) -> Vec<u8> {
    let mut out = ByteBuf::new();
    // Writing to memory cannot fail.
    let _ = encode::write_map_len(&mut out, entries.len() as u32);
    for (key, value) in entries {
        let _ = encode::write_str_len(&mut out, key.len() as u32);
        out.as_mut_vec().extend([key, &value[..]].concat());
    }
    out.into_vec()
}
