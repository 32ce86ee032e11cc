//! The CMake module under real CMake, the depfile under real Make, and the example script.

use crate::support::*;

/// A copy of `tests/cmake` in a folder with a space in its name, configured into `build`.
fn configured(generator: &str) -> Sandbox {
    let (sandbox, root) = (Sandbox::new(), project_root());
    sandbox.command("cp").arg("-r").arg(root.join("tests/cmake")).arg("the source").succeeds();
    sandbox.write("prelude.h", std::fs::read(root.join("corpus/src/prelude.h")).unwrap());
    let flags =
        "-nogpuinc -nogpulib -no-hip-rt -fhip-new-launch-api -Wno-unused-command-line-argument";
    let definitions = [
        ("CMAKE_HIP_COMPILER", llvm_prefix(19).join("bin/clang++").display().to_string()),
        ("CMAKE_HIP_COMPILER_ROCM_ROOT", root.join("tests/cmake/rocm").display().to_string()),
        ("CMAKE_HIP_COMPILER_FORCED", "ON".to_owned()),
        ("CMAKE_HIP_ARCHITECTURES", "gfx90a".to_owned()),
        (
            "CMAKE_HIP_FLAGS",
            format!("{flags} -O2 -fPIC -include {}", sandbox.path("prelude.h").display()),
        ),
        ("CMAKE_RUNTIME_OUTPUT_DIRECTORY", format!("$<1:{}>", sandbox.path("").display())),
        ("Fatsaw_DIR", root.join("cmake").display().to_string()),
        ("FATSAW_EXECUTABLE", env!("CARGO_BIN_EXE_fatsaw").to_owned()),
    ];
    let cmake = sandbox
        .command("cmake")
        .env("RECORDER", recorder())
        .args("-Werror=dev -B build -G")
        .arg(generator);
    let cmake = definitions
        .iter()
        .fold(cmake, |cmake, (name, value)| cmake.arg(format!("-D{name}={value}")));
    cmake.arg("the source").succeeds();
    sandbox
}

fn build(sandbox: &Sandbox, flags: &str) -> String {
    let finished =
        sandbox.command("cmake").args("--build build --config Debug").args(flags).succeeds();
    finished.text() + &finished.stderr
}

/// The sources that a build compiles after `old` becomes `new` in `file`, and all that it prints.
fn after_edit(sandbox: &Sandbox, file: &str, old: &str, new: &str) -> (Vec<String>, String) {
    let file = format!("the source/{file}");
    sandbox.write(&file, String::from_utf8(sandbox.read(&file)).unwrap().replace(old, new));
    let log = build(sandbox, "");
    let compiled = log
        .lines()
        .filter(|line| line.contains("Building "))
        .filter_map(|line| line.rsplit('/').next());
    (compiled.map(str::to_owned).collect(), log)
}

fn builds_only_what_it_must(generator: &str) {
    let sandbox = configured(generator);
    let log = build(&sandbox, "--verbose");
    assert_mentions(&log, &["2 linked, 0 cache hits", "--llvm=/usr/lib/llvm-19/bin"]);
    let link = log
        .lines()
        .find(|line| line.contains("main.cpp.o") && line.contains("libwaves.a"))
        .unwrap();
    assert_mentions(link, &["libreport.a", "--sort-common"]);
    assert!(
        !["gpu-rdc", "libsolver.a", "physics"].iter().any(|word| link.contains(word)),
        "{link}"
    );
    assert_eq!(sandbox.record().names("launch").len(), 3);
    assert!(sandbox.path("build/fatsaw-cache").is_dir());

    let idle = build(&sandbox, "");
    assert!(!idle.contains("Linking") && !idle.contains("Building"), "{idle}");

    let code_before = sandbox.record().launched_code(0).to_vec();
    let (compiled, log) = after_edit(&sandbox, "libraries/advance.hip", "+ 1;", "+ 7;");
    assert_eq!(compiled, ["advance.hip.o"]);
    assert_mentions(&log, &["1 linked, 1 cache hit"]);
    assert!(
        sandbox.record().launched_code(0) != code_before,
        "the program still has the old kernel"
    );

    let (compiled, log) = after_edit(&sandbox, "libraries/advance.hip", "advancing", "moving on");
    assert_eq!(compiled, ["advance.hip.o"]);
    assert_mentions(&log, &["0 linked, 2 cache hits"]);
    assert_mentions(&sandbox.program().succeeds().stderr, &["moving on"]);

    let (compiled, log) = after_edit(&sandbox, "main.cpp", "smooth();", "smooth(), smooth();");
    assert_eq!(compiled, ["main.cpp.o"]);
    assert!(!log.contains("device code"), "{log}");

    let ctest = |name: &str| {
        sandbox.command("ctest").args("--test-dir build -C Debug --output-on-failure -R").arg(name)
    };
    assert_mentions(
        &ctest("fatsaw-verify-program").succeeds().text(),
        &["0 tests failed out of 1"],
    );
    assert_mentions(&ctest("other-gpu").exits(8).text(), &["gfx1100"]);

    sandbox.run("cmake --install build --config Debug --prefix installed");
    assert_eq!(
        rows(&sandbox.fatsaw("list installed/lib/libwaves.a").json()["images"], &["linked"]),
        ["true"; 2]
    );
}

#[test]
fn cmake_with_ninja_builds_only_what_it_must() {
    builds_only_what_it_must("Ninja");
}

#[test]
fn cmake_with_make_builds_only_what_it_must() {
    builds_only_what_it_must("Unix Makefiles");
}

#[test]
fn cmake_with_several_configurations_builds_each() {
    let sandbox = configured("Ninja Multi-Config");
    build(&sandbox, "");
    assert_eq!(sandbox.record().names("launch").len(), 3);
    assert!(
        sandbox.path("build/Debug/libwaves.a").exists()
            && !sandbox.path("build/Release/libwaves.a").exists()
    );
}

#[test]
fn cmake_takes_the_sites_cache_and_warns_of_an_input_that_would_be_linked_again() {
    let sandbox = Sandbox::new();
    sandbox.write("empty.c", "");
    let project =
        "cmake_minimum_required(VERSION 3.21)\nproject(p C)\nfind_package(Fatsaw REQUIRED)
        foreach(name top middle bottom)\nadd_library(${name} STATIC empty.c)\nendforeach()
        target_link_libraries(top PRIVATE middle)\ntarget_link_libraries(middle PRIVATE bottom)
        fatsaw_relink(linked LIBRARIES top bottom ${MORE})";
    sandbox.write("CMakeLists.txt", project);
    let configure = |more: &str| {
        let cmake = sandbox
            .command("cmake")
            .env("FATSAW_CACHE_DIR", "/site/cache")
            .args("-B build -G Ninja")
            .arg(more);
        let cmake = cmake.arg(format!("-DFatsaw_DIR={}", project_root().join("cmake").display()));
        cmake.arg(concat!("-DFATSAW_EXECUTABLE=", env!("CARGO_BIN_EXE_fatsaw"))).succeeds().stderr
    };
    assert_mentions(&configure("-DMORE="), &["original bottom", "middle"]);
    assert_eq!(configure("-DMORE=middle"), "");
    assert!(bytes::contains(&sandbox.read("build/build.ninja"), b"--cache-dir=/site/cache"));
}

#[test]
fn the_depfile_tells_make_and_ninja_of_files_that_only_fatsaw_knows() {
    let awkward = "an object #1 $x.o";
    let rule = format!("{} relink thin.a -o out.a --depfile out.d", env!("CARGO_BIN_EXE_fatsaw"));
    for tool in ["make", "ninja"] {
        let sandbox = Sandbox::with_corpus(19, "alpha_kernel.o alpha_device.o");
        sandbox.write(awkward, sandbox.read("alpha_device.o"));
        sandbox.command("ar").args("qcT thin.a alpha_kernel.o").arg(awkward).succeeds();
        sandbox.write("Makefile", format!("out.a: thin.a\n\t{rule}\n-include out.d\n"));
        sandbox.write(
            "build.ninja",
            format!("rule r\n command = {rule}\n depfile = out.d\nbuild out.a: r thin.a\n"),
        );
        let relinks = || sandbox.run(tool).contains("relink thin.a");
        assert!(relinks() && !relinks(), "{tool}");
        assert_mentions(&String::from_utf8(sandbox.read("out.d")).unwrap(), &["lld"]);
        sandbox.command("touch").args("--date tomorrow").arg(awkward).succeeds();
        assert!(relinks(), "{tool}");
    }
}

#[test]
fn a_depfile_names_the_files_of_a_folder_and_refuses_what_make_would_misread() {
    let sandbox = Sandbox::with_corpus(19, "libalpha.a");
    sandbox.fatsaw("extract --host libalpha.a -o folder").succeeds();
    sandbox.fatsaw("relink folder -o out.a --depfile out.d").succeeds();
    let depfile = String::from_utf8(sandbox.read("out.d")).unwrap();
    sandbox.files("folder").iter().for_each(|file| assert_mentions(&depfile, &[file]));

    sandbox.write("two\nlines.a", sandbox.read("libalpha.a"));
    sandbox
        .fatsaw("relink -o new.a --depfile new.d")
        .arg("two\nlines.a")
        .refuses(&["depfile", r"two\x0alines.a"]);
}

#[test]
fn the_erdc_script_honours_rocm_path_and_arch_flags() {
    let sandbox = Sandbox::with_corpus(19, "libalpha.a libbeta.a");
    let folder = std::path::Path::new(env!("CARGO_BIN_EXE_fatsaw")).parent().unwrap();
    let erdc = |rocm: u32| {
        let script =
            sandbox.command(project_root().join("examples/erdc.sh")).args("libalpha.a libbeta.a");
        script
            .env("PATH", folder)
            .env("ROCM_PATH", llvm_prefix(rocm))
            .env("ARCH_FLAGS", "--offload-arch=gfx908")
    };
    erdc(16).refuses(&["llvm-16", "too old"]);
    erdc(19).succeeds();
    let recording = sandbox.link_and_record("alpha beta", "libERDC.a");
    assert_eq!([recording.targets(0), recording.targets(1)], [["gfx908"]; 2]);
}
