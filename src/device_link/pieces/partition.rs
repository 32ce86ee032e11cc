//! Cuts the sequence of clusters into pieces of about equal work.
//!
//! Each boundary between two clusters has a rank, which is a hash of the name that follows the
//! boundary. A range that is too large is cut at its boundary of the highest rank, and so on. As
//! ranks do not depend on sizes or positions, an edit or a new kernel changes only the piece that
//! it falls into.

use std::cmp::Reverse;
use std::ops::Range;

use super::clusters::RootCluster;
use super::cost::Costs;
use super::language::Language;
use super::nodes::{is_only_declared, source_name};
use super::tie::PieceJoin;
use crate::device_graph::{Graph, NodeId, Reason, Walker};

/// All pieces together may cost this percentage of a single link. The estimate is rough, and the
/// promise is 1.5 times the code and, with lld's start-up for each piece, twice the CPU time.
const COST_LIMIT_PERCENT: u64 = 140;
/// The total cost that is allowed however small the link is, so that a small `--piece-size` can
/// split a small program.
const FREE_COST: u64 = super::DEFAULT_PIECE_SIZE;
/// A cut must leave at least this fraction of a full piece on either side.
const SMALLEST_PIECE_DIVISOR: u64 = 3;
/// How many functions are named as the cause where copies would cost too much.
const COSTLY_FUNCTIONS_NAMED: usize = 3;

pub(super) struct PieceRange<'f> {
    pub clusters: Range<usize>,
    pub cost: u64,
    /// The functions that kept the range from being cut further, if any did.
    pub ties: Vec<PieceJoin<'f>>,
}

/// The rank of the boundary in front of a cluster.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum BoundaryRank {
    WithinModule(u64),
    /// Cutting between modules first keeps an edit to one file within few pieces.
    BetweenModules(u64),
    /// Cut first, so that other kernels do not wait for the largest cluster to compile.
    AfterLargestCluster,
}

struct Partitioner<'p, 'f> {
    graph: &'p Graph<'f>,
    costs: &'p Costs<'p, 'f>,
    clusters: &'p [RootCluster<'f>],
    piece_size: u64,
    walker: Walker,
    ranks: Vec<BoundaryRank>,
    /// Prefix sums over the clusters of the cost of the code that only one cluster reaches.
    own_cost_before: Vec<u64>,
}

/// Cuts `clusters` into consecutive ranges, one for each piece. It may reorder `clusters` first,
/// and the ranges refer to the new order.
pub(super) fn partition<'f>(
    graph: &Graph<'f>,
    language: &Language,
    costs: &Costs<'_, 'f>,
    clusters: &mut [RootCluster<'f>],
    piece_size: u64,
) -> Vec<PieceRange<'f>> {
    let mut own_costs = own_costs(graph, costs, clusters);
    let largest = (0..clusters.len())
        .filter(|&index| clusters[index].roots.len() > 1 && own_costs[index] > piece_size)
        .max_by_key(|&index| own_costs[index]);
    if let Some(largest) = largest {
        clusters[..=largest].rotate_right(1);
        own_costs[..=largest].rotate_right(1);
    }

    let mut ranks = ranks(graph, language, clusters);
    if largest.is_some() && clusters.len() > 1 {
        ranks[1] = BoundaryRank::AfterLargestCluster;
    }
    let mut own_cost_before = vec![0];
    for (index, cost) in own_costs.into_iter().enumerate() {
        own_cost_before.push(own_cost_before[index] + cost);
    }

    let walker = Walker::new(graph);
    Partitioner { graph, costs, clusters, piece_size, walker, ranks, own_cost_before }.run()
}

/// Returns, for each cluster, the cost of the code that no other cluster reaches.
fn own_costs(graph: &Graph<'_>, costs: &Costs<'_, '_>, clusters: &[RootCluster<'_>]) -> Vec<u64> {
    #[derive(Clone, Copy, PartialEq)]
    enum Users {
        None,
        One(usize),
        Many,
    }

    // A node changes its state at most twice, so this takes linear time.
    let mut users = graph.node_map(Users::None);
    let mut own_costs = vec![0; clusters.len()];
    for (index, cluster) in clusters.iter().enumerate() {
        let mut pending = cluster.roots.clone();
        while let Some(node) = pending.pop() {
            match users[node] {
                Users::None => {
                    users[node] = Users::One(index);
                    own_costs[index] += costs.of_node(node);
                }
                Users::One(other) if other != index => {
                    users[node] = Users::Many;
                    own_costs[other] -= costs.of_node(node);
                }
                Users::One(_) | Users::Many => continue,
            }
            pending.extend(copied_successors(graph, node));
        }
    }
    own_costs
}

fn copied_successors(graph: &Graph<'_>, node: NodeId) -> impl Iterator<Item = NodeId> {
    graph.successors(node).filter(|&successor| !is_only_declared(graph, successor))
}

fn ranks(
    graph: &Graph<'_>,
    language: &Language,
    clusters: &[RootCluster<'_>],
) -> Vec<BoundaryRank> {
    let mut ranks = Vec::new();
    let mut previous_module = None;
    for cluster in clusters {
        let root = cluster.roots[0];
        let module = graph.module_of(cluster.roots[0]);
        ranks.push(if previous_module == Some(module) {
            BoundaryRank::WithinModule(hash(&[&language.stable_name(graph, root)]))
        } else {
            // Many modules may have one file name, and a rank must differ from its neighbours'.
            let first_definition = graph.nodes_of(module).find(|&node| {
                graph.global(node).is_exported_definition() && !graph.global(node).is_variable()
            });
            let function =
                first_definition.map(|it| language.stable_name(graph, it)).unwrap_or_default();
            BoundaryRank::BetweenModules(hash(&[source_name(graph, module), &function]))
        });
        previous_module = Some(module);
    }
    ranks
}

fn hash(names: &[&[u8]]) -> u64 {
    let mut hasher = blake3::Hasher::new();
    for name in names {
        // A compilation id follows the dot, and it changes with the build folder.
        hasher.update(name.split(|&byte| byte == b'.').next().unwrap_or_default());
    }
    let mut bytes = [0; 8];
    hasher.finalize_xof().fill(&mut bytes);
    u64::from_le_bytes(bytes)
}

impl<'f> Partitioner<'_, 'f> {
    fn run(mut self) -> Vec<PieceRange<'f>> {
        let whole = self.measure(0..self.clusters.len());
        let budget = (whole.cost * COST_LIMIT_PERCENT / 100).max(FREE_COST);

        // Each range has a budget for all the pieces that it will become.
        let mut pending = vec![(whole, budget)];
        let mut finished = Vec::new();
        while let Some((mut part, budget)) = pending.pop() {
            let Some(cut) = self.best_cut(&part) else {
                finished.push(part);
                continue;
            };
            let front = self.measure(part.clusters.start..cut);
            let back = self.measure(cut..part.clusters.end);
            if front.cost + back.cost > budget {
                part.ties = self.costliest_shared(&front, &back);
                finished.push(part);
                continue;
            }

            let spare = budget - front.cost - back.cost;
            let front_budget = front.cost + self.share_of_spare(spare, &front, &back);
            pending.extend([(back, budget - front_budget), (front, front_budget)]);
        }
        finished
    }

    fn reach(&mut self, clusters: Range<usize>) -> Vec<NodeId> {
        let graph = self.graph;
        let roots = self.clusters[clusters].iter().flat_map(|cluster| &cluster.roots).copied();
        self.walker.walk(roots, |node, pending| pending.extend(copied_successors(graph, node)))
    }

    fn measure(&mut self, clusters: Range<usize>) -> PieceRange<'f> {
        let nodes = self.reach(clusters.clone());
        PieceRange { clusters, cost: self.costs.of_link(&nodes), ties: Vec::new() }
    }

    fn is_final(&self, part: &PieceRange<'_>) -> bool {
        part.cost <= self.piece_size || part.clusters.len() < 2
    }

    fn best_cut(&self, part: &PieceRange<'_>) -> Option<usize> {
        if self.is_final(part) {
            return None;
        }
        let Range { start, end } = part.clusters;
        let before = &self.own_cost_before;
        let smallest = self.piece_size.min(before[end] - before[start]) / SMALLEST_PIECE_DIVISOR;
        if self.ranks[start + 1] == BoundaryRank::AfterLargestCluster {
            return Some(start + 1);
        }
        (start + 1..end)
            .filter(|&cut| (before[cut] - before[start]).min(before[end] - before[cut]) >= smallest)
            // Of equal ranks the one in the middle is taken, which keeps the depth logarithmic.
            .max_by_key(|&cut| (self.ranks[cut], Reverse(cut.abs_diff(start.midpoint(end)))))
    }

    /// Returns the share of `front` in the `spare` budget, which both ranges can spend on copies in
    /// further cuts.
    fn share_of_spare(&self, spare: u64, front: &PieceRange<'_>, back: &PieceRange<'_>) -> u64 {
        let [front, back] =
            [front, back].map(|part| if self.is_final(part) { 0 } else { u128::from(part.cost) });
        (u128::from(spare) * front / (front + back).max(1)) as u64
    }

    fn costliest_shared(
        &mut self,
        front: &PieceRange<'_>,
        back: &PieceRange<'_>,
    ) -> Vec<PieceJoin<'f>> {
        let mut shared = self.reach(front.clusters.clone());
        self.reach(back.clusters.clone());
        shared.retain(|&node| self.walker.has_reached(node) && self.graph.has_body(node));
        shared.sort_by_key(|&node| Reverse(self.costs.of_node(node)));
        shared.truncate(COSTLY_FUNCTIONS_NAMED);

        let graph = self.graph;
        let [to, from] = [front, back].map(|part| {
            let mut roots = self.clusters[part.clusters.clone()].iter().map(|it| it.roots[0]);
            let kernel = roots.find(|&root| !graph.global(root).is_variable());
            graph.global(kernel.unwrap_or(self.clusters[part.clusters.start].roots[0])).name
        });
        let symbols = shared.into_iter().map(|node| graph.global(node).name);
        symbols.map(|symbol| PieceJoin { reason: Reason::CostlyCopy, symbol, from, to }).collect()
    }
}
