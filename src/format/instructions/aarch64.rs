//! The addresses that AArch64 code forms. An address is a page from `adrp` and an offset in a later
//! `add`, load or store. Linkers relax the pair to `adr` if the address is near.
//!
//! Nine encodings suffice, and `iced-x86` knows only x86.

/// The mask of the bits that identify an instruction, and their value, from Arm's reference manual.
struct Encoding(u32, u32);

const ADR: Encoding = Encoding(0x9f00_0000, 0x1000_0000);
const ADRP: Encoding = Encoding(0x9f00_0000, 0x9000_0000);
const B_OR_BL: Encoding = Encoding(0x7c00_0000, 0x1400_0000);
const ADD_IMMEDIATE_64: Encoding = Encoding(0xffc0_0000, 0x9100_0000);
const MOV_REGISTER_64: Encoding = Encoding(0xffe0_ffe0, 0xaa00_03e0);
/// These four are loads and stores with an unsigned offset, which is scaled by their size.
const LDR_64: Encoding = Encoding(0xffc0_0000, 0xf940_0000);
const STR_64: Encoding = Encoding(0xffc0_0000, 0xf900_0000);
const LDR_OR_STR_128: Encoding = Encoding(0xff80_0000, 0x3d80_0000);
const LDR_OR_STR: Encoding = Encoding(0x3b00_0000, 0x3900_0000);

const PAGE_BITS: u32 = 12;
const LAST_BYTE_OF_PAGE: u64 = (1 << PAGE_BITS) - 1;
const REGISTER_COUNT: usize = 32;

#[derive(Clone, Copy)]
struct Instruction {
    word: u32,
    /// The instruction's offset in the decoded bytes.
    offset: usize,
    address: u64,
}

fn decode(code: &[u8], address: u64) -> impl Iterator<Item = Instruction> + Clone {
    code.as_chunks::<4>().0.iter().enumerate().map(move |(index, &bytes)| Instruction {
        word: u32::from_le_bytes(bytes),
        offset: 4 * index,
        address: address.wrapping_add(4 * index as u64),
    })
}

impl Instruction {
    fn is(self, Encoding(mask, value): Encoding) -> bool {
        self.word & mask == value
    }

    fn field(self, lowest_bit: u32, width: u32) -> u64 {
        u64::from(self.word >> lowest_bit) & ((1 << width) - 1)
    }

    /// Returns the field `Rd`, or `Rt` of a load.
    fn destination(self) -> usize {
        self.field(0, 5) as usize
    }

    /// Returns the field `Rn`.
    fn base(self) -> usize {
        self.field(5, 5) as usize
    }

    fn distance_of_adr(self) -> u64 {
        sign_extended(self.field(5, 19) << 2 | self.field(29, 2), 21)
    }

    fn target_of_adr(self) -> u64 {
        self.address.wrapping_add(self.distance_of_adr())
    }

    fn page_of_adrp(self) -> u64 {
        (self.address & !LAST_BYTE_OF_PAGE).wrapping_add(self.distance_of_adr() << PAGE_BITS)
    }

    fn target_of_branch(self) -> u64 {
        self.address.wrapping_add(sign_extended(self.field(0, 26), 26) << 2)
    }

    /// Returns what an `add`, a load or a store adds to its base register.
    fn offset_from_base(self) -> Option<u64> {
        let immediate = self.field(10, 12);
        if self.is(ADD_IMMEDIATE_64) {
            Some(immediate)
        } else if self.is(LDR_OR_STR_128) {
            Some(immediate * 16)
        } else if self.is(LDR_OR_STR) {
            Some(immediate << self.field(30, 2))
        } else {
            None
        }
    }
}

fn sign_extended(value: u64, width: u32) -> u64 {
    ((value << (64 - width)) as i64 >> (64 - width)) as u64
}

/// See [`super::addresses`]. This decodes only the instructions that occur in registration code.
pub(super) fn addresses(code: &[u8], address: u64) -> Vec<(u64, u64)> {
    let mut found = Vec::new();
    let mut pages: [Option<u64>; REGISTER_COUNT] = [None; REGISTER_COUNT];
    for instruction in decode(code, address) {
        let offset = instruction.offset as u64;
        let writes_register = instruction.is(ADD_IMMEDIATE_64) || instruction.is(LDR_64);
        if instruction.is(ADR) {
            found.push((offset, instruction.target_of_adr()));
        } else if instruction.is(B_OR_BL) {
            found.push((offset, instruction.target_of_branch()));
        } else if (writes_register || instruction.is(STR_64))
            && let Some(page) = pages[instruction.base()]
            && let Some(rest) = instruction.offset_from_base()
        {
            found.push((offset, page.wrapping_add(rest)));
        }

        if instruction.is(ADRP) {
            pages[instruction.destination()] = Some(instruction.page_of_adrp());
        } else if writes_register || instruction.is(ADR) || instruction.is(MOV_REGISTER_64) {
            pages[instruction.destination()] = None;
        }
    }
    found
}

/// Calls `report` with the instruction's offset and the address, for every address that `code` may
/// form. No address is reported as doubtful. Edits are safe only if this misses no address.
pub fn possible_addresses(code: &[u8], address: u64, report: &mut impl FnMut(usize, u64, bool)) {
    /// How many instructions may lie between an `adrp` and the instruction that completes its
    /// address.
    const LOOK_AHEAD: usize = 64;

    let mut instructions = decode(code, address);
    while let Some(instruction) = instructions.next() {
        if instruction.is(ADR) {
            report(instruction.offset, instruction.target_of_adr(), false);
        }
        if !instruction.is(ADRP) {
            continue;
        }

        let page = instruction.page_of_adrp();
        let following = instructions.clone().take(LOOK_AHEAD);
        let mut users = following.filter(|user| user.base() == instruction.destination());
        if let Some(rest) = users.find_map(Instruction::offset_from_base) {
            report(instruction.offset, page.wrapping_add(rest), false);
        } else {
            // The `adrp` may lead to any byte of the page, so both ends of the page count.
            report(instruction.offset, page, false);
            report(instruction.offset, page.wrapping_add(LAST_BYTE_OF_PAGE), false);
        }
    }
}
