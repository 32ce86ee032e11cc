//! One container with its images, and access to the images' bytes.

use std::borrow::Cow;

use super::image::Span;
use super::{Container, Image};
use crate::Result;
use crate::format::compressed::Compression;

/// One container and its images.
pub(crate) struct FatBinary<'a> {
    pub container: Container,
    /// The index of the ELF section that holds the container.
    pub section: Option<usize>,
    /// The container's bytes. They are borrowed from the member, unless they had to be unpacked
    /// from host bitcode.
    pub stored: Cow<'a, [u8]>,
    pub images: Vec<Image>,
    /// The host code of a bundle that is a whole object, as `-flto` makes them.
    pub host: Option<Cow<'a, [u8]>>,
    /// The inner containers that are compressed as a whole. Each comes after the container that
    /// holds it.
    pub(super) inflated_containers: Vec<(Container, Span)>,
}

impl<'a> FatBinary<'a> {
    /// Gives access to the images' bytes. Containers that are compressed as a whole are inflated
    /// here, once.
    pub fn open(&self) -> Result<Opened<'_>> {
        let mut buffers = vec![self.contents()?];
        for (container, Span { buffer, range }) in &self.inflated_containers {
            let inflated = contents_of(*container, &buffers[*buffer][range.clone()])?.into_owned();
            buffers.push(inflated.into());
        }
        Ok(Opened { buffers })
    }

    /// Returns the bytes that the ranges of the images refer to.
    pub(super) fn contents(&self) -> Result<Cow<'_, [u8]>> {
        contents_of(self.container, &self.stored)
    }

    /// Returns each image's bytes, borrowed from the member if they are stored there uncompressed.
    pub fn image_data(&self) -> Result<Vec<Cow<'a, [u8]>>> {
        let opened = self.open()?;
        let mut all = Vec::new();
        for image in &self.images {
            if let Cow::Borrowed(stored) = self.stored
                && image.compression == Compression::None
            {
                all.push(Cow::Borrowed(&stored[image.span().range]));
            } else {
                all.push(Cow::Owned(opened.image(image)?.into_owned()));
            }
        }
        Ok(all)
    }

    pub fn has_unread_containers(&self) -> bool {
        self.images.iter().any(|image| image.is_unread_container)
    }

    /// Returns the images, in one run for each entry of the outermost container.
    pub fn entries(&self) -> impl Iterator<Item = &[Image]> {
        self.images.chunk_by(|a, b| match (&a.inner_place, &b.inner_place) {
            (Some(a), Some(b)) => a.entry == b.entry,
            _ => false,
        })
    }

    pub(super) fn into_owned(self) -> FatBinary<'static> {
        FatBinary { stored: self.stored.into_owned().into(), host: None, ..self }
    }
}

fn contents_of(container: Container, stored: &[u8]) -> Result<Cow<'_, [u8]>> {
    match &container.definition().inflater {
        Some(inflater) if container.is_compressed_whole(stored) => {
            Ok((inflater.inflate)(stored)?.into())
        }
        _ => Ok(stored.into()),
    }
}

/// A fat binary in which nothing is compressed but single images.
pub(crate) struct Opened<'a> {
    /// The buffers that [`Span::buffer`] indexes.
    buffers: Vec<Cow<'a, [u8]>>,
}

impl Opened<'_> {
    /// Returns the inflated bytes of one of this container's images.
    pub fn image(&self, image: &Image) -> Result<Cow<'_, [u8]>> {
        let Span { buffer, range } = image.span();
        let stored = &self.buffers[buffer][range];
        match image.own_compression() {
            Compression::None => Ok(stored.into()),
            method => method.inflate(stored, image.size).map(Cow::Owned),
        }
    }
}

/// Divides `whole`, the stored size of `images` that are compressed together, among those images in
/// proportion to their sizes before that compression.
pub(super) fn share_stored_size(images: &mut [Image], whole: u64) {
    let total = images.iter().map(|image| u128::from(image.stored_size)).sum::<u128>().max(1);
    let mut before = 0;
    let mut shared_out = 0;
    for image in images {
        before += u128::from(image.stored_size);
        image.stored_size = (u128::from(whole) * before / total) as u64 - shared_out;
        shared_out += image.stored_size;
    }
}
