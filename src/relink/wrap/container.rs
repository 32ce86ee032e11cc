//! Packs the images of a group into the container that the runtime of its language reads.

use std::ops::Range;

use crate::device_link::{JobPlacement, Recipe, RecipeArgument};
use crate::format::elf::{Section, abi};
use crate::format::{bundle, offload_binary};
use crate::rdc::group::Group;
use crate::rdc::unit::UnitDriver;
use crate::relink::session::Session;
use crate::toolchain::CudaTool;
use crate::{Kind, Result, naming};

/// The first LLVM whose OpenMP runtime is given bare images. Older runtimes are given each whole
/// OffloadBinary, and choose an image by the strings in that container.
const OPENMP_TAKES_BARE_IMAGES_SINCE: u32 = 18;
/// From this version on, the ids in a bundle begin with `hipv4` and not with `hip`.
const HIPV4_SINCE_CODE_OBJECT_VERSION: u64 = 4;

pub(in crate::relink) struct Container {
    pub data: Vec<u8>,
    /// For OpenMP, the range in `data` of each image that is registered with the runtime.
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
        let mut container = match group.flavour().kind {
            Kind::OpenMp => offload_binaries(group, images),
            Kind::Cuda => nv_fatbin(session, group, images)?,
            _ => hip_bundle(group, images),
        };
        if let Some(compress) = &session.options.compress
            && let Some(compressed) = compress.recompress(&container.data, |_| true)?
        {
            container.data = compressed.to_vec();
        }
        Ok(container)
    }

    /// Returns the section that holds the container, as plain data. If it had the type of an
    /// offloading section, the next offload link would consume the container again.
    pub(super) fn section(&self) -> Section<'_> {
        Section::new(self.section, abi::SHT_PROGBITS, abi::SHF_ALLOC, self.alignment)
            .with_data(&self.data)
    }
}

fn hip_bundle(group: &Group<'_>, images: &[Vec<u8>]) -> Container {
    // Runtimes skip the host entry whatever its triple, but LLVM's tools expect one.
    const HOST_ID: &[u8] = b"host-x86_64-unknown-linux-gnu-";
    let kind = if group
        .flavour()
        .code_object_version
        .is_some_and(|version| version < HIPV4_SINCE_CODE_OBJECT_VERSION)
    {
        "hip"
    } else {
        "hipv4"
    };
    // Every runtime knows this spelling of the triple. Only the newest runtimes know spellings like
    // `amdgpu9.0a-amd-amdhsa`.
    let ids: Vec<String> = group
        .devices()
        .map(|device| format!("{kind}-amdgcn-amd-amdhsa--{}", device.target))
        .collect();

    let mut entries = vec![bundle::BundleEntry { id: HOST_ID, data: &[] }];
    for (id, data) in ids.iter().zip(images) {
        entries.push(bundle::BundleEntry { id: id.as_bytes(), data });
    }
    Container {
        data: bundle::write(&entries),
        registered: Vec::new(),
        section: naming::HIP_FAT_BINARY_SECTION,
        alignment: bundle::ALIGNMENT,
    }
}

fn offload_binaries(group: &Group<'_>, images: &[Vec<u8>]) -> Container {
    let is_bare =
        !group.owners().any(|unit| unit.is_known_older_than(OPENMP_TAKES_BARE_IMAGES_SINCE));
    let mut data = Vec::new();
    let mut registered = Vec::new();
    for (device, image) in group.devices().zip(images) {
        let target = device.target.to_string();
        let (binary, image_at) = offload_binary::write(&offload_binary::OffloadBinaryEntry {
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

fn nv_fatbin(session: &Session<'_>, group: &Group<'_>, images: &[Vec<u8>]) -> Result<Container> {
    const OUTPUT: &str = "linked.fatbin";
    let mut recipe = Recipe::new(format!("packing the images of {}", group.label()), OUTPUT);
    let mut arguments =
        vec![RecipeArgument::File("--create=".to_owned(), OUTPUT.to_owned()), "-64".into()];
    if group.flavour().driver == UnitDriver::Nvcc {
        arguments.extend(["--cmdline=--compile-only  ".into(), "-link".into()]);
    }
    for (device, image) in group.devices().zip(images) {
        let processor = device.target.processor();
        let label = format!("the image for {device}");
        let file = recipe.add_file(processor.as_bytes(), "cubin", &label, image);
        let option = format!("--image3=kind=elf,sm={},file=", processor.trim_start_matches("sm_"));
        arguments.push(RecipeArgument::File(option, file));
    }
    recipe.add_step(session.cuda.find(CudaTool::Fatbinary)?, arguments);

    Ok(Container {
        data: session.executor.run_one(JobPlacement::Local, recipe)?,
        registered: Vec::new(),
        section: naming::NV_FAT_BINARY_SECTION,
        alignment: 8,
    })
}
