//! Code shared by the checks of resource limits. It decides whether a kernel over its limit fails
//! the link, and finds the lines of the log that report the failure.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::Format;
use crate::check::Code;
use crate::check::model::modules::UnlinkedModule;
use crate::check::model::nvlink::{self, UnusedCode};
use crate::check::model::resources::{CallRoute, Excess};
use crate::check::model::{Fact, Link, LinkInput};
use crate::check::verdict::Verdict;
use crate::text::show;

pub(in crate::check::checks) const MOST_DETAILS: usize = 10;

/// Starts the verdict of a check that follows the calls of kernels.
pub(in crate::check::checks) fn relying_on_calls(link: &Link<'_>) -> Verdict {
    let mut verdict = Verdict::relying_on(link, &[Fact::DeviceModules]);
    let modules = link.modules();
    for &position in &modules.resources().hidden_calls {
        verdict.skip(modules.all()[position].part, "its cubin has no call graph");
    }
    verdict
}

/// The log's errors of one kind, keyed by the symbol that each error names.
pub(in crate::check::checks) struct LoggedSymbols<'l> {
    lines: BTreeMap<&'l str, Vec<&'l str>>,
}

impl<'l> LoggedSymbols<'l> {
    /// Collects the log's errors that belong to `code`. In each line, the symbol is the first
    /// quoted text after `introduction`.
    pub fn read(link: &Link<'l>, code: Code, introduction: &str) -> Self {
        let mut lines: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for line in link.log.errors_of(code) {
            let quoted =
                line.split_once(introduction).and_then(|(_, rest)| rest.split('\'').nth(1));
            if let Some(symbol) = quoted {
                lines.entry(symbol).or_default().push(line);
            }
        }
        Self { lines }
    }

    /// Removes the lines about `symbol` and returns them.
    pub fn take(&mut self, symbol: &[u8]) -> Vec<&'l str> {
        self.lines.remove(show(symbol).as_str()).unwrap_or_default()
    }
}

/// Whether a kernel over its limit fails the link.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::check::checks) enum Failure {
    None,
    Possible,
    Certain,
}

impl Failure {
    /// Predicts the failure from the inputs alone, without the log. `module` defines the kernel.
    fn of(
        excess: &Excess,
        module: &UnlinkedModule<'_>,
        link: &Link<'_>,
        unused: UnusedCode,
    ) -> Self {
        let is_cubin = module.image.format == Format::Cubin;
        let is_dropped = is_cubin && !excess.is_used && unused == UnusedCode::Dropped;
        let is_kept = excess.is_used || unused == UnusedCode::Kept;
        if is_dropped || !nvlink::is_linked(link, module) {
            Self::None
        } else if is_kept && excess.route == CallRoute::Direct && nvlink::is_final_code(module) {
            Self::Certain
        } else {
            Self::Possible
        }
    }
}

/// The kernels over a limit for which one object is to blame. `T` describes one kernel.
pub(in crate::check::checks) struct Offenders<'m, 'l, T> {
    /// The kernels, of which there is at least one. Certain failures come first.
    pub kernels: Vec<(Failure, &'m T)>,
    pub log_lines: Vec<&'l str>,
}

/// Groups the `kernels` that may fail the link by the object that is to blame, and takes the lines
/// about those kernels out of `logged`. `blame` returns a kernel's excess and the position of the
/// module to blame.
pub(in crate::check::checks) fn offenders<'m, 'l, 'p, T>(
    link: &Link<'p>,
    kernels: &'m [T],
    logged: &mut LoggedSymbols<'l>,
    blame: fn(&T) -> (&Excess, usize),
) -> BTreeMap<&'p LinkInput<'p>, Offenders<'m, 'l, T>> {
    let mut by_part = BTreeMap::new();
    if kernels.is_empty() {
        return by_part;
    }

    let modules = link.modules().all();
    let unused = UnusedCode::in_link(link);
    for kernel in kernels {
        let (excess, culprit) = blame(kernel);
        let lines = logged.take(&excess.kernel.name);
        let failure = if lines.is_empty() {
            Failure::of(excess, &modules[excess.kernel.module], link, unused)
        } else {
            Failure::Certain
        };
        if failure != Failure::None {
            let empty = Offenders { kernels: Vec::new(), log_lines: Vec::new() };
            let offenders = by_part.entry(modules[culprit].part).or_insert(empty);
            offenders.kernels.push((failure, kernel));
            offenders.log_lines.extend(lines);
        }
    }

    for offenders in by_part.values_mut() {
        offenders.kernels.sort_by_key(|&(failure, _)| Reverse(failure));
    }
    by_part
}

/// Says why a kernel over its limit may link all the same.
pub(in crate::check::checks) fn reason_for_doubt(
    excess: &Excess,
    module: &UnlinkedModule<'_>,
) -> &'static str {
    if !nvlink::is_final_code(module) {
        "Link-time optimisation may bring the kernel below the limit."
    } else if excess.route == CallRoute::ThroughPointer {
        "This counts each function that its calls through pointers may reach, as nvlink does \
         unless it drops the function."
    } else {
        "No input launches this kernel. nvlink still keeps it, unless all inputs of the link are \
         from nvcc and none of them launches it."
    }
}
