//! Compiles one optimised piece as function pieces, and fixes up the resulting objects.

use std::collections::{HashMap, HashSet};

use super::calls::with_registers_of;
use super::plan::{FunctionPiece, FunctionPlan, FunctionUnit};
use super::probe::{self, Probes};
use crate::Result;
use crate::device_link::amdgpu::{InputModule, LinkRequest};
use crate::device_link::job_graph::{JobGraph, JobId, JobPlacement, JobSpec};
use crate::device_link::objects::CompiledPiece;
use crate::device_link::pieces::ByFunction;
use crate::device_link::pieces::PieceContents;
use crate::device_link::trimming::Trimmers;
use crate::error::{bail, error};
use crate::format::bitcode::BitcodeFile;
use crate::format::elf::{Draft, Elf, abi};
use crate::format::kernel_needs::{LaneNeeds, RegisterFile};
use crate::naming::PIECE_SUFFIX;
use crate::text::demangle;

pub(in crate::device_link) struct FunctionCut<'a> {
    plan: FunctionPlan,
    trimmers: Trimmers<'a>,
    registers: RegisterFile,
    /// The names of all globals that the module defines or declares.
    symbols: HashSet<Vec<u8>>,
}

impl<'a> FunctionCut<'a> {
    /// Plans the cut of `optimised`, which is the output of lld's optimiser for `contents`. An
    /// error says why the piece cannot be cut.
    pub fn new(
        optimised: &'a [u8],
        contents: &PieceContents<'_>,
        ByFunction { registers, piece_size, is_forced }: ByFunction,
    ) -> Result<Self> {
        let facts = BitcodeFile::parse(optimised)?.module()?;
        let plan = FunctionPlan::new(&facts, &contents.exported_symbols().collect(), piece_size)?;
        if !is_forced && plan.has_too_many_copies(&facts) {
            bail!("copies of its small functions would more than double the work");
        }
        let module = InputModule {
            stem: b"optimised",
            extension: "bc",
            label: "an optimised piece",
            data: optimised,
            is_thin: false,
            has_debug_info: facts.has_debug_info,
        };
        let symbols = facts.globals.iter().map(|global| global.name.to_vec()).collect();
        Ok(Self { plan, trimmers: Trimmers::of_merged(module), registers, symbols })
    }

    /// Returns for each function piece the number of its kernels, and the job that compiles it.
    pub fn add_jobs<'g>(
        &'g self,
        graph: &mut JobGraph<'g>,
        request: &'g LinkRequest<'_>,
    ) -> Result<Vec<(usize, JobId)>> {
        let probes = Probes::for_functions_of(self.trimmers.first()?)?;
        let mut compilations = Vec::new();
        for piece in &self.plan.pieces {
            let spec = JobSpec::optional("slice function pieces", JobPlacement::Local);
            let slice = graph.add_after(&[], spec, move |_| {
                Ok(Some(request.slice(&self.trimmers, &piece.contents)))
            });

            let functions = piece.units.iter().filter(|unit| !unit.is_kernel);
            let probes: Vec<_> =
                functions.map(|it| probes.write(&it.name)).collect::<Result<_>>()?;
            let kernels = piece.units.len() - probes.len();
            let spec = JobSpec::optional("compile function pieces", JobPlacement::Launched);
            let spec = JobSpec { instructions: piece.cost, ..spec };
            let object = graph.add_after(&[slice], spec, move |outputs| {
                Ok(Some(request.generate_code(&outputs.get(slice)?.data, probes.clone())))
            });
            compilations.push((kernels, object));
        }
        Ok(compilations)
    }

    /// Writes the true register and stack needs of each kernel into the compiled `objects`.
    /// `number` distinguishes this cut from the other cuts of the link, which may have copies of
    /// the same functions.
    pub fn finish(&self, objects: &[&[u8]], number: usize) -> Result<Vec<CompiledPiece<'static>>> {
        let stated: Vec<_> =
            objects.iter().map(|it| self.registers.read(it)).collect::<Result<_>>()?;
        let mut own = HashMap::new();
        for (piece, stated) in self.plan.pieces.iter().zip(&stated) {
            for FunctionUnit { node, name, is_kernel } in &piece.units {
                let needs =
                    stated.get(&if *is_kernel { name.clone() } else { probe::name_for(name) });
                own.insert(
                    *node,
                    *needs.ok_or_else(|| error!("LLVM emitted no code for {}", demangle(name)))?,
                );
            }
        }
        let all = self.plan.calls.with_callees(|node| own.get(&node).copied().unwrap_or_default());

        let suffix = format!("{PIECE_SUFFIX}{number}");
        let pieces = self.plan.pieces.iter().zip(objects).zip(stated);
        let finished = pieces.map(|((piece, object), stated)| {
            self.finish_object(piece, object, &self.true_needs(piece, stated, &all), &suffix)
        });
        finished.collect()
    }

    fn true_needs(
        &self,
        piece: &FunctionPiece,
        mut kernels: HashMap<Vec<u8>, LaneNeeds>,
        all: &[LaneNeeds],
    ) -> HashMap<Vec<u8>, LaneNeeds> {
        kernels.retain(|name, _| !probe::is_probe(name));
        // The code generator adds kernels that run constructors and destructors through pointers.
        let callee = all[self.plan.calls.through_pointer()];
        for needs in kernels.values_mut() {
            *needs = LaneNeeds {
                stack: needs.stack + callee.stack,
                ..with_registers_of(*needs, callee)
            };
        }
        let own = piece.units.iter().filter(|unit| unit.is_kernel);
        kernels.extend(own.map(|unit| (unit.name.clone(), all[unit.node])));
        kernels
    }

    fn finish_object(
        &self,
        piece: &FunctionPiece,
        object: &[u8],
        kernels: &HashMap<Vec<u8>, LaneNeeds>,
        suffix: &str,
    ) -> Result<CompiledPiece<'static>> {
        let mut elf = Elf::parse(object)?;
        self.registers.write(&mut elf, kernels)?;

        let final_name = |name: &[u8]| match self.plan.private_symbols.contains(name) {
            true => [name, suffix.as_bytes()].concat(),
            false => name.to_vec(),
        };
        let mut draft = Draft::new(elf)?;
        for symbol in draft.symbols.iter_mut().filter(|symbol| !symbol.is_local()) {
            if probe::is_probe(&symbol.name) {
                symbol.bind = abi::STB_LOCAL;
            } else if !symbol.is_defined() && self.is_added_by_llvm(&symbol.name) {
                bail!("LLVM added a use of {}", demangle(&symbol.name));
            }
            symbol.name = final_name(&symbol.name).into();
        }
        let exports = piece.contents.exported_symbols().map(final_name).collect();
        Ok(CompiledPiece { object: draft.write()?.to_vec().into(), exports })
    }

    /// Whether the code generator has added the use of `symbol`. No kernel would reserve the
    /// registers of such a callee. The bounds of `.init_array` and `.fini_array` do not count,
    /// since they are not functions.
    fn is_added_by_llvm(&self, symbol: &[u8]) -> bool {
        let is_bound = symbol.starts_with(b"__init_array_") || symbol.starts_with(b"__fini_array_");
        !is_bound && !self.symbols.contains(symbol) && !self.plan.private_symbols.contains(symbol)
    }
}
