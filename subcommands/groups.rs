use std::fmt::{self, Write};

use clap::Args;
use fatsaw::relink::{self, GroupSummary, PlannedPiece, Reason};
use fatsaw::text::{count, demangle, show};
use fatsaw::{Input, Result, Unsupported};
use serde::Serialize;

use crate::arguments::{GroupArguments, SelectionArguments};
use crate::piece_text::{self, cause, commonest};
use crate::render;
use crate::status::Status;

/// From this many members on, a group's joins are summed up by symbol.
const LARGE_GROUP: usize = 4;

/// Show the images and pieces that `relink` would make, and what holds each together
///
/// A group is a set of objects that become one image for each target. Its kernels are compiled in
/// pieces, which run in parallel and are cached one by one. The largest piece decides how fast a
/// relink can be, so the report names the symbols that keep that piece from being smaller, and says
/// what to change. No linker is needed.
#[derive(Args)]
#[command(after_long_help = EXAMPLES)]
pub struct Arguments {
    #[command(flatten)]
    groups: GroupArguments,
    /// Show the plan of `fatsaw run`: all inputs in one image for each target
    #[arg(long, conflicts_with = "split")]
    as_run: bool,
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
  fatsaw groups --as-run *.o libkokkos.a
  fatsaw groups libfoo.a --dot | dot -Tsvg > groups.svg";

#[derive(Serialize)]
struct GroupsReport<'r> {
    groups: &'r [GroupSummary],
    pieces: Vec<&'r PlannedPiece>,
}

impl Arguments {
    pub fn run(self) -> Result<Status> {
        let mut options = self.groups.resolve(&self.selection)?;
        if self.as_run {
            // With `Split::None`, asking for partitions gives pieces but no split into groups.
            options.split = relink::Split::None;
            options.lto_partitions = 2;
        }
        let groups = relink::groups(&self.groups.inputs, &options)?;
        for path in self.groups.inputs.iter().filter(|path| path.is_file()) {
            render::unsupported(&Unsupported::find([&Input::open(path)?], &options.selection));
        }

        let pieces = Vec::from_iter(groups.iter().flat_map(|group| &group.pieces));
        if self.json {
            render::json(GroupsReport { groups: &groups, pieces })?;
            return Ok(Status::Fine);
        }

        if groups.is_empty() {
            render::note("found no kernels or variables that need a device link");
        }
        let mut text = String::new();
        // Writing to a string cannot fail.
        let _ = if self.dot {
            graph(&mut text, &groups)
        } else {
            list(&mut text, &groups, &pieces, &options)
        };
        render::print(text)?;
        Ok(Status::Fine)
    }
}

fn list(
    out: &mut String,
    groups: &[GroupSummary],
    pieces: &[&PlannedPiece],
    options: &relink::Options,
) -> fmt::Result {
    for (index, group) in groups.iter().enumerate() {
        describe_group(out, index, group)?;
    }
    match pieces.iter().max_by_key(|piece| piece.serial_instructions) {
        Some(largest) if options.split == relink::Split::Auto || options.lto_partitions > 1 => {
            describe_largest(out, largest, pieces, options.piece_size)
        }
        _ => Ok(()),
    }
}

fn describe_group(out: &mut String, index: usize, group: &GroupSummary) -> fmt::Result {
    let kind = group.kind.name();
    let targets = group.targets.join(", ");
    let members = count(group.members.len(), "member");
    let size = group.instructions;
    writeln!(out, "group {index}: {kind} for {targets}, {members}, about {size} instructions")?;

    for member in &group.members {
        writeln!(out, "  member    {}", show(member))?;
    }
    for join in &group.joins {
        let from = show(&join.from);
        let to = show(&join.to);
        writeln!(out, "  join      {from} and {to}, by {}", cause(join))?;
    }
    if group.members.len() >= LARGE_GROUP {
        let joins = group.joins.iter().filter(|join| join.reason != Reason::Call);
        for (join, times) in commonest(joins) {
            let all = count(group.joins.len(), "join");
            writeln!(out, "  held by   {}: {times} of {all}", cause(join))?;
        }
    }

    for pieces in group.pieces.chunk_by(|a, b| a.target == b.target) {
        describe_pieces_of_target(out, pieces)?;
    }
    Ok(())
}

fn describe_pieces_of_target(out: &mut String, pieces: &[PlannedPiece]) -> fmt::Result {
    let smallest = pieces.iter().map(|piece| piece.instructions).min().unwrap_or(0);
    let largest = pieces.iter().map(|piece| piece.instructions).max().unwrap_or(0);
    let sizes =
        if pieces.len() == 1 { largest.to_string() } else { format!("{smallest} to {largest}") };

    let target = &pieces[0].target;
    let kernels = count(pieces.iter().map(|piece| piece.kernels).sum(), "kernel");
    let pieces = count(pieces.len(), "piece");
    writeln!(out, "  pieces    {target}: {kernels} in {pieces} of {sizes} instructions")
}

fn describe_largest(
    out: &mut String,
    largest: &PlannedPiece,
    all: &[&PlannedPiece],
    piece_size: u64,
) -> fmt::Result {
    let PlannedPiece { group, target, instructions, .. } = largest;
    let total: u64 = all.iter().map(|piece| piece.instructions).sum();
    let share = 100.0 * *instructions as f64 / total.max(1) as f64;
    writeln!(
        out,
        "largest piece: {} of group {group} for {target}, about {instructions} instructions, \
         {share:.0}% of the work",
        count(largest.kernels, "kernel")
    )?;

    for line in piece_text::kernels(largest) {
        writeln!(out, "  {line}")?;
    }
    if !target.starts_with("gfx") {
        return writeln!(out, "  Only code for AMD GPUs is compiled in pieces.");
    }
    if *instructions <= piece_size {
        return writeln!(out, "  It is within --piece-size, so nothing needs to change.");
    }

    for line in piece_text::joins(largest).into_iter().chain(piece_text::advice(largest)) {
        writeln!(out, "  {line}")?;
    }
    Ok(())
}

fn graph(out: &mut String, groups: &[GroupSummary]) -> fmt::Result {
    writeln!(out, "digraph groups {{\n  node [shape=box];")?;
    for (index, group) in groups.iter().enumerate() {
        writeln!(out, "  subgraph cluster_{index} {{\n    label=\"group {index}\";")?;
        for member in &group.members {
            writeln!(out, "    {} [label={}];", dot_node(index, member), dot_string(member))?;
        }
        for join in &group.joins {
            let from = dot_node(index, &join.from);
            let to = dot_node(index, &join.to);
            writeln!(out, "    {from} -> {to} [label={}];", dot_string(&demangle(&join.symbol)))?;
        }
        writeln!(out, "  }}")?;
    }
    writeln!(out, "}}")
}

/// The id includes the group, since an archive may have several members of one name.
fn dot_node(group: usize, member: &str) -> String {
    dot_string(&format!("{group}:{member}"))
}

fn dot_string(text: &str) -> String {
    format!("\"{}\"", show(text).replace('\\', r"\\").replace('"', "\\\""))
}
