//! `compress`: changes how bundles and fatbins are compressed.

use std::collections::BTreeSet;

use super::container;
use super::repack::{Remarks, repack};
use crate::edit::job::Job;
use crate::edit::stepwise::Stepwise;
use crate::error::{Within, bail};
use crate::format::bytes::Rope;
use crate::format::{Magic, compressed, nv_fatbin};
use crate::inventory::FatBinary;
use crate::{Compression, Container, Image, Inventory, Result, parallel};

/// How [`Edit::Compress`](crate::Edit::Compress) stores device code. The default is zstd.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Compress {
    /// Zlib is only for bundles, and LZ4 only for fatbins.
    pub method: Compression,
    /// The codec's level. With one, what already has the method is compressed again.
    pub level: Option<u8>,
    /// Of compressed bundles: 2 or 3. By default each keeps its own, but version 1 and new ones
    /// become 2.
    pub bundle_version: Option<u16>,
}

impl Default for Compress {
    fn default() -> Self {
        Self { method: Compression::Zstd, level: None, bundle_version: None }
    }
}

/// What compressing one member showed.
pub(in crate::edit) struct Outcome {
    remarks: Remarks,
    /// For each fat binary that changed, its position and which runtimes load it.
    runtimes: Vec<(usize, &'static str)>,
    is_selected: bool,
    /// The member, if it has selected images with no compressed form.
    left_out: Option<String>,
}

impl Stepwise for Compress {
    type Findings = Vec<Outcome>;

    fn apply(&self, job: &mut Job<'_>, findings: &mut Vec<Outcome>) -> Result<bool> {
        let selection = &job.options.selection;
        let outcomes = job.apply(|object| {
            let inventory = Inventory::of(&object.member)?;
            let change = |fat_binary| self.change(fat_binary, |image| selection.has_image(image));
            let changes =
                parallel::try_map(&inventory.fat_binaries, change).within(|| object.member)?;
            let selected = || {
                inventory.fat_binaries.iter().zip(&changes).enumerate().filter(|(_, (old, _))| {
                    old.images.iter().any(|image| selection.has_image(image))
                })
            };
            let is_selected = selected().next().is_some();
            let is_left_out = selected().any(|(_, (old, _))| !is_compressible(old.container));
            let mut runtimes: Vec<_> = selected()
                .filter_map(|(index, (_, new))| Some((index, self.runtimes(new.as_ref()?.start()))))
                .collect();
            let (plan, remarks) = repack(&inventory, changes).within(|| object.member)?;
            runtimes.retain(|(index, _)| !remarks.held.contains_key(index));
            Ok((
                plan,
                Outcome {
                    remarks,
                    runtimes,
                    is_selected,
                    left_out: if is_left_out { Some(object.member.to_string()) } else { None },
                },
            ))
        })?;
        outcomes.iter().for_each(|outcome| outcome.remarks.report(job));
        let has_images = outcomes.iter().any(|outcome| outcome.is_selected);
        findings.extend(outcomes);
        Ok(has_images)
    }

    fn conclude(&self, job: &mut Job<'_>, outcomes: Vec<Outcome>) -> Result<()> {
        let selection = &job.options.selection;
        if !selection.is_everything() && !outcomes.iter().any(|outcome| outcome.is_selected) {
            job.missing("an image that the selection matches")?;
        }
        if let Some(member) = outcomes
            .iter()
            .find_map(|outcome| outcome.left_out.as_ref())
            .filter(|_| self.method != Compression::None)
        {
            job.report.notes.push(format!(
                "{member}: rdc sections, OffloadBinaries and bare images have no compressed form, and stay as they are"
            ));
        }
        let runtimes: BTreeSet<_> = outcomes
            .iter()
            .flat_map(|outcome| &outcome.runtimes)
            .map(|(_, runtimes)| *runtimes)
            .collect();
        job.report.notes.extend(runtimes.into_iter().map(str::to_owned));
        Ok(())
    }
}

impl Compress {
    /// A bundle is compressed as a whole, so one selected image selects it.
    fn change<'a>(
        &self,
        fat_binary: &FatBinary<'a>,
        is_selected: impl Fn(&Image) -> bool + Sync,
    ) -> Result<Option<Rope<'a>>> {
        if !is_compressible(fat_binary.container) || !fat_binary.images.iter().any(&is_selected) {
            return Ok(None);
        }
        self.recompress(container::stored(fat_binary)?, |index| {
            is_selected(&fat_binary.images[index])
        })
    }

    /// The container `stored` in the new form, unless it has that already or has no other.
    pub(crate) fn recompress<'a>(
        &self,
        stored: &'a [u8],
        is_selected: impl Fn(usize) -> bool + Sync,
    ) -> Result<Option<Rope<'a>>> {
        if let Some(version) = self.bundle_version.filter(|version| !matches!(version, 2 | 3)) {
            bail!("fatsaw writes compressed bundles of version 2 or 3, not {version}");
        }
        let bundle =
            |plain: &[u8], version| compressed::write(plain, self.method, self.level, version);
        Ok(match Magic::of(stored) {
            Magic::Bundle if self.method != Compression::None => {
                Some(Rope::of(bundle(stored, self.bundle_version)?))
            }
            Magic::CompressedBundle => {
                let old = compressed::parse(stored)?;
                // Version 1 crashes the first runtime that reads compressed bundles.
                let version = self.bundle_version.unwrap_or(old.version.max(2));
                match self.method {
                    Compression::None => Some(Rope::of(old.inflate()?)),
                    _ if (old.method, old.version, self.level) == (self.method, version, None) => {
                        None
                    }
                    _ => Some(Rope::of(bundle(&old.inflate()?, Some(version))?)),
                }
            }
            Magic::NvFatbin => {
                let entries: Vec<_> =
                    nv_fatbin::parse(stored)?.entries.into_iter().enumerate().collect();
                let new = parallel::try_map(&entries, |(index, entry)| {
                    if is_selected(*index) { self.nv_entry(entry) } else { Ok(None) }
                })?;
                new.iter().any(Option::is_some).then(|| {
                    let mut out = Rope::default();
                    for ((_, old), new) in entries.iter().zip(new) {
                        out.append(new.map_or(Rope::of(old.stored), Rope::of));
                    }
                    nv_fatbin::write(out)
                })
            }
            _ => None,
        })
    }

    fn nv_entry(&self, old: &nv_fatbin::Entry<'_>) -> Result<Option<Vec<u8>>> {
        let is_done = old.compression == self.method
            && (self.level.is_none() || self.method != Compression::Zstd);
        if is_done || !matches!(old.kind, nv_fatbin::KIND_PTX | nv_fatbin::KIND_CUBIN) {
            return Ok(None);
        }
        let image = old
            .compression
            .inflate(old.payload, old.inflated_size)
            .within(|| format!("the image for {}", old.target))?;
        let new = nv_fatbin::write_entry(old.header, &image, self.method, self.level)?;
        Ok(Some(new)
            .filter(|new| old.compression != Compression::None || new.len() < old.stored.len()))
    }

    /// Who can load a container that this has written, and that begins with `start`.
    fn runtimes(&self, start: &[u8]) -> &'static str {
        match (Magic::of(start), self.method) {
            (Magic::NvFatbin, Compression::Zstd) => {
                "fatbins with zstd need a driver for CUDA 12.4 or later; --method lz4 suits older ones"
            }
            (Magic::NvFatbin, _) => {
                "the images that were rewritten need no newer CUDA driver than their code does"
            }
            (Magic::CompressedBundle, _) if start.get(4) == Some(&2) => {
                "compressed bundles of version 2 load on ROCm 6.2 and later"
            }
            (Magic::CompressedBundle, _) => {
                "compressed bundles of version 3 load on ROCm 7.2 and later; --bundle-version 2 suits ROCm 6.2"
            }
            _ => "plain bundles load on every ROCm that knows their code",
        }
    }
}

fn is_compressible(container: Container) -> bool {
    matches!(container, Container::Bundle | Container::CompressedBundle | Container::NvFatbin)
}
