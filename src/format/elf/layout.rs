//! Gives each section its place in the output, and writes the headers.

use object::write::elf::FileHeaderLayout;

use super::abi;
use super::body::ElfBody;
use super::draft::Draft;
use super::renumber::Numbering;
use crate::Result;
use crate::error::{Within, bail};
use crate::format::bytes::{Rope, offset_in};

/// File offsets need no more alignment than a page, whatever a section asks of its address.
const MAX_FILE_ALIGNMENT: u64 = 4096;

impl<'a> Draft<'a> {
    /// Lays out the output. The loaded part of the file comes first, then all other sections, then
    /// the section table.
    pub(super) fn lay_out(mut self, sections: &Numbering) -> Result<Rope<'a>> {
        let between_segments = self.refill_tables_between_segments(sections);
        let header_size = self.elf.encoder().file_header_size();
        let mut body = ElfBody::new(self.elf.data, header_size);
        body.append(self.loaded.contents(self.elf.data, header_size)?);

        let mut in_file_order = sections.order[1..].to_vec();
        in_file_order.sort_by_key(|&index| self.elf.sections[index].header.sh_offset);
        let is_linked = !self.elf.segments.is_empty();
        for index in in_file_order {
            if is_linked && (between_segments.contains(&index) || self.is_in_loaded_part(index)?) {
                let header = &mut self.elf.sections[index].header;
                header.sh_offset = self.loaded.new_offset(header.sh_offset);
            } else {
                self.append_section(index, &mut body);
            }
        }

        self.add_headers(sections, body)
    }

    /// Rewrites in place the symbol and string tables that lie between segments, where patchelf
    /// leaves them. If a rebuilt table were appended, the file would hold it twice. Returns the
    /// sections that stay in place.
    fn refill_tables_between_segments(&mut self, sections: &Numbering) -> Vec<usize> {
        let mut refilled = Vec::new();
        for &index in &sections.order[1..] {
            let section = &mut self.elf.sections[index];
            if matches!(section.header.sh_type, abi::SHT_SYMTAB | abi::SHT_STRTAB)
                && !section.has_flag(abi::SHF_ALLOC)
                && section.header.sh_offset < self.loaded.size
                && self.loaded.try_refill(section, Rope::of(section.data.clone()))
            {
                refilled.push(index);
            }
        }
        refilled
    }

    /// Whether the section `index` lies in the loaded part of the file. Fails for a loaded section
    /// with new contents, since that part has no room for them.
    fn is_in_loaded_part(&self, index: usize) -> Result<bool> {
        let section = &self.elf.sections[index];
        let is_loaded = section.has_flag(abi::SHF_ALLOC);
        let is_empty = section.header.sh_type == abi::SHT_NOBITS
            || (section.data.is_empty() && section.header.sh_size == 0);
        if is_loaded && is_empty {
            return Ok(true);
        }

        match offset_in(self.elf.data, &section.data) {
            Some(start) => Ok((start + section.data.len()) as u64 <= self.loaded.size),
            None if is_loaded => bail!(
                "{} is loaded at run time, so it cannot change in a linked file",
                section.place()
            ),
            None => Ok(false),
        }
    }

    fn append_section(&mut self, index: usize, body: &mut ElfBody<'a>) {
        let section = &mut self.elf.sections[index];
        body.align(section.header.sh_addralign.min(MAX_FILE_ALIGNMENT));
        let old_offset = std::mem::replace(&mut section.header.sh_offset, body.offset());
        if let Some(contents) = self.refilled.remove(&index) {
            section.header.sh_size = contents.len();
            body.append(contents);
        } else if section.header.sh_type != abi::SHT_NOBITS {
            section.header.sh_size = section.data.len() as u64;
            body.push(std::mem::take(&mut section.data), old_offset);
        }
    }

    /// Puts the file header before `body`, and the section table after it.
    fn add_headers(&self, sections: &Numbering, mut body: ElfBody<'a>) -> Result<Rope<'a>> {
        let encoder = self.elf.encoder();
        body.align(encoder.address_size());
        let layout = FileHeaderLayout {
            e_shoff: body.offset(),
            section_num: sections.order.len() as u32,
            shstrtab_index: sections.get(self.elf.layout.shstrtab_index).unwrap_or(0),
            ..self.elf.layout
        };
        if !self.elf.is_64 && layout.e_shoff > u32::MAX.into() {
            bail!("the result is too large for a 32-bit ELF file");
        }

        let mut header = Vec::new();
        encoder
            .file_header(&mut header, &self.elf.header, &layout)
            .within(|| "cannot write the ELF header")?;

        let mut table =
            Vec::with_capacity(sections.order.len() * encoder.section_header_size() as usize);
        encoder.null_section_header(&mut table, &layout);
        for &index in &sections.order[1..] {
            encoder.section_header(&mut table, &self.elf.sections[index].header);
        }
        body.push(table.into(), self.elf.layout.e_shoff);

        let mut out = Rope::of(header);
        out.append(body.finish());
        Ok(out)
    }
}
