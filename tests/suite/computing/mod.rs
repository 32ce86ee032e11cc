//! Random programs must compute the same numbers on the host, linked by clang with and without
//! `run`, relinked whole and relinked in pieces. The kernels run on the interpreter of `tests/runtime/gfx1100`.
//!
//! `FATSAW_SEEDS` asks for more programs than CI has time for, `FATSAW_FIRST_SEED` says where to
//! start, and `FATSAW_CLANGS` names other compilers, as in "17 18 21 23".
//!
//! The programs have calls, recursion, inline and weak definitions, aliases, function pointers,
//! virtual calls, `used` functions, `printf`, callees with many registers, large stacks,
//! divergence, static and dynamic LDS, arrays without a size, and every kind of variable. With
//! inlining off, no kernel may have more scratch or LDS under `run` than in clang's link. 1,024
//! seeds on four compilers take about 15 CPU minutes.
//!
//! A construct is left out where clang's own link gets it wrong:
//!
//! - New driver of clang 15 to 18: a weak definition in front of a strong one computes other
//!   numbers.
//! - New driver of clang 15 to 19: `__managed__` is not registered.
//! - Clang 15: dynamic LDS stays an undefined symbol.
//! - Clang 16 and 19: dynamic LDS in a callee is not laid out, or can get a wrong address.
//! - Clang 16 to 19: LDS in a function that is called through a pointer may not be reserved. A
//!   relink with their lld does the same.
//! - Clang 18: calls through pointers, aliases and inline assembly crash the lowering of LDS.
//! - Old driver of clang 23: `extern __device__ const` arrays are dropped, though the host
//!   registers them. fatsaw keeps them, which a separate test checks.

mod batch;
mod faults;
mod program;
mod statements;
mod strictness;
mod variables;

use std::panic::catch_unwind;

use batch::{Batch, Driver};

use crate::support::*;

/// CI needs a cheap batch for each compiler, and a long run needs cheap seeds.
const SMALL_BATCH: u64 = 2;
const LARGE_BATCH: u64 = 8;
const CLANGS_IN_CI: [u32; 5] = [15, 16, 19, 22, 20];
const IN_PIECES: &str = "--piece-size 1 --function-pieces never";
/// At the first size each function is a piece. At the last, many are copied or packed together.
const FUNCTION_PIECE_SIZES: [u32; 5] = [1, 300, 300, 1500, 1500];

fn number_from(variable: &str) -> Option<u64> {
    std::env::var(variable).ok().map(|number| number.parse().unwrap())
}

fn check_every_way(batch: &Batch) {
    let expected = batch.on_host();
    batch.compile("");

    batch.link_by_clang();
    assert_eq!(batch.check(&expected), Ok(()), "linked by clang");

    if batch.is_cut_under_run() {
        batch.link_under_run(IN_PIECES);
        assert_eq!(batch.check(&expected), Ok(()), "linked under run");
    }

    assert_eq!(batch.relink("--split none").pieces, 1);
    assert_eq!(batch.check(&expected), Ok(()), "relinked whole");

    // Two groups would give two pieces without any cut.
    let pieces = batch.relink(IN_PIECES).pieces;
    assert!(pieces > 2, "there are only {pieces} pieces");
    assert_eq!(batch.check(&expected), Ok(()), "relinked in pieces");

    if batch.has_function_pieces() {
        check_in_function_pieces(batch, &expected);
    }
}

/// This takes the most runs of lld, so each batch tries one size and one verb.
fn check_in_function_pieces(batch: &Batch, expected: &[String]) {
    let mut random = fastrand::Rng::with_seed(batch.first_seed);
    let size = random.choice(FUNCTION_PIECE_SIZES).unwrap();
    let options = format!("--timings --function-pieces always --piece-size {size}");
    let said = if batch.is_cut_under_run() && random.bool() {
        batch.link_under_run(&options)
    } else {
        batch.relink(&options).said
    };
    assert_mentions(&said, &["compile function pieces"]);
    assert_eq!(batch.check(expected), Ok(()), "in function pieces");
    // In a piece that stays whole, LLVM leaves the callees of indirect calls to the dynamic stack.
    let options = if said.contains("not cut by function") { "--direct-stack-only" } else { "" };
    batch.sandbox.assert_judge_accepts("program", options);
}

/// Inlining decides differently in pieces, and so does LLVM's choice of the LDS that kernels share
/// a layout for. Nothing else may cost a kernel memory.
fn check_memory_without_inlining(batch: &Batch) {
    batch.compile("-fno-inline");
    if !kernels_with_more_memory(batch, "").is_empty() {
        let one_layout = "-Xoffload-linker -plugin-opt=-amdgpu-lower-module-lds-strategy=table";
        assert_eq!(kernels_with_more_memory(batch, one_layout), [""; 0]);
    }
}

fn kernels_with_more_memory(batch: &Batch, flags: &str) -> Vec<String> {
    batch.link_by_clang_with(flags);
    let by_clang = batch.sandbox.kernel_resources("program");
    batch.link_under_run_with(IN_PIECES, flags);
    let in_pieces = batch.sandbox.kernel_resources("program");

    assert!(!by_clang.is_empty() && by_clang.keys().eq(in_pieces.keys()));
    let pairs = by_clang.iter().zip(in_pieces.values());
    let worse =
        pairs.filter(|((_, theirs), ours)| ours.scratch > theirs.scratch || ours.lds > theirs.lds);
    worse
        .map(|((kernel, theirs), ours)| {
            format!("{kernel}: {ours:?} in pieces, {theirs:?} by clang")
        })
        .collect()
}

/// The batches alternate between the drivers, and each pair of them goes to the next compiler.
fn check_seeds_of(driver: Driver, clangs_in_ci: &[u32], check: fn(&Batch)) {
    let clangs = chosen_clangs(clangs_in_ci);
    let (size, count) = match number_from("FATSAW_SEEDS") {
        Some(count) => (LARGE_BATCH, count),
        None => (SMALL_BATCH, 2 * clangs.len() as u64 * SMALL_BATCH),
    };
    let first = number_from("FATSAW_FIRST_SEED").unwrap_or(0);

    // A long run goes on after a failure, so that it finds all of them.
    let mut failed = Vec::new();
    for number in first / size..(first + count).div_ceil(size) {
        if [Driver::Old, Driver::New][number as usize % 2] == driver {
            let seeds = number * size..(number + 1) * size;
            let clang = clangs[number as usize / 2 % clangs.len()];
            // Clang 24 has only the new driver.
            let driver = if clang >= 24 { Driver::New } else { driver };
            if catch_unwind(|| check(&Batch::new(seeds.clone(), clang, driver))).is_err() {
                failed.push((seeds, clang));
            }
        }
    }
    assert_eq!(failed, [], "the seeds that failed, with their clang");
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn random_programs_of_the_old_driver_compute_what_the_host_does() {
    check_seeds_of(Driver::Old, &CLANGS_IN_CI, check_every_way);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn random_programs_of_the_new_driver_compute_what_the_host_does() {
    check_seeds_of(Driver::New, &CLANGS_IN_CI, check_every_way);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn random_programs_without_inlining_need_no_more_memory_in_pieces() {
    check_seeds_of(Driver::Old, &[19, 22], check_memory_without_inlining);
}
