//! Device links that are empty or stale, that lack a runtime, or whose objects do not go together.

use std::sync::LazyLock;

use super::*;
use crate::support::bytes::contains;

const SOURCE: &str = r#"
    __device__ int start = START;
    template <class T> __global__ void fill(T *data) { *data = FILL; }
    __global__ void scale(double *data) { *data = *data * FACTOR + start; }
    #ifdef ADDED
    __global__ void added(int *data) { *data = 3; }
    #endif
    extern "C" void alpha_run() {
        fill<int><<<1, 1>>>(nullptr);
        scale<<<1, 1>>>(nullptr);
    #ifdef ADDED
        added<<<1, 1>>>(nullptr);
    #endif
    }"#;
const FIRST_BUILD: &str = "-DSTART=0x5a01 -DFILL=0x5a02 -DFACTOR=1.3";
const COMPILE: &str = "-dc -Xcompiler -fPIC -Xfatbin -compress=false";

/// `alpha.o` has the source above, `parent.o` launches a kernel from a kernel, and `link.o` is the
/// device link of `alpha.o`. All are for sm_80.
fn with_objects() -> Sandbox {
    const FILES: [&str; 3] = ["alpha.o", "parent.o", "link.o"];
    static BUILT: LazyLock<[Vec<u8>; 3]> = LazyLock::new(|| {
        let sandbox = Sandbox::new();
        sandbox.write("alpha.cu", SOURCE);
        sandbox.write(
            "parent.cu",
            "__global__ void child() {} __global__ void parent() { child<<<1, 1>>>(); }
             extern \"C\" void parent_run() { parent<<<1, 1>>>(); }",
        );
        sandbox.nvcc(&format!("{COMPILE} -arch=sm_80 {FIRST_BUILD} alpha.cu parent.cu"));
        sandbox.nvcc("-dlink -Xcompiler -fPIC -arch=sm_80 alpha.o -o link.o");
        FILES.map(|name| sandbox.read(name))
    });
    let sandbox = Sandbox::new();
    for (name, bytes) in FILES.iter().zip(&*BUILT) {
        sandbox.write(name, bytes);
    }
    sandbox
}

impl Sandbox {
    /// Keeps the error output in the file `log`.
    #[track_caller]
    fn nvcc(&self, arguments: &str) {
        self.write("log", self.cuda("nvcc").args(arguments).succeeds().stderr);
    }

    #[track_caller]
    fn explain_nvcc_failure(&self, arguments: &str, error: &str) -> Report {
        self.explain_failure_of(self.cuda("nvcc"), &format!("nvcc {arguments}"), error)
    }

    fn replace_bytes(&self, file: &str, old: &[u8], new: &[u8]) {
        let mut bytes = self.read(file);
        let places = Vec::from_iter(memchr::memmem::find_iter(&bytes, old));
        assert!(!places.is_empty());
        for at in places {
            bytes[at..][..new.len()].copy_from_slice(new);
        }
        self.write(file, bytes);
    }
}

impl Report {
    #[track_caller]
    fn does_not_pass(&self, code: &str) {
        assert!(self.checks("skipped").contains(&code), "{code} is not skipped");
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_device_link_for_the_default_architecture_is_empty() {
    let sandbox = with_objects();
    sandbox.nvcc("-dlink -Xcompiler -fPIC alpha.o -o empty.o");
    assert_mentions(&String::from_utf8_lossy(&sandbox.read("log")), &["not found in 'alpha.o'"]);
    sandbox.run("c++ -shared alpha.o empty.o -o libempty.so");
    sandbox.run("strip libempty.so -o libstripped.so");
    let listing = sandbox.cuda("cuobjdump").args("-symbols empty.o").succeeds().text();
    assert!(!listing.contains("scale"));

    for log in ["", "--log log"] {
        let report = sandbox.explain(&format!("{log} nvcc -dlink alpha.o -o empty.o"));
        report.finds(&["empty-device-link"]).says(&["alpha.o", "sm_80"]);
    }
    for inputs in ["alpha.o empty.o", "libempty.so", "libstripped.so --require-target sm_80"] {
        sandbox.verify(inputs).finds(&["empty-device-link"]).says(&["scale(double*)", "sm_80"]);
    }
    sandbox.verify("empty.o").does_not_pass("empty-device-link");
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn sound_device_links_raise_no_alarm() {
    let sandbox = with_objects();
    // nvlink takes the cubin for sm_86, and compiles the PTX for sm_90.
    sandbox.nvcc("-dlink -Xcompiler -fPIC -arch=sm_86 alpha.o parent.o -o near.o");
    sandbox.nvcc("-dlink -Xcompiler -fPIC -arch=sm_90 alpha.o -o far.o");
    let runtime = cuda_toolkit().join("lib/libcudadevrt.a");
    sandbox
        .command("c++")
        .args("-shared alpha.o parent.o near.o -o lib.so")
        .arg(runtime)
        .succeeds();
    sandbox.run("strip lib.so -o libstripped.so");
    sandbox.run("ar qcs libalpha.a link.o alpha.o");

    for inputs in ["alpha.o link.o", "libalpha.a", "alpha.o parent.o near.o", "libstripped.so"] {
        let report = sandbox.verify(inputs).finds(&[]);
        for code in ["empty-device-link", "stale-device-link"] {
            assert!(report.checks("passed").contains(&code), "{code} for {inputs}");
        }
    }
    sandbox.explain("nvcc -dlink -arch=sm_80 alpha.o parent.o").passes_every_check();
    sandbox.verify("alpha.o far.o").finds(&[]).does_not_pass("stale-device-link");
    sandbox.verify("link.o").finds(&[]).does_not_pass("stale-device-link");
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_device_link_with_old_code_is_stale() {
    let sandbox = with_objects();
    sandbox.write("alpha.cu", SOURCE);
    sandbox.nvcc(&format!("{COMPILE} -arch=sm_80 {FIRST_BUILD} alpha.cu"));
    sandbox.nvcc("-dlink -Xcompiler -fPIC -arch=sm_80 alpha.o -o link.o");
    sandbox.nvcc(&format!("{COMPILE} -arch=sm_80 -DSTART=7 -DFILL=0x5a03 -DFACTOR=1.7 alpha.cu"));

    // The link works, and the runtime gets the old code.
    sandbox.link_program("alpha", "alpha.o link.o");
    let recording = sandbox.record();
    let [has_old, has_new] =
        [0x5a02_u32, 0x5a03].map(|fill| contains(recording.launched_code(0), &fill.to_le_bytes()));
    assert!(has_old && !has_new);
    sandbox.run("strip program -o stripped");
    for inputs in ["alpha.o link.o", "program", "stripped"] {
        let report = sandbox.verify(inputs).finds(&["stale-device-link"]);
        report.says(&["fill<int>", "scale(double*)", "start", "sm_80"]);
    }

    sandbox.nvcc(&format!("{COMPILE} -arch=sm_80 {FIRST_BUILD} -DADDED alpha.cu"));
    let link = Link::new(&sandbox, "c++", "alpha", "alpha.o link.o");
    link.succeeds_but_the_program_fails(&["added"]);
    link.explain().finds(&["stale-device-link"]).says(&["lacks added(int*)"]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_device_link_of_other_objects_is_stale() {
    let sandbox = with_objects();
    let link =
        |inputs: &str, error| sandbox.explain_failure(&format!("c++ main.o {inputs}"), error);
    sandbox.compile_host("cc", "main.c", "int main() {}");
    let recorder = recorder().display();

    let report = link(&format!("link.o {recorder}"), "undefined reference to `__fatbinwrap_");
    report.finds(&["stale-device-link"]).says(&["link.o", "not in this link"]);

    sandbox.run("ar qcs libalpha.a alpha.o parent.o link.o");
    sandbox.verify("libalpha.a").finds(&["stale-device-link?"]).says(&["parent.o", "link.o"]);

    // A module id ends in the name of the first definition.
    sandbox.replace_bytes("alpha.o", b"_alpha_cu_start", b"_alpha_cu_first");
    let report = link(&format!("alpha.o link.o {recorder}"), "`__cudaRegisterLinkedBinary_");
    report.finds(&["stale-device-link"]).says(&["another compilation", "alpha.o"]);
    sandbox.verify("alpha.o link.o").finds(&["stale-device-link?"]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn dynamic_parallelism_needs_cudadevrt() {
    let sandbox = with_objects();
    let line = "-dlink -arch=sm_80 -cudadevrt none parent.o";
    let with_log = sandbox.explain_nvcc_failure(line, "Undefined reference to '__cudaCDP");
    for report in [with_log, sandbox.explain(&format!("nvcc {line}")), sandbox.explain("--log log")]
    {
        report.finds(&["missing-device-runtime"]).says(&["parent.o", "__cudaCDP"]);
    }
    sandbox.explain(&format!("nvcc {line} -lcudadevrt")).finds(&[]);

    sandbox.nvcc("-dlink -arch=sm_80 parent.o -o link.o");
    sandbox.compile_main("parent");
    let line = format!("c++ main.o parent.o link.o {}", recorder().display());
    let with_log = sandbox.explain_failure(&line, "_cuda_device_runtime_");
    for report in [with_log, sandbox.explain(&line)] {
        report.finds(&["missing-device-runtime"]).says(&["link.o", "libcudadevrt.a"]);
    }
    sandbox.explain(&format!("{line} -lcudadevrt")).finds(&[]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn hip_code_needs_amds_device_libraries() {
    let sandbox = Sandbox::new();
    let source = "extern \"C\" __device__ float __ocml_sin_f32(float);
                  __global__ void wave(float *data) { *data = __ocml_sin_f32(*data); }";
    sandbox.compile_rdc(22, "wave.o", source);
    let line = format!("clang++ -shared -no-hip-rt --hip-link -fgpu-rdc {ONE_TARGET} wave.o");
    let report = sandbox.explain_failure_of(sandbox.llvm(22, "clang++"), &line, "__ocml_sin_f32");
    report.finds(&["missing-device-runtime"]).says(&["wave.o", "__ocml_sin_f32"]);
    sandbox.explain("--log log").finds(&["missing-device-runtime"]);
    sandbox.explain(&line).finds(&["missing-device-runtime?"]);

    let library = "extern \"C\" __device__ float __ocml_sin_f32(float x) { return x; }";
    sandbox.compile_rdc(22, "sine.o", library);
    sandbox.explain(&format!("{line} sine.o")).passes_every_check();
    sandbox.replace_bytes("wave.o", b"BC\xc0\xde", b"BC\xc0\xde\xff\xff\xff\xff");
    sandbox.explain(&line).does_not_pass("missing-device-runtime");
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn openmp_needs_its_device_runtime() {
    let sandbox = Sandbox::new();
    let source = "int f() { int x = 0;\n#pragma omp target map(from : x)\n x = 1; return x; }";
    sandbox.write("region.c", source);
    let flags = "-fopenmp --offload-arch=gfx90a -fPIC -O2";
    sandbox.llvm(22, "clang").args(flags).args("-nogpulib -nogpuinc -c region.c").succeeds();

    let line = format!("clang {flags} -nogpulib -shared region.o");
    let report = sandbox.explain_failure_of(sandbox.llvm(22, "clang"), &line, "__kmpc_target_init");
    report.finds(&["missing-device-runtime"]).says(&["region.o", "OpenMP", "__kmpc_"]);
    sandbox.explain(&line).finds(&["missing-device-runtime?"]);
    sandbox.explain(&line.replace("-nogpulib", "")).finds(&[]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn an_object_from_a_newer_toolkit_is_named() {
    let sandbox = with_objects();
    // Up to CUDA 12, a cubin's `e_version` is its toolkit's version.
    let [type_and_machine, toolkit_12_9] = [[1, 0, 190, 0], [129, 0, 0, 0]];
    let newer = [type_and_machine, [131, 0, 0, 0]].concat();
    sandbox.replace_bytes("alpha.o", &[type_and_machine, toolkit_12_9].concat(), &newer);
    let line = "-dlink -arch=sm_80 alpha.o parent.o";
    let report = sandbox.explain_nvcc_failure(line, "newer than toolkit");
    assert_mentions(&report.0["findings"].to_string(), &["CUDA 13.1: alpha.o", "12.9: parent.o"]);
    report.finds(&["incompatible-device-code"]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn lto_code_and_specific_ptx_need_their_own_links() {
    let sandbox = Sandbox::new();
    sandbox.write("k.cu", "__global__ void k(int *data) { *data = 1; }");
    sandbox.nvcc("-dc -gencode arch=compute_80,code=lto_80 k.cu -o lto.o");
    let line = "-dlink -arch=sm_80 lto.o";
    let with_log = sandbox.explain_nvcc_failure(line, "use -dlto");
    for report in [with_log, sandbox.explain(&format!("nvcc {line}"))] {
        report.finds(&["incompatible-device-code"]).says(&["lto.o", "-dlto"]);
    }
    let report = sandbox.explain(&format!("nvcc -dlto {line}")).finds(&[]);
    report.does_not_pass("incompatible-device-code");

    sandbox.nvcc("-dc -gencode arch=compute_90a,code=compute_90a k.cu -o hopper.o");
    let report = sandbox.explain_nvcc_failure("-dlink -arch=sm_100 hopper.o", "future arch");
    report.finds(&["incompatible-device-code"]).says(&["hopper.o", "sm_90a", "sm_100"]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn two_objects_disagree_about_a_symbol() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "user.cu",
        "extern \"C\" __device__ int f(int); extern \"C\" __device__ int same(int);
         extern __constant__ int table; extern __managed__ int shared;
         __global__ void k(int *data) { *data = f(table) + same(shared); }",
    );
    sandbox.write(
        "owner.cu",
        "extern \"C\" __device__ int f(double x, int y) { return x + y; }
         extern \"C\" __device__ int same(int x) { return x; }
         __device__ int table, shared;",
    );
    sandbox.nvcc("-dc -arch=sm_80 user.cu owner.cu");
    // nvlink takes this member although no host code needs it.
    sandbox.run("ar qcs libowner.a owner.o");
    let line = "-dlink -arch=sm_80 user.o libowner.a";
    let with_log = sandbox.explain_nvcc_failure(line, "Prototype doesn't match for 'f'");
    for report in [with_log, sandbox.explain(&format!("nvcc {line}"))] {
        let findings = report.0["findings"].to_string();
        assert_mentions(&findings, &["as a __constant__ variable", "as a __managed__ variable"]);
        report.finds(&["incompatible-device-code"; 3]).says(&["(owner.o) defines f", "user.o"]);
    }
}

/// Both readers of cubins see each damaged copy.
#[test]
#[ignore = "needs scripts/install-tools"]
fn damage_in_a_cubin_causes_no_crash() {
    let sandbox = with_objects();
    let sound = sandbox.read("alpha.o");
    let start = memchr::memmem::find_iter(&sound, b"\x7fELF").nth(1).unwrap();
    let mut random = fastrand::Rng::with_seed(14);
    for _ in 0..12 {
        let mut damaged = sound.clone();
        for _ in 0..40 {
            damaged[start + random.usize(..5000)] = random.u8(..);
        }
        sandbox.write("alpha.o", damaged);
        for command in ["verify alpha.o link.o", "explain nvcc -dlink -arch=sm_80 alpha.o"] {
            assert!(matches!(sandbox.fatsaw(command).finish().status, Some(0..=2)));
        }
    }
}
