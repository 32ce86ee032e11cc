//! The benchmarks still run. Their figures are not judged here.

use crate::support::*;

fn bench(arguments: &str) -> String {
    let sandbox = Sandbox::new();
    let bench = sandbox.command(project_root().join("scripts/bench")).args(arguments);
    bench.args("--pairs 1 --work work --fatsaw").arg(env!("CARGO_BIN_EXE_fatsaw")).succeeds().text()
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn the_relink_benchmark_runs_on_a_small_workload() {
    assert_mentions(&bench("relink --clang 19 --groups 1"), &["5 objects, 24 kernels", "speed-up"]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn the_helpers_benchmark_runs_on_a_small_workload() {
    assert_mentions(
        &bench("helpers --files 8"),
        &["16 kernels", "pieces compiled after the edit", "CPU time beside --split none"],
    );
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn the_groups_benchmark_runs_on_a_small_workload() {
    assert_mentions(
        &bench("groups --objects 10"),
        &["star: ten times", "star: 1 group,", "chain: ten times", "chain: 1 group,"],
    );
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn the_strip_benchmark_runs_on_a_small_archive() {
    assert_mentions(
        &bench("strip --members 4"),
        &["4 members, 1 MB", "% device code", "speed-up over cp"],
    );
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn the_tree_benchmark_runs_on_a_small_tree() {
    assert_mentions(&bench("tree --files 60 --megabytes 2"), &["60 files: list", "wheel of 2 MB"]);
}
