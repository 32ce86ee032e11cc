//! Standard output, and what is known of the terminal behind it.

use std::io::{self, IsTerminal, Write};
use std::sync::LazyLock;

use fatsaw::{Error, Result};

/// Whether standard output is a terminal. Asking is a system call, too slow for each table cell.
pub static IS_TERMINAL: LazyLock<bool> = LazyLock::new(|| io::stdout().is_terminal());
/// The width of standard output in columns, if it is a terminal that reports its size.
pub static TERMINAL_WIDTH: LazyLock<Option<usize>> = LazyLock::new(|| {
    let (terminal_size::Width(columns), _) = terminal_size::terminal_size_of(io::stdout())?;
    Some(columns.into())
});

/// Writes to standard output. A closed pipe is not an error: its reader has seen enough.
pub fn print(text: impl AsRef<[u8]>) -> Result<()> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(text.as_ref()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::new(format_args!("cannot write to standard output: {error}")))
        }
        _ => Ok(()),
    }
}

pub fn wants_colour(stream: &impl IsTerminal) -> bool {
    stream.is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}
