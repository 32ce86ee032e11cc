use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use clap::Args;
use fatsaw::{Destination, Edit, EditOptions, Input, Objcopy, Renames, Result};

use crate::{Status, editing};

/// Remove, rename and dump sections and rename symbols, with objcopy's flags
///
/// As with objcopy, a name that matches nothing is no error, and a renamed section's __start_ and
/// __stop_ symbols keep their names. objcopy's other flags are refused.
#[derive(Args)]
#[command(after_long_help = EXAMPLES)]
pub struct Arguments {
    /// An object, archive or linked file
    #[arg(value_name = "IN")]
    input: PathBuf,
    /// Where the result goes; without it, IN is replaced
    #[arg(value_name = "OUT")]
    output: Option<PathBuf>,
    /// Remove the sections that match, with * ? and [ ]; a pattern that starts with ! keeps them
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
    /// Write the contents that a section has in IN to FILE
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
        let (mut objcopy, mut symbols) = (Objcopy::default(), Renames::default());
        self.remove_section
            .iter()
            .try_for_each(|pattern| objcopy.remove_section(pattern.as_bytes()))?;
        self.rename_section.iter().try_for_each(|rule| objcopy.rename_section(rule.as_bytes()))?;
        self.dump_section.iter().try_for_each(|rule| objcopy.dump_section(rule.as_bytes()))?;
        self.redefine_sym.iter().try_for_each(|pair| symbols.add_pair(pair.as_bytes()))?;
        self.redefine_syms.iter().try_for_each(|path| symbols.add_map(path))?;
        objcopy.redefine_symbols(symbols);

        let output =
            self.output.or_else(|| (self.input == Path::new("-")).then(|| self.input.clone()));
        let mut options = EditOptions::default();
        options.destination =
            (!self.dry_run).then(|| output.map_or(Destination::InPlace, Destination::File));
        editing::print(&fatsaw::edit(
            &[Input::open(&self.input)?],
            &Edit::Objcopy(objcopy.into()),
            &options,
        )?)
    }
}
