//! `prune` and `compress` on wheels and folders, judged by pip, by Python's own modules,
//! and by the same edit of the file alone.

use std::os::unix::fs::{MetadataExt, symlink};
use std::sync::LazyLock;

use super::{install, wheel_tool};
use crate::support::*;

const WHEEL: &str = "demo-1.0-py3-none-any.whl";
const KEEP: &str = "--keep gfx90a";
const ODD_NAME: &str = "tree/demo/a,\"é\"-stored.so";

struct Libraries {
    whole: Vec<u8>,
    pruned: Vec<u8>,
    without_gpu_code: Vec<u8>,
}

static LIBRARIES: LazyLock<Libraries> = LazyLock::new(|| {
    let sandbox = Sandbox::new();
    let source = "__global__ void set(int *data) { *data = 1; }";
    sandbox.compile_hip(19, "--offload-arch=gfx908 --offload-arch=gfx90a", "k.o", source);
    sandbox.write("plain.c", "int plain;");
    sandbox.run("cc -shared k.o -o whole.so");
    sandbox.run("cc -shared plain.c -o plain.so");
    sandbox.fatsaw(&format!("prune whole.so {KEEP} -o pruned.so")).succeeds();
    let [whole, pruned, without_gpu_code] =
        ["whole.so", "pruned.so", "plain.so"].map(|name| sandbox.read(name));
    assert!(pruned.len() < whole.len());
    Libraries { whole, pruned, without_gpu_code }
});

fn with_tree() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("tree/demo/libk.so", &LIBRARIES.whole);
    sandbox.write("tree/demo/plain.so.1", &LIBRARIES.without_gpu_code);
    sandbox.write("tree/demo/__init__.py", "# Nothing.\n".repeat(50));
    sandbox
}

/// Unlike pip, which writes a RECORD of its own, this shows the wheel's.
fn unpack(sandbox: &Sandbox, wheel: &str, folder: &str) {
    sandbox.run(&format!("python3 -X utf8 -m zipfile -e {wheel} {folder}"));
}

fn prune(sandbox: &Sandbox, arguments: &str) -> String {
    sandbox.fatsaw(&format!("prune {KEEP} {arguments}")).succeeds().stderr
}

fn is_pruned(sandbox: &Sandbox, file: &str) -> bool {
    let bytes = sandbox.read(file);
    assert!(bytes == LIBRARIES.pruned || bytes == LIBRARIES.whole, "{file} is neither");
    bytes == LIBRARIES.pruned
}

fn inode(sandbox: &Sandbox, file: &str) -> u64 {
    sandbox.path(file).metadata().unwrap().ino()
}

fn mode(sandbox: &Sandbox, file: &str) -> u32 {
    sandbox.path(file).metadata().unwrap().mode() & 0o7777
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_pruned_wheel_installs_with_pip() {
    let sandbox = with_tree();
    wheel_tool(&sandbox, &format!("make tree {WHEEL}"));
    let said = prune(&sandbox, &format!("{WHEEL} --out-dir out"));
    let size = sandbox.read(&format!("out/{WHEEL}")).len();
    assert_mentions(&said, &[&format!("{WHEEL}/demo/libk.so: "), &format!(" {size} after")]);
    assert!(!said.contains("plain") && !said.contains("total") && !said.contains("warning"));

    install(&sandbox, &format!("out/{WHEEL}"));
    assert!(is_pruned(&sandbox, "site/demo/libk.so"));
    assert_eq!(mode(&sandbox, "site/demo/libk.so") & 0o100, 0o100);
    wheel_tool(&sandbox, "record site");

    for (name, is_refused) in [("a", true), ("a.whl", true), ("a-1-py3-none-any.whl", false)] {
        let said = prune(&sandbox, &format!("{WHEEL} -o {name}"));
        assert_eq!(said.contains("pip will refuse the name"), is_refused, "{said}");
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_wheel_keeps_all_but_its_gpu_code_and_gets_a_true_record() {
    for quirks in ["", "crlf zip64 vendored"] {
        let sandbox = with_tree();
        sandbox.write(ODD_NAME, &LIBRARIES.whole);
        wheel_tool(&sandbox, &format!("make tree old.whl {quirks}"));
        prune(&sandbox, "old.whl -o new.whl");

        assert_eq!(
            wheel_tool(&sandbox, "entries new.whl"),
            wheel_tool(&sandbox, "entries old.whl")
        );
        unpack(&sandbox, "new.whl", "new");
        wheel_tool(&sandbox, "record new");
        assert!(is_pruned(&sandbox, &ODD_NAME.replace("tree", "new")));
        let record = String::from_utf8(sandbox.read("new/demo-1.0.dist-info/RECORD")).unwrap();
        let crlf_lines = if quirks.is_empty() { 0 } else { record.lines().count() };
        assert_eq!(record.matches("\r\n").count(), crlf_lines);
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn every_destination_gets_the_same_wheel() {
    let sandbox = with_tree();
    wheel_tool(&sandbox, "make tree old.whl");
    let old = sandbox.read("old.whl");
    let files = sandbox.files("");
    let plan = sandbox.fatsaw(&format!("prune {KEEP} old.whl --dry-run")).succeeds();
    assert_mentions(&plan.text(), &["old.whl/demo/libk.so: drop gfx908"]);
    assert!(sandbox.read("old.whl") == old && sandbox.files("") == files);

    let piped = sandbox.fatsaw(&format!("prune {KEEP} old.whl -o -")).succeeds().stdout;
    assert_eq!(prune(&sandbox, "old.whl old.whl --in-place"), plan.stderr);
    assert!(sandbox.read("old.whl") == piped && piped != old);

    let before = inode(&sandbox, "old.whl");
    assert_mentions(&prune(&sandbox, "old.whl --in-place"), &["nothing to change"]);
    prune(&sandbox, "old.whl -o same.whl");
    assert!(inode(&sandbox, "old.whl") == before && sandbox.read("same.whl") == piped);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_signature_of_the_old_record_is_left_out() {
    let sandbox = with_tree();
    wheel_tool(&sandbox, "make tree old.whl signed");
    let said = sandbox.fatsaw("compress old.whl -o new.whl").succeeds().stderr;
    assert_mentions(&said, &["RECORD.jws: this signature is left out", "ROCm 6.2"]);
    unpack(&sandbox, "new.whl", "new");
    wheel_tool(&sandbox, "record new");
    assert!(!sandbox.path("new/demo-1.0.dist-info/RECORD.jws").exists());
}

/// Adds links of each kind to `libk.so`, and some that lead out of the tree.
fn with_links() -> Sandbox {
    let sandbox = with_tree();
    sandbox.write("elsewhere/libfar.so", &LIBRARIES.whole);
    sandbox.write("elsewhere/python", &LIBRARIES.without_gpu_code);
    sandbox.run("chmod 750 tree/demo/libk.so");
    sandbox.run("ln tree/demo/libk.so tree/hard.so");
    sandbox.run("ln tree/demo/__init__.py tree/twin.py");
    symlink(sandbox.path("tree/demo/libk.so"), sandbox.path("tree/demo/absolute.so")).unwrap();
    for (target, link) in [
        ("demo/libk.so", "relative.so"),
        ("../tree/demo", "roundabout"),
        ("../elsewhere/libfar.so", "far.so"),
        ("../elsewhere/python", "python"),
        ("nothing", "dangling"),
    ] {
        symlink(target, sandbox.path("tree").join(link)).unwrap();
    }
    sandbox
}

#[track_caller]
fn assert_links_lead_to_one_pruned_file(sandbox: &Sandbox, root: &str, said: &str) {
    let library = format!("{root}/demo/libk.so");
    assert!(is_pruned(sandbox, &library) && mode(sandbox, &library) == 0o750);
    for link in ["hard.so", "demo/absolute.so", "relative.so", "roundabout/libk.so"] {
        assert_eq!(inode(sandbox, &format!("{root}/{link}")), inode(sandbox, &library), "{link}");
    }
    assert!(sandbox.path(root).join("dangling").is_symlink());
    assert!(!is_pruned(sandbox, &format!("{root}/far.so")));
    assert_mentions(said, &["tree/far.so stays as it is", "outside"]);
    assert!(said.matches("bytes before").count() == 1 && !said.contains("python"), "{said}");
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_folder_is_edited_in_place_and_nothing_outside_it() {
    let sandbox = with_links();
    sandbox.run("ln tree/demo/libk.so elsewhere/cached.so");
    let files = sandbox.files("");
    let plain = inode(&sandbox, "tree/demo/plain.so.1");
    prune(&sandbox, "tree --dry-run");
    assert!(!is_pruned(&sandbox, "tree/demo/libk.so"));

    let said = prune(&sandbox, "tree/demo tree tree/hard.so --in-place");
    assert_links_lead_to_one_pruned_file(&sandbox, "tree", &said);
    assert_mentions(&said, &["1 hard link outside the folder"]);
    assert!(!is_pruned(&sandbox, "elsewhere/cached.so"));
    assert_eq!((sandbox.files(""), inode(&sandbox, "tree/demo/plain.so.1")), (files, plain));
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn the_copy_of_a_folder_has_links_of_its_own() {
    let sandbox = with_links();
    sandbox.run("touch -d 2001-02-03 tree/twin.py");
    let said = prune(&sandbox, "tree --out-dir deep/out");
    assert_links_lead_to_one_pruned_file(&sandbox, "deep/out/tree", &said);
    assert!(!is_pruned(&sandbox, "tree/demo/libk.so"));
    let names = |root| sandbox.run(&format!("find {root} -printf %P,%y,%m,%n\\n"));
    assert_eq!(sorted(names("deep/out/tree").lines()), sorted(names("tree").lines()));
    assert_eq!(sandbox.run("date -r deep/out/tree/twin.py +%F"), "2001-02-03\n");

    let to = |output| sandbox.fatsaw(&format!("prune {KEEP} tree -o {output}"));
    to("deep").refuses(&["deep exists"]);
    to("tree/small").refuses(&["into itself"]);
    to("-").refuses(&["standard output"]);
    to("two elsewhere").refuses(&["-o takes one input"]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn wheels_and_installed_records_in_a_folder_follow() {
    let sandbox = with_tree();
    wheel_tool(&sandbox, "make tree old.whl vendored signed");
    unpack(&sandbox, "old.whl", "site");
    sandbox.run("cp old.whl site");
    prune(&sandbox, "old.whl -o new.whl");
    sandbox.run("install -D old.whl zips/named.zip");
    prune(&sandbox, "zips zips/named.zip --in-place");
    assert!(sandbox.read("zips/named.zip") == sandbox.read("new.whl"));

    for (destination, result) in [("-o copy", "copy"), ("--in-place", "site")] {
        let said = prune(&sandbox, &format!("site {destination}"));
        assert!(is_pruned(&sandbox, &format!("{result}/demo/libk.so")));
        assert!(sandbox.read(&format!("{result}/old.whl")) == sandbox.read("new.whl"));
        wheel_tool(&sandbox, &format!("record {result}"));
        let total = LIBRARIES.pruned.len() + sandbox.read("new.whl").len();
        assert_mentions(&said, &["is of the old RECORD", "total: ", &format!(" {total} after")]);
    }

    unpack(&sandbox, "old.whl", "other");
    let said = prune(&sandbox, "other/demo --in-place");
    assert_mentions(&said, &["demo-1.0.dist-info/RECORD is outside the folder"]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_gpu_or_a_member_may_be_in_any_file_but_must_be_in_one() {
    let sandbox = with_tree();
    sandbox.write("tree/first.so", &LIBRARIES.pruned);
    let edit = |flags| sandbox.fatsaw(&format!("prune tree --out-dir out {flags}"));
    edit("--keep gfx90a,gfx1100").refuses(&["gfx1100 would load", "only gfx908, gfx90a"]);
    edit("--keep gfx90a --member nothing").refuses(&["--member"]);
    let said = edit("--keep gfx908").succeeds().stderr;
    assert_mentions(&said, &["nothing for gfx908 is in fat binary 0 of tree/first.so"]);
    sandbox.fatsaw("compress tree --target gfx1100 --in-place").refuses(&["the selection"]);
    sandbox.fatsaw("compress tree --target gfx908 --member libk --in-place").succeeds();
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn objects_in_different_files_keep_the_same_targets_for_their_link() {
    let sandbox = Sandbox::new();
    let generic = "-fgpu-rdc -mcode-object-version=6 --offload-arch=gfx11-generic";
    sandbox.compile_hip(
        19,
        &format!("{generic} --offload-arch=gfx1100"),
        "a.o",
        "__device__ int a;",
    );
    sandbox.compile_hip(
        19,
        &format!("{generic} --offload-arch=gfx908"),
        "b.o",
        "__device__ int b;",
    );
    sandbox.run("install -D -t tree a.o b.o");
    wheel_tool(&sandbox, "make tree old.whl");
    sandbox.fatsaw("prune a.o b.o --keep gfx1100 --out-dir together").succeeds();
    sandbox.fatsaw("prune tree old.whl --keep gfx1100 --in-place").succeeds();
    unpack(&sandbox, "old.whl", "new");
    for object in ["tree/a.o", "tree/b.o", "new/a.o", "new/b.o"] {
        let expected = sandbox.read(&format!("together/{}", &object[object.len() - 3..]));
        assert!(sandbox.read(object) == expected, "{object}");
        assert_mentions(&sandbox.run(&format!("readelf -SW {object}")), &["gfx11-generic"]);
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_folder_from_extract_stays_as_it_is() {
    let sandbox = with_tree();
    sandbox.fatsaw("extract tree/demo/libk.so --host -o tree/parts").succeeds();
    sandbox.run("cp -r tree/parts before");
    sandbox.fatsaw("compress tree/parts --in-place").refuses(&["fatsaw extract", "manifest"]);
    assert_mentions(&prune(&sandbox, "tree --in-place"), &["tree/parts stays as it is"]);
    sandbox.run("diff -r before tree/parts");
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn after_one_failure_no_file_is_replaced() {
    let sandbox = with_tree();
    wheel_tool(&sandbox, "make tree sound.whl");
    sandbox.write("tree/z.so", &LIBRARIES.whole[..LIBRARIES.whole.len() / 2]);
    wheel_tool(&sandbox, "make tree damaged.whl");
    let sound = sandbox.read("sound.whl");
    for (input, name) in [("tree", "tree/z.so"), ("damaged.whl", "damaged.whl/z.so")] {
        for destination in ["--in-place", "--out-dir out"] {
            sandbox.fatsaw(&format!("compress sound.whl {input} {destination}")).refuses(&[name]);
        }
    }
    assert!(!is_pruned(&sandbox, "tree/demo/libk.so") && sandbox.read("sound.whl") == sound);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_signal_leaves_nothing_of_what_was_staged() {
    let sandbox = with_tree();
    wheel_tool(&sandbox, "make tree old.whl");
    sandbox.write("last.so", &LIBRARIES.whole);
    // Writing the last result blocks, since nobody reads the pipe.
    sandbox.run("mkdir out");
    sandbox.run("mkfifo out/last.so");
    let files = sandbox.files("");

    let fatsaw =
        sandbox.interruptible_fatsaw("compress tree old.whl last.so --out-dir out").start();
    wait_until("staging", || sandbox.path("out").read_dir().unwrap().count() == 3);
    fatsaw.dies_of(libc::SIGTERM);
    assert_eq!(sandbox.files(""), files);
}
