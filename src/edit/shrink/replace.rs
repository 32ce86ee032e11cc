//! `replace`: swaps one image for another.

use std::collections::HashSet;
use std::path::PathBuf;

use super::container;
use super::repack::repack;
use crate::edit::Plan;
use crate::edit::job::Job;
use crate::error::{Within, bail, error};
use crate::format::container::EntryEdit;
use crate::format::kernels;
use crate::inventory::format_of;
use crate::text::{count, demangle, show_path};
use crate::{Container, Format, Image, Input, Inventory, Result, Selection};

/// What [`Edit::Replace`](crate::Edit::Replace) puts in. It takes the place of the one selected
/// image that has its format and its target.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Replace {
    /// The file of the new image.
    pub image: PathBuf,
    /// Narrows the selection to the images with this [`Image::fat_binary`].
    pub fat_binary: Option<usize>,
}

impl Replace {
    pub(in crate::edit) fn run<'a>(&self, job: &mut Job<'a>, with: &'a Input) -> Result<()> {
        let (new, data) = (described(with)?, with.data());
        let selection = &job.options.selection;
        let selected = job.survey(|object| {
            let inventory = Inventory::of(&object.member)?;
            let images = inventory.images().filter(|image| self.selects(selection, image));
            Ok(images.map(|image| (object.position, image.clone())).collect::<Vec<_>>())
        })?;
        let selected: Vec<(usize, Image)> = selected.into_iter().flatten().collect();
        let fitting: Vec<_> =
            selected.iter().filter(|(_, old)| fits(&new, old, selection)).collect();
        let (position, old) = match fitting[..] {
            [one] => one,
            [] if selected.is_empty() => return job.missing("an image that the selection matches"),
            [] => bail!(
                "{} is {} for {}, and no selected image is: there is {}",
                show_path(&self.image),
                new.format.name(),
                new.target_name(),
                some_of(selected.iter().map(|(_, image)| image))
            ),
            _ => bail!(
                "{} could be replaced: {}; choose one with --target, --member, --section or --fat-binary",
                count(fitting.len(), "image"),
                some_of(fitting.iter().map(|(_, image)| image))
            ),
        };
        let outcomes = job.apply(|object| {
            if object.position != *position {
                return Ok((Plan::default(), None));
            }
            let inventory = Inventory::of(&object.member)?;
            let swap = || {
                let fat_binary = &inventory.fat_binaries[old.fat_binary];
                let opened = fat_binary.open()?;
                let old_data = opened.image(old)?;
                // A fatbin's header does not say whether its cubins are linked.
                if format_of(&old_data) == (Format::Cubin, false) && !new.linked {
                    bail!(
                        "{} is relocatable, and the cubin that it would replace is finished",
                        show_path(&self.image)
                    );
                }
                let is_old =
                    |image: &Image| (&image.range, &image.target) == (&old.range, &old.target);
                let edits: Vec<_> = fat_binary
                    .images
                    .iter()
                    .map(
                        |image| {
                            if is_old(image) { EntryEdit::Replace(data) } else { EntryEdit::Keep }
                        },
                    )
                    .collect();
                let mut changes = vec![None; inventory.fat_binaries.len()];
                changes[old.fat_binary] = Some(container::rebuild(fat_binary, &edits)?);
                let (plan, mut remarks) = repack(&inventory, changes)?;
                if let Some(user) = remarks.held.get(&old.fat_binary) {
                    bail!(
                        "fat binary {} cannot change: {user}, which is no wrapper, refers to it",
                        old.fat_binary
                    );
                }
                remarks.plan.push(format!(
                    "{}: replace the {} for {} in fat binary {}",
                    object.member,
                    old.format.name(),
                    old.target_name(),
                    old.fat_binary
                ));
                remarks.warnings.extend(self.lost_kernels(&old_data, data)?);
                Ok((plan, Some(remarks)))
            };
            swap().within(|| object.member)
        })?;
        outcomes.iter().flatten().for_each(|remarks| remarks.report(job));
        Ok(())
    }

    fn selects(&self, selection: &Selection, image: &Image) -> bool {
        selection.has_image(image)
            && self.fat_binary.is_none_or(|wanted| wanted == image.fat_binary)
    }

    /// The host still registers them.
    fn lost_kernels(&self, old: &[u8], new: &[u8]) -> Result<Option<String>> {
        let kept: HashSet<Vec<u8>> = kernels::read(new)
            .within(|| show_path(&self.image))?
            .into_iter()
            .map(|kernel| kernel.name)
            .collect();
        // A damaged image is a good one to replace.
        let mut lost = kernels::read(old).unwrap_or_default();
        lost.retain(|kernel| !kept.contains(&kernel.name));
        Ok(lost.first().map(|first| {
            let (image, kernels) = (show_path(&self.image), count(lost.len(), "kernel"));
            format!(
                "{image} lacks {kernels} of the old image, such as {}; launching one will fail",
                demangle(&first.name)
            )
        }))
    }
}

fn described(with: &Input) -> Result<Image> {
    let not_an_image = || {
        error!(
            "{} is no single device image; `fatsaw extract` takes images out of containers",
            show_path(with.path())
        )
    };
    let [member] = with.members()?[..] else { return Err(not_an_image()) };
    let inventory = Inventory::of(&member)?;
    match inventory.images().next() {
        Some(image) if image.container == Container::Bare && member.name.is_none() => {
            Ok(image.clone())
        }
        _ => Err(not_an_image()),
    }
}

fn fits(new: &Image, old: &Image, selection: &Selection) -> bool {
    let (theirs, ours) = (old.target.processor(), new.target.processor());
    let has_same_target = match new.format {
        _ if !new.names_processor() => true,
        // A cubin's header does not show every suffix, and plain code suits them all.
        Format::Cubin => theirs == ours || theirs.strip_suffix(['a', 'f']) == Some(ours),
        // Code for either mode can stand in for code for one, if the user names that one.
        _ => {
            new.target == old.target
                || (new.target.covers(&old.target)
                    && (!selection.targets.is_empty() || new.format == Format::Bitcode))
        }
    };
    let has_same_state = new.linked == old.linked
        || new.format == Format::Ptx
        || (old.container.header_decides_format() && !new.linked);
    new.format == old.format && has_same_target && has_same_state
}

fn some_of<'i>(images: impl Iterator<Item = &'i Image>) -> String {
    const MOST: usize = 4;
    let name = |image: &Image| {
        let state = if image.linked { "" } else { "unlinked " };
        format!(
            "{state}{} for {} in fat binary {} of {}",
            image.format.name(),
            image.target_name(),
            image.fat_binary,
            image.place()
        )
    };
    let mut names: Vec<String> = images.take(MOST + 1).map(name).collect();
    if let Some(last) = names.get_mut(MOST) {
        "and more".clone_into(last);
    }
    names.join(", ")
}
