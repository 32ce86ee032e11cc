//! How many links run at once, where they run, and what an interruption leaves.

use crate::support::*;

const RELINK: &str = "relink libalpha.a libbeta.a --llvm llvm -o out.a";

/// Two libraries of two targets each, and in `llvm/` an lld that runs `body` in place of a link.
fn with_linker(body: &str) -> Sandbox {
    let sandbox = Sandbox::with_corpus(19, "libalpha.a libbeta.a");
    let lld = llvm_prefix(19).join("bin/ld.lld");
    sandbox.write_script(
        "llvm/ld.lld",
        &format!("lld={}\n[ \"$1\" = --version ] && exec $lld --version\n{body}", lld.display()),
    );
    sandbox
}

/// The most links that ran at once. Each link waits until `expected` links have started, and then
/// lingers.
fn most_at_once(expected: usize, run: impl Fn(&Sandbox)) -> usize {
    let sandbox = with_linker(&format!(
        "echo start >> log
         until [ $(grep -c start log) -ge {expected} ]; do sleep 0.05; done
         sleep 0.1; $lld \"$@\" && echo end >> log"
    ));
    run(&sandbox);
    let log = String::from_utf8(sandbox.read("log")).unwrap();
    assert_eq!(log.lines().count(), 8);
    let running = log.lines().scan(0, |running, line| {
        *running = if line == "start" { *running + 1 } else { *running - 1 };
        Some(*running)
    });
    running.max().unwrap()
}

fn relink_with(options: &str) -> impl Fn(&Sandbox) {
    move |sandbox| drop(sandbox.fatsaw(&format!("{RELINK} {options}")).succeeds())
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn no_more_links_run_at_once_than_asked_for() {
    assert_eq!(most_at_once(1, relink_with("-j1")), 1);
    assert_eq!(most_at_once(3, relink_with("-j3")), 3);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn the_memory_budget_limits_them_but_one_always_runs() {
    assert_eq!(most_at_once(2, relink_with("-j96 --max-memory 250M")), 2);
    assert_eq!(most_at_once(1, relink_with("-j96 --max-memory 1M")), 1);
}

fn under_make(recipe_prefix: &str) -> impl Fn(&Sandbox) {
    move |sandbox| {
        sandbox.write(
            "Makefile",
            format!("all:\n\t{recipe_prefix}'{}' {RELINK} -q -j96\n", env!("CARGO_BIN_EXE_fatsaw")),
        );
        // Make complains if a token does not come back.
        assert_eq!(sandbox.command("make").args("-j3").succeeds().stderr, "");
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn makes_jobserver_limits_them() {
    assert_eq!(most_at_once(3, under_make("+")), 3);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_jobserver_that_make_names_but_withholds_is_ignored() {
    assert_eq!(most_at_once(4, under_make("")), 4);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn the_largest_link_starts_first() {
    let sandbox = Sandbox::new();
    for (name, statements) in [("small", 1), ("large", 40), ("middle", 10)] {
        let body = "*data = *data * 3 + 1;".repeat(statements);
        sandbox.compile_rdc(
            19,
            &format!("{name}.o"),
            &format!("__global__ void {name}(volatile int *data) {{ {body} }}"),
        );
    }
    let commands =
        sandbox.fatsaw("relink -v -j1 small.o large.o middle.o -o out.a").succeeds().stderr;
    assert!(
        ["large.bc", "middle.bc", "small.bc"].map(|name| commands.find(name).unwrap()).is_sorted(),
        "{commands}"
    );
}

/// A link that never ends, and has a child of its own.
fn hanging_link() -> String {
    format!("{LONG_SLEEP} & echo $$ $! >> processes; wait $!")
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn an_interruption_ends_all_children_and_leaves_no_file() {
    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
        let sandbox = with_linker(&hanging_link());
        sandbox.write("out.a", "the last good output");
        sandbox.write("processes", "");
        let before = sandbox.files("");
        let fatsaw = sandbox.interruptible_fatsaw(RELINK).arg("-j2").start();
        wait_until("the start of two links", || sandbox.processes().len() == 4);
        assert!(!sandbox.files("scratch").is_empty());

        fatsaw.dies_of(signal);
        wait_until("the end of all children", || {
            sandbox.processes().iter().all(|process| has_ended(process))
        });
        assert_eq!(sandbox.files(""), before);
        assert_eq!(sandbox.read("out.a"), b"the last good output");
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn one_failed_link_ends_the_others() {
    let hang = hanging_link();
    let sandbox = with_linker(&format!(
        "case \"$*\" in *gfx908*) {hang};; *) until [ -s processes ]; do sleep 0.02; done; echo out of luck; exit 1;; esac"
    ));
    sandbox.write("processes", "");
    sandbox.fatsaw(&format!("{RELINK} -j4")).refuses(&["out of luck", "gfx90a:xnack+"]);
    wait_until("the end of all children", || {
        sandbox.processes().iter().all(|process| has_ended(process))
    });
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_launcher_runs_each_link_in_a_folder_beside_the_output() {
    let sandbox = Sandbox::with_corpus(19, "libalpha.a");
    sandbox.write("build/keep", "");
    sandbox.write_script("launch", "echo \"[$1] $*\" >> launched; shift; exec \"$@\"");
    sandbox.fatsaw("relink libalpha.a -o local.a").succeeds();
    sandbox
        .fatsaw("relink libalpha.a -o build/out.a --launcher")
        .arg("./launch 'two words;$HOME'")
        .succeeds();
    assert!(sandbox.read("build/out.a") == sandbox.read("local.a"));
    assert_eq!(sandbox.files("build"), ["build/keep", "build/out.a"]);
    let launched = String::from_utf8(sandbox.read("launched")).unwrap();
    assert_eq!(launched.lines().count(), 1, "both small links share a launch");
    for line in launched.lines() {
        assert_mentions(
            line,
            &["[two words;$HOME]", "ld.lld", sandbox.path("build/fatsaw-").to_str().unwrap()],
        );
    }
    sandbox
        .fatsaw("relink libalpha.a -o x.a --launcher no-such-launcher")
        .refuses(&["no-such-launcher"]);
    sandbox.fatsaw("relink libalpha.a -o x.a --launcher true").refuses(&["left no output"]);
}
