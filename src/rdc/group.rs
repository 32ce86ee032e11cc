//! Groups: the units that become one fat binary, with the plan for each of its images.

use std::collections::{BTreeSet, HashSet};

use super::device::Device;
use super::grouping::{self, Members, UnitJoin, Use};
use super::openmp_symbols::is_openmp_runtime;
use super::summary::{GroupSummary, Join, PlannedPiece};
use super::targets::{devices_of, real_targets};
use super::unit::{Flavour, Unit, UnitPart};
use crate::device_link::{Cutting, PiecePlan};
use crate::error::bail;
use crate::format::open_ends::OpenEnd;
use crate::format::{bitcode, kernels};
use crate::text::{demangle, raw};
use crate::{Kind, Result, Target, parallel};

/// How far code for AMD GPUs is split. OpenMP code is cut into pieces but never into groups, since
/// its runtime has state. Other code is never cut: cubins do not tell what they reach.
#[derive(Clone, Copy)]
pub(crate) struct Splitting {
    /// Whether independent objects get images of their own.
    pub into_groups: bool,
    /// The size of an image's pieces, or `None` for one link.
    pub cutting: Option<Cutting>,
}

impl Splitting {
    pub const NONE: Self = Self { into_groups: false, cutting: None };
}

pub(crate) struct Group<'f> {
    /// All units of the group's language. `members` holds indices into this slice.
    units: &'f [Unit<'f>],
    members: Members<'f>,
    pub images: Vec<PlannedImage<'f>>,
}

pub(crate) struct PlannedImage<'f> {
    pub device: Device,
    /// The modules of the units, in link order.
    pub parts: Vec<UnitPart<'f>>,
    /// The library modules, which follow `parts` in the link.
    pub libraries: &'f [LibraryModule<'f>],
    cutting: Option<Cutting>,
    /// The plan for the bitcode in `parts` and `libraries`. It has several pieces only if all of
    /// `parts` are bitcode.
    pub plan: PiecePlan<'f>,
    pub undefined: Vec<UndefinedUse<'f>>,
    open_ends: BTreeSet<OpenEnd<'f>>,
}

/// A module that an image takes from a library of the compiler.
pub(crate) struct LibraryModule<'l> {
    pub label: String,
    pub data: &'l [u8],
    pub facts: bitcode::ModuleFacts<'l>,
}

/// A symbol that an image needs and no input defines.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct UndefinedUse<'f> {
    pub symbol: &'f [u8],
    /// The label of the object that needs the symbol.
    pub user: &'f str,
}

/// Groups `units`, which must be sorted by kind, and plans the images of each group.
pub(crate) fn groups_of<'f>(
    units: &'f [Unit<'f>],
    targets: &[Target],
    splitting: Splitting,
) -> Result<Vec<Group<'f>>> {
    let targets = real_targets(targets)?;
    let mut unmatched = targets.clone();
    let mut groups = Vec::new();
    for of_one_kind in units.chunk_by(|a, b| a.flavour.kind == b.flavour.kind) {
        let devices = devices_of(of_one_kind, &targets)?;
        unmatched.retain(|target| !devices.iter().any(|device| device.is_named_by(target)));

        let is_hip = of_one_kind[0].flavour.kind == Kind::Hip;
        let splitting = Splitting { into_groups: splitting.into_groups && is_hip, ..splitting };
        groups.extend(groups_of_one_kind(of_one_kind, &devices, splitting)?);
    }

    if let Some(target) = unmatched.first()
        && !units.is_empty()
    {
        bail!("no input has code for the target {target}; `fatsaw list` shows what there is");
    }
    Ok(groups)
}

fn groups_of_one_kind<'f>(
    units: &'f [Unit<'f>],
    devices: &[Device],
    splitting: Splitting,
) -> Result<Vec<Group<'f>>> {
    let all_members = grouping::group(units, devices, splitting.into_groups)?;
    let all_images = parallel::try_map(&all_members, |members| {
        check_flavours(units, &members.ties)?;
        let per_device = Vec::from_iter(devices.iter().zip(&members.undefined));
        Ok(parallel::map(&per_device, |(device, undefined)| {
            PlannedImage::new(units, members, device, undefined, splitting.cutting)
        }))
    })?;

    let pairs = all_members.into_iter().zip(all_images);
    Ok(pairs.map(|(members, images)| Group { units, members, images }).collect())
}

fn check_flavours(units: &[Unit<'_>], ties: &[UnitJoin<'_>]) -> Result<()> {
    let Some(tie) = ties.iter().find(|tie| units[tie.from].flavour != units[tie.to].flavour) else {
        return Ok(());
    };
    let [from, to] = [&units[tie.from], &units[tie.to]]
        .map(|unit| format!("{} ({})", unit.label(), unit.origin()));
    bail!(
        "{from} and {to} cannot be in one image, but both need the device symbol {}; compile them \
         alike",
        demangle(tie.symbol)
    )
}

impl<'f> PlannedImage<'f> {
    fn new(
        units: &'f [Unit<'f>],
        members: &Members<'f>,
        device: &Device,
        undefined: &[Use<'f>],
        cutting: Option<Cutting>,
    ) -> Self {
        let mut parts = Vec::new();
        for unit in members.units.iter().map(|&unit| &units[unit]) {
            parts.extend(unit.parts_for(device).into_iter().map(|part| UnitPart { unit, part }));
        }

        let modules = Vec::from_iter(parts.iter().filter_map(|input| input.part.bitcode.as_ref()));
        let cutting = cutting.filter(|_| device.is_amd() && modules.len() == parts.len());
        let plan = PiecePlan::new(&modules, cutting);

        // OpenMP's own runtime has weak functions and indirect calls, which are no user's concern.
        let mut open_ends = plan.open_ends();
        if units[members.units[0]].flavour.kind == Kind::OpenMp {
            open_ends.retain(|end| !is_openmp_runtime(end.symbol()));
        }

        let undefined = undefined
            .iter()
            .map(|used| UndefinedUse { symbol: used.symbol, user: units[used.unit].label() })
            .collect();
        Self { device: device.clone(), parts, libraries: &[], cutting, plan, undefined, open_ends }
    }

    /// Plans the pieces again, with the code of `libraries`.
    pub fn add_libraries(&mut self, libraries: &'f [LibraryModule<'f>]) {
        if libraries.is_empty() {
            return;
        }
        let own = self.parts.iter().filter_map(|input| input.part.bitcode.as_ref());
        let modules = Vec::from_iter(own.chain(libraries.iter().map(|library| &library.facts)));
        self.plan = PiecePlan::new(&modules, self.cutting);
        self.libraries = libraries;

        let symbols = libraries.iter().flat_map(|library| library.facts.linker_symbols());
        let defined: HashSet<&[u8]> = symbols.filter(|it| it.defined).map(|it| it.name).collect();
        self.undefined.retain(|used| !defined.contains(used.symbol));
    }

    /// Counts the kernels of the parts that are compiled already, which the plan does not see.
    fn compiled_kernels(&self) -> usize {
        let kernels = self.parts.iter().flat_map(|input| kernels::read(&input.part.module.data));
        kernels.flatten().map(|kernel| kernel.name).collect::<HashSet<_>>().len()
    }

    pub fn kernels(&self) -> usize {
        self.plan.pieces.iter().map(|piece| piece.kernels).sum::<usize>() + self.compiled_kernels()
    }

    fn pieces(&self, group: usize) -> impl Iterator<Item = PlannedPiece> {
        let compiled_kernels = self.compiled_kernels();
        self.plan.pieces.iter().map(move |piece| PlannedPiece {
            kernels: piece.kernels + compiled_kernels,
            ..PlannedPiece::of(&self.plan, piece, group, self.device.to_string())
        })
    }
}

impl<'f> Group<'f> {
    /// Returns the units whose device code the group holds.
    pub fn owners(&self) -> impl Iterator<Item = &'f Unit<'f>> + Clone {
        self.members.units.iter().map(|&unit| &self.units[unit])
    }

    pub fn devices(&self) -> impl Iterator<Item = &Device> {
        self.images.iter().map(|image| &image.device)
    }

    /// Returns the places where device code outside the group could have changed what the group's
    /// images do.
    pub fn open_ends(&self) -> BTreeSet<OpenEnd<'f>> {
        self.images.iter().flat_map(|image| &image.open_ends).copied().collect()
    }

    pub fn flavour(&self) -> Flavour {
        self.units[self.members.units[0]].flavour
    }

    /// Names the group in messages, by its first member and the number of the others.
    pub fn label(&self) -> String {
        let first = self.units[self.members.units[0]].label();
        match self.members.units.len() - 1 {
            0 => first.to_owned(),
            more => format!("{first} and {more} more"),
        }
    }

    /// Describes the group for the caller. `position` is the group's index among all groups.
    pub fn summary(&self, position: usize) -> GroupSummary {
        let joins = self.members.ties.iter().map(|tie| Join {
            symbol: raw(tie.symbol),
            reason: tie.reason,
            from: self.units[tie.from].object.name.clone(),
            to: self.units[tie.to].object.name.clone(),
        });
        GroupSummary {
            kind: self.flavour().kind,
            targets: self.devices().map(ToString::to_string).collect(),
            members: self.owners().map(|unit| unit.object.name.clone()).collect(),
            borrowed: Vec::new(),
            joins: joins.collect(),
            instructions: self.images.iter().map(|image| image.plan.whole_cost).max().unwrap_or(0),
            pieces: self.images.iter().flat_map(|image| image.pieces(position)).collect(),
        }
    }
}
