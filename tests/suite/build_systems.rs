//! The CMake module under real CMake, the depfile under real Make, and the example script.

use crate::support::*;

/// A copy of `tests/cmake` in a folder with a space in its name, configured into `build`.
fn configured(generator: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    let root = project_root();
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
    assert_mentions(&log, &["5 of 5 pieces compiled", "--llvm=/usr/lib/llvm-19/bin"]);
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
    assert_mentions(&log, &["1 of 5 pieces compiled"]);
    assert!(
        sandbox.record().launched_code(0) != code_before,
        "the program still has the old kernel"
    );

    let (compiled, log) = after_edit(&sandbox, "libraries/advance.hip", "advancing", "moving on");
    assert_eq!(compiled, ["advance.hip.o"]);
    assert_mentions(&log, &["0 linked, 1 cache hit"]);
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
        ["true"]
    );
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn cmake_with_ninja_builds_only_what_it_must() {
    builds_only_what_it_must("Ninja");
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn cmake_with_make_builds_only_what_it_must() {
    builds_only_what_it_must("Unix Makefiles");
}

#[test]
#[ignore = "needs scripts/install-tools"]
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
#[ignore = "needs scripts/install-tools"]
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

/// Configures a C++ project whose `CMakeLists.txt` goes on with `body`.
fn configure_plain(sandbox: &Sandbox, body: &str, flags: &str) {
    let head =
        "cmake_minimum_required(VERSION 3.21)\nproject(p CXX)\nfind_package(Fatsaw REQUIRED)";
    sandbox.write("CMakeLists.txt", format!("{head}\n{body}\n"));
    let cmake = sandbox.command("cmake").args("-Werror=dev -B build").args(flags);
    let cmake = cmake.env("CXX", llvm_prefix(19).join("bin/clang++")).env("CXXFLAGS", "");
    let cmake = cmake.arg(format!("-DFatsaw_DIR={}", project_root().join("cmake").display()));
    cmake.arg(concat!("-DFATSAW_EXECUTABLE=", env!("CARGO_BIN_EXE_fatsaw"))).succeeds();
}

/// The source of an object that only prints `name` when it is loaded.
fn self_registering(name: &str) -> String {
    format!(
        "extern \"C\" long write(int, const char *, unsigned long);
             static long said = write(2, \"{name} \", sizeof \"{name}\");"
    )
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn cmake_links_each_object_of_an_object_library_once_and_static_libraries_lazily() {
    let sandbox = Sandbox::new();
    sandbox.write("kernel.cpp", self_registering("kernel") + "__global__ void kernel() {}");
    for name in ["host", "lazy"] {
        sandbox.write(&format!("{name}.cpp"), self_registering(name));
    }
    sandbox.write("empty.cpp", "");
    sandbox.write("main.cpp", "int main() {}");
    let body = format!(
        "set(CMAKE_POSITION_INDEPENDENT_CODE ON)
        add_library(plugins OBJECT kernel.cpp host.cpp)
        set_source_files_properties(kernel.cpp PROPERTIES COMPILE_FLAGS
          \"-xhip -fgpu-rdc {ONE_TARGET} -nogpuinc -nogpulib -fhip-new-launch-api -include {}\")
        add_library(archive STATIC lazy.cpp)
        fatsaw_relink(linked LIBRARIES archive plugins)
        target_link_libraries(linked INTERFACE {})
        add_executable(direct main.cpp)
        target_link_libraries(direct linked)
        add_library(shared SHARED empty.cpp)
        target_link_libraries(shared PUBLIC linked)
        add_executable(indirect main.cpp)
        target_link_libraries(indirect shared)",
        project_root().join("corpus/src/prelude.h").display(),
        recorder().display()
    );
    for linker in ["bfd", "gold", "lld", "mold"] {
        let flags = format!("-GNinja -DCMAKE_EXE_LINKER_FLAGS=-fuse-ld={linker}");
        configure_plain(&sandbox, &body, &flags);
        build(&sandbox, "");
        for program in ["build/direct", "build/indirect"] {
            let finished = sandbox.command(sandbox.path(program)).succeeds();
            assert_eq!(sorted(finished.stderr.split_whitespace()), ["host", "kernel"], "{program}");
            assert_mentions(&finished.text(), &["function 0 _Z6kernelv"]);
        }
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn an_anchor_warns_of_an_object_that_it_cannot_reach() {
    let sandbox = Sandbox::with_corpus(19, "alpha_kernel.o alpha_device.o");
    sandbox.write("plugin.cpp", self_registering("plugin"));
    for compiler in ["g++", "clang++-19"] {
        sandbox.run(&format!("{compiler} -flto -c plugin.cpp"));
        let relink =
            sandbox.fatsaw("relink plugin.o alpha_kernel.o alpha_device.o --anchor all -o out.a");
        assert_mentions(&relink.succeeds().stderr, &["plugin.o", "-flto"]);
        assert_eq!(sandbox.link_and_record("", "-u all out.a").names("function").len(), 1);
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn cmake_passes_on_the_optimisation_level_of_the_build() {
    let sandbox = Sandbox::new();
    sandbox.write("empty.cpp", "");
    let body = "add_library(code STATIC empty.cpp)\ntarget_compile_options(code PRIVATE ${OWN})
        fatsaw_relink(linked LIBRARIES code OPTIONS ${GIVEN})";
    // The flags of all configurations, the configuration, the input's options, and OPTIONS.
    for (common, configuration, own, given, level) in [
        ("", "Release", "", "", Some("-O3")),
        ("", "Debug", "", "", None),
        ("-Og", "Debug", "", "", Some("-O1")),
        ("-O0", "MinSizeRel", "", "", Some("-O2")),
        ("", "Debug", "-g;-Ofast", "", Some("-O3")),
        ("", "Release", "$<$<CONFIG:Release>:-O1>;$<$<CONFIG:Debug>:-O0>", "", Some("-O1")),
        ("", "Release", "-O1", "-O0", Some("-O0")),
    ] {
        let flags = format!(
            "-GNinja -DCMAKE_CXX_FLAGS={common} -DCMAKE_BUILD_TYPE={configuration} -DOWN={own} -DGIVEN={given}"
        );
        configure_plain(&sandbox, body, &flags);
        let log = build(&sandbox, "--verbose --clean-first");
        let command = log.lines().find(|line| line.contains(" relink ")).unwrap();
        assert_eq!(command.split(' ').rfind(|word| word.starts_with("-O")), level, "{command}");
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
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
#[ignore = "needs scripts/install-tools"]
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
