//! The addresses that a linked file uses without a relocation that names them: operands of
//! instructions, and plain numbers in a file that is loaded at a fixed address.

use super::pointer::Spot;
use super::{Elf, Section, abi};
use crate::format::instructions::aarch64;
use crate::format::instructions::x86_64::{self, Bases};

/// A number that the file may use as an address.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PossibleAddress {
    pub at: Spot,
    pub address: u64,
    /// The number looks like something else, such as text. It counts only if it points to the very
    /// start of what an edit moves or removes.
    pub is_doubtful: bool,
}

impl Elf<'_> {
    /// Whether [`Self::mentions`] knows this machine's instructions.
    pub fn has_readable_code(&self) -> bool {
        self.is_64 && matches!(self.header.e_machine, abi::EM_X86_64 | abi::EM_AARCH64)
    }

    /// Returns the possible uses of `wanted` addresses in the loaded sections that are not
    /// `opaque`.
    pub fn mentions(
        &self,
        opaque: impl Fn(&Section<'_>) -> bool,
        wanted: impl Fn(u64) -> bool,
    ) -> Vec<PossibleAddress> {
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
                    found.push(PossibleAddress {
                        at: Spot { section: index, offset: offset as u64 },
                        address,
                        is_doubtful,
                    });
                }
            };
            let start = section.header.sh_addr;
            if section.has_flag(abi::SHF_EXECINSTR) {
                match self.header.e_machine {
                    abi::EM_X86_64 => {
                        x86_64::possible_addresses(&section.data, start, bases, &mut report)
                    }
                    abi::EM_AARCH64 => {
                        aarch64::possible_addresses(&section.data, start, &mut report)
                    }
                    _ => {}
                }
            } else if is_fixed && !describes_code(section) {
                self.report_words(index, &mut report);
            }
        }
        found
    }

    /// Reports the offset and the value of each aligned word, and whether it is doubtful.
    fn report_words(&self, index: usize, report: &mut impl FnMut(usize, u64, bool)) {
        let section = &self.sections[index];
        let is_read_only = !section.has_flag(abi::SHF_WRITE);
        let size = self.word_size();
        let mut offset = section.header.sh_addr.wrapping_neg() % size;
        while let Some(word) = self.word(Spot { section: index, offset }) {
            report(offset as usize, word, is_read_only && looks_like_text(word));
            offset += size;
        }
    }
}

fn looks_like_text(word: u64) -> bool {
    word.to_le_bytes().iter().all(|byte| matches!(byte, 0 | b'\n' | b' '..=b'~'))
}

fn describes_code(section: &Section<'_>) -> bool {
    section.name.starts_with(b".eh_frame") || *section.name == *b".gcc_except_table"
}
