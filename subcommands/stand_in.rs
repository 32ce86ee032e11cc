//! What the program does when a compiler starts it in the place of lld or of one of clang's tools.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use clap::Parser;
use fatsaw::relink::Event;
use fatsaw::run::{
    BundlerOutcome, FinishedLink, Invocation, LinkOutcome, LogEntry, RunSettings, StandIn,
};
use fatsaw::{Error, Result};

use crate::arguments::PieceArguments;
use crate::running::Running;
use crate::status::Status;
use crate::{render, run_report};

pub const VERBOSE: &str = "FATSAW_VERBOSE";
pub const TIMINGS: &str = "FATSAW_TIMINGS";
pub const COMPARE: &str = "FATSAW_COMPARE";

/// A stand-in's arguments are lld's, so its own settings come only from the environment.
#[derive(Parser)]
struct StandInSettings {
    #[command(flatten)]
    pieces: PieceArguments,
    #[command(flatten)]
    running: Running,
}

pub fn run(name: &OsStr, arguments: Vec<OsString>) -> Result<Status> {
    let invocation = Invocation::new(Path::new(name), arguments.clone())?;
    if invocation.stand_in == StandIn::Bundler {
        return match invocation.unbundle(settings) {
            BundlerOutcome::Served => Ok(Status::Fine),
            BundlerOutcome::Ran(status) => fatsaw::run::exit_as(status),
            BundlerOutcome::Declined => Err(invocation.pass_through()),
        };
    }
    link(&invocation, arguments)
}

fn link(invocation: &Invocation, arguments: Vec<OsString>) -> Result<Status> {
    // If a response file cannot be read here, the link passes through to the real linker.
    let words = if arguments.iter().any(|argument| is_response_stream(argument)) {
        Vec::new()
    } else {
        fatsaw::response_file::expand(arguments).unwrap_or_default()
    };
    if invocation.stand_in == StandIn::Linker && !Invocation::is_device_link(&words) {
        LogEntry::HostLink.record();
        return Err(invocation.pass_through());
    }

    // SAFETY: all files that were opened so far are closed again.
    unsafe { fatsaw::relink::join_jobserver() };
    fatsaw::clean_up_on_signals();
    let phases = Mutex::new(Vec::new());
    let outcome = match settings() {
        Ok(settings) => invocation.link(&words, &settings, &|event| show(event, &phases)),
        Err(cause) => Some(LinkOutcome::Failed(cause)),
    };
    let Some(outcome) = outcome else { return Err(invocation.pass_through()) };
    if is_set(TIMINGS)
        && let LinkOutcome::Linked(linked) = &outcome
    {
        let phases = phases.into_inner().unwrap_or_else(PoisonError::into_inner);
        let text = run_report::timings(linked, &phases);
        report(LogEntry::Timings(text.clone()), &text);
    }
    match outcome {
        LinkOutcome::Linked(linked) if is_set(COMPARE) => compare(invocation, &linked),
        LinkOutcome::Linked(linked) => {
            LogEntry::Linked(linked.stats).record();
            linked.status.map_or(Ok(Status::Fine), |status| fatsaw::run::exit_as(status))
        }
        LinkOutcome::Declined(decline) => {
            if is_set(VERBOSE) {
                render::note(format_args!("a link with {decline} passes through"));
            }
            LogEntry::Declined(decline).record();
            Err(invocation.pass_through_uncounted())
        }
        LinkOutcome::Failed(cause) => {
            let cause = cause.to_string();
            render::note(format_args!(
                "linking in one go, which is slower, since {}",
                cause.trim_end()
            ));
            LogEntry::Failed.record();
            Err(invocation.pass_through_uncounted())
        }
        LinkOutcome::Refused(refusal) => {
            render::say(refusal.messages.trim_end());
            LogEntry::Refused.record();
            std::process::exit(refusal.status)
        }
    }
}

fn compare(invocation: &Invocation, linked: &FinishedLink) -> Result<Status> {
    let (status, comparison) = invocation.link_again_and_compare(linked)?;
    match comparison {
        Some(Ok(comparison)) => {
            let text = run_report::comparison(&comparison);
            report(LogEntry::Compared(comparison), &text);
        }
        Some(Err(cause)) => render::warning(format_args!("cannot compare the links: {cause}")),
        None => render::warning("the link in pieces succeeded, and the linker's own link failed"),
    }
    fatsaw::run::exit_as(status)
}

/// Logs `entry` for the enclosing `fatsaw run` to print at its end, since a build tool may hide
/// what a link prints. Prints `text` now if the entry cannot be logged.
fn report(entry: LogEntry, text: &str) {
    if !entry.record() {
        render::say(text);
    }
}

fn is_set(variable: &str) -> bool {
    const OFF: [&str; 5] = ["", "0", "false", "no", "off"];
    std::env::var_os(variable)
        .is_some_and(|value| !OFF.iter().any(|off| value.eq_ignore_ascii_case(off)))
}

/// Whether `argument` names a response file that is not a regular file. Reading a pipe would leave
/// nothing in it for the real linker.
fn is_response_stream(argument: &OsStr) -> bool {
    let path = argument.as_bytes().strip_prefix(b"@").map(OsStr::from_bytes);
    path.is_some_and(|path| !Path::new(path).is_file())
}

fn settings() -> Result<RunSettings> {
    let settings = StandInSettings::try_parse_from(["fatsaw"]).map_err(|error| {
        let message = error.to_string();
        let cause = message.lines().next().unwrap_or_default().trim_start_matches("error: ");
        Error::new(format_args!("a FATSAW_ variable has an {cause}"))
    })?;
    settings.running.run_settings(&settings.pieces, is_set(COMPARE))
}

fn show(event: Event<'_>, phases: &Mutex<Vec<(String, f64)>>) {
    match event {
        Event::Warning(message) => render::warning(message),
        Event::Note(message) => render::note(message),
        Event::Command(command) if is_set(VERBOSE) => render::say(command),
        Event::Timing { phase, seconds, .. } => {
            if is_set(VERBOSE) && !is_set(TIMINGS) {
                render::timing(phase, seconds);
            }
            phases.lock().unwrap_or_else(PoisonError::into_inner).push((phase.to_owned(), seconds));
        }
        _ => {}
    }
}
