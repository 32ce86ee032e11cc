//! `prune`: keeps of each fat binary what some GPUs would load.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::compress::{Compress, Effects};
use super::container;
use super::repack::{Remarks, repack};
use crate::edit::Plan;
use crate::edit::job::{Job, Object};
use crate::edit::stepwise::Stepwise;
use crate::error::{Within, bail};
use crate::format::container::EntryEdit;
use crate::format::elf::abi;
use crate::inventory::{Alternatives, alternatives, unlinked_sections};
use crate::target::Vendor;
use crate::text::{count, show};
use crate::{Container, Format, Image, Inventory, Kind, Result, Selection, Target, parallel};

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
    /// Also compresses what stays, in the same rewrite.
    pub compress: Option<Compress>,
}

/// What pruning one member showed.
#[derive(Default)]
struct Outcome {
    remarks: Remarks,
    compression: Effects,
    /// The GPUs that found an image somewhere.
    served: BTreeSet<Target>,
    /// For each GPU, the fat binaries without an image for it.
    lacking: BTreeMap<Target, Vec<String>>,
    /// For each GPU, the fat binaries whose image for it only newer releases of CUDA load.
    doubtful: BTreeMap<Target, Vec<String>>,
    useless: Vec<Useless>,
    targets: BTreeSet<String>,
}

/// A fat binary without an image for any of the GPUs.
struct Useless {
    name: String,
    fat_binary: usize,
    size: u64,
    is_emptied: bool,
}

type Device = (Kind, String, Target);

#[derive(Default)]
pub(in crate::edit) struct Findings {
    /// Clang links only equal targets, so what one object keeps, the others keep too.
    wanted: HashSet<Device>,
    outcomes: Vec<Outcome>,
}

impl Stepwise for Prune {
    type Findings = Findings;

    const NEEDS_SURVEY: bool = true;

    fn survey(&self, job: &Job<'_>, findings: &mut Findings) -> Result<()> {
        let wanted = job.survey(|object| self.wanted_by_links(object))?;
        findings.wanted.extend(wanted.into_iter().flatten());
        Ok(())
    }

    fn apply(&self, job: &mut Job<'_>, findings: &mut Findings) -> Result<bool> {
        if self.keep.is_empty() {
            bail!("name at least one GPU to keep");
        }
        let (selection, wanted) = (&job.options.selection, &findings.wanted);
        let outcomes = job.apply(|object| {
            let inventory = Inventory::with_prelinked(&object.member)?;
            self.plan(&inventory, selection, wanted).within(|| object.member)
        })?;
        outcomes.iter().for_each(|outcome| outcome.remarks.report(job));
        let has_images = outcomes.iter().any(|outcome| !outcome.targets.is_empty());
        findings.outcomes.extend(outcomes);
        Ok(has_images)
    }

    fn conclude(&self, job: &mut Job<'_>, findings: Findings) -> Result<()> {
        if let Some(compress) = &self.compress {
            let members = findings.outcomes.iter();
            compress.report(job, members.map(|member| (&member.compression, &member.remarks)));
        }
        self.report_gaps(job, &findings.outcomes)
    }
}

impl Prune {
    fn wanted_by_links(&self, object: &Object<'_>) -> Result<Vec<Device>> {
        if object.elf().is_none_or(|elf| unlinked_sections(elf).is_empty()) {
            return Ok(Vec::new());
        }
        let inventory = Inventory::of(&object.member)?;
        let sets = alternatives(&inventory);
        let chosen =
            sets.iter().flat_map(|set| self.keep.iter().flat_map(|gpu| loaded_by(gpu, set)));
        Ok(chosen.filter(|image| is_for_clang_to_link(image)).map(device).collect())
    }

    /// How many bytes less a link would load from one object.
    pub(crate) fn saving_in_link(&self, inventory: &Inventory<'_>) -> u64 {
        let is_loaded = |image: &&Image| {
            let section = inventory.elf().zip(inventory.fat_binaries[image.fat_binary].section);
            section.is_some_and(|(elf, index)| elf.sections[index].has_flag(abi::SHF_ALLOC))
        };
        let (dropped, _) = self.choose(inventory, &Selection::default(), &HashSet::new());
        dropped.into_iter().filter(is_loaded).map(|image| image.stored_size).sum()
    }

    /// The images that go.
    fn choose<'i>(
        &self,
        inventory: &'i Inventory<'_>,
        selection: &Selection,
        wanted: &HashSet<Device>,
    ) -> (Vec<&'i Image>, Outcome) {
        let mut outcome = Outcome::default();
        let mut dropped = Vec::new();
        for set in alternatives(inventory)
            .iter()
            .filter(|set| set.iter().any(|image| selection.has_image(image)))
        {
            let targets: BTreeSet<String> = set.iter().map(|image| image.target_name()).collect();
            let name = format!(
                "fat binary {} of {} ({})",
                set[0].fat_binary,
                inventory.member,
                list(&targets)
            );
            outcome.targets.extend(targets);
            let loaded: Vec<Vec<&Image>> =
                self.keep.iter().map(|gpu| loaded_by(gpu, set)).collect();
            let is_useless = loaded.iter().all(Vec::is_empty);
            for (gpu, images) in self.keep.iter().zip(&loaded) {
                if !images.is_empty() {
                    outcome.served.insert(gpu.clone());
                    if gpu.needs_newer_cuda_for(images) {
                        outcome.doubtful.entry(gpu.clone()).or_default().push(name.clone());
                    }
                } else if !is_useless && is_of_same_vendor(gpu, set) {
                    outcome.lacking.entry(gpu.clone()).or_default().push(name.clone());
                }
            }
            if is_useless {
                let is_emptied = self.allow_empty
                    && set[0].container != Container::Bare
                    && !set.iter().any(|image| image.is_unknown_and_nested());
                let size = set.iter().map(|image| image.stored_size).sum();
                outcome.useless.push(Useless {
                    name,
                    fat_binary: set[0].fat_binary,
                    size,
                    is_emptied,
                });
                if !is_emptied {
                    continue;
                }
            }
            let stays = |image: &Image| {
                // Twins stay together: nothing tells which of them a runtime takes.
                loaded.iter().flatten().any(|kept| {
                    (kept.format, &kept.triple, &kept.target)
                        == (image.format, &image.triple, &image.target)
                }) || (self.keep_portable && matches!(image.format, Format::Ptx | Format::Spirv))
                    || image.is_of_unknown_entry_type()
                    || (is_for_clang_to_link(image) && wanted.contains(&device(image)))
                    || !selection.has_image(image)
            };
            dropped.extend(set.iter().filter(|image| !stays(image)));
        }
        outcome.remarks.warnings.extend(inventory.spare_inner_containers(&mut dropped));
        (dropped, outcome)
    }

    fn plan<'a>(
        &self,
        inventory: &Inventory<'a>,
        selection: &Selection,
        wanted: &HashSet<Device>,
    ) -> Result<(Plan<'a>, Outcome)> {
        let (dropped, mut outcome) = self.choose(inventory, selection, wanted);
        let dropped: HashSet<usize> =
            dropped.into_iter().map(|image| std::ptr::from_ref(image).addr()).collect();
        let goes = |image: &Image| dropped.contains(&std::ptr::from_ref(image).addr());
        let mut changes = parallel::try_map(&inventory.fat_binaries, |fat_binary| {
            let edits: Vec<_> = fat_binary
                .images
                .iter()
                .map(|image| if goes(image) { EntryEdit::Remove } else { EntryEdit::Keep })
                .collect();
            edits
                .contains(&EntryEdit::Remove)
                .then(|| container::rebuild(fat_binary, &edits))
                .transpose()
        })?;
        if let Some(compress) = &self.compress {
            (changes, outcome.compression) =
                compress.on_top_of(inventory, selection, changes, goes)?;
            // Compression leaves every inner container alone, and not only those that were spared.
            let kept = inventory.images().filter(|it| selection.has_image(it) && !goes(it));
            outcome.remarks.warnings = Vec::from_iter(inventory.left_whole(kept));
        }
        let (plan, mut remarks) = repack(inventory, changes)?;
        remarks.warnings.append(&mut outcome.remarks.warnings);
        for useless in &mut outcome.useless {
            useless.is_emptied &= !remarks.held.contains_key(&useless.fat_binary);
        }
        for (index, fat_binary) in inventory
            .fat_binaries
            .iter()
            .enumerate()
            .filter(|(index, _)| !remarks.held.contains_key(index))
        {
            let gone = fat_binary.images.iter().filter(|image| goes(image));
            let gone: Vec<String> = gone
                .map(|image| format!("{} {}", image.target_name(), image.format.name()))
                .collect();
            if !gone.is_empty() {
                remarks.plan.push(format!(
                    "{}: drop {} from fat binary {index}",
                    inventory.member,
                    gone.join(", ")
                ));
            }
        }
        Ok((plan, Outcome { remarks, ..outcome }))
    }

    fn report_gaps(&self, job: &mut Job<'_>, outcomes: &[Outcome]) -> Result<()> {
        let targets: BTreeSet<String> =
            outcomes.iter().flat_map(|outcome| outcome.targets.iter().cloned()).collect();
        for gpu in &self.keep {
            let name = show(gpu.to_string());
            // A slip like `sm90` must not cost all the code.
            let may_be_empty = self.allow_empty && Vendor::of("", gpu) != Vendor::Other;
            let is_served = outcomes.iter().any(|outcome| outcome.served.contains(gpu));
            if !is_served && !may_be_empty && !job.options.allow_missing {
                let there = if targets.is_empty() {
                    "no device code that fatsaw can read".to_owned()
                } else {
                    format!("only {}", list(&targets))
                };
                bail!(
                    "no fat binary has an image that {name} would load: the inputs have {there}. \
                     --allow-missing accepts that{}. What only `list --scan` finds cannot be pruned",
                    if self.allow_empty {
                        ""
                    } else {
                        ", and --allow-empty empties what serves no kept GPU"
                    }
                );
            }
            let lacking: Vec<&String> =
                outcomes.iter().filter_map(|outcome| outcome.lacking.get(gpu)).flatten().collect();
            if let Some(first) = lacking.first() {
                job.warn(format_args!(
                    "{name} would load nothing from {first}{}",
                    and_others(lacking.len())
                ));
            }
            let doubtful = outcomes.iter().filter_map(|outcome| outcome.doubtful.get(gpu));
            let doubtful = Vec::from_iter(doubtful.flatten());
            if let Some(first) = doubtful.first() {
                job.warn(format_args!(
                    "{name} cannot count on {first}{}: what was kept for it is another target's \
                     code, which CUDA 12 does not accept for this Tegra GPU",
                    and_others(doubtful.len())
                ));
            }
        }
        let gpus = list(&self.keep.iter().map(|gpu| show(gpu.to_string())).collect());
        for is_emptied in [true, false] {
            let all = outcomes.iter().flat_map(|outcome| &outcome.useless);
            let useless: Vec<&Useless> =
                all.filter(|useless| useless.is_emptied == is_emptied).collect();
            let Some(Useless { name, .. }) = useless.first() else { continue };
            let bytes: u64 = useless.iter().map(|useless| useless.size).sum();
            let fate = match (is_emptied, self.allow_empty) {
                (true, _) => "emptied, as --allow-empty asks".to_owned(),
                (false, true) => "left whole".to_owned(),
                (false, false) => format!("left whole; --allow-empty drops those {bytes} bytes"),
            };
            job.warn(format_args!(
                "nothing for {gpus} is in {name}{}: {fate}",
                and_others(useless.len())
            ));
        }
        Ok(())
    }
}

fn list(names: &BTreeSet<String>) -> String {
    Vec::from_iter(names.iter().map(String::as_str)).join(", ")
}

fn and_others(total: usize) -> String {
    if total > 1 { format!(" or {}", count(total - 1, "other one")) } else { String::new() }
}

fn device(image: &Image) -> Device {
    (image.kind, image.triple.clone(), image.target.clone())
}

fn is_for_clang_to_link(image: &Image) -> bool {
    !image.linked && image.container.holds_one_image()
}

/// Nobody expects an AMD GPU to load a fatbin of NVIDIA's.
fn is_of_same_vendor(gpu: &Target, set: &Alternatives<'_>) -> bool {
    set.iter().any(|image| Vendor::of(&image.triple, &image.target) == Vendor::of("", gpu))
}

/// A link may ask for LTO-IR or for machine code, so the best of each counts. So does what only
/// some releases of CUDA would load.
fn loaded_by<'i>(gpu: &Target, set: &Alternatives<'i>) -> Vec<&'i Image> {
    let known = set.iter().filter(|image| !image.is_of_unknown_entry_type());
    let (for_lto, others): (Vec<&Image>, Vec<&Image>) =
        known.partition(|image| image.format == Format::LtoIr);
    let choose = |images: Vec<&'i Image>| {
        let offers: Vec<_> = images.iter().map(|image| image.offer()).collect();
        let certain = gpu.choose(&offers).into_iter().filter_map(|choice| choice.image);
        certain.chain(gpu.choose_in_newer_cuda(&offers)).map(move |position| images[position])
    };
    choose(for_lto).chain(choose(others)).collect()
}
