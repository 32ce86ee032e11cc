//! A kernel calls a function that needs more registers than the kernel's launch bounds allow. The
//! compiler did not see both, so only nvlink notices. AMD code is not affected, since LLVM compiles
//! it as a whole.

use itertools::Itertools;

use super::common::kernel_excess::{self, Failure, LoggedSymbols, MOST_DETAILS, Offenders};
use crate::check::model::resources::RegisterExcess;
use crate::check::model::{Link, LinkInput};
use crate::check::verdict::Verdict;
use crate::check::{Code, Finding};
use crate::text::demangle;

const OTHER_CURES: &str = "loosen the kernel's __launch_bounds__ or -maxrregcount, or let the \
                           compiler inline the function, with -dlto or by moving it to a header";

pub(super) fn check(link: &Link<'_>) -> Verdict {
    let mut verdict = kernel_excess::relying_on_calls(link);
    let mut logged = LoggedSymbols::read(link, Code::RegisterLimit, "ntry function");
    let calls = &link.modules().resources().registers;
    let by_callee = kernel_excess::offenders(link, calls, &mut logged, |call| {
        (&call.excess, call.callee.module)
    });
    for (part, callers) in by_callee {
        verdict.add(finding(link, part, callers));
    }
    verdict
}

fn finding(
    link: &Link<'_>,
    callee_part: &LinkInput<'_>,
    callers: Offenders<'_, '_, RegisterExcess>,
) -> Finding {
    let all = link.modules().all();
    let (failure, first) = callers.kernels[0];
    let calls = Vec::from_iter(callers.kernels.iter().map(|&(_, call)| call));

    let mut details = Vec::new();
    if failure == Failure::Possible {
        let module = &all[first.excess.kernel.module];
        details.push(kernel_excess::reason_for_doubt(&first.excess, module).to_owned());
    }
    details.extend(calls[1..].iter().take(MOST_DETAILS).map(|call| describe(link, call)));

    let symbols = calls.iter().flat_map(|call| [&call.excess.kernel.name, &call.callee.name]);
    let limit = calls.iter().map(|call| call.excess.limit).min().unwrap_or_default();
    Finding::error(Code::RegisterLimit, describe(link, first))
        .error_if(failure == Failure::Certain)
        .about(symbols.unique())
        .at("needs", calls.iter().map(|call| all[call.excess.kernel.module].part))
        .at("defines", [callee_part])
        .quoting(callers.log_lines)
        .with_details(details)
        .advise(format!("Compile {callee_part} with -maxrregcount={limit}, {OTHER_CURES}."))
}

fn describe(link: &Link<'_>, RegisterExcess { excess, callee }: &RegisterExcess) -> String {
    let all = link.modules().all();
    let module = &all[excess.kernel.module];
    format!(
        "the kernel {} in {} may use {} registers on {}, but it calls {} in {}, which uses {}",
        demangle(&excess.kernel.name),
        module.part,
        excess.limit,
        module.image.target_name(),
        demangle(&callee.name),
        all[callee.module].part,
        callee.amount
    )
}
