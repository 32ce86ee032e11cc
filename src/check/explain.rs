//! `explain`: the checks on what a linker would take from the inputs of one link.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::Path;

use super::command::defaults;
use super::command::line::{DeviceLink, FileNaming, Line, LineInput};
use super::command::log::Log;
use super::model::{self, FileId, FileMention, Link, LinkCommand, LinkId, LinkInput, Model, pull};
use super::{Options, Report, engine};
use crate::error::bail;
use crate::format::Magic;
use crate::format::container::Container;
use crate::format::elf::abi;
use crate::input::FileData;
use crate::text::show_path;
use crate::{Input, Inventory, Result, output};

/// Tells why a link fails or would misbehave.
///
/// `arguments` are the link's own: files, `-L`, `-l` and other options of a compiler or linker.
/// `log` is the linker's error output; if `arguments` has no input, the files that the log names
/// are taken. The link is meant to be for the required targets of `options`.
///
/// If the log shows a failure that no error in the report explains, [`Report::unreadable`] quotes
/// that failure.
pub fn explain(arguments: &[OsString], log: Option<&[u8]>, options: &Options) -> Result<Report> {
    with_model(arguments, log, options, |model, notes| Ok(engine::judge(model, notes)))
}

/// Gives `inspect` the model of a link, and the notes on what was assumed about that link.
pub(super) fn with_model<T>(
    arguments: &[OsString],
    log: Option<&[u8]>,
    options: &Options,
    inspect: impl FnOnce(&Model<'_>, Vec<String>) -> Result<T>,
) -> Result<T> {
    // Read the command and its log. The log stands in for a command without inputs.
    let mut line = Line::parse(arguments)?;
    let has_only_logged_inputs = line.items.is_empty();
    let log = read_log(log, &mut line)?;

    // Read the inputs, and take the archive members that the linker would take.
    let (inputs, mentions) = open(&mut line)?;
    let mut unreadable = Vec::new();
    let parts = model::read_parts(&inputs, Inventory::of, &mut unreadable);
    defaults::fill_in(&mut line, &parts, &mentions);
    let mut notes = std::mem::take(&mut line.notes);
    options.check_target_names(parts.iter().flat_map(LinkInput::all_images))?;
    let members_in_log = if has_only_logged_inputs { Some(&log.members) } else { None };
    let pulled = pull::pull(&parts, &mentions, &line, members_in_log);
    if pulled.has_no_roots {
        let note = "no object pulls a member out of these archives, so all members are taken";
        notes.push(note.to_owned());
    }

    // The objects make the link. Each shared library is the result of another link.
    let mut command = LinkCommand::of_link(&line, &log, mentions, has_only_logged_inputs, options);
    command.is_complete &= unreadable.is_empty();
    command.shadowed = pulled.shadowed;
    let (shared_libraries, objects): (Vec<_>, Vec<_>) =
        parts.iter().partition(|part| part.is_linked());
    let libraries = links_of_libraries(&shared_libraries, &line, &log, options);
    let mut link = Link::new(LinkId(0), objects, pulled.objects, command, &line, &log, options);
    link.shared_libraries = shared_libraries;
    notes.extend(assumption_about(&link).map(str::to_owned));

    let saved_list = model::SavedList::read(options)?;
    let model = Model {
        options,
        inputs: &inputs,
        parts: &parts,
        links: vec![link],
        libraries,
        log: &log,
        packages: &[],
        own_files: &[],
        is_in_loose_set: false,
        saved_list: saved_list.as_ref(),
        unreadable: &unreadable,
        is_one_link: true,
        is_packaged_file: false,
        is_incomplete: line.is_incomplete || has_only_logged_inputs,
    };
    inspect(&model, notes)
}

/// Returns one link for each shared library. Their ids follow the id of the link being explained.
fn links_of_libraries<'p>(
    libraries: &[&'p LinkInput<'p>],
    line: &'p Line,
    log: &'p Log,
    options: &'p Options,
) -> Vec<Link<'p>> {
    let mut links = Vec::new();
    for (index, &library) in libraries.iter().enumerate() {
        let id = LinkId(index + 1);
        let command = LinkCommand::default();
        links.push(Link::new(id, vec![library], vec![library], command, line, log, options));
    }
    links
}

/// Reads the log, and takes from it what `line` does not say.
fn read_log(text: Option<&[u8]>, line: &mut Line) -> Result<Log> {
    let Some(text) = text else {
        if line.items.is_empty() {
            bail!("give the inputs of the link, or its error output with --log");
        }
        return Ok(Log::default());
    };

    let log = Log::parse(text)?;
    if line.items.is_empty() {
        if !log.has_failed() {
            bail!("the log has no link error; give the link's inputs");
        }
        for path in log.files.iter().filter(|path| is_link_input(path)) {
            let path = path.clone();
            line.items.push(LineInput {
                path,
                is_whole: false,
                group: 0,
                named: FileNaming::ByPath,
            });
        }
    } else if !log.has_failed() {
        line.notes.push("the log shows no failure".to_owned());
    }
    if line.linker.is_none() && !log.is_of_device_link {
        line.linker = log.linker;
    }
    Ok(log)
}

/// Whether the file at `path` can be an input of the link. A log also names the linker itself,
/// sources, and the output.
fn is_link_input(path: &Path) -> bool {
    let Ok(data) = FileData::of(path) else { return false };
    match Magic::of(&data) {
        // One byte of `e_type` is zero, so this works for both byte orders.
        Magic::Elf => data.get(16..18).is_some_and(|it| u16::from(it[0] | it[1]) == abi::ET_REL.0),
        // An rdc object that was compiled with -flto is a bundle.
        Magic::Container(Container::Bundle | Container::CompressedBundle) => true,
        magic => matches!(magic, Magic::Archive | Magic::Bitcode),
    }
}

/// Opens each file of `line` once. Returns the files, and each place where the line names a file.
fn open(line: &mut Line) -> Result<(Vec<Input>, Vec<FileMention>)> {
    let mut inputs = Vec::new();
    let mut mentions = Vec::new();
    let mut known = HashMap::new();
    for item in &line.items {
        let identity = output::identity(&item.path);
        if !known.contains_key(&identity) {
            let file = match Input::open(&item.path) {
                Ok(input) => {
                    inputs.push(input);
                    Some(FileId(inputs.len() - 1))
                }
                Err(_) if is_linker_script(&item.path) => {
                    // The system's own scripts, such as libm.so, stand for host code.
                    line.is_incomplete |= !is_in_system_folder(&item.path);
                    let path = show_path(&item.path);
                    line.notes.push(format!("{path} is a linker script, and is left out"));
                    line.left_out.push(path);
                    None
                }
                Err(error) => return Err(error),
            };
            known.insert(identity.clone(), file);
        }
        if let Some(file) = known[&identity] {
            let LineInput { is_whole, group, named, .. } = *item;
            mentions.push(FileMention { file, is_whole, group, named });
        }
    }
    Ok((inputs, mentions))
}

fn is_linker_script(path: &Path) -> bool {
    FileData::of(path).is_ok_and(|data| Magic::of(&data) == Magic::LinkerScript)
}

fn is_in_system_folder(path: &Path) -> bool {
    ["/usr", "/lib", "/lib64"].iter().any(|system| path.starts_with(system))
}

/// Returns what had to be assumed about the device link of the objects that wait for one.
fn assumption_about(link: &Link<'_>) -> Option<&'static str> {
    if link.scope.waiting.is_empty() {
        return None;
    }
    let command = &link.command;
    if command.device_link == Some(DeviceLink::Absent) && !link.log.has_failed() {
        Some("assuming a plain host link; if it has a device link, give the whole command")
    } else if command.device_link == Some(DeviceLink::Hip)
        && !command.has_targets
        && !link.line.is_clang
    {
        Some(
            "the link has no --offload-arch, so the target that the compiler chooses is not \
             checked",
        )
    } else if command.has_only_logged_inputs {
        Some("only the files that the log names were read; give all inputs for a surer fix")
    } else {
        None
    }
}
