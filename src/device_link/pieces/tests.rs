use super::*;
use crate::device_graph::examples::module;
use crate::format::bitcode::{Flag, FlagValue, GlobalForm};
use crate::text::raw;

fn smallest_pieces<'f>(modules: &'f [ModuleFacts<'f>]) -> PiecePlan<'f> {
    let cutting = Cutting { piece_size: 1, function_pieces: FunctionPieces::Never };
    PiecePlan::new(&Vec::from_iter(modules), Some(cutting))
}

/// Returns the kernels of each piece that has any.
fn kernel_sets(plan: &PiecePlan<'_>) -> Vec<String> {
    let sets = plan.pieces.iter().map(|piece| raw(plan.kernels_of(piece).join(&b' ')));
    sets.filter(|set| !set.is_empty()).collect::<BTreeSet<_>>().into_iter().collect()
}

#[test]
fn kernels_that_share_only_functions_and_variables_are_cut_apart() {
    let modules = [module("kernel a: f v; kernel b: f v; function f; variable v")];
    let plan = smallest_pieces(&modules);
    assert_eq!(kernel_sets(&plan), ["a", "b"]);

    let contents = plan.contents();
    let definitions = |name: &str| {
        let kept = contents.iter().flat_map(|piece| &piece.modules).flat_map(|it| &it.kept);
        kept.filter(|it| *it.name == *name.as_bytes() && it.form == GlobalForm::Unchanged).count()
    };
    assert_eq!([definitions("f"), definitions("v")], [2, 1]);
}

#[test]
fn an_indirect_call_keeps_its_kernel_with_those_that_take_addresses() {
    let modules = [module("kernel a: *; kernel b; kernel c: &f; function f")];
    assert_eq!(kernel_sets(&smallest_pieces(&modules)), ["a c", "b"]);
}

#[test]
fn a_function_that_is_only_handed_to_openmps_runtime_joins_no_kernels() {
    let text =
        "kernel a: __kmpc_fork &&f; kernel b: __kmpc_fork &&g; kernel c: own &&f; kernel d: *;
        function __kmpc_fork: *; function own; function f; function g";
    let mut modules = [module(text)];
    assert_eq!(kernel_sets(&smallest_pieces(&modules)), ["a b c d"]);
    modules[0].flags.push(Flag { name: b"openmp", value: FlagValue::Number(51), behaviour: 7 });
    assert_eq!(kernel_sets(&smallest_pieces(&modules)), ["a", "b", "c d"]);
}

#[test]
fn a_declaration_gets_the_alignment_of_its_definition() {
    let mut modules = ["kernel a: v; extern variable v", "kernel b; variable v"].map(module);
    modules[1].globals[1].alignment = 7;
    let contents = smallest_pieces(&modules).contents();
    let kept = &contents[0].modules[0].kept;
    assert_eq!((kept[1].form, kept[1].alignment), (GlobalForm::Declaration, 7));
}

#[test]
fn every_piece_has_a_module_with_each_flag() {
    let mut modules = ["kernel a", "kernel b", "kernel c"].map(module);
    modules[2].flags.push(Flag { name: b"kind", value: FlagValue::Number(1), behaviour: 1 });
    let contents = smallest_pieces(&modules).contents();
    let ids = contents.iter().map(|piece| Vec::from_iter(piece.modules.iter().map(|it| it.id.0)));
    assert_eq!(Vec::from_iter(ids), [&[0, 2][..], &[1, 2], &[2]]);
}
