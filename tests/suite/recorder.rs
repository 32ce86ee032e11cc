//! The recording runtime accepts right programs and rejects wrong ones. fatsaw takes no part here.

use crate::support::bytes::{Method, bundle, compressed_bundle};
use crate::support::*;

#[track_caller]
fn assert_rejected(sandbox: &Sandbox, words: &[&str]) {
    assert_mentions(&sandbox.program().exits(70).stderr, words);
}

/// Links clang 16's alpha objects with `fat_binary` in the place of their own.
fn link_alpha_with_fat_binary(sandbox: &Sandbox, fat_binary: &[u8]) {
    sandbox.add_corpus(16, "alpha_kernel.o");
    let section = ".note.GNU-stack\n.section .hip_fatbin,\"a\"\n.globl __hip_fatbin\n__hip_fatbin:";
    sandbox.object_with_section("fatbin.o", section, fat_binary);
    sandbox.link_program("alpha", "alpha_kernel.o fatbin.o");
}

/// The code objects of clang's own link of alpha, in the order of `TARGETS`.
fn alpha_code_objects(sandbox: &Sandbox) -> [Vec<u8>; 2] {
    sandbox.add_corpus(16, "alpha_kernel.o alpha_device.o");
    sandbox
        .clang_link(16, &format!("-r {TWO_TARGETS} alpha_kernel.o alpha_device.o -o alpha.o"))
        .succeeds();
    sandbox.write("alpha.hipfb", elf::section(&sandbox.read("alpha.o"), ".hip_fatbin"));
    TARGETS.map(|target| sandbox.unbundle("alpha.hipfb", target))
}

const GFX908: &str = "hipv4-amdgcn-amd-amdhsa--gfx908";
const GFX90A: &str = "hipv4-amdgcn-amd-amdhsa--gfx90a:xnack+";

#[test]
#[ignore = "needs scripts/install-tools"]
fn logs_a_program_that_clang_linked() {
    for clang in CLANGS {
        let sandbox = Sandbox::with_corpus(clang, "gamma_kernel.o gamma_device.o");
        sandbox.link_program_with(
            sandbox.clang_link(clang, TWO_TARGETS),
            "gamma",
            "gamma_kernel.o gamma_device.o",
        );
        let recording = sandbox.record();
        assert_eq!(recording.image_count(), 1);
        assert_eq!(recording.targets(0), TARGETS);
        assert_eq!(sorted(recording.names("variable")), ["gamma_calls", "gamma_weights"]);
        assert_eq!(recording.names("managed"), ["gamma_total"]);
        assert_eq!(recording.names("function").len(), 2);
        assert_eq!(recording.names("launch")[1], "_Z12gamma_kernelPi");
        assert_eq!(recording.images("holds", "gamma_calls"), [0, 0]);
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn rejects_two_early_links_that_share_a_handle() {
    let sandbox =
        Sandbox::with_corpus(16, "alpha_kernel.o alpha_device.o beta_kernel.o beta_device.o");
    for name in ["alpha", "beta"] {
        sandbox
            .clang_link(
                16,
                &format!("-r {TWO_TARGETS} {name}_kernel.o {name}_device.o -o {name}.o"),
            )
            .succeeds();
        // Ends the duplicate symbol error, and leaves __hip_gpubin_handle common to both.
        sandbox.run(&format!("objcopy --redefine-sym __hip_fatbin=fatbin_{name} {name}.o"));
    }
    sandbox.link_program("alpha beta", "alpha.o beta.o");
    assert_rejected(&sandbox, &["_Z11beta_kernelPi is not in image 0"]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn rejects_an_image_that_lacks_the_kernel_for_one_target() {
    let sandbox = Sandbox::with_corpus(19, "alpha_kernel.o alpha_device.o");
    let driver = sandbox.clang_link(19, "--offload-arch=gfx908 --offload-arch=gfx906");
    sandbox.link_program_with(driver, "alpha", "alpha_kernel.o alpha_device.o");
    assert_rejected(&sandbox, &["_Z12alpha_kernelPf is not in image 0 for gfx906"]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn rejects_code_filed_under_another_target() {
    let sandbox = Sandbox::new();
    let [gfx908, _] = alpha_code_objects(&sandbox);
    link_alpha_with_fat_binary(&sandbox, &bundle(&[(GFX90A, &gfx908)]));
    assert_rejected(&sandbox, &["the entry for gfx90a:xnack+ holds code for", "gfx908"]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn rejects_the_launch_of_an_unregistered_kernel() {
    let sandbox = Sandbox::with_corpus(16, "alpha_kernel.o alpha_device.o");
    sandbox
        .clang_link(16, &format!("-r {TWO_TARGETS} alpha_kernel.o alpha_device.o -o alpha.o"))
        .succeeds();
    sandbox.run("objcopy --remove-section .init_array alpha.o");
    sandbox.link_program("alpha", "alpha.o");
    assert_rejected(&sandbox, &["not registered"]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn rejects_a_variable_that_two_images_register() {
    let sandbox = Sandbox::new();
    for name in ["first", "second"] {
        let source = format!(
            "template <class T> __device__ T state;
             __global__ void {name}_kernel(int *) {{ ++state<int>; }}
             void *{name}_address() {{ return &state<int>; }}
             LAUNCHER({name})"
        );
        sandbox.compile_rdc(19, &format!("{name}.o"), &source);
        sandbox.clang_link(19, &format!("-r {ONE_TARGET} {name}.o -o {name}-linked.o")).succeeds();
    }
    sandbox.link_program("first second", "first-linked.o second-linked.o");
    assert_rejected(&sandbox, &["state", "registered with two images"]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn checks_every_kind_of_variable() {
    let kinds = [
        ("variable", "__device__ int thing;"),
        ("managed", "__managed__ int thing;"),
        (
            "surface",
            "template <class, int> struct __attribute__((device_builtin_surface_type)) surface { void *handle; };
             surface<void, 2> thing;",
        ),
        (
            "texture",
            "template <class, int, int> struct __attribute__((device_builtin_texture_type)) texture { void *handle; };
             texture<float, 2, 0> thing;",
        ),
    ];
    for (kind, definition) in kinds {
        let sandbox = Sandbox::new();
        let source = format!(
            "{definition}\n__global__ void use_kernel(void **out) {{ *out = &thing; }} LAUNCHER(use)"
        );
        sandbox.compile_hip(19, ONE_TARGET, "use.o", &source);
        assert_eq!(sandbox.link_and_record("use", "use.o").names(kind), ["thing"]);

        // Misspell the name that the host registers.
        let mut program = sandbox.read("program");
        let name = elf::section(&program, ".rodata");
        let at = name.as_ptr().addr() - program.as_ptr().addr()
            + memchr::memmem::find(name, b"thing\0").unwrap();
        program[at] = b'T';
        sandbox.write("program", program);
        assert_rejected(&sandbox, &["Thing is not in image 0"]);
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn reads_bundles_that_clang_compressed() {
    for clang in [19, 22] {
        let sandbox = Sandbox::with_corpus(clang, "alpha_kernel.o alpha_device.o");
        let driver = sandbox.clang_link(clang, TWO_TARGETS).arg("--offload-compress");
        sandbox.link_program_with(driver, "alpha", "alpha_kernel.o alpha_device.o");
        assert!(elf::section(&sandbox.read("program"), ".hip_fatbin").starts_with(b"CCOB"));
        assert_eq!(sandbox.record().targets(0), TARGETS);
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn reads_zlib_and_rejects_what_a_real_runtime_cannot_inflate() {
    let sandbox = Sandbox::new();
    let [gfx908, gfx90a] = alpha_code_objects(&sandbox);
    let plain = bundle(&[(GFX908, &gfx908), (GFX90A, &gfx90a)]);

    link_alpha_with_fat_binary(&sandbox, &compressed_bundle(2, Method::Zlib, &plain));
    assert_eq!(sandbox.record().targets(0), TARGETS);

    link_alpha_with_fat_binary(&sandbox, &compressed_bundle(1, Method::Zstd, &plain));
    assert_rejected(&sandbox, &["version 1"]);

    let mut damaged = compressed_bundle(3, Method::Zstd, &plain);
    damaged[32] ^= 0xff;
    link_alpha_with_fat_binary(&sandbox, &damaged);
    assert_rejected(&sandbox, &["does not inflate"]);
}
