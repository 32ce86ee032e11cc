//! Containers inside containers. An entry that is a container gives way to the images in it, so
//! that the rest of fatsaw sees one flat list for each fat binary.
//!
//! Such an image keeps the `container` and the `range` of the outermost entry, which is what host
//! code points to and what an edit can keep or drop.

use std::borrow::Cow;
use std::collections::HashSet;
use std::ops::Range;

use super::fat_binary::{Site, share_stored_size};
use super::{Container, FatBinary, Format, Image, Inventory};
use crate::error::Within;
use crate::format::Magic;
use crate::format::compressed::{self, Compression};
use crate::text::count;
use crate::{Kind, Result, Target};

/// The most containers around one image, with the outermost.
const MAX_DEPTH: usize = 4;
/// Entries may overlap and compression multiplies with each level, so a small file could otherwise
/// cost any time and memory. These limits apply to each outermost container.
const MAX_INNER_IMAGES: usize = 4096;
const MAX_GROWTH: u64 = 1024;
const LEAST_BUDGET: u64 = 1 << 20;

/// Some bytes of an opened fat binary.
#[derive(Debug, Clone)]
pub(super) struct Span {
    /// 0 is the outermost container, and the inflated inner bundles follow in their order.
    pub buffer: usize,
    pub range: Range<usize>,
}

/// Where an image of an inner container lies.
#[derive(Debug, Clone)]
pub(crate) struct InnerPlace {
    /// The position of the outermost container's entry that holds it.
    entry: usize,
    span: Span,
    /// That of its own bytes, whatever is compressed around them.
    compression: Compression,
}

pub(crate) fn starts_container(data: &[u8]) -> bool {
    matches!(Magic::of(data), Magic::Container(_))
}

impl Image {
    /// The container that holds it directly.
    pub(crate) fn innermost_container(&self) -> Container {
        self.inner_containers.last().copied().unwrap_or(self.container)
    }

    /// Where its stored bytes are.
    pub(super) fn span(&self) -> Span {
        match &self.inner_place {
            Some(place) => place.span.clone(),
            None => Span { buffer: 0, range: self.range.clone() },
        }
    }

    /// How the bytes of its span are compressed. Only fatbins compress single images.
    pub(super) fn own_compression(&self) -> Compression {
        match &self.inner_place {
            Some(place) => place.compression,
            None if self.container == Container::NvFatbin => self.compression,
            None => Compression::None,
        }
    }

    /// Whether it lies in an inner container, or is one that was not read.
    pub(crate) fn is_nested(&self) -> bool {
        self.is_unread_container || self.inner_place.is_some()
    }

    /// Whether it is nested and may be code for any GPU, so that no edit drops it unasked.
    pub(crate) fn is_unknown_and_nested(&self) -> bool {
        self.is_nested() && self.format == Format::Unknown
    }
}

impl FatBinary<'_> {
    pub fn has_unread_containers(&self) -> bool {
        self.images.iter().any(|image| image.is_unread_container)
    }

    /// Its images, in one run for each entry of the outermost container.
    pub fn entries(&self) -> impl Iterator<Item = &[Image]> {
        self.images.chunk_by(|a, b| match (&a.inner_place, &b.inner_place) {
            (Some(a), Some(b)) => a.entry == b.entry,
            _ => false,
        })
    }
}

impl Inventory<'_> {
    /// An inner container goes whole or not at all. This takes the images out of `unwanted` that
    /// share one with a wanted or unknown image, and returns a warning if there are any.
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
    let mut reader = Reader {
        site,
        bytes_left: (outer.stored.len() as u64).saturating_mul(MAX_GROWTH).max(LEAST_BUDGET),
        images_left: MAX_INNER_IMAGES,
        inner_bundles: Vec::new(),
    };
    let entries = std::mem::take(&mut outer.images);
    let is_affordable = reader.pays_for_inflating(&outer.stored)?;
    let contents = if is_affordable { Some(outer.contents()?) } else { None };

    let mut images = Vec::new();
    for (position, entry) in entries.into_iter().enumerate() {
        let place =
            InnerPlace { entry: position, span: entry.span(), compression: Compression::None };
        match &contents {
            Some(contents) => images.extend(reader.images_of(entry, contents, place)?),
            None => images.push(without_claims(entry)),
        }
    }
    Ok(FatBinary { images, inner_bundles: reader.inner_bundles, ..outer })
}

struct Reader<'s> {
    site: &'s Site<'s, 's>,
    bytes_left: u64,
    images_left: usize,
    inner_bundles: Vec<Span>,
}

impl Reader<'_> {
    fn pays(&mut self, bytes: u64) -> bool {
        let Some(left) = self.bytes_left.checked_sub(bytes) else { return false };
        self.bytes_left = left;
        true
    }

    fn pays_for_inflating(&mut self, container: &[u8]) -> Result<bool> {
        Ok(!container.starts_with(compressed::MAGIC)
            || self.pays(compressed::parse(container)?.inflated_size))
    }

    /// Returns the images inside `entry`, which lies at `place` in `buffer`, or else the entry.
    fn images_of(&mut self, entry: Image, buffer: &[u8], place: InnerPlace) -> Result<Vec<Image>> {
        if !entry.is_unread_container {
            return Ok(vec![entry]);
        }
        let depth = 1 + entry.inner_containers.len();
        if depth == MAX_DEPTH || !self.pays(entry.size) {
            return Ok(vec![without_claims(entry)]);
        }
        let found = self
            .read_containers(&entry, buffer, place)
            .within(|| format!("the container inside the entry for {}", entry.target_name()))?;
        let Some(mut images) = found else { return Ok(vec![without_claims(entry)]) };
        if images.is_empty() {
            // Each entry needs an image, or an edit would take one entry for another.
            return Ok(vec![Image { is_unread_container: false, ..without_claims(entry) }]);
        }
        if entry.stored_size != entry.size {
            share_stored_size(&mut images, entry.stored_size);
        }
        Ok(images)
    }

    /// Reads the containers that follow each other in `entry`. Returns nothing past a limit.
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
            if !self.pays_for_inflating(&buffer[start..end])? {
                return Ok(None);
            }
            let inner = self.site.read_outermost(&buffer[start..end])?;
            let Some(left) = self.images_left.checked_sub(inner.images.len().max(1)) else {
                return Ok(None);
            };
            self.images_left = left;

            let span = Span { buffer: place.span.buffer, range: start..start + inner.stored.len() };
            start = span.range.end;
            let (contents, buffer_index, offset) = self.open(&inner, buffer, span)?;
            for image in &inner.images {
                let range = offset + image.range.start..offset + image.range.end;
                let place = InnerPlace {
                    entry: place.entry,
                    span: Span { buffer: buffer_index, range },
                    compression: image.own_compression(),
                };
                let image = inside(entry, image.clone(), place.clone());
                images.extend(self.images_of(image, &contents, place)?);
            }
        }
        Ok(Some(images))
    }

    /// Returns the buffer that holds the images of `inner`, its index, and where their offsets
    /// count from. `inner` itself lies at `span` in `buffer`.
    fn open<'b>(
        &mut self,
        inner: &'b FatBinary<'_>,
        buffer: &'b [u8],
        span: Span,
    ) -> Result<(Cow<'b, [u8]>, usize, usize)> {
        if inner.container != Container::CompressedBundle {
            return Ok((buffer.into(), span.buffer, span.range.start));
        }
        self.inner_bundles.push(span);
        let contents =
            if inner.has_unread_containers() { inner.contents()? } else { Cow::default() };
        Ok((contents, self.inner_bundles.len(), 0))
    }
}

/// Describes `image` as a part of `entry`. The language is the entry's, since that decides which
/// runtime loads it, and the target is the image's own.
fn inside(entry: &Image, mut image: Image, place: InnerPlace) -> Image {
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

/// The label of a container without known images must not count as code for a GPU.
fn without_claims(entry: Image) -> Image {
    if !entry.is_unread_container {
        return entry;
    }
    Image { format: Format::Unknown, target: Target::from_input(""), ..entry }
}
