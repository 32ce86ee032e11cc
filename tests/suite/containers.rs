//! Bundles and OffloadBinaries, in the forms that trip other readers.

use crate::extract::extracted;
use crate::support::bytes::{BUNDLE_MAGIC, Method, bundle, compressed_bundle, offload_binary};
use crate::support::*;

const HIP_FATBIN: &str = ".hip_fatbin,\"a\"";
const OFFLOADING: &str = ".llvm.offloading,\"e\",@0x6fff4c0b";

#[test]
#[ignore = "needs scripts/install-tools"]
fn plain_and_compressed_bundles_of_one_program_are_all_read() {
    let sandbox = Sandbox::new();
    let units = [
        ("a", 19, "--offload-compress"),
        ("b", 22, "--offload-compress"),
        ("c", 16, ""),
        ("d", 22, "--offload-compress"),
    ];
    for (name, clang, compress) in units {
        let source =
            format!("__global__ void {name}_kernel(int *data) {{ *data = 1; }} LAUNCHER({name})");
        sandbox.compile_hip(
            clang,
            &format!("{TWO_TARGETS} {compress}"),
            &format!("{name}.o"),
            &source,
        );
    }
    let loaded = sandbox.link_and_record("a b c d", "a.o b.o c.o d.o").code_objects;
    assert_eq!(loaded.len(), 8);

    let images = &sandbox.fatsaw("list program").json()["images"];
    let sizes = loaded.iter().map(|object| format!("{} {}", object.target, object.bytes.len()));
    assert_eq!(sorted(rows(images, &["target", "size"])), sorted(sizes));
    assert_eq!(rows(images, &["compression"]).iter().filter(|method| *method == "zstd").count(), 6);

    sandbox.fatsaw("extract program -o out").succeeds();
    assert!(extracted(&sandbox, "out") == sorted(loaded.into_iter().map(|object| object.bytes)));
}

#[test]
fn random_sequences_of_bundles_give_back_their_images() {
    let mut random = fastrand::Rng::with_seed(7);
    for round in 0..40 {
        let sandbox = Sandbox::new();
        let mut section = Vec::new();
        let mut images = Vec::new();
        for _ in 0..random.usize(1..6) {
            // Magic numbers inside an image must not start a new container.
            let mut image = || {
                [
                    &b"image CCOB\x02\0\x01\0"[..],
                    BUNDLE_MAGIC,
                    &vec![random.u8(..); random.usize(..300)],
                ]
                .concat()
            };
            let first = image();
            let second = image();
            let plain = bundle(&[
                ("host-x86_64-unknown-linux-gnu-", b""),
                ("hipv4-amdgcn-amd-amdhsa--gfx908", &first),
                ("hipv4-amdgcn-amd-amdhsa--gfx942", &second),
            ]);
            let method = if random.bool() { Method::Zlib } else { Method::Zstd };
            section.extend(match random.u16(0..4) {
                0 => plain,
                version => compressed_bundle(version, method, &plain),
            });
            section.resize(section.len().next_multiple_of([1, 8, 4096][random.usize(..3)]), 0);
            images.extend([first, second]);
        }
        sandbox.object_with_section("in.o", HIP_FATBIN, &section);
        sandbox.fatsaw("extract in.o -o out").succeeds();
        assert!(extracted(&sandbox, "out") == sorted(images), "round {round}");
    }
}

#[test]
fn every_spelling_of_a_bundle_id_gives_its_target() {
    let sandbox = Sandbox::new();
    let ids = [
        "host-x86_64-unknown-linux",
        "hip-amdgcn-amd-amdhsa-gfx906",
        "hipv4-amdgcn-amd-amdhsa--gfx90a:sramecc+:xnack-",
        "hip-amdgcn-amd-amdhsa-unknown-gfx942",
        "hcc-amdgcn-amd-amdhsa--gfx803",
        "hipv4-amdgcn-amd-amdhsa--gfx10-3-generic",
        "hipv4-amdgpu9.08-amd-amdhsa--gfx908",
        "openmp-amdgcn-amd-amdhsa--gfx1100",
    ];
    let entries = ids.map(|id| (id, if id.starts_with("host") { &b""[..] } else { b"just text" }));
    sandbox.write("bare.hipfb", bundle(&entries));
    sandbox.object_with_section("in.o", HIP_FATBIN, &bundle(&entries));
    for file in ["bare.hipfb", "in.o"] {
        assert_eq!(
            rows(
                &sandbox.fatsaw("list").arg(file).json()["images"],
                &["kind", "target", "format", "size"]
            ),
            [
                "hip gfx906 unknown 9",
                "hip gfx90a:sramecc+:xnack- unknown 9",
                "hip gfx942 unknown 9",
                "hip gfx803 unknown 9",
                "hip gfx10-3-generic unknown 9",
                "hip gfx908 unknown 9",
                "openmp gfx1100 unknown 9",
            ]
        );
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn concatenated_offload_binaries_are_read_bare_or_misaligned() {
    for [gfx906, gfx942] in
        [["amdgcn-amd-amdhsa"; 2], ["amdgpu9.06-amd-amdhsa", "amdgpu9.42-amd-amdhsa"]]
    {
        let sandbox = Sandbox::new();
        let binaries = [
            offload_binary(2, 1, gfx906, "gfx906", b""),
            offload_binary(2, 1, gfx942, "gfx942", b""),
            offload_binary(3, 1, "nvptx64-nvidia-cuda", "sm_80", b""),
            offload_binary(0, 0, "nvptx64-nvidia-cuda", "sm_90a", b""),
        ];
        sandbox.write("bare.bin", binaries.concat());
        sandbox.object_with_section("in.o", OFFLOADING, &binaries.concat());
        // The type makes an offloading section, whatever its name.
        sandbox.run("objcopy --rename-section .llvm.offloading=.other in.o renamed.o");
        assert_eq!(
            sandbox
                .llvm(22, "llvm-objdump")
                .args("--offloading in.o")
                .succeeds()
                .text()
                .matches("IMAGE")
                .count(),
            4
        );

        for file in ["bare.bin", "in.o", "renamed.o"] {
            let images = &sandbox.fatsaw("list").arg(file).json()["images"];
            assert_eq!(
                rows(images, &["triple", "target", "format", "size"]),
                [
                    format!("{gfx906} gfx906 bitcode 0"),
                    format!("{gfx942} gfx942 bitcode 0"),
                    "nvptx64-nvidia-cuda sm_80 cubin 0".to_owned(),
                    "nvptx64-nvidia-cuda sm_90a unknown 0".to_owned(),
                ]
            );
            let kinds = rows(images, &["kind"]);
            assert_eq!(kinds[..3], ["openmp"; 3]);
            assert!(!["hip", "cuda", "openmp"].contains(&&*kinds[3]));
        }
    }
}

#[test]
fn an_offload_binary_that_points_outside_itself_refuses() {
    let sandbox = Sandbox::new();
    let [size, entry_offset, string_count, image_offset, image_size, first_key] =
        [8, 16, 48, 56, 64, 72];
    for field in [size, entry_offset, string_count, image_offset, image_size, first_key] {
        for value in [1 << 30, u64::MAX] {
            let mut binary = offload_binary(3, 2, "nvptx64-nvidia-cuda", "sm_80", b"code");
            binary[field..][..8].copy_from_slice(&value.to_le_bytes());
            sandbox.write("bad.bin", binary);
            sandbox.fatsaw("list bad.bin").refuses(&["bad.bin"]);
            sandbox.fatsaw("extract bad.bin -o out").refuses(&["bad.bin"]);
        }
    }
}

#[test]
fn damaged_compressed_data_refuses() {
    let sandbox = Sandbox::new();
    let plain = bundle(&[("hipv4-amdgcn-amd-amdhsa--gfx908", b"some image")]);
    let mut altered = compressed_bundle(3, Method::Zlib, &plain);
    *altered.iter_mut().nth_back(6).unwrap() ^= 1;
    let mut oversized = compressed_bundle(3, Method::Zstd, &plain);
    oversized[16..24].copy_from_slice(&(1_u64 << 60).to_le_bytes());
    for section in [altered, oversized, compressed_bundle(9, Method::Zstd, &plain)] {
        sandbox.object_with_section("bad.o", HIP_FATBIN, &section);
        sandbox.fatsaw("extract bad.o -o out").refuses(&["bad.o", ".hip_fatbin"]);
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn foreign_object_formats_are_refused_by_name() {
    let sandbox = Sandbox::new();
    sandbox.write("plain.c", "int plain = 1;");
    for (triple, format) in [("x86_64-pc-windows-msvc", "COFF"), ("arm64-apple-macos", "Mach-O")] {
        sandbox.llvm(22, "clang").args("-c plain.c -o foreign.o -target").arg(triple).succeeds();
        sandbox.fatsaw("relink foreign.o -o out.a").refuses(&["foreign.o", format]);
    }
    sandbox.fatsaw("list foreign.o").refuses(&["foreign.o", "Mach-O"]);
}
