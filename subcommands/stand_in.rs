//! What the program does when a compiler starts it as `lld` or `ld.lld`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use clap::Parser;
use fatsaw::relink::{Event, Options};
use fatsaw::run::{Invocation, Outcome};
use fatsaw::{Error, Result};

use crate::arguments::PieceArguments;
use crate::render;
use crate::running::Running;
use crate::status::Status;

pub const VERBOSE: &str = "FATSAW_VERBOSE";

/// A stand-in's arguments are lld's, so its own settings come only from the environment.
#[derive(Parser)]
struct Settings {
    #[command(flatten)]
    pieces: PieceArguments,
    #[command(flatten)]
    running: Running,
}

pub fn run(name: &OsStr, arguments: Vec<OsString>) -> Result<Status> {
    // If a response file cannot be read here, the link passes through to the real linker.
    let words = if arguments.iter().any(|argument| is_response_stream(argument)) {
        Vec::new()
    } else {
        fatsaw::response_file::expand(arguments.clone()).unwrap_or_default()
    };
    let invocation = Invocation::new(Path::new(name), arguments)?;
    if !Invocation::is_device_link(&words) {
        return Err(invocation.pass_through(&Outcome::HostLink));
    }

    // SAFETY: all files that were opened so far are closed again.
    unsafe { fatsaw::relink::join_jobserver() };
    fatsaw::clean_up_on_signals();
    match options().and_then(|options| invocation.link(&words, &options, &show)) {
        Ok(()) => Ok(Status::Fine),
        Err(reason) => Err(invocation.pass_through(&Outcome::PassedThrough(reason.to_string()))),
    }
}

/// Reading a pipe would leave nothing in it for the real linker.
fn is_response_stream(argument: &OsStr) -> bool {
    let path = argument.as_bytes().strip_prefix(b"@").map(OsStr::from_bytes);
    path.is_some_and(|path| !Path::new(path).is_file())
}

fn options() -> Result<Options> {
    let settings = Settings::try_parse_from(["fatsaw"]).map_err(|error| {
        let message = error.to_string();
        render::warning(format_args!(
            "a FATSAW_ variable has an {}",
            message.lines().next().unwrap_or_default().trim_start_matches("error: ")
        ));
        Error::new("an invalid setting")
    })?;
    let mut options = Options::default();
    settings.running.apply(&mut options)?;
    options.cache_dir = settings.running.cache.folder_or_default();
    options.piece_size = settings.pieces.piece_size;
    Ok(options)
}

fn show(event: Event<'_>) {
    let is_verbose = std::env::var_os(VERBOSE).is_some_and(|value| !value.is_empty());
    match event {
        Event::Warning(message) => render::warning(message),
        Event::Note(message) if is_verbose => render::note(message),
        Event::Command(command) if is_verbose => render::say(command),
        Event::Timing { phase, seconds, .. } if is_verbose => render::timing(phase, seconds),
        _ => {}
    }
}
