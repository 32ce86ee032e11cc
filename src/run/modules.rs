//! Finds the bitcode that lld would link, and declines inputs that a link in pieces does not
//! support.

use itertools::Itertools;

use super::library_calls::may_be_library_call;
use super::link_line::LinkLine;
use super::outcome::Decline;
use crate::device_graph::archive_members::{self, LinkCandidate};
use crate::error::error;
use crate::format::{Magic, bitcode};
use crate::input::FileData;
use crate::toolchain::Tool;
use crate::{Input, Member, parallel};

/// A bitcode file of the link.
pub(super) struct LinkedModule<'a> {
    pub label: String,
    pub data: &'a [u8],
    pub facts: bitcode::ModuleFacts<'a>,
}

pub(super) fn open(line: &LinkLine) -> Result<Vec<Input>, Decline> {
    let mut inputs = Vec::new();
    for file in &line.inputs {
        // Clang makes an empty file for an object that has no device code, and lld takes that for
        // an empty linker script. A pipe could not be read again by the real linker.
        let input = match file.path.metadata() {
            Ok(metadata) if metadata.is_file() && metadata.len() == 0 => {
                Input::of_contents(&file.path, FileData::Read(Vec::new()))
            }
            Ok(metadata) if metadata.is_file() => {
                Input::open(&file.path).map_err(|_| Decline::OtherInput)?
            }
            _ => return Err(Decline::OtherInput),
        };
        inputs.push(input);
    }
    Ok(inputs)
}

/// Returns the bitcode that lld would link, in its order.
pub(super) fn modules_of<'a>(
    line: &LinkLine,
    inputs: &'a [Input],
    lld: &Tool,
) -> Result<Vec<LinkedModule<'a>>, Decline> {
    let mut members: Vec<(Member<'a>, bool)> = Vec::new();
    for (file, input) in line.inputs.iter().zip(inputs).filter(|(_, it)| !it.data().is_empty()) {
        for member in input.members().map_err(|_| Decline::UnreadableInput)? {
            match Magic::of(member.data) {
                Magic::Bitcode => members.push((member, member.name.is_some() && !file.is_whole)),
                Magic::Elf => return Err(Decline::NativeObjects),
                _ => return Err(Decline::OtherInput),
            }
        }
    }

    let candidates = parallel::try_map(&members, |&(member, is_lazy)| {
        Ok(LinkCandidate::new(is_lazy, whole_file(member.data)?.linker_symbols()?))
    });
    let taken = archive_members::taken(&candidates.map_err(|_| Decline::UnreadableInput)?);
    if taken.passed_over.iter().any(|name| may_be_library_call(name, lld)) {
        return Err(Decline::LibraryCallMember);
    }

    let modules = parallel::try_map(&taken.order, |&position| {
        let (member, _) = members[position];
        let facts = whole_file(member.data)?.module()?;
        Ok(LinkedModule { label: member.to_string(), data: member.data, facts })
    });
    let modules = modules.map_err(|_| Decline::UnreadableInput)?;
    check_agreement(&modules)?;
    Ok(modules)
}

fn whole_file(data: &[u8]) -> crate::Result<bitcode::BitcodeFile<'_>> {
    let [file] =
        <[_; 1]>::try_from(bitcode::split(data)?).map_err(|_| error!("several modules"))?;
    Ok(file)
}

/// Declines modules whose triples or code object versions differ. A single link rejects them, but
/// pieces might never bring them together.
fn check_agreement(modules: &[LinkedModule<'_>]) -> Result<(), Decline> {
    let all = || modules.iter().map(|module| &module.facts);
    if modules.is_empty() {
        return Err(Decline::NoDeviceCode);
    }
    // Device libraries name no processor. Neither they nor flang's code state a code object
    // version.
    let triples = all().filter(|it| !it.processor.is_empty()).map(|it| &it.triple);
    if !triples.into_iter().all_equal()
        || !all().filter_map(bitcode::ModuleFacts::code_object_version).all_equal()
        || !all().all(|module| module.triple.starts_with("amdg"))
    {
        return Err(Decline::MixedTargets);
    }
    Ok(())
}
