//! An archive with offload code that a link line names more than once.
//!
//! A host linker takes each member at most once, so builds repeat archives freely. From LLVM 21 on,
//! clang-linker-wrapper hands the device code of all members to the device link, once for each time
//! that the archive is named. Whatever that code defines is then defined twice.

use std::collections::{BTreeSet, HashMap, HashSet};

use crate::Image;
use crate::check::command::line::DeviceLink;
use crate::check::command::log::{self, Complaint};
use crate::check::model::modules::UnlinkedModule;
use crate::check::model::{Fact, FileId, Link, device_links};
use crate::check::verdict::Verdict;
use crate::check::{Code, Finding};
use crate::format::bitcode::Linkage;
use crate::text::{demangle, show_path};

/// Earlier versions take a member only for symbols that the link does not have yet.
const FIRST_LLVM_TO_TAKE_ALL_MEMBERS: u32 = 21;
/// This version already links members twice if one mention of the archive is under
/// `--whole-archive`.
const FIRST_LLVM_TO_REPEAT_WHOLE_ARCHIVES: u32 = 20;

#[derive(Default)]
struct Mentions {
    count: usize,
    is_whole: bool,
}

pub(super) fn check(link: &Link<'_>) -> Verdict {
    let mut verdict = Verdict::relying_on(link, &[Fact::Containers]);
    let repeated = repeated_offload_archives(link);
    if repeated.is_empty() {
        return verdict;
    }

    let seen_by_wrapper = triples_of_plain_objects(link);
    let duplicates = logged_duplicates(link);
    for gap in link.gaps(Fact::DeviceModules) {
        if repeated.contains_key(&gap.part.file) {
            verdict.skip(gap.part, gap.reason);
        }
    }
    for modules in link.modules().all().chunk_by(|a, b| a.part.file == b.part.file) {
        let Some(mentions) = repeated.get(&modules[0].part.file) else { continue };
        // clang-linker-wrapper searches an archive only for targets that it already knows.
        let is_extracted = mentions.is_whole
            || link.command.asks_archives
            || modules.iter().any(|module| seen_by_wrapper.contains(&*module.image.triple));
        let finding = judge(link, modules, mentions, is_extracted, &duplicates);
        verdict.findings.extend(finding);
    }
    verdict
}

fn is_of_new_driver(image: &Image) -> bool {
    image.container.is_of_new_driver()
}

fn repeated_offload_archives(link: &Link<'_>) -> HashMap<FileId, Mentions> {
    let mut repeated: HashMap<FileId, Mentions> = HashMap::new();
    if !matches!(link.command.device_link, None | Some(DeviceLink::Offload)) {
        return repeated;
    }

    let members = link.offered.iter().filter(|part| part.is_in_archive());
    let with_code = members.filter(|part| part.unlinked_images().any(is_of_new_driver));
    let archives: HashSet<FileId> = with_code.map(|part| part.file).collect();
    for mention in link.command.mentions.iter().filter(|it| archives.contains(&it.file)) {
        let mentions = repeated.entry(mention.file).or_default();
        mentions.count += 1;
        mentions.is_whole |= mention.is_whole;
    }
    repeated.retain(|_, mentions| mentions.count > 1);
    repeated
}

fn triples_of_plain_objects<'p>(link: &Link<'p>) -> HashSet<&'p str> {
    let objects = link.offered.iter().filter(|part| link.command.takes_unasked(part));
    let images = objects.flat_map(|part| part.unlinked_images());
    images.filter(|image| is_of_new_driver(image)).map(|image| &*image.triple).collect()
}

/// Returns, for each symbol, the lines of the log that report it as a duplicate.
fn logged_duplicates<'p>(link: &Link<'p>) -> HashMap<String, Vec<&'p str>> {
    let mut duplicates: HashMap<_, Vec<&str>> = HashMap::new();
    for error in &link.log.errors {
        if let Complaint::Symbol(log::SymbolFault::Duplicate, symbol) = &error.complaint {
            duplicates.entry(log::without_spaces(symbol)).or_default().push(&error.line);
        }
    }
    duplicates
}

fn judge(
    link: &Link<'_>,
    modules: &[UnlinkedModule<'_>],
    mentions: &Mentions,
    is_extracted: bool,
    duplicates: &HashMap<String, Vec<&str>>,
) -> Option<Finding> {
    // Weak definitions, such as OpenMP's kernels, may be linked twice.
    let mut symbols = BTreeSet::new();
    let mut definers = Vec::new();
    let facts = device_links::facts_of(modules);
    for (module, facts) in modules.iter().zip(&facts) {
        if !is_of_new_driver(module.image) {
            continue;
        }
        for global in facts.globals.iter().filter(|global| global.linkage == Linkage::Strong) {
            symbols.insert(global.name);
            definers.push(module.part);
        }
    }
    let first = *definers.first()?;

    let spellings = symbols.iter().flat_map(|symbol| log::spellings(symbol));
    let logged = spellings.filter_map(|spelling| duplicates.get(&spelling));
    let logged: BTreeSet<&str> = logged.flatten().copied().collect();
    let version = first.llvm_version();
    let first_affected = if mentions.is_whole {
        FIRST_LLVM_TO_REPEAT_WHOLE_ARCHIVES
    } else {
        FIRST_LLVM_TO_TAKE_ALL_MEMBERS
    };
    let is_too_old = version.is_some_and(|version| version < first_affected);
    if logged.is_empty() && (is_too_old || !is_extracted) {
        return None;
    }

    let is_certain = version.is_some() && link.command.device_link.is_some();
    let example = symbols.iter().find(|symbol| !symbol.starts_with(b"__")).or(symbols.first())?;
    let message = format!(
        "{} is named {} times on the link line. From version {first_affected} on, clang's new \
         driver links its device code each time, so {} is defined more than once",
        show_path(first.path()),
        mentions.count,
        demangle(example),
    );
    let finding = Finding::error(Code::RepeatedArchive, message)
        .error_if(is_certain || !logged.is_empty())
        .about(&symbols)
        .at("defines", definers.iter().copied())
        .quoting(logged)
        .advise(
            "Name the archive once. If archives need each other, put them between \
             -Wl,--start-group and -Wl,--end-group.",
        );
    Some(finding.cured_by_relinking([first]))
}
