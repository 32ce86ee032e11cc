//! Parallel work whose outcome does not depend on which thread was faster.

use std::sync::LazyLock;

use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::Result;

/// None where threads cannot be had: login nodes have many cores, and limits on processes and
/// memory.
static POOL: LazyLock<Option<ThreadPool>> = LazyLock::new(|| ThreadPoolBuilder::new().build().ok());

/// Returns how many threads a library that starts its own may use.
pub(crate) fn thread_count() -> usize {
    POOL.as_ref().map_or(1, ThreadPool::current_num_threads)
}

/// Maps `items` on all cores. Of several errors, the first in order is returned.
pub(crate) fn try_map<'i, T: Sync, U: Send>(
    items: &'i [T],
    convert: impl Fn(&'i T) -> Result<U> + Sync + Send,
) -> Result<Vec<U>> {
    map(items, convert).into_iter().collect()
}

/// Has all cores fill `data`. `fill` gets each chunk of `size` bytes, and its offset.
pub(crate) fn fill_chunks(
    data: &mut [u8],
    size: usize,
    fill: impl Fn(usize, &mut [u8]) + Sync + Send,
) {
    let fill = |(index, chunk): (usize, &mut [u8])| fill(index * size, chunk);
    match POOL.as_ref() {
        Some(pool) => pool.install(|| data.par_chunks_mut(size).enumerate().for_each(fill)),
        None => data.chunks_mut(size).enumerate().for_each(fill),
    }
}

/// Maps `items` on all cores.
pub(crate) fn map<'i, T: Sync, U: Send>(
    items: &'i [T],
    convert: impl Fn(&'i T) -> U + Sync + Send,
) -> Vec<U> {
    // Starting the threads would take longer than listing one small object.
    match (items.len() > 1).then(|| POOL.as_ref()).flatten() {
        Some(pool) => pool.install(|| items.par_iter().map(convert).collect()),
        None => items.iter().map(convert).collect(),
    }
}
