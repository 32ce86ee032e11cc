//! `prune`: keeps only the images of each fat binary that the given GPUs would load.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::Path;

use super::compress::{Compress, Effects};
use super::container;
use super::layout::Changes;
use super::prune_report::{Coverage, Useless, list, warn_of_emptied_sets};
use super::remarks::Remarks;
use super::repack::repack;
use crate::edit::EditPlan;
use crate::edit::job::{EditJob, EditedObject};
use crate::edit::stepwise::Stepwise;
use crate::error::{Within, bail};
use crate::format::Magic;
use crate::format::container::EntryEdit;
use crate::format::elf::abi;
use crate::inventory::{Alternatives, HostFile, alternatives, unlinked_sections};
use crate::package::{LooseSet, PackagedFile, duty_of};
use crate::target::{PresentTargets, Vendor};
use crate::{
    Container, Format, Image, Input, Inventory, Kind, Result, Selection, Target, parallel,
};

/// Which images [`Edit::Prune`](crate::Edit::Prune) keeps.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Prune {
    /// The GPUs that the result is for.
    pub keep: Vec<Target>,
    /// Also keeps all PTX and SPIR-V, for other GPUs to compile.
    pub keep_portable: bool,
    /// Empties a fat binary that has nothing for these GPUs, instead of leaving it whole.
    pub allow_empty: bool,
    /// In a folder or wheel, leaves out each file that is only device code and serves none of these
    /// GPUs.
    pub remove_files: bool,
    /// Also compresses the remaining images, in the same rewrite.
    pub compress: Option<Compress>,
}

/// The outcome of pruning one member.
struct PruneOutcome {
    remarks: Remarks,
    compression: Effects,
    coverage: Coverage,
}

/// The images to remove from one member.
struct Removals<'i> {
    dropped: Vec<&'i Image>,
    coverage: Coverage,
    /// The warning about unwanted images that stay because they lie in an inner container.
    nesting_warning: Option<String>,
    /// The warning about unwanted images that stay because fatsaw only reads their container.
    read_only_warning: Option<String>,
}

/// The language, the triple and the target, by which clang gathers the inputs of a device link.
type DeviceLinkKey = (Kind, String, Target);

/// Some images of one inventory, told apart by their addresses.
struct ImageIds(HashSet<usize>);

impl ImageIds {
    fn of(images: &[&Image]) -> Self {
        Self(images.iter().map(|&image| std::ptr::from_ref(image).addr()).collect())
    }

    fn contains(&self, image: &Image) -> bool {
        self.0.contains(&std::ptr::from_ref(image).addr())
    }
}

#[derive(Default)]
pub(in crate::edit) struct Findings {
    /// The device links that some object keeps an image for. Clang links only images with equal
    /// targets, so all objects must keep their images for these links.
    wanted: HashSet<DeviceLinkKey>,
    outcomes: Vec<PruneOutcome>,
    of_removed_files: Coverage,
    /// For each set of single-GPU files, whether all files of the set are removed.
    is_set_emptied: BTreeMap<LooseSet, bool>,
}

impl Stepwise for Prune {
    type Findings = Findings;

    const NEEDS_SURVEY: bool = true;

    fn survey(&self, job: &EditJob<'_>, findings: &mut Findings) -> Result<()> {
        let wanted = job.survey(|object| self.wanted_by_links(object))?;
        findings.wanted.extend(wanted.into_iter().flatten());
        Ok(())
    }

    fn removes_files(&self) -> bool {
        self.remove_files
    }

    fn removes(
        &self,
        file: &PackagedFile,
        input: &Input,
        selection: &Selection,
        findings: &mut Findings,
    ) -> Result<Option<BTreeSet<String>>> {
        let [member] = input.members()?[..] else { return Ok(None) };
        let is_whole_file =
            member.name.is_none() && !matches!(Magic::of(member.data), Magic::Foreign(_));
        if !self.remove_files || !is_whole_file || !selection.has_member(&member) {
            return Ok(None);
        }
        let inventory = Inventory::of(&member)?;
        let is_removed = self.can_do_without(&inventory, selection);
        let duty = duty_of(file, &inventory);
        for set in inventory.images().filter_map(|image| duty.set_of(image)) {
            *findings.is_set_emptied.entry(set).or_insert(true) &= is_removed;
        }
        if !is_removed {
            return Ok(None);
        }
        findings.of_removed_files.targets.extend(inventory.images().map(Image::target_name));
        findings
            .of_removed_files
            .present
            .merge(PresentTargets::of(inventory.images().map(Image::offer)));
        Ok(Some(inventory.images().map(|image| image.target.processor().to_owned()).collect()))
    }

    fn kept_gpus(&self) -> &[Target] {
        &self.keep
    }

    fn apply(&self, job: &mut EditJob<'_>, findings: &mut Findings) -> Result<bool> {
        if self.keep.is_empty() {
            bail!("name at least one GPU to keep");
        }
        let selection = &job.options.selection;
        let wanted = &findings.wanted;
        let outcomes = job.apply(|object| {
            let inventory = Inventory::with_prelinked(&object.member)?;
            self.plan(&inventory, selection, wanted).within(|| object.member)
        })?;
        for outcome in &outcomes {
            outcome.remarks.report(job);
        }
        let has_images = outcomes.iter().any(|outcome| !outcome.coverage.targets.is_empty());
        findings.outcomes.extend(outcomes);
        Ok(has_images)
    }

    fn conclude(&self, job: &mut EditJob<'_>, findings: Findings) -> Result<()> {
        if let Some(compress) = &self.compress {
            let members = findings.outcomes.iter();
            compress.report(job, members.map(|member| (&member.compression, &member.remarks)));
        }

        let emptied = findings.is_set_emptied.iter().filter(|&(_, &is_emptied)| is_emptied);
        warn_of_emptied_sets(
            job,
            &Vec::from_iter(emptied.map(|(set, _)| set.label(Path::new("")))),
        );

        let mut coverage = findings.of_removed_files;
        for outcome in findings.outcomes {
            coverage.merge(outcome.coverage);
        }
        coverage.report(job, &self.keep, self.allow_empty)
    }
}

impl Prune {
    /// Whether a file is only device code, and it is certain that no kept GPU loads any of it.
    fn can_do_without(&self, inventory: &Inventory<'_>, selection: &Selection) -> bool {
        let is_droppable = |image: &Image| {
            image.format != Format::Unknown
                && image.target.has_known_reach()
                && selection.has_image(image)
                && !self.keeps(image, &[], &HashSet::new())
        };
        let is_loaded =
            |set: &Alternatives<'_>| self.keep.iter().any(|it| !loaded_by(it, set).is_empty());
        matches!(inventory.host, HostFile::None)
            && inventory.fat_binaries.iter().all(|it| it.host.is_none())
            && inventory.images().next().is_some()
            && inventory.images().all(is_droppable)
            && !alternatives(inventory).iter().any(is_loaded)
    }

    /// Returns the device links of the unlinked images that the kept GPUs choose from `object`.
    fn wanted_by_links(&self, object: &EditedObject<'_>) -> Result<Vec<DeviceLinkKey>> {
        if object.elf().is_none_or(|elf| unlinked_sections(elf).is_empty()) {
            return Ok(Vec::new());
        }
        let inventory = Inventory::of(&object.member)?;
        let sets = alternatives(&inventory);
        let chosen =
            sets.iter().flat_map(|set| self.keep.iter().flat_map(|gpu| loaded_by(gpu, set)));
        Ok(chosen.filter(|image| is_for_clang_to_link(image)).map(device).collect())
    }

    /// Returns how many fewer bytes a link would load from one object after pruning.
    pub(crate) fn saving_in_link(&self, inventory: &Inventory<'_>) -> u64 {
        let dropped = self.choose(inventory, &Selection::default(), &HashSet::new()).dropped;
        let loaded = dropped.into_iter().filter(|image| is_in_loaded_section(inventory, image));
        loaded.map(|image| image.stored_size).sum()
    }

    fn plan<'a>(
        &self,
        inventory: &Inventory<'a>,
        selection: &Selection,
        wanted: &HashSet<DeviceLinkKey>,
    ) -> Result<(EditPlan<'a>, PruneOutcome)> {
        let Removals { dropped, mut coverage, mut nesting_warning, read_only_warning } =
            self.choose(inventory, selection, wanted);
        coverage.present = PresentTargets::of(inventory.images().map(Image::offer));
        coverage.has_dropped_ptx = dropped.iter().any(|image| image.format == Format::Ptx);
        let dropped = ImageIds::of(&dropped);
        let mut changes = rebuild_without(inventory, &dropped)?;

        let mut compression = Effects::default();
        if let Some(compress) = &self.compress {
            (changes, compression) =
                compress.on_top_of(inventory, selection, changes, |it| dropped.contains(it))?;
            // Compression leaves every inner container alone, and not only those that were spared.
            let selected = inventory.images().filter(|image| selection.has_image(image));
            nesting_warning = inventory.left_whole(selected.filter(|it| !dropped.contains(it)));
        }

        let (plan, mut remarks) = repack(inventory, changes)?;
        remarks.warnings.extend(nesting_warning);
        // `Compress::report` warns of read-only containers itself.
        remarks.warnings.extend(read_only_warning.filter(|_| self.compress.is_none()));
        describe_drops(inventory, &dropped, &mut remarks);
        for useless in &mut coverage.useless {
            if remarks.held.contains_key(&useless.fat_binary) {
                useless.is_emptied = false;
            }
        }
        Ok((plan, PruneOutcome { remarks, compression, coverage }))
    }

    fn choose<'i>(
        &self,
        inventory: &'i Inventory<'_>,
        selection: &Selection,
        wanted: &HashSet<DeviceLinkKey>,
    ) -> Removals<'i> {
        let mut coverage = Coverage::default();
        let mut dropped = Vec::new();
        for set in alternatives(inventory) {
            if !set.iter().any(|image| selection.has_image(image)) {
                continue;
            }
            let loaded = Vec::from_iter(self.keep.iter().map(|gpu| loaded_by(gpu, &set)));
            if !inventory.is_left_over_from_link(set[0]) {
                self.note_coverage(inventory, &set, &loaded, &mut coverage);
            }
            if loaded.iter().all(Vec::is_empty) && !self.may_empty(&set) {
                continue;
            }

            for image in set {
                if selection.has_image(image) && !self.keeps(image, &loaded, wanted) {
                    dropped.push(image);
                }
            }
        }
        let nesting_warning = inventory.spare_inner_containers(&mut dropped);
        let spared = dropped.extract_if(.., |image| image.container.is_read_only()).last();
        let read_only_warning =
            spared.map(|it| container::read_only_warning(inventory, it.container));
        Removals { dropped, coverage, nesting_warning, read_only_warning }
    }

    /// Whether `image` stays. `loaded` has, for each kept GPU, the images that the GPU would load
    /// from the set of `image`.
    fn keeps(
        &self,
        image: &Image,
        loaded: &[Vec<&Image>],
        wanted: &HashSet<DeviceLinkKey>,
    ) -> bool {
        loaded.iter().flatten().any(|kept| kept.is_twin_of(image))
            || (self.keep_portable && matches!(image.format, Format::Ptx | Format::Spirv))
            || image.is_of_unknown_entry_type()
            || (is_for_clang_to_link(image) && wanted.contains(&device(image)))
    }

    fn may_empty(&self, set: &Alternatives<'_>) -> bool {
        self.allow_empty
            && set[0].container != Container::Bare
            && !set[0].container.is_read_only()
            && !set.iter().any(|image| image.is_unknown_and_nested())
    }

    /// Records in `coverage` how `set` serves the kept GPUs. `loaded` has, for each kept GPU, the
    /// images that the GPU would load from `set`.
    fn note_coverage(
        &self,
        inventory: &Inventory<'_>,
        set: &Alternatives<'_>,
        loaded: &[Vec<&Image>],
        coverage: &mut Coverage,
    ) {
        let fat_binary = set[0].fat_binary;
        let targets = BTreeSet::from_iter(set.iter().map(|image| image.target_name()));
        let description =
            format!("fat binary {fat_binary} of {} ({})", inventory.member, list(&targets));
        coverage.targets.extend(targets);

        if loaded.iter().all(Vec::is_empty) {
            let size = set.iter().map(|image| image.stored_size).sum();
            let is_emptied = self.may_empty(set);
            coverage.useless.push(Useless { description, fat_binary, size, is_emptied });
            return;
        }

        // The other kept GPUs have files of their own.
        let is_one_of_many = self.remove_files && matches!(inventory.host, HostFile::None);
        for (gpu, images) in self.keep.iter().zip(loaded) {
            if !images.is_empty() {
                coverage.served.insert(gpu.clone());
                for mode in gpu.unserved_modes(set).into_iter().filter(|mode| mode != gpu) {
                    coverage.lacking_modes.entry(mode).or_default().push(description.clone());
                }
                if gpu.needs_newer_cuda_for(images) {
                    coverage.doubtful.entry(gpu.clone()).or_default().push(description.clone());
                }
            } else if is_of_same_vendor(gpu, set) && !is_one_of_many {
                coverage.lacking.entry(gpu.clone()).or_default().push(description.clone());
            }
        }
    }
}

fn rebuild_without<'a>(inventory: &Inventory<'a>, dropped: &ImageIds) -> Result<Changes<'a>> {
    parallel::try_map(&inventory.fat_binaries, |fat_binary| {
        let mut edits = Vec::new();
        for image in &fat_binary.images {
            edits.push(if dropped.contains(image) { EntryEdit::Remove } else { EntryEdit::Keep });
        }
        if !edits.contains(&EntryEdit::Remove) {
            return Ok(None);
        }
        container::rebuild(fat_binary, &edits).map(Some)
    })
}

/// Adds a line to the printed plan for each fat binary that loses images.
fn describe_drops(inventory: &Inventory<'_>, dropped: &ImageIds, remarks: &mut Remarks) {
    for (position, fat_binary) in inventory.fat_binaries.iter().enumerate() {
        let gone = fat_binary.images.iter().filter(|image| dropped.contains(image));
        let names = gone.map(|image| format!("{} {}", image.target_name(), image.format.name()));
        let names = Vec::from_iter(names);
        if !names.is_empty() && !remarks.held.contains_key(&position) {
            remarks.plan.push(format!(
                "{}: drop {} from fat binary {position}",
                inventory.member,
                names.join(", ")
            ));
        }
    }
}

fn is_in_loaded_section(inventory: &Inventory<'_>, image: &Image) -> bool {
    let section = inventory.elf().zip(inventory.fat_binaries[image.fat_binary].section);
    section.is_some_and(|(elf, index)| elf.sections[index].has_flag(abi::SHF_ALLOC))
}

fn device(image: &Image) -> DeviceLinkKey {
    (image.kind, image.triple.clone(), image.target.clone())
}

fn is_for_clang_to_link(image: &Image) -> bool {
    !image.linked && image.container.holds_one_image()
}

/// Whether `set` has code for the vendor of `gpu`. An AMD GPU that finds nothing in an NVIDIA
/// fatbin needs no warning.
fn is_of_same_vendor(gpu: &Target, set: &Alternatives<'_>) -> bool {
    set.iter().any(|image| Vendor::of(&image.triple, &image.target) == Vendor::of("", gpu))
}

/// Returns the images of `set` that `gpu` may load. A link may ask for LTO-IR or for machine code,
/// so the best image of each kind counts.
fn loaded_by<'i>(gpu: &Target, set: &Alternatives<'i>) -> Vec<&'i Image> {
    let known = set.iter().filter(|image| !image.is_of_unknown_entry_type());
    let (for_lto, others): (Vec<&Image>, Vec<&Image>) =
        known.partition(|image| image.format == Format::LtoIr);
    [best_for(gpu, &for_lto), best_for(gpu, &others)].concat()
}

/// Returns what `gpu` chooses in each of its modes, and what only some releases of CUDA would load.
fn best_for<'i>(gpu: &Target, images: &[&'i Image]) -> Vec<&'i Image> {
    let offers = Vec::from_iter(images.iter().map(|image| image.offer()));
    let certain = gpu.choose(&offers).into_iter().filter_map(|choice| choice.image);
    certain.chain(gpu.choose_in_newer_cuda(&offers)).map(|position| images[position]).collect()
}
