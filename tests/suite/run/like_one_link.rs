//! Pieces know what one link knows, and accept only what it accepts. `--compare` shows it.

use super::*;

/// Three kernels that copy a struct out of a buffer, which they declare as `declaration`.
fn with_buffer(clang: u32, declaration: &str) -> (Sandbox, String) {
    let sandbox = Sandbox::new();
    let types = "struct Cell { long a; int b[2]; }; struct Functor { int table[300]; };";
    sandbox.compile_rdc(clang, "home.o", &format!("{types} __constant__ Cell buffer[400];"));
    let body = "const Functor copy = *(const Functor *)buffer; *data = copy.table[*data];";
    let kernels = String::from_iter(["a", "b", "c"].map(|name| kernel(name, body)));
    let source = format!("{types} extern __constant__ Cell {declaration}; {kernels}");
    sandbox.compile_rdc(clang, "users.o", &source);
    (sandbox, shared("users.o home.o"))
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_declaration_has_the_size_of_its_definition() {
    for (clang, declaration) in [(15, "buffer[]"), (19, "buffer[1]"), (22, "buffer[]")] {
        let (sandbox, link) = with_buffer(clang, declaration);
        sandbox.clang_link(clang, &link).succeeds();
        let by_clang = sandbox.kernel_resources("out.so");
        assert!(hits(&summary(sandbox.clang_link_under_run(clang, "", &link))).1 >= 3);
        assert_eq!(sandbox.kernel_resources("out.so"), by_clang, "clang {clang}");
    }
}

/// The second linker in this test takes the size out of each slice again. So its pieces see what
/// they would if fatsaw did not copy the definition's type.
#[test]
#[ignore = "needs scripts/install-tools"]
fn compare_finds_the_kernels_that_an_unsized_declaration_makes_worse() {
    let (sandbox, link) = with_buffer(19, "buffer[]");
    let compare = || sandbox.clang_link_under_run(19, "--compare", &link);
    assert_mentions(&compare().succeeds().stderr, &["by the linker", "0 of 3 kernels worse"]);

    let tools = llvm_prefix(19).join("bin");
    sandbox.write_script(
        "own/lld",
        &format!(
            "PATH={}:$PATH
             case \"$*\" in *--lto-obj-path*) for word; do shift; case $word in *slice.bc)
               llvm-dis \"$word\" -o - | sed '/^@buffer = external/s/global .400 /global [0 /' > \"$word.ll\"
               llvm-as \"$word.ll\"; word=$word.bc;; esac; set -- \"$@\" \"$word\"; done
             esac
             exec lld \"$@\"",
            tools.display()
        ),
    );
    let said = compare().env("COMPILER_PATH", sandbox.path("own")).succeeds().stderr;
    assert_mentions(&said, &["3 of 3 kernels worse", "scratch 0 -> 12", ": b_kernel(int*)"]);

    let kept = sandbox.read("out.so");
    sandbox.clang_link(19, &link).succeeds();
    assert!(kept == sandbox.read("out.so"), "the linker's own result stays");
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn compare_leaves_the_exit_status_to_the_command() {
    let sandbox = Sandbox::new();
    let source =
        format!("__device__ int absent(); {}{}", kernel("a", "absent();"), kernel("b", ""));
    sandbox.compile_rdc(19, "in.o", &source);
    let said = sandbox.clang_link_under_run(19, "--compare", &shared("in.o")).exits(1).stderr;
    assert_mentions(&said, &["undefined hidden symbol: absent()"]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_call_that_llvm_adds_to_a_function_of_another_piece_means_one_link() {
    let sandbox = Sandbox::new();
    let head = r#"extern "C" __device__ __attribute__((used, noinline, no_sanitize("address")))"#;
    let hog = register_hog(90);
    let mut runtime = format!(
        "{head} long __asan_malloc_impl(long at, long) {{ auto data = (volatile int *)at; {hog} return 0; }}"
    );
    for name in "free_impl poison_region init version_mismatch_check_v8 register_globals \
                 unregister_globals report_load4 report_store4"
        .split(' ')
    {
        runtime += &format!("{head} void __asan_{name}(long, long) {{}}");
    }
    sandbox.compile_rdc(22, "runtime.o", &runtime);
    let body = "__shared__ volatile int tile[64]; tile[*data] = 1; data[1] = tile[2];";
    let flags = "-fgpu-rdc -fsanitize=address -fno-sanitize-address-globals-dead-stripping";
    sandbox.compile_hip(22, &format!("{flags} {ONE_TARGET}"), "a.o", &kernel("a", body));

    let said = sandbox.clang_link_under_run(22, "", &shared("a.o runtime.o")).succeeds().stderr;
    assert_mentions(&said, &["LLVM added a call to __asan_"]);
    assert!(sandbox.kernel_resources("out.so")["_Z8a_kernelPi"].vgprs >= 90);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn modules_whose_flags_conflict_are_refused_however_the_pieces_fall() {
    let sandbox = Sandbox::new();
    for kind in ["buffered", "hostcall"] {
        let flags = format!("-fgpu-rdc {ONE_TARGET} -mprintf-kind={kind}");
        sandbox.compile_hip(22, &flags, &format!("{kind}.o"), &kernel(kind, "*data = 1;"));
    }
    let link = shared("buffered.o hostcall.o");
    for process in [sandbox.clang_link(22, &link), sandbox.clang_link_under_run(22, "", &link)] {
        assert_mentions(&process.exits(1).stderr, &["amdgpu_printf_kind"]);
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn an_archive_member_that_lld_takes_for_a_library_call_keeps_its_kernels() {
    let sandbox = Sandbox::new();
    let fmod = r#"extern "C" __device__ double fmod(double a, double b) { return a - b; }"#;
    sandbox.compile_rdc(16, "lib.o", &format!("{fmod} {}", kernel("lib", "*data = 2;")));
    sandbox.compile_rdc(16, "app.o", &kernel("app", "*data = 1;"));
    sandbox.run("ar qcs libmine.a lib.o");

    let link = format!("{ONE_TARGET} -z noexecstack app.o libmine.a");
    sandbox.link_program_with(sandbox.clang_link_under_run(16, "", ""), "app lib", &link);
    assert_eq!(sandbox.record().names("launch").len(), 2);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_weak_constant_stays_although_no_device_code_uses_it() {
    let sandbox = Sandbox::new();
    let text = "target triple = \"amdgcn-amd-amdhsa\"
        @epsilon = weak_odr protected local_unnamed_addr addrspace(4) constant i32 5
        define amdgpu_kernel void @a() { ret void }
        define amdgpu_kernel void @b() { ret void }";
    sandbox.write("in.ll", text);
    sandbox.llvm(22, "opt").args("in.ll -o in.o").succeeds();
    let link =
        "clang-22 --target=amdgcn-amd-amdhsa -mcpu=gfx90a -flto -nogpulib -nostdlib in.o -o image";
    assert!(hits(&summary(run(&sandbox, link))).1 > 1);
    assert!(elf::dynamic_symbols(&sandbox.read("image"), true).contains(&"epsilon"));
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_used_static_variable_is_no_missing_name() {
    let sandbox = Sandbox::new();
    let variable = r#"__attribute__((used)) static __device__ char version[] = "1.2";"#;
    let source =
        format!("{variable} namespace inner {{ {variable} }} {}", kernel("a", "*data = 1;"));
    sandbox.compile_rdc(22, "in.o", &source);
    for options in ["--split none", "--piece-size 1"] {
        sandbox.fatsaw(&format!("relink in.o {options} -o out.a")).succeeds();
    }
}
