//! LLVM's bitstream: nested blocks of records, packed by abbreviations that the stream itself
//! defines.
//!
//! This reader is our own, since it must not panic on any input, and reads only the records that it
//! needs.

use std::collections::HashMap;
use std::sync::Arc;

use self::abbreviation_id::*;
use crate::Result;
use crate::error::{bail, error};
use crate::format::bytes::slice;

const BLOCK_INFO: u64 = 0;
/// This record of the block info names the block id that the next abbreviations are for.
const BLOCKINFO_CODE_SETBID: u64 = 1;
/// LLVM's longest abbreviation has about twenty operands.
const MAX_ABBREVIATION_OPERANDS: u64 = 256;
const CHAR6: &[u8; 64] = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._";

/// The abbreviation ids with which the items of a block start, named as in LLVM's `BitCodeEnums.h`.
pub mod abbreviation_id {
    pub const END_BLOCK: u64 = 0;
    pub const ENTER_SUBBLOCK: u64 = 1;
    pub const DEFINE_ABBREV: u64 = 2;
    pub const UNABBREV_RECORD: u64 = 3;
    pub const FIRST_APPLICATION_ABBREV: u64 = 4;
}

/// How an abbreviation stores an operand.
pub mod encoding {
    pub const FIXED: u64 = 1;
    pub const VBR: u64 = 2;
    pub const ARRAY: u64 = 3;
    pub const CHAR6: u64 = 4;
    pub const BLOB: u64 = 5;
}

/// The widths of the stream's own fields in bits. For a VBR field, this is the width of a chunk.
pub mod width {
    /// An abbreviation id outside of any block.
    pub const TOP_LEVEL_ID: u32 = 2;
    pub const BLOCK_ID: u32 = 8;
    /// The field that gives the width of a block's abbreviation ids.
    pub const CODE_LEN: u32 = 4;
    pub const BLOCK_SIZE: u32 = 32;
    /// The code and the operands of a record that has no abbreviation.
    pub const UNABBREVIATED: u32 = 6;
    /// The length of a record, an array or a blob.
    pub const LENGTH: u32 = 6;
    pub const CHAR6: u32 = 6;

    // These are the fields of an abbreviation's definition.
    pub const OPERAND_COUNT: u32 = 5;
    pub const IS_LITERAL: u32 = 1;
    pub const LITERAL: u32 = 8;
    pub const ENCODING: u32 = 3;
    pub const ENCODING_DATA: u32 = 5;
}

pub struct Bits<'a> {
    data: &'a [u8],
    position: usize,
}

impl<'a> Bits<'a> {
    pub fn new(data: &'a [u8]) -> Self {
        Self { data, position: 0 }
    }

    fn left(&self) -> u64 {
        (self.data.len() * 8).saturating_sub(self.position) as u64
    }

    /// Reads a field of `width` bits. `width` is at most 32.
    #[inline]
    fn fixed(&mut self, width: u32) -> Result<u64> {
        let rest = self.data.get(self.position / 8..).unwrap_or_default();
        let window = match rest.first_chunk() {
            Some(&window) => u64::from_le_bytes(window),
            None => self.last_window(rest, width)?,
        };
        let value = window >> (self.position % 8) & ((1 << width) - 1);
        self.position += width as usize;
        Ok(value)
    }

    #[cold]
    fn last_window(&self, rest: &[u8], width: u32) -> Result<u64> {
        if self.left() < width.into() {
            bail!("it ends in the middle of a record");
        }
        Ok(rest.iter().rev().fold(0, |window, &byte| window << 8 | u64::from(byte)))
    }

    /// Reads a number in chunks of `width` bits. A chunk's top bit says that another chunk follows.
    #[inline]
    pub fn vbr(&mut self, width: u32) -> Result<u64> {
        let more = 1 << (width - 1);
        let mut value = 0;
        let mut shift = 0;
        while shift < 64 {
            let chunk = self.fixed(width)?;
            value |= (chunk & (more - 1)) << shift;
            if chunk < more {
                return Ok(value);
            }
            shift += width - 1;
        }
        bail!("a number is too long")
    }

    /// Reads how many operands follow. Each takes at least one bit, which bounds the memory that a
    /// damaged count can claim.
    fn count(&mut self) -> Result<u64> {
        let count = self.vbr(width::LENGTH)?;
        if count > self.left() {
            bail!("a record is longer than the file");
        }
        Ok(count)
    }

    fn align(&mut self) {
        self.position = self.position.next_multiple_of(32);
    }

    fn bytes(&mut self, size: u64) -> Result<&'a [u8]> {
        self.align();
        let bytes = slice(self.data, self.position as u64 / 8, size, "a block")?;
        self.position += bytes.len() * 8;
        self.align();
        Ok(bytes)
    }

    /// Reads what follows the id that opens a block, and steps over the block.
    fn block(&mut self) -> Result<Block<'a>> {
        let id_position = self.position;
        let id = self.vbr(width::BLOCK_ID)?;
        let width = self.vbr(width::CODE_LEN)?;
        if !(2..=32).contains(&width) {
            bail!("a block has abbreviation ids of {width} bits");
        }
        self.align();
        let words = self.fixed(width::BLOCK_SIZE)?;
        Ok(Block { id, id_position, width: width as u32, body: self.bytes(words * 4)? })
    }
}

/// A block that has not been entered. Skipping a block costs nothing.
#[derive(Clone, Copy)]
pub struct Block<'a> {
    pub id: u64,
    /// The bit offset of the block's id in the body of the parent block.
    pub id_position: usize,
    /// The width of the block's abbreviation ids.
    pub width: u32,
    pub body: &'a [u8],
}

impl<'a> Block<'a> {
    /// Returns the top-level block that `data` starts with, if one does, and its size with its
    /// header.
    pub fn top_level(data: &'a [u8]) -> Result<Option<(Self, usize)>> {
        let mut bits = Bits::new(data);
        if data.len() < 8 || bits.fixed(width::TOP_LEVEL_ID)? != ENTER_SUBBLOCK {
            return Ok(None);
        }
        Ok(Some((bits.block()?, bits.position / 8)))
    }

    pub fn enter(self, info: &BlockInfo) -> Cursor<'a> {
        let abbreviations = info.0.get(&self.id).cloned().unwrap_or_default();
        Cursor {
            bits: Bits::new(self.body),
            width: self.width,
            abbreviations,
            is_block_info: false,
            operands: Vec::new(),
            blob: &[],
        }
    }
}

#[derive(Clone, Copy)]
enum Operand {
    Literal(u64),
    Fixed(u32),
    Vbr(u32),
    Char6,
    Array,
    Blob,
}

type Abbreviation = Arc<[Operand]>;

/// The abbreviations that all blocks of an id start with.
#[derive(Default)]
pub struct BlockInfo(HashMap<u64, Vec<Abbreviation>>);

impl BlockInfo {
    /// Adds the abbreviations of `block` if it is a BLOCKINFO block, and ignores any other.
    pub fn absorb(&mut self, block: Block<'_>) -> Result<()> {
        if block.id != BLOCK_INFO {
            return Ok(());
        }
        let mut cursor = Cursor { is_block_info: true, ..block.enter(&Self::default()) };
        let mut subject = None;
        loop {
            let record = cursor.next_record()?;
            if let Some(id) = subject {
                self.0.entry(id).or_default().append(&mut cursor.abbreviations);
            }
            match record {
                Some(BLOCKINFO_CODE_SETBID) => subject = cursor.operands.first().copied(),
                Some(_) => {}
                None => return Ok(()),
            }
        }
    }
}

pub enum StreamItem<'a> {
    Block(Block<'a>),
    /// A record's code. The operands are in the cursor.
    Record(u64),
}

pub struct Cursor<'a> {
    bits: Bits<'a>,
    width: u32,
    abbreviations: Vec<Abbreviation>,
    /// The cursor reads a BLOCKINFO block, whose abbreviations are for other blocks and not for its
    /// own records.
    is_block_info: bool,
    pub operands: Vec<u64>,
    pub blob: &'a [u8],
}

impl<'a> Cursor<'a> {
    pub fn next_item(&mut self) -> Result<Option<StreamItem<'a>>> {
        self.operands.clear();
        self.blob = &[];
        loop {
            match self.bits.fixed(self.width)? {
                END_BLOCK => return Ok(None),
                ENTER_SUBBLOCK => return Ok(Some(StreamItem::Block(self.bits.block()?))),
                DEFINE_ABBREV => self.define_abbreviation()?,
                UNABBREV_RECORD => {
                    let code = self.bits.vbr(width::UNABBREVIATED)?;
                    for _ in 0..self.bits.count()? {
                        self.operands.push(self.bits.vbr(width::UNABBREVIATED)?);
                    }
                    return Ok(Some(StreamItem::Record(code)));
                }
                id => {
                    return self.abbreviated_record(id).map(|code| Some(StreamItem::Record(code)));
                }
            }
        }
    }

    /// Returns the code of the next record, skipping nested blocks.
    pub fn next_record(&mut self) -> Result<Option<u64>> {
        loop {
            match self.next_item()? {
                Some(StreamItem::Block(_)) => {}
                Some(StreamItem::Record(code)) => return Ok(Some(code)),
                None => return Ok(None),
            }
        }
    }

    pub fn operand(&self, index: usize) -> Result<u64> {
        self.operands.get(index).copied().ok_or_else(|| error!("a record is too short"))
    }

    pub fn operand_or_zero(&self, index: usize) -> u64 {
        self.operands.get(index).copied().unwrap_or(0)
    }

    /// Returns the operands as one byte each.
    pub fn text(&self) -> Vec<u8> {
        self.operands.iter().map(|&byte| byte as u8).collect()
    }

    fn define_abbreviation(&mut self) -> Result<()> {
        let count = self.bits.vbr(width::OPERAND_COUNT)?;
        if !(1..=MAX_ABBREVIATION_OPERANDS).contains(&count) {
            bail!("an abbreviation has {count} operands");
        }
        let mut operands = Vec::new();
        for _ in 0..count {
            if self.bits.fixed(width::IS_LITERAL)? == 1 {
                operands.push(Operand::Literal(self.bits.vbr(width::LITERAL)?));
                continue;
            }
            operands.push(match self.bits.fixed(width::ENCODING)? {
                kind @ (encoding::FIXED | encoding::VBR) => {
                    match (kind, self.bits.vbr(width::ENCODING_DATA)?) {
                        (_, 0) => Operand::Literal(0),
                        (encoding::FIXED, width @ 1..=32) => Operand::Fixed(width as u32),
                        (encoding::VBR, width @ 2..=32) => Operand::Vbr(width as u32),
                        (_, width) => bail!("an abbreviation has a field of {width} bits"),
                    }
                }
                encoding::ARRAY => Operand::Array,
                encoding::CHAR6 => Operand::Char6,
                encoding::BLOB => Operand::Blob,
                encoding => bail!("an abbreviation has the unknown encoding {encoding}"),
            });
        }
        self.abbreviations.push(operands.into());
        Ok(())
    }

    fn abbreviated_record(&mut self, id: u64) -> Result<u64> {
        let mut fields = match self.abbreviations.get((id - FIRST_APPLICATION_ABBREV) as usize) {
            Some(abbreviation) if !self.is_block_info => abbreviation.iter(),
            _ => bail!("a record uses the undefined abbreviation {id}"),
        };
        let code = scalar(&mut self.bits, fields.next())?;
        while let Some(field) = fields.next() {
            match field {
                Operand::Array => {
                    let element =
                        fields.next().filter(|element| !matches!(element, Operand::Literal(_)));
                    for _ in 0..self.bits.count()? {
                        self.operands.push(scalar(&mut self.bits, element)?);
                    }
                }
                Operand::Blob => {
                    let size = self.bits.vbr(width::LENGTH)?;
                    self.blob = self.bits.bytes(size)?;
                }
                _ => self.operands.push(scalar(&mut self.bits, Some(field))?),
            }
        }
        Ok(code)
    }
}

#[inline]
fn scalar(bits: &mut Bits<'_>, operand: Option<&Operand>) -> Result<u64> {
    match operand {
        Some(&Operand::Literal(value)) => Ok(value),
        Some(&Operand::Fixed(width)) => bits.fixed(width),
        Some(&Operand::Vbr(width)) => bits.vbr(width),
        Some(Operand::Char6) => Ok(CHAR6[bits.fixed(width::CHAR6)? as usize].into()),
        _ => bail!("an abbreviation is malformed"),
    }
}
