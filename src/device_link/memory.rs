//! How much memory a device link will need, and how much there is.

use std::path::Path;

/// The memory that lld uses before it has read any input.
const IDLE_LINKER: u64 = 96 << 20;
const BYTES_PER_INSTRUCTION: u64 = 1200;
/// Debug information makes bitcode large without adding instructions.
const BYTES_PER_INPUT_BYTE: u64 = 20;

pub(super) fn needed_by_link(instructions: u64, input_size: u64) -> u64 {
    IDLE_LINKER + instructions * BYTES_PER_INSTRUCTION + input_size * BYTES_PER_INPUT_BYTE
}

/// Returns four fifths of the free memory, or of the control group's limit in a batch job or a
/// container, whichever is lower.
pub(super) fn default_budget() -> u64 {
    let read = |path: &Path| std::fs::read_to_string(path).unwrap_or_default();
    let free = read(Path::new("/proc/meminfo")).lines().find_map(|line| {
        line.strip_prefix("MemAvailable:")?
            .trim()
            .strip_suffix(" kB")?
            .parse::<u64>()
            .ok()
            .map(|kibibytes| kibibytes << 10)
    });
    let mut limits = Vec::from_iter(free);
    for line in read(Path::new("/proc/self/cgroup")).lines() {
        let (root, file, group) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", group] => ("/sys/fs/cgroup", "memory.max", group),
            [_, "memory", group] => ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", group),
            _ => continue,
        };
        let ancestors = Path::new(group.trim_start_matches('/')).ancestors();
        limits.extend(ancestors.filter_map(|group| {
            read(&Path::new(root).join(group).join(file)).trim().parse::<u64>().ok()
        }));
    }
    limits.into_iter().min().map_or(u64::MAX, |limit| limit / 5 * 4)
}
