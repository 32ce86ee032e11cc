//! Sorts lld's options by the step of a link in pieces that needs them.
//!
//! An option that is not listed here may change how symbols resolve or bring in more code. The
//! device graph would then be wrong, so a link that has such an option is not cut into pieces.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Step {
    /// It is for LLVM's optimiser or code generator.
    Compile,
    /// It shapes the code object.
    Combine,
    /// The steps do by themselves what it asks for.
    None,
}

/// An option that ends in `*` stands for all that start so. The first match counts, and `None`
/// means that pieces cannot serve it. lld takes long options with one dash or two, so they are
/// listed without any.
const OPTIONS: &[(&str, Option<Step>)] = &[
    ("shared", Some(Step::None)),
    ("no-undefined", Some(Step::None)),
    ("threads=*", Some(Step::None)),
    ("lto-partitions=*", Some(Step::None)),
    ("plugin-opt=lto-partitions=*", Some(Step::None)),
    // Pieces hide every function anyway, and this would drop the variables that one piece defines
    // for others.
    ("plugin-opt=-amdgpu-internalize-symbols", Some(Step::None)),
    // This pass redirects calls to functions that the graph does not show as used.
    ("plugin-opt=-amdgpu-enable-hipstdpar*", None),
    // These ask for a report on the whole link, which pieces would repeat or the cache would
    // swallow.
    ("plugin-opt=-debug*", None),
    ("plugin-opt=-pass-remarks*", None),
    ("plugin-opt=-print*", None),
    ("plugin-opt=-stats*", None),
    ("plugin-opt=-time-passes*", None),
    // ThinLTO bitcode is linked as full LTO.
    ("plugin-opt=thinlto", Some(Step::None)),
    ("plugin-opt=-force-import-all", Some(Step::None)),
    ("plugin-opt=-avail-extern-*", Some(Step::None)),
    ("plugin-opt=-*", Some(Step::Compile)),
    ("plugin-opt=mcpu=*", Some(Step::Compile)),
    ("plugin-opt=O*", Some(Step::Compile)),
    ("lto-O*", Some(Step::Compile)),
    ("lto-CGO*", Some(Step::Compile)),
    ("build-id*", Some(Step::Combine)),
    ("compress-debug-sections=*", Some(Step::Combine)),
    ("gc-sections", Some(Step::Combine)),
    ("hash-style=*", Some(Step::Combine)),
    ("s", Some(Step::Combine)),
    ("S", Some(Step::Combine)),
    ("strip-all", Some(Step::Combine)),
    ("strip-debug", Some(Step::Combine)),
];

/// The words of `arguments` that `step` needs. [`unknown_option`] must have found none.
pub(super) fn for_step(arguments: &[OsString], step: Step) -> Vec<OsString> {
    let options = options_in(arguments).filter(|(_, wanted_by)| *wanted_by == Some(step));
    options.flat_map(|(words, _)| words).cloned().collect()
}

/// The first of `arguments` that a link in pieces cannot serve.
pub(crate) fn unknown_option(arguments: &[OsString]) -> Option<&OsStr> {
    options_in(arguments)
        .find(|(_, step)| step.is_none())
        .map(|(words, _)| &*words[words.len() - 1])
}

/// Whether `argument` asks lld to generate code in several partitions, which is never safe: lld
/// budgets too few registers for a kernel whose callees are in another partition, and writes a
/// metadata note for each, of which runtimes drop some.
pub(crate) fn is_partitions_option(argument: &OsStr) -> bool {
    let name = without_dashes(argument.as_bytes()).unwrap_or_default();
    name.strip_prefix(b"plugin-opt=").unwrap_or(name).starts_with(b"lto-partitions=")
}

/// Each option with its value, and the step that needs it.
fn options_in(mut words: &[OsString]) -> impl Iterator<Item = (&[OsString], Option<Step>)> {
    std::iter::from_fn(move || {
        let (length, step) = match (without_dashes(words.first()?.as_bytes()), words.get(1)) {
            (Some(b"mllvm"), Some(value)) => (2, step_of_llvm_option(value.as_bytes())),
            (Some(name), _) => match name.strip_prefix(b"mllvm=") {
                Some(value) => (1, step_of_llvm_option(value)),
                None => (1, step_of(name)),
            },
            (None, _) => (1, None),
        };
        Some((words.split_off(..length)?, step))
    })
}

fn step_of_llvm_option(option: &[u8]) -> Option<Step> {
    step_of(&[b"plugin-opt=-", without_dashes(option)?].concat())
}

fn step_of(name: &[u8]) -> Option<Step> {
    let is_match = |pattern: &str| match pattern.strip_suffix('*') {
        Some(start) => name.starts_with(start.as_bytes()),
        None => name == pattern.as_bytes(),
    };
    OPTIONS.iter().find(|(pattern, _)| is_match(pattern))?.1
}

fn without_dashes(word: &[u8]) -> Option<&[u8]> {
    word.strip_prefix(b"--").or_else(|| word.strip_prefix(b"-"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(line: &str) -> Vec<OsString> {
        line.split(' ').map(OsString::from).collect()
    }

    #[test]
    fn each_step_gets_its_own_options_with_their_values() {
        let line = words("-shared -mllvm -unroll-count=2 --build-id=sha1 --lto-O3 -S --threads=1");
        assert_eq!(unknown_option(&line), None);
        assert_eq!(for_step(&line, Step::Compile), words("-mllvm -unroll-count=2 --lto-O3"));
        assert_eq!(for_step(&line, Step::Combine), words("--build-id=sha1 -S"));
    }

    #[test]
    fn what_may_change_symbols_or_add_code_is_unknown() {
        for line in
            ["--wrap=f", "extra.bc", "-lm", "@file", "-mllvm", "--mllvm=--amdgpu-enable-hipstdpar"]
        {
            assert_eq!(unknown_option(&words(line)), Some(line.as_ref()));
        }
    }
}
