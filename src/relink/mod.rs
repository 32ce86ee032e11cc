//! Turns objects with relocatable device code into ordinary ones.
//!
//! The device code is linked once, here, so that no later link has to. The result links with any
//! host linker, beside other such results and beside device code that is still to be linked.

mod assemble;
mod cache;
mod cuid;
mod depfile;
mod device;
mod group;
mod host_lto;
mod link;
mod memory;
mod options;
mod recipe;
mod schedule;
mod session;
mod source;
mod split;
mod unit;
mod wrap;

use std::path::{Path, PathBuf};
use std::time::Instant;

use self::group::{Group, groups_of};
pub use self::group::{GroupSummary, Join};
pub use self::options::{Emit, Event, JobSummary, Options, Split, Summary};
pub use self::schedule::join_jobserver;
use self::session::{Batch, Job, Session};
use self::source::{Object, Source};
pub use self::split::Reason;
use self::unit::{Unit, units_of};
use self::wrap::{Linked, RunId};
use crate::error::{Within, bail};
use crate::format::bytes::Rope;
use crate::output::Staged;
use crate::text::{show, show_path};
use crate::{Kind, Result, check, output};

/// The groups that [`relink`] would make of `inputs`. This runs no tool.
pub fn groups(inputs: &[PathBuf], options: &Options) -> Result<Vec<GroupSummary>> {
    let sources = open(inputs)?;
    let objects = objects_of(&sources, options, |_| ())?;
    let units = units_by_kind(&objects)?;
    Ok(groups_of(&units, options)?.iter().map(Group::summary).collect())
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
    let options = &Options { split: safe_split(options, emit, notify), ..options.clone() };
    let sources = open(inputs)?;
    let mut objects = objects_of(&sources, options, |note| notify(Event::Note(note)))?;
    check_destinations(destination, options)?;
    let session = Session::new(options, destination, notify)?;
    if emit != Emit::FatBinary && !options.dry_run {
        host_lto::compile_hosts(&session, &mut objects)?;
    }
    let units = units_by_kind(&objects)?;
    let groups = groups_of(&units, options)?;
    match emit {
        Emit::FatBinary => check_lone_fat_binary(&objects, &groups)?,
        _ => wrap::check(&objects, &groups, emit)?,
    }
    warn_of_no_work(&session, &units, &groups)?;
    let images = || {
        groups.iter().enumerate().flat_map(|(index, group)| {
            group.images().map(move |(device, link)| (index, group, device, link))
        })
    };
    let jobs: Vec<Job<'_>> = images()
        .map(|(_, group, device, link)| link::job(&session, group, device, link))
        .collect::<Result<_>>()?;
    let mut summary = Summary { groups: groups.len(), images: jobs.len(), ..Summary::default() };
    if options.dry_run {
        describe(&session, &groups, &jobs, destination);
        return Ok(summary);
    }

    let link_start = Instant::now();
    let done = session.run(Batch::DeviceLinks, &jobs)?;
    summary.link_seconds = link_start.elapsed().as_secs_f64();
    for ((group, _, device, _), done) in images().zip(&done) {
        summary.jobs.push(JobSummary {
            group,
            target: device.to_string(),
            seconds: done.seconds,
            cached: done.cached,
            size: done.data.len(),
        });
    }
    summary.cache_hits = done.iter().filter(|done| done.cached).count();
    summary.links = summary.images - summary.cache_hits;

    let mut done = done.into_iter().map(|done| done.data);
    let run = RunId::of(&objects);
    let pack = |group| {
        Linked::new(
            &session,
            &run,
            group,
            done.by_ref().take(Group::images(group).count()).collect(),
        )
    };
    let linked: Vec<Linked<'_>> = groups.iter().map(pack).collect::<Result<_>>()?;
    let write = |contents: &Rope<'_>| {
        if options.verify {
            for finding in check::check_output(destination, contents.to_vec(), inputs)? {
                notify(Event::Warning(&format!(
                    "as in the inputs, {} [{}]",
                    finding.message,
                    finding.code.name()
                )));
            }
        }
        let mut staged = Vec::new();
        if let Some(path) = &options.depfile {
            let files =
                sources.iter().flat_map(Source::files).cloned().chain(session.outside_files());
            staged.push(Staged::write(path, &Rope::of(depfile::rule(destination, files)?), None)?);
        }
        staged.push(Staged::write(destination, contents, None)?);
        output::commit(&staged)
    };
    if emit == Emit::FatBinary {
        write(&Rope::of(&linked[0].fat_binary.data))?;
    } else {
        let wrapped = wrap::wrap(&session, &run, &objects, &linked)?;
        let contents = match emit {
            Emit::Archive => assemble::archive(&objects, &wrapped)?,
            _ => Rope::of(assemble::object(
                &session,
                &objects,
                &wrapped,
                units.iter().map(|unit| unit.llvm_version).max().unwrap_or(0),
            )?),
        };
        write(&contents)?;
    }
    Ok(Summary { seconds: start.elapsed().as_secs_f64(), ..summary })
}

fn safe_split(options: &Options, emit: Emit, notify: &dyn Fn(Event<'_>)) -> Split {
    let outside_code = options.linker_arguments.iter().find(|argument| recipe::adds_code(argument));
    match outside_code.filter(|_| options.split == Split::Auto) {
        _ if emit == Emit::FatBinary => Split::None,
        Some(argument) => {
            let note = format!(
                "not splitting, since each image would get its own copy of any variable in {}",
                show_path(argument)
            );
            notify(Event::Note(&note));
            Split::None
        }
        None => options.split,
    }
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

fn warn_of_no_work(session: &Session<'_>, units: &[Unit<'_>], groups: &[Group<'_>]) -> Result<()> {
    if units.is_empty() && !session.options.selection.is_everything() {
        bail!(
            "the selection matches no device code that needs a link; `fatsaw list` shows what there is"
        );
    } else if units.is_empty() {
        (session.notify)(Event::Warning(
            "no input has device code to link, so the objects pass through unchanged; was -fgpu-rdc given?",
        ));
    } else if groups.is_empty() {
        (session.notify)(Event::Warning(
            "the inputs have device functions but no kernel that uses them, so the output has no device code; relink them together with their callers",
        ));
    }
    Ok(())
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

fn units_by_kind<'o>(objects: &'o [Object<'o>]) -> Result<Vec<Unit<'o>>> {
    let mut units = units_of(objects)?;
    units.sort_by_key(|unit| unit.flavour.kind);
    Ok(units)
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

fn describe(session: &Session<'_>, groups: &[Group<'_>], jobs: &[Job<'_>], destination: &Path) {
    let say = |line: String| (session.notify)(Event::Plan(&line));
    let mut jobs = jobs.iter().enumerate();
    for (index, group) in groups.iter().enumerate() {
        let summary = group.summary();
        say(format!("group {index}: {} for {}", summary.kind.name(), summary.targets.join(", ")));
        say(format!("  members: {}", show(summary.members.join(", "))));
        if !summary.borrowed.is_empty() {
            say(format!("  borrowed: {}", show(summary.borrowed.join(", "))));
        }
        let commands = jobs
            .by_ref()
            .take(summary.targets.len())
            .flat_map(|(position, job)| session.commands(position, job));
        commands.for_each(|command| say(format!("  {command}")));
    }
    say(format!("write {}", show_path(destination)));
}
