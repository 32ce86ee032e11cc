//! What passes through `run` untouched, and which lld gets it.

use super::*;

/// An `lld` and an `ld.lld` in `folder` that log their arguments, and then run the real linker.
fn logging_linker(sandbox: &Sandbox, folder: &str) {
    for name in ["lld", "ld.lld"] {
        let real = llvm_prefix(19).join("bin").join(name);
        let log = sandbox.path(folder).join("log");
        let script = format!("echo \"$*\" >> '{}'; exec {} \"$@\"", log.display(), real.display());
        sandbox.write_script(&format!("{folder}/{name}"), &script);
    }
}

fn logged(sandbox: &Sandbox, folder: &str) -> String {
    String::from_utf8(sandbox.read(&format!("{folder}/log"))).unwrap()
}

#[test]
fn the_command_keeps_its_arguments_streams_and_exit_status() {
    let sandbox = Sandbox::new();
    sandbox.write("input", "from standard input");
    let script = "cat; echo \"$@\"; echo to standard error >&2; exit 7";
    let process = run(&sandbox, "sh -ec").arg(script).args("sh @absent -q -Xdevice-linker --help");
    let finished = process.stdin("input").exits(7);
    assert_eq!(finished.text(), "from standard input@absent -q -Xdevice-linker --help\n");
    assert_mentions(&finished.stderr, &["to standard error\n", "found no device link"]);
    assert_eq!(sandbox.files(""), ["input", "scratch/"]);

    assert_mentions(&run(&sandbox, "no-such-command").exits(127).stderr, &["no-such-command"]);
    let killed = sandbox.fatsaw("run -q sh -c").arg("kill -USR2 $$").finish();
    assert_eq!(killed.signal, Some(libc::SIGUSR2));
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_host_link_gives_the_same_bytes_and_the_same_errors() {
    let sandbox = Sandbox::new();
    sandbox.write("main.c", "int absent(void); int main(void) { return absent(); }");
    sandbox.write("absent.c", "int absent(void) { return 0; }");
    sandbox.run("cc -c main.c absent.c");
    for compiler in ["clang-16", "clang-22", "gcc -B/usr/lib/llvm-19/bin"] {
        let link = format!("{compiler} -fuse-ld=lld main.o");
        sandbox.run(&format!("{link} absent.o -o theirs"));
        summary(run(&sandbox, &format!("{link} absent.o -o ours")));
        assert!(sandbox.read("ours") == sandbox.read("theirs"), "{compiler}");

        let theirs = sandbox.shell(&link).exits(1).stderr;
        assert_eq!(run(&sandbox, &format!("-q {link}")).exits(1).stderr, theirs);
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_failed_device_link_shows_the_linkers_own_error() {
    let sandbox = with_alpha(19);
    let link = alpha_link(19).replace(" alpha_device.o", "");
    let first_error =
        |said: String| said.lines().find(|line| line.contains("error")).unwrap().to_owned();
    let theirs = sandbox.shell(&link).exits(1).stderr;
    let ours = run(&sandbox, &link).exits(1).stderr;
    assert_mentions(&ours, &["1 link ended by an error in a piece"]);
    assert_eq!(ours.matches("undefined").count(), theirs.matches("undefined").count());
    assert_eq!(first_error(ours), first_error(theirs));
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn what_pieces_cannot_serve_passes_through_with_its_reason() {
    let sandbox = with_alpha(19);
    let unknown = format!("{} -Xoffload-linker --wrap=f", alpha_link(19));
    assert_mentions(
        &summary(run(&sandbox, &unknown)),
        &["0 device links", "1 with the option --wrap=f"],
    );

    sandbox.write("plain.hip", "__attribute__((global)) void kernel() {}");
    let without_rdc =
        "clang++-19 -nogpuinc -nogpulib --offload-arch=gfx908 --offload-device-only -c plain.hip";
    assert_mentions(&summary(run(&sandbox, without_rdc)), &["1 with native objects"]);

    // Pieces would never bring the two definitions together.
    sandbox.compile_hip(
        19,
        "-fgpu-rdc --offload-arch=gfx908",
        "again.o",
        "__device__ float alpha_scale(float x) { return x; }",
    );
    let said = run(&sandbox, &format!("{} again.o", alpha_link(19))).exits(1).stderr;
    assert_mentions(&said, &["error: duplicate symbol", "1 with duplicate symbols"]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn an_object_without_device_code_is_no_obstacle() {
    for clang in CLANGS {
        let sandbox = with_alpha(clang);
        sandbox.write("host.c", "int host;");
        sandbox.run("cc -c host.c");
        let said = summary(run(&sandbox, &format!("{} host.o", alpha_link(clang))));
        assert_mentions(
            &said,
            &[if clang < 19 { "1 link done in one piece" } else { "1 device link made faster" }],
        );
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn the_users_own_linker_does_the_work() {
    let sandbox = with_alpha(19);
    let link = format!("--cache-dir= {}", alpha_link(19));
    logging_linker(&sandbox, "own");
    summary(run(&sandbox, &link).env("COMPILER_PATH", sandbox.path("own")));
    assert_mentions(&logged(&sandbox, "own"), &["--lto-obj-path"]);

    // Clang prefers this folder to COMPILER_PATH, so the link never comes by.
    assert_mentions(&summary(run(&sandbox, &link).arg("-Bown")), &["no device link", "-B"]);
}

/// Clang 16 takes the lld beside the symbolic link, and clang 19 the lld beside its own file.
#[test]
#[ignore = "needs scripts/install-tools"]
fn a_clang_that_is_started_through_a_link_gets_the_lld_that_it_would_take() {
    for clang in [16, 19] {
        let sandbox = with_alpha(clang);
        logging_linker(&sandbox, "bin");
        let real = llvm_prefix(clang).join("bin/clang++");
        std::os::unix::fs::symlink(&real, sandbox.path("bin/clang++")).unwrap();
        let link = alpha_link(clang).replace(real.to_str().unwrap(), "bin/clang++");
        let is_used = |process: Process<'_>| {
            sandbox.write("bin/log", "");
            process.succeeds();
            !logged(&sandbox, "bin").is_empty()
        };
        let by_clang = is_used(sandbox.command("env").args(&link));
        assert_eq!((by_clang, is_used(run(&sandbox, &link))), (clang == 16, clang == 16));
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_response_file_of_the_linker_is_read() {
    let sandbox = with_alpha(19);
    sandbox.fatsaw("run --install linkers").succeeds();
    sandbox.fatsaw("extract alpha_kernel.o alpha_device.o --target gfx908 -o parts").succeeds();
    sandbox.write("inputs", "parts/alpha_kernel.gfx908.bc\r\n\"parts/alpha_device.gfx908.bc\"\n");
    for (option, outcome) in [("--build-id", "1 device link made"), ("--wrap=f", "option --wrap=f")]
    {
        sandbox.write("line", format!("-shared -plugin-opt=mcpu=gfx908 {option} @inputs -o image"));
        let link =
            run(&sandbox, "linkers/ld.lld @line").env("COMPILER_PATH", llvm_prefix(19).join("bin"));
        assert_mentions(&summary(link), &[outcome]);
        assert!(
            elf::dynamic_symbols(&sandbox.read("image"), true).iter().any(|it| it.ends_with(".kd"))
        );
        std::fs::remove_file(sandbox.path("image")).unwrap();
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn nested_runs_each_count_the_link_once() {
    let sandbox = with_alpha(19);
    let inner = run(&sandbox, "").arg(env!("CARGO_BIN_EXE_fatsaw")).arg("run");
    let said = inner.args(&alpha_link(19)).succeeds().stderr;
    assert_eq!(said.matches("fatsaw: 1 device link made faster").count(), 2, "{said}");
}
