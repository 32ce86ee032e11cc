//! ELF files of any class, byte order and machine, read into one native form.

mod body;
mod cut;
mod draft;
mod header_room;
mod holes;
mod layout;
mod loaded;
mod objcopy_layout;
pub mod operand;
pub mod pointer;
mod read;
pub mod relocation;
mod renumber;
mod strings;
mod tables;
mod write;

use std::borrow::Cow;

pub use object::elf as abi;
use object::write::elf::{Encoder, FileHeader, FileHeaderLayout, ProgramHeader, SectionHeader};
use object::{Endian, Endianness};

pub use self::draft::Draft;
pub use self::holes::{Holes, Leftover, UnusedRange};
use crate::text::show;

pub const SHF_X86_64_LARGE: abi::SectionFlags = abi::SectionFlags(0x1000_0000);
pub const SHT_LLVM_ADDRSIG: abi::SectionType = abi::SectionType(0x6fff_4c03);
pub const SHT_LLVM_CALL_GRAPH_PROFILE: abi::SectionType = abi::SectionType(0x6fff_4c09);
pub const SHT_LLVM_OFFLOADING: abi::SectionType = abi::SectionType(0x6fff_4c0b);

/// The bits of `st_other` that hold the visibility.
const STV_MASK: u8 = 3;

#[derive(Clone)]
pub struct Elf<'a> {
    pub data: &'a [u8],
    pub is_64: bool,
    pub endian: Endianness,
    pub header: FileHeader,
    pub layout: FileHeaderLayout,
    pub segments: Vec<ProgramHeader>,
    /// The sections by index, the null section included.
    pub sections: Vec<Section<'a>>,
}

#[derive(Clone, Default)]
pub struct Section<'a> {
    pub name: Cow<'a, [u8]>,
    pub header: SectionHeader,
    pub data: Cow<'a, [u8]>,
}

/// Where a symbol's value lies.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Home {
    #[default]
    Undefined,
    Section(usize),
    /// Absolute, common, or specific to the machine.
    Special(abi::SymbolSection),
}

#[derive(Debug, Clone, Default)]
pub struct Symbol<'a> {
    pub name: Cow<'a, [u8]>,
    pub bind: abi::SymbolBind,
    pub kind: abi::SymbolType,
    /// The visibility, and bits that are specific to the machine.
    pub other: u8,
    pub home: Home,
    pub value: u64,
    pub size: u64,
}

impl Elf<'_> {
    /// Returns an object without content that links with `self`.
    pub fn empty_sibling(&self) -> Elf<'static> {
        Elf {
            data: &[],
            is_64: self.is_64,
            endian: self.endian,
            header: self.header.clone(),
            layout: FileHeaderLayout::default(),
            segments: Vec::new(),
            sections: vec![Section::default()],
        }
    }

    pub fn is_relocatable(&self) -> bool {
        self.header.e_type == abi::ET_REL
    }

    /// Whether the section `index` has its final address.
    pub fn is_loaded(&self, index: usize) -> bool {
        !self.is_relocatable() && self.sections[index].has_flag(abi::SHF_ALLOC)
    }

    pub fn section_named(&self, name: &[u8]) -> Option<usize> {
        self.sections.iter().position(|section| *section.name == *name)
    }

    pub fn section_of_type(&self, kind: abi::SectionType) -> Option<usize> {
        self.sections.iter().position(|section| section.header.sh_type == kind)
    }

    /// Returns the 32-bit words of a group or an extended index table.
    pub fn words(&self, data: &[u8]) -> Vec<u32> {
        data.as_chunks().0.iter().map(|&word| self.endian.read_u32(word)).collect()
    }

    fn encode_words(&self, words: &[u32]) -> Vec<u8> {
        words.iter().flat_map(|&word| self.endian.write_u32(word)).collect()
    }

    fn encoder(&self) -> Encoder<Endianness> {
        Encoder::new(self.endian, self.is_64, self.header.e_machine)
    }
}

impl<'a> Section<'a> {
    pub fn new(
        name: impl AsRef<[u8]>,
        kind: abi::SectionType,
        flags: abi::SectionFlags,
        alignment: u64,
    ) -> Self {
        let header = SectionHeader {
            sh_type: kind,
            sh_flags: flags,
            sh_addralign: alignment,
            ..SectionHeader::default()
        };
        Self { name: name.as_ref().to_vec().into(), header, data: Cow::default() }
    }

    pub fn with_data(self, data: impl Into<Cow<'a, [u8]>>) -> Self {
        Self { data: data.into(), ..self }
    }

    pub fn has_flag(&self, flag: abi::SectionFlags) -> bool {
        self.header.sh_flags.0 & flag.0 != 0
    }

    fn has_address(&self, address: u64) -> bool {
        address.wrapping_sub(self.header.sh_addr) < self.header.sh_size
    }

    /// Whether this section holds the section indices that do not fit into the symbol table
    /// `table`.
    fn extends(&self, table: usize) -> bool {
        self.header.sh_type == abi::SHT_SYMTAB_SHNDX && self.header.sh_link as usize == table
    }

    pub fn is_relocations(&self) -> bool {
        matches!(self.header.sh_type, abi::SHT_REL | abi::SHT_RELA | abi::SHT_CREL)
    }

    /// Returns `section NAME`, for messages.
    pub fn place(&self) -> String {
        format!("section {}", show(&self.name))
    }
}

impl Symbol<'_> {
    pub fn is_local(&self) -> bool {
        self.bind == abi::STB_LOCAL
    }

    pub fn is_defined(&self) -> bool {
        self.home != Home::Undefined
    }

    pub fn is_hidden(&self) -> bool {
        [abi::STV_HIDDEN.0, abi::STV_INTERNAL.0].contains(&(self.other & STV_MASK))
    }

    pub fn hide(&mut self) {
        self.other = self.other & !STV_MASK | abi::STV_HIDDEN.0;
    }
}
