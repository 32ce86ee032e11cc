//! Small modules for the tests of planners, which then need no compiler.

use crate::format::bitcode::{Global, GlobalKind, Inlining, Linkage, ModuleFacts};

/// Makes a module from a list such as `kernel k: f v; weak function f; extern variable v`. The
/// names after a colon are what a global refers to, and `*` is a call through a pointer. `&f` takes
/// the address of `f`, and `&&f` only passes it to the first callee.
pub(crate) fn module(text: &'static str) -> ModuleFacts<'static> {
    let items = text.split(';').map(|item| item.split_once(':').unwrap_or((item, "")));
    let (heads, bodies): (Vec<&str>, Vec<&str>) = items.unzip();
    let mut globals = Vec::from_iter(heads.into_iter().map(global));

    for (user, body) in bodies.into_iter().enumerate() {
        for word in body.split_whitespace() {
            let name = word.trim_start_matches('&').as_bytes();
            match globals.iter().position(|global| global.name == name) {
                None if word == "*" => globals[user].calls_indirectly = true,
                None => panic!("{word} is not declared"),
                Some(used) if word.starts_with("&&") => {
                    let (callee, _) = globals[user].calls[0];
                    globals[user].mentions.push(used as u32);
                    globals[user].only_passed.push((used as u32, callee));
                }
                Some(used) if word.starts_with('&') || globals[used].is_variable() => {
                    globals[user].mentions.push(used as u32)
                }
                Some(used) => globals[user].calls.push((used as u32, 1)),
            }
        }
    }
    ModuleFacts { globals, ..ModuleFacts::default() }
}

fn global(head: &'static str) -> Global<'static> {
    let words = Vec::from_iter(head.split_whitespace());
    let linkage = match words[0] {
        "weak" => Linkage::Weak,
        "static" => Linkage::Local,
        "extern" => Linkage::Undefined,
        _ => Linkage::Strong,
    };
    let [.., kind, name] = words[..] else { panic!("{head} lacks a kind or a name") };
    let entity = match kind {
        "kernel" => GlobalKind::Kernel,
        "function" => GlobalKind::Function(Inlining::Never),
        _ => GlobalKind::Variable {
            writable: kind == "variable",
            constant: kind != "variable",
            externally_initialized: false,
            address_space: 1,
            value: None,
        },
    };
    Global {
        size: 10,
        is_mergeable: kind == "vtable",
        ..Global::new(name.as_bytes(), entity, linkage)
    }
}
