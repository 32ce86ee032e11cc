//! What an edit costs, and that the cache changes no byte.

use super::*;

const CACHED: &str = "--cache-dir cache --piece-size 1 kernels.o common.o -o out.a";

/// Three kernels in one file, of which two call a function in another.
fn compile_kernels(sandbox: &Sandbox, second: &str, more: &str) {
    let kernels = kernel("first", "*data = step(*data) + state++;")
        + &kernel("second", second)
        + &kernel("third", "*data = step(*data) * 5;");
    let source = format!("__device__ int step(int); extern __device__ int state; {kernels}{more}");
    sandbox.compile_rdc(19, "kernels.o", &source);
}

fn compile_common(sandbox: &Sandbox, addend: u32, state: u32) {
    let source = format!(
        "__device__ int state = {state}; __device__ int step(int x) {{ return x + {addend}; }}"
    );
    sandbox.compile_rdc(19, "common.o", &source);
}

fn library() -> Sandbox {
    let sandbox = Sandbox::new();
    compile_kernels(&sandbox, "*data = state;", "");
    compile_common(&sandbox, 1, 1);
    sandbox
}

/// The number of kernels in each piece that had to be compiled.
#[track_caller]
fn compiled(sandbox: &Sandbox) -> Vec<u64> {
    let report = relink(sandbox, CACHED);
    let pieces = elements(&report["pieces"]).iter().filter(|piece| piece["cached"] == false);
    let kernels = sorted(pieces.map(|piece| piece["kernels"].as_u64().unwrap()));
    assert_eq!(report["cache_hits"], u64::from(kernels.is_empty()));
    kernels
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn an_edit_compiles_only_the_pieces_that_it_reaches() {
    let sandbox = library();
    assert_eq!(compiled(&sandbox).iter().sum::<u64>(), 3);

    // This edit adds types, constants and attributes to the module that all kernels come from.
    compile_kernels(
        &sandbox,
        "struct P { double x[3]; }; ((volatile P *)data)->x[state] = 2.5;",
        "",
    );
    assert_eq!(compiled(&sandbox), [1]);
    compile_common(&sandbox, 2, 1);
    assert_eq!(compiled(&sandbox), [1, 1], "after an edit to the function that two kernels call");
    compile_common(&sandbox, 2, 9);
    assert_eq!(compiled(&sandbox), [0], "after an edit to the variable's initial value");
    compile_kernels(&sandbox, "*data = state;", &kernel("fourth", "*data = 4;"));
    assert_eq!(compiled(&sandbox), [1], "after a new kernel");
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn unchanged_inputs_run_no_tool() {
    let sandbox = library();
    let commands = || sandbox.fatsaw(&format!("relink -qv {CACHED}")).succeeds().stderr;
    assert_mentions(&commands(), &["emit-llvm", "--lto-obj-path", "--icf=safe"]);
    assert_eq!(commands(), "");
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn the_bytes_depend_on_no_cache_job_count_or_core_count() {
    let sandbox = library();
    relink(&sandbox, &format!("{SMALLEST} kernels.o common.o -j1 -o expected.a"));
    let expected = sandbox.read("expected.a");

    // The cache is filled by another version of the library, so some pieces come from there.
    compile_kernels(&sandbox, "*data = 17;", "");
    compiled(&sandbox);
    compile_kernels(&sandbox, "*data = state;", "");
    for options in ["-j7", "-j2"] {
        relink(&sandbox, &format!("{CACHED} {options}"));
        assert!(sandbox.read("out.a") == expected, "{options}");
    }

    let on_one_core = sandbox.command("taskset").args("1").arg(env!("CARGO_BIN_EXE_fatsaw"));
    on_one_core.args(&format!("relink {SMALLEST} kernels.o common.o -o out.a")).succeeds();
    assert!(sandbox.read("out.a") == expected);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn the_launcher_compiles_the_pieces_and_nothing_else() {
    let sandbox = library();
    sandbox.write_script("launch", "echo \"$*\" >> launched; LAUNCHED=yes exec \"$@\"");
    let lld = llvm_prefix(19).join("bin/ld.lld");
    let script =
        r#"case $1 in @*) line=$(cat "${1#@}");; *) line=$*;; esac; echo $LAUNCHED $line >> runs"#;
    sandbox.write_script("llvm/ld.lld", &format!("{script}\nexec {} \"$@\"", lld.display()));
    let report = relink(&sandbox, &format!("{CACHED} --llvm llvm --launcher ./launch"));

    let lines = |file: &str| {
        Vec::from_iter(String::from_utf8(sandbox.read(file)).unwrap().lines().map(str::to_owned))
    };
    let (launched, local): (Vec<_>, Vec<_>) =
        lines("runs").into_iter().partition(|it| it.starts_with("yes"));
    assert_eq!(launched.len(), elements(&report["pieces"]).len());
    assert!(launched.iter().all(|line| line.contains("--lto-obj-path")), "{launched:?}");
    assert!(!local.iter().any(|line| line.contains("--lto-obj-path")), "{local:?}");
    assert_eq!(lines("launched").len(), 1, "small pieces share a launch");
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn jobs_whose_shared_launch_fails_are_launched_singly() {
    let sandbox = library();
    relink(&sandbox, &format!("{SMALLEST} kernels.o common.o -o local.a"));
    sandbox.write_script("launch", "[ \"$1\" != xargs ] && exec \"$@\"");
    relink(&sandbox, &format!("{CACHED} --launcher ./launch"));
    assert!(sandbox.read("out.a") == sandbox.read("local.a"));
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn the_jobserver_and_the_memory_budget_limit_the_pieces() {
    let sandbox = library();
    let lld = llvm_prefix(19).join("bin/ld.lld");
    sandbox.write_script("llvm/ld.lld", &logging_overlaps(&lld));
    let arguments = format!("relink -q {SMALLEST} --llvm llvm -j8 kernels.o common.o -o out.a");
    let overlaps = |process: Process<'_>| {
        sandbox.write("log", "");
        process.succeeds();
        !sandbox.read("log").is_empty()
    };
    assert!(overlaps(sandbox.fatsaw(&arguments)));
    assert!(!overlaps(sandbox.fatsaw(&arguments).args("--max-memory 1M")));

    // The other job keeps make's only spare token until the relink is done.
    let fatsaw = env!("CARGO_BIN_EXE_fatsaw");
    let makefile = format!(
        "all: hog link\nhog:\n\tuntil [ -f done ]; do sleep 0.05; done\n\
         link:\n\t+trap 'touch done' EXIT; '{fatsaw}' {arguments}\n"
    );
    sandbox.write("Makefile", makefile);
    assert!(!overlaps(sandbox.command("make").args("-j2")));
}
