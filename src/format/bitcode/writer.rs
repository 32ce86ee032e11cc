//! Writes LLVM's bitstream. A block's body starts and ends on a 32-bit boundary, so a block that
//! was read can be written again without decoding or copying it.

use super::stream::{Block, abbreviation_id, encoding, width};
use crate::format::bytes::{Rope, offset_in};

/// The width of abbreviation ids in the blocks written here, which define at most one abbreviation.
const BLOCK_WIDTH: u32 = 3;

pub struct BitWriter<'a> {
    /// The output that precedes `bytes`.
    earlier: Rope<'a>,
    bytes: Vec<u8>,
    /// The bits that do not fill a 32-bit word yet, and how many there are.
    partial_word: u64,
    partial_bits: u32,
    id_width: u32,
}

impl<'a> BitWriter<'a> {
    pub fn file(magic: &'static [u8]) -> Self {
        Self { earlier: Rope::of(magic), id_width: width::TOP_LEVEL_ID, ..Self::block_body() }
    }

    /// Starts the body of a new block, for [`Self::new_block`].
    pub fn block_body() -> Self {
        Self {
            earlier: Rope::default(),
            bytes: Vec::new(),
            partial_word: 0,
            partial_bits: 0,
            id_width: BLOCK_WIDTH,
        }
    }

    /// Starts a new body for `block`, whose header stays.
    pub fn replacing(block: Block<'_>) -> Self {
        Self { id_width: block.width, ..Self::block_body() }
    }

    /// Writes `value` as a field of `width` bits. `width` is at most 32.
    fn fixed(&mut self, value: u64, width: u32) {
        self.partial_word |= value << self.partial_bits;
        self.partial_bits += width;
        if self.partial_bits >= 32 {
            self.bytes.extend((self.partial_word as u32).to_le_bytes());
            self.partial_word >>= 32;
            self.partial_bits -= 32;
        }
    }

    pub fn vbr(&mut self, mut value: u64, width: u32) {
        let more = 1 << (width - 1);
        while value >= more {
            self.fixed(value & (more - 1) | more, width);
            value >>= width - 1;
        }
        self.fixed(value, width);
    }

    fn align(&mut self) {
        self.fixed(0, (32 - self.partial_bits) % 32);
    }

    /// Adds whole words at the next 32-bit boundary.
    fn append(&mut self, words: Rope<'a>) {
        self.align();
        self.earlier.push(std::mem::take(&mut self.bytes));
        self.earlier.append(words);
    }

    pub fn record(&mut self, code: u64, operands: &[u64]) {
        self.fixed(abbreviation_id::UNABBREV_RECORD, self.id_width);
        self.vbr(code, width::UNABBREVIATED);
        self.vbr(operands.len() as u64, width::LENGTH);
        for &operand in operands {
            self.vbr(operand, width::UNABBREVIATED);
        }
    }

    /// Writes a record with a blob, and defines the abbreviation that a blob needs. Call this at
    /// most once for each block.
    pub fn blob(&mut self, code: u64, numbers: &[u64], mut blob: Vec<u8>) {
        const IS_LITERAL: u64 = 1;
        const IS_ENCODED: u64 = 0;

        self.fixed(abbreviation_id::DEFINE_ABBREV, self.id_width);
        self.vbr(numbers.len() as u64 + 2, width::OPERAND_COUNT);
        for &literal in [code].iter().chain(numbers) {
            self.fixed(IS_LITERAL, width::IS_LITERAL);
            self.vbr(literal, width::LITERAL);
        }
        self.fixed(IS_ENCODED, width::IS_LITERAL);
        self.fixed(encoding::BLOB, width::ENCODING);

        self.fixed(abbreviation_id::FIRST_APPLICATION_ABBREV, self.id_width);
        self.vbr(blob.len() as u64, width::LENGTH);
        blob.resize(blob.len().next_multiple_of(4), 0);
        self.append(Rope::of(blob));
    }

    pub fn copy_block(&mut self, block: Block<'a>) {
        self.block(block.id, block.width, Rope::of(block.body));
    }

    pub fn new_block(&mut self, id: u64, body: Self) {
        self.block(id, body.id_width, body.end_block());
    }

    /// Copies `outer`, with new bodies for some blocks directly inside it. Each body must come from
    /// [`Self::replacing`].
    pub fn copy_block_with(&mut self, outer: Block<'a>, mut replaced: Vec<(Block<'a>, Self)>) {
        const SIZE_FIELD: usize = width::BLOCK_SIZE as usize / 8;
        replaced.sort_by_key(|(inner, _)| inner.body.as_ptr());
        let mut spliced = Rope::default();
        let mut copied = 0;
        for (inner, body) in replaced {
            let start = offset_in(outer.body, inner.body).unwrap_or(copied + SIZE_FIELD);
            let body = body.end_block();
            spliced.push(&outer.body[copied..start - SIZE_FIELD]);
            spliced.push(((body.len() / 4) as u32).to_le_bytes().to_vec());
            spliced.append(body);
            copied = start + inner.body.len();
        }
        spliced.push(&outer.body[copied..]);
        self.block(outer.id, outer.width, spliced);
    }

    fn end_block(mut self) -> Rope<'a> {
        self.fixed(abbreviation_id::END_BLOCK, self.id_width);
        self.finish()
    }

    fn block(&mut self, id: u64, id_width: u32, body: Rope<'a>) {
        self.fixed(abbreviation_id::ENTER_SUBBLOCK, self.id_width);
        self.vbr(id, width::BLOCK_ID);
        self.vbr(id_width.into(), width::CODE_LEN);
        self.align();
        self.fixed(body.len() / 4, width::BLOCK_SIZE);
        self.append(body);
    }

    pub fn finish(mut self) -> Rope<'a> {
        self.append(Rope::default());
        self.earlier
    }
}

#[cfg(test)]
mod tests {
    use super::super::stream::BlockInfo;
    use super::*;

    #[test]
    fn the_reader_finds_the_records_and_the_blob_that_were_written() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let mut records = Vec::new();
            for _ in 0..random.usize(..6) {
                let operands = (0..random.usize(..40)).map(|_| random.u64(..) >> random.u32(..64));
                records.push((records.len() as u64 * 19, Vec::from_iter(operands)));
            }
            let blob = Vec::from_iter((0..random.usize(..70)).map(|_| random.u8(..)));

            let mut file = BitWriter::file(b"");
            let mut body = BitWriter::block_body();
            for (code, operands) in &records {
                body.record(*code, operands);
            }
            body.blob(1, &[7], blob.clone());
            file.new_block(300, body);
            let bytes = file.finish().to_vec();

            let (block, size) = Block::top_level(&bytes).unwrap().unwrap();
            assert_eq!((block.id, size), (300, bytes.len()));
            let mut cursor = block.enter(&BlockInfo::default());
            for (code, operands) in &records {
                assert_eq!(cursor.next_record().unwrap(), Some(*code));
                assert_eq!(&cursor.operands, operands);
            }
            assert_eq!((cursor.next_record().unwrap(), cursor.blob), (Some(1), &blob[..]));
            assert_eq!(cursor.operands, [7]);
            assert_eq!(cursor.next_record().unwrap(), None);
        }
    }
}
