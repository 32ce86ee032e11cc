//! Packaging tools take code objects and cubins for ordinary ELF files, and strip what their
//! loaders read.

use std::collections::BTreeMap;

use crate::check::model::losses::Loss;
use crate::check::model::scope::ImageSet;
use crate::check::model::{Fact, Link};
use crate::check::verdict::Verdict;
use crate::check::wording::{HAS, listed, listed_symbols, subject};
use crate::check::{Code, Finding};
use crate::{Format, Image};

const ADVICE: &str = "Build the file again, and keep the packaging step from stripping it: \
    `dh_strip -X`, `dostrip -x` or `options=(!strip)`. `llvm-strip --strip-debug` is safe for a \
    code object, but no stripping is for a cubin.";

pub(super) fn check(link: &Link<'_>) -> Verdict {
    let mut verdict = Verdict::relying_on(link, &[Fact::Containers]);
    for (set, facts) in link.scope.image_sets.iter().zip(link.image_facts()) {
        let mut images_by_losses: BTreeMap<&[Loss], Vec<&Image>> = BTreeMap::new();
        for image in &facts.images {
            let losses = match image.contents() {
                Ok(contents) => &contents.losses,
                // Packaging tools do not strip LTO-IR or SPIR-V, which only the vendor's compiler
                // reads.
                Err(_) if matches!(image.image.format, Format::LtoIr | Format::Spirv) => continue,
                Err(reason) => {
                    verdict.skip(set.part, reason);
                    continue;
                }
            };
            if let Some(reason) = losses.obstacle {
                verdict.skip(set.part, reason);
            }
            if !losses.found.is_empty() {
                images_by_losses.entry(&losses.found).or_default().push(image.image);
            }
        }

        for (losses, images) in images_by_losses {
            verdict.add(finding(set, &images, losses));
        }
    }
    verdict
}

fn finding(set: &ImageSet<'_>, images: &[&Image], losses: &[Loss]) -> Finding {
    let names =
        images.iter().map(|it| format!("the {} for {}", it.format.name(), it.target_name()));
    let is_certain = !matches!(losses, [Loss::Variables(_)]);
    let effect = match (is_certain, images.iter().all(|image| image.linked)) {
        (false, _) => "a program that looks one up fails",
        (true, true) => "the runtime cannot load it",
        (true, false) => "a device link cannot use it",
    };
    let message = format!(
        "{}: {} lost {}, so {effect}",
        set.label(),
        subject(names, HAS),
        listed(losses.iter().map(describe))
    );
    Finding::error(Code::StrippedCodeObject, message)
        .error_if(is_certain)
        .about(losses.iter().flat_map(symbols))
        .at("holds", [set.part])
        .advise(ADVICE)
}

fn describe(loss: &Loss) -> String {
    let names = listed_symbols(&symbols(loss));
    match loss {
        Loss::SectionTable => "the section table".to_owned(),
        Loss::Code => "the code, as a file of debug information does".to_owned(),
        Loss::StaticSymbols => ".symtab".to_owned(),
        Loss::StringTable => ".strtab".to_owned(),
        Loss::DynamicSymbols => ".dynsym".to_owned(),
        Loss::Metadata => "the metadata note".to_owned(),
        Loss::Descriptors(_) => format!("the kernel descriptor of {names}"),
        Loss::Variables(_) => format!("the .symtab entry of {names}"),
        Loss::SymbolNumbers => "the numbering of the symbols".to_owned(),
        Loss::KernelAttributes(_) => format!("the .nv.info section of {names}"),
    }
}

fn symbols(loss: &Loss) -> Vec<&[u8]> {
    match loss {
        Loss::Descriptors(names) | Loss::Variables(names) | Loss::KernelAttributes(names) => {
            names.iter().map(Vec::as_slice).collect()
        }
        _ => Vec::new(),
    }
}
