use std::collections::HashMap;
use std::fmt::Write;

use clap::Args;
use fatsaw::Result;
use fatsaw::relink::{self, GroupSummary, Join, Reason};
use fatsaw::text::{count, demangle, show};
use serde::Serialize;

use crate::arguments::{GroupArguments, SelectionArguments};
use crate::{Status, render};

/// From this many members on, a group's joins are summed up by symbol.
const LARGE_GROUP: usize = 4;
const MOST_CAUSES_SHOWN: usize = 5;

/// Show the images that `relink` would make, and the symbol behind each join
///
/// A group owns the kernels and variables of its members, and copies stateless functions from the
/// objects that it borrows from. For a large group it names the few symbols that hold most of it
/// together; removing those lets it split. No linker is needed.
#[derive(Args)]
#[command(after_long_help = EXAMPLES)]
pub struct Arguments {
    #[command(flatten)]
    groups: GroupArguments,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Print a graph for Graphviz
    #[arg(long, conflicts_with = "json")]
    dot: bool,
    #[command(flatten)]
    selection: SelectionArguments,
}

const EXAMPLES: &str = "\
Examples:
  fatsaw groups libfoo.a
  fatsaw groups libfoo.a --dot | dot -Tsvg > groups.svg";

#[derive(Serialize)]
struct Report {
    groups: Vec<GroupSummary>,
}

impl Arguments {
    pub fn run(self) -> Result<Status> {
        let groups = relink::groups(&self.groups.inputs, &self.groups.resolve(&self.selection)?)?;
        if self.json {
            return render::json(Report { groups }).map(|()| Status::Fine);
        }
        if groups.is_empty() {
            render::note("found no kernels or variables that need a device link");
        }
        let mut text = String::new();
        let _ = if self.dot {
            graph(&mut text, &groups)
        } else {
            groups
                .iter()
                .enumerate()
                .try_for_each(|(index, group)| describe(&mut text, index, group))
        };
        render::print(text).map(|()| Status::Fine)
    }
}

fn cause(join: &Join) -> String {
    let symbol = demangle(&join.symbol);
    match join.reason {
        Reason::SharedVariable => format!("the variable {symbol}"),
        Reason::FunctionPointer => format!("an indirect call, which may reach {symbol}"),
        Reason::FunctionAddress => format!("the address of {symbol}"),
        Reason::WeakDefinition => format!("the first weak definition of {symbol}"),
        Reason::Kernel => format!("the kernel {symbol}"),
        Reason::CannotCopy => format!("{symbol}, which a copy of the object could not drop"),
        Reason::CostlyCopy => format!("{symbol} and more, too costly to copy"),
        Reason::Undefined => format!("the undefined symbol {symbol}"),
        Reason::Unreadable => format!("{symbol}, which may hide references"),
        Reason::SharedEntries => format!("the section {symbol}, which two languages share"),
        _ => format!("the use of {symbol}"),
    }
}

fn describe(out: &mut String, index: usize, group: &GroupSummary) -> std::fmt::Result {
    let (members, size) = (count(group.members.len(), "member"), group.instructions);
    writeln!(
        out,
        "group {index}: {} for {}, {members}, about {size} instructions",
        group.kind.name(),
        group.targets.join(", ")
    )?;
    group.members.iter().try_for_each(|member| writeln!(out, "  member    {}", show(member)))?;
    group.borrowed.iter().try_for_each(|lender| writeln!(out, "  borrowed  {}", show(lender)))?;
    group.joins.iter().try_for_each(|join| {
        writeln!(out, "  join      {} and {}, by {}", show(&join.from), show(&join.to), cause(join))
    })?;
    if group.members.len() >= LARGE_GROUP {
        let mut joins_by_cause: HashMap<String, usize> = HashMap::new();
        for join in group.joins.iter().filter(|join| join.reason != Reason::Call) {
            *joins_by_cause.entry(cause(join)).or_default() += 1;
        }
        let mut causes = Vec::from_iter(joins_by_cause);
        causes.sort_by(|a, b| b.1.cmp(&a.1).then_with(|| a.0.cmp(&b.0)));
        for (cause, joins) in causes.iter().take(MOST_CAUSES_SHOWN) {
            writeln!(out, "  held by   {cause}: {joins} of {}", count(group.joins.len(), "join"))?;
        }
    }
    Ok(())
}

fn graph(out: &mut String, groups: &[GroupSummary]) -> std::fmt::Result {
    let quoted =
        |text: &str| format!("\"{}\"", show(text).replace('\\', r"\\").replace('"', "\\\""));
    writeln!(out, "digraph groups {{\n  node [shape=box];")?;
    for (index, group) in groups.iter().enumerate() {
        // A name may stand in several groups: archives repeat names, and borrowed objects are
        // copies.
        let node = |name: &str| quoted(&format!("{index}:{name}"));
        writeln!(out, "  subgraph cluster_{index} {{\n    label=\"group {index}\";")?;
        group.members.iter().try_for_each(|member| {
            writeln!(out, "    {} [label={}];", node(member), quoted(member))
        })?;
        for lender in &group.borrowed {
            writeln!(
                out,
                "    {} [label={}, style=dashed];",
                quoted(&format!("{index} borrows {lender}")),
                quoted(lender)
            )?;
        }
        group.joins.iter().try_for_each(|join| {
            writeln!(
                out,
                "    {} -> {} [label={}];",
                node(&join.from),
                node(&join.to),
                quoted(&demangle(&join.symbol))
            )
        })?;
        writeln!(out, "  }}")?;
    }
    writeln!(out, "}}")
}
