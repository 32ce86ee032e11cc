//! Which lld `relink` runs.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use crate::support::*;

const RELINK: &str = "relink libalpha.a -o out.hipfb";

/// The major version of the lld that signed the code object in `out.hipfb`.
fn linker_used(sandbox: &Sandbox) -> u32 {
    let code_object = sandbox.unbundle("out.hipfb", "gfx908");
    let comment = String::from_utf8_lossy(elf::section(&code_object, ".comment"));
    let (_, version) = comment.split_once("LLD ").expect("lld's signature");
    version[..2].parse().unwrap()
}

/// Makes a folder of the sandbox hold `program`, under `name`.
fn folder_with(sandbox: &Sandbox, folder: &str, name: &str, program: &Path) -> PathBuf {
    let folder = sandbox.path(folder);
    std::fs::create_dir_all(&folder).unwrap();
    symlink(program, folder.join(name)).unwrap();
    folder
}

fn lld(version: u32) -> PathBuf {
    llvm_prefix(version).join("bin/ld.lld")
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn the_producers_own_version_is_preferred() {
    for clang in CLANGS {
        let sandbox = Sandbox::with_corpus(clang, "libalpha.a");
        sandbox.fatsaw(RELINK).succeeds();
        assert_eq!(linker_used(&sandbox), clang);
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn the_flag_takes_a_prefix_or_its_bin_folder_and_beats_rocm_path() {
    let sandbox = Sandbox::with_corpus(16, "libalpha.a");
    folder_with(&sandbox, "rocm/llvm/bin", "ld.lld", &lld(16));
    for (folder, version) in [(llvm_prefix(19), 19), (llvm_prefix(22).join("bin"), 22)] {
        sandbox
            .fatsaw(RELINK)
            .arg("--llvm")
            .arg(folder)
            .env("ROCM_PATH", sandbox.path("rocm"))
            .succeeds();
        assert_eq!(linker_used(&sandbox), version);
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn rocm_path_beats_the_installed_linkers() {
    let sandbox = Sandbox::with_corpus(16, "libalpha.a");
    folder_with(&sandbox, "rocm/llvm/bin", "ld.lld", &lld(19));
    sandbox.fatsaw(RELINK).env("ROCM_PATH", sandbox.path("rocm")).succeeds();
    assert_eq!(linker_used(&sandbox), 19);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn path_is_searched_and_a_linker_that_is_too_old_is_passed_over() {
    let sandbox = Sandbox::with_corpus(19, "libalpha.a");
    let folders = [
        folder_with(&sandbox, "old", "ld.lld", &lld(15)),
        folder_with(&sandbox, "new", "ld.lld-22", &lld(22)),
    ];
    sandbox
        .fatsaw(RELINK)
        .env("FATSAW_LLVM_DIRS", "")
        .env("PATH", std::env::join_paths(folders).unwrap())
        .succeeds();
    assert_eq!(linker_used(&sandbox), 22);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_machine_with_only_rust_can_relink() {
    let sandbox = Sandbox::with_corpus(19, "libalpha.a");
    let sysroot = sandbox.run("rustc --print sysroot");
    let path = folder_with(&sandbox, "bin", "rustc", &Path::new(sysroot.trim()).join("bin/rustc"));
    for output in ["out.a", "out.o"] {
        let relink = sandbox.fatsaw("relink libalpha.a -v -o").arg(output);
        let finished = relink.env("FATSAW_LLVM_DIRS", "").env("PATH", &path).succeeds();
        assert_mentions(&finished.stderr, &["rust"]);
        assert_eq!(sandbox.link_and_record("alpha", output).targets(0), TARGETS);
    }
}

#[test]
fn no_linker_at_all_is_an_error_that_says_what_to_do() {
    let sandbox = Sandbox::with_corpus(19, "libalpha.a");
    sandbox
        .fatsaw(RELINK)
        .env("FATSAW_LLVM_DIRS", "")
        .env("PATH", sandbox.path(""))
        .refuses(&["lld", "--llvm"]);
}

#[test]
fn the_flag_never_falls_back_to_another_linker() {
    let sandbox = Sandbox::with_corpus(19, "libalpha.a");
    sandbox.fatsaw(RELINK).args("--llvm nowhere").refuses(&["nowhere", "lld"]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_linker_older_than_the_bitcode_is_an_error_with_both_versions() {
    let sandbox = Sandbox::with_corpus(22, "libalpha.a");
    sandbox.fatsaw(RELINK).arg("--llvm").arg(llvm_prefix(19)).refuses(&["19", "22"]);

    let path = folder_with(&sandbox, "bin", "ld.lld", &lld(16));
    sandbox.fatsaw(RELINK).env("FATSAW_LLVM_DIRS", "").env("PATH", path).refuses(&["16", "22"]);
}
