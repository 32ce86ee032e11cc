//! The result of `nvcc -dlink` was made from other objects than the ones that it is linked with.
//! If only the code of a kernel has changed, the link succeeds and the old kernel runs.
//!
//! Time stamps are not consulted, since copying and archiving change them.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use crate::check::command::line::DeviceLink;
use crate::check::finding::Cause;
use crate::check::model::cubin_contents::{CubinContents, Definition};
use crate::check::model::nvcc_links::{self, LinkedImage, NvccLinks, NvccModule};
use crate::check::model::scope::{Driver, Waiting};
use crate::check::model::{Fact, FileId, Link, Part};
use crate::check::verdict::Verdict;
use crate::check::wording::{IS, listed, listed_symbols, subject};
use crate::check::{Code, Finding};
use crate::naming::{NV_REGISTRATION, NV_WRAPPER};
use crate::text::{raw, show};
use crate::{Format, Image, Result, Target};

const ADVICE: &str = "Run `nvcc -dlink` again, and make its output depend on all its objects and \
                      archives in the build.";

const NO_OBJECTS: &str = "the device code that its device link was made from is not given";
const NOT_COPIED: &str = "its device link does not hold copies of cubins, as when it compiles PTX \
                          or LTO-IR, so the code cannot be compared";
const REGENERATED: &str = "its code differs from that of its objects, but nvlink may have \
                           generated it again, as it does from sm_100 on and with -dlto";

/// Local names such as `$str` are in every object. Names with more copies than this are not
/// compared, which keeps the work linear.
const MOST_COPIES_COMPARED: usize = 64;

pub(super) fn check(link: &Link<'_>) -> Verdict {
    let mut verdict = Verdict::relying_on(link, &[Fact::Containers, Fact::HostSymbols]);
    let all = nvcc_links::find(link);
    if all.is_empty() {
        return verdict;
    }

    check_module_ids(link, &all, &mut verdict);
    for links in &all {
        if !links.has_all_user_modules() {
            verdict.skip(links.part, NO_OBJECTS);
        }
        check_contents(link, links, &mut verdict);
    }
    verdict
}

/// Compares the modules that each device link names with the objects at hand.
fn check_module_ids(link: &Link<'_>, all: &[NvccLinks<'_, '_>], verdict: &mut Verdict) {
    let mut unserved = Vec::from_iter(&link.scope.waiting);
    unserved.retain(|it| it.driver == Driver::Nvcc && !nvcc_links::is_of_device_runtime(it.wants));
    let mut by_source: HashMap<&[u8], &Waiting<'_>> = HashMap::new();
    for &waiting in &unserved {
        by_source.extend(source_in(waiting.wants, NV_REGISTRATION).map(|it| (it, waiting)));
    }

    let mut explained = HashSet::new();
    for links in all.iter().filter(|links| !links.part.is_linked()) {
        let mut removed = Vec::new();
        for &symbol in links.absent.iter().filter(|it| !nvcc_links::is_of_device_runtime(it)) {
            match source_in(symbol, NV_WRAPPER).and_then(|source| by_source.get(source)) {
                Some(waiting) => {
                    explained.insert(waiting.part);
                    verdict.add(recompiled_object(link, links.part, symbol, waiting));
                }
                None if link.log.calls_undefined(symbol) => removed.push(symbol),
                None => {}
            }
        }
        if !removed.is_empty() {
            verdict.add(removed_objects(links.part, &removed));
        }
    }

    unserved.retain(|waiting| !explained.contains(waiting.part));
    check_added_objects(link, all, &unserved, verdict);
}

/// Returns the part of a module id that stands for the source file: a hash of its path, and its
/// name after its length, as in `_4bde4dab_4_a_cu`. The rest of the id changes with the contents.
fn source_in<'s>(symbol: &'s [u8], prefix: &str) -> Option<&'s [u8]> {
    let id = symbol.strip_prefix(prefix.as_bytes())?;
    let mut fields = id.strip_prefix(b"_")?.splitn(3, |&byte| byte == b'_');
    let (_hash, length, rest) = (fields.next()?, fields.next()?, fields.next()?);
    let length: usize = str::from_utf8(length).ok()?.parse().ok()?;
    Some(&id[..id.len() - rest.get(length..)?.len()])
}

fn recompiled_object(
    link: &Link<'_>,
    device_link: &Part<'_>,
    old_symbol: &[u8],
    object: &Waiting<'_>,
) -> Finding {
    let message = format!(
        "{device_link} was device-linked from another compilation of the source of {}. It needs \
         {}, and does not define {}",
        object.part,
        show(old_symbol),
        show(object.wants),
    );
    // Otherwise an input that is not given may have the other compilation.
    let is_certain = link.sees_all_inputs()
        || link.log.calls_undefined(old_symbol)
        || device_link.file == object.part.file;
    let finding = Finding::error(Code::StaleDeviceLink, message).about([old_symbol, object.wants]);
    let finding = finding.at("holds", [device_link]).at("needs", [object.part]).advise(ADVICE);
    if is_certain { finding } else { finding.error_if(false).explaining_nothing() }
}

fn removed_objects(device_link: &Part<'_>, symbols: &[&[u8]]) -> Finding {
    let message = format!(
        "{device_link} was device-linked from an object that is not in this link, so {} undefined",
        subject(symbols.iter().map(show), IS),
    );
    Finding::error(Code::StaleDeviceLink, message)
        .about(symbols)
        .at("needs", [device_link])
        .effect_of(Cause::CodeAbout(Code::HiddenHandle, raw(symbols[0])))
        .advise(format!("Add that object, if the program still has it. Otherwise: {ADVICE}"))
}

/// An object that lies beside a device link and is in none was probably added later.
fn check_added_objects(
    link: &Link<'_>,
    all: &[NvccLinks<'_, '_>],
    unserved: &[&Waiting<'_>],
    verdict: &mut Verdict,
) {
    // Objects outside archives belong together only if the command has no device link for them.
    let is_host_link = link.command.device_link == Some(DeviceLink::Absent);
    let place_of = |part: &Part<'_>| -> Option<Option<FileId>> {
        match (part.is_in_archive(), is_host_link) {
            (true, _) => Some(Some(part.file)),
            (false, true) => Some(None),
            (false, false) => None,
        }
    };

    let mut places: BTreeMap<_, (Vec<&Part<'_>>, Vec<&Part<'_>>)> = BTreeMap::new();
    for links in all.iter().filter(|links| links.modules.iter().any(|it| it.part != links.part)) {
        if let Some(place) = place_of(links.part) {
            places.entry(place).or_default().0.push(links.part);
        }
    }
    for waiting in unserved {
        if let Some((_, added)) = place_of(waiting.part).and_then(|it| places.get_mut(&it)) {
            added.push(waiting.part);
        }
    }

    for (device_links, added) in places.into_values().filter(|(_, added)| !added.is_empty()) {
        let message = format!(
            "{} not in the device link {}, which may be older",
            subject(&added, IS),
            listed(&device_links),
        );
        let finding = Finding::warning(Code::StaleDeviceLink, message).explaining_nothing();
        verdict.add(finding.at("holds", device_links).at("needs", added).advise(ADVICE));
    }
}

/// What the objects have and the device link has not.
#[derive(Default)]
struct Differences<'p> {
    changed: BTreeSet<Vec<u8>>,
    /// The names that the host registers and that the image lacks.
    added: BTreeSet<Vec<u8>>,
    objects: BTreeSet<&'p Part<'p>>,
    targets: BTreeSet<String>,
}

fn check_contents<'p>(link: &Link<'p>, links: &NvccLinks<'_, 'p>, verdict: &mut Verdict) {
    let mut differences = Differences::default();
    for (target, images) in links.images(link) {
        match compare(links, target, &images, &mut differences) {
            Ok(None) => {}
            Ok(Some(reason)) => verdict.skip(links.part, reason),
            Err(_) => verdict.skip(links.part, "one of its images cannot be read"),
        }
    }
    if !differences.objects.is_empty() {
        verdict.add(changed_contents(links.part, &differences));
    }
}

/// A function or variable of a linked image, and what the objects say about it.
struct Linked<'d, 'p> {
    definition: Definition<'d>,
    has_source: bool,
    /// An object that has something else under its name.
    rival: Option<&'p Part<'p>>,
    /// nvlink may have made it from a rival.
    may_be_regenerated: bool,
}

/// The linked images for one target, while the modules are compared with them one at a time.
struct Comparison<'d, 'p> {
    linked: HashMap<Vec<u8>, Vec<Linked<'d, 'p>>>,
    literals: HashSet<&'d [u8]>,
    registered: HashSet<&'p [u8]>,
    added: Vec<(Vec<u8>, &'p Part<'p>)>,
}

/// Adds to `differences`. Returns why the comparison is incomplete, if it is.
fn compare<'p>(
    links: &NvccLinks<'_, 'p>,
    target: &Target,
    images: &[LinkedImage<'_>],
    differences: &mut Differences<'p>,
) -> Result<Option<&'static str>> {
    if links.modules.is_empty() {
        return Ok(None);
    }
    let data: Vec<_> = images.iter().map(LinkedImage::data).collect::<Result<_>>()?;
    let mut comparison = Comparison::new(links, &data)?;

    let mut obstacle = None;
    for module in &links.modules {
        match module.image_for(target) {
            Some(image) if image.format == Format::Cubin => {
                comparison.take(module, image, target)?;
            }
            Some(_) => obstacle = Some(NOT_COPIED),
            None => obstacle = Some("one of its objects has no code for a GPU of its device link"),
        }
    }

    // A name that several objects may define is stale only if none of them has the linked copy.
    let has_read_user_modules = obstacle.is_none() && links.has_all_user_modules();
    let mut stale = Vec::new();
    for linked in comparison.linked.into_values().flatten().filter(|it| !it.has_source) {
        let (Some(rival), definition) = (linked.rival, linked.definition) else { continue };
        let has_seen_all_sources = (definition.is_unique() && links.is_made_from_all)
            || (has_read_user_modules && (definition.is_kernel || links.absent.is_empty()));
        if linked.may_be_regenerated {
            obstacle = obstacle.or(Some(REGENERATED));
        } else if has_seen_all_sources {
            stale.push(rival);
            differences.changed.insert(definition.name);
        }
    }
    for (name, object) in comparison.added {
        stale.push(object);
        differences.added.insert(name);
    }

    if !stale.is_empty() {
        differences.targets.insert(show(target.to_string()));
        differences.objects.extend(stale);
    }
    Ok(obstacle)
}

impl<'d, 'p> Comparison<'d, 'p> {
    fn new(links: &NvccLinks<'_, 'p>, images: &'d [Vec<u8>]) -> Result<Self> {
        let (linked, literals, registered, added) = Default::default();
        let mut comparison = Self { linked, literals, registered, added };
        for image in images {
            let contents = CubinContents::read(image)?;
            comparison.literals.extend(contents.literals.into_values().flatten());
            for definition in contents.definitions {
                let copies = comparison.linked.entry(definition.name.clone()).or_default();
                let (has_source, rival, may_be_regenerated) = Default::default();
                copies.push(Linked { definition, has_source, rival, may_be_regenerated });
            }
        }
        if links.is_made_from_all {
            comparison.registered = links.registered_names();
        }
        Ok(comparison)
    }

    fn take(&mut self, module: &NvccModule<'p>, cubin: &Image, target: &Target) -> Result<()> {
        let data = module.data(cubin)?;
        let contents = CubinContents::read(&data)?;
        let has = |format| module.images().iter().any(|image| image.format == format);
        let may_be_compiled = has(Format::LtoIr) || (has(Format::Ptx) && cubin.target != *target);

        for own in &contents.definitions {
            let Some(copies) = self.linked.get_mut(&own.name) else {
                if self.registered.contains(&*own.name) && !may_be_compiled {
                    self.added.push((own.name.clone(), module.part));
                }
                continue;
            };
            if copies.len() > MOST_COPIES_COMPARED {
                continue;
            }

            // nvlink merges the literals of other functions into those of the kernels that call
            // them, and drops the rest.
            let own_literals = contents.literals.get(&own.name);
            let has_literals = !own.is_kernel
                || own_literals.into_iter().flatten().all(|word| self.literals.contains(word));
            for linked in copies.iter_mut().filter(|it| it.definition.bind == own.bind) {
                if has_literals && own.is_source_of(&linked.definition) {
                    linked.has_source = true;
                } else {
                    linked.rival = Some(module.part);
                    linked.may_be_regenerated |=
                        may_be_compiled || (own.is_code && contents.has_mercury_code);
                }
            }
        }
        Ok(())
    }
}

fn changed_contents(device_link: &Part<'_>, differences: &Differences<'_>) -> Finding {
    let [changed, added] = [&differences.changed, &differences.added]
        .map(|names| Vec::from_iter(names.iter().map(Vec::as_slice)));
    let mut faults = Vec::new();
    if !changed.is_empty() {
        faults.push(format!("has another version of {}", listed_symbols(&changed)));
    }
    if !added.is_empty() {
        faults.push(format!("lacks {}", listed_symbols(&added)));
    }

    let mut objects = Vec::from_iter(differences.objects.iter().copied());
    objects.retain(|&object| object != device_link);
    let sources =
        if objects.is_empty() { "the objects in it".to_owned() } else { listed(&objects) };
    let message = format!(
        "the device link in {device_link} was not made from {sources}: its image for {} {}. The \
         link succeeds, and the program runs the image's code",
        listed(&differences.targets),
        faults.join(", and "),
    );
    Finding::error(Code::StaleDeviceLink, message)
        .about(changed.iter().chain(&added))
        .at("holds", [device_link])
        .at("defines", objects)
        .advise(ADVICE)
}
