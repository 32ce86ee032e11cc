//! The driver that all edits share: members, their plans, staged outputs, and one commit.

use std::fmt::Display;
use std::path::Path;

use super::destination::Outputs;
use super::{Destination, EditOptions, EditReport, Edited, Plan, Resized, Step, archive_member};
use crate::error::{Within, bail};
use crate::format::Magic;
use crate::format::archive::{self, Dialect};
use crate::format::bytes::Rope;
use crate::format::elf::Elf;
use crate::inventory::Host;
use crate::progress::Progress;
use crate::text::show_path;
use crate::{Input, Inventory, Member, Result, parallel};

/// One member, opened for an edit. Its device code is not read unless the edit asks for it.
pub(super) struct Object<'a> {
    /// Its position among the members of all inputs that are selected.
    pub position: usize,
    /// The position of its input.
    pub file: usize,
    pub member: Member<'a>,
    pub host: Host<'a>,
}

impl<'a> Object<'a> {
    pub fn elf(&self) -> Option<&Elf<'a>> {
        if let Host::Elf(elf) = &self.host { Some(elf) } else { None }
    }
}

struct Source<'a> {
    input: &'a Input,
    dialect: Option<Dialect>,
    /// Each member, with its result if it changes.
    members: Vec<(Member<'a>, Option<Edited<'a>>)>,
}

pub(super) struct Job<'a> {
    pub options: &'a EditOptions,
    pub report: EditReport,
    pub reports_sizes: bool,
    sources: Vec<Source<'a>>,
    /// The positions of each selected member's input, and of the member in it.
    selected: Vec<(usize, usize)>,
    outputs: Outputs<'a>,
}

impl<'a> Job<'a> {
    pub fn new(inputs: &'a [Input], options: &'a EditOptions) -> Result<Self> {
        options.destination.as_ref().map_or(Ok(()), |destination| destination.check(inputs))?;
        let job = Self::open(inputs, options, |_| true)?;
        if !job.has_selected_member() {
            job.miss_named_members()?;
        }
        Ok(job)
    }

    /// For one of several files whose results the caller writes, or for none. An archive's members
    /// for other systems are passed over.
    pub fn of_part(input: Option<&'a Input>, options: &'a EditOptions) -> Result<Self> {
        let is_ours = |member: &Member<'_>| !matches!(Magic::of(member.data), Magic::Foreign(_));
        let job = Self::open(input.map_or(&[], std::slice::from_ref), options, is_ours)?;
        Ok(Self { reports_sizes: true, ..job })
    }

    fn open(
        inputs: &'a [Input],
        options: &'a EditOptions,
        may_select: fn(&Member<'_>) -> bool,
    ) -> Result<Self> {
        let (mut sources, mut selected) = (Vec::new(), Vec::new());
        for (file, input) in inputs.iter().enumerate() {
            let (dialect, members) = input.layout()?;
            for (index, member) in members.iter().enumerate() {
                if may_select(member) && options.selection.has_member(member) {
                    selected.push((file, index));
                }
            }
            sources.push(Source {
                input,
                dialect,
                members: members.into_iter().map(|member| (member, None)).collect(),
            });
        }
        Ok(Self {
            options,
            report: EditReport::default(),
            reports_sizes: false,
            sources,
            selected,
            outputs: Outputs::default(),
        })
    }

    pub fn has_selected_member(&self) -> bool {
        !self.selected.is_empty()
    }

    /// No input has a selected member, which is an error if the selection names some.
    pub fn miss_named_members(&self) -> Result<()> {
        if self.options.selection.names_members() {
            self.missing("a member that --member matches")?;
        }
        Ok(())
    }

    /// The edit names `what`, which no input has.
    pub fn missing(&self, what: impl Display) -> Result<()> {
        if !self.options.allow_missing {
            bail!("no input has {what}; --allow-missing accepts that");
        }
        Ok(())
    }

    pub fn warn(&mut self, warning: impl Display) {
        self.report.warnings.push(warning.to_string());
    }

    /// Looks at each selected member. Only what `look` returns is kept, so memory stays small.
    pub fn survey<F: Send>(
        &self,
        look: impl Fn(&Object<'a>) -> Result<F> + Sync,
    ) -> Result<Vec<F>> {
        let positions: Vec<usize> = (0..self.selected.len()).collect();
        let members: Vec<_> = self
            .selected
            .iter()
            .map(|&(file, index)| (file, self.sources[file].members[index].0))
            .collect();
        parallel::try_map(&positions, |&position| {
            let (file, member) = members[position];
            let host = match Magic::of(member.data) {
                Magic::Elf => Host::Elf(Elf::parse(member.data).within(|| member)?),
                _ => Inventory::of(&member)?.host,
            };
            look(&Object { position, file, member, host })
        })
    }

    /// Applies, in memory, the plan that `planner` makes for each selected member, and returns what
    /// else it found. An edit calls this once.
    pub fn apply<F: Send>(
        &mut self,
        planner: impl Fn(&Object<'a>) -> Result<(Plan<'a>, F)> + Sync,
    ) -> Result<Vec<F>> {
        let is_dry_run = self.options.destination.is_none();
        let progress = Progress::of_items("editing", self.selected.len(), "objects");
        let outcomes = self.survey(|object| {
            let (mut plan, found) = planner(object)?;
            progress.advance(1);
            if let [Step::ReplaceMember(data)] = &mut plan.steps[..] {
                return Ok((
                    Some(Edited { data: std::mem::take(data), symbols: Vec::new() }),
                    Vec::new(),
                    found,
                ));
            }
            let Some(elf) = object.elf().filter(|_| !plan.steps.is_empty()) else {
                return Ok((None, Vec::new(), found));
            };
            let lines =
                if is_dry_run { plan.describe(elf).within(|| object.member)? } else { Vec::new() };
            Ok((Some(plan.apply(elf).within(|| object.member)?), lines, found))
        })?;
        let mut all_found = Vec::with_capacity(outcomes.len());
        for (&(file, index), (edited, lines, found)) in self.selected.iter().zip(outcomes) {
            let (member, result) = &mut self.sources[file].members[index];
            self.report.changed += usize::from(edited.is_some());
            self.report.plan.extend(lines.iter().map(|line| format!("{member}: {line}")));
            *result = edited;
            all_found.push(found);
        }
        Ok(all_found)
    }

    /// Writes one more file, in the same commit as the results.
    pub fn also_write(&mut self, path: &Path, contents: Rope<'a>, description: String) {
        self.report.plan.extend(self.options.destination.is_none().then_some(description));
        self.outputs.add_new(path, contents);
    }

    /// Leaves only the files of [`Self::also_write`].
    pub fn write_no_results(&mut self) {
        self.sources.clear();
    }

    pub fn finish(mut self) -> Result<EditReport> {
        let destination = self.options.destination.as_ref();
        if destination.is_some() || self.reports_sizes {
            for source in std::mem::take(&mut self.sources) {
                self.assemble(source, destination.unwrap_or(&Destination::InPlace))?;
            }
        }
        destination
            .map_or(Ok(()), |destination| self.outputs.write(destination, &mut self.report))?;
        Ok(self.report)
    }

    /// Ends a job from [`Self::of_part`]. There are no contents if the file stays as it is.
    pub fn into_result(mut self) -> Result<(EditReport, Option<Rope<'a>>)> {
        for source in std::mem::take(&mut self.sources) {
            self.assemble(source, &Destination::InPlace)?;
        }
        Ok((self.report, self.outputs.pop()))
    }

    fn assemble(
        &mut self,
        Source { input, dialect, mut members }: Source<'a>,
        to: &Destination,
    ) -> Result<()> {
        let path = input.path();
        let is_changed = members.iter().any(|(_, edited)| edited.is_some());
        let is_thin = dialect == Some(Dialect::Thin);
        let outside =
            members.iter().filter(|_| is_thin).map(|(member, _)| member.data.len() as u64);
        let before = input.data().len() as u64 + outside.sum::<u64>();
        let mut sizes = Resized { path: path.to_owned(), before, after: 0, is_in_wheel: false };
        if !is_changed && to.is_in_place() {
            self.report
                .sizes
                .extend(self.reports_sizes.then_some(Resized { after: before, ..sizes }));
            // Its date stays too, so that nothing is rebuilt.
            return Ok(());
        }
        let contents = match dialect {
            Some(Dialect::Thin) if *to == Destination::ThroughThinArchives => {
                for (member, edited) in &members {
                    sizes.after += edited
                        .as_ref()
                        .map_or(member.data.len() as u64, |edited| edited.data.len());
                    if let Some(edited) = edited {
                        self.outputs.add_result(member.source, to, edited.data.clone())?;
                    }
                }
                write_archive(Dialect::Thin, members, Member::own_name)?
            }
            Some(Dialect::Thin) => {
                let note = "is a thin archive: the result is an ordinary one, and its members' files stay as they are";
                self.report.notes.push(format!("{} {note}", show_path(path)));
                write_archive(Dialect::Gnu, members, Member::base_name)?
            }
            Some(dialect) if is_changed => write_archive(dialect, members, Member::own_name)?,
            _ => members
                .pop()
                .and_then(|(_, edited)| edited)
                .map_or(Rope::of(input.data()), |edited| edited.data),
        };
        sizes.after += contents.len();
        self.report.sizes.extend(self.reports_sizes.then_some(sizes));
        self.outputs.add_result(path, to, contents)
    }
}

fn write_archive<'a>(
    dialect: Dialect,
    members: Vec<(Member<'a>, Option<Edited<'a>>)>,
    name: fn(&Member<'a>) -> &'a [u8],
) -> Result<Rope<'a>> {
    let unchanged = parallel::try_map(&members, |(member, edited)| {
        edited.is_none().then(|| Edited::unchanged(member.data).within(|| member)).transpose()
    })?;
    let members = members.into_iter().zip(unchanged).filter_map(|((member, edited), unchanged)| {
        Some(archive_member(name(&member), member.stamp, edited.or(unchanged)?))
    });
    archive::write(dialect, members.collect())
}
