//! A program and its shared libraries as the dynamic loader joins them: whose definition of a
//! symbol each of them gets.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::OsStr;
use std::fmt;

use super::exports::Exports;
use super::gaps::Gap;
use super::{Fact, Link, LinkInput, Model};

/// A loaded file's position in its process.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(in crate::check) struct LoadedFileId(pub usize);

/// The programs and shared libraries that may have device code. The process is empty if there are
/// fewer than two.
#[derive(Default)]
pub(in crate::check) struct Process<'m, 'p> {
    pub units: Vec<LoadedFile<'m, 'p>>,
    /// The inputs whose exports are unknown.
    pub gaps: Vec<Gap<'p>>,
    is_one_link: bool,
}

/// A program or shared library, or the one that a link is about to make.
pub(in crate::check) struct LoadedFile<'m, 'p> {
    pub id: LoadedFileId,
    pub link: &'m Link<'p>,
    pub exports: Exports<'p>,
    /// The file's place in the loader's search order, if the file is the program or the program
    /// asks for it.
    rank: Option<usize>,
}

impl<'m, 'p> Process<'m, 'p> {
    pub fn of(model: &'m Model<'p>) -> Self {
        let mut process = Self { is_one_link: model.is_one_link, ..Self::default() };
        let links = links_in_process(model);
        if links.iter().filter(|link| may_have_device_code(link)).count() < 2 {
            return process;
        }

        let mut host_only_programs = Vec::new();
        for link in links {
            let exports = match linked_file(link) {
                Some(part) => Exports::of_linked_file(part),
                None => Exports::of_objects(link),
            };
            match exports {
                Ok(exports) if may_have_device_code(link) => {
                    process.gaps.extend(link.gaps(Fact::HostSymbols));
                    let id = LoadedFileId(process.units.len());
                    process.units.push(LoadedFile { id, link, exports, rank: None });
                }
                Ok(exports) if exports.is_program => host_only_programs.push(exports),
                Err(_) if may_have_device_code(link) => {
                    let reason = "its dynamic symbols cannot be read";
                    process.gaps.extend(link.scope.parts.iter().map(|&part| Gap { part, reason }));
                }
                _ => {}
            }
        }

        let has_program = !host_only_programs.is_empty()
            || process.units.iter().any(|unit| unit.exports.is_program);
        let ranks = if !model.is_one_link {
            process.ranks_by_needed_libraries(&host_only_programs)
        } else if has_program {
            // The loader searches the libraries in the order of the link line.
            Vec::from_iter((0..process.units.len()).map(Some))
        } else {
            Vec::new()
        };
        for (unit, rank) in process.units.iter_mut().zip(ranks) {
            unit.rank = rank;
        }
        process
    }

    /// Returns each file's place in the loader's search order. The list is empty unless there is
    /// exactly one program, since several programs have no single order.
    fn ranks_by_needed_libraries(&self, host_only_programs: &[Exports<'_>]) -> Vec<Option<usize>> {
        let all = self.units.iter().map(|unit| &unit.exports).chain(host_only_programs);
        let programs = Vec::from_iter(all.filter(|exports| exports.is_program));
        let [program] = programs[..] else { return Vec::new() };

        let mut ranks = Vec::new();
        for unit in &self.units {
            let position = program.needed.iter().position(|name| unit.is_called(name));
            ranks.push(if unit.exports.is_program { Some(0) } else { position.map(|it| it + 1) });
        }
        ranks
    }

    pub fn unit(&self, id: LoadedFileId) -> &LoadedFile<'m, 'p> {
        &self.units[id.0]
    }

    /// Whether it is certain that `a` and `b` meet in one search order. Two plugins may be loaded
    /// with `RTLD_LOCAL`, or never together.
    pub fn loads_both(&self, a: &LoadedFile<'_, '_>, b: &LoadedFile<'_, '_>) -> bool {
        self.is_one_link || (a.rank.is_some() && b.rank.is_some()) || a.needs(b) || b.needs(a)
    }

    /// Returns each pair of files that may be loaded together and that have a name in common, with
    /// the common names in order. `names` has one list of names for each file.
    pub fn pairs_sharing<'n>(
        &self,
        names: impl IntoIterator<Item = impl IntoIterator<Item = &'n [u8]>>,
    ) -> BTreeMap<[LoadedFileId; 2], Vec<&'n [u8]>> {
        let mut holders: HashMap<&[u8], Vec<&LoadedFile<'_, '_>>> = HashMap::new();
        for (unit, names) in self.units.iter().zip(names) {
            for name in names {
                holders.entry(name).or_default().push(unit);
            }
        }

        let mut pairs: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (name, units) in holders {
            for (position, b) in units.iter().enumerate() {
                for a in units[..position].iter().filter(|a| a.may_precede(b) || b.may_precede(a)) {
                    pairs.entry([a.id, b.id]).or_default().push(name);
                }
            }
        }
        for names in pairs.values_mut() {
            names.sort_unstable();
        }
        pairs
    }
}

impl<'p> LoadedFile<'_, 'p> {
    /// Whether the loader may search this file before `other`. The loader never loads two programs,
    /// or two libraries with one soname.
    pub fn may_precede(&self, other: &Self) -> bool {
        let own = &self.exports;
        let others = &other.exports;
        if others.is_program || (own.soname.is_some() && own.soname == others.soname) {
            return false;
        }
        own.is_program || self.rank.unwrap_or(usize::MAX) <= other.rank.unwrap_or(usize::MAX)
    }

    /// Whether the references of `other` to its own `symbol` bind to this file, if this file is
    /// searched first.
    pub fn preempts(&self, other: &Self, symbol: &[u8]) -> bool {
        let (Some(own), Some(others)) =
            (self.exports.symbols.get(symbol), other.exports.symbols.get(symbol))
        else {
            return false;
        };
        let has_two_versions = own.version.is_some() && others.version.is_some();
        others.is_preemptible && !(has_two_versions && own.version != others.version)
    }

    /// Whether one of the two files may get the other's definition of `symbol`.
    pub fn may_share(&self, other: &Self, symbol: &[u8]) -> bool {
        (self.may_precede(other) && self.preempts(other, symbol))
            || (other.may_precede(self) && other.preempts(self, symbol))
    }

    /// Returns why the file may not export what its objects suggest.
    pub fn doubt_about_exports(&self) -> Option<&'static str> {
        if linked_file(self.link).is_none() && self.link.line.exports.has_export_list {
            return Some(
                "a version script or --exclude-libs may hide the symbols that it shares with a \
                 library; run `verify` on the linked files",
            );
        }
        None
    }

    /// Returns the linked file, or else the objects that mention one of `symbols`.
    pub fn parts_with(&self, symbols: &[impl AsRef<[u8]>]) -> Vec<&'p LinkInput<'p>> {
        let symbols: HashSet<&[u8]> = symbols.iter().map(AsRef::as_ref).collect();
        let mut parts = self.link.scope.parts.clone();
        parts.retain(|part| {
            part.is_linked() || part.symbols.iter().any(|symbol| symbols.contains(&*symbol.name))
        });
        parts
    }

    fn needs(&self, library: &LoadedFile<'_, '_>) -> bool {
        self.exports.needed.iter().any(|name| library.is_called(name))
    }

    fn is_called(&self, name: &str) -> bool {
        if let Some(soname) = self.exports.soname {
            return soname == name;
        }
        let file_name = name.rsplit('/').next().map(OsStr::new);
        linked_file(self.link).is_some_and(|part| part.path().file_name() == file_name)
    }
}

impl fmt::Display for LoadedFile<'_, '_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match linked_file(self.link) {
            Some(part) => part.fmt(formatter),
            None if self.exports.is_program => formatter.write_str("the program"),
            None => formatter.write_str("the library being linked"),
        }
    }
}

/// Returns the links that may be loaded together. The objects that `verify` gets beside a library
/// are often the objects that the library was made from, so they count only if they are a whole
/// program.
pub(in crate::check) fn links_in_process<'m, 'p>(model: &'m Model<'p>) -> Vec<&'m Link<'p>> {
    if model.options.separately && !model.is_one_link {
        return Vec::new();
    }
    let mut links = Vec::from_iter(model.all_links());
    links.retain(|link| model.is_one_link || link.command.is_final || linked_file(link).is_some());
    links
}

/// Returns the program or shared library, if `link` stands for a file that is linked already.
pub(in crate::check) fn linked_file<'p>(link: &Link<'p>) -> Option<&'p LinkInput<'p>> {
    link.scope.parts.first().copied().filter(|part| part.is_linked())
}

pub(in crate::check) fn may_have_device_code(link: &Link<'_>) -> bool {
    link.scope.parts.iter().any(|part| !part.is_host_only())
}
