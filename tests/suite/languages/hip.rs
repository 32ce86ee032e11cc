//! HIP from clang's new driver.

use super::*;
use crate::relink_outputs::assert_three_libraries_launched;

const THREE: &str = "new/libalpha.a new/libbeta.a new/libgamma.a";
pub const NEW_DRIVER: &str = "-fgpu-rdc --offload-new-driver --offload-arch=gfx90a:xnack+";
const OFFLOADING_SECTION: &str = ".llvm.offloading,\"e\",@0x6fff4c0b";

/// With clang 15 and 16, two groups from `clang -r` would both define
/// `__dummy.hip_offloading.entry`.
fn three_libraries_link_with_every_host_linker(clang: u32) {
    let sandbox = Sandbox::with_corpus(clang, THREE);
    for (name, extension) in [
        ("alpha", "a"),
        ("beta", "a"),
        ("gamma", "a"),
        ("alpha", "o"),
        ("beta", "o"),
        ("gamma", "o"),
    ] {
        sandbox.fatsaw(&format!("relink lib{name}.a -o {name}.{extension}")).succeeds();
    }
    for linker in HOST_LINKERS {
        for inputs in [
            "alpha.a beta.a gamma.a",
            "-Wl,--gc-sections alpha.a beta.a gamma.a",
            "-Wl,--gc-sections alpha.o beta.o gamma.o",
        ] {
            let recording = sandbox.link_and_record(
                "alpha beta gamma",
                &format!("{linker} -Wl,--fatal-warnings {inputs}"),
            );
            assert_three_libraries_launched(&recording);
            assert_eq!(
                recording.names("function").len(),
                4,
                "a group registered another's entries"
            );
            assert_eq!(
                recording
                    .images(if clang == 22 { "managed" } else { "variable" }, "gamma_total")
                    .len(),
                1
            );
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
fn output_links_beside_a_remaining_offload_link() {
    // The linker wrappers of 15 and 16 cannot link a target with features.
    for clang in [19, 22] {
        let sandbox = Sandbox::with_corpus(clang, THREE);
        sandbox.run("ar x libbeta.a");
        sandbox.fatsaw("relink libalpha.a -o alpha.a").succeeds();
        sandbox.fatsaw("relink libgamma.a -o gamma.o").succeeds();
        let driver =
            sandbox.clang_link(clang, &format!("--offload-new-driver -nogpulib {TWO_TARGETS}"));
        sandbox.link_program_with(
            driver,
            "alpha beta gamma",
            "beta_kernel.o beta_device.o alpha.a gamma.o",
        );
        let recording = sandbox.record();
        assert_three_libraries_launched(&recording);
        assert_eq!(recording.names("function").len(), 4);
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_split_archive_stays_lazy_and_shared_libraries_keep_apart() {
    let sandbox = Sandbox::with_corpus(22, THREE);
    sandbox.fatsaw("relink libalpha.a libbeta.a libgamma.a -o all.a").succeeds();
    assert_eq!(sandbox.link_and_record("beta", "all.a").names("function"), ["_Z11beta_kernelPi"]);
    for name in ["alpha", "beta", "gamma"] {
        sandbox.run(&format!("c++ -shared -u {name}_run all.a -o lib{name}.so"));
    }
    assert_three_libraries_launched(
        &sandbox.link_and_record("alpha beta gamma", "libalpha.so libbeta.so libgamma.so"),
    );
}

#[test]
fn every_rule_splits_as_with_the_old_driver() {
    let rules = sorted(
        project_root()
            .join("corpus/src/rules")
            .read_dir()
            .unwrap()
            .map(|rule| rule.unwrap().file_name()),
    );
    assert!(rules.len() >= 15);
    for (clang, rule) in
        [16, 22].into_iter().flat_map(|clang| rules.iter().map(move |rule| (clang, rule.display())))
    {
        let [old, new] = ["", "new/"].map(|driver| {
            let sandbox = Sandbox::with_corpus(clang, &format!("{driver}rules/lib{rule}.a"));
            rows(
                &sandbox.fatsaw(&format!("groups lib{rule}.a")).json()["groups"],
                &["members", "borrowed"],
            )
        });
        assert_eq!(old, new, "clang {clang}: {rule}");
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn groups_that_are_apart_or_joined_register_their_own_entries() {
    for clang in [16, 22] {
        for (rule, images) in [("inline_function", [0, 1]), ("shared_variable", [0, 0])] {
            let sandbox = Sandbox::with_corpus(clang, &format!("new/rules/lib{rule}.a"));
            sandbox.fatsaw(&format!("relink lib{rule}.a -o out.a")).succeeds();
            assert_eq!(
                sorted(sandbox.link_and_record("first second", "out.a").images("launch", "")),
                images
            );
        }
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn variables_surfaces_and_textures_register() {
    let source = "template <class, int> struct __attribute__((device_builtin_surface_type)) surface { int opaque; };
        template <class, int, int> struct __attribute__((device_builtin_texture_type)) texture { int opaque; };
        surface<void, 2> canvas;
        texture<float, 2, 1> picture;
        __device__ long counter;
        __constant__ int weights[3];
        __global__ void paint_kernel(int *data) { *data = weights[counter++]; }
        LAUNCHER(paint)";
    for clang in CLANGS {
        let sandbox = Sandbox::new();
        sandbox.compile_hip(clang, NEW_DRIVER, "paint.o", source);
        sandbox.fatsaw("relink paint.o -o out.a").succeeds();
        let recording = sandbox.link_and_record("paint", "out.a");
        assert_eq!(sorted(recording.names("variable")), ["counter", "weights"]);
        assert_eq!(
            [recording.names("surface"), recording.names("texture")],
            [["canvas"], ["picture"]]
        );
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_managed_variable_registers_from_a_member_that_no_host_code_uses() {
    let sandbox = Sandbox::with_corpus(22, "new/rules/libmanaged_variable.a");
    sandbox.fatsaw("relink libmanaged_variable.a -o out.a").succeeds();
    assert_eq!(sandbox.link_and_record("first", "out.a").names("managed").len(), 1);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_managed_variable_that_could_never_register_is_refused_by_name() {
    for clang in [15, 16, 19] {
        let sandbox = Sandbox::new();
        sandbox.compile_hip(
            clang,
            NEW_DRIVER,
            "in.o",
            "__managed__ int total; __global__ void add() { ++total; }",
        );
        sandbox.fatsaw("relink in.o -o out.a").refuses(&[
            "in.o",
            "__managed__ variable total",
            "--no-offload-new-driver",
        ]);
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn objects_merged_by_a_plain_partial_link_lose_no_module() {
    for clang in CLANGS {
        let sandbox = Sandbox::with_corpus(clang, "new/libalpha.a new/libbeta.a");
        sandbox.run("ld -r --whole-archive libalpha.a libbeta.a -o merged.o");
        assert_eq!(elements(&sandbox.fatsaw("list merged.o").json()["images"]).len(), 8);
        sandbox.fatsaw("relink merged.o -o out.a").succeeds();
        assert_eq!(sandbox.link_and_record("alpha beta", "out.a").names("launch").len(), 2);
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn other_host_machines_link() {
    for (clang, host) in [(16, "aarch64"), (22, "aarch64"), (22, "ppc64le")] {
        let sandbox = Sandbox::with_corpus(clang, &format!("new/{host}/libalpha.a"));
        sandbox.fatsaw("relink libalpha.a -o out.a").succeeds();
        sandbox
            .llvm(22, "ld.lld")
            .args("-shared --gc-sections --fatal-warnings -u alpha_run -o out.so out.a")
            .succeeds();
        let library = sandbox.read("out.so");
        assert!(elf::dynamic_symbols(&library, false).contains(&"__hipRegisterFunction"));
        sandbox.write("out.hipfb", elf::section(&library, ".hip_fatbin"));
        assert!(
            elf::functions(&sandbox.unbundle("out.hipfb", "gfx90a:xnack+"))
                .contains_key("_Z12alpha_kernelPf")
        );
    }
}

#[test]
fn the_cache_serves_it() {
    let sandbox = Sandbox::with_corpus(22, "new/libgamma.a");
    assert_cache_serves(&sandbox, 2, |flags| sandbox.fatsaw("relink libgamma.a").args(flags));
}

/// One OffloadBinary of version 2, which counts its entries and states the size of each value.
fn offload_binary_v2(entries: &[(&str, &str, Vec<u8>)]) -> Vec<u8> {
    let words = |values: &[usize]| {
        values.iter().flat_map(|&value| (value as u64).to_le_bytes()).collect::<Vec<_>>()
    };
    let start = 32 + 40 * entries.len();
    let mut table = Vec::new();
    let mut rest = Vec::new();
    for (triple, arch, image) in entries {
        let mut place = |bytes: &[u8]| {
            rest.resize(rest.len().next_multiple_of(8), 0);
            rest.extend(bytes);
            start + rest.len() - bytes.len()
        };
        // What follows a value is no NUL, so only its size can end it.
        let [triple_at, arch_at] =
            [triple, arch].map(|value| place(format!("{value}!").as_bytes()));
        let strings = words(&[
            place(b"triple\0"),
            triple_at,
            triple.len(),
            place(b"arch\0"),
            arch_at,
            arch.len(),
        ]);
        // Bitcode, for HIP.
        table.extend([2, 0, 4, 0, 0, 0, 0, 0]);
        table.extend(words(&[place(&strings), 2, place(image), image.len()]));
    }
    [
        &b"\x10\xff\x10\xad\x02\0\0\0"[..],
        &words(&[start + rest.len(), 32, entries.len()]),
        &table,
        &rest,
    ]
    .concat()
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn version_2_containers_and_amdgpu_triples_link_to_the_same_images() {
    let sandbox = Sandbox::with_corpus(22, "new/libalpha.a");
    sandbox.run("ar x libalpha.a");
    for name in ["alpha_device", "alpha_kernel"] {
        let entries =
            [("amdgpu9.08-amd-amdhsa", TARGETS[0]), ("amdgpu9.0a-amd-amdhsa", TARGETS[1])].map(
                |(triple, target)| {
                    (
                        triple,
                        target,
                        sandbox
                            .fatsaw(&format!("extract {name}.o --target {target} -o -"))
                            .succeeds()
                            .stdout,
                    )
                },
            );
        sandbox.object_with_section("device.o", OFFLOADING_SECTION, &offload_binary_v2(&entries));
        sandbox
            .llvm(22, "llvm-objcopy")
            .args(&format!("-R .llvm.offloading {name}.o host.o"))
            .succeeds();
        sandbox.run(&format!("ld -r -z noexecstack host.o device.o -o {name}.o"));
    }
    assert_eq!(
        rows(
            &sandbox.fatsaw("list alpha_kernel.o").json()["images"],
            &["kind", "triple", "target"]
        ),
        ["hip amdgpu9.08-amd-amdhsa gfx908", "hip amdgpu9.0a-amd-amdhsa gfx90a:xnack+"]
    );
    sandbox.fatsaw("relink alpha_device.o alpha_kernel.o -o new.a").succeeds();
    sandbox.fatsaw("relink libalpha.a -o old.a").succeeds();
    assert_eq!(sandbox.link_and_record("alpha", "new.a").targets(0), TARGETS);
    assert!(images(&sandbox, "new.a") == images(&sandbox, "old.a"));
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn modes_that_a_container_lists_as_features_are_part_of_the_target() {
    let sandbox = Sandbox::new();
    let flags = "-fgpu-rdc --offload-new-driver --offload-arch=gfx90a:sramecc-:xnack+";
    sandbox.compile_hip(
        16,
        flags,
        "in.o",
        "__global__ void modal_kernel(int *) {} LAUNCHER(modal)",
    );
    sandbox.write("in.bc", sandbox.fatsaw("extract in.o -o -").succeeds().stdout);
    // The image is packed as clang 17 would pack it.
    let image = "--image=file=in.bc,triple=amdgcn-amd-amdhsa,arch=gfx90a,kind=hip,\
                 feature=+xnack,feature=-sramecc,feature=+wavefrontsize64,feature=+xnack";
    sandbox.llvm(19, "clang-offload-packager").arg(image).args("-o packed").succeeds();
    sandbox.object_with_section("device.o", OFFLOADING_SECTION, &sandbox.read("packed"));
    sandbox.llvm(22, "llvm-objcopy").args("-R .llvm.offloading in.o host.o").succeeds();
    sandbox.run("ld -r -z noexecstack host.o device.o -o repacked.o");

    sandbox.fatsaw("relink repacked.o -o out.a").succeeds();
    assert_eq!(sandbox.link_and_record("modal", "out.a").targets(0), ["gfx90a:sramecc-:xnack+"]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn clang_23_is_listed_and_grouped_and_an_older_linker_is_refused() {
    let sandbox = Sandbox::new();
    // The package has no packer of its own.
    std::fs::create_dir(sandbox.path("bin")).unwrap();
    symlink(
        llvm_prefix(22).join("bin/llvm-offload-binary"),
        sandbox.path("bin/llvm-offload-binary"),
    )
    .unwrap();
    let sources = project_root().join("corpus/src");
    let files =
        ["alpha/alpha_device", "alpha/alpha_kernel", "gamma/gamma_device", "gamma/gamma_kernel"];
    let clang = sandbox
        .command(installed("clang-23").join("bin/clang++-23"))
        .env("PATH", sandbox.path("bin"));
    let clang = clang
        .args("-c -O2 -fgpu-rdc -nogpuinc -nogpulib -fhip-new-launch-api --offload-arch=gfx90a -I")
        .arg(&sources);
    files
        .iter()
        .fold(clang, |clang, file| clang.arg(sources.join(format!("{file}.hip"))))
        .succeeds();
    sandbox.run("ar qc lib.a alpha_device.o alpha_kernel.o gamma_device.o gamma_kernel.o");

    let listing = sandbox.fatsaw("list lib.a").json();
    assert_eq!(
        rows(&listing["images"], &["section", "kind", "target", "format"]),
        [".llvm.offloading hip gfx90a bitcode"; 4]
    );
    let groups = sandbox.fatsaw("groups lib.a").json();
    assert_eq!(
        rows(&groups["groups"], &["members"]),
        [r#"["alpha_device.o","alpha_kernel.o"]"#, r#"["gamma_device.o","gamma_kernel.o"]"#]
    );
    let relink = sandbox.fatsaw("relink lib.a -o out.a --llvm").arg(llvm_prefix(22));
    relink.refuses(&["lib.a(alpha_device.o)", "version 22, too old", "LLVM 23"]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn the_earliest_constructor_can_launch_a_kernel() {
    let sandbox = Sandbox::new();
    let source = "__global__ void early_kernel(int *) {} LAUNCHER(early)
                  __attribute__((constructor(101))) static void start() { early_run(); }";
    sandbox.compile_hip(22, NEW_DRIVER, "in.o", source);
    sandbox.fatsaw("relink in.o -o out.a").succeeds();
    assert_eq!(sandbox.link_and_record("early", "out.a").names("launch").len(), 2);
}
