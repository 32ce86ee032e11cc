//! No false alarm, and no check that passes by not looking.

use super::*;

#[test]
fn every_library_of_the_corpus_passes() {
    let sandbox = Sandbox::new();
    let found = sandbox
        .command("find")
        .arg(project_root().join("corpus"))
        .args("-name *.a")
        .succeeds()
        .text();
    assert!(found.lines().count() > 100);
    Report::of(found.lines().fold(sandbox.fatsaw("verify --json --separately"), Process::arg))
        .passes_every_check();
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn programs_of_the_corpus_pass_from_clangs_link_and_from_a_relink() {
    const LAUNCHERS: &str = "alpha beta gamma";
    for (version, folder) in
        [(15, "."), (16, "."), (19, "."), (22, "."), (16, "new"), (19, "new"), (22, "new")]
    {
        let sandbox = Sandbox::new();
        for name in LAUNCHERS.split(' ') {
            sandbox.add_corpus(version, &format!("{folder}/lib{name}.a"));
            sandbox.run(&format!("ar x lib{name}.a"));
        }
        sandbox.fatsaw("relink libalpha.a libbeta.a -o two.a").succeeds();
        sandbox.fatsaw("relink libgamma.a -o one.o").succeeds();
        let objects = "alpha_device.o alpha_kernel.o beta_device.o beta_kernel.o gamma_device.o gamma_kernel.o";
        let driver = if folder == "new" { "--offload-new-driver" } else { "" };
        let mut links = vec![("c++".to_owned(), "two.a one.o")];
        // The linker wrapper of 16 cannot link a target with features.
        links.extend(
            ((version, folder) != (16, "new"))
                .then(|| (rdc_link(version, &format!("{driver} {TWO_TARGETS}")), objects)),
        );
        if version == 22 {
            links.extend(
                HOST_LINKERS.map(|linker| {
                    (format!("c++ {linker} -no-pie -Wl,--gc-sections"), "two.a one.o")
                }),
            );
        }
        for (driver, inputs) in links {
            let link = Link::new(&sandbox, &driver, LAUNCHERS, inputs);
            link.works();
            link.verify("").passes_every_check();
            link.explain().passes_every_check();
            sandbox.verify("program").passes_every_check();
        }
    }
}

#[test]
fn relinks_that_are_split_into_several_images_pass() {
    let sandbox = Sandbox::new();
    let rules = std::fs::read_dir(project_root().join("corpus/src/rules")).unwrap();
    for rule in rules.map(|entry| entry.unwrap().file_name().into_string().unwrap()) {
        for folder in ["rules", "new/rules"] {
            sandbox.add_corpus(22, &format!("{folder}/lib{rule}.a"));
            sandbox.fatsaw(&format!("relink lib{rule}.a -o out.a")).succeeds();
            sandbox.verify("out.a").passes_every_check();
        }
    }
}

/// Each object has its own copy of the template kernel and of the variables. `hidden_kernel` is
/// never in an image.
const SHARED_TEMPLATES: &str = "
    inline __device__ int total;
    template <class T> __device__ int tick() { static int count; return count++; }
    template <class T> __global__ void fill(T *data) { *data = total++ + tick<T>(); }
    #if defined(BROKEN) && !defined(__HIP_DEVICE_COMPILE__)
    __global__ void hidden_kernel() {}
    #endif
    extern \"C\" void NAME_run() { fill<int><<<1, 1>>>(nullptr); }";

#[test]
#[ignore = "needs scripts/install-tools"]
fn builds_without_rdc_may_share_template_kernels_and_a_missing_one_is_still_found() {
    let builds = [
        (15, "-O0", ""),
        (16, "-fno-pic -Xarch_host -fcf-protection", "-no-pie"),
        (19, "-ffunction-sections -fdata-sections --offload-compress", "-Wl,--gc-sections"),
        (22, "", "-fuse-ld=mold"),
        (22, "--offload-new-driver", ""),
        (22, "-O1 -fsanitize=address", "-shared"),
    ];
    for (version, flags, link_flags) in builds {
        let sandbox = Sandbox::new();
        for (name, define) in [("alpha", ""), ("beta", ""), ("broken", "-DBROKEN")] {
            let flags = format!("{flags} {define} --offload-arch=gfx90a");
            sandbox.compile_hip(
                version,
                &flags,
                &format!("{name}.o"),
                &SHARED_TEMPLATES.replace("NAME", name),
            );
        }
        let driver = format!("c++ {link_flags}");
        let link = Link::new(&sandbox, &driver, "alpha beta", "alpha.o beta.o");
        link.command().succeeds();
        link.explain().passes_every_check();
        sandbox.verify("program").passes_every_check();
        // The sanitizer's runtime is not installed.
        let can_run = link_flags != "-shared";
        assert!(!can_run || sandbox.record().image_count() == 2);

        let link = Link::new(&sandbox, &driver, "alpha broken", "alpha.o broken.o");
        link.command().succeeds();
        assert!(!can_run || sandbox.program().exits(FAULT).stderr.contains("hidden_kernel"));
        for report in [link.verify(""), sandbox.verify("program")] {
            report.finds(&["missing-kernel"]).says(&["has no hidden_kernel() for gfx90a"]);
        }
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_library_for_aarch64_is_followed_through_its_machine_code() {
    let sandbox = Sandbox::new();
    for (define, codes) in [("", &[][..]), ("-DBROKEN", &["missing-kernel"])] {
        let flags = format!("--target=aarch64-linux-gnu --offload-arch=gfx90a {define}");
        sandbox.compile_hip(22, &flags, "alpha.o", SHARED_TEMPLATES);
        sandbox.llvm(22, "ld.lld").args("-shared alpha.o -o libalpha.so").succeeds();
        assert_eq!(sandbox.verify("libalpha.so").finds(codes).checks("skipped"), NOTHING);
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn debians_rocrand_passes() {
    let report = Sandbox::new().verify(
        "/usr/lib/x86_64-linux-gnu/librocrand.so.1 --no-rdc --require-target gfx90a,gfx1030",
    );
    assert_ne!(report.0["images"], 0);
    assert_eq!(
        report.finds(&[]).checks("skipped"),
        ["shared-handle", "missing-kernel", "split-variable", "variable-size"]
    );
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn what_cannot_be_seen_is_skipped_and_never_passed() {
    let sandbox = Sandbox::new();
    let compile = |flags: &str, object| {
        sandbox.compile_hip(
            22,
            &format!("-DBROKEN --offload-arch=gfx90a {flags}"),
            object,
            SHARED_TEMPLATES,
        );
    };
    compile("", "broken.o");
    compile("-flto", "bitcode.o");
    compile("-flto -fgpu-rdc", "rdc-bitcode.o");
    // Clang 22 reaches all names from one address there.
    compile("--target=powerpc64le-linux-gnu", "power.o");
    let flags = "-DBROKEN --offload-arch=gfx90a --target=powerpc64le-linux-gnu";
    sandbox.compile_hip(16, flags, "older-power.o", SHARED_TEMPLATES);
    sandbox.llvm(22, "ld.lld").args("-shared older-power.o -o power.so").succeeds();
    sandbox.run("c++ -shared broken.o -o whole.so");
    sandbox.run("strip whole.so -o stripped.so");
    sandbox.llvm(22, "llvm-strip").args("--strip-sections whole.so -o bare.so").succeeds();
    sandbox.run("objcopy --rename-section .hip_fatbin=.rodata broken.o moved.o");
    let bundle = elf::section(&sandbox.read("broken.o"), ".hip_fatbin").to_vec();
    sandbox.object_with_section("module.o", ".rodata", &bundle);
    for file in ["broken.o", "whole.so", "older-power.o"] {
        sandbox.verify(file).finds(&["missing-kernel"]);
    }
    for file in [
        "stripped.so",
        "bare.so",
        "power.o",
        "power.so",
        "bitcode.o",
        "rdc-bitcode.o",
        "moved.o",
        "module.o",
    ] {
        let report = sandbox.verify(file).finds(&[]);
        assert!(report.checks("skipped").contains(&"missing-kernel"), "{file}");
        assert!(
            rows(&report.0["skipped"], &["code", "file"])
                .contains(&format!("missing-kernel {file}"))
        );
    }
    let text = sandbox.fatsaw("verify stripped.so").succeeds().text();
    assert_mentions(&text, &["skipped[", "]: stripped.so: it is stripped"]);
}
