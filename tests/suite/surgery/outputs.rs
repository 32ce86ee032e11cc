//! Where results go, and what is left when an edit fails.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};

use super::meaning::names_with;
use crate::support::*;

fn is_stripped(sandbox: &Sandbox, file: &str) -> bool {
    names_with(&sandbox.read(file), "section", "CLANG").is_empty()
}

fn contents(sandbox: &Sandbox) -> Vec<(String, Vec<u8>)> {
    let files = sandbox.files("").into_iter().filter(|file| sandbox.path(file).is_file());
    files.map(|file| (file.clone(), sandbox.read(&file))).collect()
}

#[test]
fn an_edit_needs_exactly_one_destination_that_fits() {
    let sandbox = Sandbox::with_corpus(19, "libalpha.a libbeta.a");
    sandbox.write("other/libalpha.a", sandbox.read("libbeta.a"));
    sandbox.fatsaw("strip libalpha.a").refuses(&["-o", "--out-dir", "--in-place"]);
    sandbox.fatsaw("strip libalpha.a -o x --in-place").refuses(&["--in-place"]);
    sandbox.fatsaw("strip libalpha.a -o x --write-through").refuses(&["--write-through"]);
    sandbox.fatsaw("strip libalpha.a libbeta.a -o x").refuses(&["one input"]);
    sandbox.fatsaw("strip libalpha.a -o absent/x").refuses(&["absent/x"]);
    sandbox.fatsaw("strip libalpha.a other/libalpha.a --out-dir out").refuses(&["out/libalpha.a"]);
    sandbox.fatsaw("strip - --in-place").stdin("libalpha.a").refuses(&["-o"]);
    let uri = format!("file://{}#offset=8", sandbox.path("libalpha.a").display());
    sandbox.fatsaw("strip --in-place").arg(uri).refuses(&["part of a file"]);

    sandbox.fatsaw("strip libalpha.a libbeta.a --out-dir out/new").succeeds();
    assert!(is_stripped(&sandbox, "out/new/libbeta.a") && !is_stripped(&sandbox, "libbeta.a"));
    assert_eq!(
        sandbox.fatsaw("strip - -o -").stdin("libalpha.a").succeeds().stdout,
        sandbox.read("out/new/libalpha.a")
    );
}

#[test]
fn modes_and_symbolic_links_stay_and_hard_links_keep_the_original() {
    let sandbox = Sandbox::with_corpus(19, "libalpha.a");
    let mode = |file| sandbox.path(file).metadata().unwrap().mode() & 0o7777;
    fs::set_permissions(sandbox.path("libalpha.a"), Permissions::from_mode(0o450)).unwrap();
    symlink("libalpha.a", sandbox.path("soft.a")).unwrap();
    fs::hard_link(sandbox.path("libalpha.a"), sandbox.path("hard.a")).unwrap();
    sandbox.fatsaw("strip soft.a -o copy.a").succeeds();
    let run = sandbox.fatsaw("strip --in-place soft.a libalpha.a").succeeds();
    assert_mentions(&run.stderr, &["1 other hard link"]);
    assert!(sandbox.path("soft.a").is_symlink());
    assert!(is_stripped(&sandbox, "libalpha.a") && !is_stripped(&sandbox, "hard.a"));
    assert_eq!([mode("libalpha.a"), mode("copy.a")], [0o450; 2]);

    let inode = || sandbox.path("libalpha.a").metadata().unwrap().ino();
    let before = inode();
    sandbox.fatsaw("strip --in-place libalpha.a").succeeds();
    assert_eq!(inode(), before, "a file with nothing to change was rewritten");
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn the_members_of_a_thin_archive_change_only_on_request() {
    let sandbox = Sandbox::new();
    sandbox.write("lib/objects/unit.c", "int old_name(void) { return 4; }");
    sandbox.run("cc -c lib/objects/unit.c -o lib/objects/unit.o");
    sandbox.compile_host(
        "cc",
        "main.c",
        "int new_name(void);\nint main(void) { return new_name(); }",
    );
    sandbox.run("ar rcT lib/one.a lib/objects/unit.o");
    sandbox.run("ar rcT lib/two.a lib/objects/unit.o");
    let member = sandbox.read("lib/objects/unit.o");

    let run = sandbox.fatsaw("redefine --in-place lib/one.a old_name=new_name").succeeds();
    assert_mentions(&run.stderr, &["thin archive"]);
    assert_eq!(sandbox.read("lib/objects/unit.o"), member);
    assert_eq!(sandbox.index("lib/one.a"), ["new_name in unit.o"]);
    assert_eq!(sandbox.status_of("main.o lib/one.a"), Some(4));

    sandbox.fatsaw("redefine --in-place --write-through lib/two.a old_name=new_name").succeeds();
    assert!(sandbox.read("lib/two.a").starts_with(b"!<thin>"));
    assert_eq!(sandbox.status_of("main.o lib/two.a"), Some(4));
    assert_eq!(sandbox.status_of("main.o lib/objects/unit.o"), Some(4));
}

#[test]
fn one_bad_input_leaves_all_as_they_were() {
    let sandbox = Sandbox::with_corpus(19, "libalpha.a beta_kernel.o");
    sandbox.write("cut.o", &sandbox.read("beta_kernel.o")[..2000]);
    let before = contents(&sandbox);
    sandbox
        .fatsaw("strip --in-place libalpha.a cut.o beta_kernel.o")
        .refuses(&["cut.o", "truncated"]);
    assert!(contents(&sandbox) == before);
}

#[test]
fn a_full_disk_leaves_all_inputs_as_they_were() {
    let sandbox = Sandbox::with_corpus(19, "alpha_kernel.o beta_kernel.o");
    sandbox.write("filler", vec![b'x'; 200_000]);
    sandbox.run("ar rc large.a beta_kernel.o filler");
    let before = contents(&sandbox);
    // The limit lets the first result through and cuts the second short, as a disk that fills up
    // does.
    let limited =
        sandbox.command("prlimit").arg("--fsize=100000").arg(env!("CARGO_BIN_EXE_fatsaw"));
    limited.args("strip --in-place alpha_kernel.o large.a").refuses(&["cannot write large.a"]);
    sandbox
        .fatsaw("objcopy -R __CLANG* --dump-section .text=/dev/full alpha_kernel.o")
        .refuses(&["No space left"]);
    assert!(contents(&sandbox) == before);
}

#[test]
fn an_interrupted_edit_leaves_its_inputs_as_they_were() {
    for signal in [libc::SIGTERM, libc::SIGKILL] {
        let sandbox = Sandbox::with_corpus(19, "alpha_kernel.o beta_kernel.o");
        // Nobody reads this pipe, so the edit stops at its second output, with the first output
        // staged.
        sandbox.run("mkdir out");
        sandbox.run("mkfifo out/beta_kernel.o");
        symlink("../alpha_kernel.o", sandbox.path("out/alpha_kernel.o")).unwrap();
        let before = contents(&sandbox);
        let strip = "strip alpha_kernel.o beta_kernel.o --out-dir out";
        let fatsaw = sandbox.interruptible_fatsaw(strip).start();
        wait_until("staging", || sandbox.files("").iter().any(|file| file.starts_with(".fatsaw-")));
        fatsaw.dies_of(signal);
        let mut after = contents(&sandbox);
        // Nothing can clean up after SIGKILL.
        after.retain(|(file, _)| signal != libc::SIGKILL || !file.starts_with(".fatsaw-"));
        assert!(after == before);
    }
}
