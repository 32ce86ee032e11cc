//! The device code that `relink` makes, beside clang's own.

use crate::support::*;

#[test]
#[ignore = "needs scripts/install-tools"]
fn one_image_has_the_code_and_metadata_of_clangs_own_link() {
    const OBJECTS: &str =
        "alpha_kernel.o alpha_device.o beta_kernel.o beta_device.o gamma_kernel.o gamma_device.o";
    for clang in CLANGS {
        let sandbox = Sandbox::with_corpus(clang, OBJECTS);
        // Clang 22 would use lld's partitions, which fatsaw never does.
        let partitions = if clang == 22 { "-flto-partitions=1" } else { "" };
        sandbox.link_program_with(
            sandbox.clang_link(clang, TWO_TARGETS).args(partitions),
            "alpha beta gamma",
            OBJECTS,
        );
        let by_clang = sandbox.record();

        sandbox.fatsaw(&format!("relink {OBJECTS} --split none -o out.o")).succeeds();

        let by_fatsaw = sandbox.link_and_record("alpha beta gamma", "out.o");

        assert_eq!(by_fatsaw.image_count(), 1);
        assert_eq!(by_fatsaw.targets(0), TARGETS);
        for ours in &by_fatsaw.code_objects {
            let theirs = &by_clang
                .code_objects
                .iter()
                .find(|object| object.target == ours.target)
                .unwrap()
                .bytes;
            assert!(elf::functions(theirs).len() >= 5);
            assert_eq!(elf::functions(&ours.bytes), elf::functions(theirs), "clang {clang}");
            // The kernels' metadata, and their descriptors.
            for name in [".note", ".rodata"] {
                assert_eq!(
                    elf::section(&ours.bytes, name),
                    elf::section(theirs, name),
                    "clang {clang}: {name}"
                );
            }
        }
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn the_optimisation_level_reaches_the_device_link() {
    let sandbox = Sandbox::with_corpus(19, "libalpha.a");
    let is_inlined = |flags: &str| {
        sandbox.fatsaw(&format!("relink libalpha.a {flags} -o out.hipfb")).succeeds();
        !elf::functions(&sandbox.unbundle("out.hipfb", "gfx908")).contains_key("_Z11alpha_scalef")
    };
    assert!(is_inlined(""));
    assert!(!is_inlined("-O 0"));
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn clang_15_bitcode_stays_code_object_version_4_on_newer_linkers() {
    let sandbox = Sandbox::with_corpus(15, "libalpha.a");
    for lld in CLANGS {
        sandbox.fatsaw("relink libalpha.a -o out.hipfb --llvm").arg(llvm_prefix(lld)).succeeds();
        assert_eq!(
            elf::code_object_version(&sandbox.unbundle("out.hipfb", "gfx908")),
            4,
            "lld {lld}"
        );
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn the_code_object_version_comes_from_the_inputs() {
    for (clang, version) in [(15, 5), (16, 4), (16, 5), (19, 4), (19, 5), (22, 5), (22, 6)] {
        let sandbox = Sandbox::new();
        let flags = format!("-fgpu-rdc {ONE_TARGET} -mcode-object-version={version}");
        sandbox.compile_hip(
            clang,
            &flags,
            "in.o",
            "__global__ void kernel(int *data) { *data = 1; }",
        );
        sandbox.fatsaw("relink in.o -o out.hipfb").succeeds();
        let code_object = sandbox.unbundle("out.hipfb", "gfx90a:xnack+");
        assert_eq!(elf::code_object_version(&code_object), version, "clang {clang}");
    }
}
