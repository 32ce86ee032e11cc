//! Packs the images of a group into what its language's runtime reads.

use std::ops::Range;

use crate::device_link::{Argument, Batch, Recipe};
use crate::format::elf::{Section, abi};
use crate::format::{bundle, offload_binary};
use crate::relink::group::Group;
use crate::relink::session::Session;
use crate::relink::unit::Driver;
use crate::toolchain::CudaTool;
use crate::{Kind, Result, naming};

/// Older OpenMP runtimes are given each OffloadBinary, and choose by its strings.
const OPENMP_TAKES_BARE_IMAGES_SINCE: u32 = 18;

pub(in crate::relink) struct Container {
    pub data: Vec<u8>,
    /// For OpenMP: where each image lies that the runtime is told about.
    pub(super) registered: Vec<Range<usize>>,
    section: &'static str,
    alignment: u64,
}

impl Container {
    pub(super) fn pack(
        session: &Session<'_>,
        group: &Group<'_>,
        images: &[Vec<u8>],
    ) -> Result<Self> {
        let whole =
            |data, section, alignment| Self { data, registered: Vec::new(), section, alignment };
        let mut container = match group.flavour().kind {
            Kind::OpenMp => offload_binaries(group, images),
            Kind::Cuda => {
                whole(nv_fatbin(session, group, images)?, naming::NV_FAT_BINARY_SECTION, 8)
            }
            _ => {
                whole(hip_bundle(group, images), naming::HIP_FAT_BINARY_SECTION, bundle::ALIGNMENT)
            }
        };
        if let Some(compress) = &session.options.compress
            && let Some(compressed) = compress.recompress(&container.data, |_| true)?
        {
            container.data = compressed.to_vec();
        }
        Ok(container)
    }

    /// Plain data. With the type of an offloading section, the next offload link would consume it
    /// again.
    pub(super) fn section(&self) -> Section<'_> {
        Section::new(self.section, abi::SHT_PROGBITS, abi::SHF_ALLOC, self.alignment)
            .with_data(&self.data)
    }
}

fn hip_bundle(group: &Group<'_>, images: &[Vec<u8>]) -> Vec<u8> {
    // Runtimes skip the host entry whatever its triple, but LLVM's tools expect one.
    const HOST_ID: &[u8] = b"host-x86_64-unknown-linux-gnu-";
    let kind = if group.flavour().code_object_version.is_some_and(|version| version < 4) {
        "hip"
    } else {
        "hipv4"
    };
    // Every runtime knows this spelling, and only the newest those like `amdgpu9.0a-amd-amdhsa`.
    let ids: Vec<String> = group
        .devices()
        .map(|device| format!("{kind}-amdgcn-amd-amdhsa--{}", device.target))
        .collect();
    let entries =
        ids.iter().zip(images).map(|(id, data)| bundle::Entry { id: id.as_bytes(), data });
    bundle::write(
        &std::iter::once(bundle::Entry { id: HOST_ID, data: &[] })
            .chain(entries)
            .collect::<Vec<_>>(),
    )
}

fn offload_binaries(group: &Group<'_>, images: &[Vec<u8>]) -> Container {
    let is_bare = group
        .owners()
        .all(|unit| !(1..OPENMP_TAKES_BARE_IMAGES_SINCE).contains(&unit.llvm_version));
    let (mut data, mut registered) = (Vec::new(), Vec::new());
    for (device, image) in group.devices().zip(images) {
        let target = device.target.to_string();
        let (binary, image_at) = offload_binary::write(&offload_binary::Entry {
            image_kind: offload_binary::IMAGE_OBJECT,
            offload_kind: offload_binary::OFFLOAD_OPENMP,
            flags: 0,
            strings: vec![(b"triple", device.triple.as_bytes()), (b"arch", target.as_bytes())],
            data: image,
        });
        let (start, size) =
            if is_bare { (data.len() + image_at, image.len()) } else { (data.len(), binary.len()) };
        registered.push(start..start + size);
        data.extend(binary);
    }
    Container { data, registered, section: naming::OPENMP_FAT_BINARY_SECTION, alignment: 8 }
}

fn nv_fatbin(session: &Session<'_>, group: &Group<'_>, images: &[Vec<u8>]) -> Result<Vec<u8>> {
    const OUTPUT: &str = "linked.fatbin";
    let mut recipe = Recipe::new(format!("packing the images of {}", group.label()), OUTPUT);
    let mut arguments =
        vec![Argument::File("--create=".to_owned(), OUTPUT.to_owned()), "-64".into()];
    if group.flavour().driver == Driver::Nvcc {
        arguments.extend(["--cmdline=--compile-only  ".into(), "-link".into()]);
    }
    for (device, image) in group.devices().zip(images) {
        let processor = device.target.processor();
        let file = recipe.add_file(
            processor.as_bytes(),
            "cubin",
            &format!("the image for {device}"),
            image,
        );
        arguments.push(Argument::File(
            format!("--image3=kind=elf,sm={},file=", processor.trim_start_matches("sm_")),
            file,
        ));
    }
    recipe.add_step(session.cuda.find(CudaTool::Fatbinary)?, arguments);
    session.executor.run_one(Batch::Local, recipe)
}
