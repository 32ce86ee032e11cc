//! Tables, JSON and messages. A terminal gets borders and colour, and a pipe plain aligned columns.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::sync::LazyLock;

use comfy_table::{Attribute, Cell, CellAlignment, presets};
use fatsaw::text::show;
use fatsaw::{Error, Result, Unsupported};
use serde::Serialize;

use crate::Status;

/// Of standard output. Asking is a system call, too slow for each cell of a table.
static IS_TERMINAL: LazyLock<bool> = LazyLock::new(|| io::stdout().is_terminal());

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
    print(fatsaw::text::json(&Document { schema: 1, body })?)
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
    const WIDTH: f64 = 24.0;
    let block = if *IS_TERMINAL { "█" } else { "#" };
    block.repeat((WIDTH * value as f64 / most.max(1) as f64).ceil() as usize)
}

pub struct Table {
    /// A title that starts with `>` is that of a column of numbers.
    titles: &'static [&'static str],
    rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new(titles: &'static [&'static str]) -> Self {
        Self { titles, rows: Vec::new() }
    }

    /// An empty cell shows as `-`, so that scripts can count columns.
    pub fn row<const N: usize>(&mut self, cells: [&str; N]) {
        self.rows.push(
            cells.map(|cell| if cell.is_empty() { "-".to_owned() } else { show(cell) }).into(),
        );
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub fn print(&self) -> Result<()> {
        if self.is_empty() {
            return Ok(());
        }
        let titles: Vec<String> =
            self.titles.iter().map(|title| title.trim_start_matches('>').to_owned()).collect();
        print(if *IS_TERMINAL { self.bordered(&titles) } else { self.plain(&titles) })
    }

    fn is_numeric(&self, column: usize) -> bool {
        self.titles[column].starts_with('>')
    }

    fn bordered(&self, titles: &[String]) -> String {
        let mut table = comfy_table::Table::new();
        let emphasis = if wants_colour(&io::stdout()) { vec![Attribute::Bold] } else { Vec::new() };
        table.load_style(presets::UTF8_FULL_CONDENSED);
        table
            .set_header(
                titles.iter().map(|title| Cell::new(title).add_attributes(emphasis.clone())),
            )
            .add_rows(&self.rows);
        for (_, column) in
            table.column_iter_mut().enumerate().filter(|(index, _)| self.is_numeric(*index))
        {
            column.set_cell_alignment(CellAlignment::Right);
        }
        format!("{table}\n")
    }

    fn plain(&self, titles: &[String]) -> String {
        let lines = || std::iter::once(titles).chain(self.rows.iter().map(Vec::as_slice));
        let widths: Vec<usize> = (0..titles.len())
            .map(|column| lines().map(|line| line[column].chars().count()).max().unwrap_or(0))
            .collect();
        let mut text = String::new();
        for line in lines() {
            for (column, cell) in line.iter().enumerate() {
                let padding = " ".repeat(widths[column] - cell.chars().count());
                text.extend(if self.is_numeric(column) {
                    [&*padding, cell, "  "]
                } else {
                    [cell, &*padding, "  "]
                });
            }
            text.truncate(text.trim_end_matches(' ').len());
            text.push('\n');
        }
        text
    }
}
