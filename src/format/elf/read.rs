//! Headers, sections and symbols, checked against the file's bounds.

use object::read::elf::{FileHeader as RawHeader, Sym};
use object::write::elf::{FileHeader, FileHeaderLayout, ProgramHeader, SectionHeader};
use object::{Endianness, pod};

use super::{Elf, Home, Section, Symbol, abi};
use crate::Result;
use crate::error::{Within, bail, error};
use crate::format::bytes::{c_string, slice};
use crate::format::device_elf;

const EI_CLASS: usize = 4;
const DAMAGED: &str = "truncated or damaged ELF file";

impl<'a> Elf<'a> {
    pub fn parse(data: &'a [u8]) -> Result<Self> {
        if data.get(EI_CLASS) == Some(&abi::ELFCLASS32.0) {
            Self::parse_as::<abi::FileHeader32<Endianness>>(data)
        } else {
            Self::parse_as::<abi::FileHeader64<Endianness>>(data)
        }
    }

    fn parse_as<H: RawHeader<Endian = Endianness>>(data: &'a [u8]) -> Result<Self> {
        let raw = H::parse(data).within(|| DAMAGED)?;
        let endian = raw.endian().within(|| DAMAGED)?;
        let layout = FileHeaderLayout::from_raw(endian, raw, data).within(|| DAMAGED)?;
        let segments = raw.program_headers(endian, data).within(|| DAMAGED)?;
        let headers = raw.section_headers(endian, data).within(|| DAMAGED)?;
        let header = FileHeader::from_raw(endian, raw);

        let names = match headers.get(layout.shstrtab_index as usize) {
            Some(table) => {
                let table = SectionHeader::from_raw(endian, table);
                section_data(data, &table, header.e_machine).within(|| "section names")?
            }
            None => &[],
        };
        let mut names = NameTable::new(names, data);

        let mut sections = Vec::with_capacity(headers.len());
        for raw_section in headers {
            let mut section = Section {
                header: SectionHeader::from_raw(endian, raw_section),
                ..Section::default()
            };
            section.name = names.at(section.header.sh_name)?.into();
            let contents = section_data(data, &section.header, header.e_machine);
            section.data = contents.within(|| section.place())?.into();
            sections.push(section);
        }

        Ok(Self {
            data,
            is_64: raw.is_type_64(),
            endian,
            header,
            layout,
            segments: segments
                .iter()
                .map(|segment| ProgramHeader::from_raw(endian, segment))
                .collect(),
            sections,
        })
    }

    /// Returns a section's bytes in the file, which outlive `self`.
    pub fn contents(&self, index: usize) -> Result<&'a [u8]> {
        let section = self
            .sections
            .get(index)
            .ok_or_else(|| error!("{DAMAGED}: it has no section {index}"))?;
        match section.data {
            std::borrow::Cow::Borrowed(data) => Ok(data),
            std::borrow::Cow::Owned(_) => Ok(&[]),
        }
    }

    /// Returns the static symbol table, the null symbol included. It is empty in a stripped file.
    pub fn symbols(&self) -> Result<Vec<Symbol<'a>>> {
        self.symbols_of_type(abi::SHT_SYMTAB)
    }

    pub fn dynamic_symbols(&self) -> Result<Vec<Symbol<'a>>> {
        self.symbols_of_type(abi::SHT_DYNSYM)
    }

    fn symbols_of_type(&self, kind: abi::SectionType) -> Result<Vec<Symbol<'a>>> {
        match self.section_of_type(kind) {
            None => Ok(Vec::new()),
            Some(table) if self.is_64 => self.symbols_as::<abi::Sym64<Endianness>>(table),
            Some(table) => self.symbols_as::<abi::Sym32<Endianness>>(table),
        }
    }

    fn symbols_as<S: Sym<Endian = Endianness>>(&self, table: usize) -> Result<Vec<Symbol<'a>>> {
        let raw: &[S] = pod::slice_from_all_bytes(self.contents(table)?)
            .map_err(|()| error!("{DAMAGED}: its symbol table is cut short"))?;
        let mut names =
            NameTable::new(self.contents(self.sections[table].header.sh_link as usize)?, self.data);
        let extended = match self.sections.iter().find(|section| section.extends(table)) {
            Some(section) => self.words(&section.data),
            None => Vec::new(),
        };

        let mut symbols = Vec::with_capacity(raw.len());
        for (index, symbol) in raw.iter().enumerate() {
            let home = match symbol.st_shndx(self.endian) {
                abi::SHN_UNDEF => Home::Undefined,
                abi::SHN_XINDEX => Home::Section(
                    extended.get(index).map_or(usize::MAX, |&section| section as usize),
                ),
                special if special.0 >= abi::SHN_LORESERVE => Home::Special(special),
                section => Home::Section(section.0.into()),
            };
            if matches!(home, Home::Section(section) if section >= self.sections.len()) {
                bail!("{DAMAGED}: symbol {index} lies in a section that does not exist");
            }
            symbols.push(Symbol {
                name: names.at(symbol.st_name(self.endian))?.into(),
                bind: symbol.st_bind(),
                kind: symbol.st_type(),
                other: symbol.st_other().0,
                home,
                value: symbol.st_value(self.endian).into(),
                size: symbol.st_size(self.endian).into(),
            });
        }
        Ok(symbols)
    }
}

fn section_data<'a>(
    file: &'a [u8],
    header: &SectionHeader,
    machine: abi::Machine,
) -> Result<&'a [u8]> {
    let has_no_bits = matches!(header.sh_type, abi::SHT_NOBITS | abi::SHT_NULL)
        || (machine == device_elf::EM_CUDA && device_elf::is_cuda_no_bits(header.sh_type));
    if has_no_bits {
        return Ok(&[]);
    }
    slice(file, header.sh_offset, header.sh_size, "its data")
}

/// A string table. Many entries may point at one long name, so the total length of the names that
/// are read has a limit.
struct NameTable<'a> {
    table: &'a [u8],
    budget: usize,
}

impl<'a> NameTable<'a> {
    const BUDGET_FACTOR: usize = 64;

    fn new(table: &'a [u8], file: &[u8]) -> Self {
        Self { table, budget: file.len().saturating_mul(Self::BUDGET_FACTOR) }
    }

    fn at(&mut self, offset: u32) -> Result<&'a [u8]> {
        let name = if offset == 0 { &[] } else { c_string(self.table, offset.into(), "a name")? };
        let Some(left) = self.budget.checked_sub(name.len()) else {
            bail!("its names add up to over the limit of {} times its size", Self::BUDGET_FACTOR);
        };
        self.budget = left;
        Ok(name)
    }
}
