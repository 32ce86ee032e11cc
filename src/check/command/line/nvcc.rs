//! Rewrites nvcc's arguments as those that it gives to the host compiler.
//!
//! nvcc does not keep the order of its arguments. It puts the host compiler's options first, and
//! then one group with all files, the linker's options and the libraries. So the order of archives
//! never matters, and `-Xlinker --whole-archive` does not apply to a file that follows it.

use super::words::{as_path, comma_separated, is_among, name_and_value};
use crate::Result;
use crate::error::{Within, error};
use crate::response_file::{self, Expander, Words};
use crate::text::show;

const OPTIONS_FILE: &str = "-optf -options-file";
/// These options have a value, and mean the same to the reader of the host compiler's options.
const PASSED_ON: &str =
    "-o -output-file -arch -gpu-architecture -code -gpu-code -gencode -generate-code -cudadevrt";
/// These options do not affect the checks, and their values are not inputs.
const IGNORED_WITH_VALUE: &str = "\
    -ccbin -compiler-bindir -arbin -archiver-binary -cudart -ldir -libdevice-directory \
    -target-dir -target-directory -odir -output-directory -keep-dir -rdc -relocatable-device-code \
    -Xptxas -ptxas-options -Xnvlink -nvlink-options -Xarchive -archive-options -Xcudafe -Xfatbin \
    -I -include-path -isystem -system-include -include -pre-include -D -define-macro -U \
    -undefine-macro -MF -MT -O -optimize -m -machine -x -std -t -threads -e -entries -Werror \
    -maxrregcount -ftz -prec-div -prec-sqrt -fmad -default-stream -dopt -split-compile \
    -split-compile-extended -diag-error -diag-suppress -diag-warn -compress-mode -time -hls \
    -host-linker-script -static-global-template-stub -device-entity-has-hidden-visibility";
const IGNORED: &str = "\
    -link -lib -lineinfo -generate-line-info -G -device-debug -debug \
    -use_fast_math -expt-relaxed-constexpr -extended-lambda -expt-extended-lambda -restrict -keep \
    -allow-unsupported-compiler -res-usage -resource-usage -disable-warnings -verbose";

/// nvcc's arguments, by their place on the host compiler's line.
#[derive(Default)]
struct Sorted {
    options: Words,
    files: Words,
    for_linker: Words,
    libraries: Words,
}

/// Whether `words` has an option that only nvcc knows. This identifies a command without a program.
pub(super) fn has_own_option(words: &[Vec<u8>]) -> bool {
    let mut names = words.iter().map(|word| name_and_value(word).0);
    names.any(|name| is_among(name, OPTIONS_FILE) || is_among(name, "-dlink -device-link"))
}

pub(super) fn host_arguments(words: Words, expander: &mut Expander) -> Result<Words> {
    let sorted = sort(&expand_options_files(expander, words)?)?;

    let mut arguments = sorted.options;
    arguments.push(b"-Wl,--start-group".to_vec());
    arguments.extend(sorted.files);
    for word in sorted.for_linker {
        arguments.extend([b"-Xlinker".to_vec(), word]);
    }
    arguments.extend(sorted.libraries);
    arguments.push(b"-Wl,--end-group".to_vec());

    // The host compiler reads a response file that `-Xcompiler` or `-Xlinker` has passed on.
    expander.expand(arguments)
}

fn expand_options_files(expander: &mut Expander, words: Words) -> Result<Words> {
    let mut expanded = Vec::new();
    let mut words = words.iter();
    while let Some(word) = words.next() {
        if !is_among(name_and_value(word).0, OPTIONS_FILE) {
            expanded.push(word.clone());
            continue;
        }
        for path in comma_separated(value_of(word, &mut words)?) {
            expanded.extend(expander.read(as_path(path), expand_options_files)?);
        }
    }
    Ok(expanded)
}

fn sort(words: &[Vec<u8>]) -> Result<Sorted> {
    let mut sorted = Sorted::default();
    let mut words = words.iter();
    while let Some(word) = words.next() {
        let (name, _) = name_and_value(word);
        if !word.starts_with(b"-") {
            sorted.files.push(word.clone());
        } else if is_among(name, "-Xcompiler -compiler-options") {
            sorted.options.extend(split_list(value_of(word, &mut words)?)?);
        } else if is_among(name, "-Xlinker -linker-options") {
            sorted.for_linker.extend(split_list(value_of(word, &mut words)?)?);
        } else if is_among(name, PASSED_ON) {
            sorted.options.push([name, b"=", value_of(word, &mut words)?].concat());
        } else if is_among(name, IGNORED_WITH_VALUE) {
            value_of(word, &mut words)?;
        } else if is_among(name, "-l -library") {
            sorted.add_libraries(b"-l", value_of(word, &mut words)?);
        } else if is_among(name, "-L -library-path") {
            sorted.add_libraries(b"-L", value_of(word, &mut words)?);
        } else if is_among(name, "-dlto -dlink-time-opt -lto") {
            sorted.options.push(b"-dlto".to_vec());
        } else if is_among(name, IGNORED) {
            continue;
        } else if word.starts_with(b"-l") || word.starts_with(b"-L") {
            sorted.add_libraries(&word[..2], &word[2..]);
        } else {
            sorted.options.push(word.clone());
        }
    }
    Ok(sorted)
}

impl Sorted {
    fn add_libraries(&mut self, option: &[u8], list: &[u8]) {
        for element in comma_separated(list) {
            self.libraries.extend([option.to_vec(), element.to_vec()]);
        }
    }
}

fn value_of<'w>(option: &'w [u8], rest: &mut std::slice::Iter<'w, Vec<u8>>) -> Result<&'w [u8]> {
    match name_and_value(option).1 {
        Some(attached) => Ok(attached),
        None => Ok(rest.next().ok_or_else(|| error!("{} needs a value", show(option)))?),
    }
}

/// Splits the value of `-Xcompiler` or `-Xlinker` into words. nvcc replaces the commas of a list by
/// spaces, unless they are quoted or escaped, and gives the result to a shell.
fn split_list(list: &[u8]) -> Result<Words> {
    let mut text = list.to_vec();
    let mut is_quoted = false;
    let mut is_escaped = false;
    for byte in &mut text {
        match (*byte, is_escaped) {
            (b'"', false) => is_quoted = !is_quoted,
            (b',', false) if !is_quoted => *byte = b' ',
            _ => {}
        }
        is_escaped = *byte == b'\\' && !is_escaped;
    }
    response_file::split(&text).within(|| show(list))
}
