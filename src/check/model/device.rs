//! What one device image says of itself: its target and its symbols.

pub(in crate::check) use crate::format::device_symbols::{DeviceSymbol, SymbolKind};
use crate::format::elf::Elf;
use crate::format::{bitcode, device_elf, device_symbols, ptx};
use crate::{Format, Result, Target};

pub(in crate::check) struct DeviceCode<'d> {
    /// `None` if the image names no processor, or a processor that fatsaw does not know.
    pub target: Option<Target>,
    pub symbols: Vec<DeviceSymbol<'d>>,
}

/// Returns `None` for the formats that only a vendor's compiler can read.
pub(in crate::check) fn read(format: Format, data: &[u8]) -> Result<Option<DeviceCode<'_>>> {
    let (target, symbols) = match format {
        Format::CodeObject | Format::Cubin | Format::Object => {
            let elf = Elf::parse(data)?;
            let symbols = device_symbols::in_elf(&elf, format == Format::Cubin)?;
            (target_named(&device_elf::target(&elf)), symbols)
        }
        Format::Bitcode => {
            // The symbols need only an outline, but damage in a function's body must not pass.
            let module = bitcode::BitcodeFile::parse(data)?.module()?;
            // The features of a function are not the settings of a target id.
            let processor = module.processor.split(':').next().unwrap_or_default();
            (target_named(processor), device_symbols::in_bitcode(&module))
        }
        Format::Ptx => (target_named(&ptx::target(data)), device_symbols::in_ptx(data)),
        Format::LtoIr | Format::Spirv | Format::Unknown => return Ok(None),
    };
    Ok(Some(DeviceCode { target, symbols }))
}

fn target_named(id: &str) -> Option<Target> {
    if matches!(id, "" | "generic") { None } else { Some(Target::from_input(id)) }
}
