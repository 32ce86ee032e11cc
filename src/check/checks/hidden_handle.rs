//! A file needs an offload symbol that a shared library has, but does not export.

use std::collections::{BTreeMap, HashMap, HashSet};

use crate::check::command::line::{DeviceLink, FileNaming};
use crate::check::model::process::{linked_file, links_in_process, may_have_device_code};
use crate::check::model::scope::ObjectDriver;
use crate::check::model::{Fact, Link, LinkInput, Model, registered};
use crate::check::verdict::Verdict;
use crate::check::wording::{NEEDS, listed_symbols, subject};
use crate::check::{Code, Finding};
use crate::inventory::registration::SymbolName;
use crate::naming::{self, NV_WRAPPER, Role};

/// Clang names a kernel's host stub by putting this prefix before the kernel's identifier.
const STUB_PREFIX: &[u8] = b"__device_stub__";
const MOST_LENGTH_DIGITS: usize = 4;

/// The symbols that no file of the process exports, each with the files that need it.
type Unresolved<'p> = BTreeMap<&'p [u8], Vec<&'p LinkInput<'p>>>;

pub(super) fn check(model: &Model<'_>) -> Verdict {
    let mut verdict = Verdict::of_process(model, &[]);
    let links = links_in_process(model);
    let mut libraries = links.clone();
    libraries.retain(|link| linked_file(link).is_some() && may_have_device_code(link));
    if libraries.is_empty() || links.len() < 2 {
        return verdict;
    }

    let unresolved = unresolved(model, &links);
    for library in libraries {
        verdict.examine_link(library, &[Fact::HostSymbols]);
        let Some(file) = linked_file(library) else { continue };
        let Ok(locals) = local_symbols(file) else {
            verdict.skip(file, "its symbol table cannot be read");
            continue;
        };

        if model.is_one_link {
            verdict.findings.extend(handles_left_undefined(&model.links[0], file, &locals));
        }
        let mut wanted = Vec::from_iter(unresolved.keys().copied());
        wanted.retain(|name| unresolved[name].iter().any(|&user| user != file));
        let hidden = hidden_in(library, file, &locals, wanted, &mut verdict);
        if !hidden.is_empty() {
            verdict.add(not_exported(model, file, &hidden, &unresolved));
        }
    }
    verdict
}

fn unresolved<'p>(model: &Model<'p>, links: &[&Link<'p>]) -> Unresolved<'p> {
    let parts = Vec::from_iter(links.iter().flat_map(|link| link.scope.parts.iter().copied()));
    let defined: HashSet<&[u8]> =
        parts.iter().flat_map(|part| part.definitions()).map(|symbol| &*symbol.name).collect();

    let mut unresolved = Unresolved::new();
    for part in parts {
        // If the inputs of a failed link are incomplete, an unseen file may define any symbol that
        // the log does not report as undefined.
        for name in part.needs().filter(|name| !defined.contains(name)) {
            if !model.is_incomplete || !model.log.has_failed() || model.log.calls_undefined(name) {
                unresolved.entry(name).or_default().push(part);
            }
        }
    }
    unresolved
}

fn local_symbols<'p>(file: &LinkInput<'p>) -> crate::Result<HashSet<SymbolName<'p>>> {
    let Some(elf) = file.inventory.elf() else { return Ok(HashSet::new()) };
    let mut symbols = elf.symbols()?;
    symbols.retain(|symbol| symbol.is_defined() && (symbol.is_local() || symbol.is_hidden()));
    Ok(symbols.into_iter().map(|symbol| symbol.name).collect())
}

/// Reports the handles that clang leaves undefined because `library` has them as local symbols.
/// From clang 19 on, the old driver's device link defines only the handles that no file on the link
/// line defines. It counts even the local symbols of a shared library, unless a plain `-l` names
/// the library.
fn handles_left_undefined(
    link: &Link<'_>,
    library: &LinkInput<'_>,
    locals: &HashSet<SymbolName<'_>>,
) -> Option<Finding> {
    let mut handles = Vec::new();
    let mut objects = Vec::new();
    for object in link.scope.waiting.iter().filter(|object| object.driver == ObjectDriver::Old) {
        if let Some(handle) = naming::handle_of(object.wants)
            && !naming::is_common_to_all_links(&handle)
            && locals.contains(&*handle)
        {
            handles.push(handle);
            objects.push(object);
        }
    }

    let has_device_link = link.command.device_link == Some(DeviceLink::Hip);
    let is_searched = link.command.naming_of(library) != Some(FileNaming::AsLibrary);
    let is_logged = handles.iter().any(|handle| link.log.calls_undefined(handle));
    if handles.is_empty() || !has_device_link || !(is_searched || is_logged) {
        return None;
    }

    let message = format!(
        "{} a fat binary handle that {library} has as a local symbol, since it was linked from the \
         same objects. Clang takes the handle for defined, and the host link then misses it",
        subject(objects.iter().map(|object| object.part), NEEDS)
    );
    let lines = link.log.errors_with(naming::HIP_HANDLE);
    let finding = Finding::error(Code::HiddenHandle, message)
        .about(&handles)
        .about(objects.iter().map(|object| object.wants))
        .at("needs", objects.iter().map(|object| object.part))
        .at("holds", [library])
        .quoting(lines)
        .advise("Leave these objects out of one of the two links.");
    Some(finding)
}

/// Returns the names in `wanted` that are kernels, variables or nvcc fat binaries of `library`.
fn hidden_in<'n>(
    library: &Link<'_>,
    file: &LinkInput<'_>,
    locals: &HashSet<SymbolName<'_>>,
    mut wanted: Vec<&'n [u8]>,
    verdict: &mut Verdict,
) -> Vec<&'n [u8]> {
    // In a stripped library we can only search the strings for a name. A C function's name is the
    // suffix of too many strings, and any match would make us inflate all images.
    wanted.retain(|name| {
        let is_distinctive = is_mangled_users_name(name)
            || name.starts_with(STUB_PREFIX)
            || Role::of(name) == Some(Role::FatBinary);
        locals.contains(*name) || is_distinctive || library.log.calls_undefined(name)
    });

    // An object may need both the handle and the stub of a kernel.
    let mut symbols: HashMap<Vec<u8>, Vec<&[u8]>> = HashMap::new();
    for symbol in wanted {
        for name in registered_names(symbol) {
            symbols.entry(name).or_default().push(symbol);
        }
    }
    let strings = Vec::from_iter(symbols.keys().map(Vec::as_slice));
    let (module_ids, names): (HashSet<_>, HashSet<_>) = registered::among_strings(file, &strings)
        .into_iter()
        .partition(|name| symbols[*name][0].starts_with(NV_WRAPPER.as_bytes()));

    let definitions = registered::in_images(library, &names);
    verdict.skip_gaps(&definitions.gaps);
    let found = definitions.by_name.into_keys().chain(module_ids);
    let mut hidden = Vec::from_iter(found.flat_map(|name| &symbols[name]).copied());
    hidden.sort_unstable();
    hidden
}

/// Whether `symbol` is a mangled name from outside the standard library. Every C++ file needs
/// symbols of the standard library, and those do not justify a search.
fn is_mangled_users_name(symbol: &[u8]) -> bool {
    const COMPILERS_NAMESPACES: [&[u8]; 2] = [b"9__gnu_cxx", b"10__cxxabiv1"];
    let Some(name) = symbol.strip_prefix(b"_ZN").or(symbol.strip_prefix(b"_Z")) else {
        return false;
    };
    name.first().is_some_and(u8::is_ascii_digit)
        && !COMPILERS_NAMESPACES.iter().any(|namespace| name.starts_with(namespace))
}

/// Returns the strings that may stand for `symbol` in the registration code of its file.
fn registered_names(symbol: &[u8]) -> Vec<Vec<u8>> {
    if let Some(module_id) = symbol.strip_prefix(NV_WRAPPER.as_bytes()) {
        return vec![module_id.to_vec()];
    }
    if let Some(unmangled) = symbol.strip_prefix(STUB_PREFIX) {
        return vec![unmangled.to_vec()];
    }
    let Some(start) = memchr::memmem::find(symbol, STUB_PREFIX) else {
        return vec![symbol.to_vec()];
    };
    let before = &symbol[..start];
    let after = &symbol[start + STUB_PREFIX.len()..];

    // A mangled identifier follows its length, and the namespace before the length may end in
    // digits too. So try each number of digits as the length.
    let mut names = Vec::new();
    for digits in 1..=before.len().min(MOST_LENGTH_DIGITS) {
        let (scope, length) = before.split_at(before.len() - digits);
        let Ok(length) = String::from_utf8_lossy(length).parse::<usize>() else { break };
        if let Some(own_length) = length.checked_sub(STUB_PREFIX.len()) {
            names.push([scope, own_length.to_string().as_bytes(), after].concat());
        }
    }
    names
}

fn not_exported(
    model: &Model<'_>,
    library: &LinkInput<'_>,
    hidden: &[&[u8]],
    unresolved: &Unresolved<'_>,
) -> Finding {
    let mut users = Vec::from_iter(hidden.iter().flat_map(|name| &unresolved[name]).copied());
    users.retain(|&user| user != library);
    let message = format!(
        "{} {}, which {library} has but does not export",
        subject(&users, NEEDS),
        listed_symbols(hidden)
    );

    // A shared library's undefined symbols may come from files that are not among the inputs.
    let is_whole_program = model.is_one_link
        && model.links[0].sees_all_inputs()
        && model.links[0].line.makes_program()
        && users.iter().any(|user| !user.is_linked());
    let is_logged = hidden.iter().any(|name| model.log.calls_undefined(name));

    let advice = if hidden.iter().all(|name| name.starts_with(NV_WRAPPER.as_bytes())) {
        "Another device link includes an object of the library. Leave that object out of it."
    } else {
        "Launch each kernel, and access each variable, from a function of its own library. Or \
         export them: give them default visibility, and keep them global in the version script. \
         nvcc 13 also needs --device-entity-has-hidden-visibility=false, and for templates \
         -static-global-template-stub=false. Variables need relocatable device code."
    };
    Finding::error(Code::HiddenHandle, message)
        .error_if(is_whole_program || is_logged)
        .about(hidden)
        .at("needs", users)
        .at("holds", [library])
        .advise(advice)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stub_leads_to_its_kernel() {
        for (stub, kernel) in [
            ("__device_stub__scale", "scale"),
            ("_Z17__device_stub__pkPi", "_Z2pkPi"),
            ("_ZN2v123__device_stub__multiplyIiEEvPT_", "_ZN2v18multiplyIiEEvPT_"),
            ("_Z123__device_stub__long", "_Z108long"),
            ("_Z5scalePi", "_Z5scalePi"),
        ] {
            assert!(registered_names(stub.as_bytes()).contains(&kernel.into()), "{stub}");
        }
    }
}
