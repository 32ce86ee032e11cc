//! Names by which the files of two releases of a package can be matched.

use std::sync::LazyLock;

use regex::Regex;

/// The pattern for each part of a name that changes from release to release, and its replacement.
const VERSIONED_PARTS: [(&str, &str); 4] = [
    // A wheel in a folder: `foo-1.2-py3-none-any.whl/`.
    (r"(^|/)([^/-]+)-[^/]*\.whl/", "$1$2.whl/"),
    // The folder of a wheel's scripts and data: `foo-1.2.data/`.
    (r"(^|/)([^/-]+)-[^/]*\.data/", "$1$2.data/"),
    // A library's version: `libfoo.so.1.2`.
    (r"\.so(\.[0-9]+)+$", ".so"),
    // The hash that auditwheel gives to a library that it copies in: `libfoo-0a1b2c3d.so`.
    (r"(\.libs/[^/]+?)(-[0-9a-f]{8})+(\.[^/]*)$", "$1$3"),
];

static PATTERNS: LazyLock<[(Regex, &str); 4]> = LazyLock::new(|| {
    VERSIONED_PARTS.map(|(pattern, rest)| (Regex::new(pattern).expect("it is valid"), rest))
});

/// Returns a file's name inside its package without the version numbers and hashes in it.
pub fn without_version(name: &str) -> String {
    let mut name = name.to_owned();
    for (pattern, rest) in PATTERNS.iter() {
        name = pattern.replace_all(&name, *rest).into_owned();
    }
    name
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_versions_and_hashes_go() {
        for (name, stable) in [
            ("lib/libfoo.so.1.2.30", "lib/libfoo.so"),
            ("foo.libs/libbar-0a1b2c3d.so.4", "foo.libs/libbar.so"),
            ("foo-1.2rc1.data/scripts/tool", "foo.data/scripts/tool"),
            ("dist/foo-1.2-py3-none-any.whl/foo/a.so", "dist/foo.whl/foo/a.so"),
            ("lib/libbar-0a1b2c3d.so", "lib/libbar-0a1b2c3d.so"),
            ("lib/Kernels.so-000-gfx90a.hsaco", "lib/Kernels.so-000-gfx90a.hsaco"),
        ] {
            assert_eq!(without_version(name), stable);
        }
    }
}
