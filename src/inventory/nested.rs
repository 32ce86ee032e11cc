//! Containers inside containers. An entry that is a container is replaced by the images in it, so
//! that the rest of fatsaw sees one flat list for each fat binary.
//!
//! Such an image keeps the `container` and the `range` of the outermost entry, which is what host
//! code points to and what an edit can keep or drop.

use std::borrow::Cow;
use std::collections::HashSet;
use std::ops::Range;

use super::fat_binary::share_stored_size;
use super::image::{InnerPlace, Span};
use super::site::Site;
use super::{Container, FatBinary, Format, Image, Inventory};
use crate::error::Within;
use crate::format::compressed::Compression;
use crate::text::count;
use crate::{Kind, Result, Target};

/// The most containers around one image, including the outermost.
const MAX_DEPTH: usize = 4;
/// Entries may overlap and compression multiplies with each level, so a small file could otherwise
/// cost any time and memory. These limits apply to each outermost container.
const MAX_INNER_IMAGES: usize = 4096;
const MAX_GROWTH: u64 = 1024;
const MIN_BUDGET: u64 = 1 << 20;

impl Inventory<'_> {
    /// Takes out of `unwanted` the images that share an inner container with a wanted or unknown
    /// image, since an inner container can only be removed whole. Returns a warning if there are
    /// any such images.
    pub(crate) fn spare_inner_containers(&self, unwanted: &mut Vec<&Image>) -> Option<String> {
        let mut going: HashSet<_> = unwanted.iter().map(|&it| std::ptr::from_ref(it)).collect();
        for entry in self.fat_binaries.iter().flat_map(FatBinary::entries) {
            let must_stay = entry.iter().any(|image| {
                image.is_unknown_and_nested() || !going.contains(&std::ptr::from_ref(image))
            });
            if must_stay {
                for image in entry {
                    going.remove(&std::ptr::from_ref(image));
                }
            }
        }
        let spared = unwanted.extract_if(.., |image| !going.contains(&std::ptr::from_ref(*image)));
        self.left_whole(Vec::from_iter(spared))
    }

    /// Returns the warning of an edit that was asked to change `images`, if some are nested.
    pub(crate) fn left_whole<'i>(
        &self,
        images: impl IntoIterator<Item = &'i Image>,
    ) -> Option<String> {
        let nested = Vec::from_iter(images.into_iter().filter(|image| image.is_nested()));
        let first = nested.first()?;
        Some(format!(
            "{}: a container inside another is left whole, which keeps {} unchanged, starting \
             with the one for {} in fat binary {}",
            self.member,
            count(nested.len(), "image"),
            first.target_name(),
            first.fat_binary
        ))
    }
}

/// Replaces the entries of `outer` that are containers by their images.
pub(super) fn flatten<'d>(site: &Site<'_, '_>, mut outer: FatBinary<'d>) -> Result<FatBinary<'d>> {
    if !outer.has_unread_containers() {
        return Ok(outer);
    }
    let mut reader = NestedReader {
        site,
        bytes_left: (outer.stored.len() as u64).saturating_mul(MAX_GROWTH).max(MIN_BUDGET),
        images_left: MAX_INNER_IMAGES,
        inflated_containers: Vec::new(),
    };
    let entries = std::mem::take(&mut outer.images);
    let is_affordable = reader.try_spend_on_inflating(&outer.stored)?;
    let contents = if is_affordable { Some(outer.contents()?) } else { None };

    let mut images = Vec::new();
    for (position, entry) in entries.into_iter().enumerate() {
        let place =
            InnerPlace { entry: position, span: entry.span(), compression: Compression::None };
        match &contents {
            Some(contents) => images.extend(reader.images_of(entry, contents, place)?),
            None => images.push(without_label(entry)),
        }
    }
    Ok(FatBinary { images, inflated_containers: reader.inflated_containers, ..outer })
}

/// Reads the containers inside one outermost container, within the limits.
struct NestedReader<'s> {
    site: &'s Site<'s, 's>,
    bytes_left: u64,
    images_left: usize,
    inflated_containers: Vec<(Container, Span)>,
}

impl NestedReader<'_> {
    /// Takes `bytes` from the budget, unless too little is left.
    fn try_spend(&mut self, bytes: u64) -> bool {
        let Some(left) = self.bytes_left.checked_sub(bytes) else { return false };
        self.bytes_left = left;
        true
    }

    /// Takes the cost of inflating the container that `data` starts with from the budget, unless
    /// too little is left.
    fn try_spend_on_inflating(&mut self, data: &[u8]) -> Result<bool> {
        let Some(container) = Container::starting(data) else { return Ok(true) };
        Ok(container.inflated_size(data)?.is_none_or(|size| self.try_spend(size)))
    }

    /// Returns the images inside `entry`, which lies at `place` in `buffer`, or the entry itself if
    /// it is not a container or its images are not known.
    fn images_of(&mut self, entry: Image, buffer: &[u8], place: InnerPlace) -> Result<Vec<Image>> {
        if !entry.is_unread_container {
            return Ok(vec![entry]);
        }
        let depth = 1 + entry.inner_containers.len();
        if depth == MAX_DEPTH || !self.try_spend(entry.size) {
            return Ok(vec![without_label(entry)]);
        }
        let found = self
            .read_containers(&entry, buffer, place)
            .within(|| format!("the container inside the entry for {}", entry.target_name()))?;
        let Some(mut images) = found else { return Ok(vec![without_label(entry)]) };
        if images.is_empty() {
            // Each entry needs an image, or an edit would take one entry for another.
            return Ok(vec![Image { is_unread_container: false, ..without_label(entry) }]);
        }
        if entry.stored_size != entry.size {
            share_stored_size(&mut images, entry.stored_size);
        }
        Ok(images)
    }

    /// Reads the containers that follow each other in `entry`. Returns `None` if a limit is
    /// exceeded.
    fn read_containers(
        &mut self,
        entry: &Image,
        buffer: &[u8],
        place: InnerPlace,
    ) -> Result<Option<Vec<Image>>> {
        let Range { mut start, end } = place.span.range;
        let mut images = Vec::new();
        while let Some(padding) = buffer[start..end].iter().position(|&byte| byte != 0) {
            start += padding;
            if !self.try_spend_on_inflating(&buffer[start..end])? {
                return Ok(None);
            }
            let inner = self.site.read_outermost(&buffer[start..end])?;
            let Some(left) = self.images_left.checked_sub(inner.images.len().max(1)) else {
                return Ok(None);
            };
            self.images_left = left;

            let span = Span { buffer: place.span.buffer, range: start..start + inner.stored.len() };
            start = span.range.end;
            let InnerBuffer { data, index, offset } = self.open(&inner, buffer, span)?;
            for image in &inner.images {
                let range = offset + image.range.start..offset + image.range.end;
                let place = InnerPlace {
                    entry: place.entry,
                    span: Span { buffer: index, range },
                    compression: image.own_compression(),
                };
                let image = as_part_of(entry, image.clone(), place.clone());
                images.extend(self.images_of(image, &data, place)?);
            }
        }
        Ok(Some(images))
    }

    /// Returns the buffer with the images of `inner`, which itself lies at `span` in `buffer`.
    fn open<'b>(
        &mut self,
        inner: &'b FatBinary<'_>,
        buffer: &'b [u8],
        span: Span,
    ) -> Result<InnerBuffer<'b>> {
        if !inner.container.is_compressed_whole(&inner.stored) {
            let offset = span.range.start;
            return Ok(InnerBuffer { data: buffer.into(), index: span.buffer, offset });
        }
        self.inflated_containers.push((inner.container, span));
        let data = if inner.has_unread_containers() { inner.contents()? } else { Cow::default() };
        Ok(InnerBuffer { data, index: self.inflated_containers.len(), offset: 0 })
    }
}

/// The buffer that holds the images of an inner container.
struct InnerBuffer<'b> {
    /// The buffer's bytes. They are left empty if inflating the container would reveal no further
    /// container.
    data: Cow<'b, [u8]>,
    /// The buffer's number, for [`Span::buffer`].
    index: usize,
    /// The offset in the buffer that the ranges of the container's images are relative to.
    offset: usize,
}

/// Describes `image` as a part of `entry`. The language is the entry's, since that decides which
/// runtime loads it, and the target is the image's own.
fn as_part_of(entry: &Image, mut image: Image, place: InnerPlace) -> Image {
    if entry.kind != Kind::None {
        image.kind = entry.kind;
    }
    if image.triple.is_empty() {
        image.triple.clone_from(&entry.triple);
    }
    if image.target.processor().is_empty() {
        image.target = entry.target.clone();
    }
    if image.compression == Compression::None {
        image.compression = entry.compression;
    }
    Image {
        inner_containers: [&entry.inner_containers[..], &[image.container]].concat(),
        container: entry.container,
        range: entry.range.clone(),
        inner_place: Some(place),
        ..image
    }
}

/// Removes the format and the target from an entry that is a container without known images, so
/// that it does not count as code for a GPU.
fn without_label(entry: Image) -> Image {
    if !entry.is_unread_container {
        return entry;
    }
    Image { format: Format::Unknown, target: Target::from_input(""), ..entry }
}
