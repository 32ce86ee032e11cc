//! HIP and OpenMP programs that link cleanly and fail when they run.

use super::*;

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_fat_binary_that_was_renamed_weakened_or_localised_alone_leaves_the_handle_shared() {
    let sandbox = Sandbox::with_early_links(16);
    // A linker drops the name of the weaker fat binary, so that both constructors have the first
    // one.
    let half_fixes = [
        ("--redefine-sym __hip_fatbin=other", "shared-handle"),
        ("--localize-symbol __hip_fatbin", "shared-handle"),
        ("--weaken-symbol __hip_fatbin", "missing-kernel"),
    ];
    for (half_fix, in_program) in half_fixes {
        sandbox.run(&format!("objcopy {half_fix} beta.o half.o"));
        let link = Link::new(&sandbox, "c++", "alpha beta", "alpha.o half.o");
        link.succeeds_but_the_program_fails(&["beta_kernel", "is not in image 0"]);
        link.verify("").finds(&["shared-handle"]).says(&[
            "__hip_gpubin_handle",
            "alpha.o",
            "half.o",
        ]);
        sandbox.verify("program").finds(&[in_program]);
        assert_eq!(link.works_after(link.explain().finds(&["shared-handle"])).image_count(), 2);
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn allowing_the_duplicate_fat_binary_does_not_hide_the_shared_handle() {
    let sandbox = Sandbox::with_early_links(15);
    let link =
        Link::new(&sandbox, "c++ -Wl,--allow-multiple-definition", "alpha beta", "alpha.o beta.o");
    link.succeeds_but_the_program_fails(&["beta_kernel"]);
    assert_eq!(
        link.verify("").finds(&["duplicate-fat-binary"]).checks("skipped"),
        ["shared-handle"]
    );
    link.verify("--allow duplicate-fat-binary").finds(&["shared-handle"]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn two_images_register_one_entry_section() {
    let sandbox = Sandbox::new();
    sandbox.link_early_with_new_driver(16, "alpha");
    sandbox.link_early_with_new_driver(16, "beta");
    sandbox.run("objcopy --localize-symbol __dummy.hip_offloading.entry beta.o");
    let link = Link::new(&sandbox, "c++", "alpha beta", "alpha.o beta.o");
    link.succeeds_but_the_program_fails(&["is not in image"]);
    link.verify("").finds(&["shared-entries"]).says(&["hip_offloading_entries"]);
    assert_eq!(sandbox.verify("program").codes()[0], "shared-entries");
    link.works_after(link.explain().finds(&["shared-entries"]));
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_device_link_for_another_gpu_makes_an_image_without_the_kernels() {
    for version in [16, 22] {
        let sandbox = Sandbox::with_corpus(version, "alpha_device.o alpha_kernel.o");
        let objects = "alpha_device.o alpha_kernel.o";
        let link =
            Link::new(&sandbox, &rdc_link(version, "--offload-arch=gfx906"), "alpha", objects);
        link.succeeds_but_the_program_fails(&["alpha_kernel", "is not in image 0 for gfx906"]);
        sandbox
            .verify("program")
            .finds(&["missing-kernel"])
            .says(&["alpha_kernel(float*)", "gfx906"]);
        link.verify("--require-target gfx906").finds(&["missing-target"]);
        assert_eq!(link.works_after(link.explain().finds(&["missing-target"])).targets(0), TARGETS);
        link.explain().finds(&["missing-target?"]);

        sandbox
            .clang_link(
                version,
                &format!("-r --offload-arch=gfx906 {TWO_TARGETS} {objects} -o early.o"),
            )
            .succeeds();
        let link = Link::new(&sandbox, "c++", "alpha", "early.o");
        link.succeeds_but_the_program_fails(&["gfx906"]);
        link.verify("").finds(&["missing-kernel"]);
        assert_eq!(link.works_after(link.explain().finds(&["missing-kernel"])).targets(0), TARGETS);
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn one_object_lacks_a_target_of_the_others() {
    let sandbox = Sandbox::with_corpus(22, "alpha_device.o alpha_kernel.o");
    sandbox.compile_launcher(22, &format!("-fgpu-rdc {ONE_TARGET}"), "narrow");
    sandbox.run("ar qc libmixed.a alpha_device.o alpha_kernel.o narrow.o");
    let link = Link::new(
        &sandbox,
        &rdc_link(22, TWO_TARGETS),
        "alpha narrow",
        "alpha_device.o alpha_kernel.o narrow.o",
    );
    link.succeeds_but_the_program_fails(&["narrow_kernel", "gfx908"]);
    sandbox
        .verify("libmixed.a")
        .finds(&["uneven-targets?"])
        .says(&["libmixed.a(narrow.o) has no code for gfx908"]);
    link.works_after(link.explain().finds(&["missing-target"]).says(&["gfx908", "narrow.o"]));
    // `relink` would refuse this archive.
    let report = sandbox.explain(&format!("-fgpu-rdc {TWO_TARGETS} main.o libmixed.a"));
    assert_eq!(report.finds(&["missing-target"]).fixes(), NOTHING);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn the_new_driver_takes_no_device_code_from_archives_alone() {
    for version in [16, 19, 22] {
        let sandbox = Sandbox::with_corpus(version, "new/libalpha.a new/libbeta.a");
        let link = Link::new(
            &sandbox,
            &clang(version, "--offload-link"),
            "alpha beta",
            "libalpha.a libbeta.a",
        );
        link.succeeds_but_the_program_fails(&["not registered"]);
        link.verify("")
            .finds(&["entry-without-image"])
            .says(&["libalpha.a(alpha_kernel.o)", "alpha_kernel(float*)"]);
        sandbox.verify("program").finds(&["entry-without-image"]).says(&["beta_kernel(int*)"]);
        link.works_after(link.explain().finds(&["entry-without-image"]));
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn clang_22_takes_it_when_the_link_names_the_language_and_the_targets() {
    let sandbox = Sandbox::with_corpus(22, "new/libalpha.a");
    let driver = clang(22, &format!("--offload-link {TWO_TARGETS}"));
    let link = Link::new(&sandbox, &driver, "alpha", "libalpha.a");
    link.succeeds_but_the_program_fails(&["not registered"]);
    link.explain().finds(&["entry-without-image"]);
    let link = Link::new(&sandbox, &format!("{driver} --hip-link"), "alpha", "libalpha.a");
    link.works();
    link.verify("--target gfx908").finds(&[]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn entries_whose_device_code_was_stripped_have_no_cure() {
    let sandbox = Sandbox::with_corpus(22, "new/libalpha.a");
    sandbox.fatsaw("strip --in-place libalpha.a").succeeds();
    Link::new(&sandbox, "c++", "alpha", "libalpha.a")
        .succeeds_but_the_program_fails(&["not registered"]);
    assert_eq!(sandbox.verify("libalpha.a").finds(&["entry-without-image"]).fixes(), NOTHING);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn objects_of_two_drivers_are_not_all_registered() {
    let sandbox = Sandbox::new();
    let old_driver = "-fgpu-rdc --offload-arch=gfx90a";
    sandbox.compile_launcher(22, NEW_DRIVER, "alpha");
    sandbox.compile_launcher(22, old_driver, "beta");
    let link = Link::new(&sandbox, &rdc_link(22, old_driver), "alpha beta", "alpha.o beta.o");
    link.succeeds_but_the_program_fails(&["not registered"]);
    link.verify("")
        .finds(&["mixed-drivers"])
        .says(&["alpha.o from the new driver", "beta.o from clang's old driver"]);
    sandbox.verify("program").finds(&["entry-without-image"]);
    link.works_after(link.explain().finds(&["mixed-drivers"]));
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_variable_of_two_early_links_has_two_copies() {
    for rule in ["inline_variable", "local_static", "variable_template"] {
        let sandbox = Sandbox::with_corpus(22, &format!("rules/lib{rule}.a"));
        sandbox.run(&format!("ar x lib{rule}.a"));
        sandbox.fatsaw("relink first.o -o libfirst.a").succeeds();
        sandbox.clang_link(22, &format!("-r {ONE_TARGET} second.o -o early.o")).succeeds();
        let link = Link::new(&sandbox, "c++", "first second", "libfirst.a early.o");
        // Nothing fails: the two kernels just count apart.
        link.command().succeeds();
        assert_eq!(sandbox.record().images("holds", "state"), [0, 1]);
        link.verify("").finds(&["split-variable"]).says(&["state", "libfirst.a", "early.o"]);
        link.explain().finds(&["split-variable"]);
        sandbox.verify("program").finds(&["split-variable"]);
        link.verify("--separately").finds(&[]);

        sandbox.fatsaw("relink first.o second.o -o both.a").succeeds();
        assert_eq!(
            Link::new(&sandbox, "c++", "first second", "both.a").works().images("holds", "state"),
            [0]
        );
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn one_fat_binary_of_many_lacks_the_required_target() {
    let sandbox = Sandbox::new();
    sandbox.compile_launcher(22, TWO_TARGETS, "wide");
    sandbox.compile_launcher(22, ONE_TARGET, "narrow");
    let link = Link::new(&sandbox, "c++", "wide narrow", "wide.o narrow.o");
    let recording = link.works();
    assert_eq!(recording.targets(recording.images("launch", "narrow")[0]), ["gfx90a:xnack+"]);
    link.verify("--require-target gfx908")
        .finds(&["missing-target"])
        .says(&["narrow.o", "gfx90a:xnack+"]);
    sandbox
        .verify("program --require-target gfx908")
        .finds(&["missing-target"])
        .says(&["fat binary 1"]);
    sandbox.explain("main.o wide.o narrow.o --target gfx908").finds(&["missing-target"]);
    sandbox.verify("program --require-target gfx90a:xnack+").passes_every_check();
    sandbox.run("strip program");
    sandbox.verify("program --require-target gfx908").finds(&["missing-target"]);
}

/// A sandbox with `alpha.o` and `own.o`, which trap unless their regions run.
fn openmp_objects(compiler: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    for name in ["alpha", "own"] {
        let region = "int ran = 0;\n#pragma omp target map(from : ran)\nran = 1;\nif (!ran) __builtin_trap();";
        sandbox.compile_host(
            compiler,
            &format!("{name}.cpp"),
            &format!("extern \"C\" void {name}_run() {{ {region} }}"),
        );
    }
    sandbox
}

fn openmp_runs(link: &Link<'_>, libraries: &Path) -> bool {
    link.command().arg("-L").arg(libraries).succeeds();
    let program = link.sandbox.program().env("LD_LIBRARY_PATH", libraries);
    program.env("OMP_TARGET_OFFLOAD", "MANDATORY").finish().status == Some(0)
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn an_offload_link_consumes_a_finished_openmp_image_again() {
    for (version, prefix) in [(19, installed("openmp-19")), (22, llvm_prefix(22))] {
        let compiler = clang(version, &format!("-fPIC {OPENMP}"));
        let libraries = prefix.join("lib");
        let sandbox = openmp_objects(&compiler);
        sandbox.run(&format!("{compiler} -r -nostdlib alpha.o -o early.o"));
        let link = Link::new(&sandbox, &compiler, "alpha own", "own.o early.o");
        assert!(!openmp_runs(&link, &libraries));
        link.verify("").finds(&["unsealed-image"]).says(&["early.o"]);
        assert_eq!(sandbox.verify("program").codes()[0], "unsealed-image");
        sandbox.explain("g++ main.o early.o").finds(&["unsealed-image?"]);

        sandbox.apply_fixes(&link.explain().finds(&["unsealed-image"]));
        assert!(openmp_runs(&link, &libraries));
        link.explain().passes_every_check();
        sandbox.verify("program").passes_every_check();
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn objects_with_two_entry_layouts_are_not_all_registered() {
    let compiler = clang(22, &format!("-fPIC {OPENMP}"));
    let libraries = llvm_prefix(22).join("lib");
    let sandbox = openmp_objects(&compiler);
    sandbox.run(&clang(19, &format!("-fPIC {OPENMP} -c alpha.cpp")));
    let link = Link::new(&sandbox, &compiler, "alpha own", "own.o alpha.o");
    assert!(!openmp_runs(&link, &libraries));
    link.verify("")
        .finds(&["mixed-drivers"])
        .says(&["alpha.o from the new driver of clang 19 or older"]);
    assert_eq!(sandbox.verify("program").codes()[0], "entry-without-image");
    sandbox.apply_fixes(&link.explain().finds(&["mixed-drivers"]));
    assert!(openmp_runs(&link, &libraries));
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn openmp_regions_in_an_archive_alone_get_no_image() {
    let compiler = clang(22, &format!("-fPIC {OPENMP}"));
    let libraries = llvm_prefix(22).join("lib");
    let sandbox = openmp_objects(&compiler);
    sandbox.run("ar qc libalpha.a alpha.o");
    let link = Link::new(&sandbox, &compiler, "alpha", "libalpha.a");
    assert!(!openmp_runs(&link, &libraries));
    sandbox.verify("program").finds(&["entry-without-image"]);
    sandbox.apply_fixes(&link.explain().finds(&["entry-without-image"]));
    assert!(openmp_runs(&link, &libraries));
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn an_emptied_fat_binary_lacks_its_kernels_and_no_fix_prunes_a_sound_one() {
    let sandbox = Sandbox::with_corpus(22, "alpha_device.o alpha_kernel.o");
    sandbox.compile_launcher(22, "--offload-arch=gfx906", "sound");
    let objects = "alpha_device.o alpha_kernel.o sound.o";
    sandbox
        .clang_link(22, &format!("-shared --offload-arch=gfx906,gfx908 {objects} -o libboth.so"))
        .succeeds();
    assert_eq!(sandbox.verify("libboth.so").finds(&["missing-kernel"]).fixes(), NOTHING);

    sandbox.fatsaw("prune sound.o --keep gfx908 --allow-empty --in-place").succeeds();
    sandbox.link_program("sound", "sound.o");
    sandbox.program().exits(FAULT);
    sandbox.verify("sound.o").finds(&["missing-kernel"]).says(&["sound_kernel", "any GPU"]);
}
