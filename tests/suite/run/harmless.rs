//! `run` does not disturb a build.

use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;

use super::*;

const FATSAW: &str = env!("CARGO_BIN_EXE_fatsaw");

/// The first folder of `COMPILER_PATH` under the fatsaw at `program`, and what that run said.
fn stand_in_folder(sandbox: &Sandbox, program: PathBuf) -> (PathBuf, String) {
    let run = sandbox.command(program).args("run -q sh -c").arg("echo \"${COMPILER_PATH%%:*}\"");
    let finished = run.succeeds();
    (finished.text().trim_end().into(), finished.stderr)
}

#[test]
fn the_stand_ins_stay_and_follow_an_upgrade_of_their_own_installation() {
    let sandbox = Sandbox::new();
    let install = |version: &str| {
        sandbox
            .command("install")
            .arg("-D")
            .arg(FATSAW)
            .arg(format!("{version}/fatsaw"))
            .succeeds();
        let _ = std::fs::remove_file(sandbox.path("current"));
        symlink(version, sandbox.path("current")).unwrap();
    };
    install("old");
    let (folder, said) = stand_in_folder(&sandbox, sandbox.path("current/fatsaw"));
    assert_eq!(said, "");

    install("new");
    let (other, _) = stand_in_folder(&sandbox, sandbox.path("old/fatsaw"));
    assert_ne!(other, folder);
    let target = folder.join("ld.lld").canonicalize().unwrap();
    assert_eq!(target, sandbox.path("new/fatsaw").canonicalize().unwrap());
    assert_eq!(stand_in_folder(&sandbox, sandbox.path("current/fatsaw")).0, folder);
}

#[test]
fn a_folder_that_others_can_write_is_not_used() {
    let sandbox = Sandbox::new();
    let (stable, _) = stand_in_folder(&sandbox, FATSAW.into());
    for open in [&stable, stable.parent().unwrap()] {
        std::fs::set_permissions(open, PermissionsExt::from_mode(0o777)).unwrap();
        let (folder, said) = stand_in_folder(&sandbox, FATSAW.into());
        assert!(folder.starts_with(sandbox.temporary_folder()) && !folder.exists());
        assert_mentions(&said, &["temporary folder", "other users can write"]);
        std::fs::set_permissions(open, PermissionsExt::from_mode(0o755)).unwrap();
    }

    sandbox.write("file", "");
    let run = sandbox.fatsaw("run -q sh -c :").env("XDG_STATE_HOME", sandbox.path("file"));
    assert_mentions(&run.succeeds().stderr, &["temporary folder", "cannot create"]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn builds_hit_each_others_ccache_entries() {
    let sandbox = Sandbox::new();
    sandbox.write("in.c", "int answer = 42;");
    let with_ccache =
        |process: Process<'_>| process.env("CCACHE_DIR", sandbox.path("ccache")).succeeds();
    with_ccache(run(&sandbox, "ccache clang-19 -c in.c"));
    with_ccache(run(&sandbox, "").arg(FATSAW).args("run ccache clang-19 -c in.c"));
    let statistics = with_ccache(sandbox.command("ccache").arg("--print-stats")).text();
    assert_mentions(&statistics, &["direct_cache_hit\t1"]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_linker_path_that_a_configure_step_has_saved_works_later() {
    let sandbox = Sandbox::new();
    let saved = run(&sandbox, "-q clang-19 -print-prog-name=ld.lld").succeeds().text();
    assert!(saved.starts_with(sandbox.state_folder().to_str().unwrap()), "{saved}");
    assert_mentions(&sandbox.run(&format!("{} --version", saved.trim_end())), &["LLD"]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn the_linkers_warnings_come_with_cached_results_too() {
    let sandbox = Sandbox::new();
    let body =
        "volatile int a[500]; for (int i = 0; i < 500; i++) a[i] = data[i]; *data = a[*data];";
    let flags = format!("-fgpu-rdc {ONE_TARGET} -Wframe-larger-than=100");
    sandbox.compile_hip(19, &flags, "in.o", &(kernel("large", body) + &kernel("small", "")));
    for is_cold in [true, false] {
        let said = sandbox.clang_link_under_run(19, "-v", &shared("in.o")).succeeds().stderr;
        assert_eq!(said.matches("stack frame size").count(), 1, "{said}");
        assert_eq!(said.contains("--lto-obj-path"), is_cold, "{said}");
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn the_cause_of_a_failure_is_printed_and_only_a_gain_is_called_one() {
    let sandbox = with_alpha(19);
    let said = run(&sandbox, "--launcher no-such-launcher").args(&alpha_link(19)).succeeds().stderr;
    assert_mentions(&said, &["cannot run no-such-launcher", "1 with a failure of the pieces"]);

    let uncut = || summary(in_own_build(&sandbox, sandbox.fatsaw("run").args(&alpha_link(19))));
    assert_mentions(&uncut(), &["0 device links made faster; 1 link done in one piece"]);
    assert_mentions(&uncut(), &["1 device link made faster (1 of 1 piece from the cache"]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_stopped_build_does_not_block_the_next_one() {
    let sandbox = with_alpha(19);
    // This linker stops the stand-in that has started it, while the stand-in holds the only slot.
    let lld = llvm_prefix(19).join("bin/lld");
    sandbox.write_script(
        "stopping/lld",
        &format!(
            "case \"$*\" in *--version*) ;; *) [ -s processes ] || {{ kill -STOP $PPID; echo $PPID > processes; }};; esac
             exec {} \"$@\"",
            lld.display()
        ),
    );
    let link = format!("-j1 --cache-dir= {}", alpha_link(19));
    std::thread::scope(|scope| {
        scope
            .spawn(|| summary(run(&sandbox, &link).env("COMPILER_PATH", sandbox.path("stopping"))));
        wait_until("the stop", || !sandbox.processes().is_empty());
        let second = sandbox.fatsaw("run").args(&link);
        let status = in_own_build(&sandbox, second).finish().status;
        let resume = format!("kill -CONT {}", sandbox.processes()[0]);
        sandbox.shell(&resume).succeeds();
        assert_eq!(status, Some(0));
    });
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_hangup_of_the_terminal_reaches_the_command() {
    let script = "import os, pty, signal, sys
child, terminal = pty.fork()
if child == 0:
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    os.execv(sys.argv[1], [sys.argv[1], 'run', 'sh', '-ec', 'echo up; exec sleep 30'])
os.read(terminal, 100)
os.close(terminal)
print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))";
    let sandbox = Sandbox::new();
    let ending = sandbox.command("python3").arg("-c").arg(script).arg(FATSAW).succeeds().text();
    assert_eq!(ending.trim(), (-libc::SIGHUP).to_string());
}
