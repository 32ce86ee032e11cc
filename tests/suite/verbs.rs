//! Every verb does its job on the corpus, with no other tools than a C compiler and its binutils.

use crate::support::*;

type Trial = fn(&Sandbox);

const VERBS: [(&str, Trial); 20] = [
    ("cache", cache),
    ("completions", completions),
    ("compress", compress),
    ("dedupe", dedupe),
    ("diff", diff),
    ("explain", explain),
    ("extract", extract),
    ("groups", groups),
    ("ir", ir),
    ("list", list),
    ("objcopy", objcopy),
    ("place", place),
    ("prune", prune),
    ("redefine", redefine),
    ("relink", relink),
    ("rename", rename),
    ("replace", replace),
    ("run", run),
    ("strip", strip),
    ("verify", verify),
];

#[test]
fn every_verb_works_on_the_corpus() {
    let sandbox = Sandbox::with_corpus(19, "libalpha.a alpha_kernel.o");
    let help = sandbox.fatsaw("--help").succeeds().text();
    let (_, commands) = help.split_once("Commands:\n").unwrap();
    let rows = commands.lines().take_while(|line| !line.is_empty());
    let verbs = rows.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    let verbs = sorted(verbs.filter(|verb| !["", "help"].contains(verb)));
    assert_eq!(verbs, VERBS.map(|(verb, _)| verb));

    sandbox.fatsaw("relink libalpha.a --cache-dir cache -o linked.o").succeeds();
    for (_, trial) in VERBS {
        trial(&sandbox);
    }
}

fn fat_binary(sandbox: &Sandbox, object: &str) -> Vec<u8> {
    elf::section(&sandbox.read(object), ".hip_fatbin").to_vec()
}

fn cache(sandbox: &Sandbox) {
    assert_ne!(sandbox.fatsaw("cache --cache-dir cache").json()["entries"], 0);
    assert_eq!(sandbox.fatsaw("cache --cache-dir cache --clear").json()["entries"], 0);
}

fn completions(sandbox: &Sandbox) {
    sandbox.write("completions", sandbox.fatsaw("completions bash").succeeds().stdout);
    let script = sandbox.command("bash").arg("-c").arg(". ./completions; complete -p fatsaw");
    assert_mentions(&script.succeeds().text(), &["-F _fatsaw"]);
}

fn compress(sandbox: &Sandbox) {
    sandbox.fatsaw("compress linked.o -o out.o").succeeds();
    let (before, after) = (fat_binary(sandbox, "linked.o"), fat_binary(sandbox, "out.o"));
    assert!(after.starts_with(b"CCOB") && after.len() < before.len());
}

fn dedupe(sandbox: &Sandbox) {
    sandbox.write("bundle", fat_binary(sandbox, "linked.o"));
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

fn diff(sandbox: &Sandbox) {
    sandbox.fatsaw("diff linked.o linked.o").succeeds();
    sandbox.fatsaw("prune linked.o --keep gfx908 -o out.o").succeeds();
    assert_mentions(&sandbox.fatsaw("diff linked.o out.o").exits(1).text(), &["gfx90a:xnack+"]);
}

fn explain(sandbox: &Sandbox) {
    let link = "-shared -Wl,--no-undefined alpha_kernel.o -o out.so";
    sandbox.write("log", sandbox.command("cc").args(link).exits(1).stderr);
    let findings = sandbox.fatsaw("explain --log log cc").args(link).exits(1).text();
    assert_mentions(&findings, &["error[needs-device-link]: alpha_kernel.o"]);
}

fn extract(sandbox: &Sandbox) {
    sandbox.fatsaw("extract linked.o --target gfx908 -o images").succeeds();
    let image = sandbox.files("images").into_iter().find(|it| it.ends_with(".hsaco")).unwrap();
    assert_mentions(&sandbox.run(&format!("readelf -sW {image}")), &["alpha_kernel", ".kd"]);
}

fn groups(sandbox: &Sandbox) {
    let groups = sandbox.fatsaw("groups libalpha.a").json();
    assert_eq!(elements(&groups["groups"][0]["members"]).len(), 2);
}

fn ir(sandbox: &Sandbox) {
    let process = sandbox.fatsaw("ir alpha_kernel.o --target gfx908");
    if cfg!(feature = "llvm") {
        assert_mentions(&process.succeeds().text(), &["amdgpu_kernel"]);
    } else {
        process.refuses(&["llvm"]);
    }
}

fn list(sandbox: &Sandbox) {
    let listing = sandbox.fatsaw("list alpha_kernel.o").json();
    assert_eq!(sorted(rows(&listing["images"], &["target"])), TARGETS);
}

fn objcopy(sandbox: &Sandbox) {
    assert_mentions(&sandbox.run("readelf -SW alpha_kernel.o"), &[".comment"]);
    sandbox.fatsaw("objcopy -R .comm* alpha_kernel.o out.o").succeeds();
    assert!(!sandbox.run("readelf -SW out.o").contains(".comment"));
}

fn place(sandbox: &Sandbox) {
    sandbox.fatsaw("place linked.o --linker lld -o out.o").succeeds();
    let sections = sandbox.run("readelf -SW out.o");
    assert_mentions(sections.lines().find(|line| line.contains("hip_fatbin")).unwrap(), &[" Al "]);
}

fn prune(sandbox: &Sandbox) {
    sandbox.fatsaw("prune linked.o --keep gfx908 -o out.o").succeeds();
    let pruned = fat_binary(sandbox, "out.o");
    assert!(bytes::contains(&pruned, b"gfx908") && !bytes::contains(&pruned, b"gfx90a"));
}

fn redefine(sandbox: &Sandbox) {
    sandbox.fatsaw("redefine alpha_kernel.o alpha_run=omega_run -o out.o").succeeds();
    assert_mentions(&sandbox.run("nm out.o"), &["T omega_run"]);
}

fn relink(sandbox: &Sandbox) {
    sandbox.run("cc -shared linked.o -o out.so");
    assert!(!sandbox.run("nm -u out.so").contains("fatbin"));
    assert!(bytes::contains(&fat_binary(sandbox, "out.so"), b"alpha_kernel"));
}

fn rename(sandbox: &Sandbox) {
    sandbox.fatsaw("rename alpha_kernel.o .comment=.remark -o out.o").succeeds();
    assert_mentions(&sandbox.run("readelf -SW out.o"), &[".remark"]);
}

fn replace(sandbox: &Sandbox) {
    sandbox.fatsaw("extract linked.o --target gfx908 -o original").succeeds();
    let image = sandbox.files("original").into_iter().find(|it| it.ends_with(".hsaco")).unwrap();
    sandbox.write("new.hsaco", [sandbox.read(&image), b"a mark".to_vec()].concat());
    sandbox.fatsaw("replace linked.o --target gfx908 --with new.hsaco -o out.o").succeeds();
    assert!(bytes::contains(&fat_binary(sandbox, "out.o"), b"a mark"));
}

fn run(sandbox: &Sandbox) {
    let script = "test -x \"${COMPILER_PATH%%:*}/ld.lld\" && exit 3";
    let process = sandbox.fatsaw("run --cache-dir cache sh -c").arg(script);
    assert_mentions(&process.exits(3).stderr, &["no device link"]);
}

fn strip(sandbox: &Sandbox) {
    assert_mentions(&sandbox.run("readelf -SW alpha_kernel.o"), &["gfx908"]);
    sandbox.fatsaw("strip alpha_kernel.o -o out.o").succeeds();
    assert!(!sandbox.run("readelf -SW out.o").contains("gfx908"));
}

fn verify(sandbox: &Sandbox) {
    sandbox.fatsaw("verify linked.o --no-rdc --require-target gfx908").succeeds();
    sandbox.fatsaw("verify libalpha.a --no-rdc").exits(1);
}
