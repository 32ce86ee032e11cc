//! Assembles the bytes after an ELF header from as few and as long runs of the input as possible.
//!
//! An edited archive waits in memory until it is written. Borrowing whatever the input has already
//! keeps memory use small, and long runs make the write as fast as a copy.

use std::borrow::Cow;
use std::ops::Range;

use crate::format::bytes::{Rope, offset_in};

/// Rebuilt tables are compared with the old ones in blocks of this size.
const BLOCK: usize = 512;

pub struct ElfBody<'a> {
    input: &'a [u8],
    start: u64,
    done: Rope<'a>,
    /// The bytes of the input that come after `done`, and that may yet grow.
    run: Range<usize>,
}

impl<'a> ElfBody<'a> {
    pub fn new(input: &'a [u8], start: u64) -> Self {
        Self { input, start, done: Rope::default(), run: 0..0 }
    }

    /// Returns the file offset of the next byte.
    pub fn offset(&self) -> u64 {
        self.start + self.done.len() + self.run.len() as u64
    }

    pub fn align(&mut self, alignment: u64) {
        let padding = (self.offset().next_multiple_of(alignment.max(1)) - self.offset()) as usize;
        match self.input[self.run.end..].get(..padding) {
            Some(next) if next.iter().all(|&byte| byte == 0) => self.run.end += padding,
            _ => {
                self.end_run();
                self.done.align_from(self.start, alignment);
            }
        }
    }

    /// Adds `data`, which takes the place of what the input has at `old_offset`.
    pub fn push(&mut self, data: Cow<'a, [u8]>, old_offset: u64) {
        if let Some(start) = offset_in(self.input, &data) {
            return self.borrow(start..start + data.len());
        }

        let old_start = old_offset.min(self.input.len() as u64) as usize;
        let input = self.input;
        let blocks = data.chunks(BLOCK).zip((old_start..).step_by(BLOCK));
        let is_old: Vec<bool> =
            blocks.map(|(block, at)| input.get(at..at + block.len()) == Some(block)).collect();
        if !is_old.contains(&true) {
            self.end_run();
            return self.done.push(data);
        }

        let mut at = 0;
        for alike in is_old.chunk_by(bool::eq) {
            let end = data.len().min(at + alike.len() * BLOCK);
            if alike[0] {
                self.borrow(old_start + at..old_start + end);
            } else {
                self.end_run();
                self.done.push(data[at..end].to_vec());
            }
            at = end;
        }
    }

    /// Adds `contents` without comparing them with what the input has in their place.
    pub fn append(&mut self, contents: Rope<'a>) {
        for chunk in contents.into_chunks() {
            self.push(chunk, u64::MAX);
        }
    }

    fn borrow(&mut self, range: Range<usize>) {
        if range.start == self.run.end {
            self.run.end = range.end;
        } else if !range.is_empty() {
            self.end_run();
            self.run = range;
        }
    }

    fn end_run(&mut self) {
        self.done.push(&self.input[self.run.clone()]);
        self.run.start = self.run.end;
    }

    pub fn finish(mut self) -> Rope<'a> {
        self.end_run();
        self.done
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn borrowing_never_changes_the_bytes() {
        let mut random = fastrand::Rng::with_seed(9);
        let input: Vec<u8> = (0..6000).map(|_| random.u8(..3) / 2).collect();
        for _ in 0..300 {
            let mut body = ElfBody::new(&input, 3);
            let mut expected = vec![0; 3];
            let mut start = 0;
            for _ in 0..8 {
                start = if random.bool() { start } else { random.usize(..input.len()) };
                let mut data =
                    Cow::Borrowed(&input[start..input.len().min(start + random.usize(..2000))]);
                let old_offset = start as u64;
                start += data.len();
                if random.bool() {
                    let at = random.usize(..=data.len());
                    data.to_mut().insert(at, 7);
                }
                expected.extend(&*data);
                body.push(data, old_offset);
                let alignment = 1 << random.usize(..4);
                expected.resize(expected.len().next_multiple_of(alignment), 0);
                body.align(alignment as u64);
                assert_eq!(body.offset(), expected.len() as u64);
            }
            assert_eq!(body.finish().to_vec(), expected[3..]);
        }
    }
}
