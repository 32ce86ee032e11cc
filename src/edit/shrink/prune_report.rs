//! Tells the user of `prune` which GPUs find no code, and which fat binaries serve no GPU.

use std::collections::{BTreeMap, BTreeSet};

use crate::edit::job::EditJob;
use crate::error::bail;
use crate::target::PresentTargets;
use crate::text::{count, show};
use crate::{Result, Target};

/// How well the selected fat binaries serve the GPUs that are kept. Fat binaries are given by their
/// descriptions.
#[derive(Default)]
pub(super) struct Coverage {
    /// The targets of all images in the selected fat binaries.
    pub targets: BTreeSet<String>,
    /// The targets of all fat binaries, including those that are not selected.
    pub present: PresentTargets,
    /// The GPUs that found an image somewhere.
    pub served: BTreeSet<Target>,
    /// For each GPU, the fat binaries without an image for it.
    pub lacking: BTreeMap<Target, Vec<String>>,
    /// For each mode of a GPU, the fat binaries that serve that GPU only in other modes.
    pub lacking_modes: BTreeMap<Target, Vec<String>>,
    /// For each GPU, the fat binaries that serve the GPU only with newer releases of CUDA.
    pub doubtful: BTreeMap<Target, Vec<String>>,
    pub useless: Vec<Useless>,
    pub has_dropped_ptx: bool,
}

/// A fat binary without an image for any of the GPUs.
pub(super) struct Useless {
    pub description: String,
    /// The fat binary's position in its member.
    pub fat_binary: usize,
    pub size: u64,
    pub is_emptied: bool,
}

impl Coverage {
    /// Adds the coverage of a later member.
    pub fn merge(&mut self, other: Self) {
        self.targets.extend(other.targets);
        self.present.merge(other.present);
        self.served.extend(other.served);
        for (gpu, fat_binaries) in other.lacking {
            self.lacking.entry(gpu).or_default().extend(fat_binaries);
        }
        for (mode, fat_binaries) in other.lacking_modes {
            self.lacking_modes.entry(mode).or_default().extend(fat_binaries);
        }
        for (gpu, fat_binaries) in other.doubtful {
            self.doubtful.entry(gpu).or_default().extend(fat_binaries);
        }
        self.useless.extend(other.useless);
        self.has_dropped_ptx |= other.has_dropped_ptx;
    }

    pub fn report(&self, job: &mut EditJob<'_>, gpus: &[Target], allow_empty: bool) -> Result<()> {
        for gpu in gpus {
            if !job.options.allow_missing {
                self.check_name(gpu, allow_empty)?;
                if !allow_empty {
                    self.check_is_served(gpu)?;
                }
            }
            self.warn_of_gaps(job, gpu);
        }
        self.warn_of_lacking_modes(job);
        if self.has_dropped_ptx {
            let note = "some PTX is dropped; --keep-ptx keeps all of it for later GPUs";
            job.report.notes.push(note.to_owned());
        }
        for is_emptied in [true, false] {
            self.warn_of_useless(job, gpus, is_emptied, allow_empty);
        }
        Ok(())
    }

    /// Refuses a GPU name that looks misspelt. With `--allow-empty`, a typo like `gfx980` would
    /// remove all the code.
    fn check_name(&self, gpu: &Target, allow_empty: bool) -> Result<()> {
        let checked = if allow_empty {
            self.present.check_is_known(gpu)
        } else {
            self.present.check_spelling(gpu)
        };
        if let Err(error) = checked {
            bail!("{error} If the name is right, add --allow-missing");
        }
        Ok(())
    }

    fn check_is_served(&self, gpu: &Target) -> Result<()> {
        if self.served.contains(gpu) {
            return Ok(());
        }

        let present = if self.targets.is_empty() {
            "no device code that fatsaw can read".to_owned()
        } else {
            format!("only {}", list(&self.targets))
        };
        bail!(
            "no fat binary has an image that {} would load: the inputs have {present}. \
             --allow-missing accepts that, and --allow-empty empties what serves no kept GPU. \
             What only `list --scan` finds cannot be pruned",
            show(gpu.to_string())
        );
    }

    fn warn_of_gaps(&self, job: &mut EditJob<'_>, gpu: &Target) {
        let name = show(gpu.to_string());
        if let Some([first, others @ ..]) = self.lacking.get(gpu).map(Vec::as_slice) {
            let others = or_others(others.len());
            job.warn(format_args!("{name} would load nothing from {first}{others}"));
        }
        if let Some([first, others @ ..]) = self.doubtful.get(gpu).map(Vec::as_slice) {
            let others = or_others(others.len());
            job.warn(format_args!(
                "{name} cannot count on {first}{others}: what was kept for it is another target's \
                 code, which CUDA 12 does not accept for this Tegra GPU"
            ));
        }
    }

    fn warn_of_lacking_modes(&self, job: &mut EditJob<'_>) {
        for (mode, fat_binaries) in &self.lacking_modes {
            let [first, others @ ..] = &fat_binaries[..] else { continue };
            job.warn(format_args!(
                "{} would load nothing from {first}{}: the input has code for that GPU only in \
                 another mode",
                show(mode.to_string()),
                or_others(others.len())
            ));
        }
    }

    /// Warns of the useless fat binaries that were emptied if `is_emptied`, and otherwise of those
    /// that were left whole.
    fn warn_of_useless(
        &self,
        job: &mut EditJob<'_>,
        gpus: &[Target],
        is_emptied: bool,
        allow_empty: bool,
    ) {
        let useless = Vec::from_iter(self.useless.iter().filter(|it| it.is_emptied == is_emptied));
        let [first, others @ ..] = &useless[..] else { return };
        let result = if is_emptied {
            "emptied, as --allow-empty asks".to_owned()
        } else if allow_empty {
            "left whole".to_owned()
        } else {
            let bytes: u64 = useless.iter().map(|useless| useless.size).sum();
            format!("left whole; --allow-empty drops those {bytes} bytes")
        };
        job.warn(format_args!(
            "nothing for {} is in {}{}: {result}",
            list(&gpus.iter().map(|gpu| show(gpu.to_string())).collect()),
            first.description,
            or_others(others.len())
        ));
    }
}

/// Warns of each set of single-GPU files that is removed entirely. Afterwards nothing shows that
/// the files existed, so `verify` cannot report their absence.
pub(super) fn warn_of_emptied_sets(job: &mut EditJob<'_>, labels: &[String]) {
    const MOST_NAMED: usize = 10;
    for label in labels.iter().take(MOST_NAMED) {
        job.warn(format_args!("no kept GPU has code among {label}, so none of that code is left"));
    }
    if labels.len() > MOST_NAMED {
        job.warn(format_args!(
            "the same holds for {}",
            count(labels.len() - MOST_NAMED, "more set")
        ));
    }
}

pub(super) fn list(names: &BTreeSet<String>) -> String {
    Vec::from_iter(names.iter().map(String::as_str)).join(", ")
}

fn or_others(others: usize) -> String {
    if others == 0 { String::new() } else { format!(" or {}", count(others, "other one")) }
}
