//! Names for OpenMP's kernels that survive an edit.
//!
//! A kernel is called `__omp_offloading_DEVICE_INODE_FUNCTION_lLINE`, and that is also the prefix
//! of its environments and outlined regions. A new line, an editor that replaces the file or a
//! second checkout would rename them all. So pieces are cut and compiled under other names, which
//! hold only the function and a count, and their objects get the real names back.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::LazyLock;

use regex::bytes::Regex;

use crate::naming::OPENMP_KERNEL_PREFIX;

type KernelRenames = HashMap<Vec<u8>, Vec<u8>>;

#[derive(Default)]
pub(crate) struct KernelNames {
    to_stable: KernelRenames,
    to_real: KernelRenames,
}

impl KernelNames {
    /// Assigns a stable name to each of `kernels`, which must be in link order.
    pub fn new<'n>(kernels: impl Iterator<Item = &'n [u8]>) -> Self {
        static KERNEL: LazyLock<Regex> = LazyLock::new(|| {
            let pattern = r"(?s-u)^__omp_offloading_[0-9a-f]+_[0-9a-f]+_(.+)_l[0-9]+(?:_[0-9]+)?$";
            Regex::new(pattern).expect("the pattern is constant")
        });
        let mut names = Self::default();
        let mut counts: HashMap<&[u8], usize> = HashMap::new();
        for kernel in kernels {
            let Some((_, [function])) = KERNEL.captures(kernel).map(|it| it.extract()) else {
                continue;
            };
            let count = counts.entry(function).or_default();
            *count += 1;
            let stable =
                [OPENMP_KERNEL_PREFIX, b"in_", function, format!("_k{count}").as_bytes()].concat();
            names.to_stable.insert(kernel.to_vec(), stable.clone());
            names.to_real.insert(stable, kernel.to_vec());
        }
        names
    }

    pub fn stable<'n>(&self, name: &'n [u8]) -> Cow<'n, [u8]> {
        with_start_renamed(name, &self.to_stable)
    }

    pub fn real<'n>(&self, name: &'n [u8]) -> Cow<'n, [u8]> {
        with_start_renamed(name, &self.to_real)
    }
}

/// Renames the kernel name that `name` starts with. The longest match wins, since `…_l7` is also a
/// prefix of a second kernel `…_l7_1`.
fn with_start_renamed<'n>(name: &'n [u8], renames: &KernelRenames) -> Cow<'n, [u8]> {
    if renames.is_empty() || !name.starts_with(OPENMP_KERNEL_PREFIX) {
        return name.into();
    }
    for end in std::iter::once(name.len()).chain(memchr::memrchr2_iter(b'_', b'.', name)) {
        if let Some(new) = renames.get(&name[..end]) {
            return [new, &name[end..]].concat().into();
        }
    }
    name.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stable_names_are_distinct_lead_back_and_ignore_the_position() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let functions =
                [(); 6].map(|()| random.choice(["f", "f_l1", "_Z1gv", "f_k1"]).unwrap());
            let suffix =
                random.choice(["", ".kd", "_kernel_environment", "_omp_outlined.3"]).unwrap();
            let stable_names = [(); 2].map(|()| {
                let inode = random.u32(..);
                let line = random.u32(..20);
                let kernels = (0..).zip(functions).map(|(count, function)| match count {
                    0 => format!("__omp_offloading_fe_{inode:x}_{function}_l{line}"),
                    _ => format!("__omp_offloading_fe_{inode:x}_{function}_l{line}_{count}"),
                });
                let kernels = Vec::from_iter(kernels);
                let names = KernelNames::new(kernels.iter().map(|kernel| kernel.as_bytes()));
                let stable = |kernel: &String| {
                    let symbol = [kernel.as_bytes(), suffix.as_bytes()].concat();
                    let stable = names.stable(&symbol).into_owned();
                    assert_eq!(names.real(&stable), symbol);
                    stable
                };
                Vec::from_iter(kernels.iter().map(stable))
            });
            assert_eq!(stable_names[0], stable_names[1]);
        }
    }
}
