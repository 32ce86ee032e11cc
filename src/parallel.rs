//! Parallel work whose outcome does not depend on which thread was faster.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

use rustix::process::{Resource, getrlimit};

use crate::Result;

/// The thread pool, or `None` if threads are not available. Login nodes have many cores, but limit
/// processes and memory.
static POOL: LazyLock<Option<ThreadPool>> = LazyLock::new(|| {
    let is_limited = [Resource::As, Resource::Data]
        .into_iter()
        .any(|it| getrlimit(it).current.is_some_and(|limit| limit < SMALLEST_LIMIT_FOR_THREADS));
    if is_limited { None } else { ThreadPoolBuilder::new().build().ok() }
});

/// Under a lower limit on memory, the stacks and heaps of many threads could leave no memory for
/// the work.
const SMALLEST_LIMIT_FOR_THREADS: u64 = 2 << 30;

fn thread_count() -> usize {
    POOL.as_ref().map_or(1, ThreadPool::current_num_threads)
}

/// Maps `items` on all cores. Of several errors, the first in order is returned.
pub(crate) fn try_map<'i, T: Sync, U: Send>(
    items: &'i [T],
    convert: impl Fn(&'i T) -> Result<U> + Sync + Send,
) -> Result<Vec<U>> {
    map(items, convert).into_iter().collect()
}

/// Fills `data` on all cores. `fill` gets each chunk of `size` bytes, and its offset.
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

/// Like [`map`], with no more than `most` items under way at once.
///
/// A thread of the pool takes up other items whenever it waits for nested work, so the items get
/// threads of their own.
pub(crate) fn map_at_most<'i, T: Sync, U: Send>(
    most: usize,
    items: &'i [T],
    convert: impl Fn(&'i T) -> U + Sync,
) -> Vec<U> {
    let helper_count =
        if items.len() > 1 { most.min(items.len()).min(thread_count()) - 1 } else { 0 };
    let next = AtomicUsize::new(0);
    let work = || {
        let mut done = Vec::new();
        loop {
            let index = next.fetch_add(1, Ordering::Relaxed);
            let Some(item) = items.get(index) else { return done };
            done.push((index, convert(item)));
        }
    };

    let mut done = thread::scope(|scope| {
        let helpers = (0..helper_count).map(|_| thread::Builder::new().spawn_scoped(scope, work));
        let helpers = Vec::from_iter(helpers.flatten());
        let mut done = work();
        for helper in helpers {
            done.extend(helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
        done
    });
    done.sort_unstable_by_key(|&(index, _)| index);
    done.into_iter().map(|(_, result)| result).collect()
}
