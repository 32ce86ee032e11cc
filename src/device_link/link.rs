//! Runs any number of device links in one graph of jobs so that they share the cores.
//!
//! A link whose pieces cannot be sliced or combined is done in one go instead, and lld then gives
//! its own result or error.

use super::amdgpu::LinkRequest;
use super::executor::Executor;
use super::job_graph::{Family, JobGraph, JobId, JobOutput, JobOutputs, JobPlacement, JobSpec};
use super::piece_jobs::{COMPILE_PHASE, PieceJobs, SplitLink};
use super::pieces::PiecePlan;
use super::recipe::{Recipe, Refusal};
use super::{Event, dispatch};
use crate::error::error;
use crate::text::quote;
use crate::toolchain::Command;
use crate::{Error, Result};

/// A link in one go.
pub(crate) struct WholeLink<'a> {
    pub recipe: Recipe<'a>,
    pub kernels: usize,
    /// An estimate of the link's size.
    pub instructions: u64,
    /// The link is likely to fail, so it starts before the others.
    pub is_suspect: bool,
    /// Gives a better account of a failure than the linker's own, where it can.
    pub explain: Box<dyn Fn(Error) -> Error + Send + Sync + 'a>,
}

/// The device link for one image.
pub(crate) struct ImageLink<'a> {
    whole: WholeLink<'a>,
    /// The link in pieces, if one is planned. An error says why the link is done in one go although
    /// its plan has pieces.
    split: Option<Result<SplitLink<'a>>>,
}

/// What happens to a link whose pieces fail.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fallback {
    OneGo,
    /// The caller has a fallback of its own, and gets the failure at once.
    None,
}

pub(crate) struct LinkFailure {
    pub error: Error,
    /// The linker's exit status and messages, if a link in one go would certainly give the same.
    pub verdict: Option<Refusal>,
}

#[derive(Default)]
pub(crate) struct DeviceLinkOutput {
    pub data: Vec<u8>,
    /// The time of all tool runs together.
    pub seconds: f64,
    /// The time of the longest chain of jobs that wait for each other.
    pub longest_chain: f64,
    /// The outcome of each piece. A link in one go counts as one piece, and so does the optimising
    /// of a piece that is cut by function.
    pub pieces: Vec<PieceOutcome>,
}

pub(crate) struct PieceOutcome {
    /// The index in the plan of this piece, or of the piece that this function piece was cut from.
    pub planned: usize,
    pub kernels: usize,
    /// The time of the piece's compilation.
    pub seconds: f64,
    pub cached: bool,
}

enum LinkJobs<'l, 'a> {
    Whole(JobId),
    Pieces(&'l SplitLink<'a>, PieceJobs),
}

impl<'a> ImageLink<'a> {
    pub fn in_one_go(whole: WholeLink<'a>) -> Self {
        Self { whole, split: None }
    }

    /// Returns a link that follows `plan`, which must be a plan for the modules of `request`.
    pub fn as_planned(
        whole: WholeLink<'a>,
        request: LinkRequest<'a>,
        plan: &'a PiecePlan<'a>,
    ) -> Self {
        if !plan.is_sliced() {
            return Self::in_one_go(whole);
        }
        let split = match request.unknown_option() {
            Some(option) => {
                Err(error!("fatsaw does not know what the option {} does", quote(option)))
            }
            None => Ok(SplitLink::new(request, plan)),
        };
        Self { whole, split: Some(split) }
    }

    /// Returns the commands that would make the image, for a dry run.
    pub fn commands(&self, executor: &Executor<'_>) -> Vec<Command> {
        match &self.split {
            Some(Ok(split)) => split.commands(executor),
            _ => executor.commands(JobPlacement::Launched, &self.whole.recipe),
        }
    }
}

/// Makes the image of each link.
pub(crate) fn link_all(
    executor: &Executor<'_>,
    links: &[ImageLink<'_>],
    fallback: Fallback,
) -> std::result::Result<Vec<DeviceLinkOutput>, LinkFailure> {
    let mut first_cause =
        links.iter().find_map(|link| link.split.as_ref()?.as_ref().err().cloned());
    if let (Some(cause), Fallback::None) = (&first_cause, fallback) {
        return Err(cause.clone().into());
    }

    let attempts = links.iter().map(|link| (&link.whole, link.split.iter().flatten().next()));
    let mut images = attempt(executor, &Vec::from_iter(attempts), fallback)?;

    let failed = links.iter().zip(&images).filter(|(_, image)| image.is_err());
    let retries = Vec::from_iter(failed.map(|(link, _)| (&link.whole, None)));
    if !retries.is_empty() {
        let retried = attempt(executor, &retries, fallback)?;
        for (image, new) in images.iter_mut().filter(|image| image.is_err()).zip(retried) {
            first_cause = first_cause.or(std::mem::replace(image, new).err());
        }
    }

    // The note comes after the retries: if a link in one go fails too, that is the real error.
    if let Some(cause) = first_cause {
        let note = format!("linked in one go and not in pieces, which is slower, since {cause}");
        (executor.notify)(Event::Note(&note));
    }
    Ok(images.into_iter().collect::<Result<_>>()?)
}

/// Returns for each link its image, or why its pieces have failed.
fn attempt(
    executor: &Executor<'_>,
    links: &[(&WholeLink<'_>, Option<&SplitLink<'_>>)],
    fallback: Fallback,
) -> std::result::Result<Vec<Result<DeviceLinkOutput>>, LinkFailure> {
    let mut graph = JobGraph::default();
    let mut all_jobs = Vec::new();
    for (position, &(whole, split)) in links.iter().enumerate() {
        let family = Family(position);
        all_jobs.push(match split {
            Some(split) => LinkJobs::Pieces(split, split.add_jobs(&mut graph, family, fallback)),
            None => LinkJobs::Whole(graph.add(whole.spec(family), &whole.recipe)),
        });
    }

    let (mut outputs, failed_job) = dispatch::run(executor, &graph);
    if let Some(job) = failed_job {
        let Family(position) = graph.spec(job).family;
        return Err(links[position].0.failure(&all_jobs[position], job, &outputs));
    }

    let first_chain = graph.longest_chain(&outputs);
    let images = links.iter().zip(&all_jobs).map(|((whole, _), jobs)| {
        let image = match jobs {
            LinkJobs::Whole(job) => whole.image(*job, &mut outputs),
            LinkJobs::Pieces(split, jobs) => jobs.image(split, executor, &mut outputs),
        }?;
        Ok(DeviceLinkOutput { longest_chain: first_chain + image.longest_chain, ..image })
    });
    Ok(images.collect())
}

impl WholeLink<'_> {
    fn spec(&self, family: Family) -> JobSpec {
        JobSpec {
            instructions: self.instructions,
            is_suspect: self.is_suspect,
            family,
            ..JobSpec::new(COMPILE_PHASE, JobPlacement::Launched)
        }
    }

    fn image(&self, job: JobId, outputs: &mut JobOutputs<'_>) -> Result<DeviceLinkOutput> {
        let piece = PieceOutcome::of(0, self.kernels, outputs.get(job)?);
        Ok(DeviceLinkOutput {
            data: outputs.take_data(job),
            seconds: piece.seconds,
            longest_chain: 0.0,
            pieces: vec![piece],
        })
    }

    fn failure(
        &self,
        jobs: &LinkJobs<'_, '_>,
        job: JobId,
        outputs: &JobOutputs<'_>,
    ) -> LinkFailure {
        let Some(failure) = outputs.failure(job) else { return error!("a job failed").into() };
        let stands_for_whole = match jobs {
            LinkJobs::Whole(_) => true,
            LinkJobs::Pieces(_, jobs) => jobs.is_trial_link(job),
        };
        if !stands_for_whole {
            return failure.error.clone().into();
        }
        // Only an undefined symbol is conclusive. Any other failure may be that of a launcher, or
        // come from a lack of memory.
        let verdict = failure.refusal.clone().filter(|it| it.messages.contains("error: undefined"));
        LinkFailure { error: (self.explain)(failure.error.clone()), verdict }
    }
}

impl From<Error> for LinkFailure {
    fn from(error: Error) -> Self {
        Self { error, verdict: None }
    }
}

impl PieceOutcome {
    pub(super) fn of(planned: usize, kernels: usize, output: &JobOutput) -> Self {
        Self { planned, kernels, seconds: output.seconds, cached: output.cached }
    }
}

impl DeviceLinkOutput {
    pub fn is_cached(&self) -> bool {
        self.pieces.iter().all(|piece| piece.cached)
    }
}
