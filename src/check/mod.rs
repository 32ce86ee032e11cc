//! Finds, without a GPU, what would fail on one, and why a link fails.
//!
//! [`verify`] judges files, and [`explain`] one link. They share their checks, which
//! `docs/checks.md` describes.

mod clashes;
mod code;
mod device;
mod device_links;
mod fix;
mod host;
mod images;
mod junit;
mod link;
mod modules;
mod part;
mod pending;
mod policy;
mod readers;
mod report;
mod scope;

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

pub use self::code::Code;
use self::code::Occasion;
pub use self::link::explain;
use self::modules::Modules;
use self::part::Part;
use self::report::Collector;
pub use self::report::{Check, Finding, Place, Report, Severity, Skipped};
use self::scope::Scope;
use crate::error::bail;
use crate::input::Contents;
use crate::text::{show, show_path};
use crate::{Input, Result, Selection, Target, output};

/// What to check beyond what is always checked. The default asks for nothing.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Options {
    /// The GPUs that must find something to load in each fat binary.
    pub required_targets: Vec<Target>,
    /// The targets for which there must be no code.
    pub forbidden_targets: Vec<Target>,
    /// Whether relocatable device code is an error.
    pub no_rdc: bool,
    /// The most bytes of device code that one file may have, as they are stored.
    pub max_size: Option<u64>,
    /// The output of an earlier `fatsaw list --json`, which the images must match.
    pub expected: Option<PathBuf>,
    /// The codes whose findings do not count.
    pub allowed: Vec<Code>,
    /// Whether each file stands alone. Otherwise the objects and archives are taken for the inputs
    /// of one link.
    pub separately: bool,
    /// The images that are looked into and that the requests are about.
    pub selection: Selection,
}

/// The device link that a compiler does within a link. Each serves the objects of one driver.
#[derive(Clone, Copy, PartialEq, Eq)]
enum DeviceLink {
    Absent,
    /// `--hip-link` alone, which links no device code before clang 23.
    HipWithoutRdc,
    Hip,
    Offload,
    Nvcc,
}

/// How a link line names a file, which decides whether clang's old driver sees its device code.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Named {
    ByPath,
    AsLibrary,
    ToLinkerOnly,
}

/// What is known of the link that a scope goes into.
#[derive(Default)]
struct Context<'p> {
    /// The scope's parts, and the archive members that the link leaves out.
    offered: Vec<&'p Part<'p>>,
    /// The scope is all that the link takes.
    is_program: bool,
    links_device_code: bool,
    device_link: Option<DeviceLink>,
    /// Its `--offload-arch` options.
    link_targets: Vec<Target>,
    /// The GPUs are known, from those or from the user.
    has_targets: bool,
    /// Its options make clang 22 look for device code in archives.
    asks_archives: bool,
    is_clang: bool,
    /// For each file.
    named: HashMap<usize, Named>,
    whole_archives: HashSet<usize>,
    modules: OnceCell<Modules<'p>>,
}

impl<'p> Context<'p> {
    /// The device code that is still to be linked. Reading it is costly, and a sound library never
    /// needs that.
    fn modules(&self) -> &Modules<'p> {
        self.modules.get_or_init(|| {
            let scope = Scope::new(self.offered.clone());
            let waiting: HashSet<usize> =
                scope.waiting.iter().map(|waiting| waiting.part).collect();
            let served: HashSet<usize> = scope.served.iter().map(|served| served.0).collect();
            let pending = (0..scope.parts.len())
                .filter(|part| waiting.contains(part) || !served.contains(part));
            Modules::read(&pending.map(|part| scope.parts[part]).collect::<Vec<_>>())
        })
    }

    /// A file can be relinked only once. So the first finding that needs a relink gets the command
    /// for all.
    fn add_relink_fix(&self, out: &mut Collector) {
        let findings =
            out.report.findings.iter_mut().filter(|finding| !out.allowed.contains(&finding.code));
        let mut curable: Vec<&mut Finding> = findings
            .filter(|finding| {
                !finding.to_relink.is_empty() && self.modules().can_relink(&finding.to_relink)
            })
            .collect();
        curable.sort_by_key(|finding| finding.code);
        let files: Vec<usize> =
            curable.iter().flat_map(|finding| &finding.to_relink).copied().collect();
        let Some((first, others)) = curable.split_first_mut() else { return };
        let sets = self.modules().linked_with(&files);
        first.fix = fix::all(sets.iter().map(|set| fix::relink_together(set.iter().copied())));
        if first.fix.is_some() {
            first
                .details
                .extend(sets.iter().any(|set| set.len() > 1).then(|| fix::OVERWRITES.to_owned()));
            others.iter_mut().for_each(|other| {
                other.advice = Some("The relink above cures this too.".to_owned())
            });
        } else {
            first.details.extend(fix::relink_into_new_file(sets.into_iter().flatten()));
        }
    }
}

impl Options {
    fn asks_for(&self, code: Code) -> bool {
        match code {
            Code::MissingTarget => !self.required_targets.is_empty(),
            Code::ForbiddenTarget => !self.forbidden_targets.is_empty(),
            Code::UnlinkedCode => self.no_rdc,
            Code::TooLarge => self.max_size.is_some(),
            Code::UnexpectedImages => self.expected.is_some(),
            _ => code.occasion() == Occasion::Always,
        }
    }
}

/// Checks objects, archives, shared libraries, executables and bare containers.
pub fn verify(paths: &[PathBuf], options: &Options) -> Result<Report> {
    let (mut inputs, mut out) = (Vec::new(), Collector::allowing(&options.allowed));
    for path in output::distinct(paths) {
        match Input::open(path) {
            Ok(input) => inputs.push(input),
            Err(error) => out.report.unreadable.push(error),
        }
    }
    verify_inputs(&inputs, options, out)
}

fn verify_inputs(inputs: &[Input], options: &Options, mut out: Collector) -> Result<Report> {
    let expected = options
        .expected
        .as_deref()
        .map(|list| Result::Ok((policy::read_list(list)?, list)))
        .transpose()?;
    let parts = part::read_all(inputs, &mut out);
    let mut scopes: Vec<Vec<&Part<'_>>> = vec![Vec::new()];
    for file in parts.chunk_by(|a, b| a.file == b.file) {
        check_file(&inputs[file[0].file], file, options, &mut out);
        let (linked, others): (Vec<_>, Vec<_>) = file.iter().partition(|part| part.is_linked());
        scopes.extend(linked.into_iter().map(|part| vec![part]));
        if options.separately { scopes.push(others) } else { scopes[0].extend(others) }
    }
    for offered in scopes {
        let has_main = |part: &&Part<'_>| {
            !part.is_in_archive() && part.definitions().any(|symbol| *symbol.name == *b"main")
        };
        let has_targets =
            !options.required_targets.is_empty() || !options.selection.targets.is_empty();
        let context = Context {
            is_program: offered.iter().any(has_main),
            has_targets,
            asks_archives: has_targets,
            offered,
            ..Context::default()
        };
        let mut found = Collector::allowing(&options.allowed);
        check_scope(&Scope::new(context.offered.clone()), &context, options, &mut found);
        context.add_relink_fix(&mut found);
        out.absorb(found);
    }
    if let Some((images, list)) = expected {
        policy::compare(&parts, &images, list, &options.selection, &mut out);
    }
    if out.report.images == 0
        && out.report.unreadable.is_empty()
        && !out.has(Code::DamagedContainer)
    {
        if !options.selection.is_everything() {
            bail!("the selection matches no device code; `fatsaw list` shows what there is");
        }
        for target in &options.required_targets {
            let message = format!(
                "{} can load nothing, since no input has device code",
                show(target.to_string())
            );
            out.add(Finding::error(Code::MissingTarget, message));
        }
    }
    Ok(out.finish(|code| options.asks_for(code)))
}

/// `parts` are the members of `input` that could be read.
fn check_file(input: &Input, parts: &[Part<'_>], options: &Options, out: &mut Collector) {
    if input.members().is_ok_and(|members| members.len() == parts.len()) {
        readers::check(input, parts, out);
    }
    policy::check_file(parts, options, out);
    for part in parts {
        part.unseen_code.into_iter().for_each(|reason| out.skip_all(part.member, reason));
    }
}

/// `out` must hold no findings of another scope: some are dropped in favour of their causes.
fn check_scope<'p>(
    scope: &Scope<'p>,
    context: &Context<'p>,
    options: &Options,
    out: &mut Collector,
) {
    let summaries = images::check(scope, &options.selection, out);
    clashes::check(scope, &context.offered, out);
    pending::check(scope, context, out);
    policy::required_targets(scope, context, &summaries, options, out);
}

/// Fails if `contents`, which a relink of `sources` is about to write to `path`, has an error that
/// they did not have. Returns the others.
pub(crate) fn check_output(
    path: &Path,
    contents: Contents,
    sources: &[PathBuf],
) -> Result<Vec<Finding>> {
    let options = Options::default();
    let report =
        verify_inputs(&[Input::of_contents(path, contents)], &options, Collector::default())?;
    let errors = report.findings.into_iter().filter(|finding| finding.severity == Severity::Error);
    let errors: Vec<Finding> = errors.collect();
    if errors.is_empty() && report.unreadable.is_empty() {
        return Ok(errors);
    }
    let files: Vec<PathBuf> = sources.iter().filter(|source| source.is_file()).cloned().collect();
    let before = verify(&files, &options)?.findings;
    let (inherited, new): (Vec<_>, Vec<_>) = errors.into_iter().partition(|error| {
        before.iter().any(|old| {
            old.code == error.code
                && error.symbols.iter().all(|symbol| old.symbols.contains(symbol))
        })
    });
    let lines = new.iter().map(|error| format!("\n  [{}] {}", error.code.name(), error.message));
    let lines: String =
        lines.chain(report.unreadable.iter().map(|error| format!("\n  {error}"))).collect();
    if !lines.is_empty() {
        bail!(
            "{} is not written, since it fails its check:{lines}\n--no-verify writes it all the same.",
            show_path(path)
        );
    }
    Ok(inherited)
}
