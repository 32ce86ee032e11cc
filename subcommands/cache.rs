use clap::parser::ValueSource;
use clap::{ArgMatches, Args};
use fatsaw::text::{count, show_path};
use fatsaw::{Error, Result, run};
use indicatif::HumanBytes;
use serde::Serialize;

use crate::render;
use crate::running::CacheArguments;
use crate::status::Status;

/// Show the size of the cache of compiled pieces, trim it or clear it
///
/// This is the cache that `fatsaw run` uses, unless --cache-dir names another. Clearing the cache
/// is safe while builds use it. The cache is trimmed only if --cache-size is on this command line.
#[derive(Args)]
#[command(after_long_help = EXAMPLES)]
pub struct Arguments {
    /// Remove all entries first
    #[arg(long)]
    clear: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    cache: CacheArguments,
}

const EXAMPLES: &str = "\
Examples:
  fatsaw cache
  fatsaw cache --cache-size 1G
  fatsaw cache --clear --cache-dir build/fatsaw-cache";

#[derive(Serialize)]
struct CacheUsage {
    folder: String,
    entries: usize,
    size: u64,
    limit: u64,
}

impl Arguments {
    /// `matches` tells whether `--cache-size` was typed, or comes from its variable or its default.
    pub fn run(self, matches: &ArgMatches) -> Result<Status> {
        let Some(folder) = self.cache.folder_or_default() else {
            return Err(Error::new("the cache is turned off; give --cache-dir"));
        };
        if self.clear {
            run::clear_cache(&folder)?;
        }

        if matches.value_source("cache_size") == Some(ValueSource::CommandLine) {
            run::trim_cache(&folder, self.cache.cache_size);
        }

        let (entries, size) = run::cache_usage(&folder);
        let usage =
            CacheUsage { folder: show_path(folder), entries, size, limit: self.cache.cache_size };
        if self.json {
            render::json(usage)?;
        } else {
            let size = HumanBytes(size);
            let limit = HumanBytes(usage.limit);
            let entries = count(entries, "result");
            render::print(format!("{}: {entries}, {size} of {limit}\n", usage.folder))?;
        }
        Ok(Status::Fine)
    }
}
