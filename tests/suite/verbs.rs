//! Every verb does its job on the corpus, with no other tools than a C compiler and its binutils.

use std::sync::LazyLock;

use crate::support::*;

#[test]
fn each_verb_has_a_test_in_this_file() {
    let help = Sandbox::new().fatsaw("--help").succeeds().text();
    let rows = help.lines().take_while(|&line| line != "Options:");
    let verbs = rows.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    let verbs = Vec::from_iter(verbs.filter(|verb| !["", "help"].contains(verb)));
    assert!(verbs.contains(&"relink"));
    for verb in verbs {
        assert_mentions(include_str!("verbs.rs"), &[&format!("#[test]\nfn {verb}() {{")]);
    }
}

#[test]
fn help_explains_a_finding() {
    let sandbox = Sandbox::new();
    let text = sandbox.fatsaw("help too-large").succeeds().text();
    assert_mentions(&text, &["`--max-size`", "folder or wheel (docs/packaging.md)"]);
    assert!(!text.contains("unexpected-images"));
    assert_mentions(&sandbox.fatsaw("help list").succeeds().text(), &["Usage: fatsaw list"]);
    sandbox.fatsaw("help too-small").refuses(&["too-small"]);
}

/// Returns a sandbox with an rdc library, one of its objects, and its relink as `linked.o`.
fn with_alpha() -> Sandbox {
    static LINKED: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let sandbox = Sandbox::with_corpus(19, "libalpha.a");
        sandbox.fatsaw("relink libalpha.a -o linked.o").succeeds();
        sandbox.read("linked.o")
    });
    let sandbox = Sandbox::with_corpus(19, "libalpha.a alpha_kernel.o");
    sandbox.write("linked.o", &*LINKED);
    sandbox
}

fn fat_binary(sandbox: &Sandbox, object: &str) -> Vec<u8> {
    elf::section(&sandbox.read(object), ".hip_fatbin").to_vec()
}

#[test]
fn cache() {
    let sandbox = with_alpha();
    sandbox.fatsaw("relink libalpha.a --cache-dir cache -o out.o").succeeds();
    assert_ne!(sandbox.fatsaw("cache --cache-dir cache").json()["entries"], 0);
    assert_eq!(sandbox.fatsaw("cache --cache-dir cache --clear").json()["entries"], 0);
}

#[test]
fn completions() {
    let sandbox = with_alpha();
    sandbox.write("completions", sandbox.fatsaw("completions bash").succeeds().stdout);
    let script = sandbox.shell(". ./completions; complete -p fatsaw");
    assert_mentions(&script.succeeds().text(), &["-F _fatsaw"]);
}

#[test]
fn compress() {
    let sandbox = with_alpha();
    sandbox.fatsaw("compress linked.o -o out.o").succeeds();
    let before = fat_binary(&sandbox, "linked.o");
    let after = fat_binary(&sandbox, "out.o");
    assert!(after.starts_with(b"CCOB") && after.len() < before.len());
}

#[test]
fn dedupe() {
    let sandbox = with_alpha();
    sandbox.write("bundle", fat_binary(&sandbox, "linked.o"));
    for name in ["first", "second"] {
        let source = format!(
            ".section .hip_fatbin,\"a\"\n.globl __hip_fatbin\n__hip_fatbin: .incbin \"bundle\"\n\
             .data\n.globl {name}\n{name}: .quad __hip_fatbin\n"
        );
        sandbox.write(&format!("{name}.s"), source);
    }
    sandbox.run("cc -c first.s second.s");
    let link = "-shared first.o second.o -o both.so";
    assert_mentions(&sandbox.command("cc").args(link).exits(1).stderr, &["__hip_fatbin"]);
    sandbox.fatsaw("dedupe first.o second.o --in-place").succeeds();
    sandbox.command("cc").args(link).succeeds();
}

#[test]
fn diff() {
    let sandbox = with_alpha();
    sandbox.fatsaw("diff linked.o linked.o").succeeds();
    sandbox.fatsaw("prune linked.o --keep gfx908 -o out.o").succeeds();
    assert_mentions(&sandbox.fatsaw("diff linked.o out.o").exits(1).text(), &["gfx90a:xnack+"]);
}

#[test]
fn explain() {
    let sandbox = with_alpha();
    let link = "-shared -Wl,--no-undefined alpha_kernel.o -o out.so";
    sandbox.write("log", sandbox.command("cc").args(link).exits(1).stderr);
    let findings = sandbox.fatsaw("explain --log log cc").args(link).exits(1).text();
    assert_mentions(&findings, &["error[needs-device-link]: alpha_kernel.o"]);
}

#[test]
fn extract() {
    let sandbox = with_alpha();
    sandbox.fatsaw("extract linked.o --target gfx908 -o images").succeeds();
    let image = sandbox.files("images").into_iter().find(|it| it.ends_with(".hsaco")).unwrap();
    assert_mentions(&sandbox.run(&format!("readelf -sW {image}")), &["alpha_kernel", ".kd"]);
}

#[test]
fn groups() {
    let sandbox = with_alpha();
    let groups = sandbox.fatsaw("groups libalpha.a").json();
    assert_eq!(elements(&groups["groups"][0]["members"]).len(), 2);
}

#[test]
fn ir() {
    let sandbox = with_alpha();
    let process = sandbox.fatsaw("ir alpha_kernel.o --target gfx908");
    if cfg!(feature = "llvm") {
        assert_mentions(&process.succeeds().text(), &["amdgpu_kernel"]);
    } else {
        process.refuses(&["llvm"]);
    }
}

#[test]
fn list() {
    let sandbox = with_alpha();
    let listing = sandbox.fatsaw("list alpha_kernel.o").json();
    assert_eq!(sorted(rows(&listing["images"], &["target"])), TARGETS);
}

#[test]
fn objcopy() {
    let sandbox = with_alpha();
    assert_mentions(&sandbox.run("readelf -SW alpha_kernel.o"), &[".comment"]);
    sandbox.fatsaw("objcopy -R .comm* alpha_kernel.o out.o").succeeds();
    assert!(!sandbox.run("readelf -SW out.o").contains(".comment"));
}

#[test]
fn place() {
    let sandbox = with_alpha();
    sandbox.fatsaw("place linked.o --linker lld -o out.o").succeeds();
    let sections = sandbox.run("readelf -SW out.o");
    assert_mentions(sections.lines().find(|line| line.contains("hip_fatbin")).unwrap(), &[" Al "]);
}

#[test]
fn prune() {
    let sandbox = with_alpha();
    sandbox.fatsaw("prune linked.o --keep gfx908 -o out.o").succeeds();
    let pruned = fat_binary(&sandbox, "out.o");
    assert!(bytes::contains(&pruned, b"gfx908") && !bytes::contains(&pruned, b"gfx90a"));
}

#[test]
fn redefine() {
    let sandbox = with_alpha();
    sandbox.fatsaw("redefine alpha_kernel.o alpha_run=omega_run -o out.o").succeeds();
    assert_mentions(&sandbox.run("nm out.o"), &["T omega_run"]);
}

#[test]
fn relink() {
    let sandbox = with_alpha();
    sandbox.run("cc -shared linked.o -o out.so");
    assert!(!sandbox.run("nm -u out.so").contains("fatbin"));
    assert!(bytes::contains(&fat_binary(&sandbox, "out.so"), b"alpha_kernel"));
}

#[test]
fn rename() {
    let sandbox = with_alpha();
    sandbox.fatsaw("rename alpha_kernel.o .comment=.remark -o out.o").succeeds();
    assert_mentions(&sandbox.run("readelf -SW out.o"), &[".remark"]);
}

#[test]
fn replace() {
    let sandbox = with_alpha();
    sandbox.fatsaw("extract linked.o --target gfx908 -o original").succeeds();
    let image = sandbox.files("original").into_iter().find(|it| it.ends_with(".hsaco")).unwrap();
    sandbox.write("new.hsaco", [sandbox.read(&image), b"a mark".to_vec()].concat());
    sandbox.fatsaw("replace linked.o --target gfx908 --with new.hsaco -o out.o").succeeds();
    assert!(bytes::contains(&fat_binary(&sandbox, "out.o"), b"a mark"));
}

#[test]
fn run() {
    let sandbox = with_alpha();
    let script = "test -x \"${COMPILER_PATH%%:*}/ld.lld\" && exit 3";
    let process = sandbox.fatsaw("run --cache-dir cache sh -c").arg(script);
    assert_mentions(&process.exits(3).stderr, &["no device link"]);
}

#[test]
fn strip() {
    let sandbox = with_alpha();
    assert_mentions(&sandbox.run("readelf -SW alpha_kernel.o"), &["gfx908"]);
    sandbox.fatsaw("strip alpha_kernel.o -o out.o").succeeds();
    assert!(!sandbox.run("readelf -SW out.o").contains("gfx908"));
}

#[test]
fn verify() {
    let sandbox = with_alpha();
    sandbox.fatsaw("verify linked.o --no-rdc --require-target gfx908").succeeds();
    sandbox.fatsaw("verify libalpha.a --no-rdc").exits(1);
}
