//! Checked reading of little-endian fields, and output that is assembled without copying.

use std::borrow::Cow;
use std::io;

use crate::Result;
use crate::error::error;

/// The `size` bytes at `offset`, or an error that calls them `what`.
pub fn slice<'a>(data: &'a [u8], offset: u64, size: u64, what: &str) -> Result<&'a [u8]> {
    let range = || Some(usize::try_from(offset).ok()?..usize::try_from(offset.checked_add(size)?).ok()?);
    range().and_then(|range| data.get(range)).ok_or_else(|| {
        error!("truncated or damaged: {what} ({size} bytes at offset {offset}) does not fit in {} bytes", data.len())
    })
}

pub fn until_nul(data: &[u8]) -> &[u8] {
    &data[..memchr::memchr(0, data).unwrap_or(data.len())]
}

/// The NUL-terminated string at `offset`.
pub fn c_string<'a>(data: &'a [u8], offset: u64, what: &str) -> Result<&'a [u8]> {
    slice(data, offset, 1, what)?;
    Ok(until_nul(&data[offset as usize..]))
}

/// Where `part` starts in `whole`, if it is a slice of it.
pub fn offset_in(whole: &[u8], part: &[u8]) -> Option<usize> {
    let offset = part.as_ptr().addr().checked_sub(whole.as_ptr().addr())?;
    (offset + part.len() <= whole.len()).then_some(offset)
}

/// Reads the consecutive fields of the structure called `what`.
pub struct Fields<'a> {
    data: &'a [u8],
    offset: u64,
    what: &'static str,
}

impl<'a> Fields<'a> {
    pub fn at(data: &'a [u8], offset: u64, what: &'static str) -> Self {
        Self { data, offset, what }
    }

    pub fn offset(&self) -> u64 {
        self.offset
    }

    pub fn bytes(&mut self, size: u64) -> Result<&'a [u8]> {
        let bytes = slice(self.data, self.offset, size, self.what)?;
        self.offset += size;
        Ok(bytes)
    }

    pub fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut array = [0; N];
        array.copy_from_slice(self.bytes(N as u64)?);
        Ok(array)
    }

    pub fn u16(&mut self) -> Result<u16> {
        self.array().map(u16::from_le_bytes)
    }

    pub fn u32(&mut self) -> Result<u32> {
        self.array().map(u32::from_le_bytes)
    }

    pub fn u64(&mut self) -> Result<u64> {
        self.array().map(u64::from_le_bytes)
    }
}

/// A file to be written, most of which is still the bytes of a mapped input.
#[derive(Clone, Default, PartialEq)]
pub struct Pieces<'a> {
    pieces: Vec<Cow<'a, [u8]>>,
    len: u64,
}

impl<'a> Pieces<'a> {
    pub fn of(piece: impl Into<Cow<'a, [u8]>>) -> Self {
        let mut pieces = Self::default();
        pieces.push(piece);
        pieces
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn push(&mut self, piece: impl Into<Cow<'a, [u8]>>) {
        let piece = piece.into();
        self.len += piece.len() as u64;
        if !piece.is_empty() {
            self.pieces.push(piece);
        }
    }

    pub fn append(&mut self, other: Self) {
        self.len += other.len;
        self.pieces.extend(other.pieces);
    }

    /// Adds zeros up to the next multiple of `alignment`, for pieces that will begin at `start`.
    pub fn align_from(&mut self, start: u64, alignment: u64) {
        static ZEROS: [u8; 4096] = [0; 4096];
        let end = (start + self.len).next_multiple_of(alignment.max(1)) - start;
        while self.len < end {
            self.push(&ZEROS[..(end - self.len).min(ZEROS.len() as u64) as usize]);
        }
    }

    pub fn write_to(&self, out: &mut impl io::Write) -> io::Result<()> {
        let mut slices: Vec<io::IoSlice<'_>> = self.pieces.iter().map(|piece| io::IoSlice::new(piece)).collect();
        let mut left = &mut slices[..];
        while !left.is_empty() {
            match out.write_vectored(left) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(written) => io::IoSlice::advance_slices(&mut left, written),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    pub fn to_vec(&self) -> Vec<u8> {
        self.pieces.concat()
    }
}
