//! The MessagePack of AMD's code objects and kpack archives, as a stream of `rmp`'s tokens. No tree
//! is built, so that deep nesting costs no stack and a value can be copied as its bytes.

use std::collections::BTreeMap;

use rmp::Marker;
use rmp::encode::{self, ByteBuf};

use super::bytes::Fields;
use crate::Result;
use crate::error::bail;

/// One token. The elements of an array, and the keys and values of a map, follow it.
#[derive(Debug, PartialEq, Eq)]
pub enum Token<'a> {
    Boolean(bool),
    Number(u64),
    Text(&'a [u8]),
    Array(u64),
    Map(u64),
    Other,
}

pub struct TokenReader<'a>(Fields<'a>);

impl<'a> TokenReader<'a> {
    pub fn new(data: &'a [u8]) -> Self {
        Self(Fields::at(data, 0, "the metadata"))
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
        let marker = Marker::from_u8(tag);
        let number = self.number(width_of_number(marker))?;
        Ok(match marker {
            Marker::True | Marker::False => Token::Boolean(marker == Marker::True),
            Marker::FixPos(number) => Token::Number(number.into()),
            Marker::U8 | Marker::U16 | Marker::U32 | Marker::U64 => Token::Number(number),
            Marker::FixArray(count) => Token::Array(count.into()),
            Marker::Array16 | Marker::Array32 => Token::Array(number),
            Marker::FixMap(count) => Token::Map(count.into()),
            Marker::Map16 | Marker::Map32 => Token::Map(number),
            Marker::FixStr(length) => Token::Text(self.0.bytes(length.into())?),
            Marker::Str8 | Marker::Str16 | Marker::Str32 => Token::Text(self.0.bytes(number)?),
            _ => {
                self.0.bytes(size_of_payload(marker, number))?;
                Token::Other
            }
        })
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

    pub fn text(&mut self) -> Result<&'a [u8]> {
        let Token::Text(text) = self.token()? else { bail!("damaged metadata: a text is missing") };
        Ok(text)
    }

    pub fn unsigned(&mut self) -> Result<u64> {
        let Token::Number(number) = self.token()? else {
            bail!("damaged metadata: a number is missing")
        };
        Ok(number)
    }

    /// Reads an array, calling `read` for each element.
    pub fn list<T>(&mut self, mut read: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let Token::Array(count) = self.token()? else {
            bail!("damaged metadata: a list is missing")
        };
        (0..count).map(|_| read(self)).collect()
    }

    /// Calls `read` with each key of a map. `read` must consume that key's value.
    pub fn map(&mut self, mut read: impl FnMut(&mut Self, &'a [u8]) -> Result<()>) -> Result<()> {
        let Token::Map(count) = self.token()? else { bail!("damaged metadata: a map is missing") };
        (0..count).try_for_each(|_| match self.value()? {
            Token::Text(key) => read(self, key),
            _ => self.value().map(drop),
        })
    }
}

/// Returns how many bytes after `marker` hold a value, a length or a count.
fn width_of_number(marker: Marker) -> u8 {
    use Marker::*;
    match marker {
        U8 | I8 | Str8 | Bin8 | Ext8 => 1,
        U16 | I16 | Str16 | Bin16 | Ext16 | Array16 | Map16 => 2,
        U32 | I32 | F32 | Str32 | Bin32 | Ext32 | Array32 | Map32 => 4,
        U64 | I64 | F64 => 8,
        _ => 0,
    }
}

/// Returns how many bytes follow the `number` of a token that is passed over.
fn size_of_payload(marker: Marker, number: u64) -> u64 {
    const EXTENSION_TYPE_SIZE: u64 = 1;
    use Marker::*;
    match marker {
        Bin8 | Bin16 | Bin32 => number,
        Ext8 | Ext16 | Ext32 => EXTENSION_TYPE_SIZE + number,
        FixExt1 => EXTENSION_TYPE_SIZE + 1,
        FixExt2 => EXTENSION_TYPE_SIZE + 2,
        FixExt4 => EXTENSION_TYPE_SIZE + 4,
        FixExt8 => EXTENSION_TYPE_SIZE + 8,
        FixExt16 => EXTENSION_TYPE_SIZE + 16,
        _ => 0,
    }
}

pub fn number(number: u64) -> Vec<u8> {
    let mut out = Vec::new();
    // Writing to a vector cannot fail.
    let _ = encode::write_uint(&mut out, number);
    out
}

pub fn boolean(is_true: bool) -> Vec<u8> {
    vec![if is_true { Marker::True } else { Marker::False }.to_u8()]
}

pub fn text(text: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    // Writing to a vector cannot fail.
    let _ = rmp::encode::write_str_len(&mut out, text.len() as u32);
    out.extend(text);
    out
}

/// Encodes an array of elements that are encoded already.
pub fn array(elements: &[&[u8]]) -> Vec<u8> {
    let mut out = ByteBuf::new();
    // Writing to memory cannot fail.
    let _ = encode::write_array_len(&mut out, elements.len() as u32);
    out.as_mut_vec().extend(elements.concat());
    out.into_vec()
}

/// Encodes a map from strings to values that are encoded already.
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
