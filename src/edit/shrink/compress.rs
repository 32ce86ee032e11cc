//! `compress`: changes how bundles and fatbins are compressed.

use std::collections::BTreeSet;

use super::container::{self, read_only_warning};
use super::layout::Changes;
use super::remarks::Remarks;
use super::repack::repack;
use crate::edit::job::EditJob;
use crate::edit::stepwise::Stepwise;
use crate::error::{Within, bail};
use crate::format::bytes::Rope;
use crate::format::container::{Compressor, Recompression};
use crate::format::cuda_release::CudaRelease;
use crate::inventory::FatBinary;
use crate::{
    Compression, Container, Format, Image, Inventory, Result, Selection, naming, parallel,
};

/// How [`Edit::Compress`](crate::Edit::Compress) stores device code. The default is zstd.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Compress {
    /// Zlib is only for bundles, and LZ4 only for fatbins.
    pub method: Compression,
    /// The codec's level. If a level is given, data that already uses `method` is compressed again.
    pub level: Option<u8>,
    /// The version of compressed bundles: 2 or 3. By default each bundle keeps its version, but
    /// bundles of version 1 and newly compressed bundles get version 2.
    pub bundle_version: Option<u16>,
}

impl Default for Compress {
    fn default() -> Self {
        Self { method: Compression::Zstd, level: None, bundle_version: None }
    }
}

/// The outcome of compressing one member.
pub(in crate::edit) struct CompressOutcome {
    effects: Effects,
    remarks: Remarks,
}

/// What became of the fat binaries of one member.
#[derive(Default)]
pub(super) struct Effects {
    /// For each fat binary that changed, its position and which runtimes load it.
    runtimes: Vec<(usize, &'static str)>,
    is_selected: bool,
    /// The member's name, if the member has selected images in a container with no compressed form.
    left_out: Option<String>,
    /// The warning about a container that fatsaw only reads.
    read_only: Option<String>,
    has_lz4_for_nvlink: bool,
}

impl Stepwise for Compress {
    type Findings = Vec<CompressOutcome>;

    fn apply(&self, job: &mut EditJob<'_>, findings: &mut Vec<CompressOutcome>) -> Result<bool> {
        let selection = &job.options.selection;
        let outcomes = job.apply(|object| {
            let inventory = Inventory::of(&object.member)?;
            let unchanged = vec![None; inventory.fat_binaries.len()];
            let (changes, effects) = self
                .on_top_of(&inventory, selection, unchanged, |_| false)
                .within(|| object.member)?;
            let (plan, mut remarks) = repack(&inventory, changes).within(|| object.member)?;
            let selected = inventory.images().filter(|image| selection.has_image(image));
            remarks.warnings.extend(inventory.left_whole(selected));
            Ok((plan, CompressOutcome { effects, remarks }))
        })?;
        for outcome in &outcomes {
            outcome.remarks.report(job);
        }
        let has_images = outcomes.iter().any(|outcome| outcome.effects.is_selected);
        findings.extend(outcomes);
        Ok(has_images)
    }

    fn conclude(&self, job: &mut EditJob<'_>, outcomes: Vec<CompressOutcome>) -> Result<()> {
        let has_images = outcomes.iter().any(|outcome| outcome.effects.is_selected);
        if !job.options.selection.is_everything() && !has_images {
            job.missing("an image that the selection matches")?;
        }
        self.report(job, outcomes.iter().map(|outcome| (&outcome.effects, &outcome.remarks)));
        Ok(())
    }
}

impl Compress {
    /// Compresses the fat binaries on top of an earlier edit, which has made `changes` and dropped
    /// the images that `is_gone` accepts.
    pub(super) fn on_top_of<'a>(
        &self,
        inventory: &Inventory<'a>,
        selection: &Selection,
        mut changes: Changes<'a>,
        is_gone: impl Fn(&Image) -> bool + Sync,
    ) -> Result<(Changes<'a>, Effects)> {
        let mut effects = Effects::default();
        let mut work = Vec::new();
        for (index, fat_binary) in inventory.fat_binaries.iter().enumerate() {
            let left = fat_binary.images.iter().filter(|image| !is_gone(image));
            let selected: Vec<bool> = left.map(|image| selection.has_image(image)).collect();
            // A bundle is compressed as a whole, so one selected image selects the whole bundle.
            if !selected.contains(&true) || is_prelinked(inventory, fat_binary) {
                continue;
            }
            effects.is_selected = true;
            if fat_binary.container.is_compressible() {
                let needs_lz4 =
                    self.method == Compression::Zstd && is_for_old_nvlink(inventory, fat_binary);
                effects.has_lz4_for_nvlink |= needs_lz4;
                let method = if needs_lz4 { Compression::Lz4 } else { self.method };
                work.push((index, selected, Self { method, ..self.clone() }));
            } else if fat_binary.container.is_read_only() {
                effects.read_only = Some(read_only_warning(inventory, fat_binary.container));
            } else {
                effects.left_out = Some(inventory.member.to_string());
            }
        }

        let results = parallel::try_map(&work, |(index, selected, compress)| {
            let is_selected = |image: usize| selected.get(image) == Some(&true);
            let Some(changed) = &changes[*index] else {
                let stored = container::stored(&inventory.fat_binaries[*index])?;
                return compress.recompress(stored, is_selected);
            };
            let changed = changed.to_vec();
            Ok(compress.recompress(&changed, is_selected)?.map(|new| Rope::of(new.to_vec())))
        })?;
        for ((index, _, compress), new) in work.into_iter().zip(results) {
            if let Some(new) = new {
                if let Some(compressor) = compressor_for(new.start()) {
                    let note = (compressor.runtimes_note)(new.start(), compress.method);
                    effects.runtimes.push((index, note));
                }
                changes[index] = Some(new);
            }
        }
        Ok((changes, effects))
    }

    /// Reports which containers have no compressed form, and which runtimes load the others.
    pub(super) fn report<'o>(
        &self,
        job: &mut EditJob<'_>,
        members: impl Iterator<Item = (&'o Effects, &'o Remarks)>,
    ) {
        let mut left_out = None;
        let mut runtimes = BTreeSet::new();
        for (effects, remarks) in members {
            left_out = left_out.or(effects.left_out.as_ref());
            job.report.warnings.extend(effects.read_only.clone());
            if effects.has_lz4_for_nvlink {
                runtimes.insert(
                    "the rdc objects of CUDA before 12.8 get LZ4, since their nvlink reads no zstd",
                );
            }
            for (index, note) in &effects.runtimes {
                if !remarks.held.contains_key(index) {
                    runtimes.insert(*note);
                }
            }
        }

        if let Some(member) = left_out
            && self.method != Compression::None
        {
            job.report.notes.push(format!(
                "{member}: {} have no compressed form, and stay as they are",
                Container::incompressible_in_words()
            ));
        }
        job.report.notes.extend(runtimes.into_iter().map(str::to_owned));
    }

    /// Returns the container `stored` with the new compression, or `None` if the container has that
    /// compression already or has no compressed form.
    pub(crate) fn recompress<'a>(
        &self,
        stored: &'a [u8],
        is_selected: impl Fn(usize) -> bool + Sync,
    ) -> Result<Option<Rope<'a>>> {
        if let Some(version) = self.bundle_version.filter(|version| !matches!(version, 2 | 3)) {
            bail!("fatsaw writes compressed bundles of version 2 or 3, not {version}");
        }
        let Some(compressor) = compressor_for(stored) else { return Ok(None) };
        let wanted = Recompression {
            method: self.method,
            level: self.level,
            bundle_version: self.bundle_version,
            is_selected: &is_selected,
        };
        (compressor.recompress)(stored, &wanted)
    }
}

/// Returns the compressor of the container that `data` starts with.
fn compressor_for(data: &[u8]) -> Option<&'static Compressor> {
    Container::starting(data)?.definition().compressor.as_ref()
}

/// Whether `fat_binary` is input for an nvlink that cannot read zstd. An unknown CUDA release
/// counts as too old.
fn is_for_old_nvlink(inventory: &Inventory<'_>, fat_binary: &FatBinary<'_>) -> bool {
    const FIRST_NVLINK_WITH_ZSTD: CudaRelease = CudaRelease { major: 12, minor: 8 };
    let Some(image) =
        fat_binary.images.iter().find(|it| matches!(it.format, Format::Cubin | Format::Ptx))
    else {
        return false;
    };
    let release =
        || CudaRelease::of_image(image.format, &fat_binary.open().ok()?.image(image).ok()?);
    fat_binary.container.is_of_nvcc()
        && !image.linked
        && !inventory.is_linked()
        && release() < Some(FIRST_NVLINK_WITH_ZSTD)
}

/// Whether `fat_binary` is relocatable code that `relink` has hidden. Only `prune` edits such code.
fn is_prelinked(inventory: &Inventory<'_>, fat_binary: &FatBinary<'_>) -> bool {
    let name = naming::NV_PRELINKED_SECTION;
    let section = inventory.elf().zip(fat_binary.section);
    section.is_some_and(|(elf, index)| *elf.sections[index].name == *name.as_bytes())
}
