use std::ffi::OsString;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use clap::{Args, Command};
use fatsaw::text::show_path;
use fatsaw::{Error, Result, Target, check};

use crate::Status;
use crate::findings::ReportArguments;

/// Say why a link fails or would misbehave, and give the command that fixes it
///
/// Takes a link's inputs and pulls archive members as the linker would. A whole link command can be
/// pasted: -L, -l, -u, -static, --whole-archive, --start-group, -fuse-ld and --offload-arch count,
/// also after -Wl. Without options like --hip-link -fgpu-rdc or --offload-link, it is a plain host
/// link.
///
/// Fixes change the inputs in place, so that the same link then works. The exit status is 1 after
/// an error.
#[derive(Args)]
#[command(after_long_help = EXAMPLES)]
pub struct Arguments {
    /// The link's objects, archives, shared libraries and options, in its order
    #[arg(required_unless_present = "log", value_name = "INPUT")]
    inputs: Vec<OsString>,
    /// Read the error output of GNU ld, gold, lld, mold or nvlink from FILE, or from standard input
    /// for -
    #[arg(long, value_name = "FILE")]
    log: Option<PathBuf>,
    /// The GPUs that the program is for
    #[arg(long, value_name = "ID", value_delimiter = ',')]
    target: Vec<Target>,
    #[command(flatten)]
    report: ReportArguments,
}

const EXAMPLES: &str = "\
Examples:
  fatsaw explain main.o -L lib -lalpha -lbeta
  fatsaw explain clang++ --hip-link -fgpu-rdc --offload-arch=gfx90a main.o libalpha.a -o app
  make 2>&1 | fatsaw explain --log -";

/// The order of a link's options matters, and most are none of ours. So all but our own go behind a
/// `--`.
pub fn with_link_line_last(arguments: Vec<OsString>) -> Vec<OsString> {
    if arguments.get(1).is_none_or(|verb| verb != "explain") {
        return arguments;
    }
    let mut command = Arguments::augment_args(Command::new("explain"));
    command.build();
    let mut arguments = arguments.into_iter();
    let (mut own, mut line): (Vec<_>, _) =
        (arguments.by_ref().take(2).collect(), vec!["--".into()]);
    while let Some(argument) = arguments.next() {
        let mut pieces = argument.as_bytes().splitn(2, |&byte| byte == b'=');
        let name = pieces.next().and_then(|name| name.strip_prefix(b"--"));
        // Within a command, clang's option of the same name gives the host.
        let is_of_host = line.len() > 1
            && name == Some(b"target")
            && argument.to_string_lossy().contains("-linux");
        let name = name.filter(|_| !is_of_host);
        match command
            .get_arguments()
            .find(|known| name.is_some() && known.get_long().map(str::as_bytes) == name)
        {
            Some(known) => {
                let wants_value = known.get_action().takes_values() && pieces.next().is_none();
                own.push(argument);
                own.extend(arguments.by_ref().take(usize::from(wants_value)));
            }
            None if argument == "-h" => own.push(argument),
            None if argument == "--" => line.extend(arguments.by_ref()),
            None => line.push(argument),
        }
    }
    [own, line].concat()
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
        options.required_targets = self.target;
        let log = self.log.as_deref().map(read_log).transpose()?;
        self.report.conclude("explain", &check::explain(&self.inputs, log.as_deref(), &options)?)
    }
}
