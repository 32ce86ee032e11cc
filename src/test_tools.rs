//! Runs the programs that judge unit tests.

use std::process::Command;

const TIME_LIMIT_SECONDS: &str = "600";

/// Returns a command for `program` that is killed at the time limit.
pub fn command(program: &str) -> Command {
    let mut command = Command::new("timeout");
    command.args(["--signal=KILL", TIME_LIMIT_SECONDS, program]);
    command
}

/// Returns the standard output of `command`, which must succeed.
#[track_caller]
pub fn output_of(command: &mut Command) -> Vec<u8> {
    let finished = command.output().unwrap();
    let errors = String::from_utf8_lossy(&finished.stderr);
    assert!(finished.status.success(), "{command:?}: {}\n{errors}", finished.status);
    finished.stdout
}
