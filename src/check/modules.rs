//! The symbols of device code that is not linked yet: which files must be linked together, and what
//! a device link would find twice or not at all.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::device::{self, Entity};
use super::fix;
use super::part::Part;
use crate::format::bitcode::{self, Linkage};
use crate::naming::Role;
use crate::{Format, Image, Kind, Result, parallel};

/// Where clang lists what only host code refers to.
const HOST_REFERENCES: &[u8] = b"__clang_gpu_used_external";

/// One object's device code in one language, for the first of its targets.
pub(super) struct Module<'p> {
    pub part: &'p Part<'p>,
    pub image: &'p Image,
    pub globals: Vec<Global>,
    /// It calls through pointers, or may: any function whose address is taken must then be in its image.
    is_opaque: bool,
}

pub(super) struct Global {
    pub name: Vec<u8>,
    pub linkage: Linkage,
    /// A link keeps it whether or not anything uses it.
    is_root: bool,
    is_state: bool,
    references: Vec<u32>,
}

pub(super) struct Modules<'p> {
    pub all: Vec<Module<'p>>,
    /// Where each symbol is defined, as positions of a module and of its global.
    pub definitions: BTreeMap<(Kind, Vec<u8>), Vec<(usize, usize)>>,
}

impl<'p> Modules<'p> {
    /// Damaged code is left out: that is a finding of its own.
    pub fn read(parts: &[&'p Part<'p>]) -> Self {
        let all: Vec<Module<'p>> =
            parallel::map(parts, |part| modules_of(part).unwrap_or_default()).into_iter().flatten().collect();
        let mut definitions: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (index, module) in all.iter().enumerate() {
            for (position, global) in module.globals.iter().enumerate() {
                if matches!(global.linkage, Linkage::Strong | Linkage::Weak) {
                    definitions.entry((module.image.kind, global.name.clone())).or_default().push((index, position));
                }
            }
        }
        Self { all, definitions }
    }

    /// The definition that `module` means by `name`: one in its own file if there is one, strong before weak.
    fn resolve(&self, module: usize, name: &[u8]) -> Option<(usize, usize)> {
        let user = &self.all[module];
        let definitions = self.definitions.get(&(user.image.kind, name.to_vec()))?;
        let rank = |&(at, global): &(usize, usize)| {
            (self.all[at].globals[global].linkage != Linkage::Strong, self.all[at].part.file != user.part.file)
        };
        definitions.iter().copied().min_by_key(rank)
    }

    /// What the kernels and variables of the modules that are `wanted` reach and nothing defines, with who needs it.
    pub fn undefined(&self, wanted: impl Fn(&Module<'_>) -> bool) -> BTreeMap<&[u8], Vec<&Module<'p>>> {
        let mut pending = Vec::new();
        for (index, module) in self.all.iter().enumerate().filter(|(_, module)| wanted(module)) {
            pending.extend(
                (0..module.globals.len())
                    .filter(|&global| module.globals[global].is_root)
                    .map(|global| (index, global)),
            );
        }
        let mut seen: HashSet<(usize, usize)> = pending.iter().copied().collect();
        let mut undefined: BTreeMap<&[u8], Vec<&Module<'p>>> = BTreeMap::new();
        while let Some((index, position)) = pending.pop() {
            let (module, global) = (&self.all[index], &self.all[index].globals[position]);
            let mut next: Vec<_> = global.references.iter().map(|&other| (index, other as usize)).collect();
            if matches!(global.linkage, Linkage::Undefined | Linkage::WeakUndefined) {
                match self.resolve(index, &global.name) {
                    Some(definition) => next.push(definition),
                    None if global.linkage == Linkage::Undefined => {
                        undefined.entry(&global.name).or_default().push(module)
                    }
                    None => {}
                }
            }
            pending.extend(next.into_iter().filter(|&node| seen.insert(node)));
        }
        undefined
    }

    /// For each file, a number that it shares with the files whose device code must be linked with its own.
    pub fn clusters(&self) -> HashMap<usize, usize> {
        let mut leaders: HashMap<usize, usize> =
            self.all.iter().map(|module| (module.part.file, module.part.file)).collect();
        let find = |leaders: &HashMap<usize, usize>, file| {
            std::iter::successors(Some(file), |file| Some(leaders[file]).filter(|next| next != file))
                .last()
                .unwrap_or(file)
        };
        let mut join = |a: usize, b: usize| {
            let (a, b) = (find(&leaders, self.all[a].part.file), find(&leaders, self.all[b].part.file));
            leaders.insert(a.max(b), a.min(b));
        };
        let opaque = self.all.iter().position(|module| module.is_opaque);
        for (index, module) in self.all.iter().enumerate() {
            opaque.into_iter().for_each(|opaque| join(index, opaque));
            for global in module.globals.iter().filter(|global| global.linkage != Linkage::Local) {
                let Some(all) = self.definitions.get(&(module.image.kind, global.name.clone())) else { continue };
                let is_overridden =
                    || all.iter().find(|&&(at, other)| self.all[at].globals[other].linkage == Linkage::Strong);
                let partner = match global.linkage {
                    Linkage::Undefined | Linkage::WeakUndefined => self.resolve(index, &global.name),
                    _ if global.is_state || Role::of(&global.name) == Some(Role::Cuid) => Some(all[0]),
                    Linkage::Weak => is_overridden().copied(),
                    _ => None,
                };
                partner.into_iter().for_each(|(other, _)| join(index, other));
            }
        }
        leaders.keys().map(|&file| (file, find(&leaders, file))).collect()
    }

    /// Relinks the files of `parts` in place, each with the files that it must be linked with.
    pub fn relink(&self, parts: impl IntoIterator<Item = &'p Part<'p>>) -> Option<String> {
        let clusters = self.clusters();
        let mut wanted: BTreeMap<usize, Vec<&Part<'p>>> = BTreeMap::new();
        for part in parts {
            wanted.entry(*clusters.get(&part.file)?).or_default();
        }
        for module in &self.all {
            wanted.get_mut(&clusters[&module.part.file]).into_iter().for_each(|cluster| cluster.push(module.part));
        }
        fix::all(wanted.into_values().map(fix::relink_together))
    }
}

fn modules_of<'p>(part: &'p Part<'p>) -> Result<Vec<Module<'p>>> {
    let rank = |image: &Image| (!matches!(image.format, Format::Bitcode | Format::Cubin), image.target_name());
    let mut modules = Vec::new();
    for fat_binary in part.inventory.fat_binaries.iter().filter(|fat_binary| part.is_link_input(fat_binary)) {
        for image in &fat_binary.images {
            if part.unlinked_images().any(|other| other.kind == image.kind && rank(other) < rank(image)) {
                continue;
            }
            let opened = fat_binary.open()?;
            let data = opened.image(image)?;
            let (globals, is_opaque) = match image.format {
                Format::Bitcode => from_bitcode(&bitcode::File::parse(&data)?.module()?),
                _ => (device::read(image.format, &data)?.map(from_symbols).unwrap_or_default(), true),
            };
            modules.push(Module { part, image, globals, is_opaque });
        }
    }
    Ok(modules)
}

fn from_bitcode(module: &bitcode::Module<'_>) -> (Vec<Global>, bool) {
    let global = |global: &bitcode::Global<'_>| {
        let is_outside = global.is_builtin() || global.name == HOST_REFERENCES || global.is_shared_memory();
        let is_variable = global.is_variable() && global.linkage == Linkage::Strong;
        Global {
            name: global.name.to_vec(),
            linkage: if is_outside { Linkage::Local } else { global.linkage },
            is_root: !is_outside
                && global.is_exported_definition()
                && (global.entity == bitcode::Entity::Kernel || is_variable),
            is_state: matches!(global.entity, bitcode::Entity::Variable { writable: true, .. }),
            references: global.references().collect(),
        }
    };
    let is_opaque = module.unreadable.is_some() || module.globals.iter().any(|global| global.calls_indirectly);
    (module.globals.iter().map(global).collect(), is_opaque)
}

/// Machine code does not say who uses what, so all that it needs counts as used.
fn from_symbols(code: device::DeviceCode<'_>) -> Vec<Global> {
    let global = |symbol: device::DeviceSymbol<'_>| Global {
        linkage: match (symbol.is_defined, symbol.is_weak) {
            _ if symbol.is_local => Linkage::Local,
            (true, true) => Linkage::Weak,
            (true, false) => Linkage::Strong,
            (false, true) => Linkage::WeakUndefined,
            (false, false) => Linkage::Undefined,
        },
        is_root: !symbol.is_defined && symbol.entity == Entity::Code,
        is_state: symbol.entity == Entity::State,
        name: symbol.name.into_owned(),
        references: Vec::new(),
    };
    code.symbols.into_iter().map(global).collect()
}
