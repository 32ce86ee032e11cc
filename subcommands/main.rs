//! The `fatsaw` command: one file for each verb, beside the arguments and rendering that they
//! share.

mod arguments;
mod cache;
mod completions;
mod compress;
mod dedupe;
mod diff;
mod editing;
mod explain;
mod extract;
mod findings;
mod groups;
mod help;
mod ir;
mod list;
#[cfg(test)]
mod man;
mod objcopy;
mod packages;
mod piece_text;
mod place;
mod prune;
mod redefine;
mod relink;
mod rename;
mod render;
mod replace;
mod run;
mod run_report;
mod running;
mod stand_in;
mod status;
mod strip;
mod symbol_trace;
mod verify;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::error::{ContextKind, ContextValue};
use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser, Subcommand};
use fatsaw::text::show;

use crate::status::Status;

/// Inspect, edit and early-link the GPU code in ELF objects, archives and shared libraries
///
/// Inputs are recognised by their content. `-` is standard input, and @FILE stands for the
/// arguments in FILE. Data goes to standard output, everything else to standard error.
///
/// The exit status is 0 if all is well, 1 if a check found an error or `diff` found a difference,
/// and 2 if the job could not be done.
#[derive(Parser)]
#[command(name = "fatsaw", version, long_version = LONG_VERSION, max_term_width = 100, after_long_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    verb: Verb,
}

const LONG_VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), env!("FATSAW_COMMIT_SUFFIX"));

const EXAMPLES: &str = "\
Examples:
  fatsaw run make -j16
  fatsaw relink libfoo.a -o libfoo-linked.a
  fatsaw list libfoo.a
  fatsaw help missing-kernel";

#[derive(Subcommand)]
enum Verb {
    Run(run::Arguments),
    Cache(cache::Arguments),
    Relink(relink::Arguments),
    Groups(groups::Arguments),
    List(list::Arguments),
    Extract(extract::Arguments),
    Ir(ir::Arguments),
    Verify(verify::Arguments),
    Explain(explain::Arguments),
    Diff(diff::Arguments),
    Prune(prune::Arguments),
    Compress(compress::Arguments),
    Replace(replace::Arguments),
    Place(place::Arguments),
    Strip(strip::Arguments),
    Dedupe(dedupe::Arguments),
    Rename(rename::Arguments),
    Redefine(redefine::Arguments),
    Objcopy(objcopy::Arguments),
    Completions(completions::Arguments),
}

fn parse(arguments: impl Iterator<Item = OsString>) -> (Cli, ArgMatches) {
    let matches = help::with_verbs_by_task(Cli::command()).try_get_matches_from(arguments);
    let parsed = matches.and_then(|matches| Ok((Cli::from_arg_matches(&matches)?, matches)));
    parsed.unwrap_or_else(|error| with_escaped_arguments(error).exit())
}

/// A usage error repeats the offending argument. That argument may be a name from any source, so it
/// must not reach the terminal with control characters in it.
fn with_escaped_arguments(mut error: clap::Error) -> clap::Error {
    let mut escaped = Vec::new();
    for (kind, value) in error.context() {
        if let ContextValue::String(text) = value
            && show(text) != *text
        {
            escaped.push((kind, show(text)));
        }
    }

    for (kind, text) in escaped {
        error.insert(kind, ContextValue::String(text));
        error.remove(ContextKind::Suggested);
    }
    error
}

fn run() -> fatsaw::Result<Status> {
    let arguments = Vec::from_iter(std::env::args_os());
    let (cli, matches) = match &arguments[..] {
        [name, rest @ ..] if fatsaw::run::is_stand_in(name) => {
            return stand_in::run(name, rest.to_vec());
        }
        [_, verb, topic]
            if verb == "help"
                && let Some(text) = help::about_finding(topic) =>
        {
            return render::print(text).map(|()| Status::Fine);
        }
        // The arguments and make's jobserver belong to the command that is run.
        [_, verb, ..] if verb == "run" => parse(arguments.into_iter()),
        _ => {
            // SAFETY: nothing is open yet.
            unsafe { fatsaw::relink::join_jobserver() };
            let arguments = explain::with_link_line_last(explain::expand_own_files(arguments)?);
            parse(arguments.into_iter().map(relink::with_long_options))
        }
    };

    fatsaw::clean_up_on_signals();
    fatsaw::progress::enable();
    match cli.verb {
        Verb::List(arguments) => arguments.run(),
        Verb::Diff(arguments) => arguments.run(),
        Verb::Extract(arguments) => arguments.run(),
        Verb::Strip(arguments) => arguments.run(),
        Verb::Rename(arguments) => arguments.run(),
        Verb::Redefine(arguments) => arguments.run(),
        Verb::Dedupe(arguments) => arguments.run(),
        Verb::Objcopy(arguments) => arguments.run(),
        Verb::Relink(arguments) => arguments.run(),
        Verb::Run(arguments) => arguments.run(),
        Verb::Groups(arguments) => arguments.run(),
        Verb::Cache(arguments) => {
            arguments.run(matches.subcommand_matches("cache").unwrap_or(&matches))
        }
        Verb::Verify(arguments) => arguments.run(),
        Verb::Explain(arguments) => arguments.run(),
        Verb::Prune(arguments) => arguments.run(),
        Verb::Compress(arguments) => arguments.run(),
        Verb::Replace(arguments) => arguments.run(),
        Verb::Place(arguments) => arguments.run(),
        Verb::Ir(arguments) => arguments.run(),
        Verb::Completions(arguments) => arguments.run(Cli::command()),
    }
}

fn main() -> ExitCode {
    let status = run().unwrap_or_else(|error| render::error(&error));
    ExitCode::from(status as u8)
}
