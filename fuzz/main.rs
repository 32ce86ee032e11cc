//! One binary for all targets, of which `scripts/fuzz` names one in `FUZZ_TARGET`.

#![no_main]

use std::path::Path;
use std::sync::LazyLock;

#[path = "../tests/suite/fuzzed/targets.rs"]
mod targets;

static TARGET: LazyLock<String> =
    LazyLock::new(|| std::env::var("FUZZ_TARGET").expect("FUZZ_TARGET is set"));
static BENCH: LazyLock<targets::Bench> = LazyLock::new(|| {
    let folder = std::env::var_os("FUZZ_FOLDER").expect("FUZZ_FOLDER names an empty folder");
    targets::Bench::new(&Path::new(env!("CARGO_MANIFEST_DIR")).join(".."), Path::new(&folder))
});

libfuzzer_sys::fuzz_target!(|data: &[u8]| BENCH.run(&TARGET, data));
