//! What no accident may do: poison the cache, leave a child or a file behind, or mix two outputs.

use std::fs::File;
use std::io::{Read, Write};

use crate::support::*;

fn kernel_storing(sandbox: &Sandbox, name: &str, value: u32) {
    let source =
        format!("__global__ void {name}_kernel(int *data) {{ *data = {value}; }} LAUNCHER({name})");
    sandbox.compile_rdc(19, &format!("{name}.o"), &source);
}

fn stores(sandbox: &Sandbox, file: &str, value: u32) -> bool {
    bytes::contains(&sandbox.read(file), &value.to_le_bytes())
}

/// `padding.o`, which makes an archive large enough to be mapped.
fn padding(sandbox: &Sandbox, size: usize) {
    sandbox.object_with_section("padding.o", ".rodata", &vec![1; size]);
}

const OLD: u32 = 0x5a01_c0de;
const NEW: u32 = 0x5a02_c0de;

#[test]
#[ignore = "needs scripts/install-tools"]
fn an_input_that_is_rewritten_meanwhile_fails_the_run_and_poisons_nothing() {
    let sandbox = Sandbox::new();
    padding(&sandbox, 100_000);
    for (value, archive) in [(OLD, "old.a"), (NEW, "new.a")] {
        kernel_storing(&sandbox, "a", value);
        kernel_storing(&sandbox, "b", value);
        sandbox.run(&format!("ar qc {archive} a.o b.o padding.o"));
    }
    sandbox.write_script("launch", "mkdir once 2>&- && cat new.a > lib.a; exec \"$@\"");
    for cache in ["--cache-dir=", "--cache-dir=cache"] {
        sandbox.run("cp old.a lib.a");
        sandbox.run("rm -rf once");
        let racy =
            sandbox.fatsaw(&format!("relink lib.a -j1 --launcher ./launch {cache} -o racy.a"));
        assert_mentions(&racy.exits(2).stderr, &["changed while it was read"]);
    }
    sandbox.fatsaw("relink old.a --cache-dir cache -o out.a").succeeds();
    assert!(stores(&sandbox, "out.a", OLD) && !stores(&sandbox, "out.a", NEW));
}

#[test]
fn a_file_that_an_option_names_may_not_change_during_the_link() {
    let sandbox = Sandbox::with_corpus(19, "libalpha.a");
    sandbox.write("order", "");
    sandbox.write_script("launch", "echo f > order; \"$@\"; : > order");
    let relink = "relink libalpha.a --target gfx908 --cache-dir cache -o out.a";
    let relink = format!("{relink} -Xdevice-linker --symbol-ordering-file=order");
    assert_mentions(
        &sandbox.fatsaw(&relink).args("--launcher ./launch").exits(2).stderr,
        &["changed"],
    );
    assert_eq!(sandbox.fatsaw(&relink).json()["cache_hits"], 0);

    // The linker would look for relative names in this folder too.
    let searching = || sandbox.fatsaw(&relink).args("-Xdevice-linker -L.").json();
    assert_eq!([&searching()["cache_hits"], &searching()["cache_hits"]], [0, 0]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_cut_or_a_wrong_output_of_a_tool_does_not_stay_in_the_cache() {
    let sandbox = Sandbox::with_corpus(19, "libalpha.a libbeta.a");
    sandbox.fatsaw("relink libbeta.a --target gfx908 -o beta.hipfb").succeeds();
    sandbox.write("beta.co", sandbox.unbundle("beta.hipfb", "gfx908"));
    for (damage, complaint) in
        [("truncate -s 1000", "damaged output"), ("cp beta.co", "fails its check")]
    {
        sandbox.run("rm -rf cache");
        sandbox.write_script("launch", &format!("\"$@\"; {damage} \"$TMPDIR/image\""));
        let relink =
            || sandbox.fatsaw("relink libalpha.a --target gfx908 --cache-dir cache -o out.a");
        assert_mentions(&relink().args("--launcher ./launch").exits(2).stderr, &[complaint]);
        assert_eq!(relink().json()["cache_hits"], 0);
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn runs_that_share_a_kept_folder_each_get_their_own_image() {
    let sandbox = Sandbox::new();
    kernel_storing(&sandbox, "a", OLD);
    kernel_storing(&sandbox, "b", NEW);
    let fatsaw = env!("CARGO_BIN_EXE_fatsaw");
    sandbox.write_script(
        "launch",
        &format!("\"$@\" && '{fatsaw}' relink -q b.o --save-temps temps -o b.a"),
    );
    sandbox.fatsaw("relink a.o --launcher ./launch --save-temps temps -o a.a").succeeds();
    assert!(stores(&sandbox, "a.a", OLD) && stores(&sandbox, "b.a", NEW));
}

#[test]
fn no_child_outlives_fatsaw_whatever_the_signal() {
    for number in [libc::SIGKILL, libc::SIGUSR1, libc::SIGXCPU, libc::SIGALRM] {
        for arguments in ["relink libalpha.a -j1 --launcher ./hang -o out.a", "run ./hang"] {
            let sandbox = Sandbox::with_corpus(19, "libalpha.a");
            // A build tool ends its own children, and a link's helpers need not.
            let helper = if arguments.starts_with("run") {
                "echo $$ $$".to_owned()
            } else {
                format!("{LONG_SLEEP} & echo $$ $!")
            };
            sandbox.write_script("hang", &format!("{helper} >> processes; exec {LONG_SLEEP}"));
            let fatsaw = sandbox.interruptible_fatsaw(arguments).start();
            wait_until("the start of the child", || sandbox.processes().len() == 2);
            fatsaw.dies_of(number);
            wait_until("the end of all children", || {
                sandbox.processes().iter().all(|it| has_ended(it))
            });
            assert!(number == libc::SIGKILL || sandbox.files("scratch").is_empty());
        }
    }
}

#[test]
fn makes_tokens_go_back_after_a_signal() {
    let sandbox = Sandbox::with_corpus(19, "libalpha.a libbeta.a");
    let version = "[ \"$1\" = --version ] && echo LLD 19.1.7 && exit";
    sandbox.write_script("ld.lld", &format!("{version}\necho $$ >> processes; exec {LONG_SLEEP}"));
    sandbox.run("mkfifo tokens");
    let mut tokens = File::options().read(true).write(true).open(sandbox.path("tokens")).unwrap();
    tokens.write_all(b"++").unwrap();

    let makeflags = format!("-j3 --jobserver-auth=fifo:{}", sandbox.path("tokens").display());
    let relink = sandbox.interruptible_fatsaw("relink libalpha.a libbeta.a --llvm . -j9 -o out.a");
    let fatsaw = relink.env("MAKEFLAGS", makeflags).start();
    wait_until("the start of three links", || sandbox.processes().len() == 3);
    fatsaw.dies_of(libc::SIGTERM);

    tokens.write_all(b".").unwrap();
    let left = in_time("the tokens", move || {
        let mut buffer = [0; 9];
        let count = tokens.read(&mut buffer).unwrap();
        buffer[..count].to_vec()
    });
    assert_eq!(left, b"++.");
}

#[test]
fn neither_a_stubborn_link_nor_a_helper_in_the_background_is_waited_for() {
    let sandbox = Sandbox::with_corpus(19, "libalpha.a");
    let stubborn = format!("trap '' TERM; echo $$ >> processes; exec {LONG_SLEEP}");
    let failing = "until [ -s processes ]; do sleep 0.02; done; exit 1";
    let version = "[ \"$1\" = --version ] && echo LLD 19.1.7 && exit";
    let linker = format!("{version}\nif mkdir once 2>&-; then {failing}; fi; {stubborn}");
    sandbox.write_script("llvm/ld.lld", &linker);
    sandbox.fatsaw("relink libalpha.a -j2 --llvm llvm -o out.a").exits(2);

    sandbox.write_script("launch", &format!("{LONG_SLEEP} & echo $! >> processes; exec \"$@\""));
    sandbox.fatsaw("relink libalpha.a -j2 --launcher ./launch -o out.a").succeeds();
    wait_until("the end of all children", || sandbox.processes().iter().all(|it| has_ended(it)));
}

#[test]
fn an_input_that_is_cut_gives_status_2_and_leaves_no_file() {
    let sandbox = Sandbox::with_corpus(19, "libalpha.a");
    padding(&sandbox, 200_000);
    sandbox.run("ar q libalpha.a padding.o");
    sandbox.run("mkfifo gate");
    for verb in ["verify", "groups", "extract -o out", "strip --dry-run", "relink -o out.a"] {
        sandbox.run("cp libalpha.a cut.a");
        let before = sandbox.files("");
        // All inputs are opened before any is read, so the pipe holds fatsaw between those steps.
        let fatsaw = sandbox.fatsaw(&format!("{verb} cut.a gate")).start();
        let path = sandbox.path("gate");
        let mut gate = in_time("a reader of the pipe", || File::create(path)).unwrap();
        sandbox.write("cut.a", "");
        let padding = sandbox.read("padding.o");
        in_time("the pipe to be read", move || gate.write_all(&padding)).unwrap();

        let finished = fatsaw.finish();
        assert_eq!(finished.status, Some(2), "{verb}");
        assert_mentions(&finished.stderr, &["cut.a: the file was cut short"]);
        assert_eq!(sandbox.files(""), before, "{verb}");
    }
}

#[test]
fn a_lack_of_memory_gives_status_2_and_checking_an_output_needs_none() {
    let sandbox = Sandbox::with_corpus(19, "libalpha.a");
    padding(&sandbox, 120 << 20);
    let limited = |arguments: &str| {
        let fatsaw = env!("CARGO_BIN_EXE_fatsaw");
        let prlimit = sandbox.command("prlimit").args("--core=0 --data=100000000").arg(fatsaw);
        prlimit.env("RAYON_NUM_THREADS", "2").args(arguments)
    };
    limited("relink libalpha.a padding.o -j2 -o out.a").succeeds();
    // The output of the linker that merges the objects is read into memory.
    limited("relink libalpha.a padding.o -j2 -o out.o").refuses(&["memory"]);
}

#[test]
fn an_output_that_names_standard_output_is_appended_to_it_and_never_mixed() {
    let sandbox = Sandbox::with_corpus(19, "libalpha.a");
    sandbox.fatsaw("strip libalpha.a -o stripped.a").succeeds();
    for name in ["-", "/dev/stdout", "/dev/fd/1"] {
        let fatsaw = env!("CARGO_BIN_EXE_fatsaw");
        let script =
            format!("(echo first; '{fatsaw}' strip libalpha.a -o {name}; echo last) > log");
        sandbox.shell(&script).succeeds();
        assert!(
            sandbox.read("log")
                == [b"first\n", &sandbox.read("stripped.a")[..], b"last\n"].concat()
        );

        for both in [
            format!("relink libalpha.a --emit archive -o {name} --json"),
            format!("relink libalpha.a --emit archive -o - --depfile {name}"),
            format!("verify libalpha.a --json --junit {name}"),
            format!(
                "objcopy --dump-section .text={name} --dump-section .comment=- libalpha.a /dev/null"
            ),
        ] {
            assert!(sandbox.fatsaw(&both).exits(2).stdout.is_empty(), "{both}");
        }
    }
}
