//! OpenMP from flang, alone and with C.

use super::openmp::{CPU, OpenMp};
use super::*;

const GPU: &str = "--offload-arch=gfx90a -nogpulib";
const TRIPLE_IN_C: &str =
    "int triple(int x) { return 3 * x; }\n#pragma omp declare target to(triple)\n";
/// flang calls these two functions of the GPUs' runtime even where the device is the CPU.
const RUNTIME_IN_C: &str = "#pragma omp begin declare target device_type(nohost)
    int __kmpc_target_init(void *environment, void *launch) { return -1; }
    void __kmpc_target_deinit(void) {}\n#pragma omp end declare target\n";

/// Makes `region.o` and `in_fortran.o` with flang, and `in_c.o` and `runtime.o` with clang.
fn compile(openmp: &OpenMp, flags: &str, c_flags: &str) {
    let sandbox = &openmp.sandbox;
    sandbox.write("region.f90", source("region.f90", "alpha"));
    sandbox.write("in_fortran.f90", source("device.f90", "alpha"));
    sandbox.write("in_c.c", TRIPLE_IN_C);
    sandbox.write("runtime.c", RUNTIME_IN_C);
    for file in ["region.f90", "in_fortran.f90"] {
        sandbox.llvm(22, "flang").args("-w -O1 -fPIC -fopenmp -c").args(flags).arg(file).succeeds();
    }
    let clang = sandbox.llvm(22, "clang").args("-O1 -fPIC -fopenmp -c in_c.c runtime.c");
    clang.args(flags).args(c_flags).succeeds();
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_target_region_runs_with_a_function_in_fortran_or_in_c() {
    let openmp = OpenMp::new(22);
    compile(&openmp, CPU, "");
    openmp.main(&["alpha"]);
    for function in ["in_fortran.o", "in_c.o"] {
        let summary = openmp.relink(&format!("region.o {function} runtime.o -o out.a")).json();
        assert_eq!(summary["groups"], 1);
        openmp.gcc("main.o out.a -o program").succeeds();
        assert_eq!(openmp.program().succeeds().text(), "sum 4214\n");
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn code_for_amd_gpus_takes_the_code_object_version_of_the_c_beside_it() {
    for version in [5, 6] {
        let openmp = OpenMp::new(22);
        compile(&openmp, GPU, &format!("-mcode-object-version={version}"));
        openmp.relink("region.o in_c.o runtime.o -o out.a").succeeds();
        let [(_, image)] = &images(&openmp.sandbox, "out.a")[..] else { panic!("not one image") };
        assert_eq!(elf::code_object_version(image), version);
        assert!(elf::functions(image).keys().any(|name| name.contains("alpha_run")));
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn code_for_amd_gpus_alone_gets_the_linkers_code_object_version() {
    let openmp = OpenMp::new(22);
    let sandbox = &openmp.sandbox;
    compile(&openmp, GPU, "");
    // The stand-in becomes the device runtime, without clang's code object version.
    let runtime = "target triple = \"amdgcn-amd-amdhsa\"
        define i32 @__kmpc_target_init(ptr %environment, ptr %launch) { ret i32 -1 }
        define void @__kmpc_target_deinit() { ret void }";
    sandbox.write("runtime.ll", runtime);
    sandbox.llvm(22, "opt").args("runtime.ll -o libomptarget-amdgpu.bc").succeeds();
    let relink = relink(sandbox, "region.o in_fortran.o -o out.a");
    relink.env("LIBRARY_PATH", sandbox.path("")).succeeds();

    sandbox.llvm(22, "llc").args("-mcpu=gfx90a -filetype=obj runtime.ll -o default.o").succeeds();
    let default = elf::code_object_version(&sandbox.read("default.o"));
    assert_eq!(elf::code_object_version(&images(sandbox, "out.a")[0].1), default);
}
