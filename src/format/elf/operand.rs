//! The addresses that a linked file uses with no relocation left to tell: operands of
//! instructions, and plain numbers in a file that is loaded at a fixed address.

use super::pointer::Spot;
use super::{Elf, Section, abi};

/// A number that the file may use as an address.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Mention {
    pub at: Spot,
    pub address: u64,
    /// It looks like something else, such as text, and counts only if it hits the very start of
    /// something.
    pub is_doubtful: bool,
}

impl Elf<'_> {
    /// Whether [`Self::mentions`] knows this machine's instructions.
    pub fn has_readable_code(&self) -> bool {
        self.is_64 && matches!(self.header.e_machine, abi::EM_X86_64 | abi::EM_AARCH64)
    }

    /// The mentions of `wanted` addresses in the loaded sections that are not `opaque`.
    pub fn mentions(
        &self,
        opaque: impl Fn(&Section<'_>) -> bool,
        wanted: impl Fn(u64) -> bool,
    ) -> Vec<Mention> {
        let is_fixed = self.header.e_type == abi::ET_EXEC;
        let table = [&b".got.plt"[..], b".got"].iter().find_map(|name| self.section_named(name));
        let bases =
            Bases { is_fixed, table: table.map(|table| self.sections[table].header.sh_addr) };
        let mut found = Vec::new();
        for (index, section) in self.sections.iter().enumerate() {
            if !section.has_flag(abi::SHF_ALLOC)
                || section.header.sh_type != abi::SHT_PROGBITS
                || opaque(section)
            {
                continue;
            }
            let mut report = |offset: usize, address, is_doubtful| {
                if wanted(address) {
                    found.push(Mention {
                        at: Spot { section: index, offset: offset as u64 },
                        address,
                        is_doubtful,
                    });
                }
            };
            let start = section.header.sh_addr;
            if section.has_flag(abi::SHF_EXECINSTR) {
                match self.header.e_machine {
                    abi::EM_X86_64 => x86_operands(&section.data, start, bases, &mut report),
                    abi::EM_AARCH64 => aarch64_operands(&section.data, start, &mut report),
                    _ => {}
                }
            } else if is_fixed && !describes_code(section) {
                let size = self.word_size();
                let offsets = (start.wrapping_neg() % size..).step_by(size as usize);
                for (offset, word) in offsets
                    .map_while(|offset| Some((offset, self.word(Spot { section: index, offset })?)))
                {
                    let is_text = || {
                        word.to_le_bytes()
                            .iter()
                            .all(|byte| matches!(byte, 0 | b'\n' | b' '..=b'~'))
                    };
                    report(offset as usize, word, !section.has_flag(abi::SHF_WRITE) && is_text());
                }
            }
        }
        found
    }
}

fn describes_code(section: &Section<'_>) -> bool {
    section.name.starts_with(b".eh_frame") || *section.name == *b".gcc_except_table"
}

/// What the immediate operands of x86 may count from.
#[derive(Clone, Copy)]
struct Bases {
    is_fixed: bool,
    /// The global offset table, for the medium and large code models.
    table: Option<u64>,
}

fn x86_operands(code: &[u8], start: u64, bases: Bases, report: &mut impl FnMut(usize, u64, bool)) {
    const LEA: u8 = 0x8d;
    let number =
        |at: usize| code.get(at..)?.first_chunk().map(|&bytes| i32::from_le_bytes(bytes) as u64);
    let relative =
        |end: usize, displacement: u64| start.wrapping_add(end as u64).wrapping_add(displacement);
    let mut at = 0;
    while let Some(instruction) = X86::decode(&code[at..]) {
        let (end, field) = (at + instruction.size, number(at + instruction.field).unwrap_or(0));
        match instruction.operand {
            Operand::Relative => report(at, relative(end, field), false),
            // Sizes and masks are round numbers.
            Operand::Absolute if bases.is_fixed => {
                report(at, field, matches!(field as u16, 0 | u16::MAX))
            }
            Operand::Wide => {
                let wide = code[..end].last_chunk().map_or(0, |&bytes| u64::from_le_bytes(bytes));
                for base in bases.table.into_iter().chain(bases.is_fixed.then_some(0)) {
                    report(at, base.wrapping_add(wide), matches!(wide as u16, 0 | u16::MAX));
                }
            }
            _ => {}
        }
        at = end;
    }
    // Data between functions throws the decoder off for an instruction or two.
    for at in memchr::memchr_iter(LEA, code)
        .filter(|at| code.get(at + 1).is_some_and(|modrm| modrm & 0xc7 == 5))
    {
        number(at + 2)
            .into_iter()
            .for_each(|displacement| report(at, relative(at + 6, displacement), true));
    }
    for at in (0..code.len()).take_while(|_| bases.is_fixed) {
        number(at).into_iter().for_each(|address| report(at, address, true));
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Operand {
    None,
    /// 32 bits that count from the next instruction.
    Relative,
    /// 32 bits that are moved or used as an address.
    Absolute,
    /// The instruction's last 64 bits.
    Wide,
}

/// As much of an x86-64 instruction as shows its length and its address operand.
struct X86 {
    size: usize,
    operand: Operand,
    /// Where a 32-bit operand starts.
    field: usize,
}

impl X86 {
    const LONGEST: usize = 15;

    fn decode(code: &[u8]) -> Option<Self> {
        let is_prefix = |byte: &&u8| matches!(byte, 0x26 | 0x2e | 0x36 | 0x3e | 0x40..=0x4f | 0x64..=0x67 | 0xf0 | 0xf2 | 0xf3);
        let prefixes = &code[..code.iter().take(Self::LONGEST).take_while(is_prefix).count()];
        let is_wide = prefixes.last().is_some_and(|rex| rex & 0xf8 == 0x48);
        let word = if !is_wide && prefixes.contains(&0x66) { 2 } else { 4 };
        let (map, escape) = match code[prefixes.len()..] {
            [0x0f, 0x38, ..] => (2, 2),
            [0x0f, 0x3a, ..] => (3, 2),
            [0x0f, ..] => (1, 1),
            [0xc5, ..] => (1, 2),
            [0xc4, vex, ..] => (vex & 0x1f, 3),
            [0x62, evex, ..] => (evex & 7, 4),
            _ => (0, 0),
        };
        let mut at = prefixes.len() + escape;
        let opcode = *code.get(at)?;
        at += 1;
        let is_test = code.get(at).is_some_and(|modrm| modrm & 0x30 == 0);
        let (has_modrm, immediate) = match (map, opcode) {
            (0, 0..0x40) => (opcode & 7 < 4, [0, 0, 0, 0, 1, word, 0, 0][usize::from(opcode & 7)]),
            (0, 0x69 | 0x81 | 0xc7) => (true, word),
            (0, 0x6b | 0x80 | 0x83 | 0xc0 | 0xc1 | 0xc6) => (true, 1),
            (0, 0xf6) if is_test => (true, 1),
            (0, 0xf7) if is_test => (true, word),
            (0, 0x63 | 0x84..=0x8f | 0xd0..=0xd3 | 0xd8..=0xdf | 0xf6 | 0xf7 | 0xfe | 0xff) => {
                (true, 0)
            }
            (0, 0x6a | 0x70..=0x7f | 0xa8 | 0xb0..=0xb7 | 0xcd | 0xe0..=0xe7 | 0xeb) => (false, 1),
            (0, 0xc2 | 0xca) => (false, 2),
            (0, 0xc8) => (false, 3),
            (0, 0xe8 | 0xe9) | (1, 0x80..=0x8f) => (false, 4),
            (0, 0xb8..=0xbf) if is_wide => (false, 8),
            (0, 0xa0..=0xa3) => (false, 8),
            (0, 0x68 | 0xa9 | 0xb8..=0xbf) => (false, word),
            (0, _)
            | (
                1,
                5..=9 | 0x0b | 0x0e | 0x30..=0x37 | 0x77 | 0xa0..=0xa2 | 0xa8..=0xaa | 0xc8..=0xcf,
            ) => (false, 0),
            (1, 0x70..=0x73 | 0xa4 | 0xac | 0xba | 0xc2 | 0xc4..=0xc6) | (3, _) => (true, 1),
            _ => (true, 0),
        };
        let (mut operand, mut field) = (Operand::None, 0);
        if has_modrm {
            let modrm = *code.get(at)?;
            let (mode, has_index) = (modrm >> 6, modrm < 0xc0 && modrm & 7 == 4);
            let base = if has_index { *code.get(at + 1)? } else { modrm } & 7;
            at += 1 + usize::from(has_index);
            if mode == 2 || (mode == 0 && base == 5) {
                (operand, field) =
                    (if modrm & 0xc7 == 5 { Operand::Relative } else { Operand::Absolute }, at);
                at += 4;
            }
            at += usize::from(mode == 1);
        }
        match (operand, immediate) {
            (Operand::None, 4) if map == 0 && matches!(opcode, 0x68 | 0xb8..=0xbf | 0xc7) => {
                (operand, field) = (Operand::Absolute, at)
            }
            (_, 8) => operand = Operand::Wide,
            _ => {}
        }
        Some(Self { size: at + immediate, operand, field })
            .filter(|instruction| instruction.size <= code.len())
    }
}

/// `adr` gives an address. `adrp` gives a page, which a later `add` or load completes.
fn aarch64_operands(code: &[u8], start: u64, report: &mut impl FnMut(usize, u64, bool)) {
    const LOOK_AHEAD: usize = 64;
    let words = code.as_chunks().0;
    for (index, word) in words.iter().map(|&word| u32::from_le_bytes(word)).enumerate() {
        if word & 0x1f00_0000 != 0x1000_0000 {
            continue;
        }
        let distance =
            i64::from(((word >> 5 & 0x7_ffff) << 13 | (word >> 29 & 3) << 11) as i32 >> 11) as u64;
        let here = start.wrapping_add(4 * index as u64);
        if word >> 31 == 0 {
            report(4 * index, here.wrapping_add(distance), false);
            continue;
        }
        let page = (here & !0xfff).wrapping_add(distance << 12);
        let low_bits = |user: u32| {
            let low = u64::from(user >> 10 & 0xfff);
            match user {
                _ if user >> 5 & 31 != word & 31 => None,
                _ if user & 0xffc0_0000 == 0x9100_0000 => Some(low),
                _ if user & 0xff80_0000 == 0x3d80_0000 => Some(low << 4),
                _ if user & 0x3b00_0000 == 0x3900_0000 => Some(low << (user >> 30)),
                _ => None,
            }
        };
        match words[index + 1..]
            .iter()
            .take(LOOK_AHEAD)
            .find_map(|&user| low_bits(u32::from_le_bytes(user)))
        {
            Some(low) => report(4 * index, page.wrapping_add(low), false),
            None => [0, 0xfff]
                .into_iter()
                .for_each(|low| report(4 * index, page.wrapping_add(low), false)),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    /// The C++ library has all that compilers emit, and no data among its code.
    #[test]
    fn x86_instructions_end_where_objdump_says() {
        let path = "/usr/lib/x86_64-linux-gnu/libstdc++.so.6";
        let file = std::fs::read(path).unwrap();
        let elf = Elf::parse(&file).unwrap();
        let text = &elf.sections[elf.section_named(b".text").unwrap()];
        let listing = Command::new("objdump")
            .args(["-d", "-z", "-j", ".text", "--no-show-raw-insn", path])
            .output()
            .unwrap();
        let listing = String::from_utf8(listing.stdout).unwrap();
        let instructions = listing.lines().filter_map(|line| {
            let (address, rest) = line.trim_start().split_once(":\t")?;
            Some(((u64::from_str_radix(address, 16).ok()? - text.header.sh_addr) as usize, rest))
        });
        let instructions: Vec<_> = instructions.collect();
        assert!(instructions.len() > 100_000);
        for pair in instructions.windows(2) {
            let decoded = X86::decode(&text.data[pair[0].0..]).unwrap();
            assert_eq!(decoded.size, pair[1].0 - pair[0].0, "{}", pair[0].1);
            assert_eq!(
                decoded.operand == Operand::Relative,
                pair[0].1.contains("(%rip)"),
                "{}",
                pair[0].1
            );
        }
    }
}
