//! The driver that all edits share. It opens the members, applies their plans, and commits all
//! outputs together.

use std::fmt::Display;
use std::path::Path;

use super::destination::{Destination, Outputs};
use super::edited::Edited;
use super::edited_input::EditedInput;
use super::options::EditOptions;
use super::plan::{EditPlan, Step};
use super::report::EditReport;
use crate::error::{Within, bail};
use crate::format::Magic;
use crate::format::bytes::Rope;
use crate::format::elf::Elf;
use crate::inventory::HostFile;
use crate::progress::Progress;
use crate::{Input, Inventory, Member, Result, parallel};

/// One member, opened for an edit. Its device code is not read unless the edit asks for it.
pub(super) struct EditedObject<'a> {
    /// The member's index in the results of [`EditJob::survey`] and [`EditJob::apply`].
    pub position: usize,
    /// The index of the input that the member comes from.
    pub file: usize,
    pub member: Member<'a>,
    pub host: HostFile<'a>,
}

impl<'a> EditedObject<'a> {
    pub fn elf(&self) -> Option<&Elf<'a>> {
        if let HostFile::Elf(elf) = &self.host { Some(elf) } else { None }
    }
}

/// Where a member is in [`EditJob::inputs`].
#[derive(Clone, Copy)]
struct MemberId {
    input: usize,
    member: usize,
}

/// The outcome of applying a plan to one member.
#[derive(Default)]
struct Applied<'a> {
    /// None if the member stays as it is.
    result: Option<Edited<'a>>,
    /// In a dry run, one line for each step.
    description: Vec<String>,
}

pub(super) struct EditJob<'a> {
    pub options: &'a EditOptions,
    pub report: EditReport,
    pub reports_sizes: bool,
    inputs: Vec<EditedInput<'a>>,
    selected: Vec<MemberId>,
    outputs: Outputs<'a>,
}

impl<'a> EditJob<'a> {
    pub fn new(inputs: &'a [Input], options: &'a EditOptions) -> Result<Self> {
        if let Some(destination) = &options.destination {
            destination.check(inputs)?;
        }
        let job = Self::open(inputs, options, |_| true)?;
        if !job.has_selected_member() {
            job.report_no_selected_member()?;
        }
        Ok(job)
    }

    /// Opens one file of a folder or wheel, whose result the caller writes. Archive members for
    /// other systems are skipped. A job without an input only collects a report.
    pub fn for_packaged_file(input: Option<&'a Input>, options: &'a EditOptions) -> Result<Self> {
        let job = Self::open(input.map_or(&[], std::slice::from_ref), options, is_native)?;
        Ok(Self { reports_sizes: true, ..job })
    }

    fn open(
        inputs: &'a [Input],
        options: &'a EditOptions,
        may_select: fn(&Member<'_>) -> bool,
    ) -> Result<Self> {
        let inputs: Vec<_> = inputs.iter().map(EditedInput::unchanged).collect::<Result<_>>()?;

        let mut selected = Vec::new();
        for (input_index, input) in inputs.iter().enumerate() {
            for (member_index, member) in input.members.iter().enumerate() {
                if may_select(&member.original) && options.selection.has_member(&member.original) {
                    selected.push(MemberId { input: input_index, member: member_index });
                }
            }
        }

        Ok(Self {
            options,
            report: EditReport::default(),
            reports_sizes: false,
            inputs,
            selected,
            outputs: Outputs::default(),
        })
    }

    pub fn has_selected_member(&self) -> bool {
        !self.selected.is_empty()
    }

    /// Reports that no input has a selected member. That is an error only with `--member`.
    pub fn report_no_selected_member(&self) -> Result<()> {
        if self.options.selection.names_members() {
            self.missing("a member that --member matches")?;
        }
        Ok(())
    }

    /// Reports that the edit names `what`, which no input has. That is an error by default.
    pub fn missing(&self, what: impl Display) -> Result<()> {
        if !self.options.allow_missing {
            bail!("no input has {what}; --allow-missing accepts that");
        }
        Ok(())
    }

    pub fn warn(&mut self, warning: impl Display) {
        self.report.warnings.push(warning.to_string());
    }

    /// Calls `look` on each selected member. Only what `look` returns is kept, so memory stays
    /// small.
    pub fn survey<F: Send>(
        &self,
        look: impl Fn(&EditedObject<'a>) -> Result<F> + Sync,
    ) -> Result<Vec<F>> {
        let mut members = Vec::with_capacity(self.selected.len());
        for (position, id) in self.selected.iter().enumerate() {
            members.push((position, id.input, self.inputs[id.input].members[id.member].original));
        }

        parallel::try_map(&members, |&(position, file, member)| {
            let host = match Magic::of(member.data) {
                Magic::Elf => HostFile::Elf(Elf::parse(member.data).within(|| member)?),
                _ => Inventory::of(&member)?.host,
            };
            look(&EditedObject { position, file, member, host })
        })
    }

    /// Applies, in memory, the plan that `planner` makes for each selected member, and returns the
    /// planner's other result for each member. An edit calls this once.
    pub fn apply<F: Send>(
        &mut self,
        planner: impl Fn(&EditedObject<'a>) -> Result<(EditPlan<'a>, F)> + Sync,
    ) -> Result<Vec<F>> {
        let is_dry_run = self.options.destination.is_none();
        let progress = Progress::of_items("editing", self.selected.len(), "objects");
        let outcomes = self.survey(|object| {
            let (plan, found) = planner(object)?;
            progress.advance(1);
            let applied = apply_plan(plan, object, is_dry_run).within(|| object.member)?;
            Ok((applied, found))
        })?;

        let mut all_found = Vec::with_capacity(outcomes.len());
        for (id, (applied, found)) in self.selected.iter().zip(outcomes) {
            let member = &mut self.inputs[id.input].members[id.member];
            if applied.result.is_some() {
                self.report.changed += 1;
            }
            for line in applied.description {
                self.report.plan.push(format!("{}: {line}", member.original));
            }
            member.result = applied.result;
            all_found.push(found);
        }
        Ok(all_found)
    }

    /// Writes one more file, in the same commit as the results.
    pub fn also_write(&mut self, path: &Path, contents: Rope<'a>, description: String) {
        if self.options.destination.is_none() {
            self.report.plan.push(description);
        }
        self.outputs.add_new(path, contents);
    }

    /// Discards the edited inputs, so that only the files of [`Self::also_write`] are written.
    pub fn write_no_results(&mut self) {
        self.inputs.clear();
    }

    pub fn finish(mut self) -> Result<EditReport> {
        if let Some(destination) = &self.options.destination {
            self.assemble(destination)?;
            self.outputs.write(destination, &mut self.report.warnings)?;
        } else if self.reports_sizes {
            // A dry run needs the results only to measure them.
            self.assemble(&Destination::InPlace)?;
        }
        Ok(self.report)
    }

    /// Ends a job from [`Self::for_packaged_file`]. Returns the report, and the new contents if the
    /// file changes.
    pub fn into_result(mut self) -> Result<(EditReport, Option<Rope<'a>>)> {
        self.assemble(&Destination::InPlace)?;
        Ok((self.report, self.outputs.pop()))
    }

    fn assemble(&mut self, destination: &Destination) -> Result<()> {
        for input in std::mem::take(&mut self.inputs) {
            let sizes = input.assemble(destination, &mut self.outputs, &mut self.report.notes)?;
            if self.reports_sizes {
                self.report.sizes.push(sizes);
            }
        }
        Ok(())
    }
}

/// Whether `member` is not in the format of another system, such as COFF or Mach-O.
fn is_native(member: &Member<'_>) -> bool {
    !matches!(Magic::of(member.data), Magic::Foreign(_))
}

fn apply_plan<'a>(
    mut plan: EditPlan<'a>,
    object: &EditedObject<'a>,
    is_dry_run: bool,
) -> Result<Applied<'a>> {
    if let [Step::ReplaceMember(data)] = &mut plan.steps[..] {
        let result = Edited::without_symbols(std::mem::take(data));
        return Ok(Applied { result: Some(result), description: Vec::new() });
    }
    let Some(elf) = object.elf() else { return Ok(Applied::default()) };
    if plan.steps.is_empty() {
        return Ok(Applied::default());
    }

    let description = if is_dry_run { plan.describe(elf)? } else { Vec::new() };
    Ok(Applied { result: Some(plan.apply(elf)?), description })
}
