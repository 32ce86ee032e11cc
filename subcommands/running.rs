//! The arguments that say where and how pieces are compiled. `run` hands them to its stand-ins
//! through environment variables.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;

use clap::{Args, value_parser};
use fatsaw::relink::Options;
use fatsaw::run::RunSettings;
use fatsaw::text::show_path;
use fatsaw::{Error, Result};

use crate::arguments::{PieceArguments, parse_size};

const JOBS: &str = "FATSAW_JOBS";
const MAX_MEMORY: &str = "FATSAW_MAX_MEMORY";
const LAUNCHER: &str = "FATSAW_LAUNCHER";
const CACHE_DIR: &str = "FATSAW_CACHE_DIR";
const CACHE_SIZE: &str = "FATSAW_CACHE_SIZE";
const WORK_DIR: &str = "FATSAW_WORK_DIR";
pub const FUNCTION_PIECES: &str = "FATSAW_FUNCTION_PIECES";
pub const PIECE_SIZE: &str = "FATSAW_PIECE_SIZE";

#[derive(Args)]
#[command(next_help_heading = "Running")]
pub struct Running {
    /// Compile at most N pieces at once [default: one for each core, within make's jobserver]
    #[arg(short, long, value_name = "N", env = JOBS, hide_env_values = true)]
    #[arg(value_parser = value_parser!(u32).range(1..))]
    jobs: Option<u32>,
    /// Compile only as many pieces at once as are estimated to fit in SIZE of memory [default: 80%
    /// of the free memory]
    #[arg(long, value_name = "SIZE", env = MAX_MEMORY, hide_env_values = true)]
    #[arg(value_parser = parse_size)]
    max_memory: Option<u64>,
    /// Compile each piece through CMD, such as 'srun -n1 -c1 --exact --mem=2G'
    #[arg(long, value_name = "CMD", env = LAUNCHER, hide_env_values = true)]
    launcher: Option<OsString>,
    #[command(flatten)]
    pub cache: CacheArguments,
    /// Make the work folder in DIR [default: TMPDIR; with a launcher, the output's folder for
    /// relink and the link's current folder for run]
    #[arg(long, value_name = "DIR", env = WORK_DIR, hide_env_values = true)]
    work_dir: Option<PathBuf>,
}

#[derive(Args)]
pub struct CacheArguments {
    /// Keep compiled pieces in DIR; '' turns the cache off [default: ~/.cache/fatsaw, but no cache
    /// for relink]
    #[arg(long, value_name = "DIR", env = CACHE_DIR, hide_env_values = true)]
    cache_dir: Option<OsString>,
    /// Remove the least recently used entries when the cache exceeds SIZE
    #[arg(long, value_name = "SIZE", env = CACHE_SIZE, hide_env_values = true)]
    #[arg(default_value = "5G", value_parser = parse_size)]
    pub cache_size: u64,
}

impl CacheArguments {
    /// Returns the cache folder that the user named. An empty name turns the cache off.
    fn given_folder(&self) -> Option<PathBuf> {
        self.cache_dir.as_ref().filter(|folder| !folder.is_empty()).map(PathBuf::from)
    }

    /// Returns the cache folder that the user named, or else `fatsaw` in the user's cache folder.
    pub fn folder_or_default(&self) -> Option<PathBuf> {
        if self.cache_dir.is_some() {
            return self.given_folder();
        }
        Some(user_cache_folder()?.join("fatsaw"))
    }
}

/// Returns the user's cache folder. The XDG specification says to ignore a relative path in
/// `XDG_CACHE_HOME`.
fn user_cache_folder() -> Option<PathBuf> {
    if let Some(folder) = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from)
        && folder.is_absolute()
    {
        return Some(folder);
    }
    Some(std::env::home_dir()?.join(".cache"))
}

impl Running {
    fn launcher(&self) -> Result<Vec<OsString>> {
        let launcher =
            fatsaw::response_file::split(self.launcher.as_deref().unwrap_or_default().as_bytes())
                .map_err(|cause| Error::new(format_args!("--launcher: {cause}")))?;
        Ok(launcher.into_iter().map(OsString::from_vec).collect())
    }

    pub fn run_settings(&self, pieces: &PieceArguments, compare: bool) -> Result<RunSettings> {
        Ok(RunSettings {
            piece_size: pieces.piece_size,
            function_pieces: pieces.function_pieces(),
            jobs: self.jobs.map(|jobs| jobs as usize),
            max_memory: self.max_memory,
            launcher: self.launcher()?,
            cache_dir: self.cache.folder_or_default(),
            cache_size: self.cache.cache_size,
            work_dir: self.work_dir.clone(),
            compare,
        })
    }

    pub fn apply(&self, options: &mut Options) -> Result<()> {
        options.launcher = self.launcher()?;
        options.jobs = self.jobs.map(|jobs| jobs as usize);
        options.max_memory = self.max_memory;
        options.cache_dir = self.cache.given_folder();
        options.cache_size = self.cache.cache_size;
        options.work_dir.clone_from(&self.work_dir);
        Ok(())
    }

    /// Returns these settings as environment variables for the processes of a build. Paths are made
    /// absolute, since those processes run in other folders.
    pub fn as_variables(&self) -> Result<Vec<(&'static str, OsString)>> {
        // A bad setting is reported once, here, and not by each link of the build.
        self.launcher()?;

        let cache_dir = self.cache.folder_or_default().map(absolute).transpose()?;
        let variables = [
            (JOBS, self.jobs.map(|jobs| jobs.to_string().into())),
            (MAX_MEMORY, self.max_memory.map(|bytes| bytes.to_string().into())),
            (LAUNCHER, self.launcher.clone()),
            (CACHE_DIR, Some(cache_dir.unwrap_or_default())),
            (CACHE_SIZE, Some(self.cache.cache_size.to_string().into())),
            (WORK_DIR, self.work_dir.clone().map(absolute).transpose()?),
        ];
        Ok(variables.into_iter().filter_map(|(name, value)| Some((name, value?))).collect())
    }
}

pub fn absolute(path: PathBuf) -> Result<OsString> {
    match std::path::absolute(&path) {
        Ok(path) => Ok(path.into()),
        Err(cause) => Err(Error::new(format_args!("{}: {cause}", show_path(path)))),
    }
}
