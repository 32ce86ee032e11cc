//! `replace`, for both vendors.

use super::*;

/// Compiles the library `name`, with a table of another size, to the code object `new`.
fn new_code_object(sandbox: &Sandbox, name: &str, table_size: usize) -> Vec<u8> {
    let flags = "--offload-arch=gfx908 --cuda-device-only --no-gpu-bundle-output";
    let source = source(name, table_size)
        .replace("*data = 0", "*data = 7")
        .replace("table[]", "table[10000]");
    sandbox.compile_hip(19, flags, "new", &source);
    sandbox.read("new")
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn one_image_of_a_plain_or_compressed_bundle_changes() {
    let sandbox = HIP.sandbox();
    let new = new_code_object(&sandbox, "alpha", 10);
    for object in ["alpha.o", "packed.o"] {
        let report =
            sandbox.fatsaw(&format!("replace {object} --with new -o out.o")).succeeds().stderr;
        assert!(!report.contains("warning"), "{report}");
        let mut expected = amd_images(&sandbox, object);
        expected[1].1.clone_from(&new);
        assert!(amd_images(&sandbox, "out.o") == expected, "{object}");
        assert_eq!(bundle_of(&sandbox, "out.o")[..8], bundle_of(&sandbox, object)[..8]);
        assert!(code(&sandbox.link_and_record("alpha", "out.o"), &["gfx908"])[0].2 == new);
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn in_a_linked_file_the_image_has_to_be_named_and_has_to_fit() {
    let sandbox = HIP.sandbox();
    sandbox.run(&format!("c++ -shared {OBJECTS} -o libfat.so"));
    let mut expected = code(&sandbox.link_and_record(NAMES, "libfat.so"), &AMD_TARGETS);
    let mut new = new_code_object(&sandbox, "beta", 10);
    sandbox
        .fatsaw("replace libfat.so --with new --in-place")
        .refuses(&["3 images", "--fat-binary"]);
    sandbox.fatsaw("replace libfat.so --with new --fat-binary 1 --in-place").succeeds();
    expected[4].2.clone_from(&new);
    assert!(code(&sandbox.record(), &AMD_TARGETS) == expected);

    new.resize(100_000, 0);
    sandbox.write("large", &new);
    sandbox
        .fatsaw("replace libfat.so --with large --fat-binary 1 -o out.so")
        .refuses(&["does not fit", "more bytes"]);
    sandbox.fatsaw("replace beta.o --with large --in-place").succeeds();
    assert!(amd_images(&sandbox, "beta.o")[1].1 == new);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn an_image_of_the_wrong_kind_is_refused_and_lost_kernels_are_reported() {
    let sandbox = HIP.sandbox();
    new_code_object(&sandbox, "beta", 10);
    sandbox
        .fatsaw("replace alpha.o --with new --target gfx90a -o out.o")
        .refuses(&["for gfx908", "for gfx90a"]);
    sandbox
        .fatsaw("replace alpha.o --with beta.o -o out.o")
        .refuses(&["not a single device image"]);
    let report = sandbox.fatsaw("replace alpha.o --with new -o out.o").succeeds().stderr;
    assert_mentions(&report, &["warning", "lacks 2 kernels", "alpha_kernel(int*)"]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn cubins_and_ptx_change_in_a_fatbin() {
    let sandbox = CUDA.sandbox();
    for (object, target, format) in [
        ("alpha", "sm_80", "ptx"),
        ("alpha", "sm_90a", "cubin"),
        ("alpha", "sm_100f", "cubin"),
        ("beta", "sm_90", "cubin"),
    ] {
        // The first round leaves PTX that the others assemble.
        if format == "ptx" {
            sandbox.fatsaw("extract alpha.o -o parts").succeeds();
        }
        let ptx = String::from_utf8(sandbox.read("parts/alpha.sm_80.ptx")).unwrap();
        let ptx = ptx.replace("11alpha_", &format!("{}{object}_", object.len() + 6));
        let ptx = ptx
            .replace("12alpha_", &format!("{}{object}_", object.len() + 7))
            .replace("alpha_", &format!("{object}_"));
        sandbox.write(
            "new.ptx",
            ptx.replace(".target sm_80", &format!(".target {target}")).replace("[1200]", "[1600]"),
        );
        sandbox.cuda("ptxas").args(&format!("-arch={target} new.ptx -o new.cubin")).succeeds();
        sandbox.fatsaw(&format!("replace {object}.o --with new.{format} -o out.o")).succeeds();
        assert_eq!(
            nvidia_images(&sandbox, "out.o"),
            nvidia_images(&sandbox, &format!("{object}.o"))
        );
        let old = nvidia_contents(&sandbox, &format!("{object}.o"));
        let mut new = nvidia_contents(&sandbox, "out.o");
        new.retain(|image| !old.contains(image));
        let expected = sandbox.read(&format!("new.{format}"));
        // A fatbin pads its cubins.
        assert!(
            new.len() == 1 && new[0].starts_with(&expected) && new[0].len() < expected.len() + 8,
            "{target}"
        );
        assert_eq!(sandbox.link_and_record(object, "out.o").names("launch").len(), 1);
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn the_bitcode_of_an_rdc_object_changes_and_links() {
    for flags in ["", "--offload-new-driver"] {
        let sandbox = Sandbox::with_corpus(
            22,
            &format!("{}libalpha.a", if flags.is_empty() { "" } else { "new/" }),
        );
        let source =
            "__device__ int tuned; __device__ float alpha_scale(float x) { return x + tuned++; }";
        let only_bitcode =
            "-fgpu-rdc --offload-arch=gfx908 --cuda-device-only --no-gpu-bundle-output -emit-llvm";
        sandbox.compile_hip(22, only_bitcode, "new.bc", source);
        sandbox.fatsaw("replace libalpha.a --member device --with new.bc --in-place").succeeds();
        sandbox.run("ar x libalpha.a");
        let link = sandbox.clang_link(22, &format!("{TWO_TARGETS} -nogpulib {flags}"));
        sandbox.link_program_with(link, "alpha", "alpha_kernel.o alpha_device.o");
        let code = code(&sandbox.record(), &TARGETS);
        assert_eq!(code.len(), 2);
        assert!(
            code.iter()
                .all(|(_, target, image)| bytes::contains(image, b"tuned") == (target == "gfx908"))
        );
    }
}
