//! The symbols of device modules, resolved as lld resolves them, and what refers to what.
//!
//! Every global of every module is a node. A definition has edges to the globals of its own module
//! that it refers to. A declaration, or a definition that loses to another, has one edge to the
//! definition that prevails. Building the graph and walking it take linear time.

pub(crate) mod archive_members;
mod disjoint_sets;
#[cfg(test)]
pub(crate) mod examples;
mod input;
mod opaque;
mod open_ends;
mod reason;
mod roots;
#[cfg(test)]
mod tests;
mod walk;

use std::collections::HashMap;
use std::ops::{Index, IndexMut, RangeInclusive};

pub(crate) use self::disjoint_sets::DisjointSets;
pub(crate) use self::input::{GraphInput, LinkScope};
pub use self::reason::Reason;
pub(crate) use self::walk::Walker;
use crate::format::bitcode::{Global, GlobalKind, Linkage, Visibility};

/// LLVM resolves longer chains of aliases, but no compiler writes them.
const LONGEST_ALIAS_CHAIN: usize = 16;

/// A module's position in the link.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ModuleId(pub usize);

/// One global of one module. Nodes are numbered in the order of the link.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct NodeId(pub usize);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
struct SymbolId(usize);

pub(crate) struct Graph<'f> {
    modules: Vec<LoadedModule<'f>>,
    nodes: Vec<Node<'f>>,
    symbols: Vec<GraphSymbol>,
    symbol_ids: HashMap<&'f [u8], SymbolId>,
}

struct LoadedModule<'f> {
    input: GraphInput<'f>,
    first_node: usize,
}

struct Node<'f> {
    global: &'f Global<'f>,
    module: ModuleId,
    /// The global's symbol, or `None` for a local and for LLVM's own functions and lists.
    symbol: Option<SymbolId>,
    definition: Option<NodeId>,
    /// An alias stays bound to this function's body, even if the function's symbol resolves to
    /// another definition.
    is_aliased: bool,
}

#[derive(Default)]
struct GraphSymbol {
    /// The symbol's strong definitions or, if there are none, the weak ones, in the order of the
    /// link.
    candidates: Vec<NodeId>,
    is_strong: bool,
    visibility: Visibility,
    /// The least and the greatest alignment that the symbol's declarations and definitions ask for.
    alignments: Option<(u8, u8)>,
}

/// A value for each node of a graph.
pub(crate) struct NodeMap<T>(Vec<T>);

impl<'f> Graph<'f> {
    pub fn new(modules: impl IntoIterator<Item = GraphInput<'f>>) -> Self {
        let mut graph = Self {
            modules: Vec::new(),
            nodes: Vec::new(),
            symbols: Vec::new(),
            symbol_ids: HashMap::new(),
        };
        let mut comdat_owners = HashMap::new();
        for input in modules {
            let module = ModuleId(graph.modules.len());
            graph.modules.push(LoadedModule { input, first_node: graph.nodes.len() });
            for global in input.globals {
                let is_discarded = global.comdat.is_some_and(|group| {
                    *comdat_owners.entry((input.scope, group)).or_insert(module) != module
                });
                graph.add_node(module, global, is_discarded);
            }
        }
        graph.resolve();
        graph.mark_aliased_functions();
        graph
    }

    fn mark_aliased_functions(&mut self) {
        for alias in self.nodes() {
            if self.global(alias).entity != GlobalKind::Alias || !self.prevails(alias) {
                continue;
            }
            for body in Vec::from_iter(self.references(alias)) {
                let global = self.global(body);
                self.nodes[body.0].is_aliased =
                    matches!(global.entity, GlobalKind::Function(_)) && !global.is_declaration();
            }
        }
    }

    /// Adds the node for `global`. `is_discarded` says that an earlier module has a COMDAT group of
    /// the same name.
    fn add_node(&mut self, module: ModuleId, global: &'f Global<'f>, is_discarded: bool) {
        let node = NodeId(self.nodes.len());
        if matches!(global.linkage, Linkage::Local | Linkage::Appending) || global.is_builtin() {
            let definition = if global.is_declaration() { None } else { Some(node) };
            self.nodes.push(Node { global, module, symbol: None, definition, is_aliased: false });
            return;
        }

        let next_id = SymbolId(self.symbols.len());
        let id = *self.symbol_ids.entry(global.symbol_name()).or_insert(next_id);
        if id == next_id {
            self.symbols.push(GraphSymbol::default());
        }
        self.nodes.push(Node {
            global,
            module,
            symbol: Some(id),
            definition: None,
            is_aliased: false,
        });

        let symbol = &mut self.symbols[id.0];
        symbol.visibility = symbol.visibility.max(global.visibility);
        let (least, greatest) = symbol.alignments.unwrap_or((u8::MAX, 0));
        symbol.alignments = Some((least.min(global.alignment), greatest.max(global.alignment)));
        if is_discarded || !global.is_exported_definition() {
            return;
        }
        let is_strong = global.linkage == Linkage::Strong;
        if is_strong && !symbol.is_strong {
            symbol.is_strong = true;
            symbol.candidates.clear();
        }
        if is_strong == symbol.is_strong {
            symbol.candidates.push(node);
        }
    }

    fn resolve(&mut self) {
        let mut first_in_scope = HashMap::new();
        for (index, symbol) in self.symbols.iter().enumerate() {
            if symbol.candidates.len() > 1 {
                for &candidate in &symbol.candidates {
                    first_in_scope.entry((index, self.scope_of(candidate))).or_insert(candidate);
                }
            }
        }

        for node in &mut self.nodes {
            let Some(SymbolId(index)) = node.symbol else { continue };
            node.definition = match self.symbols[index].candidates[..] {
                [] => None,
                [only] => Some(only),
                [first, ..] => {
                    let scope = self.modules[node.module.0].input.scope;
                    Some(first_in_scope.get(&(index, scope)).copied().unwrap_or(first))
                }
            };
        }
    }

    pub fn modules(&self) -> impl Iterator<Item = ModuleId> + use<> {
        (0..self.modules.len()).map(ModuleId)
    }

    pub fn input(&self, module: ModuleId) -> &GraphInput<'f> {
        &self.modules[module.0].input
    }

    pub fn nodes(&self) -> impl Iterator<Item = NodeId> + Clone + use<> {
        (0..self.nodes.len()).map(NodeId)
    }

    pub fn nodes_of(&self, module: ModuleId) -> impl Iterator<Item = NodeId> + use<> {
        let LoadedModule { input, first_node } = self.modules[module.0];
        (first_node..first_node + input.globals.len()).map(NodeId)
    }

    pub fn node_map<T: Clone>(&self, value: T) -> NodeMap<T> {
        NodeMap(vec![value; self.nodes.len()])
    }

    pub fn node_count(&self) -> usize {
        self.nodes.len()
    }

    pub fn global(&self, node: NodeId) -> &'f Global<'f> {
        self.nodes[node.0].global
    }

    pub fn module_of(&self, node: NodeId) -> ModuleId {
        self.nodes[node.0].module
    }

    pub fn scope_of(&self, node: NodeId) -> LinkScope {
        self.input(self.module_of(node)).scope
    }

    /// Returns the position of `node` among the globals of its module.
    pub fn index_in_module(&self, node: NodeId) -> u32 {
        (node.0 - self.modules[self.module_of(node).0].first_node) as u32
    }

    /// Returns the global that the module of `node` refers to by `index`.
    pub fn neighbour(&self, node: NodeId, index: u32) -> NodeId {
        NodeId(self.modules[self.module_of(node).0].first_node + index as usize)
    }

    /// Returns the definition that the link takes for `node`, which may be `node` itself.
    pub fn definition(&self, node: NodeId) -> Option<NodeId> {
        self.nodes[node.0].definition
    }

    pub fn prevails(&self, node: NodeId) -> bool {
        self.definition(node) == Some(node)
    }

    /// Returns the visibility that the link gives `node`. A local is hidden.
    pub fn visibility(&self, node: NodeId) -> Visibility {
        self.nodes[node.0].symbol.map_or(Visibility::Hidden, |id| self.symbols[id.0].visibility)
    }

    /// Returns the range from the least to the greatest alignment that any module gives the symbol
    /// of `node`.
    pub fn alignments(&self, node: NodeId) -> RangeInclusive<u8> {
        let own = self.global(node).alignment;
        let of_symbol = self.nodes[node.0].symbol.and_then(|id| self.symbols[id.0].alignments);
        let (least, greatest) = of_symbol.unwrap_or((own, own));
        least..=greatest
    }

    /// Whether the optimiser sees the body or the initializer of `node`.
    pub fn has_body(&self, node: NodeId) -> bool {
        self.prevails(node)
            || self.nodes[node.0].is_aliased
            || self.global(node).linkage == Linkage::AvailableExternally
    }

    /// Returns the globals that the body of `node` refers to, whether or not it prevails.
    pub fn references(&self, node: NodeId) -> impl Iterator<Item = NodeId> {
        self.global(node).references().map(move |index| self.neighbour(node, index))
    }

    /// Returns the nodes that a link must also hold if it holds `node`.
    pub fn successors(&self, node: NodeId) -> impl Iterator<Item = NodeId> {
        let in_body = if self.has_body(node) { Some(self.references(node)) } else { None };
        let elsewhere = if self.prevails(node) { None } else { self.definition(node) };
        in_body.into_iter().flatten().chain(elsewhere)
    }

    /// Returns the function or variable that `node` stands for, behind any aliases.
    pub fn referent(&self, node: NodeId) -> Option<NodeId> {
        let mut target = self.definition(node)?;
        for _ in 0..LONGEST_ALIAS_CHAIN {
            let global = self.global(target);
            if global.entity != GlobalKind::Alias {
                return Some(target);
            }
            let [aliasee] = global.mentions[..] else { return None };
            target = self.definition(self.neighbour(target, aliasee))?;
        }
        None
    }

    /// Whether `node` needs a definition that no module has. Only the linker can call that an
    /// error, since optimisation may remove the use.
    pub fn is_undefined(&self, node: NodeId) -> bool {
        let Node { global, symbol, definition, .. } = self.nodes[node.0];
        if global.linkage != Linkage::Undefined || symbol.is_none() || definition.is_some() {
            return false;
        }
        !global.is_dynamic_lds() && !is_section_bound(global)
    }

    /// Returns the definitions of each symbol that has several strong ones, which a linker rejects.
    pub fn duplicates(&self) -> impl Iterator<Item = &[NodeId]> {
        let is_rejected = |symbol: &&GraphSymbol| {
            // Of two COMDAT groups in different scopes, a single link would discard one.
            let has_ungrouped =
                symbol.candidates.iter().any(|&node| self.global(node).comdat.is_none());
            symbol.is_strong && symbol.candidates.len() > 1 && has_ungrouped
        };
        self.symbols.iter().filter(is_rejected).map(|symbol| &symbol.candidates[..])
    }

    /// Returns the first definition of the symbol `name`, whatever its scope.
    pub fn first_definition(&self, name: &[u8]) -> Option<NodeId> {
        self.symbols[self.symbol_ids.get(name)?.0].candidates.first().copied()
    }
}

/// Whether `global` is a symbol that lld defines by itself, at an end of a section.
fn is_section_bound(global: &Global<'_>) -> bool {
    const PREFIXES: [&[u8]; 4] = [b"__start_", b"__stop_", b"__init_array_", b"__fini_array_"];
    global.is_declaration() && PREFIXES.iter().any(|prefix| global.name.starts_with(prefix))
}

impl<T> Index<NodeId> for NodeMap<T> {
    type Output = T;

    fn index(&self, node: NodeId) -> &T {
        &self.0[node.0]
    }
}

impl<T> IndexMut<NodeId> for NodeMap<T> {
    fn index_mut(&mut self, node: NodeId) -> &mut T {
        &mut self.0[node.0]
    }
}
