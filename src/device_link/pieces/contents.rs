//! Decides what each piece takes from each module.
//!
//! Functions and LDS are copied into every piece that reaches them. A variable is defined by one
//! piece, its owner, so that it has one address and one value. The other pieces declare it, and if
//! it is a constant they see its initializer too, which lets them fold loads as a single link
//! would.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use super::debug_variables::{ambiguous_statics, folded_statics};
use super::kernel_names::KernelNames;
use super::language::{Language, is_merged_by_last_link};
use super::nodes::{is_data, is_only_declared, source_name};
use crate::device_graph::{Graph, ModuleId, NodeId, NodeMap, Walker};
use crate::format::bitcode::{
    DebugShare, Flag, Global, GlobalForm, GlobalKind, Kept, Linkage, ModuleFacts, VariableShape,
    Visibility, symbol_name,
};
use crate::naming::PIECE_SUFFIX;

/// Hex digits of the suffix that tells apart the local names of different modules.
const SUFFIX_LENGTH: usize = 16;

/// The input of one compilation.
#[derive(Default)]
pub(crate) struct PieceContents<'f> {
    /// The trimmed form of each module that the piece needs, in link order.
    pub modules: Vec<TrimmedModule<'f>>,
    /// The symbols that must stay defined although the piece itself may not use them.
    pub exports: Vec<Cow<'f, [u8]>>,
    /// Private copies that no code may refer to yet, and that the slice must keep all the same.
    pub spares: Vec<&'f [u8]>,
    /// The symbols that the piece needs and that no module defines.
    pub undefined: Vec<&'f [u8]>,
}

/// What a piece takes from one module.
pub(crate) struct TrimmedModule<'f> {
    pub id: ModuleId,
    pub kept: Vec<Kept<'f>>,
    pub debug_share: DebugShare,
}

impl PieceContents<'_> {
    pub fn exported_symbols(&self) -> impl Iterator<Item = &[u8]> {
        self.exports.iter().map(|name| symbol_name(name))
    }
}

struct Selector<'g, 'f> {
    graph: &'g Graph<'f>,
    modules: &'g [&'f ModuleFacts<'f>],
    kernel_names: &'g KernelNames,
    is_in_every_piece: NodeMap<bool>,
    ambiguous_statics: HashMap<ModuleId, Vec<NodeId>>,
    /// For each pair of a module flag and a value, the first module that has that pair.
    flag_bearers: BTreeMap<&'f Flag<'f>, ModuleId>,
    /// The piece that defines each root and each variable.
    owners: NodeMap<Option<usize>>,
    /// Whether a definition is a root, or is used outside its piece.
    is_exported: NodeMap<bool>,
    /// For each module, the suffix of its local symbols that are promoted to global ones.
    suffixes: Vec<String>,
}

/// Returns the contents of each piece, given its roots.
pub(super) fn contents_of<'f>(
    graph: &Graph<'f>,
    modules: &[&'f ModuleFacts<'f>],
    language: &Language,
    kernel_names: &KernelNames,
    roots: &[Vec<NodeId>],
) -> Vec<PieceContents<'f>> {
    let mut flag_bearers = BTreeMap::new();
    for id in graph.modules() {
        for flag in &modules[id.0].flags {
            flag_bearers.entry(flag).or_insert(id);
        }
    }
    let mut selector = Selector {
        graph,
        modules,
        kernel_names,
        is_in_every_piece: graph.node_map(false),
        ambiguous_statics: HashMap::new(),
        flag_bearers,
        owners: graph.node_map(None),
        is_exported: graph.node_map(false),
        suffixes: suffixes(graph),
    };
    for (piece, roots) in roots.iter().enumerate() {
        for &root in roots {
            selector.owners[root] = Some(piece);
            selector.is_exported[root] = true;
        }
    }
    for &node in &language.in_every_piece {
        selector.is_in_every_piece[node] = true;
    }

    // All pieces are walked first, since the form in which a piece keeps a variable depends on all
    // users of that variable.
    let mut walker = Walker::new(graph);
    let mut reached = Vec::new();
    for (piece, roots) in roots.iter().enumerate() {
        let expand = |node, pending: &mut Vec<NodeId>| selector.expand(piece, node, pending);
        reached.push(walker.walk(roots.iter().chain(&language.in_every_piece).copied(), expand));
    }
    let described = Vec::from_iter(graph.modules().filter(|id| modules[id.0].has_debug_info));
    selector.ambiguous_statics = ambiguous_statics(graph, &described);
    let statics = folded_statics(graph, &described, |it| selector.owners[it].is_some());
    for nodes in &mut reached {
        let with_bodies = nodes.iter().filter(|&&node| graph.has_body(node));
        let own =
            Vec::from_iter(with_bodies.filter_map(|node| statics.get(node)).flatten().copied());
        nodes.extend(own);
    }

    let all = reached.into_iter().enumerate().map(|(piece, nodes)| selector.contents(piece, nodes));
    let mut all = Vec::from_iter(all);
    choose_homes(&mut all);
    all
}

/// Chooses the one trimmed copy of each module that keeps the debug types and constants which
/// debuggers look up by name. That is the first copy with code of the source file itself, which an
/// edit of that file changes anyway, or else the first copy that defines anything.
fn choose_homes(all: &mut [PieceContents<'_>]) {
    let mut housed = HashSet::new();
    for needs_own_code in [true, false] {
        for module in all.iter_mut().flat_map(|piece| &mut piece.modules) {
            let defines = || module.kept.iter().any(|kept| kept.form >= GlobalForm::Unchanged);
            let is_fit = if needs_own_code { module.debug_share.has_own_code } else { defines() };
            module.debug_share.is_home |= is_fit && housed.insert(module.id);
        }
    }
}

/// Returns each module's suffix for promoted local symbols. A suffix depends on the module's file
/// name and not on its position, so that adding a module to the link changes no other suffix.
fn suffixes(graph: &Graph<'_>) -> Vec<String> {
    let mut namesakes: HashMap<&[u8], u64> = HashMap::new();
    let mut suffixes = Vec::new();
    for module in graph.modules() {
        let name = source_name(graph, module);
        let earlier = namesakes.entry(name).or_default();
        let hash = blake3::Hasher::new().update(&earlier.to_le_bytes()).update(name).finalize();
        suffixes.push(format!("{PIECE_SUFFIX}{}", &hash.to_hex()[..SUFFIX_LENGTH]));
        *earlier += 1;
    }
    suffixes
}

impl<'f> Selector<'_, 'f> {
    fn expand(&mut self, piece: usize, node: NodeId, pending: &mut Vec<NodeId>) {
        let graph = self.graph;
        if let Some(definition) = graph.definition(node)
            && is_data(graph, definition)
        {
            // A variable that is no root belongs to the first piece that uses it.
            if *self.owners[definition].get_or_insert(piece) != piece {
                self.is_exported[definition] = true;
                if is_only_declared(graph, definition) {
                    return;
                }
            }
        }
        pending.extend(graph.successors(node));
    }

    fn contents(&self, piece: usize, mut nodes: Vec<NodeId>) -> PieceContents<'f> {
        let graph = self.graph;
        let mut contents = PieceContents::default();
        nodes.sort_unstable();
        for nodes in nodes.chunk_by(|&a, &b| graph.module_of(a) == graph.module_of(b)) {
            let mut kept_of_module = Vec::new();
            for &node in nodes {
                let global = graph.global(node);
                let kept = self.keep(piece, node);
                // lld keeps a kernel without being asked to, unless the kernel is local.
                let is_public_kernel =
                    global.entity == GlobalKind::Kernel && global.linkage != Linkage::Local;
                if self.exports(piece, node) && !is_public_kernel {
                    contents.exports.push(kept.name.clone());
                }
                if self.is_folded_static(node) || self.is_in_every_piece[node] {
                    contents.spares.push(global.symbol_name());
                }
                if graph.is_undefined(node) {
                    contents.undefined.push(global.symbol_name());
                }
                kept_of_module.push(kept);
            }
            let has_own_code = nodes.iter().any(|&node| self.is_own_code(node));
            if has_own_code {
                self.add_ambiguous_statics(nodes, &mut kept_of_module);
            }
            contents.modules.push(TrimmedModule {
                id: graph.module_of(nodes[0]),
                kept: kept_of_module,
                debug_share: DebugShare { has_own_code, is_home: false },
            });
        }
        self.add_missing_flags(&mut contents);
        contents
    }

    /// Adds a nameless declaration for each ambiguous static of the module that the piece does not
    /// reach. Such a declaration is not linked, and the debug information then describes the
    /// variable as optimised out.
    fn add_ambiguous_statics(&self, nodes: &[NodeId], kept: &mut Vec<Kept<'f>>) {
        let statics =
            self.ambiguous_statics.get(&self.graph.module_of(nodes[0])).into_iter().flatten();
        kept.extend(statics.filter(|node| nodes.binary_search(node).is_err()).map(|&node| Kept {
            index: self.graph.index_in_module(node),
            form: GlobalForm::Declaration,
            name: Cow::default(),
            visibility: Some(Visibility::Hidden),
            alignment: 0,
            shape: None,
        }));
        kept.sort_by_key(|kept| kept.index);
    }

    /// Whether `node` is a static constant that is kept only for debuggers. Such a constant has no
    /// owner, unlike all data that code refers to.
    fn is_folded_static(&self, node: NodeId) -> bool {
        self.graph.prevails(node) && is_data(self.graph, node) && self.owners[node].is_none()
    }

    /// Whether `node` is code of the source file itself: a kernel or a strong function. Functions
    /// from headers are weak or local.
    fn is_own_code(&self, node: NodeId) -> bool {
        let global = self.graph.global(node);
        let is_strong_function = global.linkage == Linkage::Strong && !global.is_variable();
        self.graph.prevails(node) && (global.entity == GlobalKind::Kernel || is_strong_function)
    }

    /// Adds an empty module for each module flag that the piece lacks. A single link merges the
    /// flags of all modules and refuses conflicts, and this makes lld do the same for the piece.
    fn add_missing_flags(&self, contents: &mut PieceContents<'f>) {
        let present = contents.modules.iter().flat_map(|module| &self.modules[module.id.0].flags);
        let present = BTreeSet::from_iter(present);
        let missing = self.flag_bearers.iter().filter(|(flag, _)| !present.contains(*flag));
        let missing = BTreeSet::from_iter(missing.map(|(_, &id)| id));
        let empty = |id| TrimmedModule { id, kept: Vec::new(), debug_share: DebugShare::default() };
        contents.modules.extend(missing.into_iter().map(empty));
        contents.modules.sort_by_key(|module| module.id);
    }

    fn exports(&self, piece: usize, node: NodeId) -> bool {
        let is_list = self.graph.global(node).linkage == Linkage::Appending;
        self.is_exported[node] && self.owners[node] == Some(piece) && !is_list
    }

    fn keep(&self, piece: usize, node: NodeId) -> Kept<'f> {
        let graph = self.graph;
        let global = self.graph.global(node);
        let is_shared_data =
            |&definition: &NodeId| is_data(graph, definition) && !self.is_folded_static(definition);
        let variable = graph.definition(node).filter(is_shared_data);
        let foreign_variable = variable.filter(|&variable| self.owners[variable] != Some(piece));

        let is_opaque = foreign_variable.is_some_and(|variable| is_only_declared(graph, variable));
        let form = if is_opaque || !graph.has_body(node) {
            GlobalForm::Declaration
        } else if foreign_variable.is_some() {
            GlobalForm::AvailableExternally
        } else if self.exports(piece, node)
            && is_inline_function(global)
            && !self.is_in_every_piece[node]
        {
            // With weak linkage, LLVM would assume that another body may replace the function, and
            // would keep all implicit arguments alive in its callers.
            GlobalForm::Strong
        } else {
            GlobalForm::Unchanged
        };

        let is_local = global.linkage == Linkage::Local;
        let is_visible_outside = foreign_variable.is_some() || self.exports(piece, node);
        let visibility = if is_local {
            (is_visible_outside || self.is_in_every_piece[node]).then_some(Visibility::Hidden)
        } else if variable.is_some() || is_merged_by_last_link(global) {
            Some(graph.visibility(node))
        } else if graph.prevails(node) && self.owners[node] != Some(piece) {
            // lld makes a hidden definition local, so each piece gets a copy of its own.
            Some(Visibility::Hidden)
        } else {
            None
        };

        let name = if is_local && is_visible_outside {
            self.global_name(node).into()
        } else {
            self.kernel_names.stable(global.name)
        };
        // LLVM takes the alignment of dynamic LDS from its first declaration, which this piece may
        // lack.
        let mut alignment =
            if global.is_dynamic_lds() { *graph.alignments(node).end() } else { global.alignment };
        let mut shape = None;
        if is_opaque && let Some(definition) = variable.filter(|&definition| definition != node) {
            shape = self.shape_of(definition, node);
            if shape.is_some() {
                alignment = graph.global(definition).alignment;
            }
        }
        Kept { index: graph.index_in_module(node), form, name, visibility, alignment, shape }
    }

    /// Returns the type and flags that `declaration` takes over from `definition`. In a single link
    /// the definition replaces its declarations, which may lack a size, as in `extern T buffer[]`.
    /// The optimiser needs the size to remove a copy of the variable.
    fn shape_of(&self, definition: NodeId, declaration: NodeId) -> Option<VariableShape> {
        let graph = self.graph;
        let defined = graph.global(definition);
        let GlobalKind::Variable { constant, externally_initialized, .. } = defined.entity else {
            // An alias has the type of its declarations, and is never constant.
            return None;
        };
        let mut value_type = None;
        if defined.bytes.is_none() || defined.bytes != graph.global(declaration).bytes {
            value_type = self.modules[graph.module_of(definition).0].types.export(defined.type_id);
        }
        Some(VariableShape { value_type, constant, externally_initialized })
    }

    /// Returns the global name of a local symbol that other pieces must see.
    fn global_name(&self, node: NodeId) -> Vec<u8> {
        let suffix = self.suffixes[self.graph.module_of(node).0].as_bytes();
        match self.graph.global(node).name {
            b"" => {
                [b"unnamed", suffix, format!(".{}", self.graph.index_in_module(node)).as_bytes()]
                    .concat()
            }
            name => [&self.kernel_names.stable(name), suffix].concat(),
        }
    }
}

fn is_inline_function(global: &Global<'_>) -> bool {
    let is_odr = global.linkage == Linkage::Weak && !global.may_differ;
    is_odr && matches!(global.entity, GlobalKind::Function(_))
}
