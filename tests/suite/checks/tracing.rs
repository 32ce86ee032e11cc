//! `explain --symbol`, near misses that need a special build, and the table of known messages.

use super::*;

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_symbol_is_shown_for_each_side_and_target_by_any_of_its_names() {
    let sandbox = Sandbox::new();
    let caller = "namespace n { __device__ int put(int *); }
                  __global__ void k(int *p) { *p = n::put(p); } int main() { k<<<1, 1>>>(nullptr); }";
    sandbox.compile_hip(22, "-fgpu-rdc --offload-arch=gfx90a", "app.o", caller);
    let library = "namespace n { __host__ __device__ int put(int *p) { return *p; } int put(int *, int *) { return 0; } }";
    sandbox.compile_hip(22, "-fgpu-rdc --offload-arch=gfx90a,gfx942", "put.o", library);
    sandbox.run("ar rcs libcomm.a put.o");
    let line = rdc_link(22, "--offload-arch=gfx90a app.o libcomm.a");
    let trace = |name: &str| sandbox.fatsaw("explain --symbol").arg(name).args(&line);

    for name in ["_ZN1n3putEPi", "n::put(int*)", "n::put(int *)", "_ZN1n3putEP?"] {
        let symbols = &trace(name).json()["symbols"];
        assert_eq!(rows(symbols, &["demangled"]), ["n::put(int*)"]);
        let places = rows(&symbols[0]["places"], &["file", "role", "target", "taken"]);
        let expected = [
            "app.o needs gfx90a true",
            "libcomm.a defines null false",
            "libcomm.a defines gfx90a true",
            "libcomm.a defines gfx942 false",
        ];
        assert_eq!(places, expected);
    }
    for name in ["n::put", "n::*"] {
        assert_eq!(elements(&trace(name).json()["symbols"]).len(), 2);
    }
    assert_mentions(&trace("get").exits(1).stderr, &["Searched: app.o and libcomm.a"]);
    let text = sandbox.fatsaw("explain --symbol n::put").args(&line).succeeds().text();
    assert_mentions(&text, &["libcomm.a(put.o) defines it for gfx942", "does not take"]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_weak_device_reference_takes_no_member() {
    let sandbox = Sandbox::new();
    let flags = "-fgpu-rdc --offload-new-driver --offload-arch=gfx90a";
    sandbox.compile_hip(22, flags, "put.o", "__device__ int put() { return 1; }");
    sandbox.run("ar rcs libcomm.a put.o");
    for (attribute, expected) in [("", "true"), ("__attribute__((weak))", "false")] {
        let caller = "__device__ int put(); __global__ void k(int *p) { *p = put(); }";
        sandbox.compile_hip(22, flags, "app.o", &format!("{attribute} {caller}"));
        let trace = sandbox.fatsaw("explain --symbol put clang++-22 -shared app.o libcomm.a");
        let places = rows(&trace.args(flags).json()["symbols"][0]["places"], &["file", "taken"]);
        assert_eq!(places, ["app.o true".to_owned(), format!("libcomm.a {expected}")]);
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_library_for_one_xnack_mode_does_not_serve_a_link_for_both() {
    let sandbox = Sandbox::new();
    sandbox.compile_hip(
        22,
        "-fgpu-rdc --offload-arch=gfx90a",
        "app.o",
        "__device__ int put(); __global__ void k(int *p) { *p = put(); }",
    );
    let flags = "-fgpu-rdc --offload-arch=gfx90a:xnack+";
    sandbox.compile_hip(22, flags, "put.o", "__device__ int put() { return 1; }");
    sandbox.run("ar rcs libcomm.a put.o");
    let line = rdc_link(22, "--offload-arch=gfx90a -shared app.o libcomm.a");
    sandbox.explain_failure(&line, "put()").says(&["libcomm.a(put.o)", "only for gfx90a:xnack+"]);
}

#[test]
fn host_symbols_are_traced_through_linkage_libraries_and_order() {
    let sandbox = Sandbox::new();
    sandbox.compile_host("cc", "main.c", "int solve(void); int main(void) { return solve(); }");
    sandbox.compile_host("cc", "fortran.c", "int solve_(void) { return 0; }");
    sandbox.compile_host("cc", "plain.c", "int solve(void) { return 0; }");
    sandbox.run("cc -shared -fvisibility=hidden plain.c -o libhidden.so");
    sandbox.run("ar rcs libplain.a plain.o");
    sandbox.run("cp libplain.a libcopy.a");
    for (inputs, expected) in [
        ("main.o fortran.o", &["signature fortran.o"][..]),
        ("main.o libhidden.so", &["hidden libhidden.so"]),
        ("libplain.a main.o", &["not-taken libplain.a"]),
        ("main.o plain.o plain.o", &["same-member plain.o"]),
        (
            "main.o -Wl,--whole-archive libplain.a libcopy.a -Wl,--no-whole-archive",
            &["copy libplain.a", "copy libcopy.a"],
        ),
    ] {
        assert_eq!(
            sandbox.explain_failure(&format!("cc {inputs}"), "solve").near_misses(),
            expected
        );
    }

    sandbox.explain_failure("cc main.o", "solve");
    let finding = sandbox.explain("--log log cc main.o -labsent").0["findings"].to_string();
    assert_mentions(
        &finding,
        &["No file that was read defines it", "Searched: main.o", "left out: -labsent"],
    );
    assert!(!finding.contains("beside --log"));
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn nvcc_makes_the_stub_of_a_template_kernel_local() {
    let sandbox = Sandbox::new();
    let kernel = "template <class T> __global__ void fill(T *p)";
    sandbox.write(
        "kernels.cu",
        format!("{kernel} {{ *p = 1; }} template __global__ void fill(float *);"),
    );
    sandbox.write("main.cu", format!("{kernel}; int main() {{ fill<float><<<1, 1>>>(nullptr); }}"));
    sandbox.cuda("nvcc").args("-static-global-template-stub=true -c kernels.cu main.cu").succeeds();
    let report = sandbox.explain_failure("g++ main.o kernels.o", "fill<float>");
    assert_eq!(report.near_misses(), ["local kernels.o"]);
    assert_mentions(&report.0.to_string(), &["-static-global-template-stub=false", "-lcudart"]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn clangs_device_link_defines_no_handle_for_host_bitcode() {
    let sandbox = Sandbox::new();
    sandbox.compile_launcher(22, &format!("-fgpu-rdc -flto {ONE_TARGET}"), "own");
    let driver = rdc_link(22, &format!("-fuse-ld=lld -flto {ONE_TARGET}"));
    let link = Link::new(&sandbox, &driver, "own", "own.o");
    link.fails(&["__hip_gpubin_handle"]);
    let report =
        Report::of(link.with_inputs(sandbox.fatsaw("explain --json --log log").args(&driver)));
    link.works_after(report.finds(&["host-lto"]).says(&["own.o", "-flto"]));
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn lld_collects_the_entry_section() {
    let sandbox = Sandbox::new();
    sandbox.write("a.cpp", "int main() {\n#pragma omp target\n;\n}");
    let libraries = llvm_prefix(22).join("lib");
    let compiler = clang(22, &format!("{OPENMP} -L {}", libraries.display()));
    sandbox.run(&format!("{compiler} -c a.cpp"));
    let line = format!("{compiler} -fuse-ld=lld -Wl,--gc-sections a.o");
    let report = sandbox.explain_failure(&line, "__start_llvm_offload_entries");
    report.says(&["--gc-sections"]).advises(&["-Wl,-z,nostart-stop-gc"]);
    sandbox.run(&format!("{line} -Wl,-z,nostart-stop-gc"));
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn the_messages_of_ptxas_need_no_inputs() {
    let sandbox = Sandbox::new();
    for (body, code) in [
        ("extern __device__ int id(); *p = id();", "undefined-device-symbol"),
        ("__shared__ int all[20000]; all[*p] = 1; *p = all[p[1]];", "shared-memory-limit"),
        ("asm(\"wgmma.fence.sync.aligned;\");", "incompatible-device-code"),
    ] {
        sandbox.write("a.cu", format!("__global__ void k(int *p) {{ {body} }}"));
        sandbox.logs_failure(sandbox.cuda("nvcc").args("-arch=sm_80 -c a.cu"), &[]);
        sandbox.explain("--log log").finds(&[code]).says(&["ptxas"]);
    }
}

#[test]
fn a_message_of_the_runtime_needs_no_word_of_failure() {
    let sandbox = Sandbox::new();
    sandbox.write("log", "step 1\r\nGPUassert: device kernel image is invalid main.cu 12\r\n");
    sandbox.explain("--log log").finds(&["newer-runtime"]).advises(&["--require-runtime"]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn there_is_no_fix_that_relink_would_refuse() {
    let sandbox = Sandbox::new();
    let launcher = "__global__ void own_kernel(int *p) { *p = 1; } LAUNCHER(own)";
    for (flags, more, cause) in [
        ("--offload-new-driver", "__attribute__((managed)) __device__ int shared;", "__managed__"),
        (
            "-flto -fwhole-program-vtables",
            "struct B { virtual void f(); }; void B::f() {}",
            "-fwhole-program-vtables",
        ),
    ] {
        let flags = format!("-fgpu-rdc {ONE_TARGET} {flags}");
        sandbox.compile_hip(19, &flags, "own.o", &format!("{more} {launcher}"));
        sandbox.fatsaw("relink own.o -o relinked.o").refuses(&[cause]);
        sandbox.compile_main("own");
        let report = sandbox.explain("c++ main.o own.o");
        assert_eq!(report.fixes(), NOTHING);
        assert_mentions(&report.0["findings"][0]["details"].to_string(), &["cannot help", cause]);
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn the_missing_flags_come_before_a_relink_and_work() {
    let sandbox = Sandbox::new();
    sandbox.compile_launcher(22, &format!("-fgpu-rdc {ONE_TARGET}"), "own");
    let link = Link::new(&sandbox, &clang(22, ""), "own", "own.o");
    link.fails(&["__hip_"]);
    let flags = format!("--hip-link -fgpu-rdc {ONE_TARGET}");
    link.explain().advises(&[&format!("{flags}. Or link their device code ahead")]);
    Link::new(&sandbox, &clang(22, &flags), "own", "own.o").works();
}

#[test]
fn a_response_file_is_read_as_gcc_reads_it() {
    let sandbox = Sandbox::new();
    sandbox.compile_host("cc", "main.c", "int main(void) { return 0; }");
    sandbox.write("it's.o", sandbox.read("main.o"));
    sandbox.write("inputs", "'it\\'s.o'\r\n");
    sandbox.run("cc @inputs");
    assert_mentions(
        &sandbox.fatsaw("explain --symbol main @inputs").succeeds().text(),
        &["it's.o"],
    );
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn each_linkers_spelling_of_a_symbol_leads_to_one_finding() {
    let sandbox = Sandbox::new();
    let declarations = "#include <iosfwd>\nvoid read(std::istream &, decltype(nullptr));
                        template <class... T> void pack(T &&...); struct B { virtual ~B(); };";
    let calls =
        "int main() { read(*(std::istream *)8, nullptr); pack(1, 2.0); pack(1, 'c'); B b; }";
    sandbox.compile_host("c++", "main.cpp", &format!("{declarations} {calls}"));
    let definitions = "void read(std::istream &, decltype(nullptr)) {} B::~B() {}
                       template <class... T> void pack(T &&...) {}
                       template void pack(int &&, double &&); template void pack(int &&, char &&);";
    sandbox.compile_host("c++", "hidden.cpp", &format!("{declarations} {definitions}"));
    sandbox.run("c++ -shared -fPIC -fvisibility=hidden hidden.cpp -o libhidden.so");
    for linker in HOST_LINKERS {
        let report = sandbox.explain_failure(&format!("c++ {linker} main.o libhidden.so"), "pack");
        let findings = elements(&report.0["findings"]);
        assert_eq!(report.near_misses(), vec!["hidden libhidden.so"; findings.len()]);
        let symbols = sorted(findings.iter().map(|finding| finding["symbols"][0].to_string()));
        assert!(symbols.len() >= 4 && symbols.windows(2).all(|pair| pair[0] != pair[1]));
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn clang_and_gcc_mangle_a_template_differently() {
    let sandbox = Sandbox::new();
    let declaration = "#include <type_traits>\ntemplate <class T, std::enable_if_t<sizeof(T) == 4, int> = 0> int f(T)";
    sandbox.compile_host(
        "c++",
        "f.cpp",
        &format!("{declaration} {{ return 0; }} template int f(int);"),
    );
    sandbox.write("main.cpp", format!("{declaration}; int main() {{ return f(1); }}"));
    sandbox.llvm(22, "clang++").args("-c main.cpp").succeeds();
    let report = sandbox.explain_failure("c++ main.o f.o", "undefined");
    assert_eq!(report.advises(&["-fclang-abi-compat=17"]).near_misses(), ["mangling f.o"]);
    sandbox.llvm(22, "clang++").args("-fclang-abi-compat=17 main.cpp f.o").succeeds();
}
