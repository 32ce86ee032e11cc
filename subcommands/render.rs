//! Tables, JSON and messages. A terminal gets borders and colour, and a pipe plain aligned columns.

mod table;

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::sync::LazyLock;

use fatsaw::{Error, Result, Unsupported};
use serde::Serialize;

pub use self::table::Table;
use crate::Status;

/// Of standard output. Asking is a system call, too slow for each cell of a table.
static IS_TERMINAL: LazyLock<bool> = LazyLock::new(|| io::stdout().is_terminal());
/// The columns of standard output, if it is a terminal that knows them.
static TERMINAL_WIDTH: LazyLock<Option<usize>> =
    LazyLock::new(|| Some(terminal_size::terminal_size_of(io::stdout())?.0.0.into()));

/// Writes to standard output. A closed pipe is no error: its reader has seen enough.
pub fn print(text: impl AsRef<[u8]>) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_ref()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::new(format_args!("cannot write to standard output: {error}")))
        }
        _ => Ok(()),
    }
}

/// Prints the fields of `body` as one object, after the version of the schema.
pub fn json(body: impl Serialize) -> Result<()> {
    #[derive(Serialize)]
    struct Document<T> {
        schema: u32,
        #[serde(flatten)]
        body: T,
    }
    print(fatsaw::text::json(&Document { schema: 1, body }).map_err(Error::new)?)
}

pub fn wants_colour(stream: &impl IsTerminal) -> bool {
    stream.is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

/// Writes a line to standard error, where a failure to write has nobody left to tell.
pub fn say(line: impl Display) {
    let _ = fatsaw::progress::suspend(|| writeln!(io::stderr(), "{line}"));
}

fn labelled(label: &str, colour: u8, message: impl Display) {
    match wants_colour(&io::stderr()) {
        true => say(format_args!("fatsaw: \x1b[1;{colour}m{label}:\x1b[0m {message}")),
        false => say(format_args!("fatsaw: {label}: {message}")),
    }
}

pub fn error(error: &Error) -> Status {
    labelled("error", 31, error);
    Status::Failed
}

pub fn warning(message: impl Display) {
    labelled("warning", 33, message);
}

pub fn unsupported(all: &[Unsupported]) {
    Unsupported::warnings(all).iter().for_each(warning);
}

pub fn timing(phase: &str, seconds: f64) {
    say(format_args!("{seconds:9.3} s  {phase}"));
}

pub fn note(message: impl Display) {
    labelled("note", 36, message);
}

/// `file(member)`.
pub fn place(file: &str, member: Option<&str>) -> String {
    member.map_or_else(|| file.to_owned(), |member| format!("{file}({member})"))
}

/// A size for people on a terminal, and the exact number for scripts.
pub fn size(bytes: u64) -> String {
    if *IS_TERMINAL { indicatif::HumanBytes(bytes).to_string() } else { bytes.to_string() }
}

/// A bar that is full when `value` is `most`. What is not zero always shows.
pub fn bar(value: u64, most: u64) -> String {
    const FULL_WIDTH: usize = 24;
    // A bar that a table shortened would show the wrong share, so it takes only part of a line.
    let width = TERMINAL_WIDTH.map_or(FULL_WIDTH, |columns| (columns / 7).clamp(1, FULL_WIDTH));
    let block = if *IS_TERMINAL { "█" } else { "#" };
    block.repeat((width as f64 * value as f64 / most.max(1) as f64).ceil() as usize)
}
