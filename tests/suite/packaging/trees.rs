//! Folders and wheels as inputs of `list` and `verify`.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use serde_json::Value;

use crate::support::*;

const MANUAL: &str = include_str!("../../../docs/packaging.md");
const KERNEL: &str = "__global__ void store(int *data) { *data = 1; }";

/// `pkg` has two archives for gfx908 and gfx90a:xnack+, and files without device code.
fn package() -> Sandbox {
    let sandbox = Sandbox::with_corpus(19, "libalpha.a libbeta.a");
    sandbox.write("pkg/lib/libalpha.a", sandbox.read("libalpha.a"));
    sandbox.write("pkg/lib/libbeta.a", sandbox.read("libbeta.a"));
    sandbox.write("pkg/bin/true", fs::read("/bin/true").unwrap());
    sandbox.write("pkg/bin/launcher.exe", "MZ");
    sandbox.write("pkg/lib/libc.so", "GROUP ( libc.so.6 )\n");
    sandbox.write("pkg/quotes.py", "PTX = '''\n.version 8.0\n.target sm_80\n'''\n");
    sandbox.write("pkg/empty", "");
    sandbox.run("ar qcS pkg/lib/windows.lib pkg/bin/launcher.exe");
    sandbox
}

fn add_library(sandbox: &Sandbox, path: &str, gpus: &str) {
    sandbox.compile_hip(22, &format!("--offload-arch={gpus}"), "kernel.o", KERNEL);
    sandbox.run("cc -shared kernel.o -o built.so");
    sandbox.write(path, sandbox.read("built.so"));
}

/// Packs what is in `folder`.
fn pack(sandbox: &Sandbox, folder: &str, wheel: &str) {
    let script = "import shutil, sys; \
                  shutil.move(shutil.make_archive('packed', 'zip', sys.argv[1]), sys.argv[2])";
    sandbox.command("python3").arg("-c").arg(script).arg(folder).arg(wheel).succeeds();
}

#[track_caller]
fn json(sandbox: &Sandbox, arguments: &str, status: i32) -> Value {
    serde_json::from_slice(&sandbox.fatsaw(arguments).arg("--json").exits(status).stdout).unwrap()
}

fn files_of(listing: &Value) -> Vec<String> {
    let mut files = rows(&listing["images"], &["path_in_package"]);
    files.dedup();
    files
}

fn served(document: &Value) -> Vec<String> {
    rows(&document["packages"][0]["gpus"], &["gpu"])
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_folder_and_its_wheel_list_what_their_files_list() {
    let sandbox = package();
    pack(&sandbox, "pkg", "pkg.whl");
    let fields = ["member", "target", "size"];
    let expected = rows(&json(&sandbox, "list libalpha.a libbeta.a", 0)["images"], &fields);
    for path in ["pkg", "pkg.whl"] {
        let listing = json(&sandbox, &format!("list {path}"), 0);
        assert_eq!(rows(&listing["images"], &fields), expected);
        assert_eq!(files_of(&listing), ["lib/libalpha.a", "lib/libbeta.a"]);
        assert_eq!(listing["images"][0]["file"], format!("{path}/lib/libalpha.a"));

        let said = sandbox.fatsaw("list").arg(path).succeeds().stderr;
        assert_mentions(&said, &["8 images in 2 files", "all of it: gfx908, gfx90a:xnack+\n"]);
        assert_eq!(said.lines().count(), 2, "{said}");
    }
    assert_eq!(sandbox.files("scratch"), [""; 0]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn files_without_device_code_leave_no_trace_in_a_report() {
    let sandbox = package();
    // Named directly, this archive fails for its index, and for the target.
    sandbox.write("one.c", "int one(void) { return 1; }");
    sandbox.run("cc -c one.c");
    sandbox.run("ar qcS pkg/lib/libhost.a one.o");
    add_library(&sandbox, "pkg/lib/libk.so", "gfx908");
    sandbox.run("objcopy --only-keep-debug built.so pkg/lib/libk.so.debug");

    let report = json(&sandbox, "verify pkg --require-target gfx908 --deny-warnings", 0);
    assert!(rows(&report["skipped"], &["file"]).iter().all(|file| file.ends_with("libk.so")));
    assert_eq!(report["images"], 9);
    assert_eq!(report["packages"][0]["files"], 3);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn each_file_must_serve_a_required_gpu_and_the_summary_says_the_same() {
    let sandbox = Sandbox::new();
    add_library(&sandbox, "pkg/libwide.so", "gfx908,gfx942");
    add_library(&sandbox, "pkg/libnarrow.so", "gfx942");
    pack(&sandbox, "pkg", "pkg.whl");
    for path in ["pkg", "pkg.whl"] {
        let report = json(&sandbox, &format!("verify {path} --require-target gfx942"), 0);
        assert_eq!(served(&report), ["gfx942"]);
        assert_eq!(served(&json(&sandbox, &format!("list {path} --target gfx908"), 0)), ["gfx942"]);

        let report = json(&sandbox, &format!("verify {path} --require-target gfx908"), 1);
        assert_eq!(rows(&report["findings"], &["code"]), ["missing-target"]);
        assert_eq!(report["findings"][0]["places"][0]["file"], format!("{path}/libnarrow.so"));
    }

    sandbox.write("pkg/k.ptx", "// A comment.\n.version 8.0\n.target sm_80\n");
    assert_eq!(served(&json(&sandbox, "verify pkg --require-target gfx942", 1)), [""; 0]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn files_for_single_gpus_are_judged_as_a_set() {
    let sandbox = Sandbox::new();
    for gpu in ["gfx908", "gfx942"] {
        let flags = format!("--offload-arch={gpu} --cuda-device-only");
        sandbox.compile_hip(22, &format!("{flags} --no-gpu-bundle-output"), "bare", KERNEL);
        sandbox.compile_hip(22, &format!("{flags} --offload-compress"), "bundled", KERNEL);
        sandbox.write(&format!("pkg/flat/kernels-{gpu}.hsaco"), sandbox.read("bare"));
        sandbox.write(&format!("pkg/split/amd-{gpu}/kernels.co"), sandbox.read("bundled"));
    }
    sandbox.write("library.ll", "target triple = \"nvptx64-nvidia-cuda\"\n");
    sandbox.llvm(22, "llvm-as").args("library.ll -o pkg/flat/library.bc").succeeds();

    let report = json(&sandbox, "verify pkg --require-target gfx908,gfx942", 0);
    assert_eq!(served(&report), ["gfx908", "gfx942"]);
    let said = sandbox.fatsaw("verify pkg --require-target gfx1100").exits(1).text();
    assert_mentions(&said, &["in pkg/flat, which", "in pkg/split/*, which"]);

    // One set does not make up for another, and a compiler's library for none.
    fs::remove_file(sandbox.path("pkg/flat/kernels-gfx942.hsaco")).unwrap();
    assert_eq!(served(&json(&sandbox, "verify pkg --require-target gfx942", 1)), ["gfx908"]);
    fs::remove_file(sandbox.path("pkg/flat/kernels-gfx908.hsaco")).unwrap();
    sandbox.fatsaw("verify pkg/flat --require-target sm_80").exits(1);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn the_images_in_an_extracted_folder_stay_with_their_fat_binaries() {
    let sandbox = Sandbox::with_corpus(19, "libalpha.a");
    sandbox.fatsaw("extract libalpha.a --host -o parts").succeeds();
    sandbox.fatsaw("verify parts --require-target gfx908,gfx90a:xnack+").succeeds();

    sandbox.compile_rdc(19, "narrow.o", KERNEL);
    sandbox.fatsaw("extract libalpha.a narrow.o -o more").succeeds();
    let said = sandbox.fatsaw("verify more --require-target gfx908").exits(1).text();
    assert_mentions(&said, &["gfx908 can load nothing from the images of narrow.o in more"]);

    fs::remove_file(sandbox.path("parts/alpha_kernel.gfx908.bc")).unwrap();
    sandbox.fatsaw("verify parts").refuses(&["alpha_kernel.gfx908.bc: it is missing"]);
}

#[test]
fn the_size_limit_applies_to_the_sum() {
    let sandbox = package();
    let images = json(&sandbox, "list libalpha.a libbeta.a", 0)["images"].take();
    let sum: u64 = elements(&images).iter().map(|it| it["stored_size"].as_u64().unwrap()).sum();
    sandbox.fatsaw(&format!("verify pkg --max-size {sum}")).succeeds();
    let said = sandbox.fatsaw(&format!("verify pkg --max-size {}", sum - 1)).exits(1).text();
    assert_mentions(&said, &[&format!("pkg has {sum} bytes"), "in pkg/lib/libbeta.a"]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_saved_list_compares_by_names_inside_the_package() {
    let sandbox = package();
    add_library(&sandbox, "pkg/lib/libk.so.1.0", "gfx908");
    pack(&sandbox, "pkg", "pkg-1.0.whl");
    sandbox.write("saved.json", sandbox.fatsaw("list --json pkg-1.0.whl").succeeds().stdout);

    sandbox.run("mv pkg prefix");
    sandbox.run("mv prefix/lib/libk.so.1.0 prefix/lib/libk.so.1.1");
    sandbox.fatsaw("verify prefix --expect saved.json").succeeds();

    sandbox.run("mv prefix/lib/libbeta.a prefix/bin");
    let said = sandbox.fatsaw("verify prefix --expect saved.json").exits(1).text();
    assert_mentions(&said, &["4 images gone, 4 new", "- lib/libbeta.a(", "+ bin/libbeta.a("]);
}

#[test]
fn every_gate_fails_for_a_package_without_device_code() {
    let sandbox = package();
    sandbox.write("saved.json", sandbox.fatsaw("list --json pkg").succeeds().stdout);
    sandbox.fatsaw("verify pkg/bin").succeeds();
    for gate in [
        "--require-target gfx908",
        "--forbid-target gfx942",
        "--max-size 1G",
        "--expect saved.json",
    ] {
        sandbox.fatsaw("verify pkg").args(gate).succeeds();
        let said = sandbox.fatsaw("verify pkg pkg/bin").args(gate).exits(1).text();
        assert_mentions(&said, &["fails for pkg/bin: it has no device code"]);
    }
    sandbox.fatsaw("verify pkg/bin --no-rdc").exits(1);
}

#[test]
fn a_file_that_fails_is_named_and_the_rest_go_on() {
    let sandbox = package();
    sandbox.write("pkg/lib/cut.so", &sandbox.read("pkg/bin/true")[..100]);
    sandbox.write("pkg/pointer.whl", "version https://git-lfs\n");
    assert_eq!(files_of(&json(&sandbox, "list pkg", 2)), ["lib/libalpha.a", "lib/libbeta.a"]);

    let report = json(&sandbox, "verify pkg --require-target gfx908", 2);
    assert_mentions(&report["unreadable"].to_string(), &["pkg/lib/cut.so", "pkg/pointer.whl"]);
    assert_eq!((&report["images"], served(&report).len()), (&8.into(), 0));
    assert!(!rows(&report["checks"], &["outcome"]).contains(&"passed".to_owned()));
}

#[test]
fn a_linked_file_counts_once_and_loops_end() {
    let sandbox = package();
    sandbox.write("outside/libgamma.a", sandbox.read("libalpha.a"));
    fs::hard_link(sandbox.path("pkg/lib/libbeta.a"), sandbox.path("pkg/lib/twin.a")).unwrap();
    for (link, target) in [
        ("pkg/a-first.a", "lib/libalpha.a"),
        ("pkg/lib64", "lib"),
        ("pkg/lib/up", ".."),
        ("pkg/lib/above", "../.."),
        ("pkg/itself", "itself"),
        ("pkg/dangling", "nothing"),
        ("pkg/view", "../outside"),
        ("pkg/view2", "../outside"),
        ("outside/back", "../pkg"),
    ] {
        symlink(target, sandbox.path(link)).unwrap();
    }
    sandbox.run("mkfifo pkg/pipe");
    let files = files_of(&json(&sandbox, "list pkg", 0));
    assert_eq!(files, ["lib/libalpha.a", "lib/libbeta.a", "view/libgamma.a"]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn an_unreadable_folder_is_an_error() {
    let sandbox = package();
    let closed = sandbox.path("pkg/bin");
    fs::set_permissions(&closed, fs::Permissions::from_mode(0o000)).unwrap();
    // Root reads anything, unless it gives up the capabilities for that.
    let mut command = sandbox.command("setpriv");
    if fs::read_dir(&closed).is_ok() {
        command = command.args("--bounding-set=-dac_override,-dac_read_search");
    }
    let finished = command.arg(env!("CARGO_BIN_EXE_fatsaw")).args("list pkg").finish();
    fs::set_permissions(&closed, fs::Permissions::from_mode(0o755)).unwrap();

    assert_eq!(finished.status, Some(2), "{}", finished.stderr);
    assert_mentions(&finished.stderr, &["pkg/bin: cannot read it: Permission denied"]);
    assert_mentions(&finished.text(), &["pkg/lib/libbeta.a"]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn few_files_are_open_at_a_time() {
    let sandbox = Sandbox::with_corpus(19, "alpha_kernel.o");
    for index in 0..100 {
        sandbox.write(&format!("pkg/{index}.o"), sandbox.read("alpha_kernel.o"));
    }
    pack(&sandbox, "pkg", "pkg.whl");
    let limited = sandbox.command("prlimit").env("RAYON_NUM_THREADS", "4").arg("--nofile=20");
    let listing = limited.arg(env!("CARGO_BIN_EXE_fatsaw")).args("list pkg pkg.whl").json();
    assert_eq!(rows(&listing["packages"], &["form", "files"]), ["folder 100", "wheel 100"]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn the_manuals_ci_step_fails_for_a_lost_gpu_and_for_growth() {
    let (_, section) = MANUAL.split_once("## A gate for CI").unwrap();
    let step = section.split("```").nth(1).unwrap().strip_prefix("sh\n").unwrap();
    let sandbox = Sandbox::new();
    sandbox.run("mkdir dist bin");
    symlink(env!("CARGO_BIN_EXE_fatsaw"), sandbox.path("bin/fatsaw")).unwrap();

    for (gpus, limit, failure) in [
        ("gfx90a,gfx942", "90M", None),
        ("gfx90a,gfx942", "1K", Some("error[too-large]")),
        ("gfx90a", "90M", Some("error[missing-target]")),
    ] {
        add_library(&sandbox, "pkg/foo/libfoo.so", gpus);
        pack(&sandbox, "pkg", "dist/foo-1.0-py3-none-linux_x86_64.whl");
        let script = format!("PATH=$PWD/bin:$PATH\n{}", step.replace("90M", limit));
        let finished = sandbox.paste_into_sh(&script).exits(failure.map_or(0, |_| 1));
        assert_mentions(&finished.text(), failure.as_slice());
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn cudas_device_library_is_passed_over() {
    let sandbox = package();
    let without = json(&sandbox, "list pkg", 0);
    let libdevice = cuda_toolkit().join("nvvm/libdevice/libdevice.10.bc");
    sandbox.write("pkg/lib/libdevice.10.bc", fs::read(libdevice).unwrap());
    assert_eq!(json(&sandbox, "list pkg", 0)["images"], without["images"]);
    sandbox.fatsaw("verify pkg").succeeds();
}
