use super::meaning::{assert_same_meaning, names_with};
use crate::support::*;

fn images(sandbox: &Sandbox, file: &str) -> Vec<String> {
    sorted(rows(&sandbox.fatsaw("list").arg(file).json()["images"], &["target", "linked"]))
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn it_removes_what_objcopy_would_be_told_to_and_warns_of_the_lost_link() {
    for clang in CLANGS {
        let sandbox = Sandbox::with_corpus(clang, "libgamma.a");
        let run = sandbox.fatsaw("strip libgamma.a -o ours.a").succeeds();
        assert_mentions(
            &run.stderr,
            &["warning", "libgamma.a(gamma_", "device link", "__hip_fatbin"],
        );
        sandbox
            .llvm(22, "llvm-objcopy")
            .args("-R __CLANG_OFFLOAD_BUNDLE__* libgamma.a theirs.a")
            .succeeds();
        assert_same_meaning(&sandbox.read("ours.a"), &sandbox.read("theirs.a"), "strip");
        assert_eq!(sandbox.index("ours.a"), sandbox.index("theirs.a"));
        // Clang's bundler looks for these bytes.
        assert!(!bytes::contains(&sandbox.read("ours.a"), bytes::BUNDLE_MAGIC));
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn finished_images_stay_without_a_warning() {
    let sandbox = Sandbox::new();
    sandbox.link_early(16, "alpha");
    sandbox.link_early_with_new_driver(16, "beta");
    assert_eq!(images(&sandbox, "beta.o"), ["gfx90a false", "gfx90a true"]);
    assert_eq!(sandbox.fatsaw("strip --in-place alpha.o beta.o").succeeds().stderr, "");
    assert_eq!(images(&sandbox, "alpha.o"), ["gfx908 true", "gfx90a:xnack+ true"]);
    assert_eq!(images(&sandbox, "beta.o"), ["gfx90a true"]);
    assert_mentions(
        &sandbox.fatsaw("strip --in-place alpha.o").succeeds().stderr,
        &["nothing to change"],
    );
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn the_other_targets_of_an_old_driver_object_still_link() {
    let sandbox = Sandbox::with_corpus(19, "alpha_device.o alpha_kernel.o");
    let run =
        sandbox.fatsaw("strip --in-place --target gfx908 alpha_device.o alpha_kernel.o").succeeds();
    assert_eq!(run.stderr, "");
    assert_eq!(images(&sandbox, "alpha_kernel.o"), ["gfx90a:xnack+ false"]);
    sandbox.link_program_with(
        sandbox.clang_link(19, ONE_TARGET),
        "alpha",
        "alpha_device.o alpha_kernel.o",
    );
    assert_eq!(sandbox.record().targets(0), ["gfx90a:xnack+"]);

    sandbox.fatsaw("strip --in-place --target gfx90a alpha_kernel.o").succeeds();
    assert_eq!(names_with(&sandbox.read("alpha_kernel.o"), "section", "CLANG"), [""; 0]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn the_other_targets_of_a_new_driver_object_still_link() {
    let sandbox = Sandbox::new();
    sandbox.compile_for_new_driver(22, "--offload-arch=gfx908", "solo");
    sandbox.fatsaw("strip --in-place --target gfx908 solo_kernel.o").succeeds();
    sandbox
        .clang_link(22, &format!("-r -nostdlib {} solo_kernel.o -o solo.o", super::NEW_DRIVER))
        .succeeds();
    assert_eq!(sandbox.link_and_record("solo", "solo.o").targets(0), ["gfx90a"]);

    let run = sandbox.fatsaw("strip --in-place --kind hip solo_kernel.o").succeeds();
    assert_mentions(
        &run.stderr,
        &["warning", "solo_kernel.o", "device link", "llvm_offload_entries"],
    );
    assert_eq!(names_with(&sandbox.read("solo_kernel.o"), "section", ".llvm.offloading"), [""; 0]);
}

#[test]
fn a_dry_run_prints_the_selected_steps_and_writes_nothing() {
    let sandbox = Sandbox::with_corpus(16, "libalpha.a");
    let original = sandbox.read("libalpha.a");
    let plan = sandbox
        .fatsaw("strip --in-place --dry-run libalpha.a --member kernel --section 908$")
        .succeeds()
        .text();
    assert_eq!(
        plan,
        "libalpha.a(alpha_kernel.o): remove section __CLANG_OFFLOAD_BUNDLE__hip-amdgcn-amd-amdhsa-gfx908\n"
    );
    assert_eq!(sandbox.read("libalpha.a"), original);
}

#[test]
fn a_selection_that_matches_nothing_is_an_error_unless_allowed() {
    let sandbox = Sandbox::with_corpus(16, "libalpha.a");
    let selections = [
        ("--target gfx908,gfx942", "gfx942"),
        ("--kind cuda", "cuda"),
        ("--member z", "--member"),
        ("--section z", "--section"),
    ];
    for (selection, word) in selections {
        sandbox
            .fatsaw("strip libalpha.a -o out.a")
            .args(selection)
            .refuses(&[word, "--allow-missing"]);
        sandbox.fatsaw("strip libalpha.a -o allowed.a --allow-missing").args(selection).succeeds();
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn device_code_in_an_lto_object_is_refused_rather_than_left_in() {
    let sandbox = Sandbox::new();
    sandbox.compile_for_new_driver(19, "-flto", "new");
    sandbox.compile_hip(
        19,
        &format!("-fgpu-rdc -flto {ONE_TARGET}"),
        "old.o",
        "__global__ void kernel() {}",
    );
    for object in ["new_kernel.o", "old.o"] {
        sandbox.fatsaw("strip -o out.o").arg(object).refuses(&[object, "-flto"]);
    }
}
