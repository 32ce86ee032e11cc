//! One link that a compiler has asked a stand-in for.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use super::link_line::{self, LinkLine};
use super::log::Outcome;
use super::members::{self, Candidate};
use super::{build_name, real_linker};
use crate::device_link::{self, Event, Executor, Image, Job, Link, Plan, Request, Settings};
use crate::error::{Within, bail, error};
use crate::format::bytes::Rope;
use crate::format::{Magic, bitcode};
use crate::input::Contents;
use crate::output::{self, Staged};
use crate::relink::Options;
use crate::text::show_path;
use crate::toolchain::{Command, LlvmTool};
use crate::{Error, Input, Member, Result, parallel};

/// lld also takes the archive members that define these, in case the code generator calls them.
const LIBRARY_CALLS: [&[u8]; 4] = [b"abort", b"memcpy", b"memmove", b"memset"];

/// The command line that a stand-in was started with.
pub struct Invocation {
    linker: PathBuf,
    arguments: Vec<OsString>,
}

/// A bitcode file of the link.
struct Module<'a> {
    label: String,
    data: &'a [u8],
    facts: bitcode::Module<'a>,
}

impl Invocation {
    /// `name` is what the stand-in was started as.
    pub fn new(name: &Path, arguments: Vec<OsString>) -> Result<Self> {
        Ok(Self { linker: real_linker::find(name.file_name().unwrap_or_default())?, arguments })
    }

    /// Whether `words`, which are the arguments with their response files, are for an AMD GPU.
    pub fn is_device_link(words: &[OsString]) -> bool {
        link_line::is_for_amdgpu(words)
    }

    /// Becomes the real linker, with the original arguments. It returns only if that fails.
    pub fn pass_through(&self, outcome: &Outcome) -> Error {
        outcome.record();
        let cause = Command::new(&self.linker).with(&self.arguments).exec();
        error!("cannot run {}: {cause}", show_path(&self.linker))
    }

    /// Does the device link of `words`. Of `options`, only the piece size, the cache and the limits
    /// count. An error says in a few words why the link must pass through, and nothing is written.
    pub fn link(
        &self,
        words: &[OsString],
        options: &Options,
        notify: &(dyn Fn(Event<'_>) + Sync),
    ) -> Result<()> {
        let start = Instant::now();
        let line = LinkLine::parse(words)?;
        let inputs = open(&line)?;
        let modules = modules_of(&line, &inputs)?;

        let facts = Vec::from_iter(modules.iter().map(|module| &module.facts));
        let plan = Plan::new(&facts, Some(options.piece_size));
        check_plan(&line, &plan, options.piece_size)?;

        let image = self.compile(&line, &modules, &plan, options, notify).map_err(|error| {
            notify(Event::Note(&format!("passing the link through, since {error}")));
            error!("a failure of the pieces (-v shows it)")
        })?;
        output::commit(&[Staged::write(&line.output, &Rope::of(&image.data), None)?])?;

        let cached = image.pieces.iter().filter(|piece| piece.cached).count();
        let seconds = start.elapsed().as_secs_f64();
        Outcome::Linked { pieces: image.pieces.len(), cached, seconds }.record();
        Ok(())
    }

    fn compile(
        &self,
        line: &LinkLine,
        modules: &[Module<'_>],
        plan: &Plan<'_>,
        options: &Options,
        notify: &(dyn Fn(Event<'_>) + Sync),
    ) -> Result<Image> {
        let lld = LlvmTool::Lld.probe(&self.linker);
        let lld = lld.ok_or_else(|| error!("{} is no lld", show_path(&self.linker)))?;
        let modules = modules.iter().map(|module| device_link::Module {
            // Clang's temporary files have random names, which must not get into the cache key.
            stem: b"module",
            extension: "bc",
            label: &module.label,
            data: module.data,
            is_thin: module.facts.is_thin,
        });
        let request = Request {
            subject: show_path(&line.output),
            lld: Arc::new(lld),
            options: line.options.clone(),
            modules: modules.collect(),
            trailing: vec!["--threads=1".into()],
        };

        let whole = Job { instructions: plan.whole_cost, ..request.whole()?.into() };
        let kernels = plan.pieces.iter().map(|piece| piece.kernels).sum();
        let link = Link::in_one_go(whole, kernels).in_pieces(request, plan)?.without_fallback();

        let settings =
            Settings { shared_with: Some(build_name()), ..options.settings(Path::new(".")) };
        let executor = Executor::new(settings, notify)?;
        let image = device_link::link_all(&executor, &[link])?.pop();
        image.ok_or_else(|| error!("no image was made"))
    }
}

fn open(line: &LinkLine) -> Result<Vec<Input>> {
    let mut inputs = Vec::new();
    for file in &line.inputs {
        // Clang makes an empty file for an object that has no device code, and lld takes that for
        // an empty linker script. A pipe could not be read again by the real linker.
        let input = match file.path.metadata() {
            Ok(metadata) if metadata.is_file() && metadata.len() == 0 => {
                Input::of_contents(&file.path, Contents::Read(Vec::new()))
            }
            Ok(metadata) if metadata.is_file() => {
                Input::open(&file.path).map_err(|_| error!("an input of another kind"))?
            }
            _ => bail!("an input that is no file"),
        };
        inputs.push(input);
    }
    Ok(inputs)
}

/// The bitcode that lld would link, in its order.
fn modules_of<'a>(line: &LinkLine, inputs: &'a [Input]) -> Result<Vec<Module<'a>>> {
    let mut members: Vec<(Member<'a>, bool)> = Vec::new();
    for (file, input) in line.inputs.iter().zip(inputs).filter(|(_, it)| !it.data().is_empty()) {
        for member in input.members().map_err(|_| error!("a damaged archive"))? {
            match Magic::of(member.data) {
                Magic::Bitcode => members.push((member, member.name.is_some() && !file.is_whole)),
                Magic::Elf => bail!("native objects"),
                _ => bail!("an input of another kind"),
            }
        }
    }

    let candidates = parallel::try_map(&members, |&(member, is_lazy)| {
        Ok(Candidate { is_lazy, symbols: whole_file(member.data)?.linker_symbols()? })
    });
    let candidates = candidates.map_err(|_| error!("bitcode that fatsaw cannot read"))?;
    let mut lazy_symbols = candidates.iter().filter(|it| it.is_lazy).flat_map(|it| &it.symbols);
    if lazy_symbols.any(|it| it.defined && !it.weak && LIBRARY_CALLS.contains(&it.name)) {
        bail!("an archive that defines functions of the C library");
    }

    let modules = parallel::try_map(&members::taken(&candidates), |&position| {
        let (member, _) = members[position];
        let facts = whole_file(member.data)?.module().within(|| member)?;
        Ok(Module { label: member.to_string(), data: member.data, facts })
    });
    let modules = modules.map_err(|_| error!("bitcode that fatsaw cannot read"))?;
    check_modules(&modules)?;
    Ok(modules)
}

fn whole_file(data: &[u8]) -> Result<bitcode::File<'_>> {
    let [file] =
        <[_; 1]>::try_from(bitcode::split(data)?).map_err(|_| error!("several modules"))?;
    Ok(file)
}

/// A single link rejects modules that disagree, and pieces might never bring them together.
fn check_modules(modules: &[Module<'_>]) -> Result<()> {
    let Some(Module { facts: first, .. }) = modules.first() else { bail!("no device code") };
    for Module { facts, .. } in modules {
        if facts.flags.iter().any(|flag| flag.name.starts_with(b"openmp")) {
            // Its optimiser adds calls to the runtime during the link.
            bail!("OpenMP code");
        }
        if facts.triple != first.triple
            || facts.code_object_version() != first.code_object_version()
        {
            bail!("mixed triples or code object versions");
        }
    }
    Ok(())
}

fn check_plan(line: &LinkLine, plan: &Plan<'_>, piece_size: u64) -> Result<()> {
    if plan.has_duplicates() {
        bail!("duplicate symbols");
    }
    if plan.has_outside_host_references() {
        bail!("host code that refers to undefined kernels or variables");
    }
    // With its own partitions, lld is faster on such a link than a single piece.
    let has_partitions = line.options.iter().any(|it| device_link::is_partitions_option(it));
    if has_partitions
        && plan.pieces.len() == 1
        && plan.whole_cost > piece_size.max(device_link::DEFAULT_PIECE_SIZE)
    {
        bail!("code that cannot be cut into pieces");
    }
    Ok(())
}
