//! What `relink` writes, in the hands of real host linkers.

use crate::support::*;

const THREE: &str = "libalpha.a libbeta.a libgamma.a";

fn relink_three_apart(clang: u32, extension: &str) -> Sandbox {
    let sandbox = Sandbox::with_corpus(clang, THREE);
    for name in ["alpha", "beta", "gamma"] {
        sandbox.fatsaw(&format!("relink lib{name}.a -o {name}.{extension}")).succeeds();
    }
    sandbox
}

#[track_caller]
fn assert_three_libraries_ran(recording: &Recording) {
    assert_three_libraries_launched(recording);
    assert_eq!(recording.names("managed"), ["gamma_total"]);
}

#[track_caller]
pub fn assert_three_libraries_launched(recording: &Recording) {
    assert_eq!(recording.image_count(), 3);
    for image in 0..3 {
        assert_eq!(recording.targets(image), TARGETS);
    }
    assert_eq!(recording.names("launch").len(), 4);
    let kernels = ["alpha_kernel", "beta_kernel", "gamma_kernel"];
    assert_eq!(sorted(kernels.map(|kernel| recording.images("launch", kernel)[0])), [0, 1, 2]);
}

fn three_libraries_link_with_every_host_linker(clang: u32) {
    let sandbox = relink_three_apart(clang, "a");
    for linker in HOST_LINKERS {
        for collection in ["", "-Wl,--gc-sections"] {
            let arguments =
                format!("{linker} {collection} -Wl,--fatal-warnings alpha.a beta.a gamma.a");
            assert_three_libraries_ran(&sandbox.link_and_record("alpha beta gamma", &arguments));
            assert!(!elf::has_executable_stack(&sandbox.read("program")));
        }
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn three_libraries_of_clang_15_link_with_every_host_linker() {
    three_libraries_link_with_every_host_linker(15);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn three_libraries_of_clang_16_link_with_every_host_linker() {
    three_libraries_link_with_every_host_linker(16);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn three_libraries_of_clang_19_link_with_every_host_linker() {
    three_libraries_link_with_every_host_linker(19);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn three_libraries_of_clang_22_link_with_every_host_linker() {
    three_libraries_link_with_every_host_linker(22);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn single_objects_link_side_by_side_with_every_host_linker() {
    for clang in [15, 22] {
        let sandbox = relink_three_apart(clang, "o");
        assert_eq!(elf::parse(&sandbox.read("gamma.o")).header.e_type, goblin::elf::header::ET_REL);
        for linker in HOST_LINKERS {
            let arguments =
                format!("{linker} -Wl,--gc-sections,--fatal-warnings alpha.o beta.o gamma.o");
            let recording = sandbox.link_and_record("alpha beta gamma", &arguments);
            assert_three_libraries_ran(&recording);
            assert_eq!(sorted(recording.names("variable")), ["gamma_calls", "gamma_weights"]);
            assert!(!elf::has_executable_stack(&sandbox.read("program")));
        }
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn libraries_of_different_compilers_link_side_by_side() {
    let sandbox = Sandbox::new();
    for (clang, name) in [(15, "alpha"), (16, "beta"), (22, "gamma")] {
        sandbox.add_corpus(clang, &format!("lib{name}.a"));
        sandbox.fatsaw(&format!("relink lib{name}.a -o {name}.a")).succeeds();
    }
    assert_three_libraries_ran(
        &sandbox.link_and_record("alpha beta gamma", "alpha.a beta.a gamma.a"),
    );
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn output_links_beside_a_remaining_rdc_link() {
    for clang in CLANGS {
        let sandbox =
            Sandbox::with_corpus(clang, "libalpha.a libgamma.a beta_kernel.o beta_device.o");
        sandbox.fatsaw("relink libalpha.a -o alpha.a").succeeds();
        sandbox.fatsaw("relink libgamma.a -o gamma.o").succeeds();
        let driver = sandbox.clang_link(clang, TWO_TARGETS);
        sandbox.link_program_with(
            driver,
            "alpha beta gamma",
            "beta_kernel.o beta_device.o alpha.a gamma.o",
        );
        let recording = sandbox.record();
        assert_three_libraries_ran(&recording);
        let linked_by_clang = elf::functions(recording.launched_code(1));
        assert!(
            linked_by_clang.keys().all(|name| name.contains("beta")),
            "finished code was linked again"
        );
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn archive_members_stay_separate_and_lazy() {
    let sandbox = Sandbox::with_corpus(19, THREE);
    sandbox.fatsaw(&format!("relink {THREE} -o all.a")).succeeds();
    assert_mentions(
        &sandbox.run("ar t all.a"),
        &["alpha_kernel.o\n", "alpha_device.o\n", "gamma_kernel.o\n"],
    );
    for linker in HOST_LINKERS {
        let recording = sandbox.link_and_record("beta", &format!("{linker} all.a"));
        assert_eq!(recording.names("function"), ["_Z11beta_kernelPi"]);
        assert!(
            !bytes::contains(&sandbox.read("program"), b"alpha_kernel"),
            "an unused image was linked"
        );
    }
    assert_three_libraries_ran(&sandbox.link_and_record("alpha beta gamma", "all.a"));
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_shared_library_exports_no_added_name() {
    for clang in [16, 22] {
        let sandbox = relink_three_apart(clang, "a");
        for name in ["alpha", "beta", "gamma"] {
            sandbox.run(&format!(
                "cc -shared -Wl,--whole-archive {name}.a -Wl,--no-whole-archive -o lib{name}.so"
            ));
            let original = sandbox.run(&format!("nm --defined-only lib{name}.a"));
            assert_mentions(
                &original,
                &elf::dynamic_symbols(&sandbox.read(&format!("lib{name}.so")), true),
            );
        }
        assert_three_libraries_ran(
            &sandbox.link_and_record("alpha beta gamma", "libalpha.so libbeta.so libgamma.so"),
        );
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_bare_fat_binary_has_one_image_per_target() {
    let sandbox = Sandbox::with_corpus(19, "libalpha.a libbeta.a");
    sandbox.fatsaw("relink libalpha.a libbeta.a -o both.hipfb").succeeds();
    let ids = sandbox
        .llvm(22, "clang-offload-bundler")
        .args("-list -type=o -input=both.hipfb")
        .succeeds()
        .text();
    assert_eq!(ids.lines().filter(|id| id.contains("gfx")).count(), 2);
    for target in TARGETS {
        let code_object = sandbox.unbundle("both.hipfb", target);
        let kernels = elf::dynamic_symbols(&code_object, true).join(" ");
        assert_mentions(&kernels, &["_Z12alpha_kernelPf.kd", "_Z11beta_kernelPi.kd"]);
    }
}

#[test]
fn bytes_do_not_depend_on_folder_or_job_count() {
    for output in ["out.a", "out.o", "out.hipfb"] {
        let [serial, parallel] = [1, 4].map(|jobs| {
            let sandbox = Sandbox::with_corpus(22, THREE);
            sandbox.fatsaw(&format!("relink {THREE} -j {jobs} -o {output}")).succeeds();
            sandbox.read(output)
        });
        assert!(serial == parallel, "{output} differs");
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn other_host_machines_link() {
    let hosts = [
        (16, "aarch64"),
        (22, "aarch64"),
        (16, "ppc64le"),
        (22, "ppc64le"),
        (22, "s390x"),
        (16, "i386"),
        (22, "i386"),
    ];
    for (clang, host) in hosts {
        let sandbox = Sandbox::with_corpus(clang, &format!("hosts/{host}/libalpha.a"));
        for output in ["out.a", "out.o"] {
            sandbox.fatsaw(&format!("relink libalpha.a -o {output}")).succeeds();
            sandbox
                .llvm(22, "ld.lld")
                .args("-shared --fatal-warnings -u alpha_run -o out.so")
                .arg(output)
                .succeeds();
            let library = sandbox.read("out.so");
            let undefined = elf::dynamic_symbols(&library, false);
            assert!(undefined.contains(&"__hipRegisterFatBinary"));
            assert!(!undefined.iter().any(|name| name.contains("fatbin")), "{undefined:?}");
            sandbox.write("out.hipfb", elf::section(&library, ".hip_fatbin"));
            let code_object = sandbox.unbundle("out.hipfb", "gfx90a:xnack+");
            assert!(elf::functions(&code_object).contains_key("_Z12alpha_kernelPf"));
        }
    }
}

#[test]
fn dry_run_shows_the_plan_and_writes_nothing() {
    let sandbox = Sandbox::with_corpus(19, "libalpha.a");
    let before = sandbox.files("");
    let plan = sandbox.fatsaw("relink libalpha.a -o out.a --dry-run").succeeds().text();
    assert_mentions(&plan, &["alpha_kernel.o", "gfx908", "gfx90a"]);
    assert_eq!(sandbox.files(""), before);
}

#[test]
fn verbose_prints_each_command_and_cleans_up() {
    let sandbox = Sandbox::with_corpus(19, "libalpha.a");
    let finished = sandbox.fatsaw("relink libalpha.a -o out.a -v").succeeds();
    assert_mentions(&finished.stderr, &["lld", "mcpu=gfx908", "mcpu=gfx90a", "+xnack"]);
    assert_eq!(finished.text(), "");
    assert_eq!(sandbox.files(""), ["libalpha.a", "out.a", "scratch/"]);
}

#[test]
fn json_summary_counts_images_and_links() {
    let sandbox = Sandbox::with_corpus(19, "libalpha.a libbeta.a");
    let summary = sandbox.fatsaw("relink libalpha.a libbeta.a -o out.a").json();
    assert_eq!(
        [&summary["groups"], &summary["images"], &summary["links"], &summary["cache_hits"]],
        [2, 4, 4, 0]
    );
    assert_eq!(
        sorted(rows(&summary["jobs"], &["target"])),
        [TARGETS[0], TARGETS[0], TARGETS[1], TARGETS[1]]
    );
    assert!(summary["link_seconds"].as_f64().unwrap() <= summary["seconds"].as_f64().unwrap());
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn two_outputs_with_an_object_in_common_link_side_by_side() {
    let sandbox = Sandbox::with_corpus(19, "libalpha.a libbeta.a");
    let source = "template <class T> __global__ void fill(T *data) { *data = 1; } template __global__ void fill(int *);";
    sandbox.compile_rdc(19, "common.o", source);
    for name in ["alpha", "beta"] {
        sandbox
            .fatsaw(&format!("relink common.o lib{name}.a --target gfx90a -o {name}.o"))
            .succeeds();
    }
    assert_eq!(sandbox.link_and_record("alpha beta", "alpha.o beta.o").names("launch").len(), 2);
}

#[test]
fn a_library_that_is_named_twice_counts_once() {
    let sandbox = Sandbox::with_corpus(19, "libalpha.a libbeta.a");
    assert_eq!(
        sandbox.fatsaw("relink libalpha.a libbeta.a ./libalpha.a -o out.a").json()["groups"],
        2
    );
}
