//! Tables, JSON and messages. A terminal gets borders and colour, and a pipe gets plain aligned
//! columns.

mod stream;
mod table;

use std::fmt::Display;
use std::io::{self, Write};

use fatsaw::{Error, Result, Unsupported};
use serde::Serialize;

use self::stream::{IS_TERMINAL, TERMINAL_WIDTH};
pub use self::stream::{print, wants_colour};
pub use self::table::{Table, shortened};
use crate::status::Status;

/// The colours of labels, by their ANSI codes.
#[derive(Clone, Copy)]
pub enum Colour {
    Red = 31,
    Green = 32,
    Yellow = 33,
    Cyan = 36,
}

impl Colour {
    /// Returns `text` in bold and in this colour.
    pub fn paint(self, text: impl Display) -> String {
        format!("\x1b[1;{}m{text}\x1b[0m", self as u8)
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

/// Writes a line to standard error. A failure is ignored, since there is nowhere to report it.
pub fn say(line: impl Display) {
    let _ = fatsaw::progress::suspend(|| writeln!(io::stderr(), "{line}"));
}

fn labelled(label: &str, colour: Colour, message: impl Display) {
    let mut label = format!("{label}:");
    if wants_colour(&io::stderr()) {
        label = colour.paint(label);
    }
    say(format_args!("fatsaw: {label} {message}"));
}

pub fn error(error: &Error) -> Status {
    labelled("error", Colour::Red, error);
    Status::Failed
}

pub fn warning(message: impl Display) {
    labelled("warning", Colour::Yellow, message);
}

pub fn unsupported(all: &[Unsupported]) {
    for message in Unsupported::warnings(all) {
        warning(message);
    }
}

pub fn timing(phase: &str, seconds: f64) {
    say(format_args!("{seconds:9.3} s  {phase}"));
}

pub fn note(message: impl Display) {
    labelled("note", Colour::Cyan, message);
}

/// Returns `file(member)`, as linkers name a member of an archive.
pub fn place(file: &str, member: Option<&str>) -> String {
    match member {
        Some(member) => format!("{file}({member})"),
        None => file.to_owned(),
    }
}

/// Formats a size with a unit on a terminal, and as the exact number of bytes for scripts.
pub fn size(bytes: u64) -> String {
    if *IS_TERMINAL { indicatif::HumanBytes(bytes).to_string() } else { bytes.to_string() }
}

/// Returns a bar that is full when `value` is `most`. Any value above zero gets at least one block.
pub fn bar(value: u64, most: u64) -> String {
    const FULL_WIDTH: usize = 24;
    // A bar that a table shortened would show the wrong share, so it takes only part of a line.
    let width = TERMINAL_WIDTH.map_or(FULL_WIDTH, |columns| (columns / 7).clamp(1, FULL_WIDTH));
    let block = if *IS_TERMINAL { "█" } else { "#" };
    block.repeat((width as f64 * value as f64 / most.max(1) as f64).ceil() as usize)
}
