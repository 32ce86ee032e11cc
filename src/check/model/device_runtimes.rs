//! The libraries of device code that come with a compiler, and the modules that need them.

use std::collections::{BTreeMap, BTreeSet};

use super::device_links::{TargetLink, UnlinkedModule};
use crate::Kind;
use crate::device_graph::NodeId;
use crate::target::Vendor;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::check) enum DeviceRuntime {
    /// libcudadevrt.a, with which kernels launch kernels.
    Cuda,
    /// ROCm's bitcode libraries, such as ocml.bc.
    Amd,
    OpenMp,
}

impl DeviceRuntime {
    /// Returns the runtime that defines `name` for device code.
    pub fn of(name: &[u8]) -> Option<Self> {
        let starts = |starts: &[&str]| starts.iter().any(|it| name.starts_with(it.as_bytes()));
        if starts(&["__ockl_", "__ocml_", "__oclc_"]) {
            Some(Self::Amd)
        } else if starts(&["__kmpc_", "omp_", "ompx_"]) {
            Some(Self::OpenMp)
        } else if starts(&["__cudaCDP"]) || is_of_cuda_api(name) {
            Some(Self::Cuda)
        } else {
            None
        }
    }

    /// Whether `module` gets its symbols from this runtime. OpenMP code for the CPU gets the same
    /// names from the host's library.
    fn serves(self, module: &UnlinkedModule<'_>) -> bool {
        let vendor = Vendor::of(&module.image.triple, &module.image.target);
        match self {
            Self::Cuda => vendor == Vendor::Nvidia && module.image.kind == Kind::Cuda,
            Self::Amd => vendor == Vendor::Amd,
            Self::OpenMp => vendor != Vendor::Other && module.image.kind == Kind::OpenMp,
        }
    }
}

/// Whether `name` is like `cudaMalloc`.
pub(super) fn is_of_cuda_api(name: &[u8]) -> bool {
    let rest = name.strip_prefix(b"cuda").or(name.strip_prefix(b"cnp"));
    rest.and_then(<[u8]>::first).is_some_and(u8::is_ascii_uppercase)
}

/// For each symbol of a runtime that is used and that no module defines, the positions of the
/// modules that use it.
pub(super) type RuntimeUses = BTreeMap<(DeviceRuntime, Vec<u8>), BTreeSet<usize>>;

pub(super) fn find_uses(all: &[UnlinkedModule<'_>], links: &[TargetLink<'_>]) -> RuntimeUses {
    let mut uses = RuntimeUses::new();
    for link in links {
        let graph = &link.graph;
        let is_wanted = |&node: &NodeId| {
            DeviceRuntime::of(graph.global(node).name).is_some() && graph.is_undefined(node)
        };
        if !graph.nodes().any(|node| is_wanted(&node)) {
            continue;
        }

        for node in graph.reach(link.roots(all, |_| true)).into_iter().filter(is_wanted) {
            let name = graph.global(node).name;
            let user = link.module_of(node);
            if let Some(runtime) = DeviceRuntime::of(name)
                && runtime.serves(&all[user])
            {
                uses.entry((runtime, name.to_vec())).or_default().insert(user);
            }
        }
    }
    uses
}
