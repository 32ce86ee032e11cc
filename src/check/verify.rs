//! `verify`: the checks on files, whatever link they will go into.

use std::path::PathBuf;

use super::command::line::Line;
use super::command::log::Log;
use super::model::{self, Command, Link, LinkId, Model, Part};
use super::{Options, Report, engine, target_names};
use crate::error::bail;
use crate::{Error, Input, Result, output};

/// Checks objects, archives, shared libraries, executables and bare containers.
pub fn verify(paths: &[PathBuf], options: &Options) -> Result<Report> {
    let (mut inputs, mut unreadable) = (Vec::new(), Vec::new());
    for path in output::distinct(paths) {
        match Input::open(path) {
            Ok(input) => inputs.push(input),
            Err(error) => unreadable.push(error),
        }
    }
    verify_inputs(&inputs, unreadable, options)
}

/// `unreadable` has the errors of the inputs that could not be opened.
pub(super) fn verify_inputs(
    inputs: &[Input],
    mut unreadable: Vec<Error>,
    options: &Options,
) -> Result<Report> {
    let saved_list = model::SavedList::read(options)?;
    let parts = model::read_parts(inputs, &mut unreadable);
    target_names::check(options, &parts)?;

    let (line, log) = (Line::default(), Log::default());
    let mut links = Vec::new();
    for (index, offered) in split_into_links(&parts, options).into_iter().enumerate() {
        let mut command = Command::of_unknown_link(&offered, options);
        command.is_complete &= unreadable.is_empty();
        let taken = offered.clone();
        links.push(Link::new(LinkId(index), offered, taken, command, &line, &log, options));
    }

    let model = Model {
        options,
        inputs,
        parts: &parts,
        links,
        libraries: Vec::new(),
        log: &log,
        saved_list,
        unreadable: &unreadable,
        is_one_link: false,
        is_incomplete: false,
    };
    if model.has_no_device_code() && !options.selection.is_everything() {
        bail!("the selection matches no device code; `fatsaw list` shows what there is");
    }
    Ok(engine::judge(&model, Vec::new()))
}

/// Each linked file stands alone. All objects go into one link, or those of each file into one.
fn split_into_links<'p>(parts: &'p [Part<'p>], options: &Options) -> Vec<Vec<&'p Part<'p>>> {
    let mut links: Vec<Vec<&Part<'_>>> = vec![Vec::new()];
    for file in parts.chunk_by(|a, b| a.file == b.file) {
        let (linked, objects): (Vec<_>, Vec<_>) = file.iter().partition(|part| part.is_linked());
        links.extend(linked.into_iter().map(|part| vec![part]));
        if options.separately {
            links.push(objects);
        } else {
            links[0].extend(objects);
        }
    }
    links.retain(|link| !link.is_empty());
    links
}
