//! Takes any number of device links through the stages of a link in pieces.
//!
//! All links go through each stage together, so that they share the cores. A link that cannot be
//! sliced or combined is done in one go instead, and lld then gives its own result or error.

use std::collections::HashSet;
use std::sync::OnceLock;

use super::amdgpu::Request;
use super::executor::{Batch, Done, Executor, Job};
use super::pieces::{Contents, Plan};
use super::recipe::Recipe;
use super::{Event, objects, timed};
use crate::error::{Within, error};
use crate::format::bitcode::Trimmer;
use crate::format::bytes::Rope;

use crate::format::elf::Elf;
use crate::text::quote;
use crate::toolchain::Command;
use crate::{Error, Result, parallel};

/// The making of one image.
pub(crate) struct Link<'a> {
    /// The link in one go.
    whole: Job<'a>,
    kernels: usize,
    split: Option<Split<'a>>,
    /// Why the link is done in one go although it has several pieces.
    failure: OnceLock<Error>,
    has_fallback: bool,
}

/// A link in more than one piece.
struct Split<'a> {
    request: Request<'a>,
    plan: &'a Plan<'a>,
    contents: Vec<Contents<'a>>,
    trimmers: Vec<Trimmer<'a>>,
}

pub(crate) struct Image {
    pub data: Vec<u8>,
    /// The time of all tool runs together.
    pub seconds: f64,
    /// An image that was linked in one go has one.
    pub pieces: Vec<PieceOutcome>,
}

pub(crate) struct PieceOutcome {
    pub kernels: usize,
    /// The time of its compilation.
    pub seconds: f64,
    pub cached: bool,
}

/// What the stages have made of one link so far.
#[derive(Default)]
struct Products {
    slices: Vec<Done>,
    objects: Vec<Done>,
    combined: Option<Done>,
    whole: Option<Done>,
}

impl<'a> Link<'a> {
    pub fn in_one_go(whole: Job<'a>, kernels: usize) -> Self {
        Self { whole, kernels, split: None, failure: OnceLock::new(), has_fallback: true }
    }

    /// Has the link done as `plan` says, which must be a plan for the modules of `request`.
    pub fn in_pieces(self, request: Request<'a>, plan: &'a Plan<'a>) -> Result<Self> {
        if plan.pieces.len() < 2 {
            return Ok(self);
        }
        if let Some(option) = request.unknown_option() {
            let option = quote(option);
            self.give_up_pieces(error!("fatsaw does not know what the option {option} does"))?;
            return Ok(self);
        }
        let (contents, trimmers) = (plan.contents(), request.trimmers()?);
        Ok(Self { split: Some(Split { request, plan, contents, trimmers }), ..self })
    }

    /// Makes a failure of the pieces an error, for a caller that has a fallback of its own.
    pub fn without_fallback(self) -> Self {
        Self { has_fallback: false, ..self }
    }

    fn give_up_pieces(&self, cause: Error) -> Result<()> {
        if !self.has_fallback {
            return Err(cause);
        }
        self.failure.get_or_init(|| cause);
        Ok(())
    }

    /// Its pieces, unless it has none or they have failed.
    fn working_split(&self) -> Option<&Split<'a>> {
        if self.failure.get().is_some() { None } else { self.split.as_ref() }
    }
}

/// Makes the image of each link.
pub(crate) fn link_all(executor: &Executor<'_>, links: &[Link<'_>]) -> Result<Vec<Image>> {
    let mut products: Vec<Products> = links.iter().map(|_| Products::default()).collect();
    timed(executor.notify, "slice pieces", || slice(executor, links, &mut products))?;
    timed(executor.notify, "compile pieces", || compile(executor, links, &mut products))?;
    timed(executor.notify, "combine pieces", || combine(executor, links, &mut products))?;
    link_the_rest_in_one_go(executor, links, &mut products)?;

    // This comes last, since a failure of the single link would have been the real cause.
    if let Some(cause) = links.iter().find_map(|link| link.failure.get()) {
        let note = format!("linked in one go and not in pieces, which is slower, since {cause}");
        (executor.notify)(Event::Note(&note));
    }
    Ok(links.iter().zip(products).map(|(link, products)| products.into_image(link)).collect())
}

fn slice(executor: &Executor<'_>, links: &[Link<'_>], products: &mut [Products]) -> Result<()> {
    let mut pieces = Vec::new();
    for (index, link) in links.iter().enumerate() {
        if let Some(split) = &link.split {
            pieces.extend(split.contents.iter().map(|contents| (index, split, contents)));
        }
    }
    let jobs = parallel::map(&pieces, |(_, split, contents)| {
        Job::from(split.request.slice(&split.trimmers, contents))
    });

    let results = executor.run_each(Batch::Local, &Vec::from_iter(&jobs))?;
    for ((index, ..), result) in pieces.into_iter().zip(results) {
        match result {
            Ok(slice) => products[index].slices.push(slice),
            Err(error) => links[index].give_up_pieces(error)?,
        }
    }
    Ok(())
}

/// Compiles all slices, and beside them does the links that have no pieces.
fn compile(executor: &Executor<'_>, links: &[Link<'_>], products: &mut [Products]) -> Result<()> {
    let mut piece_jobs = Vec::new();
    for (link, products) in links.iter().zip(&*products) {
        let Some(split) = link.working_split() else { continue };
        for (piece, slice) in products.slices.iter().enumerate() {
            piece_jobs.push(split.compile_job(executor, &link.whole, piece, &slice.data));
        }
    }
    let whole_links = links.iter().filter(|link| link.working_split().is_none());
    let jobs = Vec::from_iter(piece_jobs.iter().chain(whole_links.map(|link| &link.whole)));
    let mut objects = executor.run(Batch::DeviceLinks, &jobs)?;

    let mut images = objects.split_off(piece_jobs.len()).into_iter();
    let mut objects = objects.into_iter();
    drop(piece_jobs);
    for (link, products) in links.iter().zip(products) {
        match link.working_split() {
            Some(split) => products.objects.extend(objects.by_ref().take(split.contents.len())),
            None => products.whole = images.next(),
        }
    }
    Ok(())
}

fn combine(executor: &Executor<'_>, links: &[Link<'_>], products: &mut [Products]) -> Result<()> {
    let (mut positions, mut jobs) = (Vec::new(), Vec::new());
    for (index, link) in links.iter().enumerate() {
        let Some(split) = link.working_split() else { continue };
        let objects = Vec::from_iter(products[index].objects.iter().map(|done| &done.data[..]));
        match objects::prepare(&objects, &split.contents) {
            Ok(objects) => {
                positions.push(index);
                jobs.push(Job::from(split.request.combine(objects, &split.contents)));
            }
            Err(error) => links[index].give_up_pieces(error)?,
        }
    }

    let results = executor.run_each(Batch::Local, &Vec::from_iter(&jobs))?;
    drop(jobs);
    for (index, result) in positions.into_iter().zip(results) {
        match result {
            Ok(image) => products[index].combined = Some(image),
            Err(error) => links[index].give_up_pieces(error)?,
        }
    }
    Ok(())
}

fn link_the_rest_in_one_go(
    executor: &Executor<'_>,
    links: &[Link<'_>],
    products: &mut [Products],
) -> Result<()> {
    let (jobs, waiting): (Vec<_>, Vec<_>) = links
        .iter()
        .zip(products)
        .filter(|(_, products)| products.combined.is_none() && products.whole.is_none())
        .map(|(link, products)| (&link.whole, products))
        .unzip();
    if jobs.is_empty() {
        return Ok(());
    }
    let images =
        timed(executor.notify, "link in one go", || executor.run(Batch::DeviceLinks, &jobs))?;
    for (products, image) in waiting.into_iter().zip(images) {
        products.whole = Some(image);
    }
    Ok(())
}

impl Split<'_> {
    fn compile_job<'j>(
        &'j self,
        executor: &'j Executor<'_>,
        whole: &'j Job<'_>,
        piece: usize,
        slice: &'j [u8],
    ) -> Job<'j> {
        Job {
            instructions: self.plan.pieces[piece].cost,
            is_suspect: !self.contents[piece].undefined.is_empty(),
            accept: Box::new(move |object| self.check_object(executor, whole, piece, object)),
            ..self.request.compile(slice).into()
        }
    }

    /// If a compiled piece still needs a symbol that no module defines, the link is likely to fail.
    /// To spare the user the wait for all other pieces, lld gets to link this one by itself now.
    /// It then has all the variables that it uses, so it can optimise at least as well as one link.
    fn check_object(
        &self,
        executor: &Executor<'_>,
        whole: &Job<'_>,
        piece: usize,
        object: &[u8],
    ) -> Result<()> {
        let symbols = Elf::parse(object)
            .and_then(|elf| elf.symbols())
            .within(|| format!("a piece of {}", self.request.subject))?;
        let suspects: HashSet<&[u8]> = self.contents[piece].undefined.iter().copied().collect();
        if symbols.iter().any(|symbol| !symbol.is_defined() && suspects.contains(&*symbol.name)) {
            let contents = self.plan.contents_alone(&self.plan.pieces[piece]);
            let recipe = self.request.whole_of(&self.trimmers, &contents);
            executor.run_within_job(recipe).map_err(&whole.explain)?;
        }
        Ok(())
    }
}

impl Products {
    fn into_image(self, link: &Link<'_>) -> Image {
        let all = self.slices.iter().chain(&self.objects).chain(&self.combined).chain(&self.whole);
        let seconds = all.map(|done| done.seconds).sum();

        let mut pieces = Vec::new();
        if let Some(split) = link.working_split() {
            let planned = split.plan.pieces.iter().zip(&self.objects);
            pieces.extend(planned.map(|(piece, object)| PieceOutcome::of(piece.kernels, object)));
        }
        pieces.extend(self.whole.as_ref().map(|image| PieceOutcome::of(link.kernels, image)));

        let data = self.combined.or(self.whole).map(|done| done.data).unwrap_or_default();
        Image { data, seconds, pieces }
    }
}

impl PieceOutcome {
    fn of(kernels: usize, done: &Done) -> Self {
        Self { kernels, seconds: done.seconds, cached: done.cached }
    }
}

impl Image {
    pub fn is_cached(&self) -> bool {
        self.pieces.iter().all(|piece| piece.cached)
    }
}

/// The commands that would make the image of `link`, for a dry run.
pub(crate) fn describe(executor: &Executor<'_>, link: &Link<'_>) -> Vec<Command> {
    let Some(Split { request, contents, trimmers, .. }) = &link.split else {
        return executor.commands(Batch::DeviceLinks, &link.whole.recipe);
    };
    let mut recipes: Vec<(Batch, Recipe<'_>)> = Vec::new();
    for piece in contents {
        recipes.push((Batch::Local, request.slice(trimmers, piece)));
        recipes.push((Batch::DeviceLinks, request.compile(&[])));
    }
    recipes.push((Batch::Local, request.combine(vec![Rope::default(); contents.len()], contents)));
    recipes.iter().flat_map(|(batch, recipe)| executor.commands(*batch, recipe)).collect()
}
