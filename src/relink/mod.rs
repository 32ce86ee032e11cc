//! Turns objects with relocatable device code into ordinary ones.
//!
//! The device code is linked once, here, so that no later link has to do that. The output links
//! with any host linker, together with other relinked outputs and with device code that still needs
//! a device link.
//!
//! 1. `rdc` reads each object's device code, language and driver, and groups the objects.
//! 2. `link` chooses the tools and options for each group and target, and `device_link` runs them.
//! 3. `wrap` packs the images, and gives each group a wrapper and names of its own.
//! 4. `assemble` makes the archive or object. `destination` has `check` read it, and puts it in
//!    place.

mod anchor;
mod assemble;
mod depfile;
mod destination;
mod host_lto;
mod link;
mod link_plan;
mod options;
mod report;
mod session;
mod warnings;
mod wrap;

use std::path::{Path, PathBuf};
use std::time::Instant;

use self::link_plan::{Images, LinkPlan};
pub use self::options::{Options, Split};
pub use self::report::{JobSummary, PieceSummary, Summary};
use self::session::Session;
use self::wrap::{LinkedGroup, RunId};
use crate::Result;
pub use crate::device_graph::Reason;
use crate::device_link::{self, Cutting, timed};
pub use crate::device_link::{Event, FunctionPieces, join_jobserver};
use crate::format::bytes::Rope;
use crate::rdc::group::{Group, Splitting, groups_of};
use crate::rdc::source::RdcObject;
pub use crate::rdc::{Emit, GroupSummary, Join, PlannedPiece};
use crate::rdc::{lto_copies, objects_of, open, read_units, wrappable};
use crate::text::show_path;

/// Returns the groups that [`relink`] would make of `inputs`, with their pieces. This runs no tool.
pub fn groups(inputs: &[PathBuf], options: &Options) -> Result<Vec<GroupSummary>> {
    let sources = open(inputs)?;
    let objects = objects_of(&sources, &options.selection, |_| ())?;
    let units = read_units(&objects)?;
    let splitting = splitting(options, Emit::Archive, &|_| ());
    let groups = groups_of(&units, &options.selection.targets, splitting)?;
    Ok(groups.iter().enumerate().map(|(position, group)| group.summary(position)).collect())
}

/// Links the device code of `inputs`, which are objects, archives or folders from
/// [`extract`](crate::extract), and writes `destination` whole or not at all.
pub fn relink(
    inputs: &[PathBuf],
    destination: &Path,
    options: &Options,
    notify: &(dyn Fn(Event<'_>) + Sync),
) -> Result<Summary> {
    let start = Instant::now();
    let emit = match options.emit {
        Some(emit) => emit,
        None => Emit::for_path(destination)?,
    };

    // Take each input apart into its host code and its device modules.
    let sources = open(inputs)?;
    let has_unsupported_code = warnings::unsupported_code(&sources, options, notify);
    let mut objects = timed(notify, "read objects", || {
        objects_of(&sources, &options.selection, |note| notify(Event::Note(note)))
    })?;
    destination::check_paths(destination, options)?;
    let session = Session::new(options, destination, notify)?;
    prepare_hosts(&session, &mut objects, emit)?;
    let units = timed(notify, "read device code", || read_units(&objects))?;

    // Decide which objects share an image, and which kernels share a piece.
    let splitting = splitting(options, emit, notify);
    let groups =
        timed(notify, "plan pieces", || groups_of(&units, &options.selection.targets, splitting))?;
    match emit {
        Emit::FatBinary => assemble::check_lone_fat_binary(&objects, &groups)?,
        Emit::Archive | Emit::Object => wrappable::check(&objects, &groups, emit)?,
    }
    warnings::warn(&session, &units, &groups, has_unsupported_code)?;

    // OpenMP's images take code from the compiler's libraries too.
    let libraries = link::libraries::open(&session, &groups)?;
    let library_modules = link::libraries::modules_taken(&groups, &libraries)?;
    let mut groups = groups;
    let images = groups.iter_mut().flat_map(|group| &mut group.images);
    images.zip(&library_modules).for_each(|(image, modules)| image.add_libraries(modules));

    // Decide which commands will make each image. Nothing runs yet.
    let plan = timed(notify, "prepare links", || LinkPlan::new(&session, &groups))?;
    if options.dry_run {
        plan.print(&session, destination);
        return Ok(plan.summary());
    }

    // Run the device links, or take their results from the cache.
    let (images, summary) = plan.run(&session)?;

    // Pack each group's images into a fat binary, and point the group's host objects at it.
    let run = RunId::of(&objects);
    let linked =
        timed(notify, "pack fat binaries", || pack_fat_binaries(&session, &run, &groups, images))?;
    let wrapped;
    let contents = if emit == Emit::FatBinary {
        Rope::of(&linked[0].fat_binary.data)
    } else {
        wrapped = timed(notify, "wrap", || wrap::wrap(&session, &run, &objects, &linked))?;
        timed(notify, "assemble", || {
            assemble::assemble(&session, emit, &objects, &units, &wrapped)
        })?
    };

    timed(notify, "write and verify", || {
        destination::verify_and_commit(&session, inputs, &sources, destination, &contents)
    })?;
    Ok(Summary { seconds: start.elapsed().as_secs_f64(), ..summary })
}

/// Refuses host code that a relink would break, and makes the rest ready to be edited.
fn prepare_hosts(session: &Session<'_>, objects: &mut [RdcObject<'_>], emit: Emit) -> Result<()> {
    lto_copies::check(&|warning| session.notify(Event::Warning(warning)), objects, emit)?;
    if emit == Emit::FatBinary || session.options.dry_run {
        return Ok(());
    }

    host_lto::compile_hosts(session, objects)?;
    if let Some(symbol) = &session.options.anchor {
        anchor::add(session, objects, symbol)?;
    }
    Ok(())
}

/// Decides whether to split the code into groups and pieces. A note gives the reason if a split was
/// requested and is not possible.
fn splitting(options: &Options, emit: Emit, notify: &dyn Fn(Event<'_>)) -> Splitting {
    let arguments = &options.linker_arguments;
    let is_auto = options.split == Split::Auto;
    if !is_auto && !options.asks_for_partitions() {
        return Splitting::NONE;
    }

    if let Some(argument) = arguments.iter().find(|argument| device_link::adds_code(argument)) {
        let file = show_path(argument);
        notify(Event::Note(&format!(
            "not splitting, since each image would get its own copy of any variable in {file}"
        )));
        return Splitting::NONE;
    }
    Splitting {
        into_groups: is_auto && emit != Emit::FatBinary,
        cutting: Some(Cutting {
            piece_size: options.piece_size,
            function_pieces: options.function_pieces,
        }),
    }
}

fn pack_fat_binaries<'g>(
    session: &Session<'_>,
    run: &RunId,
    groups: &'g [Group<'g>],
    images: Images,
) -> Result<Vec<LinkedGroup<'g>>> {
    let pairs = groups.iter().zip(images);
    pairs.map(|(group, images)| LinkedGroup::new(session, run, group, images)).collect()
}
