//! Sorts lld's options by the step of a link in pieces that needs them.
//!
//! An option that is not listed here may change how symbols resolve or bring in more code. The
//! device graph would then be wrong, so a link that has such an option is not cut into pieces.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use self::Handling::{Combine, Compile, Drop, Unsupported};

/// What a link in pieces does with an option.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Handling {
    /// The option is for LLVM's optimiser or code generator.
    Compile,
    /// The option shapes the code object.
    Combine,
    /// The steps do by themselves what the option asks for, or it has no bearing on them.
    Drop,
    Unsupported,
}

/// A pattern that ends in `*` matches all options with that prefix, and the first match wins. lld
/// takes long options with one dash or two, so they are listed without any.
const OPTIONS: &[(&str, Handling)] = &[
    ("shared", Drop),
    ("no-undefined", Drop),
    ("threads=*", Drop),
    ("lto-partitions=*", Drop),
    ("plugin-opt=lto-partitions=*", Drop),
    // Pieces hide every function anyway, and this option would drop the variables that one piece
    // defines for others.
    ("plugin-opt=-amdgpu-internalize-symbols", Drop),
    // This pass redirects calls to functions that the graph does not show as used.
    ("plugin-opt=-amdgpu-enable-hipstdpar*", Unsupported),
    // This option leaves the layout of LDS and the sums of registers to lld's last step.
    ("plugin-opt=-amdgpu-enable-object-linking*", Unsupported),
    // These options only shape the debug information.
    ("plugin-opt=-debugger-tune=*", Compile),
    ("plugin-opt=-debug-entry-values*", Compile),
    // These options ask for a report on the whole link, which pieces would repeat.
    ("plugin-opt=-debug*", Unsupported),
    ("plugin-opt=-pass-remarks*", Unsupported),
    ("plugin-opt=-print*", Unsupported),
    ("plugin-opt=-stats*", Unsupported),
    ("plugin-opt=-time-passes*", Unsupported),
    // ThinLTO bitcode is linked as full LTO.
    ("plugin-opt=thinlto", Drop),
    ("plugin-opt=-force-import-all", Drop),
    ("plugin-opt=-avail-extern-*", Drop),
    // The old driver repeats the flags of the host's LTO here.
    ("plugin-opt=jobs=*", Drop),
    ("thinlto-jobs=*", Drop),
    ("fat-lto-objects", Drop),
    ("plugin-opt=-*", Compile),
    // Cray's lld takes its choice of optimisations from this option.
    ("plugin-opt=defaults=*", Compile),
    ("plugin-opt=mcpu=*", Compile),
    ("plugin-opt=O*", Compile),
    ("lto-O*", Compile),
    // AMD's clang asks for this pipeline for OpenMP.
    ("lto-newpm-passes=default-post-link*", Compile),
    ("lto-CGO*", Compile),
    ("build-id*", Combine),
    ("compress-debug-sections=*", Combine),
    ("gc-sections", Combine),
    ("hash-style=*", Combine),
    ("s", Combine),
    ("S", Combine),
    ("strip-all", Combine),
    ("strip-debug", Combine),
];

/// Returns the words of `arguments` that `step` needs. [`unknown_option`] must have found no
/// unsupported option in `arguments`.
pub(super) fn for_step(arguments: &[OsString], step: Handling) -> Vec<OsString> {
    let options = options_in(arguments).filter(|&(_, handling)| handling == step);
    options.flat_map(|(words, _)| words).cloned().collect()
}

/// Returns the optimisation level that `arguments` give LTO.
pub(super) fn level(arguments: &[OsString]) -> Option<&[u8]> {
    let names = arguments.iter().rev().filter_map(|word| without_dashes(word.as_bytes()));
    names.filter_map(|it| it.strip_prefix(b"plugin-opt=O").or(it.strip_prefix(b"lto-O"))).next()
}

/// Returns the first of `arguments` that a link in pieces does not support.
pub(crate) fn unknown_option(arguments: &[OsString]) -> Option<&OsStr> {
    options_in(arguments)
        .find(|&(_, handling)| handling == Unsupported)
        .map(|(words, _)| &*words[words.len() - 1])
}

/// Whether `argument` asks lld to generate code in several partitions, which is never safe: lld
/// budgets too few registers for a kernel whose callees are in another partition, and writes a
/// metadata note for each partition, of which runtimes drop some.
pub(crate) fn is_partitions_option(argument: &OsStr) -> bool {
    let name = without_dashes(argument.as_bytes()).unwrap_or_default();
    name.strip_prefix(b"plugin-opt=").unwrap_or(name).starts_with(b"lto-partitions=")
}

/// Splits `words` into options, each with its value and its handling.
fn options_in(mut words: &[OsString]) -> impl Iterator<Item = (&[OsString], Handling)> {
    std::iter::from_fn(move || {
        let (length, handling) = match (without_dashes(words.first()?.as_bytes()), words.get(1)) {
            (Some(b"mllvm"), Some(value)) => (2, handling_of_llvm_option(value.as_bytes())),
            (Some(name), _) => match name.strip_prefix(b"mllvm=") {
                Some(value) => (1, handling_of_llvm_option(value)),
                None => (1, handling_of(name)),
            },
            (None, _) => (1, Unsupported),
        };
        Some((words.split_off(..length)?, handling))
    })
}

fn handling_of_llvm_option(option: &[u8]) -> Handling {
    without_dashes(option)
        .map_or(Unsupported, |name| handling_of(&[b"plugin-opt=-", name].concat()))
}

fn handling_of(name: &[u8]) -> Handling {
    let is_match = |pattern: &str| match pattern.strip_suffix('*') {
        Some(start) => name.starts_with(start.as_bytes()),
        None => name == pattern.as_bytes(),
    };
    OPTIONS
        .iter()
        .find(|(pattern, _)| is_match(pattern))
        .map_or(Unsupported, |&(_, handling)| handling)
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
        assert_eq!(for_step(&line, Compile), words("-mllvm -unroll-count=2 --lto-O3"));
        assert_eq!(for_step(&line, Combine), words("--build-id=sha1 -S"));
    }

    #[test]
    fn what_may_change_symbols_or_add_code_is_unknown() {
        for line in [
            "--wrap=f",
            "extra.bc",
            "-lm",
            "@file",
            "-mllvm",
            "--mllvm=--amdgpu-enable-hipstdpar",
            "-plugin-opt=-amdgpu-enable-object-linking",
            "-plugin-opt=-debug-only=isel",
        ] {
            assert_eq!(unknown_option(&words(line)), Some(line.as_ref()));
        }
    }
}
