//! fatsaw as a user runs it, judged by real compilers and linkers and by the recording HIP runtime
//! of `tests/runtime`. A test that needs more than a C compiler is ignored, and `scripts/test`
//! installs the tools and runs it.

mod stored;
mod support;

mod architecture;
mod bench;
mod build_systems;
mod checks;
mod computing;
mod containers;
mod damaged_inputs;
mod extract;
mod fuzzed;
mod grouping_traps;
mod groups;
mod hostile_inputs;
mod ir;
mod languages;
mod linker_search;
mod list;
mod packaging;
mod pieces;
mod readme;
mod real_headers;
mod recorder;
mod relink_cache;
mod relink_code;
mod relink_errors;
mod relink_inputs;
mod relink_meaning;
mod relink_options;
mod relink_outputs;
mod relink_running;
mod run;
mod safety;
mod shrinking;

mod surgery;
mod verbs;
