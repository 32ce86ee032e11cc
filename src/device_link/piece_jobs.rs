//! The jobs of one link in pieces: each piece is sliced, compiled and checked, and then all are
//! combined. A piece that is to be cut by function is only optimised, and the link then goes on in
//! [`super::combination`].

use std::collections::HashSet;
use std::sync::Arc;

use super::amdgpu::LinkRequest;
use super::combination::{self, COMBINE_PHASE, FirstResult};
use super::executor::Executor;
use super::job_graph::{Family, JobGraph, JobId, JobOutputs, JobPlacement, JobSpec};
use super::link::{DeviceLinkOutput, Fallback, PieceOutcome};
use super::objects::{self, CompiledPiece};
use super::pieces::{PieceContents, PiecePlan};
use super::recipe::Recipe;
use super::trimming::Trimmers;
use crate::Result;
use crate::error::bail;
use crate::format::bytes::Rope;
use crate::text::demangle;
use crate::toolchain::Command;

pub(super) const COMPILE_PHASE: &str = "compile pieces";

pub(super) struct SplitLink<'a> {
    pub request: LinkRequest<'a>,
    pub plan: &'a PiecePlan<'a>,
    pub contents: Vec<Arc<PieceContents<'a>>>,
    trimmers: Trimmers<'a>,
}

pub(super) struct PieceJobs {
    /// For each piece, the job that slices it and the job that compiles or optimises it.
    pieces: Vec<(JobId, JobId)>,
    trial_links: Vec<JobId>,
    /// The job of the final link. `None` if a piece is cut by function, since that job is then
    /// added to a later graph.
    combination: Option<JobId>,
    all: Vec<JobId>,
}

impl<'a> SplitLink<'a> {
    pub fn new(request: LinkRequest<'a>, plan: &'a PiecePlan<'a>) -> Self {
        let trimmers = Trimmers::new(&request.modules);
        Self {
            contents: plan.contents().into_iter().map(Arc::new).collect(),
            request,
            plan,
            trimmers,
        }
    }

    pub fn add_jobs<'g>(
        &'g self,
        graph: &mut JobGraph<'g>,
        family: Family,
        fallback: Fallback,
    ) -> PieceJobs {
        let fatal = |phase, placement| JobSpec { family, ..JobSpec::new(phase, placement) };
        // An lld that cannot slice or combine may still link in one go.
        let local = |phase| JobSpec {
            is_fatal: fallback == Fallback::None,
            ..fatal(phase, JobPlacement::Local)
        };

        let has_constructors = self.plan.has_constructors();
        let mut pieces = Vec::new();
        let mut trial_links = Vec::new();
        let mut all = Vec::new();
        for (index, (piece, contents)) in self.plan.pieces.iter().zip(&self.contents).enumerate() {
            let instructions = piece.cost;
            let is_suspect = !contents.undefined.is_empty();

            let slice = graph.add_after(&[], local("slice pieces"), move |_| {
                Ok(Some(self.request.slice(&self.trimmers, contents)))
            });
            if self.is_cut_by_function(index) {
                let spec = JobSpec {
                    instructions,
                    ..fatal("optimise large pieces", JobPlacement::Launched)
                };
                let optimised = graph.add_after(&[slice], spec, move |outputs| {
                    Ok(Some(self.request.optimise(&outputs.get(slice)?.data)))
                });
                let guard = graph.add_after(&[optimised], local("check pieces"), move |outputs| {
                    self.refuse_unsound_lds(&outputs.get(optimised)?.data).map(|()| None)
                });
                pieces.push((slice, optimised));
                all.extend([slice, optimised, guard]);
                continue;
            }

            let spec = JobSpec { instructions, ..fatal(COMPILE_PHASE, JobPlacement::Launched) };
            let object = graph.add_after(&[slice], spec, move |outputs| {
                Ok(Some(self.request.compile(&outputs.get(slice)?.data, self.plan, contents)))
            });
            let guard = graph.add_after(&[object], local("check pieces"), move |outputs| {
                let object = &outputs.get(object)?.data;
                self.refuse_unsound_lds(object)?;
                self.refuse_added_calls(object).map(|()| None)
            });
            pieces.push((slice, object));
            all.extend([slice, object, guard]);

            // A single link may evaluate a constructor at compile time and so remove a reference
            // that a piece keeps. A trial link proves nothing then.
            if is_suspect && !has_constructors {
                let spec = fatal("link suspect pieces alone", JobPlacement::Local);
                let spec = JobSpec { instructions, is_suspect, ..spec };
                trial_links.push(graph.add_after(&[guard], spec, move |outputs| {
                    self.trial_link(index, &outputs.get(object)?.data)
                }));
            }
        }

        all.extend(&trial_links);
        let mut combination = None;
        if !(0..pieces.len()).any(|index| self.is_cut_by_function(index)) {
            let object_jobs = Vec::from_iter(pieces.iter().map(|&(_, job)| job));
            combination = Some(graph.add_after(&all, local(COMBINE_PHASE), move |outputs| {
                let compiled = object_jobs.iter().zip(&self.contents).map(|(&job, contents)| {
                    Ok(CompiledPiece::new(&outputs.get(job)?.data, contents))
                });
                self.combination(&compiled.collect::<Result<Vec<_>>>()?).map(Some)
            }));
        }
        all.extend(combination);
        PieceJobs { pieces, trial_links, combination, all }
    }

    /// Whether `piece` is cut by function. A piece with an undefined symbol stays whole, so that
    /// its trial link can end the run early.
    pub fn is_cut_by_function(&self, piece: usize) -> bool {
        self.plan.pieces[piece].by_function.is_some() && self.contents[piece].undefined.is_empty()
    }

    pub fn combination(&self, pieces: &[CompiledPiece<'_>]) -> Result<Recipe<'static>> {
        let objects = objects::prepare(pieces, self.plan.kernel_names())?;
        Ok(self.request.combine(objects, &self.exports(), pieces.len() > self.contents.len()))
    }

    /// Fails if `object` has an undefined reference to a function of the program. A piece has a
    /// copy of every function that its bitcode calls, so LLVM must have added that call, and no
    /// kernel has reserved the callee's registers. Sanitizers add such calls, and so does the
    /// lowering of intrinsics.
    pub fn refuse_added_calls(&self, object: &[u8]) -> Result<()> {
        let needed = objects::undefined_symbols(object)?;
        if let Some(name) = needed.iter().find(|name| self.plan.defines_function(name)) {
            bail!(
                "LLVM added a call to {} in a piece of {} that lacks this function",
                demangle(name),
                self.request.subject
            );
        }
        Ok(())
    }

    /// Fails if LLVM 19 may have miscompiled dynamic LDS in `output`. A function finds dynamic LDS
    /// through a table that is indexed by the kernel's id. LLVM 19 passes that id only if static
    /// LDS needs it too, which may hold in a single link and not in a piece. `output` is an object
    /// or optimised bitcode, and both name the table.
    fn refuse_unsound_lds(&self, output: &[u8]) -> Result<()> {
        const DYNAMIC_LDS_TABLE: &[u8] = b"llvm.amdgcn.dynlds.offset.table";
        if self.request.lld.major_version == 19
            && memchr::memmem::find(output, DYNAMIC_LDS_TABLE).is_some()
        {
            bail!(
                "a function of {} uses dynamic LDS and is not inlined, which LLVM 19 can miscompile",
                self.request.subject
            );
        }
        Ok(())
    }

    /// Returns a link of `piece` alone if its `object` still needs a symbol that no module defines.
    /// The whole link is then likely to fail, and the trial spares the user the wait for all other
    /// pieces. In the trial the piece has all the variables that it uses, so it optimises at least
    /// as well as a single link.
    fn trial_link(&self, piece: usize, object: &[u8]) -> Result<Option<Recipe<'_>>> {
        let suspects: HashSet<&[u8]> = self.contents[piece].undefined.iter().copied().collect();
        if !objects::undefined_symbols(object)?.iter().any(|name| suspects.contains(&name[..])) {
            return Ok(None);
        }
        let contents = self.plan.contents_alone(&self.plan.pieces[piece]);
        Ok(Some(self.request.whole_of(&self.trimmers, &Arc::new(contents))))
    }

    /// Returns the real names of what the pieces export.
    fn exports(&self) -> Vec<Vec<u8>> {
        let exports = self.contents.iter().flat_map(|contents| contents.exported_symbols());
        exports.map(|name| self.plan.kernel_names().real(name).into_owned()).collect()
    }

    pub fn commands(&self, executor: &Executor<'_>) -> Vec<Command> {
        let Self { request, contents, trimmers, .. } = self;
        let mut commands = Vec::new();
        for (index, piece) in contents.iter().enumerate() {
            commands
                .extend(executor.commands(JobPlacement::Local, &request.slice(trimmers, piece)));
            let next = match self.is_cut_by_function(index) {
                true => request.optimise(&[]),
                false => request.compile(&[], self.plan, piece),
            };
            commands.extend(executor.commands(JobPlacement::Launched, &next));
        }
        let combination =
            request.combine(vec![Rope::default(); contents.len()], &self.exports(), false);
        commands.extend(executor.commands(JobPlacement::Local, &combination));
        commands
    }
}

impl PieceJobs {
    pub fn is_trial_link(&self, job: JobId) -> bool {
        self.trial_links.contains(&job)
    }

    /// Returns the image, or the error of the first job that has failed.
    pub fn image(
        &self,
        link: &SplitLink<'_>,
        executor: &Executor<'_>,
        outputs: &mut JobOutputs<'_>,
    ) -> Result<DeviceLinkOutput> {
        if let Some(failure) = self.all.iter().find_map(|&job| outputs.failure(job)) {
            return Err(failure.error.clone());
        }
        let seconds = self.all.iter().flat_map(|&job| outputs.get(job)).map(|it| it.seconds).sum();
        let mut image = DeviceLinkOutput { seconds, ..DeviceLinkOutput::default() };
        let mut results = Vec::new();
        for (planned, &(slice, job)) in self.pieces.iter().enumerate() {
            let output = outputs.get(job)?;
            let kernels = if link.is_cut_by_function(planned) {
                0
            } else {
                link.plan.pieces[planned].kernels
            };
            image.pieces.push(PieceOutcome::of(planned, kernels, output));
            results.push(FirstResult { slice: &outputs.get(slice)?.data, output: &output.data });
        }
        match self.combination {
            Some(job) => image.data = outputs.take_data(job),
            None => combination::finish(link, executor, &results, &mut image)?,
        }
        Ok(image)
    }
}
