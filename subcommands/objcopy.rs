use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use clap::Args;
use fatsaw::{Destination, Edit, EditOptions, Input, Objcopy, Renames, Result};

use crate::editing;
use crate::status::Status;

/// Remove, rename and dump sections and rename symbols, with objcopy's flags
///
/// As with objcopy, a name that matches nothing is not an error, and a renamed section's __start_
/// and __stop_ symbols keep their names. objcopy's other flags are refused.
#[derive(Args)]
#[command(after_long_help = EXAMPLES)]
pub struct Arguments {
    /// An object, archive or linked file
    #[arg(value_name = "IN")]
    input: PathBuf,
    /// Where the result goes; without it, IN is replaced
    #[arg(value_name = "OUT")]
    output: Option<PathBuf>,
    /// Remove the sections that match PATTERN, which may have the wildcards * ? and [ ]; a pattern
    /// that starts with ! keeps the sections that it matches
    #[arg(short = 'R', long, value_name = "PATTERN")]
    remove_section: Vec<OsString>,
    /// Rename a section, and with FLAGS such as alloc,readonly replace its flags
    #[arg(long, value_name = "OLD=NEW[,FLAGS]")]
    rename_section: Vec<OsString>,
    /// Rename a symbol
    #[arg(long, value_name = "OLD=NEW")]
    redefine_sym: Vec<OsString>,
    /// Rename the symbols in FILE, one `OLD NEW` on each line; # starts a comment
    #[arg(long, value_name = "FILE")]
    redefine_syms: Vec<PathBuf>,
    /// Write the contents of SECTION, as they are in IN, to FILE
    #[arg(long, value_name = "SECTION=FILE")]
    dump_section: Vec<OsString>,
    /// Print the plan and write nothing
    #[arg(long)]
    dry_run: bool,
}

const EXAMPLES: &str = "\
Examples:
  fatsaw objcopy -R '__CLANG_OFFLOAD_BUNDLE__*' foo.o
  fatsaw objcopy --redefine-syms renames.txt libfoo.a libfoo-renamed.a
  fatsaw objcopy --dump-section .hip_fatbin=foo.hipfb libfoo.so /dev/null";

impl Arguments {
    pub fn run(self) -> Result<Status> {
        let edit = Edit::Objcopy(self.rules()?.into());
        let mut options = EditOptions::default();
        if !self.dry_run {
            options.destination = Some(self.destination());
        }

        let report = fatsaw::edit(&[Input::open(&self.input)?], &edit, &options)?;
        editing::print(&report)
    }

    fn rules(&self) -> Result<Objcopy> {
        let mut objcopy = Objcopy::default();
        for pattern in &self.remove_section {
            objcopy.remove_section(pattern.as_bytes())?;
        }
        for rule in &self.rename_section {
            objcopy.rename_section(rule.as_bytes())?;
        }
        for rule in &self.dump_section {
            objcopy.dump_section(rule.as_bytes())?;
        }

        let mut symbols = Renames::default();
        for pair in &self.redefine_sym {
            symbols.add_pair(pair.as_bytes())?;
        }
        for path in &self.redefine_syms {
            symbols.add_map(path)?;
        }
        objcopy.redefine_symbols(symbols);
        Ok(objcopy)
    }

    fn destination(&self) -> Destination {
        if let Some(output) = &self.output {
            Destination::File(output.clone())
        } else if self.input == Path::new("-") {
            // Standard input cannot be replaced, so its result goes to standard output.
            Destination::File(self.input.clone())
        } else {
            Destination::InPlace
        }
    }
}
