//! The benchmarks still run. Their figures are not judged here.

use crate::support::*;

#[test]
fn the_relink_benchmark_runs_on_a_small_workload() {
    let sandbox = Sandbox::new();
    let report = sandbox
        .command(project_root().join("scripts/bench"))
        .args("relink --clang 19 --groups 1 --connected --pairs 1 --work work --fatsaw")
        .arg(env!("CARGO_BIN_EXE_fatsaw"))
        .succeeds();
    assert_mentions(&report.text(), &["6 objects, 24 kernels", "speed-up"]);
}

#[test]
fn the_strip_benchmark_runs_on_a_small_archive() {
    let sandbox = Sandbox::new();
    let report = sandbox
        .command(project_root().join("scripts/bench"))
        .args("strip --members 4 --pairs 1 --work work --fatsaw")
        .arg(env!("CARGO_BIN_EXE_fatsaw"))
        .succeeds();
    assert_mentions(&report.text(), &["4 members, 1 MB, 50% device code", "speed-up over cp", "to 40 members"]);
}
