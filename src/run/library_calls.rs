//! The functions that LLVM's code generator may call, although no bitcode does.
//!
//! lld extracts each archive member that defines such a library call. lld's list differs between
//! versions, so the list here errs towards naming too many.

use crate::toolchain::Tool;

/// The C library's mathematical functions, without the suffix for their type.
const MATHEMATICS: &str = "acos asin atan atan2 cbrt ceil copysign cos cosh exp exp10 exp2 fabs \
    floor fma fmax fmaximum fmaximum_num fmin fminimum fminimum_num fmod frexp ldexp llrint llround \
    log log10 log2 lrint lround modf nearbyint pow rint round roundeven sin sincos sincospi sinh \
    sqrt tan tanh trunc";
const TYPE_SUFFIXES: [&str; 4] = ["", "f", "l", "f128"];
const OTHERS: &str = "abort bzero calloc fegetenv fegetmode fesetenv fesetmode memcpy memmove memset \
    _Unwind_Resume";
/// The prefixes of ROCm's device libraries. Any other name that starts with two underscores may
/// belong to compiler-rt.
const OF_ROCM: [&str; 8] = [
    "__assert",
    "__clang_",
    "__cxa_deleted_virtual",
    "__cxa_pure_virtual",
    "__hip_",
    "__ockl_",
    "__oclc_",
    "__ocml_",
];

pub(super) fn may_be_library_call(name: &[u8], lld: &Tool) -> bool {
    // Upstream dropped most library calls for AMD GPUs before 19.1, and AMD's 19.0 may be older
    // than that.
    match (lld.major_version, &*lld.release) {
        (..=18, _) | (19, "19.0.0") => is_in_longest_list(name),
        (19..=21, _) => name.starts_with(b"__atomic_"),
        _ => false,
    }
}

fn is_in_longest_list(name: &[u8]) -> bool {
    let Ok(name) = str::from_utf8(name) else { return false };
    if name.starts_with("_Z") {
        return false;
    }
    if name.starts_with("__") {
        return !OF_ROCM.iter().any(|start| name.starts_with(start));
    }
    let mut suffixes = MATHEMATICS.split(' ').filter_map(|stem| name.strip_prefix(stem));
    suffixes.any(|suffix| TYPE_SUFFIXES.contains(&suffix)) || OTHERS.split(' ').any(|it| it == name)
}
