//! Compares the kernels of files.
//!
//! A file may have one kernel several times for a target: a template in each of its fat binaries,
//! or static kernels of one name. Nothing says which copy became which, so equal copies cancel out
//! first, and the rest are matched in the order of the resources that they use.

use std::cmp::{Ordering, Reverse};
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use itertools::Itertools;

use super::kernel_name::stable_name;
use super::pairing::Pair;
use super::{FunctionsChange, KernelChange, KernelChangeKind, KernelState};
use crate::{Kernel, Target, parallel};

/// Registers, scalar registers, LDS and scratch.
type KernelResources = [u64; 4];

/// The old and the new copies of a kernel, for each target.
type CopiesByTarget<'a> = HashMap<&'a Target, [Vec<&'a Kernel>; 2]>;

/// Returns the kernels that differ. Changes of resources come first, ordered by their ratio. All
/// other changes follow, ordered by the difference in code size.
pub(super) fn changed_kernels(pairs: &[Pair<'_>], with_code: bool) -> Vec<KernelChange> {
    let by_file = parallel::map(pairs, |pair| changes_in(pair, with_code));
    let mut changes = Vec::from_iter(by_file.into_iter().flatten());
    changes.sort_by_cached_key(|change| Reverse(weight(change)));
    changes
}

/// Returns the files and targets whose device functions differ. A listing does not say which
/// kernels call which functions, so the functions of a target are compared as a whole.
pub(super) fn changed_functions(pairs: &[Pair<'_>]) -> Vec<FunctionsChange> {
    let mut changes = Vec::new();
    for pair in pairs {
        let [old, new] = pair.kernels().map(|kernels| {
            let mut hashes: BTreeMap<&Target, BTreeSet<&String>> = BTreeMap::new();
            for kernel in kernels {
                hashes.entry(&kernel.target).or_default().extend(&kernel.functions_hash);
            }
            hashes
        });
        for (target, hashes) in old {
            if new.get(target).is_some_and(|new| *new != hashes) {
                changes.push(FunctionsChange {
                    file: pair.name().to_owned(),
                    target: target.to_string(),
                });
            }
        }
    }
    changes
}

fn changes_in(pair: &Pair<'_>, with_code: bool) -> Vec<KernelChange> {
    let [old_targets, new_targets] = pair.images().map(|images| {
        let with_code = images.iter().filter(|it| it.image.has_machine_code());
        with_code.map(|it| &it.image.target).collect::<HashSet<_>>()
    });

    let mut changes = Vec::new();
    for (name, targets) in by_name(pair) {
        for (target, [old, new]) in targets {
            let Some((change, old, new)) = compare_copies(old, new, with_code) else { continue };
            changes.push(KernelChange {
                file: pair.name().to_owned(),
                target: target.to_string(),
                name: name.clone(),
                change,
                with_target: !old_targets.contains(target) || !new_targets.contains(target),
                old,
                new,
            });
        }
    }
    changes.sort_unstable_by(|a, b| (&a.name, &a.target).cmp(&(&b.name, &b.target)));
    changes
}

fn by_name<'a>(pair: &Pair<'a>) -> HashMap<String, CopiesByTarget<'a>> {
    // A symbol recurs for each target and in both releases. Group by symbol first, so that each is
    // searched for ids only once.
    let mut by_symbol: HashMap<&str, Vec<(usize, &Kernel)>> = HashMap::new();
    for (side, kernels) in pair.kernels().into_iter().enumerate() {
        for kernel in kernels {
            by_symbol.entry(&kernel.name).or_default().push((side, kernel));
        }
    }

    let mut by_name: HashMap<String, CopiesByTarget<'a>> = HashMap::new();
    for (symbol, kernels) in by_symbol {
        let targets = by_name.entry(stable_name(symbol)).or_default();
        for (side, kernel) in kernels {
            targets.entry(&kernel.target).or_default()[side].push(kernel);
        }
    }
    by_name
}

fn compare_copies<'a>(
    mut old: Vec<&'a Kernel>,
    mut new: Vec<&'a Kernel>,
    with_code: bool,
) -> Option<(KernelChangeKind, Option<KernelState>, Option<KernelState>)> {
    for copies in [&mut old, &mut new] {
        copies.sort_unstable_by_key(|&kernel| (resources(kernel), &kernel.name));
    }

    let (change, shown_old, shown_new) = if old.is_empty() {
        (KernelChangeKind::Added, None, new.last().copied())
    } else if new.is_empty() {
        (KernelChangeKind::Removed, old.last().copied(), None)
    } else if let Some((before, after)) = most_changed_copy(&old, &new) {
        (KernelChangeKind::Resources, Some(before), Some(after))
    } else if old.len() != new.len() {
        (KernelChangeKind::Copies, old.last().copied(), new.last().copied())
    } else if code_size(&old) != code_size(&new) {
        (KernelChangeKind::CodeSize, old.last().copied(), new.last().copied())
    } else if with_code && code_hashes(&old) != code_hashes(&new) {
        (KernelChangeKind::Instructions, old.last().copied(), new.last().copied())
    } else {
        return None;
    };
    Some((change, shown_old.map(|it| state(it, &old)), shown_new.map(|it| state(it, &new))))
}

/// Returns the old and the new copy whose resources differ most. Both lists must be sorted by
/// resources, and neither may be empty.
fn most_changed_copy<'a>(
    old: &[&'a Kernel],
    new: &[&'a Kernel],
) -> Option<(&'a Kernel, &'a Kernel)> {
    let mut only_old = Vec::new();
    let mut only_new = Vec::new();
    let mut old = old;
    let mut new = new;
    while let ([before, other_old @ ..], [after, other_new @ ..]) = (old, new) {
        match resources(before).cmp(&resources(after)) {
            Ordering::Equal => (old, new) = (other_old, other_new),
            Ordering::Less => {
                only_old.push(*before);
                old = other_old;
            }
            Ordering::Greater => {
                only_new.push(*after);
                new = other_new;
            }
        }
    }
    only_old.extend(old);
    only_new.extend(new);

    // If the counts differ, compare the copies that use the most resources.
    let matched = only_old.into_iter().rev().zip(only_new.into_iter().rev());
    matched.max_by_key(|(before, after)| distance(resources(before), resources(after)))
}

fn resources(kernel: &Kernel) -> KernelResources {
    [kernel.registers, kernel.scalar_registers.unwrap_or(0), kernel.shared, kernel.scratch]
}

fn code_size(copies: &[&Kernel]) -> u64 {
    copies.iter().fold(0, |sum, kernel| sum.saturating_add(kernel.code_size))
}

fn code_hashes<'a>(copies: &[&'a Kernel]) -> Vec<&'a Option<String>> {
    copies.iter().map(|kernel| &kernel.code_hash).sorted().collect()
}

fn state(shown: &Kernel, copies: &[&Kernel]) -> KernelState {
    KernelState {
        symbol: shown.name.clone(),
        registers: shown.registers,
        scalar_registers: shown.scalar_registers,
        shared: shown.shared,
        scratch: shown.scratch,
        copies: copies.len(),
        code_size: code_size(copies),
    }
}

/// Returns the largest change of any resource, in millionths of the larger value and then as an
/// absolute amount. The ratio comes first because registers and bytes have no common unit. A kernel
/// that begins to spill thus ranks highest.
fn distance(old: KernelResources, new: KernelResources) -> (u128, u64) {
    let changes = old.into_iter().zip(new).map(|(old, new)| {
        let amount = old.abs_diff(new);
        (u128::from(amount) * 1_000_000 / u128::from(old.max(new).max(1)), amount)
    });
    changes.max().unwrap_or_default()
}

fn weight(change: &KernelChange) -> ((u128, u64), u64) {
    let [old_size, new_size] = change.code_sizes();
    let of_resources = match (change.change, &change.old, &change.new) {
        (KernelChangeKind::Resources, Some(old), Some(new)) => {
            let [old, new] = [old, new]
                .map(|it| [it.registers, it.scalar_registers.unwrap_or(0), it.shared, it.scratch]);
            distance(old, new)
        }
        _ => (0, 0),
    };
    (of_resources, old_size.abs_diff(new_size))
}
