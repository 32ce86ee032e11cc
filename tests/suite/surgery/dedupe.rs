use super::meaning::names_with;
use crate::support::*;

fn early_linked(clang: u32) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.link_early(clang, "alpha");
    sandbox.link_early(clang, "beta");
    sandbox
}

/// Runs alpha and beta. The recorder fails if a kernel is registered with an image that lacks it.
#[track_caller]
fn assert_each_has_its_image(sandbox: &Sandbox, inputs: &str) {
    let recording = sandbox.link_and_record("alpha beta", inputs);
    assert_eq!(sorted(recording.images("function", "")), [0, 1]);
    assert_eq!(sorted(recording.images("launch", "")), [0, 1]);
}

#[track_caller]
fn assert_a_second_run_changes_nothing(sandbox: &Sandbox, files: &str) {
    let read = || files.split(' ').map(|file| sandbox.read(file)).collect::<Vec<_>>();
    let before = read();
    assert_mentions(
        &sandbox.fatsaw("dedupe --in-place").args(files).succeeds().stderr,
        &["nothing to change"],
    );
    assert!(read() == before);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn two_early_links_of_clang_16_link_together_and_with_a_remaining_rdc_link() {
    let sandbox = early_linked(16);
    assert_mentions(
        &sandbox.command("ld").args("-r alpha.o beta.o").exits(1).stderr,
        &["__hip_fatbin"],
    );
    sandbox.fatsaw("strip --in-place alpha.o beta.o").succeeds();
    sandbox.fatsaw("dedupe --in-place alpha.o beta.o").succeeds();
    assert_a_second_run_changes_nothing(&sandbox, "alpha.o beta.o");
    for linker in HOST_LINKERS {
        assert_each_has_its_image(&sandbox, &format!("{linker} alpha.o beta.o"));
        assert!(!elf::has_executable_stack(&sandbox.read("program")));
    }

    sandbox.add_corpus(16, "gamma_device.o gamma_kernel.o");
    let objects = "alpha.o gamma_device.o gamma_kernel.o beta.o";
    sandbox.link_program_with(sandbox.clang_link(16, TWO_TARGETS), "alpha beta gamma", objects);
    assert_eq!(sandbox.record().images("launch", ""), [0, 2, 1, 1]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn two_groups_of_the_new_driver_each_register_only_their_own_entries() {
    let sandbox = Sandbox::new();
    sandbox.link_early_with_new_driver(16, "alpha");
    sandbox.link_early_with_new_driver(16, "beta");
    assert_mentions(
        &sandbox.command("ld").args("-r alpha.o beta.o").exits(1).stderr,
        &["__dummy."],
    );
    assert_eq!(sandbox.fatsaw("dedupe --in-place alpha.o beta.o").succeeds().stderr, "");
    assert_a_second_run_changes_nothing(&sandbox, "alpha.o beta.o");
    for linker in HOST_LINKERS {
        assert_each_has_its_image(&sandbox, &format!("{linker} -Wl,--gc-sections alpha.o beta.o"));
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_handle_that_is_still_shared_after_a_half_fix_is_repaired() {
    let sandbox = early_linked(15);
    let fixes = [
        "--redefine-sym __hip_fatbin=beta_image",
        "--redefine-sym __hip_fatbin=__hip_fatbin_beta",
        "--weaken-symbol __hip_fatbin",
        "--localize-symbol __hip_fatbin",
    ];
    for fix in fixes {
        sandbox.run(&format!("objcopy {fix} beta.o half.o"));
        sandbox.link_program("alpha beta", "alpha.o half.o");
        sandbox.program().exits(70);
        sandbox.fatsaw("dedupe alpha.o half.o --out-dir fixed").succeeds();
        assert_each_has_its_image(&sandbox, "fixed/alpha.o fixed/half.o");
        assert_a_second_run_changes_nothing(&sandbox, "fixed/alpha.o fixed/half.o");
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn separate_runs_and_groups_that_share_an_archive_get_different_names() {
    let sandbox = early_linked(16);
    sandbox.run("ar rc both.a alpha.o beta.o");
    sandbox.run("ar rc mixed.a alpha.o beta.o beta_kernel.o");
    sandbox.fatsaw("dedupe --in-place alpha.o").succeeds();
    sandbox.fatsaw("dedupe --in-place beta.o").succeeds();
    assert_each_has_its_image(&sandbox, "alpha.o beta.o");
    sandbox.fatsaw("dedupe --in-place both.a").succeeds();
    assert_each_has_its_image(&sandbox, "both.a");
    assert_a_second_run_changes_nothing(&sandbox, "both.a");
    sandbox
        .fatsaw("dedupe --in-place mixed.a")
        .refuses(&["mixed.a(beta_kernel.o)", "several early links"]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn an_archive_with_a_wrapper_member_is_one_group_and_gets_a_stack_note() {
    let sandbox = early_linked(16);
    let image = elf::section(&sandbox.read("beta.o"), ".hip_fatbin").to_vec();
    sandbox.object_with_section(
        "wrapper.o",
        ".hip_fatbin,\"a\"\n.globl __hip_fatbin\n.p2align 12\n__hip_fatbin:",
        &image,
    );
    sandbox.run("ar rc libbeta.a beta_device.o beta_kernel.o wrapper.o");
    assert_eq!(sandbox.fatsaw("strip --in-place libbeta.a").succeeds().stderr, "");
    sandbox.fatsaw("dedupe --in-place alpha.o libbeta.a").succeeds();
    assert_each_has_its_image(&sandbox, "alpha.o libbeta.a");
    assert!(!elf::has_executable_stack(&sandbox.read("program")));
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn names_with_an_id_change_only_where_two_groups_have_them() {
    let sandbox = early_linked(22);
    assert_a_second_run_changes_nothing(&sandbox, "alpha.o beta.o");
    for name in ["alpha", "beta"] {
        let source = format!(
            "__global__ void {name}_kernel(int *data) {{ *data = 1; }}\nLAUNCHER({name})\n"
        );
        sandbox.compile_hip(22, &format!("-fgpu-rdc -cuid=same {ONE_TARGET}"), "unit.o", &source);
        sandbox.clang_link(22, &format!("-r {ONE_TARGET} unit.o -o {name}.o")).succeeds();
    }
    assert_mentions(
        &sandbox.command("ld").args("-r alpha.o beta.o").exits(1).stderr,
        &["__hip_cuid_"],
    );
    assert_eq!(sandbox.fatsaw("dedupe --in-place alpha.o beta.o").succeeds().stderr, "");
    assert_each_has_its_image(&sandbox, "alpha.o beta.o");
    assert_a_second_run_changes_nothing(&sandbox, "alpha.o beta.o");
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn ordinary_duplicates_and_unlinked_objects_are_reported_and_left_alone() {
    let sandbox = Sandbox::with_corpus(16, "beta_kernel.o");
    sandbox.link_early(16, "alpha");
    sandbox.write("twin.o", sandbox.read("alpha.o"));
    let run = sandbox.fatsaw("dedupe alpha.o twin.o beta_kernel.o --out-dir out").succeeds();
    assert_mentions(
        &run.stderr,
        &["alpha.o and twin.o both define alpha_run", "beta_kernel.o is not early-linked"],
    );
    assert_eq!(sandbox.read("out/beta_kernel.o"), sandbox.read("beta_kernel.o"));
    let [alpha, twin] = ["out/alpha.o", "out/twin.o"].map(|file| sandbox.read(file));
    assert_eq!(names_with(&twin, "symbol", "alpha_run"), ["alpha_run"]);
    assert_ne!(
        names_with(&alpha, "symbol", "__fatsaw_handle"),
        names_with(&twin, "symbol", "__fatsaw_handle")
    );
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_finished_openmp_image_is_not_linked_again() {
    let sandbox = Sandbox::new();
    let clang = format!("clang-22 {}", super::OPENMP);
    let source = |function, value| {
        format!(
            "int {function}(void) {{\nint result;\n#pragma omp target map(from: result)\nresult = {value};\nreturn result;\n}}\n"
        )
    };
    sandbox.compile_host(&clang, "library.c", &source("library", 2));
    sandbox.compile_host(
        &clang,
        "main.c",
        &(source("own", 1) + "int library(void);\nint main(void) { return library() + own(); }"),
    );
    sandbox.run(&format!("{clang} -nostdlib -r library.o -o early.o"));
    let status = || {
        sandbox.run(&format!("{clang} main.o early.o -Wl,-rpath,/usr/lib/llvm-22/lib -o program"));
        sandbox.program().env("OMP_TARGET_OFFLOAD", "MANDATORY").finish().status
    };
    assert_ne!(status(), Some(3));
    sandbox.fatsaw("dedupe --in-place early.o").succeeds();
    assert_eq!(status(), Some(3));
}

#[test]
fn the_outputs_of_relink_need_neither_strip_nor_dedupe() {
    let sandbox = Sandbox::with_corpus(16, "libalpha.a libbeta.a");
    sandbox.fatsaw("relink libalpha.a -o alpha.a").succeeds();
    sandbox.fatsaw("relink libbeta.a -o beta.a").succeeds();
    assert_a_second_run_changes_nothing(&sandbox, "alpha.a beta.a");
    assert_mentions(
        &sandbox.fatsaw("strip --in-place alpha.a beta.a").succeeds().stderr,
        &["nothing to change"],
    );
}
