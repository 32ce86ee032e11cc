//! Objects whose host code is bitcode, from `-flto`.

use super::openmp::{CPU, OpenMp};
use super::*;

pub fn an_archive_is_listed_extracted_and_relinked(clang: u32, flags: &str) {
    let sandbox = Sandbox::new();
    let flags = format!("-fgpu-rdc {ONE_TARGET} {flags}");
    sandbox.compile_hip(
        clang,
        &flags,
        "device.o",
        "__device__ int calls; __device__ int next() { return ++calls; }",
    );
    let kernel = "__device__ int next(); __global__ void lto_kernel(int *data) { *data = next(); } LAUNCHER(lto)";
    sandbox.compile_hip(clang, &flags, "kernel.o", kernel);
    assert!(!sandbox.read("kernel.o").starts_with(b"\x7fELF"));
    sandbox.llvm(clang, "llvm-ar").args("qc lib.a kernel.o device.o").succeeds();

    let listing = sandbox.fatsaw("list lib.a").json();
    let expected =
        ["kernel.o", "device.o"].map(|member| format!("{member} hip gfx90a:xnack+ bitcode false"));
    assert_eq!(
        rows(&listing["images"], &["member", "kind", "target", "format", "linked"]),
        expected
    );
    sandbox
        .write("kernel.bc", sandbox.fatsaw("extract lib.a --member kernel -o -").succeeds().stdout);
    assert_mentions(
        &sandbox.llvm(clang, "llvm-dis").args("kernel.bc -o -").succeeds().text(),
        &["amdgpu_kernel"],
    );

    let said = relink_for(&sandbox, clang, "lib.a -o out.a").succeeds().stderr;
    assert_mentions(&said, &["compiling the host code of 2 objects built with -flto"]);
    assert_eq!(sandbox.link_and_record("lto", "out.a").names("launch"), ["_Z10lto_kernelPi"]);

    assert_folder_gives_the_same_images(&sandbox, "lib.a", |arguments| {
        relink_for(&sandbox, clang, arguments)
    });
    assert_eq!(sandbox.link_and_record("lto", "from-folder.o").names("variable"), ["calls"]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn the_old_driver_is_relinked() {
    for (clang, flags) in [(15, "-flto"), (16, "-flto=thin"), (19, "-flto"), (22, "-flto=thin")] {
        an_archive_is_listed_extracted_and_relinked(clang, flags);
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn the_new_driver_is_relinked() {
    for (clang, flags) in [(15, "-flto"), (16, "-flto"), (19, "-flto=thin"), (22, "-flto")] {
        an_archive_is_listed_extracted_and_relinked(
            clang,
            &format!("--offload-new-driver {flags}"),
        );
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn openmp_runs() {
    for clang in [19, 22] {
        let openmp = OpenMp::new(clang);
        openmp.library("alpha", 2, &format!("{CPU} -flto -foffload-lto"));
        assert_mentions(&openmp.relink("libalpha.a -o alpha.a").succeeds().stderr, &["-flto"]);
        openmp.main(&["alpha"]);
        openmp.gcc("main.o alpha.a -o program").succeeds();
        openmp.assert_runs(&[("alpha", 2)]);
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn cuda_from_either_driver_registers() {
    for driver in ["--no-offload-new-driver", "--offload-new-driver"] {
        let sandbox = Sandbox::new();
        sandbox.write("kernel.cu", source("kernel.cu", "alpha") + &source("device.cu", "alpha"));
        cuda::clang(&sandbox, 22, &format!("{driver} --offload-arch=sm_80 -flto kernel.cu"))
            .succeeds();
        assert_mentions(&relink(&sandbox, "kernel.o -o out.a").succeeds().stderr, &["-flto"]);
        assert_eq!(sandbox.link_and_record("alpha", "out.a").names("launch").len(), 2);
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_finished_fat_binary_inside_host_bitcode_is_listed_extracted_and_checked() {
    for clang in [15, 22] {
        let sandbox = Sandbox::new();
        sandbox.compile_hip(
            clang,
            &format!("-flto {ONE_TARGET}"),
            "in.o",
            "__global__ void own_kernel(int *) {} LAUNCHER(own)",
        );
        assert_eq!(
            rows(&sandbox.fatsaw("list in.o").json()["images"], &["format", "linked"]),
            ["code-object true"]
        );
        sandbox.fatsaw("verify in.o --require-target gfx908").exits(1);
        sandbox.link_program_with(
            sandbox.llvm(clang, "clang++").args("-flto -fuse-ld=lld"),
            "own",
            "in.o",
        );
        assert!(
            sandbox.fatsaw("extract in.o -o -").succeeds().stdout
                == sandbox.record().launched_code(0)
        );
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_fat_object_registers_in_a_link_that_prefers_its_bitcode() {
    for driver in ["--no-offload-new-driver", "--offload-new-driver"] {
        let sandbox = Sandbox::new();
        let lto = "-flto -ffat-lto-objects";
        let flags = format!("-fgpu-rdc {ONE_TARGET} {driver} {lto}");
        sandbox.compile_hip(
            22,
            &flags,
            "in.o",
            "__global__ void fat_kernel(int *) {} LAUNCHER(fat)",
        );
        sandbox.fatsaw("relink in.o -o out.a").succeeds();
        sandbox.link_program_with(
            sandbox.llvm(22, "clang++").args("-fuse-ld=lld").args(lto),
            "fat",
            "out.a",
        );
        assert_eq!(sandbox.record().names("launch").len(), 1);
    }
}
