//! Packages that fatsaw does not open, and folders under limits and on volumes.

use super::*;

fn with_packages() -> Sandbox {
    let sandbox = Sandbox::with_corpus(19, "libalpha.a");
    sandbox.write("p/usr/libalpha.a", sandbox.read("libalpha.a"));
    let control = "Package: a\nVersion: 1\nArchitecture: all\nMaintainer: none\nDescription: a\n";
    sandbox.write("p/DEBIAN/control", control);
    sandbox.write("all/a.rpm", b"\xed\xab\xee\xdb\x03\0");
    for command in [
        "dpkg-deb -b p all/a.deb",
        "tar -C p -cf all/plain usr",
        "tar -C p -czf all/a.TAR.GZ usr",
        "tar -C p -cJf all/a.txz usr",
        "python3 -m zipfile -c all/a.conda all/a.txz",
        "python3 -m zipfile -c all/a.zip p",
        "python3 -m zipfile -c all/data.npz p/DEBIAN",
        "gzip -k p/DEBIAN/control",
        "mv p/DEBIAN/control.gz all/manual.1.gz",
    ] {
        sandbox.run(command);
    }
    sandbox
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_package_is_refused_with_a_command_that_unpacks_it() {
    let sandbox = with_packages();
    for verb in ["list", "verify --forbid-target gfx908", "prune --keep gfx908 -o out", "diff p"] {
        for (file, tool) in [("a.deb", "dpkg-deb"), ("a.rpm", "cpio"), ("a.conda", "cph extract")] {
            sandbox.fatsaw(&format!("{verb} all/{file}")).refuses(&[file, tool]);
        }
    }
    for file in ["a.deb", "plain", "a.TAR.GZ", "a.txz"] {
        let name = format!("-odd: $name {file}");
        sandbox.write(&name, sandbox.read(&format!("all/{file}")));
        let message = sandbox.fatsaw("list --").arg(&name).refuses(&["unpack it"]);
        let command = message.split_once("its files: ").unwrap().1;
        sandbox.paste_into_sh(command).succeeds();
        sandbox.fatsaw("verify unpacked --forbid-target gfx908").exits(1);
        std::fs::remove_dir_all(sandbox.path("unpacked")).unwrap();
    }
    assert!(!elements(&sandbox.fatsaw("list all/a.zip").json()["images"]).is_empty());
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_package_inside_another_gets_a_warning_and_is_copied() {
    let sandbox = with_packages();
    let expected = ["a.TAR.GZ", "a.conda", "a.deb", "a.rpm", "a.txz", "a.zip", "plain"];
    sandbox.run("python3 -m zipfile -c all.whl all");
    for package in ["all", "all.whl"] {
        let listing = sandbox.fatsaw(&format!("list {package}")).json();
        let files = rows(&listing["packages"][0]["unopened"], &["file"]);
        assert_eq!(Vec::from_iter(files.iter().map(|it| it.rsplit('/').next().unwrap())), expected);
        for verb in ["list", "verify", "diff all"] {
            let run = sandbox.fatsaw(&format!("{verb} {package}")).succeeds();
            assert_mentions(&run.stderr, &["warning", "a.deb is a Debian package"]);
            assert!(
                !(run.text() + &run.stderr).contains("no device code,"),
                "{verb}: {}",
                run.stderr
            );
        }
        sandbox.fatsaw(&format!("verify {package} --deny-skipped")).exits(1);
        let gate = sandbox.fatsaw(&format!("verify {package} --forbid-target gfx908")).exits(1);
        assert_mentions(&gate.text(), &["no device code outside its unopened files"]);
    }

    sandbox.run("cp libalpha.a all");
    sandbox.fatsaw("verify all --require-target gfx908").succeeds();
    let said = sandbox.fatsaw("prune all --keep gfx908 -o small").succeeds().stderr;
    assert_mentions(&said, &["a.txz is a tar file"]);
    for file in expected {
        assert!(sandbox.read(&format!("small/{file}")) == sandbox.read(&format!("all/{file}")));
    }
}

#[test]
fn a_folder_is_walked_under_a_low_limit_on_memory() {
    let sandbox = Sandbox::with_corpus(19, "alpha_kernel.o");
    for name in ["tree/a/one.o", "tree/b/c/two.o"] {
        sandbox.write(name, sandbox.read("alpha_kernel.o"));
    }
    let limited =
        sandbox.command("prlimit").args("--as=600000000").arg(env!("CARGO_BIN_EXE_fatsaw"));
    let listing = limited.env("RAYON_NUM_THREADS", "64").args("list tree").json();
    assert_eq!(listing["packages"][0]["files"], 2);
}

#[test]
fn an_empty_output_folder_is_filled_and_not_replaced() {
    use std::os::unix::fs::MetadataExt;

    let sandbox = Sandbox::with_corpus(19, "libalpha.a");
    sandbox.write("tree/lib/libalpha.a", sandbox.read("libalpha.a"));
    std::fs::create_dir(sandbox.path("volume")).unwrap();
    let inode = || sandbox.path("volume").metadata().unwrap().ino();
    let before = inode();

    sandbox.fatsaw("prune tree --keep gfx1100 -o volume").refuses(&["gfx1100"]);
    assert_eq!(sandbox.path("volume").read_dir().unwrap().count(), 0);
    std::fs::create_dir(sandbox.path("volume/lost+found")).unwrap();
    sandbox.fatsaw("prune tree --keep gfx908 -o volume").succeeds();
    assert_eq!(
        (sandbox.files("volume/lib"), inode()),
        (vec!["volume/lib/libalpha.a".into()], before)
    );
    assert_eq!(sandbox.path("volume").read_dir().unwrap().count(), 2);
}
