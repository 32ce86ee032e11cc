//! `replace`: swaps one image for another.

use std::collections::HashSet;
use std::path::PathBuf;

use super::container;
use super::remarks::Remarks;
use super::repack::repack;
use crate::edit::EditPlan;
use crate::edit::job::EditJob;
use crate::error::{Within, bail};
use crate::format::container::EntryEdit;
use crate::format::kernels;
use crate::inventory::format_of;
use crate::text::{count, demangle, show_path};
use crate::{Container, Format, Image, Input, Inventory, Result, Selection};

/// The image that [`Edit::Replace`](crate::Edit::Replace) puts in. It replaces the one selected
/// image that has the same format and target.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Replace {
    /// The file of the new image.
    pub image: PathBuf,
    /// Narrows the selection to the images with this [`Image::fat_binary`].
    pub fat_binary: Option<usize>,
}

/// A selected image, and the position of the object that holds it.
struct SelectedImage {
    object: usize,
    image: Image,
}

impl Replace {
    pub(in crate::edit) fn run<'a>(&self, job: &mut EditJob<'a>, with: &'a Input) -> Result<()> {
        let new = describe_new_image(with)?;
        let candidates = self.candidates(job)?;
        if candidates.is_empty() {
            return job.missing("an image that the selection matches");
        }
        let old = self.choose(&candidates, &new, &job.options.selection)?;

        let outcomes = job.apply(|object| {
            if object.position != old.object {
                return Ok((EditPlan::default(), Remarks::default()));
            }
            let inventory = Inventory::of(&object.member)?;
            self.plan(&inventory, &old.image, &new, with.data()).within(|| object.member)
        })?;
        for remarks in outcomes {
            remarks.report(job);
        }
        Ok(())
    }

    fn candidates(&self, job: &EditJob<'_>) -> Result<Vec<SelectedImage>> {
        let selection = &job.options.selection;
        let by_object = job.survey(|object| {
            let mut candidates = Vec::new();
            for image in Inventory::of(&object.member)?.images() {
                if self.selects(selection, image) {
                    candidates
                        .push(SelectedImage { object: object.position, image: image.clone() });
                }
            }
            Ok(candidates)
        })?;
        Ok(by_object.into_iter().flatten().collect())
    }

    /// Returns the only one of `candidates` whose place `new` can take.
    fn choose<'c>(
        &self,
        candidates: &'c [SelectedImage],
        new: &Image,
        selection: &Selection,
    ) -> Result<&'c SelectedImage> {
        let fitting =
            Vec::from_iter(candidates.iter().filter(|it| fits(new, &it.image, selection)));
        match fitting[..] {
            [only] => Ok(only),
            [] => bail!(
                "{} is {} for {}, but the selected images are {}",
                show_path(&self.image),
                new.format.name(),
                new.target_name(),
                describe_some(candidates.iter())
            ),
            _ => bail!(
                "{} could be replaced: {}; choose one with --target, --member, --section or \
                 --fat-binary",
                count(fitting.len(), "image"),
                describe_some(fitting.iter().copied())
            ),
        }
    }

    fn plan<'a>(
        &self,
        inventory: &Inventory<'a>,
        old: &Image,
        new: &Image,
        new_data: &'a [u8],
    ) -> Result<(EditPlan<'a>, Remarks)> {
        let fat_binary = &inventory.fat_binaries[old.fat_binary];
        let opened = fat_binary.open()?;
        let old_data = opened.image(old)?;
        // A fatbin's header does not say whether its cubins are linked.
        let (old_format, old_needs_link) = format_of(&old_data);
        if old_format == Format::Cubin && !old_needs_link && !new.linked {
            bail!(
                "{} is relocatable, and the cubin that it would replace is finished",
                show_path(&self.image)
            );
        }

        let mut edits = Vec::new();
        for image in &fat_binary.images {
            let is_old = image.range == old.range && image.target == old.target;
            edits.push(if is_old { EntryEdit::Replace(new_data) } else { EntryEdit::Keep });
        }
        let mut changes = vec![None; inventory.fat_binaries.len()];
        changes[old.fat_binary] = Some(container::rebuild(fat_binary, &edits)?);

        let (plan, mut remarks) = repack(inventory, changes)?;
        if let Some(user) = remarks.held.get(&old.fat_binary) {
            bail!(
                "fat binary {} cannot change: {user}, which is not a wrapper, refers to it",
                old.fat_binary
            );
        }
        remarks.plan.push(format!(
            "{}: replace the {} for {} in fat binary {}",
            inventory.member,
            old.format.name(),
            old.target_name(),
            old.fat_binary
        ));
        remarks.warnings.extend(self.lost_kernels(&old_data, new_data)?);
        Ok((plan, remarks))
    }

    fn selects(&self, selection: &Selection, image: &Image) -> bool {
        selection.has_image(image)
            && self.fat_binary.is_none_or(|wanted| wanted == image.fat_binary)
    }

    /// Returns a warning if `new` lacks kernels of `old`, since the host still registers them.
    fn lost_kernels(&self, old: &[u8], new: &[u8]) -> Result<Option<String>> {
        let new_kernels = kernels::read(new).within(|| show_path(&self.image))?;
        let kept: HashSet<Vec<u8>> = new_kernels.into_iter().map(|kernel| kernel.name).collect();
        // Damage in the old image is not an error, since damage is a good reason to replace an
        // image.
        let mut lost = kernels::read(old).unwrap_or_default();
        lost.retain(|kernel| !kept.contains(&kernel.name));

        let Some(first) = lost.first() else { return Ok(None) };
        Ok(Some(format!(
            "{} lacks {} of the old image, such as {}; launching one will fail",
            show_path(&self.image),
            count(lost.len(), "kernel"),
            demangle(&first.name)
        )))
    }
}

fn describe_new_image(input: &Input) -> Result<Image> {
    if let [member] = input.members()?[..]
        && let Some(image) = Inventory::of(&member)?.images().next()
        && image.container == Container::Bare
        && member.name.is_none()
    {
        return Ok(image.clone());
    }
    bail!(
        "{} is not a single device image; `fatsaw extract` takes images out of containers",
        show_path(input.path())
    );
}

fn fits(new: &Image, old: &Image, selection: &Selection) -> bool {
    // If only a container header describes `old`, the image may be relocatable although it counts
    // as linked.
    let has_same_state = new.linked == old.linked
        || new.format == Format::Ptx
        || (old.container.header_decides_format() && !new.linked);
    new.format == old.format && has_same_state && has_fitting_target(new, old, selection)
}

fn has_fitting_target(new: &Image, old: &Image, selection: &Selection) -> bool {
    if !new.names_processor() {
        return true;
    }
    if new.format == Format::Cubin {
        // A cubin's header does not show every target suffix (`a`, `f`), and code without a suffix
        // suits them all.
        let old = old.target.processor();
        let new = new.target.processor();
        return old == new || old.strip_suffix(['a', 'f']) == Some(new);
    }
    // Code that runs in either mode can replace code for one mode, if the user names that target.
    let may_stand_in = !selection.targets.is_empty() || new.format == Format::Bitcode;
    new.target == old.target || (may_stand_in && new.target.covers(&old.target))
}

/// Lists the first few of `candidates` for a message.
fn describe_some<'c>(mut candidates: impl Iterator<Item = &'c SelectedImage>) -> String {
    const MOST_NAMED: usize = 4;
    let mut names = Vec::new();
    for SelectedImage { image, .. } in candidates.by_ref().take(MOST_NAMED) {
        names.push(format!(
            "{}{} for {} in fat binary {} of {}",
            if image.linked { "" } else { "unlinked " },
            image.format.name(),
            image.target_name(),
            image.fat_binary,
            image.place()
        ));
    }
    if candidates.next().is_some() {
        names.push("and more".to_owned());
    }
    names.join(", ")
}
