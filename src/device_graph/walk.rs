//! Finds what some nodes reach.

use super::{Graph, NodeId, NodeMap};

/// The state for walking one graph many times. The time of each walk depends only on what that walk
/// reaches.
pub(crate) struct Walker {
    /// The number of the last walk that reached each node.
    last_walk: NodeMap<usize>,
    walks: usize,
}

impl Walker {
    pub fn new(graph: &Graph<'_>) -> Self {
        Self { last_walk: graph.node_map(0), walks: 0 }
    }

    /// Returns `starts` and all that they reach, each once. `expand` adds a node's successors to
    /// the list that it is given. There is no recursion, as call chains can be deeper than a stack.
    pub fn walk(
        &mut self,
        starts: impl IntoIterator<Item = NodeId>,
        mut expand: impl FnMut(NodeId, &mut Vec<NodeId>),
    ) -> Vec<NodeId> {
        self.walks += 1;
        let mut pending = Vec::from_iter(starts);
        let mut reached = Vec::new();
        pending.reverse();
        while let Some(node) = pending.pop() {
            if self.last_walk[node] != self.walks {
                self.last_walk[node] = self.walks;
                reached.push(node);
                expand(node, &mut pending);
            }
        }
        reached
    }

    /// Whether the latest walk reached `node`.
    pub fn has_reached(&self, node: NodeId) -> bool {
        self.last_walk[node] == self.walks
    }
}

impl Graph<'_> {
    /// Returns all nodes that a link must hold if it holds `starts`.
    pub fn reach(&self, starts: impl IntoIterator<Item = NodeId>) -> Vec<NodeId> {
        Walker::new(self).walk(starts, |node, pending| pending.extend(self.successors(node)))
    }
}
