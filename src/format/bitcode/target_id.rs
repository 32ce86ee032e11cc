//! The target id of a module. Up to LLVM 23 each function states it. From LLVM 24 on, the triple
//! names the processor, and module flags give the modes.

use super::facts::ModuleFacts;

/// Each mode of a target id, and the module flag that sets it. Without the flag, code suits both
/// settings.
pub const MODE_FLAGS: [(&str, &[u8]); 2] =
    [("sramecc", b"amdgpu.sramecc"), ("xnack", b"amdgpu.xnack")];

/// Returns the module's target id. `of_functions` is the id that the function attributes give,
/// which may be empty.
pub(super) fn target_id(module: &ModuleFacts<'_>, of_functions: String) -> String {
    let mut id = of_functions;
    if id.is_empty() {
        id = processor_in_triple(&module.triple).unwrap_or_default();
    }
    if id.is_empty() || id.contains(':') {
        return id;
    }
    for (mode, flag) in MODE_FLAGS {
        if let Some(value) = module.numeric_flag(flag) {
            id += &format!(":{mode}{}", if value == 0 { '-' } else { '+' });
        }
    }
    id
}

fn processor_in_triple(triple: &str) -> Option<String> {
    let version = triple.split('-').next()?.strip_prefix("amdgpu")?;
    let (major, rest) = version.split_once('.').unwrap_or((version, ""));
    major.parse::<u8>().ok()?;
    Some(match (rest.len(), rest.strip_suffix('s')) {
        (0, _) => format!("gfx{major}-generic"),
        (1, _) => format!("gfx{major}-{rest}-generic"),
        (_, Some(rest)) => format!("gfx{major}{rest}-strict"),
        (_, None) => format!("gfx{major}{rest}"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_triples_of_clang_24_name_their_processors() {
        for (architecture, processor) in [
            ("amdgpu9.0a", Some("gfx90a")),
            ("amdgpu11.00", Some("gfx1100")),
            ("amdgpu12.50s", Some("gfx1250-strict")),
            ("amdgpu9.4", Some("gfx9-4-generic")),
            ("amdgpu12", Some("gfx12-generic")),
            ("amdgpu", None),
            ("amdgcn", None),
        ] {
            let triple = format!("{architecture}-amd-amdhsa");
            assert_eq!(processor_in_triple(&triple).as_deref(), processor);
        }
    }
}
