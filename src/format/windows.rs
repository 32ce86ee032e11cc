//! The sections of Windows objects, DLLs and programs, as the `object` crate reads them.

use object::{Object, ObjectKind, ObjectSection, SectionKind};

use super::Magic;
use crate::Result;
use crate::error::{Within, bail};

const PE_HEADER_OFFSET_AT: usize = 0x3c;
const PE_SIGNATURE: &[u8] = b"PE\0\0";
/// The size of a COFF header. Its last four bytes are the size of the optional header and the
/// flags.
const COFF_HEADER_SIZE: usize = 20;
/// How the members of an import library and objects with many sections start.
const ANONYMOUS_HEADER: &[u8] = b"\0\0\xff\xff";
const MAX_NAME_SIZE: usize = 1024;

pub struct WindowsFile<'a> {
    /// The file is a DLL or a program.
    pub is_linked: bool,
    /// The sections with bytes in the file, and without machine code or debug information.
    pub data_sections: Vec<DataSection<'a>>,
}

pub struct DataSection<'a> {
    pub index: usize,
    /// The section's name, which a linked file truncates to 8 bytes.
    pub name: &'a [u8],
    pub data: &'a [u8],
}

/// Whether `head` starts a Windows object, DLL or program. Their magic numbers have only two bytes,
/// so this checks more of the header.
pub fn starts_windows_file(head: &[u8]) -> bool {
    let has_pe_signature = || {
        let offset = u32::from_le_bytes(*head.get(PE_HEADER_OFFSET_AT..)?.first_chunk()?);
        Some(head.get(offset as usize..)?.starts_with(PE_SIGNATURE))
    };
    match Magic::of(head) {
        Magic::Foreign("PE/COFF") => has_pe_signature() == Some(true),
        Magic::Foreign("COFF") if head.starts_with(ANONYMOUS_HEADER) => {
            object::FileKind::parse(head).is_ok()
        }
        Magic::Foreign("COFF") => {
            matches!(head.get(COFF_HEADER_SIZE - 4..), Some([0, 0, _, _, b'.' | b'/', ..]))
        }
        _ => false,
    }
}

pub fn parse(data: &[u8]) -> Result<WindowsFile<'_>> {
    const DAMAGED: &str = "damaged Windows file";
    if object::FileKind::parse(data) == Ok(object::FileKind::CoffImport) {
        return Ok(WindowsFile { is_linked: false, data_sections: Vec::new() });
    }
    let file = object::File::parse(data).within(|| DAMAGED)?;
    let mut data_sections = Vec::new();
    let mut unread_size = data.len();
    for section in file.sections().filter(|section| section.kind() != SectionKind::Text) {
        let name = section.name_bytes().within(|| DAMAGED)?;
        let data = section.data().within(|| DAMAGED)?;
        // Sections that overlap, or that share a long name, could make a small file take unbounded
        // time.
        if data.len() > unread_size || name.len() > MAX_NAME_SIZE {
            bail!("{DAMAGED}: its sections overlap, or have names of over {MAX_NAME_SIZE} bytes");
        }
        unread_size -= data.len();
        if !data.is_empty() && !name.starts_with(b".debug") {
            data_sections.push(DataSection { index: section.index().0, name, data });
        }
    }
    Ok(WindowsFile { is_linked: file.kind() != ObjectKind::Relocatable, data_sections })
}
