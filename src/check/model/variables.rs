//! The sizes that the registered variables have in one image.

use std::collections::{HashMap, HashSet};

use super::device::DeviceCode;
use crate::inventory::registration::MANAGED_SUFFIX;

/// Returns the `registered` variables that `code` defines, each with its size if that is known.
pub(super) fn sizes_in<'p>(
    code: &DeviceCode<'_>,
    registered: &HashSet<&'p [u8]>,
) -> HashMap<&'p [u8], Option<u64>> {
    const OF_SANITIZER: [&[u8]; 3] = [b"__asan_", b"__odr_asan", b"asan.module_"];

    let mut sizes = HashMap::new();
    for symbol in code.symbols.iter().filter(|it| it.is_variable && it.is_defined) {
        if let Some(managed) = symbol.name.strip_suffix(MANAGED_SUFFIX)
            && let Some(&name) = registered.get(managed)
        {
            sizes.insert(name, symbol.size);
        } else if let Some(&name) = registered.get(&*symbol.name)
            && symbol.is_exported
        {
            sizes.entry(name).or_insert(symbol.size);
        }
    }

    // The address sanitizer pads each variable.
    let mut names = code.symbols.iter().map(|symbol| &symbol.name);
    if !sizes.is_empty() && names.any(|name| OF_SANITIZER.iter().any(|it| name.starts_with(it))) {
        for size in sizes.values_mut() {
            *size = None;
        }
    }
    sizes
}
