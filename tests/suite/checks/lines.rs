//! Link lines as builds write them: response files, CMake's scripts, and what hipcc and nvcc add.

use std::sync::LazyLock;

use super::*;

/// `main.o` needs `first` from `libfirst.a`, which needs `second` from `the second.a`.
fn with_host_archives() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.compile_host("cc", "first.c", "void second(); void first_run() { second(); }");
    sandbox.compile_host("cc", "second.c", "void second() {}");
    sandbox.compile_main("first");
    sandbox.run("ar qc libfirst.a first.o");
    sandbox.run("ar qc libsecond.a second.o");
    sandbox.write("the second.a", sandbox.read("libsecond.a"));
    sandbox
}

/// Adds `kernel.o`, which needs `callee.o`. Both are for sm_80, and have no PTX.
fn add_cuda_objects(sandbox: &Sandbox) {
    static COMPILED: LazyLock<[Vec<u8>; 2]> = LazyLock::new(|| {
        let sandbox = Sandbox::new();
        sandbox.write("kernel.cu", "__device__ int f(); __global__ void k(int *p) { *p = f(); }");
        sandbox.write("callee.cu", "__device__ int f() { return 1; }");
        let flags = "-dc -gencode arch=compute_80,code=sm_80 kernel.cu callee.cu";
        sandbox.cuda("nvcc").args(flags).succeeds();
        [sandbox.read("kernel.o"), sandbox.read("callee.o")]
    });
    sandbox.write("kernel.o", &COMPILED[0]);
    sandbox.write("callee.o", &COMPILED[1]);
}

impl Report {
    fn has_error(&self) -> bool {
        self.codes().iter().any(|code| !code.ends_with('?'))
    }

    fn notes(&self) -> String {
        self.0["notes"].to_string()
    }
}

#[test]
fn the_linkers_response_files_are_read() {
    let sandbox = with_host_archives();
    sandbox.write("inner.rsp", "'the second.a'\r\n");
    sandbox.write("folder/good.rsp", "-L.\n-lfirst\n@inner.rsp\n");
    sandbox.write("folder/bad.rsp", "@inner.rsp libfirst.a");
    for (option, works) in [
        ("-Wl,@folder/good.rsp", true),
        ("-Wl,-O1,@folder/bad.rsp", false),
        ("-Wl,@folder/bad.rsp,@inner.rsp", true),
        ("-Xlinker @folder/good.rsp", true),
        ("-Xlinker @folder/bad.rsp", false),
    ] {
        let line = format!("-fuse-ld=bfd main.o {option}");
        assert_eq!(sandbox.command("cc").args(&line).finish().status == Some(0), works, "{line}");
        let codes: &[&str] = if works { &[] } else { &["undefined-symbol"] };
        assert_eq!(sandbox.explain(&format!("cc {line}")).finds(codes).notes(), "[]");
    }

    sandbox.write("own.rsp", "--json\ncc\nmain.o\n-fuse-ld=bfd\n@folder/bad.rsp\n");
    Report::of(sandbox.fatsaw("explain @own.rsp")).finds(&["undefined-symbol"]);
    sandbox.write("loop.rsp", "@loop.rsp");
    sandbox.fatsaw("explain cc main.o -Wl,@loop.rsp").refuses(&["loop.rsp", "name itself"]);
    sandbox.fatsaw("explain cc main.o -Wl,@absent.rsp").refuses(&["absent.rsp", "cannot read"]);
}

#[test]
fn a_program_is_told_from_an_input_with_a_similar_name() {
    let sandbox = with_host_archives();
    sandbox.write("golden.obj", sandbox.read("main.o"));
    for start in ["golden.obj", "mpicc.openmpi main.o", "x86_64-linux-gnu-ld.gold main.o"] {
        let report = sandbox.explain(&format!("{start} libsecond.a libfirst.a"));
        assert_mentions(&report.0["findings"].to_string(), &["undefined-symbol", "second"]);
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn cmakes_link_commands_are_read_from_any_folder() {
    let sandbox = with_host_archives();
    sandbox.write(
        "CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.21)\nproject(p C)\nadd_subdirectory(sub)",
    );
    let targets = "add_library(first STATIC ../first.c)\nadd_library(second STATIC ../second.c)
        add_executable(good ../main.c)\ntarget_link_libraries(good first second)
        add_executable(bad ../main.c)\ntarget_link_libraries(bad second first -fuse-ld=bfd)
        add_custom_command(TARGET good POST_BUILD COMMAND ${CMAKE_COMMAND} -E echo done)";
    sandbox.write("sub/CMakeLists.txt", targets);
    for (generator, folder) in [("Unix Makefiles", "with make"), ("Ninja", "ninja")] {
        let cmake = sandbox.command("cmake").args("-DCMAKE_C_COMPILER_WORKS=ON -G").arg(generator);
        cmake.arg("-B").arg(folder).succeeds();
        let build = || sandbox.command("cmake").arg("--build").arg(folder).arg("--target");
        build().arg("good").succeeds();
        build().arg("bad").fails();
    }

    for (target, codes) in [("good", &[][..]), ("bad", &["undefined-symbol"])] {
        let script = format!("CMakeFiles/{target}.dir/link.txt");
        let ninja = sandbox.run(&format!("ninja -C ninja -t commands -s sub/{target}"));
        for argument in [
            format!("with make/sub/{script}"),
            format!("@with make/sub/{script}"),
            format!("cd 'with make/sub' && cmake -E cmake_link_script {script} --verbose=1"),
            format!("cd ninja && {ninja}"),
        ] {
            let report = Report::of(sandbox.fatsaw("explain --json").arg(argument)).finds(codes);
            assert_eq!(report.notes(), "[]");
        }
    }
    let archive = "with make/sub/CMakeFiles/first.dir/link.txt";
    sandbox.fatsaw("explain").arg(archive).refuses(&["none of these commands is a link"]);
    sandbox.fatsaw("explain cc main.o && cc first.o").refuses(&["2 links"]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn hipcc_is_taken_to_link_with_lld_unless_something_says_otherwise() {
    let sandbox = with_host_archives();
    let inputs = "libsecond.a libfirst.a main.o";
    sandbox.clang_link(22, &format!("-fuse-ld=lld {inputs}")).succeeds();
    let failed = sandbox.command("cc").args(inputs).exits(1);
    sandbox.write("log", failed.stderr);

    assert_mentions(&sandbox.explain(&format!("hipcc {inputs}")).finds(&[]).notes(), &["lld"]);
    assert_eq!(sandbox.explain("hipcc main.o libfirst.a libsecond.a").finds(&[]).notes(), "[]");
    assert!(sandbox.explain(&format!("hipcc -fuse-ld=bfd {inputs}")).has_error());
    assert!(sandbox.explain(&format!("--log log hipcc {inputs}")).has_error());
    let with_flags = sandbox.fatsaw("explain --json hipcc").args(inputs);
    assert!(Report::of(with_flags.env("HIPCC_LINK_FLAGS_APPEND", "-fuse-ld=bfd")).has_error());
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn nvccs_options_files_and_lists_are_read() {
    let sandbox = with_host_archives();
    add_cuda_objects(&sandbox);
    sandbox.write("kernel.rsp", "-rdc true -t 1 \"kernel.o\"\r\n");
    sandbox.write("callee.rsp", "callee.o");
    sandbox.write("nested.rsp", "--options-file=kernel.rsp -optf callee.rsp");
    for (arguments, works) in [
        ("-dlink --options-file kernel.rsp", false),
        ("-dlink -optf kernel.rsp,callee.rsp", true),
        ("-dlink -shared -optf=nested.rsp", true),
        ("-dlink kernel.o -Xlinker callee.o", false),
        ("-L. -lsecond,first main.o -Xcompiler -fPIC,-fuse-ld=bfd", true),
        ("main.o -Xlinker libsecond.a,libfirst.a -Xcompiler=-fuse-ld=bfd", true),
        // The options do not reach the archive between them, so `second` is not defined twice.
        (
            "main.o first.o second.o -Xlinker --whole-archive libsecond.a \
             -Xlinker --no-whole-archive",
            true,
        ),
        ("main.o first.o second.o -Xlinker --whole-archive,libsecond.a,--no-whole-archive", false),
    ] {
        let line = format!("-arch=sm_80 {arguments} -o out");
        let libraries = format!("-L{}/lib", cuda_toolkit().display());
        let status = sandbox.cuda("nvcc").args(&line).arg(libraries).finish().status;
        assert_eq!(status == Some(0), works, "{line}");
        let report = sandbox.explain(&format!("nvcc {line}"));
        assert_eq!((report.has_error(), report.notes()), (!works, "[]".to_owned()), "{line}");
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn nvccs_choice_of_gpus_is_known() {
    let sandbox = Sandbox::new();
    add_cuda_objects(&sandbox);
    for (options, missing) in [
        ("", Some("sm_52")),
        ("-arch=all-major", Some("sm_50")),
        ("-arch=compute_70", Some("_70")),
        ("-arch=sm_70 -arch=sm_80", None),
        ("-arch=compute_70 -code=sm_80", None),
        ("--generate-code=arch=compute_70,code=[compute_70,sm_80]", None),
    ] {
        let line = format!("{options} -dlink kernel.o callee.o -o link.o");
        let warnings = sandbox.cuda("nvcc").args(line.trim()).succeeds().stderr;
        let report = sandbox.explain(&format!("nvcc {}", line.trim()));
        if let Some(missing) = missing {
            assert_mentions(&warnings, &["not found in 'kernel.o'", missing]);
            assert_mentions(&report.0["findings"].to_string(), &[missing]);
        } else {
            assert!(!warnings.contains("not found"), "{warnings}");
            report.finds(&[]);
        }
    }
    let default = sandbox.explain("nvcc -dlink kernel.o callee.o");
    assert_mentions(&default.0["findings"].to_string(), &["-arch"]);
    assert_eq!(default.fixes(), NOTHING);
    let native = sandbox.explain("nvcc -arch=native -dlink kernel.o callee.o").finds(&[]);
    assert_mentions(&native.notes(), &["not checked"]);

    // The default means nothing for code that needs no device link.
    sandbox.write("whole.cu", "__global__ void whole() {} int main() {}");
    sandbox.cuda("nvcc").args("-c -arch=sm_80 whole.cu").succeeds();
    assert_eq!(sandbox.explain("nvcc whole.o").finds(&[]).notes(), "[]");
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn nvccs_default_gpu_is_that_of_the_toolkit_that_compiled_the_objects() {
    let sandbox = Sandbox::new();
    sandbox.write("kernel.cu", "__global__ void kernel() {}");
    // Old cubins, new cubins and PTX each name the toolkit in their own way.
    for code in ["compute_80,code=sm_80", "compute_100,code=sm_100", "compute_80,code=compute_80"] {
        sandbox.cuda("nvcc").args(&format!("-dc -gencode arch={code} kernel.cu")).succeeds();
        let warning = sandbox.cuda("nvcc").args("-dlink kernel.o -o link.o").succeeds().stderr;
        let default = warning.split("SM Arch ('").nth(1).unwrap().split('\'').next().unwrap();
        assert_mentions(&sandbox.explain("nvcc -dlink kernel.o -o link.o").notes(), &[default]);
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn an_archive_that_is_named_twice_is_linked_twice_by_the_new_driver() {
    let flags = format!("--offload-new-driver {ONE_TARGET}");
    let sandbox = Sandbox::with_corpus(22, "new/libalpha.a");
    let mut link = Link::new(&sandbox, &rdc_link(22, &flags), "alpha", "libalpha.a");
    link.works();
    assert!(link.explain().checks("passed").contains(&"repeated-archive"));

    link.inputs.push(odd("libalpha.a"));
    link.fails(&["duplicate symbol"]);
    let report = link.explain().finds(&["repeated-archive"]).says(&["libalpha.a", "2 times"]);
    let with_log = link.with_inputs(sandbox.fatsaw("explain --json --log log").args(&link.driver));
    assert_eq!(Report::of(with_log).finds(&["repeated-archive"]).notes(), "[]");
    link.works_after(report);

    // Earlier versions, and the old driver, take each member once.
    for (version, archive, flags) in
        [(19, "new/libalpha.a", &*flags), (22, "libalpha.a", ONE_TARGET)]
    {
        let sandbox = Sandbox::with_corpus(version, archive);
        sandbox.run("ar x libalpha.a alpha_kernel.o");
        sandbox.run("ar d libalpha.a alpha_kernel.o");
        let inputs = "alpha_kernel.o libalpha.a libalpha.a";
        Link::new(&sandbox, &rdc_link(version, flags), "alpha", inputs).works();
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_repeated_archive_whose_code_is_damaged_does_not_pass() {
    let sandbox = Sandbox::with_corpus(22, "new/libalpha.a");
    sandbox.compile_main("alpha");
    let mut archive = sandbox.read("libalpha.a");
    for at in Vec::from_iter(memchr::memmem::find_iter(&archive, b"BC\xc0\xde")) {
        archive[at + 4..at + 64].fill(0xff);
    }
    sandbox.write("libalpha.a", archive);
    let line = rdc_link(22, &format!("--offload-new-driver {ONE_TARGET}"));
    let report = sandbox.explain(&format!("{line} main.o libalpha.a libalpha.a"));
    assert!(report.checks("skipped").contains(&"repeated-archive"));
}
