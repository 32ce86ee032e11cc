//! An estimate of what each function costs to compile, in instructions after inlining.

use super::program::{Node, Program};
use crate::format::bitcode::{Entity, Inlining};

/// LLVM inlines functions of about this size on AMD GPUs.
const LARGEST_INLINED: u64 = 500;
/// A function that is inlined everywhere is still read and optimised once in each image, which
/// costs this much less.
const INLINED_DISCOUNT: u64 = 8;
/// How many elements of a constant weigh as much as an instruction.
const ELEMENTS_PER_INSTRUCTION: u64 = 8;

#[derive(Clone, Copy, Default)]
struct Cost {
    /// With all that is inlined into it.
    size: u64,
    is_inlined: bool,
    is_started: bool,
}

/// By module and global.
#[derive(Default)]
pub struct Costs(Vec<Vec<Cost>>);

impl Costs {
    pub fn of(program: &Program<'_>) -> Self {
        let mut costs = Self(
            program
                .modules
                .iter()
                .map(|module| vec![Cost::default(); module.facts.globals.len()])
                .collect(),
        );
        let callees = |caller: Node| {
            let calls = program.global(caller).calls.iter();
            calls.filter_map(move |&(global, sites)| {
                Some((program.definition_in_whole(Node { global, ..caller })?, sites))
            })
        };
        for (module, loaded) in program.modules.iter().enumerate() {
            // Callees first, without recursion: call chains can be longer than a stack is deep.
            let mut pending: Vec<_> = (0..loaded.facts.globals.len() as u32)
                .map(|global| (Node { module: module as u32, global }, false))
                .collect();
            while let Some((node, callees_are_done)) = pending.pop() {
                if callees_are_done {
                    let inlined = callees(node)
                        .map(|(callee, sites)| (costs.get(callee), sites))
                        .filter(|(callee, _)| callee.is_inlined);
                    let size = inlined.fold(program.global(node).size, |size, (callee, sites)| {
                        size.saturating_add(callee.size.saturating_mul(sites.into()))
                    });
                    let is_inlined = match program.global(node).entity {
                        Entity::Function(Inlining::Always) => true,
                        Entity::Function(Inlining::IfSmall) => size <= LARGEST_INLINED,
                        _ => false,
                    };
                    *costs.get_mut(node) =
                        Cost { size: size.min(u32::MAX.into()), is_inlined, is_started: true };
                } else if !std::mem::replace(&mut costs.get_mut(node).is_started, true) {
                    pending.push((node, true));
                    pending.extend(callees(node).map(|(callee, _)| (callee, false)));
                }
            }
        }
        costs
    }

    /// What it adds to an image to hold `node`. A copy that is inlined counts in its caller.
    pub fn in_image(&self, program: &Program<'_>, node: Node) -> u64 {
        let (global, cost) = (program.global(node), self.get(node));
        match cost.is_inlined {
            _ if global.is_variable() => global.size / ELEMENTS_PER_INSTRUCTION,
            true => global.size / INLINED_DISCOUNT,
            false => cost.size,
        }
    }

    fn get(&self, node: Node) -> Cost {
        self.0[node.module as usize][node.global as usize]
    }

    fn get_mut(&mut self, node: Node) -> &mut Cost {
        &mut self.0[node.module as usize][node.global as usize]
    }
}
