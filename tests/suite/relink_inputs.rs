//! The shapes of input that make early linking by hand go wrong.

use crate::support::*;

/// A kernel `NAME_kernel` and its launcher.
fn kernel(name: &str) -> String {
    format!("__global__ void {name}_kernel(int *data) {{ *data = 1; }} LAUNCHER({name})")
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn every_member_of_an_archive_is_taken() {
    let sandbox = Sandbox::with_corpus(22, "libgamma.a");
    sandbox.fatsaw("relink libgamma.a -o gamma.o").succeeds();
    let recording = sandbox.link_and_record("gamma", "gamma.o");
    assert_eq!(recording.names("function").len(), 2);
    assert_eq!(recording.names("variable").len(), 2);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn objects_merged_by_a_plain_partial_link_lose_no_module() {
    const OBJECTS: &str = "alpha_kernel.o alpha_device.o beta_kernel.o beta_device.o";
    for clang in CLANGS {
        let sandbox = Sandbox::with_corpus(clang, OBJECTS);
        sandbox.run(&format!("ld -r {OBJECTS} -o merged.o"));
        let listing = sandbox.fatsaw("list merged.o").json();
        assert_eq!(
            sorted(rows(&listing["images"], &["target"])),
            [[TARGETS[0]; 4], [TARGETS[1]; 4]].concat()
        );

        sandbox.fatsaw("relink merged.o -o out.a").succeeds();
        assert_eq!(sandbox.link_and_record("alpha beta", "out.a").names("launch").len(), 2);
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn host_code_may_launch_a_kernel_of_another_library() {
    for clang in CLANGS {
        let sandbox = Sandbox::with_corpus(clang, "libbeta.a");
        let source = "__global__ void beta_kernel(int *);
                      __global__ void own_kernel(int *data) { *data = 1; }
                      extern \"C\" void caller_run() { own_kernel<<<1, 1>>>(nullptr); beta_kernel<<<1, 1>>>(nullptr); }";
        sandbox.compile_rdc(clang, "caller.o", source);
        sandbox.fatsaw("relink caller.o -o caller.a").succeeds();
        sandbox.fatsaw("relink libbeta.a -o beta.a").succeeds();
        let recording = sandbox.link_and_record("caller", "caller.a beta.a");
        assert_eq!(recording.names("launch"), ["_Z10own_kernelPi", "_Z11beta_kernelPi"]);
        assert_eq!(sorted(recording.images("launch", "")), [0, 1]);

        sandbox.fatsaw("relink caller.o libbeta.a --target gfx90a:xnack+ -o both.a").succeeds();
        assert_eq!(sandbox.link_and_record("caller", "both.a").names("launch").len(), 2);
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn members_of_one_name_are_all_kept() {
    for clang in [16, 22] {
        let sandbox = Sandbox::new();
        let objects = ["alpha_kernel.o", "alpha_device.o", "beta_kernel.o", "beta_device.o"];
        for (folder, object) in objects.iter().enumerate() {
            sandbox.add_corpus(clang, object);
            sandbox.write(&format!("{folder}/util.o"), sandbox.read(object));
        }
        sandbox.run("ar qc same.a 0/util.o 1/util.o 2/util.o 3/util.o");
        for inputs in ["same.a", "0/util.o 1/util.o 2/util.o 3/util.o"] {
            sandbox.fatsaw(&format!("relink {inputs} -o out.a")).succeeds();
            assert_eq!(sandbox.link_and_record("alpha beta", "out.a").image_count(), 2);
        }
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_thin_archive_gives_an_output_that_stands_alone() {
    let sandbox = Sandbox::with_corpus(19, "alpha_kernel.o alpha_device.o");
    std::fs::create_dir(sandbox.path("lib")).unwrap();
    sandbox.run("ar qcT lib/thin.a alpha_kernel.o alpha_device.o");
    sandbox.fatsaw("relink lib/thin.a -o out.a").succeeds();

    sandbox.run("rm alpha_kernel.o alpha_device.o");
    assert_eq!(sandbox.link_and_record("alpha", "out.a").names("launch").len(), 1);
    sandbox.fatsaw("relink lib/thin.a -o again.a").refuses(&["thin.a", "alpha_kernel.o"]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_bsd_archive_is_read() {
    let sandbox = Sandbox::with_corpus(19, "alpha_kernel.o alpha_device.o");
    sandbox
        .llvm(19, "llvm-ar")
        .args("qc --format=bsd bsd.a alpha_kernel.o alpha_device.o")
        .succeeds();
    sandbox.fatsaw("relink bsd.a -o out.a").succeeds();
    assert_eq!(sandbox.link_and_record("alpha", "out.a").names("launch").len(), 1);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn awkward_file_names_stay_text() {
    let sandbox = Sandbox::with_corpus(19, "alpha_kernel.o alpha_device.o");
    let names = ["my dir/a kernel with a long name.o", "my dir/-it's \"$HOME\";@é.o"];
    sandbox.write(names[0], sandbox.read("alpha_kernel.o"));
    sandbox.write(names[1], sandbox.read("alpha_device.o"));
    sandbox.command("ar").arg("qc").arg("my dir/lib in.a").arg(names[0]).arg(names[1]).succeeds();
    for inputs in [&names[..], &["my dir/lib in.a"]] {
        for extension in ["a", "o"] {
            let output = format!("my dir/lib out.{extension}");
            let relink =
                inputs.iter().fold(sandbox.fatsaw("relink"), |relink, input| relink.arg(input));
            relink.arg("-o").arg(&output).env("TMPDIR", sandbox.path("my dir")).succeeds();
            sandbox.write("linked", sandbox.read(&output));
            assert_eq!(sandbox.link_and_record("alpha", "linked").names("launch").len(), 1);
        }
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn inputs_come_from_response_files_and_standard_input() {
    let sandbox = Sandbox::with_corpus(19, "libalpha.a libbeta.a");
    sandbox.write("with space.a", sandbox.read("libbeta.a"));
    sandbox.write("inputs.rsp", "libalpha.a\n\"with space.a\"\n");
    sandbox.fatsaw("relink @inputs.rsp -o both.a").succeeds();
    assert_eq!(sandbox.link_and_record("alpha beta", "both.a").image_count(), 2);

    sandbox.fatsaw("relink - -o piped.a").stdin("libalpha.a").succeeds();
    assert_eq!(sandbox.link_and_record("alpha", "piped.a").image_count(), 1);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn plain_members_pass_through_unchanged_and_indexed() {
    let sandbox = Sandbox::with_corpus(19, "libalpha.a");
    sandbox.write(
        "plain.cpp",
        "extern \"C\" void alpha_run(); extern \"C\" void plain_run() { alpha_run(); }",
    );
    sandbox.write("gcc_lto.c", "void gcc_lto_run(void) {}");
    sandbox.write("llvm_lto.c", "void llvm_lto_run(void) {}");
    sandbox.write("notes.txt", "odd");
    sandbox.run("g++ -c plain.cpp");
    sandbox.run("gcc -flto -c gcc_lto.c");
    sandbox.llvm(19, "clang").args("-flto -c llvm_lto.c").succeeds();
    let plain_members = ["plain.o", "notes.txt", "gcc_lto.o", "llvm_lto.o"];
    sandbox.run(&format!("gcc-ar q libalpha.a {}", plain_members.join(" ")));

    sandbox.fatsaw("relink libalpha.a -o out.a").succeeds();
    let output = sandbox.read("out.a");
    for name in plain_members {
        assert!(
            elf::members(&output).contains(&(name.to_owned(), &sandbox.read(name))),
            "{name} changed"
        );
    }
    let index = sandbox.llvm(19, "llvm-nm").args("--print-armap out.a").succeeds().text();
    assert_mentions(&index, &["llvm_lto_run in llvm_lto.o"]);
    assert_eq!(sandbox.link_and_record("plain gcc_lto", "-flto out.a").names("launch").len(), 1);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn members_with_finished_device_code_pass_through() {
    let sandbox = Sandbox::with_corpus(22, "libalpha.a libbeta.a");
    sandbox.compile_hip(22, TWO_TARGETS, "whole.o", &kernel("whole"));
    sandbox.fatsaw("relink libalpha.a -o alpha.a").succeeds();
    sandbox.fatsaw("relink alpha.a libbeta.a whole.o -o out.a").succeeds();
    assert!(
        elf::members(&sandbox.read("out.a"))
            .contains(&("whole.o".to_owned(), &sandbox.read("whole.o")))
    );
    assert_eq!(sandbox.link_and_record("alpha beta whole", "out.a").image_count(), 3);
}

/// Two objects with one compilation unit id, each with a static kernel of the same name that stores
/// its own number. `shared` is a statement that both kernels run.
fn compile_twins(sandbox: &Sandbox, clang: u32, shared: &str) {
    for (name, number) in [("first", 0x1111_abcd), ("second", 0x2222_abcd)] {
        let source = format!(
            "inline __device__ int state;
             static __global__ void twin(int *data) {{ *data = {number}; {shared} }}
             extern \"C\" void {name}_run() {{ twin<<<1, 1>>>(nullptr); }}"
        );
        sandbox.compile_hip(
            clang,
            &format!("-fgpu-rdc {ONE_TARGET} -cuid=same"),
            &format!("{name}.o"),
            &source,
        );
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn objects_with_one_cuid_each_get_their_own_kernel() {
    for clang in CLANGS {
        let sandbox = Sandbox::new();
        compile_twins(&sandbox, clang, "");
        sandbox.fatsaw("relink first.o second.o -o both.a").succeeds();
        sandbox.fatsaw("relink first.o second.o -o both.o").succeeds();
        sandbox.fatsaw("relink first.o -o first.a").succeeds();
        sandbox.fatsaw("relink second.o -o second.a").succeeds();
        for outputs in ["both.a", "both.o", "first.a second.a"] {
            let recording = sandbox.link_and_record("first second", outputs);
            assert!(bytes::contains(recording.launched_code(0), &0x1111_abcd_u32.to_le_bytes()));
            assert!(bytes::contains(recording.launched_code(1), &0x2222_abcd_u32.to_le_bytes()));
        }
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn objects_with_one_cuid_can_share_an_image() {
    for clang in CLANGS {
        let sandbox = Sandbox::new();
        compile_twins(&sandbox, clang, "++state;");
        sandbox.fatsaw("relink first.o second.o -o both.a").succeeds();
        let recording = sandbox.link_and_record("first second", "both.a");
        assert_eq!(recording.images("launch", ""), [0, 0]);
        let kernels = elf::functions(recording.launched_code(0));
        for (name, number) in
            recording.names("launch").into_iter().zip([0x1111_abcd_u32, 0x2222_abcd])
        {
            assert!(bytes::contains(kernels[name], &number.to_le_bytes()), "clang {clang}: {name}");
        }
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_member_that_lacks_a_target_is_named_and_target_narrows_the_set() {
    let sandbox = Sandbox::with_corpus(19, "libalpha.a");
    sandbox.compile_rdc(19, "narrow.o", &kernel("narrow"));
    sandbox.run("ar q libalpha.a narrow.o");
    sandbox.fatsaw("relink libalpha.a -o out.a").refuses(&[
        "libalpha.a(narrow.o)",
        "gfx908",
        "--target",
    ]);

    sandbox.fatsaw("relink libalpha.a --target gfx90a:xnack+ -o out.a").succeeds();
    let recording = sandbox.link_and_record("alpha narrow", "out.a");
    assert_eq!([recording.targets(0), recording.targets(1)], [["gfx90a:xnack+"]; 2]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn target_features_come_from_the_inputs() {
    let targets = ["gfx1030", "gfx90a:sramecc+:xnack-", "gfx90a:sramecc-:xnack+"];
    for clang in [15, 22] {
        let sandbox = Sandbox::new();
        let flags = format!("-fgpu-rdc --offload-arch={}", targets.join(" --offload-arch="));
        sandbox.compile_hip(clang, &flags, "in.o", &kernel("one"));
        sandbox.fatsaw("relink in.o -o out.a").succeeds();
        assert_eq!(sandbox.link_and_record("one", "out.a").targets(0), targets);
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn unoptimised_objects_with_debug_info_and_function_sections_link() {
    for clang in [15, 22] {
        let sandbox = Sandbox::new();
        let flags = format!("-fgpu-rdc {ONE_TARGET} -O0 -g -ffunction-sections -fdata-sections");
        for name in ["first", "second"] {
            let source = format!(
                "template <class T> __global__ void fill(T *data) {{ *data = 1; }}
                 extern \"C\" void {name}_run() {{ fill<int><<<1, 1>>>(nullptr); }}"
            );
            sandbox.compile_hip(clang, &flags, &format!("{name}.o"), &source);
        }
        for output in ["out.a", "out.o"] {
            sandbox.fatsaw(&format!("relink first.o second.o -o {output}")).succeeds();
            for linker in HOST_LINKERS {
                let recording = sandbox.link_and_record(
                    "first second",
                    &format!("{linker} -Wl,--gc-sections {output}"),
                );
                assert_eq!(recording.names("launch"), ["_Z4fillIiEvPT_"; 2]);
            }
        }
    }
}

#[test]
fn a_library_without_kernels_warns_that_its_device_code_is_gone() {
    let sandbox = Sandbox::with_corpus(19, "alpha_device.o");
    assert_mentions(
        &sandbox.fatsaw("relink alpha_device.o -o out.a").succeeds().stderr,
        &["warning"],
    );
}
