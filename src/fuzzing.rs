//! Gives the fuzz targets the parsers and writers that otherwise run only beside real tools.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use crate::format::bitcode::{BitcodeFile, DebugShare, GlobalForm, Kept, Trimmer};
use crate::format::elf::Elf;
use crate::format::kernel_needs::RegisterFile;

/// Trims the bitcode `data` to every other global. The result must be bitcode again.
pub fn trim_bitcode(data: &[u8]) {
    let Ok(file) = BitcodeFile::parse(data) else { return };
    let (Ok(module), Ok(trimmer)) = (file.module(), Trimmer::new(&file)) else { return };
    let kept = (0..).zip(&module.globals).step_by(2).map(|(index, global)| {
        let _ = module.types.export(global.type_id);
        Kept {
            index,
            form: if global.is_declaration() {
                GlobalForm::Declaration
            } else {
                GlobalForm::Unchanged
            },
            name: global.name.into(),
            visibility: None,
            alignment: global.alignment,
            shape: None,
        }
    });
    let kept = Vec::from_iter(kept);
    for is_home in [false, true] {
        if let Ok(trimmed) = trimmer.write(&kept, DebugShare { is_home, has_own_code: is_home }) {
            assert!(BitcodeFile::parse(&trimmed.to_vec()).is_ok());
        }
    }
}

/// Removes the last two sections of the object `data`, as the bundler's stand-in would.
pub fn truncate_object(data: &[u8]) {
    if let Ok(elf) = Elf::parse(data) {
        let _ = elf.truncated_as_by_llvm_objcopy(elf.sections.len().saturating_sub(2));
    }
}

/// Reads the resource needs of the kernels in the code object `data` and writes them back, as a
/// link of function pieces would.
pub fn patch_kernels(data: &[u8]) {
    for registers in [RegisterFile::Separate, RegisterFile::Unified, RegisterFile::Rdna] {
        if let (Ok(needs), Ok(mut elf)) = (registers.read(data), Elf::parse(data)) {
            let _ = registers.write(&mut elf, &needs);
        }
    }
}

/// Reads `text` as the command line of each tool that `run` stands in for.
pub fn parse_command_line(text: &[u8]) {
    let words = text.split(u8::is_ascii_whitespace).map(|word| OsStr::from_bytes(word).to_owned());
    crate::run::parse_as_each_tool(&Vec::from_iter(words));
}
