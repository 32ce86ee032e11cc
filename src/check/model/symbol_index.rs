//! Every place where the inputs of a link have a symbol, in any form.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::LazyLock;

use itertools::Itertools;
use regex::{Captures, Regex};

use super::{Link, LinkInput, LinkInputId, device};
use crate::check::command::line::FileNaming;
use crate::check::command::log::without_spaces;
use crate::device_graph::archive_members::{self, LinkCandidate};
use crate::format::binding::Binding;
use crate::format::bitcode::LinkerSymbol;
use crate::format::device_symbols::is_function_or_variable;
use crate::text::{demangle, listed_up_to, show, show_path};
use crate::{Format, Image, Kind, Result, parallel};

const MOST_INPUTS_NAMED: usize = 12;
/// A template may have thousands of instances, and the log may report each of them as undefined.
const MOST_NAMESAKES: usize = 64;

/// What compilers add to the name of a static kernel or variable, and to that of a kernel's stub.
static DECORATIONS: LazyLock<Regex> = LazyLock::new(|| {
    let ids = r"(?:\.|__)(?:static|intern|anon)(?:\.|__)\w+|_INTERNAL_\w+::";
    Regex::new(&format!(r"{ids}|\(anonymous namespace\)::|__device_stub__"))
        .expect("the pattern is constant")
});

/// The operators whose signs would pass for brackets, or for the end of a return type.
static OPERATORS: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\boperator(\(\)|\[\]|<=>|<<=?|>>=?|->\*?|[<>*]=?|&[&=]?| )")
        .expect("the pattern is constant")
});

#[derive(Clone, Copy)]
pub(in crate::check) struct Occurrence<'p> {
    pub part: &'p LinkInput<'p>,
    /// The image that has the symbol, or `None` for host code.
    pub image: Option<&'p Image>,
    pub binding: Binding,
    pub is_hidden: bool,
    /// The occurrence is a weak reference of device code, which takes no member from an archive.
    is_weak_reference: bool,
    /// The occurrence is in a shared library or a finished image.
    pub is_linked: bool,
    /// The host link or the device link, whichever the code is for, takes the code.
    pub is_taken: bool,
}

pub(in crate::check) struct IndexedSymbol<'p> {
    pub name: Vec<u8>,
    pub demangled: String,
    /// The occurrences, in the order of their inputs.
    pub occurrences: Vec<Occurrence<'p>>,
}

#[derive(Default)]
pub(in crate::check) struct SymbolIndex<'p> {
    pub symbols: Vec<IndexedSymbol<'p>>,
    /// Sentences that name the inputs that were searched, and those that were not.
    pub extent: Vec<String>,
    /// The positions of the symbols, by their plain and their demangled names without spaces.
    by_spelling: HashMap<String, Vec<usize>>,
    defined_by_stem: HashMap<String, Vec<usize>>,
    /// The symbols that are undefined or defined twice, and that the log does not report as
    /// undefined under their own names.
    unlogged_by_stem: HashMap<String, Vec<usize>>,
    /// The hashes of the inputs that were compared. They are cached, since two inputs may share
    /// thousands of symbols.
    digests: RefCell<HashMap<LinkInputId, blake3::Hash>>,
    /// For each language, one input from each file that has finished images.
    pub sealed: HashMap<Kind, Vec<&'p LinkInput<'p>>>,
}

type NamedOccurrences<'p> = Vec<(Vec<u8>, Occurrence<'p>)>;

impl<'p> SymbolIndex<'p> {
    pub fn of(link: &Link<'p>) -> Self {
        let mut parts = [&link.offered[..], &link.shared_libraries].concat();
        parts.sort_unstable();
        let mut index = Self::default();
        let mut all = NamedOccurrences::new();
        let mut unread = Vec::new();
        for (&part, (found, is_whole)) in parts.iter().zip(parallel::map(&parts, |it| read(it))) {
            all.extend(found);
            unread.extend((!is_whole).then(|| part.to_string()));
        }
        mark_taken(link, &mut all);
        for (title, names) in [
            ("Searched", Vec::from_iter(parts.iter().map(|part| show_path(part.path())))),
            ("Not found or left out", link.line.left_out.clone()),
            ("Not read in full", unread),
        ] {
            let names = listed_up_to(MOST_INPUTS_NAMED, names);
            index.extent.extend((!names.is_empty()).then(|| format!("{title}: {names}.")));
        }

        for part in link.parts_with_finished_images() {
            for image in part.inventory.images() {
                let holders = index.sealed.entry(image.kind).or_default();
                holders
                    .extend(holders.last().is_none_or(|it| it.file != part.file).then_some(part));
            }
        }

        let mut by_name: HashMap<Vec<u8>, Vec<Occurrence<'p>>> = HashMap::new();
        let mut names = Vec::new();
        for (name, occurrence) in all {
            let known = by_name.entry(name).or_insert_with_key(|name| {
                names.push(name.clone());
                Vec::new()
            });
            known.push(occurrence);
        }
        let texts = parallel::map(&names, |name| {
            let demangled = demangle(name);
            (stem(&demangled), demangled)
        });
        for (position, (name, (stem, demangled))) in names.into_iter().zip(texts).enumerate() {
            let mut spellings = vec![show(&name), without_spaces(&demangled)];
            spellings.dedup();
            for spelling in spellings {
                index.by_spelling.entry(spelling).or_default().push(position);
            }
            let occurrences = by_name.remove(&name).unwrap_or_default();
            if is_at_fault(&occurrences) && !link.log.calls_undefined(&name) {
                index.unlogged_by_stem.entry(stem.clone()).or_default().push(position);
            }
            if occurrences.iter().any(|it| it.binding != Binding::Undefined) {
                index.defined_by_stem.entry(stem).or_default().push(position);
            }
            index.symbols.push(IndexedSymbol { name, demangled, occurrences });
        }
        index
    }

    pub fn are_copies(&self, first: &LinkInput<'_>, second: &LinkInput<'_>) -> bool {
        let mut digests = self.digests.borrow_mut();
        let mut digest_of = |part: &LinkInput<'_>| {
            *digests.entry(part.id).or_insert_with(|| blake3::hash(part.member.data))
        };
        digest_of(first) == digest_of(second)
    }

    /// Returns the symbols whose plain or demangled name is `spelling`.
    pub fn spelled(
        &self,
        spelling: &str,
    ) -> impl Iterator<Item = &IndexedSymbol<'p>> + use<'_, 'p> {
        let positions = self.by_spelling.get(&without_spaces(spelling));
        positions.into_iter().flatten().map(|&position| &self.symbols[position])
    }

    /// Returns the defined symbols that differ from `demangled` only in signature or compilation
    /// id, with the most similar first.
    pub fn namesakes(&self, demangled: &str) -> Vec<&IndexedSymbol<'p>> {
        self.by_likeness(&self.defined_by_stem, demangled)
    }

    /// Returns the symbols that a log means by `spelling`. Demanglers spell some types differently,
    /// so a name that no input has is taken for its most similar namesake that would fail a link.
    pub fn logged_as(&self, spelling: &str) -> Vec<&IndexedSymbol<'p>> {
        let mut symbols = Vec::from_iter(self.spelled(spelling));
        if symbols.is_empty() && spelling.contains(['(', '<']) {
            symbols.extend(self.by_likeness(&self.unlogged_by_stem, spelling).first());
        }
        symbols
    }

    fn by_likeness(
        &self,
        by_stem: &HashMap<String, Vec<usize>>,
        demangled: &str,
    ) -> Vec<&IndexedSymbol<'p>> {
        let positions = by_stem.get(&stem(demangled)).into_iter().flatten().take(MOST_NAMESAKES);
        let mut symbols = Vec::from_iter(positions.map(|&position| &self.symbols[position]));
        if symbols.len() > 1 {
            // The bits of positive floats are in the order of their values.
            symbols.sort_by_cached_key(|it| {
                Reverse(strsim::sorensen_dice(&it.demangled, demangled).to_bits())
            });
        }
        symbols
    }
}

/// Whether the host code or the device code leaves the symbol undefined, or defines it in two
/// inputs.
fn is_at_fault(occurrences: &[Occurrence<'_>]) -> bool {
    [true, false].into_iter().any(|is_host| {
        let taken = occurrences.iter().filter(|it| it.is_taken && it.image.is_none() == is_host);
        let mut strong = taken.clone().filter(|it| it.binding == Binding::Strong).map(|it| it.part);
        let is_needed = taken.clone().any(|it| it.binding == Binding::Undefined);
        !strong.all_equal() || (is_needed && !taken.clone().any(|it| it.binding.is_exported()))
    })
}

/// Returns a demangled name as its source declares it.
pub(in crate::check) fn undecorated(demangled: &str) -> String {
    DECORATIONS.replace_all(demangled, "").into_owned()
}

/// Returns the qualified name without types, and without the underscores that Fortran appends.
pub(in crate::check) fn stem(demangled: &str) -> String {
    let name = undecorated(demangled);
    let name = OPERATORS.replace_all(&name, |it: &Captures<'_>| {
        format!("operator{}", hex::encode(without_spaces(&it[1])))
    });

    // Remove each pair of brackets with its contents, but keep a `(` where parameters were.
    let mut outline = String::new();
    let mut depth = 0_usize;
    for character in name.chars() {
        if depth == 0 && !"<[{".contains(character) {
            outline.push(character);
        }
        depth += usize::from("<[{(".contains(character));
        depth = depth.saturating_sub(">]})".contains(character).into());
    }
    let name = match outline.rsplit_once('(') {
        Some((before, after)) if !after.starts_with("::") => {
            before.trim_end().rsplit([' ', '*', '&']).next().unwrap_or_default()
        }
        _ => &outline,
    };
    without_spaces(name.trim_end_matches('_'))
}

/// Returns the symbols of `part`, and whether all of its code was read.
fn read<'p>(part: &'p LinkInput<'p>) -> (NamedOccurrences<'p>, bool) {
    let mut found = NamedOccurrences::new();
    let has_host = read_host(part, &mut found).is_ok();
    let has_devices = read_images(part, &mut found).unwrap_or(false);
    (found, has_host && has_devices && part.unseen_code().is_none())
}

fn read_host<'p>(part: &'p LinkInput<'p>, found: &mut NamedOccurrences<'p>) -> Result<()> {
    let is_linked = part.is_linked();
    let mut add = |name: &[u8], binding, is_hidden| {
        let occurrence = Occurrence {
            part,
            image: None,
            binding,
            is_hidden,
            is_weak_reference: false,
            is_linked,
            is_taken: true,
        };
        found.push((name.to_vec(), occurrence));
    };
    let table = part.inventory.elf().map(|elf| elf.symbols()).transpose()?.unwrap_or_default();
    let hidden = table.iter().filter(|it| it.is_hidden()).map(|it| &*it.name);
    let hidden = HashSet::<&[u8]>::from_iter(hidden);
    for symbol in &part.symbols {
        add(&symbol.name, symbol.binding, hidden.contains(&*symbol.name));
    }
    for symbol in table.iter().filter(|it| it.is_local() && is_function_or_variable(it)) {
        add(&symbol.name, Binding::Local, is_linked);
    }
    Ok(())
}

fn read_images<'p>(part: &'p LinkInput<'p>, found: &mut NamedOccurrences<'p>) -> Result<bool> {
    let mut is_whole = true;
    for fat_binary in &part.inventory.fat_binaries {
        let opened = fat_binary.open()?;
        let is_linked = part.is_linked() || !part.is_link_input(fat_binary);
        // PTX lists no functions, and repeats what a cubin beside it says.
        let has_cubin = fat_binary.images.iter().any(|image| image.format == Format::Cubin);
        for image in fat_binary.images.iter().filter(|it| !has_cubin || it.format == Format::Cubin)
        {
            let data = opened.image(image)?;
            let code = device::read(image.format, &data)?;
            is_whole &= is_linked || (code.is_some() && image.format != Format::Ptx);
            for symbol in code.into_iter().flat_map(|code| code.symbols) {
                let binding = match (symbol.is_defined, symbol.is_local, symbol.is_weak) {
                    (false, ..) => Binding::Undefined,
                    (_, true, _) => Binding::Local,
                    (.., true) => Binding::Weak,
                    _ => Binding::Strong,
                };
                let image = Some(image);
                let occurrence = Occurrence {
                    part,
                    image,
                    binding,
                    is_hidden: false,
                    is_weak_reference: symbol.is_weak && !symbol.is_defined,
                    is_linked,
                    is_taken: false,
                };
                found.push((symbol.name.into_owned(), occurrence));
            }
        }
    }
    Ok(is_whole)
}

/// Marks the occurrences in the code that is linked. The device link for a target takes what the
/// compiler driver gives it, and the archive members which that code needs.
fn mark_taken(link: &Link<'_>, all: &mut NamedOccurrences<'_>) {
    let mut links: BTreeMap<_, Vec<_>> = BTreeMap::new();
    let is_same_code = |(_, a): &(_, Occurrence<'_>), (_, b): &(_, Occurrence<'_>)| {
        a.part == b.part && a.image.map(std::ptr::from_ref) == b.image.map(std::ptr::from_ref)
    };
    for code in all.chunk_by_mut(is_same_code) {
        let Occurrence { part, image, is_linked, .. } = code[0].1;
        let Some(image) = image else {
            let is_taken = is_linked || link.scope.has_part(part);
            code.iter_mut().for_each(|(_, occurrence)| occurrence.is_taken = is_taken);
            continue;
        };
        let is_seen = link.command.naming_of(part) != Some(FileNaming::ToLinkerOnly);
        if !is_linked && is_seen && link.is_for_gpu_of(image) {
            let is_lazy = !link.device_link_takes_image(part, image);
            links.entry((image.kind, image.target.processor())).or_default().push((is_lazy, code));
        }
    }

    for mut modules in links.into_values() {
        let candidates = Vec::from_iter(modules.iter().map(|(is_lazy, code)| {
            let shared = code.iter().filter(|(_, it)| it.binding != Binding::Local);
            let symbols = shared.map(|(name, it)| LinkerSymbol {
                name,
                defined: it.binding.is_exported(),
                weak: it.is_weak_reference,
            });
            LinkCandidate::new(*is_lazy, Vec::from_iter(symbols))
        }));
        for position in archive_members::taken(&candidates).order {
            modules[position].1.iter_mut().for_each(|(_, occurrence)| occurrence.is_taken = true);
        }
    }
}

#[cfg(test)]
#[test]
fn a_stem_has_no_types_ids_or_stub_prefix() {
    for name in [
        "n::f(int) const",
        "int* n::f<a<b (*)(int)> >(int)",
        "n::f[abi:cxx11](long).intern.be17",
        "void n::(anonymous namespace)::__device_stub__f<int>(int*)",
        "n::f_",
        "decltype ({parm#1}+(1)) n::f<a()::{lambda(int)#1}>(a()::{lambda(int)#1})",
    ] {
        assert_eq!(stem(name), "n::f", "{name}");
    }
    assert_eq!(stem("n::operator< <int>(int)"), stem("bool n::operator< <long>(long)"));
    assert_eq!(stem("void mass_operator<int>()"), "mass_operator");
    assert_ne!(stem("n::operator<(int)"), stem("n::operator()(int)"));
}
