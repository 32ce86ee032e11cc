//! The device link gets all that the compiler's own would get.

use std::collections::BTreeSet;

use crate::support::*;

const KERNEL: &str = "__global__ void kernel(int *data) { *data = 1; }";

/// Options for the compiler, and the first clang that has them.
const OPTIONS: [(&str, u32); 12] = [
    ("--offload-arch=gfx1100", 15),
    ("--offload-arch=gfx1100 -g -ffast-math -munsafe-fp-atomics -fgpu-flush-denormals-to-zero", 15),
    ("--offload-arch=gfx1100 -O0", 15),
    ("--offload-arch=gfx1100 -O3 -ffunction-sections -fgpu-allow-device-init", 15),
    ("--offload-arch=gfx1100 -mwavefrontsize64 -mcumode", 15),
    ("--offload-arch=gfx1100 -mno-cumode", 15),
    ("--offload-arch=gfx90a -mtgsplit", 15),
    ("--offload-arch=gfx90a:sramecc-:xnack+", 15),
    ("--offload-arch=gfx90a -mcode-object-version=4", 15),
    ("--offload-arch=gfx90a -foffload-lto=thin", 15),
    ("--offload-arch=gfx90a -mamdgpu-precise-memory-op", 19),
    // Clang 19 runs this pass when it compiles, and its objects show no trace of the option.
    (
        "--offload-arch=gfx90a --hipstdpar --hipstdpar-path=. --hipstdpar-thrust-path=. --hipstdpar-prim-path=.",
        22,
    ),
];

/// How the options of clang's link begin that fatsaw leaves out on purpose.
const NOT_NEEDED: &[&str] = &[
    // These options are about the inputs, and fatsaw gives no archive.
    "-L",
    "--whole-archive",
    "--no-whole-archive",
    // lld always does this.
    "-plugin-opt=-function-sections",
    // Pieces take the place of lld's partitions.
    "--lto-partitions=",
    // ThinLTO bitcode is linked as full LTO.
    "-plugin-opt=thinlto",
    "-plugin-opt=-force-import-all",
    "-plugin-opt=-avail-extern-",
];

/// The options of the AMDGPU link among `commands`, with each feature by itself.
fn device_link_in(commands: &str) -> BTreeSet<String> {
    let is_link = |line: &&str| line.contains("lld") && line.contains("--no-undefined");
    let line = commands.lines().find(is_link).unwrap_or_else(|| panic!("no link in:\n{commands}"));
    let words = line.split(' ').map(|word| word.trim_matches(['"', '\'']));
    let mut options = BTreeSet::new();
    // lld takes the machine from the bitcode.
    for word in words.filter(|word| word.starts_with('-') && !["-flavor", "-m"].contains(word)) {
        match word.strip_prefix("-plugin-opt=-mattr=") {
            Some(features) => options.extend(features.split(',').map(|it| format!("feature {it}"))),
            // The new driver of clang 19 repeats the features after the processor.
            None => drop(options.insert(word.split(':').next().unwrap().to_owned())),
        }
    }
    options
}

#[track_caller]
fn assert_has_all(sandbox: &Sandbox, clang: u32, flags: &str, by_clang: &str) {
    let level = flags.split(' ').find(|flag| flag.starts_with("-O")).unwrap_or("-O2");
    let ours =
        sandbox.fatsaw(&format!("relink --dry-run --split none {level} in.o -o out.a --llvm"));
    let ours = device_link_in(&ours.arg(llvm_prefix(clang)).succeeds().text());
    let mut missing = &device_link_in(by_clang) - &ours;
    missing.retain(|option| !NOT_NEEDED.iter().any(|start| option.starts_with(start)));
    assert!(missing.is_empty(), "clang {clang} {flags}: fatsaw's link lacks {missing:?}");
}

fn compile(clang: u32, flags: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    // This file imitates rocThrust's header, which defines such replacements for the C library.
    let replacement =
        "extern \"C\" __attribute__((device, used)) inline int __hipstdpar_one() { return 1; }";
    sandbox.write("hipstdpar_lib.hpp", replacement);
    sandbox.write("thrust/version.h", "");
    sandbox.write("rocprim/rocprim.hpp", "");
    sandbox.compile_hip(clang, &format!("-fgpu-rdc -w {flags}"), "in.o", KERNEL);
    sandbox
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn the_old_drivers_link_has_no_option_that_ours_lacks() {
    for clang in chosen_clangs(&CLANGS).into_iter().filter(|&clang| clang < 24) {
        for (flags, _) in OPTIONS.iter().filter(|(_, since)| clang >= *since) {
            let flags = format!("{flags} --no-offload-new-driver");
            let sandbox = compile(clang, &flags);
            let link = sandbox.clang_link(clang, &format!("-### -nogpulib {flags} in.o"));
            assert_has_all(&sandbox, clang, &flags, &link.succeeds().stderr);
        }
    }
}

/// clang-linker-wrapper plans the new driver's link, and has to run to show the plan.
#[test]
#[ignore = "needs scripts/install-tools"]
fn the_new_drivers_link_has_no_option_that_ours_lacks() {
    for clang in chosen_clangs(&CLANGS).into_iter().filter(|&clang| clang >= 19) {
        for (flags, _) in [OPTIONS[0], OPTIONS[4], OPTIONS[7], OPTIONS[9]] {
            let flags = format!("{flags} --offload-new-driver");
            let sandbox = compile(clang, &flags);
            let link = sandbox.clang_link(clang, &format!("-v -shared -nogpulib {flags} in.o"));
            assert_has_all(&sandbox, clang, &flags, &link.succeeds().stderr);
        }
    }
}

fn kernel_field(sandbox: &Sandbox, linked: &str, field: &str) -> Vec<u64> {
    let image = sandbox.fatsaw(&format!("extract {linked} -o -")).succeeds().stdout;
    sandbox.write("image", image);
    let notes = sandbox.llvm(22, "llvm-readelf").args("--notes image").succeeds().text();
    notes.lines().filter_map(|line| line.split_once(field)?.1.trim().parse().ok()).collect()
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn the_kernel_that_runs_constructors_has_the_wavefront_size_of_the_others() {
    let sandbox = Sandbox::new();
    let source = "struct S { volatile int x; __device__ S() { x = LANE; } }; __device__ S state;";
    let flags = "-fgpu-rdc -fgpu-allow-device-init --offload-arch=gfx1100 -mwavefrontsize64";
    sandbox.compile_hip(19, flags, "in.o", &format!("{source} {KERNEL}"));
    for options in ["--split none", "--piece-size 1"] {
        sandbox.fatsaw(&format!("relink in.o {options} -o out.a")).succeeds();
        assert_eq!(kernel_field(&sandbox, "out.a", ".wavefront_size:"), [64; 3], "{options}");
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn with_thin_lto_a_kernel_gets_the_registers_of_a_callee_in_another_file() {
    for clang in CLANGS {
        let sandbox = Sandbox::new();
        let flags = format!("-fgpu-rdc -foffload-lto=thin {ONE_TARGET}");
        let head = "__device__ __noinline__ void heavy(volatile int *data)";
        sandbox.compile_hip(clang, &flags, "f.o", &format!("{head} {{ {} }}", register_hog(90)));
        let kernel = "__global__ void kernel(int *data) { heavy(data); }";
        sandbox.compile_hip(clang, &flags, "k.o", &format!("{head}; {kernel}"));
        for options in ["--split none", "--piece-size 1"] {
            sandbox.fatsaw(&format!("relink f.o k.o {options} -o out.a")).succeeds();
            assert!(
                kernel_field(&sandbox, "out.a", ".vgpr_count:")[0] > 90,
                "clang {clang} {options}"
            );
        }
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn ptx_is_compiled_with_the_options_of_its_fatbin_entry() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "in.cu",
        format!("__global__ void kernel(volatile int *data) {{ {} }}", register_hog(90)),
    );
    let registers = |limit: &str| {
        let only_ptx = "-dc -gencode arch=compute_80,code=compute_80 in.cu";
        sandbox.cuda("nvcc").args(only_ptx).args(limit).succeeds();
        sandbox.fatsaw("relink in.o -o out.a --cuda").arg(installed("cuda")).succeeds();
        let usage = sandbox.cuda("cuobjdump").args("-res-usage out.a").succeeds().text();
        usage.split_once("REG:").unwrap().1.split(' ').next().unwrap().parse::<u32>().unwrap()
    };
    assert!(registers("") > 90 && registers("-maxrregcount=64") <= 64);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_linker_of_the_producers_release_beats_another_of_its_major_version() {
    let sandbox = Sandbox::with_corpus(19, "libalpha.a");
    let version = "[ \"$1\" = --version ] && echo 'AMD LLD 19.0.0' && exit";
    sandbox
        .write_script("rocm/llvm/bin/ld.lld", &format!("{version}\necho Invalid record; exit 1"));
    let relink =
        || sandbox.fatsaw("relink libalpha.a -o out.a").env("ROCM_PATH", sandbox.path("rocm"));
    relink().succeeds();
    let alone = relink().env("PATH", "").env("FATSAW_LLVM_DIRS", "");
    assert_mentions(&alone.exits(2).stderr, &["rocm/llvm/bin/ld.lld", "Invalid record"]);
}
