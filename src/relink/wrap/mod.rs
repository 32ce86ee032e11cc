//! Binds each group's host objects to its fat binary, which goes into one more object: the wrapper.
//!
//! Every name that is added ends in the group's tag, a hash of its images and of all host code in
//! the run, and is hidden. So the outputs of separate runs never clash, and never take each other's
//! images.

mod container;
mod new_driver;
mod nvcc;
mod old_driver;
mod registration;

use std::borrow::Cow;

use self::container::Container;
pub(super) use self::nvcc::drop_device_links;
use self::registration::Compiler;
use super::cuid::{self, with_ids_changed};
use super::group::Group;
use super::session::Session;
use super::source::Object;
use super::unit::{Driver, Unit};
use super::{Emit, lto_copies};
use crate::edit::{Edited, Plan, Step};
use crate::error::{Within, bail};
use crate::format::elf::{Elf, Section, Symbol, abi};
use crate::format::open_ends;
use crate::inventory::unlinked_sections;
use crate::naming::{self, Role};
use crate::{Kind, Result, parallel};

/// Hex digits in a tag.
const TAG_LENGTH: usize = 20;

/// A hash of all objects. Two libraries may have one object in common, and its names must differ
/// between them.
pub(super) struct RunId(blake3::Hasher);

impl RunId {
    pub fn of(objects: &[Object<'_>]) -> Self {
        let mut hasher = blake3::Hasher::new();
        for hash in parallel::map(objects, |object| blake3::hash(&object.host)) {
            hasher.update(hash.as_bytes());
        }
        Self(hasher)
    }

    /// A tag for `what`, which belongs to the object at `position`.
    fn tag(&self, position: usize, what: &[u8]) -> String {
        self.0.clone().update(&(position as u64).to_le_bytes()).update(what).finalize().to_hex()
            [..TAG_LENGTH]
            .to_owned()
    }
}

/// A group whose images are linked.
pub(super) struct Linked<'g> {
    pub group: &'g Group<'g>,
    images: Vec<Vec<u8>>,
    pub fat_binary: Container,
    tag: String,
}

/// A host object that is being edited.
struct Host<'o> {
    elf: Elf<'o>,
    symbols: Vec<Symbol<'o>>,
    plan: Plan<'o>,
}

/// An object that this relink adds.
pub(super) struct Wrapper {
    pub name: String,
    pub data: Vec<u8>,
}

/// The edits to all objects, and the wrappers. Both are only plans and bytes until they are
/// written.
pub(super) struct Wrapped<'o> {
    /// For each object; None for one that passes through.
    hosts: Vec<Option<Host<'o>>>,
    pub wrappers: Vec<Wrapper>,
}

impl<'g> Linked<'g> {
    /// `images` are in the order of the group's.
    pub fn new(
        session: &Session<'_>,
        run: &RunId,
        group: &'g Group<'g>,
        images: Vec<Vec<u8>>,
    ) -> Result<Self> {
        let fat_binary = Container::pack(session, group, &images)?;
        let tag = run.tag(group.owners().next().map_or(0, |unit| unit.position), &fat_binary.data);
        Ok(Self { group, images, fat_binary, tag })
    }

    fn name(&self, prefix: &str) -> Vec<u8> {
        format!("{prefix}_{}", self.tag).into_bytes()
    }

    fn wrapper(&self, data: Vec<u8>) -> Wrapper {
        Wrapper { name: format!("fatsaw-{}.o", self.tag), data }
    }

    /// What every wrapper holds.
    fn fat_binary_plan(&self) -> Plan<'_> {
        let section = self.fat_binary.section();
        let (name, size) = (self.name(naming::OWN_FAT_BINARY), section.data.len() as u64);
        let symbol = Step::DefineSymbol { name, section: section.name.to_vec(), offset: 0, size };
        let mut plan = Plan { steps: vec![Step::AddSection(section), symbol] };

        // `explain` compares these with the device code of the application.
        let ends = open_ends::write(self.group.open_ends());
        if !ends.is_empty() {
            let section =
                Section::new(open_ends::SECTION, abi::SHT_PROGBITS, abi::SectionFlags(0), 1);
            plan.push(Step::AddSection(section.with_data(ends)));
        }
        plan
    }
}

/// Refuses, before any time goes into linking, what could not be wrapped afterwards.
pub(super) fn check(objects: &[Object<'_>], groups: &[Group<'_>], emit: Emit) -> Result<()> {
    let mut first = None;
    for object in
        objects.iter().filter(|object| !object.modules.is_empty() && !object.has_bitcode_host())
    {
        let elf = Elf::parse(&object.host).within(|| &object.label)?;
        let machine = (elf.header.e_machine, elf.is_64, elf.endian);
        let (label, wanted) = *first.get_or_insert((&object.label, machine));
        if machine != wanted {
            bail!("{label} and {} are for different host machines", object.label);
        }
    }
    groups
        .iter()
        .filter(|group| group.flavour().kind == Kind::Cuda)
        .try_for_each(cuid::refuse_cuda_twins)?;
    groups
        .iter()
        .filter(|group| group.flavour().driver == Driver::New)
        .try_for_each(|group| new_driver::check(group, emit))
}

pub(super) fn wrap<'o>(
    session: &Session<'_>,
    run: &RunId,
    objects: &'o [Object<'o>],
    linked: &[Linked<'_>],
) -> Result<Wrapped<'o>> {
    let mut hosts = parallel::try_map(objects, |object| {
        (!object.modules.is_empty()).then(|| Host::new(object)).transpose().within(|| &object.label)
    })?;
    let mut new_driver = new_driver::Binder::new(linked)?;
    let mut compiler = Compiler::new(session);
    let mut wrappers = Vec::new();
    for linked in linked {
        let mut owners: Vec<(&Unit<'_>, Host<'o>)> = linked
            .group
            .owners()
            .filter_map(|unit| Some((unit, hosts[unit.position].take()?)))
            .collect();
        let mut plan = linked.fat_binary_plan();
        pull_in_with_wrapper(linked, &mut owners, &mut plan);
        let alone = |data| vec![linked.wrapper(data)];
        let added = match linked.group.flavour().driver {
            Driver::Old => old_driver::bind(linked, &mut owners, plan).map(alone),
            Driver::New => new_driver.bind(&mut compiler, linked, &mut owners, plan).map(alone),
            Driver::Nvcc => nvcc::bind(session, &mut compiler, linked, &mut owners, plan),
        };
        wrappers.extend(added.within(|| format!("the wrapper for {}", linked.group.label()))?);
        owners.into_iter().for_each(|(unit, host)| hosts[unit.position] = Some(host));
    }
    // Nothing refers to a cuid symbol, but two of one name stop a link.
    for (position, host) in
        hosts.iter_mut().enumerate().filter_map(|(position, host)| Some((position, host.as_mut()?)))
    {
        host.rename(
            |symbol| symbol.is_defined() && Role::of(&symbol.name) == Some(Role::Cuid),
            |symbol| {
                format!("{}_{}", naming::OWN_CUID, run.tag(position, &symbol.name)).into_bytes()
            },
        );
    }
    Ok(Wrapped { hosts, wrappers })
}

impl<'o> Host<'o> {
    /// Starts with what every relinked object needs: its device code goes.
    fn new(object: &'o Object<'o>) -> Result<Self> {
        let elf = Elf::parse(&object.host)?;
        let mut plan =
            Plan { steps: unlinked_sections(&elf).into_iter().map(Step::RemoveSection).collect() };
        // A link with -flto would take this copy of the host code, which has none of the edits.
        plan.steps.extend(lto_copies::sections(&elf).map(Step::RemoveSection));
        // The host registers static kernels and variables by names that hold the compilation id.
        for (index, section) in
            elf.sections.iter().enumerate().filter(|(_, section)| section.has_flag(abi::SHF_ALLOC))
        {
            plan.steps.extend(
                with_ids_changed(&section.data, &object.changed_ids)
                    .map(|data| Step::ReplaceContents(index, Cow::Owned(data))),
            );
        }
        Ok(Self { symbols: elf.symbols()?, elf, plan })
    }

    /// Gives the global symbols that are `wanted` a new, hidden name.
    fn rename(
        &mut self,
        wanted: impl Fn(&Symbol<'_>) -> bool,
        mut name: impl FnMut(&Symbol<'_>) -> Vec<u8>,
    ) {
        for (index, symbol) in self
            .symbols
            .iter()
            .enumerate()
            .filter(|(_, symbol)| !symbol.is_local() && wanted(symbol))
        {
            self.plan
                .steps
                .extend([Step::RenameSymbol(index, name(symbol)), Step::HideSymbol(index)]);
        }
    }
}

/// Kernels of any member may use what an object's registration sets up, though no host code uses
/// that object. It must then be linked whenever the image is.
fn pull_in_with_wrapper(
    linked: &Linked<'_>,
    owners: &mut [(&Unit<'_>, Host<'_>)],
    wrapper: &mut Plan<'_>,
) {
    for (position, (unit, host)) in owners.iter_mut().enumerate() {
        let section = host.elf.sections.iter().find(|section| *section.name == *b".text");
        if let Some(section) = section.filter(|_| sets_up_device_state(unit, host)) {
            let name =
                [linked.name(naming::OWN_ANCHOR), format!("_{position}").into_bytes()].concat();
            host.plan.push(Step::DefineSymbol {
                name: name.clone(),
                section: section.name.to_vec(),
                offset: 0,
                size: 0,
            });
            wrapper.push(Step::RequireSymbol(name));
        }
    }
}

fn sets_up_device_state(unit: &Unit<'_>, host: &Host<'_>) -> bool {
    // Up to LLVM 17 the runtime finds constructors among the entries. The last is the pointer to a
    // mapped variable.
    const OPENMP_ENDINGS: [&[u8]; 3] = [b"_ctor", b"_dtor", b"_decl_tgt_ref_ptr"];
    match unit.flavour.kind {
        // It gets its memory when it is registered.
        Kind::Hip => managed_variable(unit).is_some(),
        Kind::OpenMp => host.symbols.iter().any(|symbol| {
            Role::of(&symbol.name) == Some(Role::Entry)
                && OPENMP_ENDINGS.iter().any(|end| symbol.name.ends_with(end))
        }),
        _ => false,
    }
}

/// The name of one `__managed__` variable that `unit` defines.
fn managed_variable<'f>(unit: &'f Unit<'_>) -> Option<&'f [u8]> {
    let globals = unit.parts.iter().flat_map(|part| &part.facts).flat_map(|facts| &facts.globals);
    globals
        .filter(|global| global.is_exported_definition())
        .find_map(|global| global.name.strip_suffix(b".managed"))
}

impl<'o> Wrapped<'o> {
    /// All objects as they will be written.
    pub fn edited(&self, objects: &'o [Object<'o>]) -> Result<Vec<Edited<'o>>> {
        parallel::try_map(
            &objects.iter().zip(&self.hosts).collect::<Vec<_>>(),
            |&(object, host)| {
                host.as_ref()
                    .map_or_else(
                        || Edited::unchanged(&object.host),
                        |host| host.plan.clone().apply(&host.elf),
                    )
                    .within(|| &object.label)
            },
        )
    }
}
