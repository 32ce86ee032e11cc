//! Shell scripts in which no command can fail unnoticed.

use std::path::Path;

use super::{Process, Sandbox};

/// Debian 12's `sh` has no `pipefail`.
const BASH: &str = "/bin/bash";

/// `script`, changed to end at the first command that fails, even inside a pipeline.
fn strict(script: &str) -> String {
    format!("set -e -o pipefail\n{script}\n")
}

impl Sandbox {
    pub fn shell(&self, script: &str) -> Process<'_> {
        self.command(BASH).args("--norc -c").arg(strict(script))
    }

    /// Runs a command line that fatsaw has printed for users. The line must work in a plain `sh`.
    pub fn paste_into_sh(&self, line: &str) -> Process<'_> {
        self.command("sh").arg("-ec").arg(line)
    }

    /// Runs `script` on a pseudo-terminal, with the path of fatsaw in `$BINARY`.
    pub fn shell_on_terminal(&self, script: &str) -> Process<'_> {
        let terminal = self.command("script").args("/dev/null -qec").arg(strict(script));
        terminal.env("BINARY", env!("CARGO_BIN_EXE_fatsaw")).env("SHELL", BASH)
    }

    /// Writes an executable shell script.
    pub fn write_script(&self, name: &str, body: &str) {
        // A child writes the script, since a descriptor of ours could leak into another test's fork
        // and keep the file busy.
        self.write("script.txt", format!("#!{BASH}\n{}", strict(body)));
        self.run(&format!("install -D script.txt {name}"));
    }
}

/// A script body that runs `program` slowly, and adds a line to the file `log` if another run of
/// the script is under way.
pub fn logging_overlaps(program: &Path) -> String {
    format!(
        "if mkdir running 2>&-; then trap 'rmdir running' EXIT; else echo overlap >> log; fi
         '{}' \"$@\"; sleep 0.05",
        program.display()
    )
}
