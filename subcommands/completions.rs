use clap::{Args, CommandFactory};
use clap_complete::Shell;
use fatsaw::Result;

use crate::{Cli, Status, render};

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
    pub fn run(self) -> Result<Status> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "fatsaw", &mut script);
        render::print(script).map(|()| Status::Fine)
    }
}
