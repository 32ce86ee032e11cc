//! Compares the functions and variables in the images of a device link with those of its objects.

use std::collections::{BTreeSet, HashMap, HashSet};

use crate::check::model::cubin_contents::{CubinContents, CubinDefinition};
use crate::check::model::nvcc_links::{LinkedImage, NvccLinks, NvccModule};
use crate::check::model::{Link, LinkInput};
use crate::check::verdict::Verdict;
use crate::check::wording::{listed, listed_symbols};
use crate::check::{Code, Finding};
use crate::text::show;
use crate::{Format, Image, Result, Target};

const NOT_COPIED: &str = "its device link does not hold copies of cubins, as when it compiles PTX \
                          or LTO-IR, so the code cannot be compared";
const REGENERATED: &str = "its code differs from that of its objects, but nvlink may have \
                           generated it again, as it does from sm_100 on and with -dlto";

/// Local names such as `$str` are in every object. Names with more copies than this are not
/// compared, which keeps the work linear.
const MOST_COPIES_COMPARED: usize = 64;

/// The code that the objects have and the device link's images lack.
#[derive(Default)]
struct UnlinkedChanges<'p> {
    changed: BTreeSet<Vec<u8>>,
    /// The names that the host registers and that the image lacks.
    added: BTreeSet<Vec<u8>>,
    objects: BTreeSet<&'p LinkInput<'p>>,
    targets: BTreeSet<String>,
}

/// Returns a finding, without advice, if the images differ from the objects. Records in `verdict`
/// what could not be compared.
pub(super) fn check<'p>(
    link: &Link<'p>,
    links: &NvccLinks<'_, 'p>,
    verdict: &mut Verdict,
) -> Option<Finding> {
    let mut differences = UnlinkedChanges::default();
    for (target, images) in links.images(link) {
        match compare(links, target, &images, &mut differences) {
            Ok(None) => {}
            Ok(Some(reason)) => verdict.skip(links.part, reason),
            Err(_) => verdict.skip(links.part, "one of its images cannot be read"),
        }
    }
    if differences.objects.is_empty() {
        return None;
    }
    Some(changed_contents(links.part, &differences))
}

/// A function or variable of a linked image, and what the objects say about it.
struct LinkedSymbol<'d, 'p> {
    definition: CubinDefinition<'d>,
    has_source: bool,
    /// An object that has a different definition of the same name.
    rival: Option<&'p LinkInput<'p>>,
    /// Whether nvlink may have generated this definition anew from the code of `rival`.
    may_be_regenerated: bool,
}

/// The linked images for one target, while the modules are compared with them one at a time.
#[derive(Default)]
struct ImageComparison<'d, 'p> {
    linked: HashMap<Vec<u8>, Vec<LinkedSymbol<'d, 'p>>>,
    literals: HashSet<&'d [u8]>,
    registered: HashSet<&'p [u8]>,
    added: Vec<(Vec<u8>, &'p LinkInput<'p>)>,
}

/// Compares the images for `target` with the objects, and adds the results to `differences`.
/// Returns why the comparison is incomplete, if it is.
fn compare<'p>(
    links: &NvccLinks<'_, 'p>,
    target: &Target,
    images: &[LinkedImage<'_>],
    differences: &mut UnlinkedChanges<'p>,
) -> Result<Option<&'static str>> {
    if links.modules.is_empty() {
        return Ok(None);
    }
    let data: Vec<_> = images.iter().map(LinkedImage::data).collect::<Result<_>>()?;
    let mut comparison = ImageComparison::new(links, &data)?;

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

impl<'d, 'p> ImageComparison<'d, 'p> {
    fn new(links: &NvccLinks<'_, 'p>, images: &'d [Vec<u8>]) -> Result<Self> {
        let mut comparison = Self::default();
        for image in images {
            let contents = CubinContents::read(image)?;
            comparison.literals.extend(contents.literals.into_values().flatten());
            for definition in contents.definitions {
                let copies = comparison.linked.entry(definition.name.clone()).or_default();
                copies.push(LinkedSymbol {
                    definition,
                    has_source: false,
                    rival: None,
                    may_be_regenerated: false,
                });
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

            // Only a kernel's literals can be compared: nvlink merges a device function's literals
            // into those of the kernels that call it, and drops the rest.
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

fn changed_contents(device_link: &LinkInput<'_>, differences: &UnlinkedChanges<'_>) -> Finding {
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
}
