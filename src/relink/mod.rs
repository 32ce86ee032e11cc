//! Turns objects with relocatable device code into ordinary ones.
//!
//! The device code is linked once, here, so that no later link has to. The result links with any
//! host linker, beside other such results and beside device code that is still to be linked.

mod anchor;
mod assemble;
mod cuid;
mod depfile;
mod device;
mod group;
mod grouping;
mod host_lto;
mod link;
mod link_plan;
mod lto_copies;
mod openmp_symbols;
mod options;
mod read_units;
mod report;
mod session;
mod source;
mod targets;
mod unit;
mod warnings;
mod wrap;

use std::path::{Path, PathBuf};
use std::time::Instant;

use self::group::{Group, Splitting, groups_of};
use self::link_plan::{Images, LinkPlan};
pub use self::options::{Emit, Options, Split};
use self::read_units::read_units;
pub use self::report::{GroupSummary, JobSummary, Join, PieceSummary, PlannedPiece, Summary};
use self::session::Session;
use self::source::{Object, Source};
use self::unit::Unit;
use self::wrap::{Linked, RunId, Wrapped};
pub use crate::device_graph::Reason;
use crate::device_link::{self, timed};
pub use crate::device_link::{Event, join_jobserver};
use crate::error::{Within, bail};
use crate::format::bytes::Rope;
use crate::input::Contents;
use crate::output::Staged;
use crate::text::show_path;
use crate::{Kind, Result, check, output};

/// The groups that [`relink`] would make of `inputs`, with their pieces. This runs no tool.
pub fn groups(inputs: &[PathBuf], options: &Options) -> Result<Vec<GroupSummary>> {
    let sources = open(inputs)?;
    let objects = objects_of(&sources, options, |_| ())?;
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
    let emit = options.emit.map_or_else(|| Emit::for_path(destination), Ok)?;

    // Take each input apart into its host code and its device modules.
    let sources = open(inputs)?;
    let has_unsupported_code = warnings::unsupported_code(&sources, options, notify);
    let mut objects = timed(notify, "read objects", || {
        objects_of(&sources, options, |note| notify(Event::Note(note)))
    })?;
    check_destinations(destination, options)?;
    let session = Session::new(options, destination, notify)?;
    lto_copies::check(&session, &objects, emit)?;
    if emit != Emit::FatBinary && !options.dry_run {
        host_lto::compile_hosts(&session, &mut objects)?;
        if let Some(symbol) = &options.anchor {
            anchor::add(&session, &mut objects, symbol)?;
        }
    }
    let units = timed(notify, "read device code", || read_units(&objects))?;

    // Decide which objects share an image, and which kernels share a piece.
    let splitting = splitting(options, emit, notify);
    let groups =
        timed(notify, "plan pieces", || groups_of(&units, &options.selection.targets, splitting))?;
    match emit {
        Emit::FatBinary => check_lone_fat_binary(&objects, &groups)?,
        Emit::Archive | Emit::Object => wrap::check(&objects, &groups, emit)?,
    }
    warnings::warn(&session, &units, &groups, has_unsupported_code)?;

    let plan = timed(notify, "prepare links", || LinkPlan::new(&session, &groups))?;

    if options.dry_run {
        plan.print(&session, destination);
        return Ok(plan.summary());
    }
    let (images, summary) = plan.run(&session)?;

    // Pack each group's images into a fat binary, and point its host objects at that.
    let run = RunId::of(&objects);
    let linked = timed(notify, "pack fat binaries", || pack(&session, &run, &groups, images))?;
    let wrapped;
    let contents = if emit == Emit::FatBinary {
        Rope::of(&linked[0].fat_binary.data)
    } else {
        wrapped = timed(notify, "wrap", || wrap::wrap(&session, &run, &objects, &linked))?;
        timed(notify, "assemble", || assemble(&session, emit, &objects, &units, &wrapped))?
    };

    timed(notify, "write and verify", || {
        commit(&session, inputs, &sources, destination, &contents)
    })?;
    Ok(Summary { seconds: start.elapsed().as_secs_f64(), ..summary })
}

/// How far HIP code can be taken apart with these options. Says why if that is less than asked for.
fn splitting(options: &Options, emit: Emit, notify: &dyn Fn(Event<'_>)) -> Splitting {
    let (arguments, is_auto) = (&options.linker_arguments, options.split == Split::Auto);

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
        piece_size: Some(options.piece_size),
    }
}

fn pack<'g>(
    session: &Session<'_>,
    run: &RunId,
    groups: &'g [Group<'g>],
    images: Images,
) -> Result<Vec<Linked<'g>>> {
    let pairs = groups.iter().zip(images);
    pairs.map(|(group, images)| Linked::new(session, run, group, images)).collect()
}

fn assemble<'a>(
    session: &Session<'_>,
    emit: Emit,
    objects: &'a [Object<'a>],
    units: &[Unit<'_>],
    wrapped: &'a Wrapped<'a>,
) -> Result<Rope<'a>> {
    if emit == Emit::Archive {
        return assemble::archive(objects, wrapped);
    }
    let llvm_version = units.iter().map(|unit| unit.llvm_version).max().unwrap_or(0);
    assemble::object(session, objects, wrapped, llvm_version).map(Rope::of)
}

fn verify(
    session: &Session<'_>,
    inputs: &[PathBuf],
    destination: &Path,
    contents: Contents,
) -> Result<()> {
    let inherited = check::check_output(destination, contents, inputs);
    for finding in inherited.inspect_err(|_| session.executor.forget_results())? {
        let warning = format!("as in the inputs, {} [{}]", finding.message, finding.code.name());
        session.notify(Event::Warning(&warning));
    }
    Ok(())
}

fn commit(
    session: &Session<'_>,
    inputs: &[PathBuf],
    sources: &[Source],
    destination: &Path,
    contents: &Rope<'_>,
) -> Result<()> {
    let mut staged = Vec::new();
    if let Some(path) = &session.options.depfile {
        let inputs = sources.iter().flat_map(Source::files).cloned();
        let rule = depfile::rule(destination, inputs.chain(session.executor.outside_files()))?;
        staged.push(Staged::write(path, &Rope::of(rule), None)?);
    }
    staged.push(if session.options.verify {
        let check = |written| verify(session, inputs, destination, written);
        Staged::write_checked(destination, contents, check)?
    } else {
        Staged::write(destination, contents, None)?
    });
    output::commit(&staged)
}

fn check_destinations(destination: &Path, options: &Options) -> Result<()> {
    if let Some(depfile) = &options.depfile {
        output::check_holds_no_code(depfile).within(|| "the depfile")?;
        if output::identity(depfile) == output::identity(destination) {
            bail!("the depfile {} is also the output", show_path(depfile));
        }
    }
    let written = options.depfile.as_deref().into_iter().chain([destination]);
    written.filter(|_| !options.dry_run).try_for_each(output::check_writable)
}

/// Link lines repeat libraries that need each other.
fn open(inputs: &[PathBuf]) -> Result<Vec<Source>> {
    output::distinct(inputs).map(|path| Source::open(path)).collect()
}

fn objects_of<'a>(
    sources: &'a [Source],
    options: &Options,
    note: impl Fn(&str),
) -> Result<Vec<Object<'a>>> {
    let mut objects = Vec::new();
    for source in sources {
        objects.extend(source.objects(&options.selection)?);
    }
    wrap::drop_device_links(&mut objects, note)?;
    cuid::make_distinct(&mut objects)?;
    Ok(objects)
}

/// A fat binary that goes out alone must serve the host objects as they are.
fn check_lone_fat_binary(objects: &[Object<'_>], groups: &[Group<'_>]) -> Result<()> {
    if let Some(object) = objects.iter().find(|object| !object.changed_ids.is_empty()) {
        bail!(
            "{}: an earlier object has the same compilation id, which only an output with host code can repair; write a .a or a .o",
            object.label
        );
    }
    match groups {
        [only] if only.flavour().kind == Kind::Hip => Ok(()),
        [] => bail!("no input has HIP kernels or variables to put into a fat binary"),
        [only] => bail!(
            "{}: a .hipfb holds HIP code, and this is {}; write a .a or a .o",
            only.label(),
            only.flavour().kind.name()
        ),
        [first, second, ..] => bail!(
            "{} and {} were compiled differently and cannot share a fat binary; write a .a or a .o",
            first.label(),
            second.label()
        ),
    }
}
