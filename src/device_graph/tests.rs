use super::examples::module;
use super::*;
use crate::format::bitcode::ModuleFacts;

fn graph_of<'f>(modules: &'f [ModuleFacts<'f>], scopes: &[usize]) -> Graph<'f> {
    let inputs = modules.iter().zip(scopes);
    Graph::new(inputs.map(|(module, &scope)| GraphInput::of_bitcode(module, LinkScope(scope))))
}

/// Returns the module whose definition the first global of the last module resolves to.
fn winner(texts: &[&'static str], scopes: &[usize]) -> Option<usize> {
    let modules = Vec::from_iter(texts.iter().map(|text| module(text)));
    let graph = graph_of(&modules, scopes);
    let user = graph.nodes_of(ModuleId(texts.len() - 1)).next()?;
    Some(graph.module_of(graph.definition(user)?).0)
}

fn names(graph: &Graph<'_>, nodes: Vec<NodeId>) -> String {
    let names = nodes.into_iter().map(|node| crate::text::raw(graph.global(node).name));
    Vec::from_iter(names.collect::<std::collections::BTreeSet<_>>()).join(" ")
}

#[test]
fn a_strong_definition_wins_and_otherwise_the_first_of_the_users_scope() {
    let weak = "weak function f";
    let strong = "function f";
    let user = "extern function f";
    assert_eq!(winner(&[weak, strong, user], &[0, 0, 0]), Some(1));
    assert_eq!(winner(&[weak, weak, user], &[0, 0, 0]), Some(0));
    assert_eq!(winner(&[weak, weak, user], &[0, 1, 1]), Some(1));
    assert_eq!(winner(&["static function f", user], &[0, 0]), None);
}

#[test]
fn only_two_strong_definitions_are_duplicates() {
    let modules = ["function f; weak function g", "function f; function g"].map(module);
    let graph = graph_of(&modules, &[0, 0]);
    assert_eq!(names(&graph, graph.duplicates().flatten().copied().collect()), "f");
}

#[test]
fn a_losing_definition_reaches_nothing_but_the_winner() {
    let modules = [
        "kernel k: f; weak function f: lost; function lost",
        "function f: g; static function g; function unused",
    ];
    let modules = modules.map(module);
    let graph = graph_of(&modules, &[0, 0]);
    assert_eq!(names(&graph, graph.reach(graph.roots(ModuleId(0)))), "f g k");
}

#[test]
fn all_that_the_host_may_register_is_a_root() {
    let text =
        "kernel k; variable v; weak constant c; weak vtable t; static variable s; function f";
    let modules = [module(text)];
    let graph = graph_of(&modules, &[0]);
    assert_eq!(names(&graph, graph.roots(ModuleId(0))), "c k v");
}
