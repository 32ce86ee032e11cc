//! A library written against the real HIP headers and device libraries.

use crate::support::*;

const DEVICE_LIBRARIES: &str = "/usr/lib/x86_64-linux-gnu/amdgcn/bitcode";

const SOLVER: &str = r#"
#include <hip/hip_runtime.h>
__constant__ float weights[4] = {1, 2, 3, 4};
__managed__ int steps;

__device__ float wave(float x);

__global__ void solve(float *data) {
  __shared__ float tile[64];
  tile[threadIdx.x] = wave(data[threadIdx.x]) * weights[threadIdx.x % 4];
  __syncthreads();
  data[threadIdx.x] = tile[63 - threadIdx.x];
  printf("step %d\n", atomicAdd(&steps, 1));
}
extern "C" void solver_run() { solve<<<1, 64>>>(nullptr); }
"#;

const WAVE: &str = r#"
#include <hip/hip_runtime.h>
__device__ float wave(float x) { return sinf(x) + powf(x, 1.5f); }

__global__ void sample(double *data) {
  assert(data != nullptr);
  printf("%f\n", exp(data[blockIdx.x]));
}
extern "C" void wave_run() { hipLaunchKernelGGL(sample, 1, 1, 0, 0, nullptr); }
"#;

/// Shares only what the headers bring with the others.
const APART: &str = r#"
#include <hip/hip_runtime.h>
__global__ void apart(float *data) {
  assert(data != nullptr);
  printf("%f\n", sinf(*data));
}
extern "C" void apart_run() { apart<<<1, 1>>>(nullptr); }
"#;

/// What each clang needs to accept Debian's ROCm 5.2.
fn compatibility_flags(clang: u32) -> String {
    match clang {
        15 => "--hip-version=5.2.0".to_owned(),
        22 => {
            let libraries = "hip ocml ockl oclc_daz_opt_off oclc_unsafe_math_off oclc_finite_only_off \
                oclc_correctly_rounded_sqrt_on oclc_wavefrontsize64_on oclc_isa_version_90a oclc_abi_version_500";
            let list: String =
                libraries.split(' ').map(|name| format!(" --hip-device-lib={name}.bc")).collect();
            format!("-mcode-object-version=5 -D__AMDGCN_WAVEFRONT_SIZE=64{list}")
        }
        _ => String::new(),
    }
}

fn relinks_and_links_to_the_real_runtime(clang: u32) {
    let sandbox = Sandbox::new();
    sandbox.write("solver.hip", SOLVER);
    sandbox.write("wave.hip", WAVE);
    sandbox.write("apart.hip", APART);
    sandbox
        .llvm(clang, "clang++")
        .args(&format!("-O2 -fPIC -fgpu-rdc {ONE_TARGET} --rocm-path=/usr --rocm-device-lib-path={DEVICE_LIBRARIES}"))
        .args(&compatibility_flags(clang))
        .args("-c solver.hip wave.hip apart.hip")
        .succeeds();
    sandbox.run("ar qc libsolver.a solver.o wave.o apart.o");
    let said = sandbox.fatsaw("relink libsolver.a --piece-size 1 -o linked.a").succeeds().stderr;
    assert!(said.contains("pieces compiled") && !said.contains("in one go"), "{said}");

    let recording = sandbox.link_and_record("solver wave apart", "linked.a");
    assert_eq!(recording.names("launch"), ["_Z5solvePf", "_Z6samplePd", "_Z5apartPf"]);
    assert_eq!(recording.names("managed"), ["steps"]);
    assert_eq!(recording.names("variable"), ["weights"]);
    assert_eq!(recording.image_count(), 2, "the headers' own functions must join nothing");

    sandbox.run("c++ main.o linked.a -lamdhip64 -o real");
    assert_mentions(&elf::parse(&sandbox.read("real")).libraries.join(" "), &["libamdhip64"]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn clang_15_library_relinks_and_links_to_the_real_runtime() {
    relinks_and_links_to_the_real_runtime(15);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn clang_22_library_relinks_and_links_to_the_real_runtime() {
    relinks_and_links_to_the_real_runtime(22);
}
