//! What `prune` keeps, in objects and archives.

use super::*;

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_fatbin_keeps_what_the_driver_would_load() {
    let sandbox = CUDA.sandbox();
    let all = nvidia_contents(&sandbox, "alpha.o");
    for (keep, expected) in [
        ("sm_80", "sm_80"),
        // nvprune removes everything here.
        ("sm_89", "sm_86"),
        ("sm_87", "sm_86 compute_80"),
        ("sm_90", "sm_90a"),
        ("sm_103", "sm_100f"),
        ("sm_120", "compute_80"),
        ("sm_80,sm_100", "sm_80 sm_100f"),
        ("sm_86 --keep-ptx", "sm_86 compute_80 compute_100f"),
    ] {
        let report =
            sandbox.fatsaw(&format!("prune alpha.o -o out.o --keep {keep}")).succeeds().stderr;
        assert_eq!(nvidia_images(&sandbox, "out.o").join(" "), expected, "{keep}");
        assert!(nvidia_contents(&sandbox, "out.o").iter().all(|image| all.contains(image)));
        assert_eq!(report.contains("PTX is dropped"), !keep.contains("--keep-ptx"), "{report}");
        let before = size(&sandbox, "alpha.o");
        let after = size(&sandbox, "out.o");
        assert_mentions(&report, &[&format!("alpha.o: {before} bytes before, {after} after")]);
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_pruned_cuda_archive_has_nvprunes_fatbins_and_runs() {
    let sandbox = CUDA.sandbox();
    sandbox.run("ar qc lib.a alpha.o beta.o");
    let before = sandbox.link_and_record("alpha beta", "lib.a");
    sandbox
        .cuda("nvprune")
        .args("-gencode arch=compute_80,code=sm_80 lib.a -o theirs.a")
        .succeeds();
    sandbox.fatsaw("prune lib.a --keep sm_80 --in-place").succeeds();
    let [ours, theirs] = ["lib.a", "theirs.a"].map(|archive| {
        let archive = sandbox.read(archive);
        elf::members(&archive)
            .iter()
            .map(|member| elf::section(member.1, ".nv_fatbin").to_vec())
            .collect::<Vec<_>>()
    });
    assert!(ours == theirs);
    sandbox.link_program("alpha beta", "lib.a");
    assert_runs_with_only(&sandbox, &before, &["sm_80"]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn relocatable_cuda_keeps_its_lto_ir_and_still_links() {
    let sandbox = CUDA.sandbox();
    sandbox.fatsaw("prune gamma.o --keep sm_90 --in-place").succeeds();
    assert_eq!(nvidia_images(&sandbox, "gamma.o"), ["sm_90", "lto_90"]);
    for flags in ["", "-dlto"] {
        sandbox
            .cuda("nvcc")
            .args(&format!("-dlink -arch=sm_90 {flags} gamma.o -o linked.o"))
            .succeeds();
        assert_eq!(sandbox.link_and_record("gamma", "gamma.o linked.o").targets(0), ["sm_90"]);
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn bundles_keep_their_code_and_their_form() {
    let sandbox = HIP.sandbox();
    for object in ["alpha.o", "packed.o"] {
        sandbox.fatsaw(&format!("prune {object} --keep gfx90a,gfx1030 -o out.o")).succeeds();
        let mut expected = amd_images(&sandbox, object);
        expected.retain(|image| image.0 != "gfx908");
        assert!(amd_images(&sandbox, "out.o") == expected, "{object}");
        assert_eq!(bundle_of(&sandbox, "out.o")[..8], bundle_of(&sandbox, object)[..8]);
        assert_eq!(sandbox.link_and_record("alpha", "out.o").targets(0), ["gfx1030", "gfx90a"]);

        bundle_of(&sandbox, object);
        sandbox.fatsaw("prune bundle --keep gfx908 --in-place").succeeds();
        assert!(sandbox.read("bundle").len() < 50_000);
        assert!(sandbox.unbundle("bundle", "gfx908") == amd_images(&sandbox, object)[1].1);
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn the_wrappers_of_a_merged_object_follow_their_bundles() {
    let sandbox = HIP.sandbox();
    sandbox.run("ld -r beta.o packed.o gamma.o -o merged.o");
    sandbox.run("ar qcs lib.a merged.o");
    let before = sandbox.link_and_record(NAMES, "lib.a");
    sandbox.fatsaw("prune lib.a --keep gfx908 --in-place").succeeds();
    sandbox.link_program(NAMES, "lib.a");
    assert_runs_with_only(&sandbox, &before, &["gfx908"]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn modes_and_generic_targets_follow_the_hip_runtime() {
    let sandbox = Sandbox::new();
    let targets = ["gfx90a:xnack+", "gfx90a:xnack-", "gfx11-generic", "gfx1101"];
    let ids = targets.map(|target| format!("hipv4-amdgcn-amd-amdhsa--{target}"));
    sandbox.write("all", bytes::bundle(&ids.each_ref().map(|id| (&**id, id.as_bytes()))));
    for (keep, expected) in [
        ("gfx90a", "gfx90a:xnack+ gfx90a:xnack-"),
        ("gfx90a:sramecc+:xnack-", "gfx90a:xnack-"),
        ("gfx1101", "gfx1101"),
        ("gfx1102", "gfx11-generic"),
        ("gfx1101 --target gfx11-generic", "gfx1101 gfx90a:xnack+ gfx90a:xnack-"),
    ] {
        sandbox.fatsaw(&format!("prune all -o out --keep {keep}")).succeeds();
        let ids = sandbox
            .llvm(22, "clang-offload-bundler")
            .args("-list -type=o -input=out")
            .succeeds()
            .text();
        assert_eq!(
            sorted(ids.lines().map(|id| id.split_once("--").unwrap().1)).join(" "),
            expected
        );
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn pruned_rdc_archives_of_both_drivers_link_with_clang() {
    for (clang, folder, flags) in [(15, "", ""), (22, "", ""), (22, "new/", "--offload-new-driver")]
    {
        let sandbox = Sandbox::with_corpus(clang, &format!("{folder}libalpha.a"));
        let before = size(&sandbox, "libalpha.a");
        sandbox.fatsaw("prune libalpha.a --keep gfx90a:xnack+ --in-place").succeeds();
        assert!(size(&sandbox, "libalpha.a") < before * 3 / 4);
        assert!(!bytes::contains(&sandbox.read("libalpha.a"), b"gfx908"));
        sandbox.run("ar x libalpha.a");
        let link = sandbox.clang_link(clang, &format!("{ONE_TARGET} -nogpulib {flags}"));
        sandbox.link_program_with(link, "alpha", "alpha_kernel.o alpha_device.o");
        assert_eq!(sandbox.record().targets(0), ["gfx90a:xnack+"]);
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_fat_binary_with_nothing_for_the_kept_gpus_is_emptied_only_on_request() {
    let sandbox = CUDA.sandbox();
    sandbox.run("ar qc lib.a alpha.o beta.o");
    let report = sandbox.fatsaw("prune lib.a --keep sm_100 -o whole.a").succeeds().stderr;
    assert_mentions(
        &report,
        &["warning", "nothing for sm_100", "lib.a(beta.o)", "sm_80, sm_90", "--allow-empty"],
    );
    assert_eq!(nvidia_images(&sandbox, "whole.a"), ["sm_100f", "sm_80", "sm_90"]);
    let report =
        sandbox.fatsaw("prune lib.a --keep sm_100 --allow-empty -o empty.a").succeeds().stderr;
    assert_mentions(&report, &["lib.a(beta.o)", "emptied"]);
    assert_eq!(nvidia_images(&sandbox, "empty.a"), ["sm_100f"]);

    let report = sandbox.fatsaw("prune lib.a --keep sm_80,sm_100 -o gap.a").succeeds().stderr;
    assert_mentions(&report, &["sm_100 would load nothing from", "lib.a(beta.o)"]);
    sandbox.fatsaw("prune lib.a --keep sm_75 -o out.a").refuses(&["sm_75", "only sm_100f, sm_80"]);
    sandbox
        .fatsaw("prune lib.a --keep sm_80,gfx90a -o out.a")
        .refuses(&["gfx90a", "--allow-missing"]);
    // A typing error must not cost all the code.
    sandbox
        .fatsaw("prune lib.a --keep sm90 --allow-empty -o out.a")
        .refuses(&["sm90", "--allow-missing"]);
    sandbox.fatsaw("prune lib.a --keep sm_75 --allow-empty -o none.a").succeeds();
    assert!(nvidia_images(&sandbox, "none.a").is_empty());
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_dry_run_tells_the_size_and_a_second_run_changes_nothing() {
    let sandbox = HIP.sandbox();
    let files = sandbox.files("");
    let dry = sandbox.fatsaw("prune alpha.o --keep gfx908 --dry-run").succeeds();
    assert_mentions(&dry.text(), &["drop gfx1030 code-object, gfx90a code-object"]);
    assert_eq!(sandbox.files(""), files);
    assert_eq!(
        sandbox.fatsaw("prune alpha.o --keep gfx908 --in-place").succeeds().stderr,
        dry.stderr
    );
    let again = sandbox.fatsaw("prune alpha.o --keep gfx908 -o again.o").succeeds();
    assert_mentions(&again.stderr, &["nothing to change"]);
    assert!(sandbox.read("again.o") == sandbox.read("alpha.o"));
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn device_code_inside_host_bitcode_is_never_passed_over_in_silence() {
    let sandbox = HIP.sandbox();
    let flags = "-flto --offload-arch=gfx908 --offload-arch=gfx90a";
    sandbox.compile_hip(22, flags, "finished.o", &source("beta", 1));
    sandbox
        .fatsaw("prune finished.o alpha.o --keep gfx908 --in-place")
        .refuses(&["finished.o", "-flto"]);
    sandbox.compile_hip(
        22,
        &format!("{flags} -fgpu-rdc --offload-new-driver"),
        "new.o",
        &source("beta", 1),
    );
    sandbox.fatsaw("prune new.o --keep gfx908 --in-place").refuses(&["new.o", "-flto"]);
}
