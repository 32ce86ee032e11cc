//! A program means the same with and without `run`. Its kernels run on the interpreter.

use std::collections::BTreeSet;

use super::*;

const HEADER: &str = r#"
extern "C" int hipMallocManaged(void **, size_t, unsigned), printf(const char *, ...);
struct Shape { __device__ virtual int area() const = 0; };
extern __device__ int calls;
__device__ int scale(int), hook(int), measure(const Shape &);
__device__ const Shape &square();
"#;

const FUNCTIONS: &str = r#"
__device__ int calls = 100;
__attribute__((weak)) __device__ int hook(int x) { return -x; }
__device__ __noinline__ int scale(int x) { return hook(x) * 3 + calls++; }
"#;

const SHAPES: &str = r#"
struct Square : Shape { __device__ int area() const override { return 16 + calls; } };
static __device__ Square the_square;
__device__ const Shape &square() { return the_square; }
__device__ __noinline__ int measure(const Shape &shape) { return 2 * shape.area(); }
"#;

const APPLICATION: &str = r#"
__device__ int hook(int x) { return x + 7; }
struct Circle : Shape { int radius; __device__ int area() const override { return 3 * radius; } };
__global__ void call(int *out) { out[0] = scale(out[0]); }
__global__ void share(int *out) { out[1] = calls += 10; }
__global__ void dispatch(int *out) {
  Circle circle;
  circle.radius = out[2];
  out[2] = measure(circle);
  out[3] = square().area();
}
int main() {
  int *out;
  hipMallocManaged((void **)&out, 4 * sizeof *out, 1);
  out[0] = 5, out[2] = 4;
  call<<<1, 1>>>(out), share<<<1, 1>>>(out), dispatch<<<1, 1>>>(out);
  printf("= %d %d %d %d\n", out[0], out[1], out[2], out[3]);
}
"#;

/// (5 + 7) * 3 + 100, 101 + 10, 2 * 3 * 4, and 16 + 111.
const NUMBERS: &str = "= 136 111 24 127";

fn computes_the_same(clang: u32, driver: &str) -> String {
    let sandbox = Sandbox::new();
    let flags = format!("-fgpu-rdc --offload-arch=gfx1100 {driver}");
    for (object, source) in [("app.o", APPLICATION), ("f.o", FUNCTIONS), ("shapes.o", SHAPES)] {
        sandbox.compile_hip(clang, &flags, object, &format!("{HEADER}{source}"));
    }
    sandbox.run("ar qcs libshapes.a f.o shapes.o");

    // Up to clang 18 the old driver finds device code only in an archive that `-l` names.
    let library = if clang < 19 { "-L. -lshapes" } else { "libshapes.a" };
    let compiler = llvm_prefix(clang).join("bin/clang++");
    let arguments =
        format!("--hip-link -no-hip-rt -O2 {flags} -fuse-ld=gold app.o {library} -o program");
    let numbers = || {
        let printed = sandbox.program().succeeds().text();
        printed.lines().find(|line| line.starts_with('=')).unwrap().to_owned()
    };

    sandbox.command(&compiler).args(&arguments).arg(executor()).succeeds();
    assert_eq!(numbers(), NUMBERS, "clang {clang} alone");
    std::fs::remove_file(sandbox.path("program")).unwrap();
    let said = summary(run(&sandbox, "").arg(&compiler).args(&arguments).arg(executor()));
    assert_eq!(numbers(), NUMBERS, "clang {clang} under run");
    said
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn an_application_of_the_old_driver_computes_the_same() {
    for clang in chosen_clangs(&[15, 16, 19, 20, 22]).into_iter().filter(|&clang| clang < 24) {
        let said = computes_the_same(clang, "--no-offload-new-driver");
        assert!(hits(&said).1 >= 3, "clang {clang}: {said}");
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn an_application_of_the_new_driver_computes_the_same() {
    for clang in chosen_clangs(&[16, 19, 20, 22]) {
        let said = computes_the_same(clang, "--offload-new-driver");
        match clang {
            ..19 => assert_mentions(&said, &["lacks --override-image"]),
            _ => assert!(hits(&said).1 >= 3, "clang {clang}: {said}"),
        }
    }
}

/// lld decides which members are linked, and in which order. That decides between weak definitions.
#[test]
#[ignore = "needs scripts/install-tools"]
fn archive_members_are_taken_as_lld_takes_them() {
    const MEMBERS: usize = 5;
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..6 {
        let sandbox = Sandbox::new();
        for index in 0..=MEMBERS {
            let mut callees = BTreeSet::from([(); 2].map(|()| random.usize(..MEMBERS)));
            callees.remove(&index);
            let declarations =
                String::from_iter(callees.iter().map(|it| format!("declare void @f{it}()\n")));
            let calls = String::from_iter(callees.iter().map(|it| format!("call void @f{it}()\n")));
            let text = format!(
                "target triple = \"amdgcn-amd-amdhsa\"
                 @winner = weak protected addrspace(1) global i32 {index}, section \"chosen\"
                 {declarations}
                 define void @f{index}() {{ {calls} ret void }}
                 define amdgpu_kernel void @k{index}() {{ ret void }}"
            );
            sandbox.write("in.ll", text);
            sandbox.llvm(19, "opt").args(&format!("in.ll -o {index}.bc")).succeeds();
        }
        sandbox.run("llvm-ar-19 qcs front.a 3.bc 0.bc");
        sandbox.run("llvm-ar-19 qcs back.a 4.bc 1.bc 2.bc");

        let line = "-m elf64_amdgpu -shared -plugin-opt=mcpu=gfx908 front.a 5.bc back.a -o";
        sandbox.llvm(19, "ld.lld").args(line).arg("theirs").succeeds();
        sandbox.fatsaw("run --install linkers").succeeds();
        let stand_in = run(&sandbox, "linkers/ld.lld").args(line).arg("ours");
        assert_mentions(
            &summary(stand_in.env("COMPILER_PATH", llvm_prefix(19).join("bin"))),
            &["1 device link made"],
        );

        let images = ["theirs", "ours"].map(|name| sandbox.read(name));
        let [theirs, ours] = images.each_ref().map(|image| {
            let mut kernels = elf::dynamic_symbols(image, true);
            kernels.retain(|name| name.ends_with(".kd"));
            (kernels, elf::section(image, "chosen"))
        });
        assert_eq!(ours, theirs);
    }
}
