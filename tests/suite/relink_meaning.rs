//! A relinked library means what its objects meant, or fatsaw says so.

use crate::support::*;

/// What packagers do to an archive. Each leaves `packaged.a`.
const PACKAGING: [&str; 6] = [
    "strip --strip-unneeded packaged.a",
    "llvm-strip-22 --strip-unneeded packaged.a",
    "strip -g packaged.a",
    "ranlib packaged.a",
    "ld -r -u user_run packaged.a -o merged.o && strip --strip-unneeded merged.o && ar rcs packaged.a merged.o",
    "ld.lld-22 -r --whole-archive packaged.a -o merged.o && ar rcs packaged.a merged.o",
];

/// Links `out.a` after each packaging step, with every linker, and has `check` judge the run.
fn after_packaging(sandbox: &Sandbox, check: impl Fn(&Recording)) {
    for (step, linker) in PACKAGING.iter().zip(HOST_LINKERS.iter().cycle()) {
        sandbox.run("cp out.a packaged.a");
        let step = step.replace("ar rcs", "rm packaged.a && ar rcs");
        sandbox.shell(&step).succeeds();
        check(&sandbox.link_and_record("user", &format!("{linker} -Wl,--gc-sections packaged.a")));
    }
}

const USER: &str = "extern __managed__ int steps;
    __global__ void user_kernel(int *data) { *data = steps; }
    extern \"C\" void user_run() { user_kernel<<<1, 1>>>(nullptr); }";

#[test]
#[ignore = "needs scripts/install-tools"]
fn hip_kernels_and_variables_still_register_after_packaging() {
    for driver in ["--no-offload-new-driver", "--offload-new-driver"] {
        let sandbox = Sandbox::new();
        let flags = format!("-g -fgpu-rdc {driver} {ONE_TARGET}");
        sandbox.compile_hip(22, &flags, "user.o", USER);
        sandbox.compile_hip(22, &flags, "steps.o", "__managed__ int steps = 3;");
        sandbox.fatsaw("relink user.o steps.o -o out.a").succeeds();
        after_packaging(&sandbox, |recording| {
            assert_eq!(recording.names("launch"), ["_Z11user_kernelPi"]);
            assert!(recording.names("managed").contains(&"steps"));
        });
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn nvccs_kernels_still_register_after_packaging() {
    let sandbox = Sandbox::new();
    sandbox.write("steps.cu", "__device__ int steps = 3;");
    sandbox.write("user.cu", USER.replace("__managed__", "__device__"));
    sandbox.cuda("nvcc").args("-dc -arch=sm_80 -Xcompiler -fPIC user.cu steps.cu").succeeds();
    sandbox.fatsaw("relink user.o steps.o -o out.a --cuda").arg(installed("cuda")).succeeds();
    after_packaging(&sandbox, |recording| {
        assert_eq!(recording.names("launch"), ["_Z11user_kernelPi"])
    });
}

/// `out.a` from `library`, and what `relink` and then `explain` say with `application` beside it.
fn seal(library: &str, application: &str) -> (String, Vec<String>) {
    let sandbox = Sandbox::new();
    sandbox.compile_rdc(22, "library.o", &format!("{library} LAUNCHER(library)"));
    sandbox.compile_rdc(
        22,
        "app.o",
        &format!("{application} extern \"C\" void library_run(); int main() {{ library_run(); }}"),
    );
    let said = sandbox.fatsaw("relink -q library.o -o out.a").succeeds().stderr;
    assert_eq!(
        sandbox.fatsaw("relink -q --no-seal-warnings library.o -o out.a").succeeds().stderr,
        ""
    );
    sandbox.run("strip --strip-unneeded out.a");

    let line = format!("clang++ --hip-link -fgpu-rdc {ONE_TARGET} app.o out.a");
    let report = sandbox.fatsaw("explain --json").args(&line).succeeds().stdout;
    let report: serde_json::Value = serde_json::from_slice(&report).unwrap();
    (said, rows(&report["findings"], &["code", "severity", "symbols"]))
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_weak_function_that_an_application_overrides_is_named() {
    let kernel = "__global__ void library_kernel(int *data) { *data = hook(); }";
    let library = format!("__attribute__((weak)) __device__ int hook() {{ return 1; }} {kernel}");
    let (said, findings) = seal(&library, "__device__ int hook() { return 2; }");
    assert_mentions(&said, &["warning", "override", "hook()"]);
    assert_eq!(findings, [r#"sealed-override warning ["_Z4hookv"]"#]);
    assert_eq!(seal(&library, "__device__ int other() { return 2; }").1, [""; 0]);

    let inline = "inline __device__ __noinline__ int hook() { return LANE; }";
    assert_eq!(seal(&format!("{inline} {kernel}"), inline), (String::new(), Vec::new()));
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn an_object_with_virtual_functions_that_an_application_passes_in_is_named() {
    let shape = "struct Shape { __device__ virtual int area() const = 0; };";
    let library = format!(
        "{shape} __global__ void library_kernel(int *data) {{ *data = ((Shape *)data)->area(); }}"
    );
    let application = format!(
        "{shape} struct Square : Shape {{ __device__ int area() const override {{ return 4; }} }};
         __device__ inline void *operator new(size_t, void *place) {{ return place; }}
         __global__ void make(int *data) {{ new (data) Square; }}"
    );
    let (said, findings) = seal(&library, &application);
    assert_mentions(&said, &["warning", "virtual functions", "library_kernel(int*)"]);
    let symbols = r#"["_Z14library_kernelPi","_ZNK6Square4areaEv"]"#;
    assert_eq!(findings, [format!("sealed-indirect-call warning {symbols}")]);
    assert_eq!(seal(&library, "__global__ void plain() {}").1, [""; 0]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn host_code_that_needs_whole_program_optimisation_is_refused() {
    let kernel = "__global__ void kernel(int *data) { *data = 1; }";
    let class = "struct S { virtual int f(); }; int S::f() { return 1; }";
    let relink = |options: &str, source: &str| {
        let sandbox = Sandbox::new();
        let flags = format!("-fgpu-rdc {ONE_TARGET} -flto -fvisibility=hidden {options}");
        sandbox.compile_hip(22, &flags, "in.o", &format!("{kernel} {source}"));
        let finished = sandbox.fatsaw("relink in.o -o out.a").finish();
        (finished.status.unwrap(), finished.stderr.contains("-fwhole-program-vtables"))
    };
    assert_eq!(relink("-fwhole-program-vtables", class), (2, true));
    assert_eq!(relink("-fwhole-program-vtables -ffat-lto-objects", class), (2, true));
    assert_eq!(relink("-fwhole-program-vtables", ""), (0, false));
    assert_eq!(relink("", class), (0, true));
    assert_eq!(relink("-Xarch_host -fsanitize=cfi-icall -fno-sanitize-ignorelist", "").0, 2);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn one_member_with_an_lto_copy_does_not_stand_in_for_a_merged_object() {
    let sandbox = Sandbox::with_corpus(22, "libalpha.a");
    sandbox.write("plain.c", "void plain_run(void) {}");
    for (compiler, linker) in [("gcc", "g++"), ("clang-22", "clang++-22")] {
        sandbox.run(&format!("{compiler} -O2 -flto -ffat-lto-objects -c plain.c"));
        sandbox.fatsaw("relink libalpha.a plain.o -o out.o").succeeds();
        let with_lld = if compiler == "gcc" { "" } else { "-fuse-ld=lld" };
        let driver = sandbox.command(linker).args("-flto -ffat-lto-objects").args(with_lld);
        sandbox.link_program_with(driver, "alpha plain", "out.o");
        assert!(!sandbox.record().names("launch").is_empty());
    }

    sandbox.run("gcc -O2 -flto -c plain.c");
    sandbox
        .fatsaw("relink libalpha.a plain.o -o slim.o")
        .refuses(&["plain.o", "-ffat-lto-objects"]);
    sandbox.fatsaw("relink libalpha.a plain.o -o out.a").succeeds();
    assert!(!sandbox.link_and_record("alpha plain", "out.a").names("launch").is_empty());
}
