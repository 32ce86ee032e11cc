//! The cache and the limits under `run`, and the ways to use it without a prefix.

use super::*;

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_second_build_folder_finds_everything_in_the_users_cache() {
    let first = with_alpha(19);
    let second = with_alpha(19);
    let (cached, pieces) = hits(&summary(run(&first, &alpha_link(19))));
    assert!(cached == 0 && pieces > 1);
    let again = run(&second, &alpha_link(19)).env("XDG_CACHE_HOME", first.path("home"));
    assert_eq!(hits(&summary(again)), (pieces, pieces));
    assert!(first.read("libalpha.so") == second.read("libalpha.so"));

    // Clearing also removes what an earlier release has stored, and nothing else.
    first.write("home/fatsaw/images-v1/entry", "stale");
    first.write("home/fatsaw/results-v2/entry", "stale");
    first.write("home/fatsaw/notes.txt", "");
    let cache = |options: &str| in_own_build(&first, first.fatsaw("cache").args(options)).json();
    let entries = first
        .files("home/fatsaw")
        .into_iter()
        .filter(|it| it.contains("-v") && !it.ends_with('/') && !it.ends_with("ledger"));
    assert_eq!(cache("")["size"], entries.map(|entry| first.read(&entry).len()).sum::<usize>());
    assert_eq!(cache("--clear")["entries"], 0);
    assert_eq!(first.files("home/fatsaw"), ["home/fatsaw/notes.txt"]);
    assert_eq!(hits(&summary(run(&first, &alpha_link(19)))), (0, pieces));
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn the_links_of_one_build_share_the_cores_and_the_memory() {
    let sandbox = with_alpha(19);
    let lld = llvm_prefix(19).join("bin/lld");
    let version = format!("case \"$*\" in *--version*) exec {} \"$@\";; esac", lld.display());
    sandbox.write_script("llvm/lld", &format!("{version}\n{}", logging_overlaps(&lld)));
    let two_links = format!("{0} & {0}.2; wait $!", alpha_link(19));
    let overlaps = |limits: &str| {
        sandbox.write("log", "");
        let build = run(&sandbox, &format!("--cache-dir= {limits} sh -ec")).arg(&two_links);
        let said = summary(build.env("COMPILER_PATH", sandbox.path("llvm")));
        assert_mentions(&said, &["2 device links made faster"]);
        !sandbox.read("log").is_empty()
    };
    assert!(overlaps("-j4"));
    assert!(!overlaps("-j1"));
    assert!(!overlaps("-j4 --max-memory 1M"));
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn make_keeps_its_jobserver_and_its_tokens() {
    let sandbox = with_alpha(19);
    let fatsaw = env!("CARGO_BIN_EXE_fatsaw");
    sandbox.write(
        "Makefile",
        format!("all:\n\t+'{fatsaw}' run -q $(MAKE) -s link\nlink:\n\t+{}\n", alpha_link(19)),
    );
    // Make warns if the jobserver does not reach it, and if a token does not come back.
    let make = in_own_build(&sandbox, sandbox.command("make").args("-j3"));
    assert_eq!(make.env("FATSAW_PIECE_SIZE", "1").succeeds().stderr, "");
    assert!(sandbox.files("home/fatsaw").len() > 3);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn installed_stand_ins_need_only_compiler_path() {
    let sandbox = with_alpha(22);
    let setting = sandbox.fatsaw("run --install").arg("the linkers").succeeds().text();
    let script = format!("{setting}{}", alpha_link(22));
    let shell = in_own_build(&sandbox, sandbox.paste_into_sh(&script));
    assert_eq!(shell.succeeds().stderr, "");
    assert!(!sandbox.files("home/fatsaw").is_empty());
    assert_eq!(sandbox.link_and_record("alpha", "libalpha.so").image_count(), 1);

    sandbox.write("llvm/ld.lld", "a real linker");
    sandbox.fatsaw("run --install llvm").refuses(&["llvm/ld.lld", "no stand-in"]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn hipcc_links_in_pieces() {
    let sandbox = Sandbox::new();
    let kernels =
        "__device__ int count; __global__ void a() { ++count; } __global__ void b() { --count; }";
    sandbox.write("in.hip", format!("#include <hip/hip_runtime.h>\n{kernels} int main() {{}}"));
    let said = summary(run(&sandbox, "hipcc -fgpu-rdc --offload-arch=gfx90a in.hip -o program"));
    assert!(hits(&said).1 >= 2, "{said}");
    sandbox.fatsaw("verify --no-rdc --require-target gfx90a program").succeeds();
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn cmake_links_in_pieces_under_run_or_with_its_function() {
    for (generator, uses_function) in
        [("Unix Makefiles", true), ("Ninja", true), ("Unix Makefiles", false), ("Ninja", false)]
    {
        let sandbox = with_alpha(19);
        let function =
            if uses_function { "fatsaw_speed_up_links(alpha OPTIONS --piece-size 1)" } else { "" };
        sandbox.write(
            "CMakeLists.txt",
            format!(
                "cmake_minimum_required(VERSION 3.21)
                 set(CMAKE_CXX_COMPILER_FORCED ON)
                 project(alpha CXX)
                 find_package(Fatsaw REQUIRED)
                 add_library(alpha SHARED alpha_kernel.o alpha_device.o)
                 set_target_properties(alpha PROPERTIES LINKER_LANGUAGE CXX)
                 target_link_options(alpha PRIVATE --hip-link -no-hip-rt -fgpu-rdc --offload-arch=gfx908)
                 {function}"
            ),
        );
        let cmake =
            sandbox.command("cmake").args("-DCMAKE_CXX_COMPILER=clang++-19 -B").arg("the build");
        let cmake = cmake.arg(format!("-DFatsaw_DIR={}", project_root().join("cmake").display()));
        let cmake = cmake.arg(format!("-DFATSAW_EXECUTABLE={}", env!("CARGO_BIN_EXE_fatsaw")));
        cmake.arg("-G").arg(generator).succeeds();

        let build = if uses_function { sandbox.command("cmake") } else { run(&sandbox, "cmake") };
        let finished = build.arg("--build").arg("the build").succeeds();
        let said = finished.text() + &finished.stderr;
        assert_mentions(&said, &["fatsaw: 1 device link made faster"]);
        assert!(hits(said.split_once("fatsaw: ").unwrap().1).1 > 1, "{said}");
    }
}
