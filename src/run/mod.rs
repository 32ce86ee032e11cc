//! Makes fatsaw the AMDGPU device linker of a build that knows nothing of it.
//!
//! Clang looks for lld in the folders of `COMPILER_PATH` first. We put a folder there whose `lld`
//! and `ld.lld` are links to fatsaw. Started under such a name, fatsaw is a *stand-in*: it does a
//! device link of bitcode in pieces, and hands anything else to the lld that clang would have run.
//! It stands in for clang-offload-bundler and clang-linker-wrapper in the same way.

mod bundler;
mod compare;
mod details;
mod folder;
mod in_pieces;
mod library_calls;
mod library_search;
mod link_line;
mod log;
mod modules;
mod outcome;
mod real_tool;
mod settings;
mod stand_in;
mod wrapper;

use std::ffi::{OsStr, OsString};
use std::io::ErrorKind;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;

pub use self::bundler::BundlerOutcome;
pub use self::compare::LinkComparison;
pub use self::details::LinkDetails;
pub use self::folder::install;
use self::folder::{TOOL_NAMES, stable_folder};
pub use self::log::{LogEntry, RunReport};
pub use self::outcome::{Decline, FinishedLink, LinkOutcome, LinkStats};
pub use self::settings::RunSettings;
pub use self::stand_in::{Invocation, StandIn};
use crate::Result;
use crate::device_link::Cache;
use crate::error::{Within, bail};
use crate::interrupt::{self, Temporary};
use crate::text::show_path;
use crate::toolchain::{Command, folders_in};

const SEARCH_PATH: &str = "COMPILER_PATH";
/// The variable that names the build. Links with the same value share the cores and the memory.
const BUILD: &str = "FATSAW_BUILD";

/// The exit statuses of a shell for a command that it cannot start.
const STATUS_NOT_EXECUTABLE: u8 = 126;
const STATUS_NOT_FOUND: u8 = 127;

/// Reads `words` as each stand-in reads its command line, for the fuzz targets.
pub(crate) fn parse_as_each_tool(words: &[OsString]) {
    let _ = (link_line::LinkLine::parse(words), bundler::BundlerCall::parse(words));
    let line = wrapper::WrapperLine::parse(words);
    let _ = (line.lld_options(), line.merging_arguments());
}

/// How the command of a [`run`] ended.
pub enum Ending {
    /// The command ran.
    Finished(ExitStatus, RunReport),
    /// The command could not be started. This holds a shell's exit status for that, and the cause.
    NotStarted(u8, crate::Error),
}

/// Whether a program that was started as `name` is a stand-in.
pub fn is_stand_in(name: &OsStr) -> bool {
    Path::new(name).file_name().is_some_and(|name| TOOL_NAMES.iter().any(|known| name == *known))
}

/// Runs `command` with stand-ins, and with `variables` added to its environment.
pub fn run(
    command: &[OsString],
    mut variables: Vec<(&str, OsString)>,
    warn: impl Fn(&str),
) -> Result<Ending> {
    let Some((program, arguments)) = command.split_first() else { bail!("give a command") };
    let parent = std::path::absolute(std::env::temp_dir()).within(|| "TMPDIR")?;
    let folder = Temporary::folder_in(&parent, "fatsaw-run-")
        .within(|| format!("cannot make a folder in {}", show_path(&parent)))?;
    let stand_ins = match stable_folder() {
        Ok(stand_ins) => stand_ins,
        Err(cause) => {
            warn(&format!(
                "the stand-ins are in a temporary folder, so ccache will miss and a saved linker \
                 path will stop working: {cause}; set XDG_STATE_HOME to a folder of your own"
            ));
            install(folder.path())?;
            folder.path().to_owned()
        }
    };
    let log = folder.path().join("log");
    std::fs::write(&log, "").within(|| show_path(&log))?;

    variables.push((SEARCH_PATH, prepended(&stand_ins, SEARCH_PATH)?));
    variables.push((log::LOGS, prepended(&log, log::LOGS)?));
    variables.push((BUILD, build_name().into()));
    Ok(match Command::new(program).with(arguments).run_in_foreground(&variables) {
        Ok(status) => Ending::Finished(status, RunReport::read(&log)),
        Err(error) => {
            let is_absent = error.kind() == ErrorKind::NotFound;
            let status = if is_absent { STATUS_NOT_FOUND } else { STATUS_NOT_EXECUTABLE };
            let error = crate::error::error!("cannot run {}: {error}", show_path(program));
            Ending::NotStarted(status, error)
        }
    })
}

/// Ends this process as the command has ended, by the same status or the same signal.
pub fn exit_as(status: ExitStatus) -> ! {
    match status.signal() {
        Some(signal) => interrupt::die_by(signal),
        None => std::process::exit(status.code().unwrap_or(1)),
    }
}

/// Returns the number of entries in the cache `folder`, and their bytes.
pub fn cache_usage(folder: &Path) -> (usize, u64) {
    let sizes = Cache::new(folder, 0).entry_sizes();
    (sizes.len(), sizes.iter().sum())
}

/// Removes the least recently used entries of the cache `folder`, if they exceed `capacity`.
pub fn trim_cache(folder: &Path, capacity: u64) {
    Cache::new(folder, capacity).trim();
}

/// Empties the cache `folder`.
pub fn clear_cache(folder: &Path) -> Result<()> {
    Cache::new(folder, 0).clear()
}

/// Returns the list of paths in `variable`, with `first` in front and nowhere else. So a nested run
/// gives the compiler the same list.
fn prepended(first: &Path, variable: &str) -> Result<OsString> {
    let others = folders_in(variable).unwrap_or_default().into_iter().filter(|path| path != first);
    let paths = std::iter::once(first.to_owned()).chain(others);
    std::env::join_paths(paths)
        .within(|| format!("cannot put {} into {variable}", show_path(first)))
}

/// Returns the name under which links share cores and memory. The default is the user and the
/// session, since a terminal and a batch job each have their own. So links find each other even if
/// each has a `fatsaw run` of its own, or none.
fn build_name() -> String {
    std::env::var(BUILD).unwrap_or_else(|_| {
        // SAFETY: the call only reads. Unlike rustix's `getsid`, it accepts the 0 that a container
        // gives for a session whose leader is outside it.
        let session = unsafe { libc::getsid(0) };
        format!("{}-{session}", rustix::process::getuid().as_raw())
    })
}
