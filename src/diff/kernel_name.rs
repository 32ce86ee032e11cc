//! The name of a kernel without the ids that differ from one build to the next.
//!
//! Kernels that end up with the same name are still compared, as copies of one kernel.

use std::sync::LazyLock;

use cpp_demangle::DemangleOptions;
use regex::Regex;

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the pattern is constant")
}

/// With `-rdc`, nvcc puts this prefix on the name of a static kernel. The number is the length of
/// the module's id.
static NVCC_PREFIX: LazyLock<Regex> = LazyLock::new(|| pattern("^__nv_static_([0-9]+)_"));

/// Clang appends the compilation id to a static kernel, and ThinLTO the hash of its module.
static CLANG_SUFFIX: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"(\.(static|intern|anon|llvm)\.|__(static|intern|anon)__)[0-9a-f_]+$")
});

/// An OpenMP region is named after its source's device and inode, its function and its line.
static OPENMP_REGION: LazyLock<Regex> =
    LazyLock::new(|| pattern("^__omp_offloading_[0-9a-f]+_[0-9a-f]+_(.+)_l[0-9]+(_[0-9]+)?$"));

/// The start of a mangled namespace, after its length. nvcc's namespaces hold hashes and the length
/// and name of the source file. The namespaces of CUB, Thrust and rocPRIM hold a version and the
/// build's targets.
static NAMESPACE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        "(?<digits>[0-9]{2,3})(?<start>\
         (?<nvcc>_GLOBAL__N_|_INTERNAL)_([0-9a-f]{8}_)?(?<source>[0-9]{1,3})_|\
         (?<library>CUB|HIPCUB|THRUST|ROCPRIM|_V)_[0-9]{6}_)",
    )
});

/// The name of an anonymous namespace in the Itanium ABI.
const ANONYMOUS: &str = "_GLOBAL__N_1";

pub(super) fn stable_name(symbol: &str) -> String {
    let symbol = without_nvcc_prefix(symbol).unwrap_or(symbol);
    let symbol = CLANG_SUFFIX.replace(symbol, "");
    with_plain_namespaces(&OPENMP_REGION.replace(&symbol, "__omp_offloading_$1"))
}

/// Returns the name that all instances of a kernel template share: without template arguments,
/// function parameters and return type.
pub fn template_name(symbol: &str) -> String {
    let stable = stable_name(symbol);
    let options = DemangleOptions::new().no_params().no_return_type();
    let parsed =
        stable.starts_with("_Z").then(|| cpp_demangle::Symbol::new(&stable).ok()).flatten();
    let Some(full) = parsed.and_then(|it| it.demangle_with_options(&options).ok()) else {
        return stable;
    };

    // Expressions among the arguments are in parentheses, and may have operators such as `<`.
    let mut name = String::new();
    let mut open = Vec::new();
    for character in full.chars() {
        let is_in_arguments = open.contains(&'<');
        match (character, open.last()) {
            ('(', _) | ('<', Some('<') | None) => open.push(character),
            (')', Some('(')) | ('>', Some('<')) => drop(open.pop()),
            _ => {}
        }
        if !is_in_arguments && character != '<' {
            name.push(character);
        }
    }
    name
}

fn without_nvcc_prefix(symbol: &str) -> Option<&str> {
    let prefix = NVCC_PREFIX.captures(symbol)?;
    symbol[prefix[0].len()..].get(prefix[1].parse().ok()?..)?.strip_prefix('_')
}

fn with_plain_namespaces(symbol: &str) -> String {
    let mut name = String::new();
    let mut copied = 0;
    for found in NAMESPACE.captures_iter(symbol) {
        let Some(start) = found.name("start") else { continue };
        let source_length = found.name("source").and_then(|it| it.as_str().parse().ok());
        let least_length = start.len() + source_length.unwrap_or(0);
        let Some((digits, length)) = own_length(&found["digits"], least_length) else { continue };
        let from = start.start() - digits;
        let to = start.start() + length;
        if from < copied || !symbol.is_char_boundary(to) {
            continue;
        }

        let plain = match found.name("nvcc").or(found.name("library")).map(|it| it.as_str()) {
            Some("_GLOBAL__N_") | None => ANONYMOUS,
            Some(stem) => stem,
        };
        name += &symbol[copied..from];
        name += &format!("{}{plain}", plain.len());
        copied = to;
    }
    name + &symbol[copied..]
}

/// Finds a namespace's length prefix at the end of `digits`, and returns its number of digits and
/// its value. The preceding name may end in a digit, as in `3ns135_GLOBAL__N_`, so the prefix is
/// the shortest run of final digits whose value reaches `least`.
fn own_length(digits: &str, least: usize) -> Option<(usize, usize)> {
    (2..=digits.len()).find_map(|count| {
        let length = digits[digits.len() - count..].parse().ok()?;
        if length >= least { Some((count, length)) } else { None }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_go_and_all_else_stays() {
        for (symbol, stable) in [
            ("_ZL2skPi.intern.be17", "_ZL2skPi"),
            ("_ZL2skPi__intern__be17", "_ZL2skPi"),
            ("__nv_static_31__8baa6ee2_4_s_cu_352cc85b_29659__Z2skPi", "_Z2skPi"),
            ("_ZN3ns135_GLOBAL__N__8baa6ee2_4_s_cu__Z2goPi1kEv", "_ZN3ns112_GLOBAL__N_11kEv"),
            ("_ZN33_INTERNAL_8baa6ee2_4_s_cu__Z2goPi1kEv", "_ZN9_INTERNAL1kEv"),
            ("_ZN3cub17CUB_200802_SM_8901kEv", "_ZN3cub3CUB1kEv"),
            ("__omp_offloading_fd01_2a4c_main_l12", "__omp_offloading_main"),
            ("_ZN12_GLOBAL__N_11kEv", "_ZN12_GLOBAL__N_11kEv"),
            ("gemm_128x64_deadbeef", "gemm_128x64_deadbeef"),
        ] {
            assert_eq!(stable_name(symbol), stable);
        }
    }

    #[test]
    fn instances_share_the_name_of_their_template() {
        for (symbol, template) in [
            ("_ZN2ns4gemmIfLi8EEEvPT_", "ns::gemm"),
            ("_ZN2ns4gemmINS_4PairIddEELi16EEEvPT_", "ns::gemm"),
            ("_ZN12_GLOBAL__N_14fillIiEEvPT_.intern.be17", "(anonymous namespace)::fill"),
            ("_Z5applyIZ4mainEUliE_EvT_", "apply"),
            ("_Z5plainPi", "plain"),
            ("c_kernel", "c_kernel"),
        ] {
            assert_eq!(template_name(symbol), template);
        }
    }

    #[test]
    fn any_module_id_gives_the_same_name_and_a_cut_one_no_panic() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let source = String::from_iter((0..random.usize(4..150)).map(|_| random.lowercase()));
            let id = format!("_{:08x}_{}_{source}_{:08x}", random.u32(..), source.len(), 7);
            let outer = format!("3ns{}", random.u8(..10));
            let prefix = format!("__nv_static_{}_{id}_", id.len());
            let length = id.len() + 11;
            let symbol = format!("{prefix}_ZN{outer}{length}_GLOBAL__N_{id}1kEv");
            assert_eq!(stable_name(&symbol), format!("_ZN{outer}12_GLOBAL__N_11kEv"));

            let cut = format!("{}éé", &symbol[..random.usize(..symbol.len())]);
            assert!(stable_name(&cut).len() <= cut.len());
        }
    }
}
