//! CUDA from nvcc and from clang, judged by NVIDIA's tools and by the recorder.

use std::sync::LazyLock;

use super::*;

const TWO_GPUS: &str = "-gencode arch=compute_80,code=sm_80 -gencode arch=compute_90,code=sm_90";
const KEEP_UNUSED_KERNELS: &str = "-Xnvlink --ignore-host-info";
const OBJECTS: [&str; 4] = ["alpha_kernel", "alpha_device", "beta_kernel", "beta_device"];

/// Compiles `LIBRARY_FILE.o` from `sources/FILE.cu`, for each of `objects`.
fn compile(sandbox: &Sandbox, compiler: Process<'_>, objects: &[&str]) {
    let add = |compiler, object: &&str| {
        let (library, file) = object.split_once('_').unwrap();
        sandbox.write(&format!("{object}.cu"), source(&format!("{file}.cu"), library));
        Process::arg(compiler, format!("{object}.cu"))
    };
    objects.iter().fold(compiler, add).succeeds();
}

fn nvcc<'a>(sandbox: &'a Sandbox, flags: &str) -> Process<'a> {
    sandbox.cuda("nvcc").args("-dc -Xcompiler -fPIC").args(flags)
}

pub fn clang<'a>(sandbox: &'a Sandbox, version: u32, flags: &str) -> Process<'a> {
    sandbox.write("prelude.h", source("cuda_prelude.h", ""));
    let clang = sandbox.llvm(version, "clang++").args(cuda_for_clang(sandbox));
    clang.args("-c -O2 -fPIC -fgpu-rdc -include prelude.h").args(flags)
}

fn archive(sandbox: &Sandbox) {
    sandbox.run("ar qc libalpha.a alpha_kernel.o alpha_device.o");
    sandbox.run("ar qc libbeta.a beta_kernel.o beta_device.o");
}

/// A sandbox with nvcc's libalpha.a, libbeta.a and their objects, which are compiled only once.
fn nvcc_libraries() -> Sandbox {
    static COMPILED: LazyLock<[Vec<u8>; 4]> = LazyLock::new(|| {
        let sandbox = Sandbox::new();
        compile(&sandbox, nvcc(&sandbox, TWO_GPUS), &OBJECTS);
        OBJECTS.map(|object| sandbox.read(&format!("{object}.o")))
    });
    let sandbox = Sandbox::new();
    OBJECTS
        .iter()
        .zip(&*COMPILED)
        .for_each(|(object, bytes)| sandbox.write(&format!("{object}.o"), bytes));
    archive(&sandbox);
    sandbox
}

/// The recorder comes before the real runtime. `-cudart none` would also leave nvcc's device link
/// out.
fn nvcc_link(sandbox: &Sandbox) -> Process<'_> {
    sandbox.cuda("nvcc").args("-arch=sm_80").args(KEEP_UNUSED_KERNELS)
}

/// The targets of the cubins that cuobjdump finds in `file`, sorted.
fn cubins(sandbox: &Sandbox, file: &str) -> Vec<String> {
    let listing = sandbox.cuda("cuobjdump").args(&format!("-lelf {file}")).succeeds().text();
    sorted(
        listing
            .lines()
            .filter_map(|line| Some(line.strip_suffix(".cubin")?.rsplit_once('.')?.1.to_owned())),
    )
}

/// `kernels` is how many of each library must have been registered.
#[track_caller]
fn assert_two_groups_ran(recording: &Recording, targets: &[&str], kernels: usize) {
    assert_eq!(recording.names("launch").len(), 4);
    let used =
        ["alpha_kernelPi", "beta_kernelPi"].map(|kernel| recording.images("launch", kernel)[0]);
    assert_ne!(used[0], used[1]);
    for (image, name) in used.into_iter().zip(["alpha", "beta"]) {
        assert_eq!(recording.targets(image), targets);
        assert_eq!(
            recording.images("function", "").iter().filter(|&&own| own == image).count(),
            kernels
        );
        assert_eq!(recording.images("variable", &format!("{name}_weights")), [image]);
    }
}

/// `lazy_kernels` is how many kernels a library registers if the linker may leave members out.
fn two_groups_link_with_gxx_and_nvcc(sandbox: &Sandbox, targets: &[&str], lazy_kernels: usize) {
    for (extension, kernels) in [("a", lazy_kernels), ("o", 3)] {
        for name in ["alpha", "beta"] {
            relink(sandbox, &format!("lib{name}.a -o {name}.{extension}")).succeeds();
            assert_eq!(cubins(sandbox, &format!("{name}.{extension}")), targets);
        }
        let inputs = format!("alpha.{extension} beta.{extension}");
        sandbox.link_program_with(sandbox.command("g++"), "alpha beta", &inputs);
        assert_two_groups_ran(&sandbox.record(), targets, kernels);
        assert_eq!(cubins(sandbox, "program"), sorted([targets, targets].concat()));
        sandbox.link_program_with(nvcc_link(sandbox), "alpha beta", &inputs);
        assert_two_groups_ran(&sandbox.record(), targets, kernels);
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn two_nvcc_groups_link_with_gxx_and_nvcc() {
    let sandbox = nvcc_libraries();
    two_groups_link_with_gxx_and_nvcc(&sandbox, &["sm_80", "sm_90"], 3);
    for linker in HOST_LINKERS {
        let arguments = format!("{linker} -Wl,--gc-sections,--fatal-warnings alpha.a beta.a");
        let recording = sandbox.link_and_record("alpha beta", &arguments);
        assert_two_groups_ran(&recording, &["sm_80", "sm_90"], 3);
        assert_eq!(sorted(recording.names("managed")), ["alpha_total", "beta_total"]);
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn two_groups_of_clang_22_link_with_gxx_and_nvcc() {
    let sandbox = Sandbox::new();
    compile(
        &sandbox,
        clang(&sandbox, 22, "--offload-new-driver --offload-arch=sm_80,sm_90"),
        &OBJECTS,
    );
    archive(&sandbox);
    two_groups_link_with_gxx_and_nvcc(&sandbox, &["sm_80", "sm_90"], 2);
    assert_folder_gives_the_same_images(&sandbox, "libalpha.a", |arguments| {
        relink(&sandbox, arguments)
    });
    assert_cache_serves(&sandbox, 2, |flags| relink(&sandbox, "libalpha.a").args(flags));
}

pub fn either_driver_gives_a_group(version: u32) {
    let sandbox = Sandbox::new();
    let device_lto = if version.is_multiple_of(2) { "-foffload-lto" } else { "" };
    let new = format!("--offload-new-driver --offload-arch=sm_80 {device_lto}");
    compile(&sandbox, clang(&sandbox, version, &new), &OBJECTS[..2]);
    let old = "--no-offload-new-driver --offload-arch=sm_80";
    compile(&sandbox, clang(&sandbox, version, old), &OBJECTS[2..]);
    // Clang 23's old driver gives every file the same module id, so that no link can take two.
    if version == 23 {
        sandbox.command("ld").args("-r beta_kernel.o beta_device.o -o merged.o").exits(1);
        relink_for(&sandbox, version, "beta_kernel.o beta_device.o -o both.o")
            .refuses(&["compilation id"]);
        sandbox.write("whole.cu", source("kernel.cu", "beta") + &source("device.cu", "beta"));
        clang(&sandbox, version, &format!("{old} whole.cu -o beta_kernel.o")).succeeds();
        sandbox.run("as /dev/null --noexecstack -o beta_device.o");
    }
    archive(&sandbox);
    // Clang 24 has only the new driver, so one relink would make one group of both.
    let outputs = if version >= 24 {
        relink_for(&sandbox, version, "libalpha.a -o alpha.o").succeeds();
        relink_for(&sandbox, version, "libbeta.a -o beta.o").succeeds();
        "alpha.o beta.o"
    } else {
        relink_for(&sandbox, version, "libalpha.a libbeta.a -o both.o").succeeds();
        "both.o"
    };
    assert_two_groups_ran(&sandbox.link_and_record("alpha beta", outputs), &["sm_80"], 3);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn every_clang_gives_two_groups_from_either_driver_and_from_bitcode() {
    for version in CLANGS {
        either_driver_gives_a_group(version);
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn an_nvcc_library_registers_though_the_program_uses_one_member() {
    let sandbox = nvcc_libraries();
    relink(&sandbox, "libalpha.a libbeta.a -o both.a").succeeds();
    let recording = sandbox.link_and_record("beta", "both.a");
    assert_eq!(recording.names("launch").len(), 2);
    assert_eq!(recording.names("function").len(), 6);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn output_links_beside_code_that_nvcc_still_has_to_link() {
    let sandbox = nvcc_libraries();
    relink(&sandbox, "libalpha.a --target sm_80 -o alpha.a").succeeds();
    sandbox.link_program_with(
        nvcc_link(&sandbox),
        "alpha beta",
        "beta_kernel.o beta_device.o alpha.a",
    );
    let recording = sandbox.record();
    assert_two_groups_ran(&recording, &["sm_80"], 3);
    assert!(
        !bytes::contains(recording.launched_code(3), b"alpha"),
        "finished code was linked again"
    );
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn the_images_are_those_of_nvccs_own_device_link() {
    let sandbox = nvcc_libraries();
    relink(&sandbox, "libalpha.a -o ours.o").succeeds();
    sandbox
        .cuda("nvcc")
        .args(&format!(
            "-dlink {TWO_GPUS} {KEEP_UNUSED_KERNELS} alpha_kernel.o alpha_device.o -o theirs.o"
        ))
        .succeeds();
    let ours = images(&sandbox, "ours.o");
    let theirs = images(&sandbox, "theirs.o");
    assert_eq!(ours.len(), 2);
    for (ours, theirs) in ours.iter().zip(&theirs) {
        assert_eq!(elf::functions(&ours.1).len(), 4);
        assert_eq!(elf::functions(&ours.1), elf::functions(&theirs.1));
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn nvcc_objects_merged_by_a_plain_partial_link_lose_no_kernel() {
    let sandbox = nvcc_libraries();
    sandbox.run("ld -r --whole-archive libalpha.a libbeta.a -o merged.o");
    assert_eq!(elements(&sandbox.fatsaw("list merged.o").json()["images"]).len(), 8);
    relink(&sandbox, "merged.o -o out.a").succeeds();
    assert_eq!(sandbox.link_and_record("alpha beta", "out.a").names("function").len(), 6);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn folders_and_the_cache_serve_nvcc() {
    let sandbox = nvcc_libraries();
    assert_folder_gives_the_same_images(&sandbox, "libalpha.a", |arguments| {
        relink(&sandbox, arguments)
    });
    assert_eq!(sandbox.link_and_record("alpha", "from-folder.o").names("launch").len(), 2);
    assert_cache_serves(&sandbox, 2, |flags| relink(&sandbox, "libalpha.a").args(flags));
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn two_groups_use_dynamic_parallelism() {
    let sandbox = Sandbox::new();
    compile(&sandbox, nvcc(&sandbox, "-arch=sm_80"), &["alpha_nested", "beta_nested"]);
    relink(&sandbox, "alpha_nested.o -o alpha.a").succeeds();
    relink(&sandbox, "beta_nested.o -o beta.o").succeeds();
    for driver in [sandbox.command("g++"), nvcc_link(&sandbox)] {
        sandbox.link_program_with(driver, "alpha beta", "alpha.a beta.o");
        let recording = sandbox.record();
        let used = sorted(recording.images("launch", "_parent"));
        assert!(used.len() == 2 && used[0] != used[1]);
        assert_eq!(sorted(recording.images("function", "_child")), used);
        // Each image needs the host half of its own device runtime.
        assert_eq!(sorted(recording.images("variable", "CNPRT_VERSION")), used);
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn ptx_and_lto_ir_are_compiled() {
    for code in ["compute_80", "lto_80"] {
        let sandbox = Sandbox::new();
        compile(
            &sandbox,
            nvcc(&sandbox, &format!("-gencode arch=compute_80,code={code}")),
            &OBJECTS[..2],
        );
        relink(&sandbox, "alpha_kernel.o alpha_device.o -o out.a").succeeds();
        let recording = sandbox.link_and_record("alpha", "out.a");
        assert_eq!((recording.targets(0), recording.names("function").len()), (vec!["sm_80"], 3));
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn the_toolkit_comes_from_the_flag_then_cuda_home_then_path() {
    let sandbox = nvcc_libraries();
    let toolkit = cuda_toolkit();
    // A toolkit that cannot work shows when it is taken.
    sandbox.write_script("broken/bin/nvlink", "exit 1");
    let plan = |home: &std::path::Path, path: &std::path::Path| {
        let relink = sandbox.fatsaw("relink libalpha.a -o out.a --dry-run").env("CUDA_PATH", "");
        relink.env("CUDA_HOME", home).env("PATH", path.join("bin"))
    };
    let broken = sandbox.path("broken");
    let nothing = sandbox.path("nothing");
    for found in [
        plan(&broken, &broken).arg("--cuda").arg(&toolkit),
        plan(&toolkit, &broken),
        plan(&nothing, &toolkit),
    ] {
        assert_mentions(&found.succeeds().text(), &[toolkit.join("bin/nvlink").to_str().unwrap()]);
    }
    plan(&broken, &toolkit).refuses(&["broken/bin/nvlink", "--cuda"]);
    plan(&toolkit, &toolkit).args("--cuda nothing").refuses(&["found no nvlink in nothing"]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn nvcc_needs_no_llvm() {
    let sandbox = nvcc_libraries();
    relink(&sandbox, "libalpha.a --llvm nothing -o out.o").succeeds();
    assert_eq!(sandbox.link_and_record("alpha", "out.o").names("launch").len(), 2);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn an_undefined_device_function_is_named_with_its_member() {
    let sandbox = nvcc_libraries();
    sandbox.run("ar qc half.a alpha_kernel.o");
    relink(&sandbox, "half.a -o out.a").refuses(&["half.a(alpha_kernel.o)", "alpha_scale"]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn objects_with_one_compilation_id_are_refused() {
    for driver in ["--offload-new-driver", "--no-offload-new-driver"] {
        let sandbox = Sandbox::new();
        let text =
            "static __global__ void twin(int *data) { *data = 1; } static void run() { twin<<<1, 1>>>(nullptr); }
                    __attribute__((used)) static auto *kept = run;";
        sandbox.write("twin.cu", text);
        clang(&sandbox, 22, &format!("{driver} --offload-arch=sm_80 twin.cu")).succeeds();
        sandbox.write("other.o", sandbox.read("twin.o"));
        relink(&sandbox, "twin.o other.o -o out.a")
            .refuses(&["twin.o and other.o", "compilation id"]);
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn an_older_cubin_serves_as_it_does_for_nvlink() {
    let sandbox = nvcc_libraries();
    compile(
        &sandbox,
        nvcc(&sandbox, "-gencode arch=compute_86,code=sm_86 -gencode arch=compute_90a,code=sm_90a"),
        &OBJECTS[..1],
    );
    let inputs = "alpha_kernel.o alpha_device.o -o out.a";
    relink(&sandbox, inputs).refuses(&[
        "alpha_kernel.o",
        "no code for sm_80",
        "--target sm_86,sm_90a",
    ]);
    relink(&sandbox, inputs).args("--target sm_86,sm_90a").succeeds();
    assert_eq!(cubins(&sandbox, "out.a"), ["sm_86", "sm_90a"]);
    assert_eq!(sandbox.link_and_record("alpha", "out.a").names("launch").len(), 2);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn an_earlier_device_link_in_the_archive_is_left_out() {
    let sandbox = nvcc_libraries();
    sandbox
        .cuda("nvcc")
        .args("-dlink -arch=sm_80 alpha_kernel.o alpha_device.o -o dlink.o")
        .succeeds();
    sandbox.run("ar q libalpha.a dlink.o");
    assert_mentions(
        &relink(&sandbox, "libalpha.a -o out.o").succeeds().stderr,
        &["leaving out libalpha.a(dlink.o)"],
    );
    assert_eq!(sandbox.link_and_record("alpha", "out.o").image_count(), 1);
}
