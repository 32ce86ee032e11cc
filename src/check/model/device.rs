//! What one device image says of itself: its target and its symbols.

use std::borrow::Cow;

use crate::format::elf::{Elf, Home, Symbol, abi};
use crate::format::{bitcode, device_elf};
use crate::{Format, Result, Target};

/// The bits of a cubin symbol's `st_other` that give its address space.
const CUDA_SPACE: u8 = 0xe0;
const CUDA_SHARED: u8 = 0x40;
/// The type of a variable in a relocatable cubin.
const STT_CUDA_OBJECT: abi::SymbolType = abi::SymbolType(13);

pub(in crate::check) struct DeviceCode<'d> {
    /// None where the image does not say, or names a processor that is not known here.
    pub target: Option<Target>,
    pub symbols: Vec<DeviceSymbol<'d>>,
}

pub(in crate::check) struct DeviceSymbol<'d> {
    pub name: Cow<'d, [u8]>,
    pub is_defined: bool,
    pub is_weak: bool,
    pub is_local: bool,
    /// A runtime can look it up by name.
    pub is_exported: bool,
    pub entity: Entity,
    /// It is data, as opposed to code or a texture reference.
    pub is_variable: bool,
    /// The bytes of a variable, if the image tells.
    pub size: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::check) enum Entity {
    Code,
    Constant,
    /// A variable that kernels can write and that outlives a launch.
    State,
    /// Shared memory, or something that the image does not describe.
    Other,
}

/// None for the formats that only a vendor's compiler can read.
pub(in crate::check) fn read(format: Format, data: &[u8]) -> Result<Option<DeviceCode<'_>>> {
    Ok(Some(match format {
        Format::CodeObject | Format::Cubin | Format::Object => {
            from_elf(&Elf::parse(data)?, format)?
        }
        // The symbols need only an outline, but damage in a function's body must not pass.
        Format::Bitcode => from_bitcode(&bitcode::File::parse(data)?.module()?),
        Format::Ptx => from_ptx(data),
        Format::LtoIr | Format::Spirv | Format::Unknown => return Ok(None),
    }))
}

fn target_named(id: &str) -> Option<Target> {
    (!matches!(id, "" | "generic")).then(|| Target::from_input(id))
}

fn from_elf<'d>(elf: &Elf<'d>, format: Format) -> Result<DeviceCode<'d>> {
    let describe = |symbol: Symbol<'d>, is_exported| {
        let section =
            if let Home::Section(index) = symbol.home { Some(&elf.sections[index]) } else { None };
        let entity = match section {
            _ if symbol.kind == abi::STT_FUNC => Entity::Code,
            Some(section) if section.name.starts_with(b".nv.shared") || symbol.size == 0 => {
                Entity::Other
            }
            Some(section)
                if section.has_flag(abi::SHF_WRITE)
                    && !section.name.starts_with(b".data.rel.ro") =>
            {
                Entity::State
            }
            Some(_) => Entity::Constant,
            None if format == Format::Cubin && symbol.other & CUDA_SPACE == CUDA_SHARED => {
                Entity::Other
            }
            None if !symbol.is_defined() => Entity::State,
            None => Entity::Other,
        };
        let (is_defined, is_local, is_weak) =
            (symbol.is_defined(), symbol.is_local(), symbol.bind == abi::STB_WEAK);
        let is_variable = [abi::STT_OBJECT, STT_CUDA_OBJECT].contains(&symbol.kind);
        let size = Some(symbol.size);
        DeviceSymbol {
            name: symbol.name,
            is_defined,
            is_weak,
            is_local,
            is_exported,
            entity,
            is_variable,
            size,
        }
    };
    let is_named = |symbol: &Symbol<'_>| {
        !symbol.name.is_empty() && ![abi::STT_SECTION, abi::STT_FILE].contains(&symbol.kind)
    };
    // CUDA's loader reads the static table, local symbols and all.
    let is_static = format == Format::Cubin || elf.is_relocatable();
    let mut symbols: Vec<_> = elf
        .dynamic_symbols()?
        .into_iter()
        .filter(is_named)
        .map(|symbol| describe(symbol, true))
        .collect();
    let others = elf
        .symbols()?
        .into_iter()
        .filter(|symbol| is_named(symbol) && (is_static || symbol.is_local()));
    symbols.extend(others.map(|symbol| describe(symbol, is_static)));
    Ok(DeviceCode { target: target_named(&device_elf::target(elf)), symbols })
}

fn from_bitcode<'d>(module: &bitcode::Module<'d>) -> DeviceCode<'d> {
    let describe = |global: &bitcode::Global<'d>| DeviceSymbol {
        name: global.name.into(),
        is_defined: global.is_exported_definition() || global.linkage == bitcode::Linkage::Local,
        is_weak: matches!(global.linkage, bitcode::Linkage::Weak | bitcode::Linkage::WeakUndefined),
        is_local: global.linkage == bitcode::Linkage::Local,
        is_exported: true,
        is_variable: matches!(global.entity, bitcode::Entity::Variable { .. }),
        size: global.bytes,
        entity: match global.entity {
            _ if global.is_shared_memory() => Entity::Other,
            bitcode::Entity::Variable { writable: true, .. } => Entity::State,
            bitcode::Entity::Variable { .. } => Entity::Constant,
            _ => Entity::Code,
        },
    };
    let symbols =
        module.globals.iter().filter(|global| !global.is_builtin()).map(describe).collect();
    // The features of a function are not the settings of a target id.
    DeviceCode {
        target: target_named(module.processor.split(':').next().unwrap_or_default()),
        symbols,
    }
}

/// Kernels and variables are declared at the start of a line, by directives and then a name.
fn from_ptx(text: &[u8]) -> DeviceCode<'_> {
    const SPACES: [&[u8]; 6] = [b".entry", b".global", b".const", b".tex", b".texref", b".surfref"];
    const REFERENCES: [&[u8]; 3] = [b".texref", b".surfref", b".samplerref"];
    let mut code = DeviceCode { target: None, symbols: Vec::new() };
    let starts = memchr::memmem::find_iter(text, b"\n.").map(|at| at + 1).chain([0]);
    for line in starts.map(|start| &text[start..]) {
        let line = &line[..memchr::memchr3(b'\n', b';', b'=', line).unwrap_or(line.len())];
        let words =
            || line.split(|byte| b" \t\r,()[".contains(byte)).filter(|word| !word.is_empty());
        let Some(name) = words().find(|word| word[0] != b'.' && !word[0].is_ascii_digit()) else {
            continue;
        };
        let has = |directive: &[u8]| {
            words().take_while(|word| *word != name).any(|word| word == directive)
        };
        if has(b".target") {
            code.target = target_named(&String::from_utf8_lossy(name));
        } else if SPACES.iter().any(|space| has(space)) {
            let (is_defined, is_weak) = (!has(b".extern"), has(b".weak"));
            let entity = if has(b".entry") { Entity::Code } else { Entity::Other };
            code.symbols.push(DeviceSymbol {
                name: name.into(),
                is_defined,
                is_weak,
                is_local: false,
                is_exported: true,
                entity,
                is_variable: (has(b".global") || has(b".const"))
                    && !REFERENCES.iter().any(|it| has(it)),
                size: ptx_size(line, name),
            });
        }
    }
    code
}

/// Returns the size of the variable that a line such as `.global .align 4 .b8 name[16]` declares.
fn ptx_size(declaration: &[u8], name: &[u8]) -> Option<u64> {
    let (declaration, name) = (str::from_utf8(declaration).ok()?, str::from_utf8(name).ok()?);
    let mut parts = declaration.split('[');
    let words = Vec::from_iter(parts.next()?.split_ascii_whitespace());
    let [.., before, element, last] = words[..] else { return None };
    if last != name || before.starts_with(".v") {
        return None;
    }

    let bits: u64 = element.strip_prefix('.')?.strip_prefix(['b', 'u', 's', 'f'])?.parse().ok()?;
    parts.try_fold(bits / 8, |size, length| {
        size.checked_mul(length.trim().strip_suffix(']')?.parse().ok()?)
    })
}
