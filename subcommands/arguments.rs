//! Arguments that mean the same in every verb.

use std::ffi::OsString;
use std::path::PathBuf;
use std::str::FromStr;

use clap::{Args, ValueEnum, value_parser};
use fatsaw::{Error, Input, Kind, Result, Selection, Target, relink};

/// One value of a flag that takes targets, in any spelling that build systems use.
#[derive(Clone)]
pub struct TargetList(Vec<Target>);

impl FromStr for TargetList {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Target::parse_list(text).map(Self)
    }
}

impl TargetList {
    /// Returns all targets of a flag that may be repeated.
    pub fn join(lists: &[Self]) -> Vec<Target> {
        lists.iter().flat_map(|list| list.0.iter().cloned()).collect()
    }
}

#[derive(Args)]
#[command(next_help_heading = "Selection")]
pub struct SelectionArguments {
    /// Only these targets, like gfx90a,sm_90 or "8.0;9.0"; gfx90a also selects gfx90a:xnack+, and a
    /// triple selects all its targets
    #[arg(long, value_name = "ID", visible_alias = "offload-arch")]
    target: Vec<TargetList>,
    /// Only these languages: hip, cuda, openmp or sycl; none selects code whose container names no
    /// language
    #[arg(long, value_delimiter = ',')]
    kind: Vec<Kind>,
    /// Only the archive members and loose files whose names match
    #[arg(long, value_name = "REGEX")]
    member: Option<String>,
    /// Only the sections whose names match
    #[arg(long, value_name = "REGEX")]
    section: Option<String>,
}

impl SelectionArguments {
    pub fn resolve(&self) -> Result<Selection> {
        Selection::new(
            TargetList::join(&self.target),
            self.kind.clone(),
            self.member.as_deref(),
            self.section.as_deref(),
        )
    }
}

/// The arguments that `relink` and `groups` share, so that they see the same groups.
#[derive(Args)]
pub struct GroupArguments {
    /// Objects and archives with relocatable device code, or folders from `extract --host`
    #[arg(required = true, value_name = "INPUT")]
    pub inputs: Vec<PathBuf>,
    /// Whether HIP code is spread over several images, and compiled in parallel pieces
    #[arg(long, value_name = "MODE", default_value = "auto")]
    split: SplitMode,
    #[command(flatten)]
    pieces: PieceArguments,
}

#[derive(Args)]
pub struct PieceArguments {
    /// Aim for pieces of at most N instructions; lld compiles about 10,000 in a second
    #[arg(long, value_name = "N", env = crate::running::PIECE_SIZE, hide_env_values = true)]
    #[arg(default_value_t = relink::Options::default().piece_size)]
    #[arg(value_parser = value_parser!(u64).range(1..))]
    pub piece_size: u64,
    /// When to split a piece further, so that its functions are compiled in parallel too
    #[arg(long, value_name = "WHEN", default_value = "auto", ignore_case = true)]
    #[arg(env = crate::running::FUNCTION_PIECES, hide_env_values = true)]
    function_pieces: When,
}

#[derive(Clone, Copy, ValueEnum)]
enum When {
    /// Split the pieces that stay far above the piece size
    Auto,
    /// Split wherever that is safe
    Always,
    /// Keep each piece together with all the functions that its kernels call
    Never,
}

impl PieceArguments {
    pub fn function_pieces(&self) -> relink::FunctionPieces {
        match self.function_pieces {
            When::Auto => relink::FunctionPieces::Auto,
            When::Always => relink::FunctionPieces::Always,
            When::Never => relink::FunctionPieces::Never,
        }
    }

    /// Returns the environment variables that give a stand-in these settings.
    pub fn as_variables(&self) -> [(&'static str, OsString); 2] {
        let when = self.function_pieces.to_possible_value().unwrap_or_default();
        [
            (crate::running::PIECE_SIZE, self.piece_size.to_string().into()),
            (crate::running::FUNCTION_PIECES, when.get_name().into()),
        ]
    }
}

#[derive(Clone, Copy, ValueEnum)]
enum SplitMode {
    /// Split wherever that is safe and worth the cost
    Auto,
    /// One image for each target, from one link, as the compiler would make it
    None,
}

impl GroupArguments {
    pub fn resolve(&self, selection: &SelectionArguments) -> Result<relink::Options> {
        let mut options = relink::Options::default();
        options.selection = selection.resolve()?;
        options.piece_size = self.pieces.piece_size;
        options.function_pieces = self.pieces.function_pieces();
        options.split = match self.split {
            SplitMode::Auto => relink::Split::Auto,
            SplitMode::None => relink::Split::None,
        };
        Ok(options)
    }
}

pub fn open_all(paths: &[PathBuf]) -> Result<Vec<Input>> {
    paths.iter().map(Input::open).collect()
}

/// Parses a number of bytes, with K, M, G or T for powers of 1024.
pub fn parse_size(text: &str) -> std::result::Result<u64, String> {
    let upper = text.to_ascii_uppercase();
    let short = upper.strip_suffix("IB").or_else(|| upper.strip_suffix('B')).unwrap_or(&upper);
    let (number, power) = match ["K", "M", "G", "T"].iter().position(|unit| short.ends_with(unit)) {
        Some(position) => (&short[..short.len() - 1], position as i32 + 1),
        None => (short, 0),
    };
    match number.trim().parse::<f64>() {
        Ok(number) if number.is_finite() && number >= 0.0 => {
            Ok((number * 1024f64.powi(power)) as u64)
        }
        _ => Err("a size is a number with K, M, G or T after it, like 512M".to_owned()),
    }
}
