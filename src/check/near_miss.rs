//! Why a link cannot use a symbol that its inputs do have in some form.

use std::collections::BTreeMap;

use itertools::Itertools;

pub(super) use super::miss_kind::Miss;
use super::model::symbol_index::{IndexedSymbol, Occurrence, undecorated};
use super::model::{Link, LinkInput};
use crate::format::binding::Binding;
use crate::{Image, Kind, Target};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum CodeSide {
    Host,
    Device,
}

/// For each kind of miss and each input, the symbol's name in that input, and the targets for which
/// the input has the symbol.
pub(super) type Misses<'l, 'p> = BTreeMap<(Miss, &'p LinkInput<'p>), (&'l [u8], Vec<String>)>;

/// What the inputs of a link say about one symbol.
pub(super) struct Tracing<'l, 'p> {
    pub side: CodeSide,
    /// The plain name, if an input has the symbol.
    pub name: Option<&'l [u8]>,
    pub users: Vec<&'p LinkInput<'p>>,
    pub misses: Misses<'l, 'p>,
}

/// Returns the side on which the symbol is at fault. A log does not always show which link has
/// failed, so `logged` counts only if the inputs agree.
fn side_among(occurrences: &[&Occurrence<'_>], logged: CodeSide) -> CodeSide {
    let has_logged_side = occurrences.iter().any(|it| side_of(it) == logged);
    occurrences.first().filter(|_| !has_logged_side).map_or(logged, |it| side_of(it))
}

fn side_of(occurrence: &Occurrence<'_>) -> CodeSide {
    if occurrence.image.is_some() { CodeSide::Device } else { CodeSide::Host }
}

fn add<'l, 'p>(misses: &mut Misses<'l, 'p>, miss: Miss, name: &'l [u8], at: &Occurrence<'p>) {
    let (_, targets) = misses.entry((miss, at.part)).or_insert((name, Vec::new()));
    targets.extend(at.image.map(Image::target_name).filter(|it| !targets.contains(it)));
}

impl<'l, 'p> Tracing<'l, 'p> {
    pub fn of_duplicate(link: &'l Link<'p>, spelling: &str, side: CodeSide) -> Self {
        let symbols = link.symbol_index().logged_as(spelling);
        let name = symbols.first().map(|symbol| &symbol.name[..]);
        let mut strong = Vec::from_iter(symbols.iter().flat_map(|symbol| &symbol.occurrences));
        strong.retain(|it| it.binding == Binding::Strong && !it.is_linked);
        let side = side_among(&strong, side);
        strong.retain(|it| side_of(it) == side && (it.is_taken || side == CodeSide::Device));

        let parts = Vec::from_iter(strong.iter().map(|it| it.part).dedup());
        let miss = match parts[..] {
            [only] if link.command.mention_count(only) > 1 => Miss::SameMember,
            [first, second] if link.symbol_index().are_copies(first, second) => Miss::Copy,
            _ => Miss::SeveralDefinitions,
        };
        let mut misses = Misses::new();
        strong.iter().for_each(|at| add(&mut misses, miss, name.unwrap_or_default(), at));
        Self { side, name, users: Vec::new(), misses }
    }

    pub fn of_undefined(link: &'l Link<'p>, spelling: &str, side: CodeSide) -> Self {
        let symbols = link.symbol_index().logged_as(spelling.split('@').next().unwrap_or_default());
        let mut needs = Vec::from_iter(symbols.iter().flat_map(|symbol| &symbol.occurrences));
        needs
            .retain(|it| it.binding == Binding::Undefined && (it.image.is_none() || !it.is_linked));
        let side = side_among(&needs, side);
        needs.retain(|it| side_of(it) == side);
        if needs.iter().any(|it| it.is_taken) {
            needs.retain(|it| it.is_taken);
        }

        let is_needed = |symbol: &&IndexedSymbol<'_>| {
            symbol.occurrences.iter().any(|it| it.binding == Binding::Undefined)
        };
        let symbol = symbols.iter().copied().find(is_needed).or(symbols.first().copied());
        let demangled = symbol.map_or(spelling, |symbol| &symbol.demangled);

        // Most symbols have a twin on the other side, which is a clue only if the failing side has
        // no definition.
        let mut misses = Misses::new();
        for searched in
            [side, if side == CodeSide::Host { CodeSide::Device } else { CodeSide::Host }]
        {
            let Some(symbol) = symbol.filter(|_| misses.is_empty()) else { break };
            let lacks_target = side == CodeSide::Device && lacks_a_target(link, symbol, &needs);
            for at in definitions(symbol, searched) {
                let miss = match side {
                    CodeSide::Host => miss_on_host(at, symbol, &needs),
                    CodeSide::Device => miss_on_device(at, &needs, lacks_target),
                };
                add(&mut misses, miss, &symbol.name, at);
            }
        }
        // A static symbol may have the name by chance.
        if misses.keys().all(|&(miss, _)| miss == Miss::Local) {
            add_namesakes(&mut misses, link, symbol, demangled, side);
        }
        if let Some(image) = needs.first().and_then(|it| it.image)
            && misses.is_empty()
        {
            for &part in link.symbol_index().sealed.get(&image.kind).into_iter().flatten() {
                misses.insert((Miss::PerhapsSealed, part), Default::default());
            }
        }

        let name = symbol.map(|symbol| &symbol.name[..]);
        Self { side, name, users: needs.iter().map(|it| it.part).dedup().collect(), misses }
    }

    pub fn nearest(&self) -> Option<(Miss, &'p LinkInput<'p>)> {
        self.misses.keys().next().copied()
    }
}

fn lacks_a_target(link: &Link<'_>, symbol: &IndexedSymbol<'_>, needs: &[&Occurrence<'_>]) -> bool {
    let usable = symbol.occurrences.iter().filter(|it| it.binding.is_exported() && !it.is_linked);
    let images = Vec::from_iter(usable.filter_map(|it| it.image));
    let mut gpus: Vec<&Target> = Vec::from_iter(&link.line.targets);
    if gpus.is_empty() {
        gpus.extend(needs.iter().filter_map(|it| Some(&it.image?.target)).unique());
    }
    gpus.iter().any(|gpu| !gpu.unserved_modes(&images).is_empty())
}

fn miss_on_host(
    at: &Occurrence<'_>,
    symbol: &IndexedSymbol<'_>,
    needs: &[&Occurrence<'_>],
) -> Miss {
    let is_template_kernel = || {
        symbol.demangled.contains('<') && at.part.inventory.images().any(|it| it.kind == Kind::Cuda)
    };
    let crosses_library = |need: &&Occurrence<'_>| {
        (need.is_hidden && at.is_linked) || (need.is_linked && at.is_hidden)
    };
    match at.binding {
        _ if at.image.is_some() => Miss::DeviceOnly,
        Binding::Local if at.is_linked => Miss::Hidden,
        Binding::Local if is_template_kernel() => Miss::LocalStub,
        Binding::Local => Miss::Local,
        _ if !at.is_taken => Miss::NotTaken,
        _ if needs.iter().any(crosses_library) => Miss::HiddenReference,
        _ if at.is_linked => Miss::InLibrary,
        _ => Miss::Usable,
    }
}

fn miss_on_device(at: &Occurrence<'_>, needs: &[&Occurrence<'_>], lacks_target: bool) -> Miss {
    let registrars = &at.part.code.registrars;
    let lacks_rdc = !at.part.is_linked()
        && at.part.has_finished_images()
        && !registrars.is_empty()
        && registrars.iter().all(|it| !it.is_device_link);
    // The new driver puts all languages into one device link.
    let link_of = |image: &Image| (!image.container.is_of_new_driver()).then_some(image.kind);
    match at.image {
        _ if lacks_rdc => Miss::WithoutRdc,
        Some(_) if at.is_linked => Miss::Sealed,
        _ if at.binding == Binding::Local && !at.is_linked => Miss::Local,
        None => Miss::HostOnly,
        Some(image)
            if needs.iter().flat_map(|it| it.image).any(|it| link_of(it) != link_of(image)) =>
        {
            Miss::OtherDriver
        }
        Some(_) if lacks_target => Miss::OtherTarget,
        Some(_) if at.is_taken => Miss::Usable,
        Some(_) => Miss::NotSeen,
    }
}

fn definitions<'s, 'p>(
    symbol: &'s IndexedSymbol<'p>,
    side: CodeSide,
) -> impl Iterator<Item = &'s Occurrence<'p>> {
    symbol
        .occurrences
        .iter()
        .filter(move |it| it.binding != Binding::Undefined && side_of(it) == side)
}

fn add_namesakes<'l, 'p>(
    misses: &mut Misses<'l, 'p>,
    link: &'l Link<'p>,
    wanted: Option<&IndexedSymbol<'p>>,
    demangled: &str,
    side: CodeSide,
) {
    let index = link.symbol_index();
    let declared = undecorated(demangled);
    let is_stub = |name: &str| name.contains("__device_stub__");
    for symbol in index.spelled(demangled).chain(index.namesakes(demangled)) {
        let is_wanted = wanted.is_some_and(|wanted| wanted.name == symbol.name);
        if is_wanted || (is_stub(&symbol.demangled) && !is_stub(demangled)) {
            continue;
        }
        let is_same_declaration = undecorated(&symbol.demangled) == declared
            && is_stub(demangled) == is_stub(&symbol.demangled);
        for at in definitions(symbol, side) {
            let miss = match (at.binding, is_same_declaration) {
                (Binding::Local, true) => Miss::Local,
                (Binding::Local, false) => continue,
                (_, false) => Miss::Signature,
                _ if symbol.demangled == demangled => Miss::Mangling,
                // Only a static symbol gets an id.
                _ if declared == demangled => Miss::Local,
                _ => Miss::CompilationId,
            };
            add(misses, miss, &symbol.name, at);
        }
    }

    // nvcc drops an unused static function from the device code, and keeps its host twin.
    for symbol in index.spelled(demangled).filter(|_| side == CodeSide::Device) {
        for at in definitions(symbol, CodeSide::Host)
            .filter(|it| it.binding == Binding::Local && !it.is_linked)
        {
            add(misses, Miss::Local, &symbol.name, at);
        }
    }
}
