//! What a loader needs of an image: its tables, and variables of the registered size.

use super::*;

const STRIPPED: &str = "stripped-code-object";
const KERNEL: &str = "extern \"C\" { __device__ int table[4]; \
    __global__ void kernel(int *data) { *data = table[1]; } }";

/// Fails unless comgr, as HIP uses it, finds the metadata and the kernel's descriptor.
const READ_WITH_COMGR: &str = r#"
#include <amd_comgr.h>
#include <stdio.h>
int main(int count, char **arguments) {
  static char bytes[1 << 16];
  size_t size = fread(bytes, 1, sizeof bytes, fopen(arguments[1], "rb"));
  amd_comgr_data_t data;
  amd_comgr_metadata_node_t root, kernels;
  amd_comgr_symbol_t symbol;
  return amd_comgr_create_data(AMD_COMGR_DATA_KIND_EXECUTABLE, &data) ||
         amd_comgr_set_data(data, size, bytes) || amd_comgr_get_data_metadata(data, &root) ||
         amd_comgr_metadata_lookup(root, "amdhsa.kernels", &kernels) ||
         amd_comgr_symbol_lookup(data, "kernel.kd", &symbol);
}"#;

fn with_code_object() -> Sandbox {
    let sandbox = Sandbox::new();
    let flags = "--offload-arch=gfx90a --offload-device-only --no-gpu-bundle-output";
    sandbox.compile_hip(22, flags, "whole", KERNEL);
    sandbox
}

#[track_caller]
fn strip(sandbox: &Sandbox, options: &str) {
    sandbox.llvm(22, "llvm-objcopy").args(options).args("whole stripped").succeeds();
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_code_object_that_comgr_cannot_read_is_reported() {
    let sandbox = with_code_object();
    sandbox.write("read.c", READ_WITH_COMGR);
    sandbox.run("cc read.c -lamd_comgr -o read");
    sandbox.command(sandbox.path("read")).arg("whole").succeeds();

    for (options, loss) in [
        ("-R .note", "the metadata note"),
        ("-R .dynsym --allow-broken-links", ".dynsym"),
        ("--strip-sections", "the section table"),
        ("--only-keep-debug", "the code"),
    ] {
        strip(&sandbox, options);
        let status = sandbox.command(sandbox.path("read")).arg("stripped").finish().status;
        assert_ne!(status, Some(0), "{options}");
        sandbox.verify("stripped").finds(&[STRIPPED]).says(&["gfx90a", loss]);
    }
}

/// ROCr reads `.symtab` only for a device, so the expected results are those seen with ROCm 7.2.4.
#[test]
#[ignore = "needs scripts/install-tools"]
fn a_code_object_needs_its_static_symbols_but_no_local_ones() {
    let sandbox = with_code_object();
    for (options, code, loss) in [
        ("--strip-all", STRIPPED, ".symtab and .strtab"),
        ("--strip-all --keep-section .strtab", STRIPPED, ".symtab"),
        ("-N kernel.kd", STRIPPED, "the kernel descriptor of kernel"),
        ("-N table", "stripped-code-object?", "entry of table"),
    ] {
        strip(&sandbox, options);
        sandbox.verify("stripped").finds(&[code]).says(&[loss]);
    }
    for options in ["--strip-debug", "--discard-all", "-N kernel", "-R .comment"] {
        strip(&sandbox, options);
        sandbox.verify("stripped").passes_every_check();
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_stripped_code_object_is_found_in_a_compressed_bundle() {
    let sandbox = with_code_object();
    strip(&sandbox, "--strip-unneeded");
    sandbox
        .llvm(22, "clang-offload-bundler")
        .args("--type=o --compress --input=/dev/null --input=stripped --output=bundle")
        .arg("--targets=host-x86_64-unknown-linux-gnu,hipv4-amdgcn-amd-amdhsa--gfx90a")
        .succeeds();
    sandbox.verify("bundle").finds(&[STRIPPED]).says(&[".strtab"]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_code_object_of_an_unknown_layout_does_not_pass() {
    const ABI_VERSION_OFFSET: usize = 8;
    let sandbox = with_code_object();
    let mut bytes = sandbox.read("whole");
    bytes[ABI_VERSION_OFFSET] = 0;
    sandbox.write("old", bytes);
    assert!(sandbox.verify("old").checks("skipped").contains(&STRIPPED));
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn any_stripping_ruins_a_cubin() {
    let sandbox = Sandbox::new();
    sandbox.write("kernel.cu", KERNEL);
    sandbox.cuda("nvcc").args("-ccbin g++ -arch=sm_80 -cubin kernel.cu -o whole").succeeds();
    sandbox.cuda("cuobjdump").args("-res-usage whole").succeeds();
    sandbox.verify("whole").passes_every_check();

    for (options, loss) in [("--strip-all", ".symtab"), ("--strip-debug", "numbering")] {
        strip(&sandbox, options);
        let status = sandbox.cuda("cuobjdump").args("-res-usage stripped").finish().status;
        assert_ne!(status, Some(0), "{options}");
        sandbox.verify("stripped").finds(&[STRIPPED]).says(&["sm_80", loss]);
    }
}

/// `table` has 16 bytes on the host. The other variables have one size on both sides.
fn variables(device_length: u32) -> String {
    format!(
        "#if defined(__HIP_DEVICE_COMPILE__) || defined(__CUDA_ARCH__)
         __device__ int table[{device_length}];
         #else
         __device__ int table[4];
         #endif
         namespace inner {{ __constant__ double factor = 2; }}
         __managed__ int shared[5];
         __global__ void sized_kernel(int *data) {{ *data = table[1] * inner::factor + *shared; }}
         extern \"C\" void sized_run() {{ sized_kernel<<<1, 1>>>(nullptr); }}"
    )
}

#[track_caller]
fn assert_table_is_reported(report: Report) {
    assert_eq!(report.checks("skipped"), NOTHING);
    report.finds(&["variable-size?"]).says(&["table has 16 bytes on the host, but 8 for"]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_hip_variable_has_another_size_on_the_device() {
    let sandbox = Sandbox::new();
    for (version, flags) in [(15, "-O0"), (22, "-Oz"), (22, "-fno-plt"), (22, "-O2")] {
        let flags = format!("{flags} {ONE_TARGET}");
        sandbox.compile_hip(version, &flags, "sound.o", &variables(4));
        sandbox.link_and_record("sized", "sound.o");
        sandbox.verify("program").passes_every_check();

        sandbox.compile_hip(version, &flags, "sized.o", &variables(2));
        sandbox.link_program("sized", "sized.o");
        assert_mentions(&sandbox.program().exits(FAULT).stderr, &["table has another size"]);
        assert_table_is_reported(sandbox.verify("sized.o"));
        assert_table_is_reported(sandbox.verify("program"));
    }
    for linker in HOST_LINKERS {
        sandbox.link_program("sized", &format!("{linker} -no-pie sized.o"));
        assert_table_is_reported(sandbox.verify("program"));
    }

    sandbox.run("strip program");
    assert!(sandbox.verify("program").finds(&[]).checks("skipped").contains(&"variable-size"));
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn the_size_is_compared_before_and_after_a_relink() {
    let sandbox = Sandbox::new();
    for flags in ["-fgpu-rdc --offload-arch=gfx90a", NEW_DRIVER] {
        sandbox.compile_hip(22, flags, "sized.o", &variables(2));
        sandbox.fatsaw("relink sized.o -o linked.o").succeeds();
        sandbox.link_program("sized", "linked.o");
        assert_mentions(&sandbox.program().exits(FAULT).stderr, &["table has another size"]);
        for file in ["sized.o", "linked.o", "program"] {
            assert_table_is_reported(sandbox.verify(file));
        }
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn on_other_hosts_the_shadow_tells_the_size_unless_a_sanitizer_pads_it() {
    let sandbox = Sandbox::new();
    let flags = format!("--target=aarch64-linux-gnu {ONE_TARGET}");
    sandbox.compile_hip(22, &flags, "sized.o", &variables(2));
    assert_table_is_reported(sandbox.verify("sized.o"));

    let flags = format!("{flags} -Xarch_host -fsanitize=address");
    sandbox.compile_hip(22, &flags, "padded.o", &variables(4));
    assert!(sandbox.verify("padded.o").finds(&[]).checks("skipped").contains(&"variable-size"));
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_cuda_variable_has_another_size_in_the_cubin_and_in_the_ptx() {
    let sandbox = Sandbox::new();
    sandbox
        .write("sized.cu", variables(2).replace("defined(__CUDA_ARCH__)", "__CUDA_ARCH__ == 750"));
    let targets = "-gencode arch=compute_75,code=sm_75 -gencode arch=compute_80,code=sm_80";
    sandbox.cuda("nvcc").args("-ccbin g++ -Xcompiler -O2 -c sized.cu").args(targets).succeeds();
    sandbox.link_program("sized", "sized.o");
    assert_mentions(&sandbox.program().exits(FAULT).stderr, &["table has another size"]);
    assert_table_is_reported(sandbox.verify("sized.o"));
    assert_table_is_reported(sandbox.verify("program").says(&["sm_75"]));

    let targets = targets.replace("code=sm_75", "code=compute_75");
    sandbox.cuda("nvcc").args("-ccbin g++ -c sized.cu").args(&targets).succeeds();
    assert_table_is_reported(sandbox.verify("sized.o").says(&["sm_75"]));

    // Here nvcc registers the device's size, which the host's own variable does not have.
    sandbox.write("sized.cu", variables(2));
    sandbox
        .cuda("nvcc")
        .args("-ccbin g++ -gencode arch=compute_80,code=sm_80 -c sized.cu")
        .succeeds();
    assert_table_is_reported(sandbox.verify("sized.o"));
}

/// The program fails if a copy to `table` overwrites a neighbour.
const OPENMP_UPDATE: &str = "
#pragma omp begin declare target
int before = 3, table[LENGTH] = {1}, after = 4;
#pragma omp end declare target
int main() {
  int seen = 0;
#pragma omp target update to(table)
#pragma omp target map(from : seen)
  seen = before + table[1] + after;
  return seen != 7;
}";

#[test]
#[ignore = "needs scripts/install-tools"]
fn an_openmp_variable_has_another_size_on_the_device() {
    let sandbox = Sandbox::new();
    let libraries = llvm_prefix(22).join("lib");
    let compiler = clang(22, &format!("-fPIC {OPENMP} -L {}", libraries.display()));
    sandbox.write("sized.cpp", OPENMP_UPDATE);
    let lengths = "-Xarch_host -DLENGTH=4 -Xarch_device -DLENGTH";

    sandbox.run(&format!("{compiler} {lengths}=4 sized.cpp -o program"));
    sandbox.program().env("LD_LIBRARY_PATH", &libraries).succeeds();
    sandbox.verify("program").passes_every_check();

    sandbox.run(&format!("{compiler} {lengths}=2 sized.cpp -o program"));
    sandbox.program().env("LD_LIBRARY_PATH", &libraries).exits(1);
    assert_table_is_reported(sandbox.verify("program"));

    let for_gpu = "-fopenmp --offload-arch=gfx90a -nogpulib -nogpuinc";
    sandbox.run(&clang(22, &format!("{for_gpu} {lengths}=2 -c sized.cpp")));
    sandbox.verify("sized.o").finds(&["variable-size"]).says(&["table", "refuses"]);
}
