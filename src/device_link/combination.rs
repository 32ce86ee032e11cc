//! Finishes a link in which some pieces are to be cut by function. The function pieces are known
//! only after those pieces are optimised, so they get a second graph of jobs.

use super::executor::Executor;
use super::functions::FunctionCut;
use super::job_graph::{JobGraph, JobOutputs, JobPlacement, JobSpec};
use super::link::{DeviceLinkOutput, PieceOutcome};
use super::objects::CompiledPiece;
use super::piece_jobs::{COMPILE_PHASE, SplitLink};
use super::{Event, dispatch, timed};
use crate::{Error, Result, parallel};

pub(super) const COMBINE_PHASE: &str = "combine pieces";

/// What the first graph of jobs has made of one piece.
pub(super) struct FirstResult<'a> {
    pub slice: &'a [u8],
    /// The object or, if the piece is to be cut by function, the optimised bitcode.
    pub output: &'a [u8],
}

/// Compiles the function pieces and links all objects into `image.data`. Adds the times and
/// outcomes of these jobs to `image`.
pub(super) fn finish(
    link: &SplitLink<'_>,
    executor: &Executor<'_>,
    results: &[FirstResult<'_>],
    image: &mut DeviceLinkOutput,
) -> Result<()> {
    let mut compiled = Vec::from_iter(
        results
            .iter()
            .zip(&link.contents)
            .map(|(result, contents)| vec![CompiledPiece::new(result.output, contents)]),
    );
    let mut graph = JobGraph::default();
    let mut whole = Vec::new();
    for (planned, objects) in compile_by_function(link, executor, results, image)? {
        match objects {
            Ok(objects) => compiled[planned] = objects,
            Err(cause) => {
                note_whole_piece(link, executor, &cause);
                let spec = JobSpec::optional(COMPILE_PHASE, JobPlacement::Launched);
                let spec = JobSpec { instructions: link.plan.pieces[planned].cost, ..spec };
                let slice = results[planned].slice;
                let contents = &link.contents[planned];
                let job = graph.add_after(&[], spec, move |_| {
                    Ok(Some(link.request.compile(slice, link.plan, contents)))
                });
                whole.push((planned, job));
            }
        }
    }

    let outputs = run(executor, &graph, image)?;
    for (planned, job) in whole {
        let output = outputs.get(job)?;
        link.refuse_added_calls(&output.data)?;
        image.pieces.push(PieceOutcome::of(planned, link.plan.pieces[planned].kernels, output));
        compiled[planned] = vec![CompiledPiece::new(&output.data, &link.contents[planned])];
    }

    let recipe = link.combination(&Vec::from_iter(compiled.into_iter().flatten()))?;
    let mut graph = JobGraph::default();
    let job = graph.add(JobSpec::optional(COMBINE_PHASE, JobPlacement::Local), &recipe);
    image.data = run(executor, &graph, image)?.take_data(job);
    Ok(())
}

/// The objects of a piece that was cut by function, or why it has to be compiled as a whole.
type CutOutcome = Result<Vec<CompiledPiece<'static>>>;

/// Compiles the pieces that are cut by function, and returns each outcome with the position of its
/// piece in the plan.
fn compile_by_function(
    link: &SplitLink<'_>,
    executor: &Executor<'_>,
    results: &[FirstResult<'_>],
    image: &mut DeviceLinkOutput,
) -> Result<Vec<(usize, CutOutcome)>> {
    let pieces = link.plan.pieces.iter().enumerate().filter(|it| link.is_cut_by_function(it.0));
    let pieces =
        Vec::from_iter(pieces.filter_map(|(planned, it)| Some((planned, it.by_function?))));
    let cuts = timed(executor.notify, "plan function pieces", || {
        parallel::map(&pieces, |&(planned, how)| {
            let optimised = results[planned].output;
            FunctionCut::new(optimised, &link.contents[planned], how)
        })
    });

    let mut graph = JobGraph::default();
    let mut jobs = Vec::new();
    for cut in &cuts {
        let added = cut.as_ref().map(|cut| cut.add_jobs(&mut graph, &link.request));
        jobs.push(added.unwrap_or(Ok(Vec::new()))?);
    }
    let outputs = run(executor, &graph, image)?;

    let mut outcomes = Vec::new();
    for (((planned, _), cut), jobs) in pieces.into_iter().zip(&cuts).zip(jobs) {
        let mut objects = Vec::new();
        let mut figures = Vec::new();
        for (kernels, job) in jobs {
            let output = outputs.get(job)?;
            objects.push(&output.data[..]);
            figures.push(PieceOutcome::of(planned, kernels, output));
        }
        let outcome =
            cut.as_ref().map_err(Clone::clone).and_then(|it| it.finish(&objects, planned));
        if outcome.is_ok() {
            image.pieces.extend(figures);
        }
        outcomes.push((planned, outcome));
    }
    Ok(outcomes)
}

fn run<'a>(
    executor: &Executor<'_>,
    graph: &JobGraph<'a>,
    image: &mut DeviceLinkOutput,
) -> Result<JobOutputs<'a>> {
    let (outputs, _) = dispatch::run(executor, graph);
    image.seconds += outputs.seconds()?;
    image.longest_chain += graph.longest_chain(&outputs);
    Ok(outputs)
}

fn note_whole_piece(link: &SplitLink<'_>, executor: &Executor<'_>, cause: &Error) {
    let subject = &link.request.subject;
    let note = format!("a large piece of {subject} is not cut by function, since {cause}");
    (executor.notify)(Event::Note(&note));
}
