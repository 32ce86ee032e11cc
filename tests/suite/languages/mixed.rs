//! Several drivers, generations and languages in one call, or in one object.

use super::hip::NEW_DRIVER;
use super::openmp::{CPU, OpenMp};
use super::*;
use crate::relink_outputs::assert_three_libraries_launched;

#[test]
#[ignore = "needs scripts/install-tools"]
fn drivers_and_generations_become_separate_groups() {
    let sandbox = Sandbox::new();
    for (clang, library) in [(19, "libalpha.a"), (16, "new/libbeta.a"), (22, "new/libgamma.a")] {
        sandbox.add_corpus(clang, library);
    }
    for (split, output) in [("auto", "all.a"), ("none", "all.o")] {
        sandbox
            .fatsaw(&format!("relink libalpha.a libbeta.a libgamma.a --split {split} -o {output}"))
            .succeeds();
        assert_three_libraries_launched(&sandbox.link_and_record("alpha beta gamma", output));
    }
}

#[test]
fn a_device_reference_between_drivers_or_generations_names_both_members() {
    for (clang, library) in [(22, "libalpha.a"), (19, "new/libalpha.a")] {
        let sandbox = Sandbox::with_corpus(22, "new/libalpha.a");
        sandbox.run("ar x libalpha.a alpha_kernel.o");
        sandbox.add_corpus(clang, library);
        sandbox.run("ar x libalpha.a alpha_device.o");
        for split in ["auto", "none"] {
            let relink = sandbox
                .fatsaw(&format!("relink alpha_kernel.o alpha_device.o --split {split} -o out.a"));
            relink.refuses(&[
                "alpha_kernel.o (clang 22, new driver",
                "alpha_device.o (clang",
                "alpha_scale(float)",
            ]);
        }
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_reference_between_cubins_of_different_drivers_names_both_members() {
    let sandbox = Sandbox::new();
    for (file, driver) in
        [("kernel.cu", "--offload-new-driver"), ("device.cu", "--no-offload-new-driver")]
    {
        sandbox.write(file, source(file, "alpha"));
        cuda::clang(&sandbox, 22, &format!("{driver} --offload-arch=sm_80 {file}")).succeeds();
    }
    relink(&sandbox, "kernel.o device.o -o out.a").refuses(&[
        "kernel.o",
        "device.o",
        "alpha_scale(int)",
    ]);
}

/// No clang compiles both from one source, but `ld -r` merges them. From 20 on they then share an
/// entry section.
#[test]
#[ignore = "needs scripts/install-tools"]
fn an_object_with_hip_and_openmp_gets_both() {
    for (clang, flags) in
        [(19, NEW_DRIVER), (22, NEW_DRIVER), (22, &format!("-fgpu-rdc {ONE_TARGET}"))]
    {
        let openmp = OpenMp::new(clang);
        let sandbox = &openmp.sandbox;
        openmp.library("alpha", 2, CPU);
        let source = "__device__ int counter; __global__ void hip_kernel(int *) { ++counter; } LAUNCHER(hip)";
        sandbox.compile_hip(clang, flags, "hip.o", source);
        sandbox.run("ld -r hip.o alpha_region.o -o both.o");
        for output in ["out.a", "out.o"] {
            assert_eq!(
                openmp.relink(&format!("both.o alpha_device.o -o {output}")).json()["groups"],
                2
            );
            let driver = sandbox.command("gcc").args("-Wl,--gc-sections,--no-as-needed");
            let libraries = format!("{output} -L{} -lomptarget -lomp", openmp.libraries.display());
            sandbox.link_program_with(driver, "hip alpha", &libraries);
            let log = openmp.program().succeeds().text();
            let events: Vec<&str> = log.lines().filter(|line| !line.starts_with("holds")).collect();
            assert_eq!(
                sorted(events),
                [
                    "alpha: variable 10 20 21, constructed 200",
                    "function 0 _Z10hip_kernelPi",
                    "image 0 gfx90a:xnack+",
                    "launch 0 _Z10hip_kernelPi",
                    "variable 0 counter"
                ]
            );
        }
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn an_object_with_hip_and_cuda_registers_each_with_its_own_runtime() {
    let sandbox = Sandbox::with_corpus(22, "new/libalpha.a");
    sandbox.write("beta.cu", source("kernel.cu", "beta") + &source("device.cu", "beta"));
    cuda::clang(&sandbox, 22, "--offload-new-driver --offload-arch=sm_80 beta.cu").succeeds();
    sandbox.run("ld -r beta.o --whole-archive libalpha.a -o both.o");
    relink(&sandbox, "both.o -o out.a").succeeds();
    let recording = sandbox.link_and_record("alpha beta", "out.a");
    assert_eq!(recording.names("function").len(), 4);
    assert_eq!(recording.targets(recording.images("launch", "alpha")[0]), TARGETS);
    assert_eq!(recording.targets(recording.images("launch", "beta")[0]), ["sm_80"]);
}
