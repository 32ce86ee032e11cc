//! `ir`, with and without the cargo feature `llvm`.

use crate::support::*;

#[cfg(not(feature = "llvm"))]
#[test]
fn without_llvm_it_says_how_to_get_it() {
    Sandbox::with_corpus(19, "libalpha.a").fatsaw("ir libalpha.a").refuses(&["--features llvm"]);
}

#[cfg(feature = "llvm")]
#[test]
fn a_module_reads_as_llvm_dis_prints_it() {
    for clang in CLANGS {
        let sandbox = Sandbox::with_corpus(clang, "libgamma.a");
        let selection = "libgamma.a --member kernel --target gfx908";
        sandbox.write(
            "module.bc",
            sandbox.fatsaw(&format!("extract {selection} -o -")).succeeds().stdout,
        );
        let theirs = sandbox.llvm(22, "llvm-dis").args("module.bc -o -").succeeds().text();
        let ours = sandbox.fatsaw(&format!("ir {selection}")).succeeds().text();
        assert_mentions(ours.lines().next().unwrap(), &["libgamma.a(gamma_kernel.o)", "gfx908"]);
        assert_eq!(ours.split_once('\n').unwrap().1, theirs.split_once('\n').unwrap().1);
    }
}

#[cfg(feature = "llvm")]
#[test]
fn a_linked_module_defines_what_its_parts_only_declared() {
    let sandbox = Sandbox::with_corpus(16, "libalpha.a");
    let declared = |text: &str| {
        text.lines().filter(|line| line.starts_with("declare") && line.contains("alpha")).count()
    };
    assert_eq!(declared(&sandbox.fatsaw("ir libalpha.a --target gfx908").succeeds().text()), 1);
    let linked = sandbox.fatsaw("ir --link libalpha.a --target gfx908").succeeds().text();
    assert_eq!(declared(&linked), 0);
    sandbox.write("linked.ll", linked);
    sandbox.llvm(22, "llvm-as").args("linked.ll").succeeds();
    sandbox
        .fatsaw("ir --link libalpha.a libalpha.a --target gfx908")
        .refuses(&["alpha_device.o", "multiply defined"]);
}
