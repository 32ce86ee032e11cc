//! `explain`: the checks on what a linker would take from its inputs, and those that only a whole
//! link has.

mod line;
mod log;
mod overflow;
mod pull;
mod sealing;
mod symbols;

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::path::Path;

use self::line::{Item, Line, Linker};
use self::log::Log;
use self::pull::Stop;
use super::code::Occasion;
use super::images::Summary;
use super::part::{self, Part};
use super::report::Collector;
use super::scope::Scope;
use super::{
    Code, Context, DeviceLink, Finding, Named, Options, Report, Severity, check_file, check_scope,
    policy,
};
use crate::edit::Binding;
use crate::error::bail;
use crate::format::Magic;
use crate::format::elf::abi;
use crate::input::Contents;
use crate::naming::Role;
use crate::text::{demangle, show_path};
use crate::{Input, Result, output};

/// Tells why a link fails or would misbehave.
///
/// `arguments` are the link's own: files, `-L`, `-l` and other options of a compiler or linker.
/// `log` is the linker's error output; without any input, the files that it names are taken. The
/// link is meant to be for the required targets of `options`.
pub fn explain(arguments: &[OsString], log: Option<&[u8]>, options: &Options) -> Result<Report> {
    let (has_log, log) = (log.is_some(), log.map(Log::parse).unwrap_or_default());
    let mut line = Line::parse(arguments)?;
    let mut out = Collector::allowing(&options.allowed);
    out.report.notes.append(&mut line.notes);
    let is_partial = line.items.is_empty();
    match (is_partial, has_log && log.is_empty()) {
        (true, true) => bail!(
            "the log has no duplicate or undefined symbol, overflow or invalid bitcode that fatsaw knows; give the link's inputs"
        ),
        (true, false) if !has_log => {
            bail!("give the inputs of the link, or its error output with --log")
        }
        (true, false) => {
            line.items.extend(log.files.iter().filter(|path| is_link_input(path)).map(|path| {
                Item { path: path.clone(), is_whole: false, group: 0, named: Named::ByPath }
            }))
        }
        (false, true) => out.report.notes.push("the log has no error that fatsaw knows".to_owned()),
        (false, false) => {}
    }
    line.linker = line.linker.or(log.linker.filter(|_| !log.is_of_device_link));
    let (inputs, files) = open(&line.items, &mut out)?;
    let parts = part::read_all(&inputs, &mut out);
    let items = || line.items.iter().zip(&files).filter_map(|(item, file)| Some((item, (*file)?)));
    let stops: Vec<Stop> = items().map(|(item, file)| stop(&parts, item, file)).collect();
    out.is_incomplete |= line.is_incomplete;
    if !line.allows_duplicates && !is_partial {
        repeated_objects(&parts, &stops, &mut out);
    }
    let taken = take(&parts, &stops, &line, is_partial.then_some(&log), &mut out);

    let misses_device_link =
        log.undefined.iter().any(|symbol| Role::of(symbol.as_bytes()).is_some());
    // Beside a log, the inputs are often given without their options.
    let device_link = line
        .device_link
        .filter(|&link| link != DeviceLink::Absent || misses_device_link || log.is_empty());
    let asks_for_none =
        matches!(line.device_link, Some(DeviceLink::Absent | DeviceLink::HipWithoutRdc));
    let targets = [&options.required_targets[..], &line.targets].concat();
    let context = Context {
        offered: parts.iter().filter(|part| !part.is_linked()).collect(),
        is_program: !is_partial,
        links_device_code: !asks_for_none || log.is_of_device_link || log.has_invalid_bitcode,
        device_link,
        link_targets: line.targets.clone(),
        asks_archives: line.asks_archives,
        is_clang: line.is_clang,
        named: items().map(|(item, file)| (file, item.named)).collect(),
        has_targets: !targets.is_empty(),
        whole_archives: stops
            .iter()
            .filter(|stop| stop.is_whole)
            .filter_map(|stop| Some(parts.get(stop.parts.clone())?.first()?.file))
            .collect(),
        ..Context::default()
    };
    let shadowed = shadowed_wrappers(&parts, &taken);
    let is_in_scope = |(part, taken): &(&Part<'_>, &bool)| {
        !part.is_linked() && (**taken || shadowed.contains(&part.member.data.as_ptr()))
    };
    let scope =
        Scope::new(parts.iter().zip(&taken).filter(is_in_scope).map(|pair| pair.0).collect());
    let is_finished =
        |part: &&Part<'_>| part.inventory.fat_binaries.iter().any(|held| !part.is_link_input(held));

    symbols::on_the_device(
        &scope,
        &context,
        &parts.iter().filter(is_finished).collect::<Vec<_>>(),
        &log,
        &mut out,
    );
    check_scope(&scope, &context, options, &mut out);
    if !line.allows_duplicates {
        symbols::host_duplicates(&scope, &shadowed, &mut out);
    }
    symbols::host_undefined(
        &scope,
        &parts.iter().collect::<Vec<_>>(),
        line.linker.is_some(),
        &log,
        &mut out,
    );
    overflow::check(&scope.parts, &line, &targets, &log, &mut out);
    for file in parts.chunk_by(|a, b| a.file == b.file) {
        if !file[0].is_linked() {
            check_file(&inputs[file[0].file], file, options, &mut out);
            continue;
        }
        // What is inside a shared library is not this link's doing, and is for `verify` to judge.
        let library = Scope::new(vec![&file[0]]);
        let unread: Vec<Summary> = library.groups.iter().map(|_| Summary::default()).collect();
        let context = Context { link_targets: line.targets.clone(), ..Context::default() };
        policy::required_targets(&library, &context, &unread, options, &mut out);
    }
    symbols::rest_of_log(&log, &mut out);
    context.add_relink_fix(&mut out);
    if device_link == Some(DeviceLink::Absent) {
        let unsealed =
            out.report.findings.iter_mut().filter(|finding| finding.code == Code::UnsealedImage);
        unsealed.for_each(|finding| finding.severity = Severity::Warning);
    }
    let note = match device_link {
        _ if scope.waiting.is_empty() => None,
        Some(DeviceLink::Absent) if log.is_empty() => Some(
            "this is taken for a plain host link; if it has a device link, give the whole command",
        ),
        Some(DeviceLink::Hip) if targets.is_empty() => Some(
            "the link has no --offload-arch, so the target that the compiler chooses is not checked",
        ),
        _ if is_partial => {
            Some("only the files that the log names were read; give all inputs for a surer fix")
        }
        _ => None,
    };
    out.report.notes.extend(note.map(str::to_owned));
    let is_asked =
        |code: Code| options.asks_for(code) || (code == Code::MissingTarget && context.has_targets);
    Ok(out.finish(|code| is_asked(code) || code.occasion() == Occasion::Link))
}

/// A log also names the linker itself, sources, and the output.
fn is_link_input(path: &Path) -> bool {
    Contents::of(path).is_ok_and(|data| match Magic::of(&data) {
        Magic::Elf => {
            data.get(16..18).is_some_and(|kind| u16::from(kind[0] | kind[1]) == abi::ET_REL.0)
        }
        magic => matches!(magic, Magic::Archive | Magic::Bitcode | Magic::Bundle),
    })
}

/// Opens each file once. Returns them, and each item's position among them.
fn open(items: &[Item], out: &mut Collector) -> Result<(Vec<Input>, Vec<Option<usize>>)> {
    let (mut inputs, mut positions, mut known) = (Vec::new(), Vec::new(), HashMap::new());
    for Item { path, .. } in items {
        let identity = output::identity(path);
        if !known.contains_key(&identity) {
            let is_script =
                || Contents::of(path).is_ok_and(|data| Magic::of(&data) == Magic::LinkerScript);
            let position = match Input::open(path) {
                Ok(input) => Some((inputs.len(), inputs.push(input)).0),
                Err(_) if is_script() => {
                    // The system's own, such as libm.so, stand for host code.
                    out.is_incomplete |=
                        !["/usr", "/lib", "/lib64"].iter().any(|system| path.starts_with(system));
                    out.report
                        .notes
                        .push(format!("{} is a linker script, and is left out", show_path(path)));
                    None
                }
                Err(error) => return Err(error),
            };
            known.insert(identity.clone(), position);
        }
        positions.push(known[&identity]);
    }
    Ok((inputs, positions))
}

fn repeated_objects(parts: &[Part<'_>], stops: &[Stop], out: &mut Collector) {
    let mut seen = HashSet::new();
    for stop in stops.iter().filter(|stop| !stop.parts.is_empty() && !seen.insert(stop.parts.start))
    {
        let part = &parts[stop.parts.start];
        let strong = part.definitions().find(|symbol| symbol.binding == Binding::Strong);
        if let Some(symbol) = strong.filter(|_| !part.is_in_archive() && !part.is_linked()) {
            let message = format!(
                "{} is linked twice, and so defines {} twice",
                part.member,
                demangle(&symbol.name)
            );
            let finding = Finding::error(Code::DuplicateSymbol, message).about([&symbol.name]);
            out.add(finding.at("defines", [part.member]).advise("Name it once."));
        }
    }
}

fn stop(parts: &[Part<'_>], item: &Item, file: usize) -> Stop {
    let range = parts.partition_point(|part| part.file < file)
        ..parts.partition_point(|part| part.file <= file);
    Stop { parts: range, is_whole: item.is_whole, group: item.group }
}

/// With only a log to go by, the members that it names are known to be linked.
fn take(
    parts: &[Part<'_>],
    stops: &[Stop],
    line: &Line,
    only_source: Option<&Log>,
    out: &mut Collector,
) -> Vec<bool> {
    let is_named = |index: &usize| {
        only_source
            .zip(parts[*index].member.name)
            .is_some_and(|(log, name)| log.members.contains(name))
    };
    let forced: Vec<usize> = (0..parts.len()).filter(is_named).collect();
    let roots: Vec<&[u8]> = line.roots.iter().map(Vec::as_slice).chain([&b"main"[..]]).collect();
    let taken =
        pull::pull(parts, stops, &roots, &forced, line.linker.is_some_and(Linker::looks_back));
    if parts.iter().zip(&taken).any(|(part, &taken)| taken && !part.is_linked())
        || parts.iter().all(Part::is_linked)
    {
        return taken;
    }
    out.report.notes.push(
        "no object pulls a member out of these archives, so all members are taken".to_owned(),
    );
    vec![true; parts.len()]
}

/// The wrappers that members of their own archive need, and that the linker leaves out for
/// another's of the same name.
fn shadowed_wrappers(parts: &[Part<'_>], taken: &[bool]) -> HashSet<*const u8> {
    let linked = parts.iter().zip(taken).filter(|(_, taken)| **taken).map(|pair| pair.0);
    let needed: HashSet<(usize, &[u8])> = linked
        .flat_map(|part| {
            part.needs().filter(|name| Role::of(name).is_some()).map(|name| (part.file, name))
        })
        .collect();
    let is_needed = |part: &Part<'_>| {
        part.code.fat_binary_names.keys().any(|name| needed.contains(&(part.file, name)))
    };
    let left_out = parts
        .iter()
        .zip(taken)
        .filter(|(part, taken)| !**taken && part.code.registrars.is_empty() && is_needed(part));
    left_out.map(|(part, _)| part.member.data.as_ptr()).collect()
}
