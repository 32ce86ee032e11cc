use clap::{Args, Command};
use clap_complete::Shell;
use fatsaw::Result;

use crate::render;
use crate::status::Status;

/// Print the completion script for a shell
#[derive(Args)]
#[command(after_long_help = EXAMPLES)]
pub struct Arguments {
    /// The shell to complete in
    shell: Shell,
}

const EXAMPLES: &str = "\
Examples:
  fatsaw completions bash > ~/.local/share/bash-completion/completions/fatsaw";

impl Arguments {
    pub fn run(self, mut fatsaw: Command) -> Result<Status> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut fatsaw, "fatsaw", &mut script);
        render::print(script)?;
        Ok(Status::Fine)
    }
}
