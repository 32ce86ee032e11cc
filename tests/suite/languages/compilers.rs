//! The compilers whose objects are not in the corpus. CI runs these tests on clang 20, and
//! `scripts/compiler-check` on the others too.

use super::openmp::{CPU, OpenMp};
use super::*;
use crate::relink_outputs::assert_three_libraries_launched;

const DRIVERS: [&str; 2] = ["--no-offload-new-driver", "--offload-new-driver"];
const SPLITS: [&str; 2] = ["--split none", "--piece-size 1"];

/// Runs `test` on each clang, and fails at the end with all those on which it did.
fn on_each_clang(test: impl Fn(u32) + std::panic::RefUnwindSafe) {
    let mut failed = chosen_clangs(&[20]);
    failed.retain(|&clang| std::panic::catch_unwind(|| test(clang)).is_err());
    assert!(failed.is_empty(), "failed on clang {failed:?}");
}

/// Compiles a folder of `corpus/src` into `libNAME.a`, and keeps the objects.
fn compile_library(sandbox: &Sandbox, clang: u32, folder: &str, flags: &str) {
    let sources = project_root().join("corpus/src");
    let files = sorted(sources.join(folder).read_dir().unwrap().map(|file| file.unwrap().path()));
    let mut compiler = sandbox.llvm(clang, "clang++").arg("-I").arg(&sources).args(flags);
    let mut archiver = sandbox.llvm(clang, "llvm-ar").arg("qc");
    archiver = archiver.arg(format!("lib{}.a", folder.trim_start_matches("rules/")));
    for file in files.iter().filter(|file| file.extension().unwrap() == "hip") {
        compiler = compiler.arg(file);
        archiver = archiver.arg(file.with_extension("o").file_name().unwrap());
    }
    compiler
        .args("-c -std=c++17 -O2 -fPIC -fgpu-rdc -nogpuinc -nogpulib -fhip-new-launch-api")
        .succeeds();
    archiver.succeeds();
}

fn three_hip_libraries_register(clang: u32, driver: &str) {
    let sandbox = Sandbox::new();
    // Up to clang 19 the new driver cannot register a managed variable.
    let is_managed = clang >= 20 || driver == DRIVERS[0];
    let unmanaged = if is_managed { "" } else { "-Dmanaged=device" };
    for (name, extension) in [("alpha", "a"), ("beta", "a"), ("gamma", "o")] {
        compile_library(&sandbox, clang, name, &format!("{driver} {TWO_TARGETS} {unmanaged}"));
        relink_for(&sandbox, clang, &format!("lib{name}.a -o {name}.{extension}")).succeeds();
    }

    for linker in HOST_LINKERS {
        let inputs = format!("{linker} -Wl,--gc-sections,--fatal-warnings alpha.a beta.a gamma.o");
        let recording = sandbox.link_and_record("alpha beta gamma", &inputs);
        assert_three_libraries_launched(&recording);
        assert_eq!(recording.names("function").len(), 4);
        assert_eq!(recording.images("variable", "gamma_weights").len(), 1);
        assert_eq!(recording.names("managed").len(), usize::from(is_managed));
        assert_eq!(rows(&sandbox.fatsaw("verify program").json()["findings"], &["code"]), [""; 0]);
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn hip_of_the_old_driver_registers() {
    on_each_clang(|clang| three_hip_libraries_register(clang, DRIVERS[0]));
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn hip_of_the_new_driver_registers() {
    on_each_clang(|clang| three_hip_libraries_register(clang, DRIVERS[1]));
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn hip_with_host_lto_registers() {
    on_each_clang(|clang| {
        for (driver, lto) in DRIVERS.into_iter().zip(["-flto=thin", "-flto"]) {
            host_lto::an_archive_is_listed_extracted_and_relinked(
                clang,
                &format!("{driver} {lto}"),
            );
        }
    });
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn every_rule_groups_as_with_clang_22_and_links_in_pieces() {
    let rules = project_root().join("corpus/src/rules").read_dir().unwrap();
    let rules = sorted(rules.map(|rule| rule.unwrap().file_name().into_string().unwrap()));
    on_each_clang(|clang| {
        for rule in &rules {
            let groups = |sandbox: &Sandbox| {
                let groups = sandbox.fatsaw(&format!("groups lib{rule}.a")).json();
                rows(&groups["groups"], &["members"])
            };
            let sandbox = Sandbox::new();
            compile_library(&sandbox, clang, &format!("rules/{rule}"), ONE_TARGET);
            let reference = Sandbox::with_corpus(22, &format!("rules/lib{rule}.a"));
            assert_eq!(groups(&sandbox), groups(&reference), "clang {clang}: {rule}");

            relink_for(&sandbox, clang, &format!("lib{rule}.a --piece-size 1 -o out.a")).succeeds();
            assert_eq!(sandbox.link_and_record("first second", "out.a").names("launch").len(), 2);
        }
    });
}

/// Clang 23 does not mark these as `externally_initialized`, and folds their uses. So nothing in
/// the device code ties the two objects.
#[test]
#[ignore = "needs scripts/install-tools"]
fn a_constant_that_the_host_registers_exists_once() {
    let shared = "template <int N> __device__ const int squares[4] = {0, N, 4 * N, 9 * N};
        __global__ void NAME_kernel(int *data) { *data = squares<0x5a5a01>[2]; }
        const void *NAME_symbol = squares<0x5a5a01>; LAUNCHER(NAME)";
    let lone = "extern __device__ const int lone[2]; __device__ const int lone[2] = {1, 2};";
    on_each_clang(|clang| {
        for (driver, split) in
            DRIVERS.into_iter().flat_map(|driver| SPLITS.map(|split| (driver, split)))
        {
            let sandbox = Sandbox::new();
            let flags = format!("-fgpu-rdc {driver} {ONE_TARGET}");
            for name in ["first", "second"] {
                sandbox.compile_hip(
                    clang,
                    &flags,
                    &format!("{name}.o"),
                    &shared.replace("NAME", name),
                );
            }
            sandbox.compile_hip(clang, &flags, "lone.o", lone);
            relink_for(&sandbox, clang, &format!("first.o second.o lone.o {split} -o out.o"))
                .succeeds();

            let recording = sandbox.link_and_record("first second", "out.o");
            let mut images = recording.images("variable", "squares");
            assert!(!images.is_empty() && recording.images("variable", "lone").len() == 1);
            images.extend(recording.images("launch", ""));
            assert!(images.iter().all(|&image| image == images[0]), "{images:?}");

            let table = [0u32, 1, 4, 9].map(|n| (n * 0x5a5a01).to_le_bytes()).concat();
            let code = recording.launched_code(0);
            assert_eq!(code.windows(table.len()).filter(|bytes| *bytes == table).count(), 1);
        }
    });
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn openmp_runs() {
    on_each_clang(|clang| {
        let openmp = OpenMp::new(clang);
        openmp.library("alpha", 2, CPU);
        openmp.library("beta", 40, &format!("{CPU} -flto -foffload-lto"));
        openmp.relink("libalpha.a -o alpha.a").succeeds();
        openmp.relink("libbeta.a -o beta.o").succeeds();
        openmp.main(&["alpha", "beta"]);
        openmp.gcc("main.o alpha.a beta.o -Wl,--gc-sections -o program").succeeds();
        openmp.assert_runs(&[("alpha", 2), ("beta", 40)]);
        openmp.sandbox.fatsaw("verify program").succeeds();
    });
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn openmp_gets_one_image_for_each_gpu() {
    on_each_clang(|clang| match clang {
        // No package has their device runtimes.
        20 | 22.. => openmp::bare_kernels_get_one_image_for_each_gpu(clang),
        // Debian's ROCm device libraries are too old for clang 21. The link adds the device
        // runtime.
        21 => openmp::gpus_get_one_image_each(clang, "-nogpulib"),
        _ => openmp::gpus_get_one_image_each(clang, ""),
    });
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn cuda_of_either_driver_registers() {
    on_each_clang(cuda::either_driver_gives_a_group);
}
