//! One link: the objects that end up in one executable or shared library, or that file itself.

use std::cell::OnceCell;
use std::collections::HashSet;

use super::command::LinkCommand;
use super::gaps::{self, Fact, Gap};
use super::images::{self, ImageSetFacts};
use super::modules::{Modules, UnlinkedModule};
use super::part::{FileId, LinkInput};
use super::scope::{HostScope, ImageSet, Waiting};
use super::symbol_index::SymbolIndex;
use crate::check::Options;
use crate::check::command::line::{DeviceLink, Line};
use crate::check::command::log::Log;
use crate::{Image, naming};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(in crate::check) struct LinkId(pub usize);

pub(in crate::check) struct Link<'p> {
    pub id: LinkId,
    /// The inputs that the linker takes, and which fat binary each of them registers with.
    pub scope: HostScope<'p>,
    /// The scope's inputs and the archive members that the linker leaves out, in order.
    pub offered: Vec<&'p LinkInput<'p>>,
    /// The shared libraries on the link line.
    pub shared_libraries: Vec<&'p LinkInput<'p>>,
    pub command: LinkCommand,
    /// The line and the log are empty in `verify`.
    pub line: &'p Line,
    pub log: &'p Log,
    pub options: &'p Options,
    image_facts: OnceCell<Vec<ImageSetFacts<'p>>>,
    modules: OnceCell<Modules<'p>>,
    symbol_index: OnceCell<SymbolIndex<'p>>,
    files_with_waiting_objects: HashSet<FileId>,
}

/// A hand-made wrapper for one generation of clang, beside the objects of another.
pub(in crate::check) struct MisnamedWrapper<'l, 'p> {
    pub wrapper: &'p LinkInput<'p>,
    /// The name that the wrapper gives its fat binary.
    pub name: &'p [u8],
    /// The objects that want another name.
    pub objects: Vec<&'l Waiting<'p>>,
}

impl<'p> Link<'p> {
    pub fn new(
        id: LinkId,
        offered: Vec<&'p LinkInput<'p>>,
        taken: Vec<&'p LinkInput<'p>>,
        command: LinkCommand,
        line: &'p Line,
        log: &'p Log,
        options: &'p Options,
    ) -> Self {
        let scope = HostScope::new(taken);
        Self {
            id,
            files_with_waiting_objects: scope.waiting.iter().map(|it| it.part.file).collect(),
            scope,
            offered,
            shared_libraries: Vec::new(),
            command,
            line,
            log,
            options,
            image_facts: OnceCell::new(),
            modules: OnceCell::new(),
            symbol_index: OnceCell::new(),
        }
    }

    pub fn has_file(&self, file: FileId) -> bool {
        self.offered.binary_search_by_key(&file, |part| part.file).is_ok()
    }

    /// Whether fatsaw has seen all inputs of the link, so that no unseen code can depend on its
    /// objects.
    pub fn sees_all_inputs(&self) -> bool {
        self.command.is_complete && self.offered.iter().all(|part| part.obstacle.is_none())
    }

    /// Returns the inputs for which the model does not know `fact`, each with the reason.
    pub fn gaps(&self, fact: Fact) -> Vec<Gap<'p>> {
        match fact {
            Fact::HostSymbols => gaps::in_host_symbols(&self.offered),
            Fact::Containers => gaps::in_containers(&self.offered),
            Fact::DeviceModules => self.gaps_in_device_modules(),
            Fact::Registration(detail) => gaps::in_registration(&self.scope, detail),
        }
    }

    fn gaps_in_device_modules(&self) -> Vec<Gap<'p>> {
        let mut gaps = gaps::in_containers(&self.offered);
        gaps.extend_from_slice(self.modules().gaps());
        gaps
    }

    /// Returns what the selected images hold, for each image set of the scope.
    pub fn image_facts(&self) -> &[ImageSetFacts<'p>] {
        self.image_facts.get_or_init(|| images::read(&self.scope, &self.options.selection))
    }

    pub fn selected_image_sets(&self) -> impl Iterator<Item = &ImageSet<'p>> {
        let selection = &self.options.selection;
        let sets = self.scope.image_sets.iter().filter(|it| selection.has_member(&it.part.member));
        sets.filter(|set| set.images().any(|image| selection.has_image(image)))
    }

    pub fn selected_image_count(&self) -> usize {
        let selection = &self.options.selection;
        let parts = self.scope.parts.iter().filter(|part| selection.has_member(&part.member));
        let images = parts.flat_map(|part| part.inventory.images());
        images.filter(|image| selection.has_image(image)).count()
    }

    /// Returns the device code that is still to be linked, including that of the archive members
    /// which the host link leaves out.
    pub fn modules(&self) -> &Modules<'p> {
        self.modules.get_or_init(|| {
            let wider_scope;
            let mut scope = &self.scope;
            if scope.parts.len() < self.offered.len() {
                wider_scope = HostScope::new(self.offered.clone());
                scope = &wider_scope;
            }
            let waiting: HashSet<_> = scope.waiting.iter().map(|waiting| waiting.part).collect();
            let linked: HashSet<_> = scope.device_linked.iter().map(|&(part, _)| part).collect();
            let mut pending = self.offered.clone();
            pending.retain(|part| waiting.contains(part) || !linked.contains(part));
            Modules::read(&pending, |module| self.device_link_compiles(module))
        })
    }

    /// Returns the index of all symbols. Building the index reads all images, so a check should ask
    /// for it only after finding a fault.
    pub fn symbol_index(&self) -> &SymbolIndex<'p> {
        self.symbol_index.get_or_init(|| SymbolIndex::of(self))
    }

    pub fn device_link_takes(&self, module: &UnlinkedModule<'_>) -> bool {
        self.device_link_takes_image(module.part, module.image)
    }

    /// Whether the device link takes `image` of `part`. From clang 19 on, the old driver links the
    /// device code of every member of an archive, and so does a relink.
    pub fn device_link_takes_image(&self, part: &LinkInput<'_>, image: &Image) -> bool {
        let takes_all_members = matches!(self.command.device_link, None | Some(DeviceLink::Hip))
            || self.files_with_waiting_objects.contains(&part.file);
        self.scope.has_part(part) || (image.container.is_of_old_driver() && takes_all_members)
    }

    /// Whether the device link takes `module` for one of the GPUs that the command names.
    pub fn device_link_compiles(&self, module: &UnlinkedModule<'_>) -> bool {
        self.is_for_gpu_of(module.image) && self.device_link_takes(module)
    }

    pub fn is_for_gpu_of(&self, image: &Image) -> bool {
        let offer = [image.offer()];
        let mut choices = self.line.targets.iter().flat_map(|gpu| gpu.choose(&offer));
        self.line.targets.is_empty() || choices.any(|it| it.image.is_some())
    }

    /// Returns the inputs whose device code is linked already, shared libraries among them.
    pub fn parts_with_finished_images(&self) -> Vec<&'p LinkInput<'p>> {
        let mut parts = [&self.offered[..], &self.shared_libraries].concat();
        parts.retain(|part| part.has_finished_images());
        parts.sort_unstable();
        parts
    }

    pub fn misnamed_wrapper(&self) -> Option<MisnamedWrapper<'_, 'p>> {
        let mut objects = Vec::from_iter(&self.scope.waiting);
        objects.retain(|it| is_clangs_fat_binary_name(it.wants) && it.captured_by.is_none());
        if objects.first()?.part.is_linked() {
            return None;
        }

        let mut offers = Vec::new();
        for &part in self.offered.iter().filter(|part| part.code.registrars.is_empty()) {
            for name in part.code.fat_binary_names.keys() {
                if is_clangs_fat_binary_name(name) {
                    offers.push((part, &**name));
                }
            }
        }
        if offers.is_empty() {
            return None;
        }
        let needed: HashSet<&[u8]> = self.scope.parts.iter().flat_map(|it| it.needs()).collect();
        let (wrapper, name) =
            offers.into_iter().filter(|(_, name)| !needed.contains(name)).min()?;
        Some(MisnamedWrapper { wrapper, name, objects })
    }

    /// Returns the objects that have no image, except those that only refer to their image by
    /// another name than its wrapper does.
    pub fn objects_without_image(&self) -> Vec<&Waiting<'p>> {
        let misnamed = self.misnamed_wrapper().map(|it| it.objects).unwrap_or_default();
        let misnamed: HashSet<_> = misnamed.iter().map(|waiting| waiting.part).collect();
        self.scope.waiting.iter().filter(|waiting| !misnamed.contains(waiting.part)).collect()
    }

    /// Returns the objects without an image that have the device code to make an image from.
    pub fn rdc_objects(&self) -> Vec<&Waiting<'p>> {
        let mut objects = self.objects_without_image();
        objects.retain(|waiting| waiting.has_code);
        objects
    }
}

fn is_clangs_fat_binary_name(name: &[u8]) -> bool {
    name.starts_with(naming::HIP_FAT_BINARY.as_bytes())
}
