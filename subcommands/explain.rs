use std::ffi::{OsStr, OsString};
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use clap::{Arg, Args, Command};
use fatsaw::text::show_path;
use fatsaw::{Error, Result, check, response_file};

use crate::arguments::TargetList;
use crate::findings::ReportArguments;
use crate::status::Status;
use crate::symbol_trace;

/// Say why a link fails or would misbehave, and give the command that fixes it
///
/// Takes a link's inputs and pulls archive members as the linker would. A whole link command can be
/// pasted: -L, -l, -u, -static, --whole-archive, --start-group, -fuse-ld and --offload-arch are
/// honoured, also after -Wl. Without options like --hip-link -fgpu-rdc or --offload-link, the
/// command counts as a plain host link.
///
/// The command may also be in CMake's link.txt or dlink.txt, in response files, or amid other
/// commands in one quoted argument.
///
/// Fixes change the inputs in place, so that the same link then works. The exit status is 1 if an
/// error is found.
#[derive(Args)]
#[command(after_long_help = EXAMPLES)]
pub struct Arguments {
    /// The link's objects, archives, shared libraries and options, in link order
    #[arg(required_unless_present = "log", value_name = "INPUT")]
    inputs: Vec<OsString>,
    /// Read the errors of a linker, of ptxas or of a GPU runtime from FILE, or from standard input
    /// for -
    #[arg(long, value_name = "FILE")]
    log: Option<PathBuf>,
    /// Run no checks, and show which inputs define and which need the symbols with this plain or
    /// demangled name, in host and device code. NAME may have the wildcards * and ?. The exit
    /// status is 1 if no symbol matches
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new(), conflicts_with_all = ["junit", "allow", "deny_warnings", "deny_skipped", "target"])]
    symbol: Vec<String>,
    /// The GPUs that the program is for
    #[arg(long, value_name = "ID")]
    target: Vec<TargetList>,
    #[command(flatten)]
    report: ReportArguments,
}

const EXAMPLES: &str = "\
Examples:
  fatsaw explain main.o -L lib -lalpha -lbeta
  fatsaw explain clang++ --hip-link -fgpu-rdc --offload-arch=gfx90a main.o libalpha.a -o app
  fatsaw explain build/CMakeFiles/app.dir/link.txt
  fatsaw explain --symbol 'solver::*' main.o libalpha.a
  make 2>&1 | fatsaw explain --log -";

fn is_explain(arguments: &[OsString]) -> bool {
    arguments.get(1).is_some_and(|verb| verb == "explain")
}

fn own_options() -> Command {
    let mut command = Arguments::augment_args(Command::new("explain"));
    command.build();
    command
}

/// Looks `argument` up among the options of `explain` itself.
fn own_option<'c>(options: &'c Command, argument: &OsStr, is_in_line: bool) -> Option<&'c Arg> {
    let name = argument.as_bytes().split(|&byte| byte == b'=').next()?.strip_prefix(b"--")?;
    // Within a link command, `--target=x86_64-linux-gnu` is clang's option and names the host.
    if is_in_line && name == b"target" && argument.to_string_lossy().contains("-linux") {
        return None;
    }
    options.get_arguments().find(|option| option.get_long().map(str::as_bytes) == Some(name))
}

/// Expands the response files among fatsaw's arguments. The response files of a link line are left
/// for the fatsaw library to expand, since their line breaks and their folder may matter.
pub fn expand_own_files(arguments: Vec<OsString>) -> Result<Vec<OsString>> {
    if !is_explain(&arguments) {
        return response_file::expand(arguments);
    }

    let options = own_options();
    let mut expanded = Vec::new();
    for argument in arguments {
        let Some(path) = response_file::file_named_by(argument.as_bytes()) else {
            expanded.push(argument);
            continue;
        };
        // A pipe can be read only once.
        if !path.is_file() && path.exists() {
            expanded.extend(response_file::expand([argument])?);
            continue;
        }
        // A response file that cannot be read from here may have a path relative to the folder that
        // the link runs in.
        let words = response_file::expand([argument.clone()]).unwrap_or_default();
        if words.iter().any(|word| own_option(&options, word, true).is_some()) {
            expanded.extend(words);
        } else {
            expanded.push(argument);
        }
    }
    Ok(expanded)
}

/// Moves all arguments but the options of `explain` itself behind a `--`. clap then neither refuses
/// the link's options nor loses their order, which matters.
pub fn with_link_line_last(arguments: Vec<OsString>) -> Vec<OsString> {
    if !is_explain(&arguments) {
        return arguments;
    }

    let options = own_options();
    let mut arguments = arguments.into_iter();
    let mut own = Vec::from_iter(arguments.by_ref().take(2));
    let mut line = Vec::new();
    while let Some(argument) = arguments.next() {
        if let Some(option) = own_option(&options, &argument, !line.is_empty()) {
            let has_value = argument.as_bytes().contains(&b'=');
            own.push(argument);
            if option.get_action().takes_values() && !has_value {
                own.extend(arguments.next());
            }
        } else if argument == "-h" {
            own.push(argument);
        } else if argument == "--" {
            line.extend(arguments.by_ref());
        } else {
            line.push(argument);
        }
    }
    [own, vec!["--".into()], line].concat()
}

fn read_log(path: &Path) -> Result<Vec<u8>> {
    let mut text = Vec::new();
    let read = if path == Path::new("-") {
        std::io::stdin().read_to_end(&mut text).map(|_| text)
    } else {
        std::fs::read(path)
    };
    read.map_err(|error| Error::new(format_args!("{}: cannot read it: {error}", show_path(path))))
}

impl Arguments {
    pub fn run(self) -> Result<Status> {
        let mut options = self.report.options()?;
        options.required_targets = TargetList::join(&self.target);
        let log = self.log.as_deref().map(read_log).transpose()?;
        if !self.symbol.is_empty() {
            let trace = check::trace(&self.inputs, log.as_deref(), &self.symbol)?;
            return symbol_trace::conclude(&trace, self.report.json);
        }
        self.report.conclude("explain", &check::explain(&self.inputs, log.as_deref(), &options)?)
    }
}
