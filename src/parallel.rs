//! Parallel work whose outcome does not depend on which thread was faster.

use rayon::prelude::*;

use crate::Result;

/// Maps `items` on all cores. Of several errors, the first in order is returned.
pub(crate) fn try_map<'i, T: Sync, U: Send>(
    items: &'i [T],
    map: impl Fn(&'i T) -> Result<U> + Sync + Send,
) -> Result<Vec<U>> {
    // Starting the threads would take longer than listing one small object.
    if items.len() <= 1 {
        return items.iter().map(map).collect();
    }
    items.par_iter().map(map).collect::<Vec<_>>().into_iter().collect()
}

/// Maps `items` on all cores.
pub(crate) fn map<'i, T: Sync, U: Send>(items: &'i [T], map: impl Fn(&'i T) -> U + Sync + Send) -> Vec<U> {
    if items.len() <= 1 { items.iter().map(map).collect() } else { items.par_iter().map(map).collect() }
}
