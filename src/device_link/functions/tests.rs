use std::collections::HashSet;

use super::calls::CallGraph;
use super::plan::FunctionPlan;
use crate::device_graph::examples::module;
use crate::device_link::pieces::FUNCTION_OVERHEAD;
use crate::format::bitcode::GlobalForm;
use crate::format::kernel_needs::LaneNeeds;
use crate::text::raw;

/// Returns what each piece defines. A function whose name starts with `large` is made large.
fn definitions(text: &'static str) -> Vec<String> {
    let mut module = module(text);
    for global in module.globals.iter_mut().filter(|global| global.name.starts_with(b"large")) {
        global.size = 900;
    }
    let plan = FunctionPlan::new(&module, &HashSet::new(), 1000).unwrap();
    let pieces = plan.pieces.iter().map(|piece| {
        let kept =
            piece.contents.modules[0].kept.iter().filter(|it| it.form == GlobalForm::Unchanged);
        Vec::from_iter(kept.map(|it| raw(&it.name))).join(" ")
    });
    let mut pieces = Vec::from_iter(pieces);
    pieces.sort();
    pieces
}

#[test]
fn large_functions_exist_once_with_their_private_callees_and_small_ones_are_copied() {
    let text = "kernel k: large1 large2 small v; static function large1: large3 large4 small;
        static function large2: large4; static function large3; static function large4;
        static function small; variable v";
    assert_eq!(definitions(text), ["k small", "large1 large3 small", "large2", "large4", "v"]);
}

#[test]
fn a_function_whose_address_is_taken_exists_once_however_small() {
    let text = "kernel k: * table f; variable table: &f &g; static function f; static function g";
    assert_eq!(definitions(text), ["f g", "k", "table"]);
}

#[test]
fn a_call_to_an_undefined_function_prevents_the_cut() {
    let module = module("kernel k: f; extern function f");
    assert!(FunctionPlan::new(&module, &HashSet::new(), 1000).is_err());
}

#[test]
fn an_indirect_call_counts_the_deepest_target_even_if_that_calls_through_a_pointer_too() {
    let module =
        module("static function f: * g; static function g; kernel k: *; variable table: &f");
    let own = |node| LaneNeeds { stack: [10, 200, 3, 0, 0][node], ..LaneNeeds::default() };
    let kernel = CallGraph::new(&module.globals).unwrap().with_callees(own)[2];
    assert_eq!((kernel.stack, kernel.has_dynamic_stack), (213, true));
}

/// Compares the call graph's figures with those of a slow walk along every path.
#[test]
fn a_kernel_needs_the_maxima_and_the_deepest_chain_of_all_that_it_reaches() {
    const COUNT: usize = 7;
    fn walk(
        callees: &[Vec<usize>],
        own: &[LaneNeeds],
        path: &mut Vec<usize>,
        found: &mut LaneNeeds,
    ) {
        let node = path[path.len() - 1];
        found.vgprs = found.vgprs.max(own[node].vgprs);
        found.stack = found.stack.max(path.iter().map(|&it| own[it].stack).sum());
        for &callee in &callees[node] {
            if path.contains(&callee) {
                found.has_dynamic_stack = true;
            } else {
                path.push(callee);
                walk(callees, own, path, found);
                path.pop();
            }
        }
    }

    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..500 {
        let mut module = module(
            "static function a; static function b; static function c; static function d;
            static function e; static function f; static function g",
        );
        let callees =
            [(); COUNT].map(|()| Vec::from_iter((0..COUNT).filter(|_| random.u8(..7) == 0)));
        let own = [(); COUNT + 1].map(|()| LaneNeeds {
            vgprs: random.u64(..256),
            stack: random.u64(..99),
            ..LaneNeeds::default()
        });
        for (global, callees) in module.globals.iter_mut().zip(&callees) {
            global.calls = callees.iter().map(|&callee| (callee as u32, 1)).collect();
        }

        let all = CallGraph::new(&module.globals).unwrap().with_callees(|node| own[node]);
        for (node, needs) in all.into_iter().enumerate().take(COUNT) {
            let mut expected = LaneNeeds::default();
            walk(&callees, &own, &mut vec![node], &mut expected);
            // A recursion has no deepest chain, but must get through each of its functions once.
            assert!(needs.stack >= expected.stack);
            let stack = if expected.has_dynamic_stack { needs.stack } else { expected.stack };
            assert_eq!(needs, LaneNeeds { stack, ..expected });
        }
    }
}

#[test]
fn copies_count_against_a_plan_once_they_double_its_work() {
    let has_too_many_copies = |callers: usize| {
        let helpers = Vec::from_iter((0..20).map(|number| format!("small{number}")));
        let kernels = (0..callers).map(|number| format!("kernel k{number}: {}", helpers.join(" ")));
        let definitions = helpers.iter().map(|name| format!("static function {name}"));
        let module = module(Vec::from_iter(kernels.chain(definitions)).join("; ").leak());
        let piece_size = 20 * (module.globals[0].size + FUNCTION_OVERHEAD);
        FunctionPlan::new(&module, &HashSet::new(), piece_size)
            .unwrap()
            .has_too_many_copies(&module)
    };
    assert!(!has_too_many_copies(2));
    assert!(has_too_many_copies(3));
}
