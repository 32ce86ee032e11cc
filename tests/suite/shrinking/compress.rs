//! `compress` and `relink --compress`, judged by clang-offload-bundler, cuobjdump and the recorder.

use super::*;

/// The version and the method of the object's compressed bundle.
fn form(sandbox: &Sandbox, object: &str) -> Option<(u8, &'static str)> {
    let bundle = bundle_of(sandbox, object);
    bundle.starts_with(b"CCOB").then(|| (bundle[4], ["zlib", "zstd"][usize::from(bundle[6])]))
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_bundle_keeps_its_version_unless_asked_and_a_new_one_gets_version_2() {
    let sandbox = HIP.sandbox();
    for (input, flags, expected, note) in [
        ("alpha.o", "", Some((2, "zstd")), "ROCm 6.2 and later"),
        ("alpha.o", "--method zlib", Some((2, "zlib")), "ROCm 6.2 and later"),
        ("alpha.o", "--bundle-version 3", Some((3, "zstd")), "ROCm 7.1"),
        ("packed.o", "", Some((3, "zstd")), "nothing to change"),
        ("packed.o", "--level 12", Some((3, "zstd")), "ROCm 7.1"),
        ("packed.o", "--bundle-version 2", Some((2, "zstd")), "ROCm 6.2 and later"),
        ("packed.o", "--method none", None, "every ROCm"),
    ] {
        let report =
            sandbox.fatsaw(&format!("compress {input} {flags} -o out.o")).succeeds().stderr;
        assert_mentions(&report, &[note, "bytes before"]);
        assert_eq!(form(&sandbox, "out.o"), expected, "{input} {flags}");
        assert_eq!(size(&sandbox, "out.o") < 100_000, expected.is_some());
        assert!(amd_images(&sandbox, "out.o") == amd_images(&sandbox, input), "{input} {flags}");
        assert_eq!(sandbox.link_and_record("alpha", "out.o").targets(0), AMD_TARGETS);
    }
    sandbox.fatsaw("compress alpha.o --method lz4 -o lz4.o").refuses(&[
        "alpha.o",
        "lz4",
        "zstd and zlib",
    ]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_bundle_of_version_1_is_read_reported_and_rewritten() {
    let sandbox = HIP.sandbox();
    let images = amd_images(&sandbox, "alpha.o");
    sandbox.write("old", bytes::compressed_bundle(1, bytes::Method::Zstd, &sandbox.read("bundle")));
    sandbox.run("objcopy --update-section .hip_fatbin=old alpha.o");
    assert_eq!(rows(&sandbox.fatsaw("list alpha.o").json()["images"], &["target"]), AMD_TARGETS);
    let findings =
        || rows(&sandbox.fatsaw("verify alpha.o").json()["findings"], &["severity", "fix"]);
    assert_eq!(findings(), ["warning fatsaw compress alpha.o --in-place"]);
    sandbox.fatsaw("compress alpha.o --in-place").succeeds();
    assert_eq!(form(&sandbox, "alpha.o"), Some((2, "zstd")));
    assert!(findings().is_empty() && amd_images(&sandbox, "alpha.o") == images);
    assert_eq!(sandbox.link_and_record("alpha", "alpha.o").targets(0), AMD_TARGETS);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn fatbins_go_from_any_method_to_any_other() {
    let sandbox = CUDA.sandbox();
    sandbox.run(&format!("ar qc lib.a {OBJECTS}"));
    let images = nvidia_images(&sandbox, "lib.a");
    let contents = nvidia_contents(&sandbox, "lib.a");
    let before = sandbox.link_and_record("alpha beta", "lib.a");
    let mut sizes = Vec::new();
    for method in ["zstd", "lz4", "none", "zstd"] {
        let report = sandbox
            .fatsaw(&format!("compress lib.a --method {method} --in-place"))
            .succeeds()
            .stderr;
        assert_eq!(report.contains("CUDA 12.4"), method == "zstd", "{report}");
        let stored =
            rows(&sandbox.fatsaw("list lib.a").json()["images"], &["format", "compression"]);
        assert!(
            stored.iter().all(|row| row.ends_with(method) || row == "lto-ir none"),
            "{stored:?}"
        );
        assert_eq!(nvidia_images(&sandbox, "lib.a"), images);
        assert!(nvidia_contents(&sandbox, "lib.a") == contents, "{method}");
        sandbox.link_program("alpha beta", "lib.a");
        let cubins = ["sm_80", "sm_86", "sm_90", "sm_90a", "sm_100f"];
        assert!(code(&sandbox.record(), &cubins) == code(&before, &cubins));
        sandbox.run("ar x lib.a gamma.o");
        sandbox.cuda("nvcc").args("-dlink -arch=sm_90 gamma.o -o linked.o").succeeds();
        assert_eq!(sandbox.link_and_record("gamma", "gamma.o linked.o").targets(0), ["sm_90"]);
        sizes.push(size(&sandbox, "lib.a"));
    }
    assert!(sizes[..3].is_sorted_by(|a, b| a < b), "{sizes:?}");
    sandbox.fatsaw("compress lib.a --method zlib -o zlib.a").refuses(&["zlib", "zstd and lz4"]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_linked_file_has_no_room_to_inflate() {
    let sandbox = HIP.sandbox();
    sandbox.run("c++ -shared packed.o -o libfat.so");
    sandbox.fatsaw("compress libfat.so --method none -o out.so").refuses(&[
        "libfat.so",
        ".hip_fatbin",
        "does not fit",
    ]);
}

#[test]
fn rdc_sections_stay_as_they_are_with_a_note() {
    let sandbox = Sandbox::with_corpus(22, "alpha_kernel.o");
    let report = sandbox.fatsaw("compress alpha_kernel.o -o out.o").succeeds().stderr;
    assert_mentions(&report, &["no compressed form", "nothing to change"]);
    assert!(sandbox.read("out.o") == sandbox.read("alpha_kernel.o"));
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn relink_compresses_the_same_code() {
    for file in ["libgamma.a", "new/libgamma.a"] {
        let sandbox = Sandbox::with_corpus(22, file);
        sandbox.fatsaw("relink libgamma.a -o plain.o").succeeds();
        sandbox.fatsaw("relink libgamma.a --compress -o packed.o").succeeds();
        assert_eq!(form(&sandbox, "packed.o"), Some((2, "zstd")));
        assert!(amd_images(&sandbox, "packed.o") == amd_images(&sandbox, "plain.o"));
        assert_eq!(sandbox.link_and_record("gamma", "packed.o").targets(0), TARGETS);
    }
    let sandbox = CUDA.sandbox();
    sandbox
        .fatsaw("relink gamma.o --compress -o packed.o")
        .env("CUDA_HOME", installed("cuda"))
        .succeeds();
    let stored = rows(
        &sandbox.fatsaw("list packed.o --section nv_fatbin").json()["images"],
        &["compression"],
    );
    assert_eq!(stored, ["zstd", "zstd"]);
    assert_eq!(nvidia_images(&sandbox, "packed.o")[..2], ["sm_80", "sm_90"]);
    assert_eq!(sandbox.link_and_record("gamma", "packed.o").targets(0), ["sm_80", "sm_90"]);
}
