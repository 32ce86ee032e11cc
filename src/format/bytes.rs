//! Checked reading of little-endian fields, and output that is assembled without copying.

use std::borrow::Cow;
use std::io;
use std::ops::Range;

use crate::Result;
use crate::error::bail;

/// Returns the `size` bytes at `offset`, or an error that calls them `what`.
#[inline]
pub fn slice<'a>(data: &'a [u8], offset: u64, size: u64, what: &str) -> Result<&'a [u8]> {
    if let Some(end) = offset.checked_add(size)
        && end <= data.len() as u64
    {
        return Ok(&data[offset as usize..end as usize]);
    }
    bail!(
        "truncated or damaged: {what} ({size} bytes at offset {offset}) does not fit in {} bytes",
        data.len()
    )
}

#[inline]
pub fn until_nul(data: &[u8]) -> &[u8] {
    &data[..memchr::memchr(0, data).unwrap_or(data.len())]
}

/// Returns the NUL-terminated string at `offset`.
#[inline]
pub fn c_string<'a>(data: &'a [u8], offset: u64, what: &str) -> Result<&'a [u8]> {
    slice(data, offset, 1, what)?;
    Ok(until_nul(&data[offset as usize..]))
}

/// Returns the offset of `part` in `whole`, if `part` is a slice of `whole`.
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

    /// Returns the bytes that were read since the offset was `start`.
    pub fn since(&self, start: u64) -> &'a [u8] {
        &self.data[start as usize..self.offset as usize]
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
pub struct Rope<'a> {
    chunks: Vec<Cow<'a, [u8]>>,
    len: u64,
}

impl<'a> Rope<'a> {
    pub fn of(chunk: impl Into<Cow<'a, [u8]>>) -> Self {
        let mut chunks = Self::default();
        chunks.push(chunk);
        chunks
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn push(&mut self, chunk: impl Into<Cow<'a, [u8]>>) {
        let chunk = chunk.into();
        self.len += chunk.len() as u64;
        if !chunk.is_empty() {
            self.chunks.push(chunk);
        }
    }

    pub fn append(&mut self, other: Self) {
        self.len += other.len;
        self.chunks.extend(other.chunks);
    }

    /// Returns a rope with each of `parts` at its offset, and zeros between them. The offsets must
    /// be in order.
    pub fn placed(parts: Vec<(u64, Self)>) -> Self {
        let mut whole = Self::default();
        for (offset, part) in parts {
            whole.push_zeros(offset - whole.len);
            whole.append(part);
        }
        whole
    }

    pub fn push_zeros(&mut self, count: u64) {
        static ZEROS: [u8; 1 << 16] = [0; 1 << 16];
        let end = self.len + count;
        while self.len < end {
            self.push(&ZEROS[..(end - self.len).min(ZEROS.len() as u64) as usize]);
        }
    }

    /// Adds zeros up to the next multiple of `alignment`, for chunks that will begin at `start`.
    pub fn align_from(&mut self, start: u64, alignment: u64) {
        self.push_zeros((start + self.len).next_multiple_of(alignment.max(1)) - start - self.len);
    }

    /// Returns these bytes with each range replaced, or `None` if ranges overlap or pass the end.
    pub fn spliced(self, mut splices: Vec<(Range<u64>, Self)>) -> Option<Self> {
        splices.sort_by_key(|(range, _)| (range.start, range.end));
        let mut old =
            RopeReader { chunks: self.chunks.into_iter(), chunk: Cow::Borrowed(&[]), used: 0 };
        let mut new = Self::default();
        let mut position = 0;
        for (range, replacement) in splices {
            old.move_to(&mut new, range.start.checked_sub(position)?)?;
            old.skip(range.end.checked_sub(range.start)?)?;
            new.append(replacement);
            position = range.end;
        }
        old.move_to(&mut new, self.len - position)?;
        Some(new)
    }

    /// Returns the first chunk.
    pub fn start(&self) -> &[u8] {
        self.chunks.first().map_or(&[], |chunk| chunk)
    }

    pub fn chunks(&self) -> &[Cow<'a, [u8]>] {
        &self.chunks
    }

    pub fn into_chunks(self) -> Vec<Cow<'a, [u8]>> {
        self.chunks
    }

    pub fn write_to(&self, out: &mut impl io::Write) -> io::Result<()> {
        let mut slices: Vec<io::IoSlice<'_>> =
            self.chunks.iter().map(|chunk| io::IoSlice::new(chunk)).collect();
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
        self.chunks.concat()
    }
}

/// Takes a rope apart from its start. Its methods return `None` if the rope ends too early.
struct RopeReader<'a> {
    chunks: std::vec::IntoIter<Cow<'a, [u8]>>,
    chunk: Cow<'a, [u8]>,
    /// How many bytes of `chunk` have been consumed.
    used: usize,
}

impl<'a> RopeReader<'a> {
    /// Consumes up to `most` bytes of one chunk, and returns their range in that chunk.
    fn advance(&mut self, most: u64) -> Option<Range<usize>> {
        if self.used == self.chunk.len() {
            self.chunk = self.chunks.next()?;
            self.used = 0;
        }
        let start = self.used;
        self.used += most.min((self.chunk.len() - start) as u64) as usize;
        Some(start..self.used)
    }

    fn skip(&mut self, mut count: u64) -> Option<()> {
        while count > 0 {
            count -= self.advance(count)?.len() as u64;
        }
        Some(())
    }

    /// Moves `count` bytes to `new`. Bytes are copied only where an owned chunk is split.
    fn move_to(&mut self, new: &mut Rope<'a>, mut count: u64) -> Option<()> {
        while count > 0 {
            let part = self.advance(count)?;
            count -= part.len() as u64;
            match &mut self.chunk {
                Cow::Borrowed(data) => new.push(&(*data)[part]),
                Cow::Owned(data) if part.len() == data.len() => {
                    new.push(std::mem::take(data));
                    self.used = 0;
                }
                Cow::Owned(data) => new.push(data[part].to_vec()),
            }
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rope_is_spliced_like_a_vector() {
        let mut random = fastrand::Rng::with_seed(15);
        let input: Vec<u8> = (0..=u8::MAX).collect();
        for _ in 0..500 {
            let mut rope = Rope::default();
            for chunk in input.chunks(random.usize(1..100)) {
                rope.push(if random.bool() { Cow::Borrowed(chunk) } else { chunk.to_vec().into() });
            }
            let mut expected = input.clone();
            let mut splices = Vec::new();
            let mut end = input.len();
            while end > 0 && random.u8(..6) > 0 {
                end = random.usize(..=end);
                let start = random.usize(..=end);
                let new = vec![7; random.usize(..4)];
                expected.splice(start..end, new.clone());
                splices.push((start as u64..end as u64, Rope::of(new)));
                end = start;
            }
            assert_eq!(rope.spliced(splices).unwrap().to_vec(), expected);
        }

        for ranges in [[0..9, 8..10], [0..9, 250..257]] {
            let splices = ranges.map(|range| (range, Rope::default())).to_vec();
            assert!(Rope::of(&input).spliced(splices).is_none());
        }
    }
}
