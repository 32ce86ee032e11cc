//! `dedupe`: gives each early-linked group offload names of its own.
//!
//! A name that every device link uses, such as `__hip_fatbin`, is always replaced, since it would
//! also clash with a link that is yet to come. A name with an id in it is replaced only where two
//! groups have it.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::job::{Job, Object};
use super::names::{Mapping, Names};
use super::{Plan, Step};
use crate::Result;
use crate::error::bail;
use crate::format::binding::Binding;
use crate::format::elf::{Elf, SHT_LLVM_OFFLOADING, Section, abi};
use crate::naming::{self, EntrySection, Role, bounded_section};
use crate::text::{count, demangle, show, show_path};

const MAX_DUPLICATES_SHOWN: usize = 20;

/// The members that one device link has served.
struct Group<'m, 'a> {
    /// Their positions in the job.
    positions: Vec<usize>,
    members: Vec<&'m Names<'a>>,
}

pub(super) fn dedupe(job: &mut Job<'_>) -> Result<()> {
    let members = job.survey(|object| {
        if object.elf().is_some_and(|elf| !elf.is_relocatable()) {
            bail!("{}: it is linked already, so its names are resolved; dedupe the inputs of that link", object.member);
        }
        Names::of(object)
    })?;
    let groups = find_groups(&members)?;
    let mut owners: HashMap<&[u8], usize> = HashMap::new();
    for name in groups.iter().flat_map(Group::claims) {
        *owners.entry(name).or_default() += 1;
    }

    let mut taken: HashSet<Vec<u8>> = owners.keys().map(|name| name.to_vec()).collect();
    let (mut mappings, mut group_of) = (Vec::new(), vec![0; members.len()]);
    for (index, group) in groups.iter().enumerate() {
        group.positions.iter().for_each(|&position| group_of[position] = index);
        mappings.push(group.mapping(&owners, &mut taken));
    }
    let mapping_of = |position: usize| &mappings[group_of[position]];
    warn_of_unlinked_files(job, &members);
    warn_of_duplicates(job, &members, mapping_of);

    let notes = job.apply(|object| {
        let mapping = mapping_of(object.position);
        let mut plan = mapping.plan(object)?;
        let is_wrapper = members[object.position].has_finished_image;
        let note = object.elf().and_then(|elf| {
            keep_entries(elf, mapping, &mut plan);
            seal_images(elf, &mut plan);
            is_wrapper.then(|| protect_stack(object, elf, mapping, &mut plan))?
        });
        Ok((plan, note))
    })?;
    job.report.notes.extend(notes.into_iter().flatten());
    Ok(())
}

/// Each file is one group, except that an archive may hold several whole early links with the same
/// names.
fn find_groups<'m, 'a>(members: &'m [Names<'a>]) -> Result<Vec<Group<'m, 'a>>> {
    let group = |positions: Vec<usize>| Group {
        members: positions.iter().map(|&at| &members[at]).collect(),
        positions,
    };
    let positions: Vec<usize> = (0..members.len()).collect();
    let mut groups = Vec::new();
    for file in positions.chunk_by(|&a, &b| members[a].file == members[b].file) {
        let (wrappers, others): (Vec<usize>, Vec<usize>) =
            file.iter().partition(|&&at| members[at].has_finished_image);
        let wrappers: Vec<_> = wrappers.into_iter().map(|position| group(vec![position])).collect();
        let mut claimed = HashSet::new();
        let contested =
            wrappers.iter().flat_map(Group::claims).filter(|&name| !claimed.insert(name)).count()
                > 0;
        if !contested {
            groups.push(group(file.to_vec()));
            continue;
        }
        let others = group(others);
        for names in &others.members {
            let needs = names
                .symbols
                .iter()
                .filter(|(_, binding)| *binding == Binding::Undefined)
                .map(|(name, _)| name);
            if let Some(name) = needs.chain(&names.sections).find(|name| claimed.contains(&***name))
            {
                bail!(
                    "{}: the archive holds several early links, and which of them {} belongs to is unknown; give each group as a file of its own",
                    names.member,
                    show(name)
                );
            }
        }
        groups.extend(wrappers.into_iter().chain([others]));
    }
    Ok(groups)
}

impl<'m> Group<'m, '_> {
    fn symbols(&self) -> impl Iterator<Item = (&'m [u8], Role, Binding)> {
        let all = self.members.iter().flat_map(|names| &names.symbols);
        all.filter_map(|(name, binding)| Some((&**name, Role::of(name)?, *binding)))
    }

    /// The offload symbols that it defines for a linker, and the entry sections that it has or
    /// walks.
    fn claims(&self) -> HashSet<&'m [u8]> {
        let symbols = self.symbols().filter_map(|(name, role, binding)| match role {
            Role::Bound => bounded_section(name),
            Role::Entry => None,
            _ => binding.is_exported().then_some(name),
        });
        let sections = self.members.iter().flat_map(|names| &names.sections).map(|name| &**name);
        symbols.chain(sections.filter(|name| EntrySection::of(name).is_some())).collect()
    }

    fn mapping(&self, owners: &HashMap<&[u8], usize>, taken: &mut HashSet<Vec<u8>>) -> Mapping {
        let mut mapping = Mapping::default();
        if !self.members.iter().any(|names| names.has_finished_image) {
            return mapping;
        }
        let claims = self.claims();
        // Its handle belongs with a fat binary that a later link will define.
        let awaits_a_link = self.symbols().any(|(name, role, binding)| {
            role == Role::FatBinary && binding == Binding::Undefined && !claims.contains(name)
        });
        let to_rename = self.symbols().filter_map(|(name, role, binding)| match role {
            Role::Bound => Some((bounded_section(name)?, role)),
            Role::Handle if awaits_a_link => None,
            Role::Entry | Role::Registration => None,
            _ => binding.is_exported().then_some((name, role)),
        });
        let to_rename: BTreeMap<&[u8], Role> = to_rename
            .filter(|(name, _)| {
                naming::is_common_to_all_links(name)
                    || owners.get(name).is_some_and(|&count| count > 1)
            })
            .collect();
        if to_rename.is_empty() {
            return mapping;
        }

        // The names follow from the contents, so groups that are deduped in separate runs differ
        // too.
        let mut contents = blake3::Hasher::new();
        self.members.iter().for_each(|names| _ = contents.update(names.member.data));
        let renamed = loop {
            let rename = |(&old, &role): (&&'m [u8], &Role)| {
                Some((old, role, new_name(old, role, &contents)?))
            };
            let renamed: Vec<_> = to_rename.iter().filter_map(rename).collect();
            if !renamed.iter().any(|(_, _, new)| taken.contains(new)) {
                break renamed;
            }
            // An identical group came first.
            contents.update(b"+");
        };
        for (old, role, new) in renamed {
            taken.insert(new.clone());
            match role {
                Role::Bound => mapping.move_section(old, new),
                _ => _ = mapping.symbols.insert(old.to_vec(), new),
            }
        }
        mapping
    }
}

/// A fat binary and a handle with the same id get the same hash. nvcc's names cannot be changed.
fn new_name(old: &[u8], role: Role, contents: &blake3::Hasher) -> Option<Vec<u8>> {
    let (stem, id) = match role {
        Role::Bound => (EntrySection::of(old)?.name.as_bytes(), old),
        Role::Dummy => (old, &[][..]),
        _ => naming::own_stem(old).map(|(stem, id)| (stem.as_bytes(), id))?,
    };
    let hash = contents.clone().update(id).finalize().to_hex();
    Some([stem, b"_", &hash.as_bytes()[..16]].concat())
}

/// lld's `--gc-sections` drops a section that only `__start_` and `__stop_` refer to.
fn keep_entries(elf: &Elf<'_>, mapping: &Mapping, plan: &mut Plan<'_>) {
    for (index, section) in elf.sections.iter().enumerate() {
        if mapping.new_section(&section.name).is_some() && !section.has_flag(abi::SHF_GNU_RETAIN) {
            plan.push(Step::AddSectionFlags(index, abi::SHF_GNU_RETAIN));
        }
    }
}

/// The next offload link would take a finished image of this type for one of its inputs.
fn seal_images(elf: &Elf<'_>, plan: &mut Plan<'_>) {
    for (index, section) in elf.sections.iter().enumerate() {
        if section.header.sh_type == SHT_LLVM_OFFLOADING && section.has_flag(abi::SHF_ALLOC) {
            plan.push(Step::MakePlainData(index));
        }
    }
}

/// The fat binary object of clang 15 and 16 lacks the stack note, and `ld -r` turns that lack into
/// a note that asks for an executable stack. Returns what to tell the user.
fn protect_stack(
    object: &Object<'_>,
    elf: &Elf<'_>,
    mapping: &Mapping,
    plan: &mut Plan<'_>,
) -> Option<String> {
    let Some(index) = elf.section_named(naming::STACK_NOTE_SECTION.as_bytes()) else {
        let note =
            Section::new(naming::STACK_NOTE_SECTION, abi::SHT_PROGBITS, abi::SectionFlags(0), 1);
        plan.push(Step::AddSection(note));
        return None;
    };
    let note = &elf.sections[index];
    let is_from_old_clang =
        naming::FIRST_HIP_NAMES.iter().any(|name| mapping.new_symbol(name.as_bytes()).is_some());
    (is_from_old_clang && note.has_flag(abi::SHF_EXECINSTR)).then(|| {
        plan.push(Step::SetSectionFlags(index, abi::SectionFlags(note.header.sh_flags.0 & !abi::SHF_EXECINSTR.0)));
        format!(
            "{}: it no longer asks for an executable stack, as clang 15 and 16 make it do; if its own code needs one, link with -z execstack",
            object.member
        )
    })
}

fn warn_of_unlinked_files(job: &mut Job<'_>, members: &[Names<'_>]) {
    let offloads = |names: &Names<'_>| names.symbol_names().any(|name| Role::of(name).is_some());
    for file in members.chunk_by(|a, b| a.file == b.file) {
        if file.iter().any(offloads) && !file.iter().any(|names| names.has_finished_image) {
            let path = show_path(file[0].member.file);
            job.warn(format_args!(
                "{path} is not early-linked, so its names stay; `fatsaw relink` links it"
            ));
        }
    }
}

fn warn_of_duplicates<'m>(
    job: &mut Job<'_>,
    members: &'m [Names<'_>],
    mapping_of: impl Fn(usize) -> &'m Mapping,
) {
    let (mut first_seen, mut duplicates) = (HashMap::new(), Vec::new());
    for (position, names) in members.iter().enumerate() {
        for (name, _) in names.symbols.iter().filter(|(_, binding)| *binding == Binding::Strong) {
            let first = *first_seen
                .entry(mapping_of(position).new_symbol(name).unwrap_or(name))
                .or_insert(names);
            duplicates.extend((first.file != names.file).then_some((
                name,
                first.member,
                names.member,
            )));
        }
    }
    for (name, first, second) in duplicates.iter().take(MAX_DUPLICATES_SHOWN) {
        job.warn(format_args!(
            "{first} and {second} both define {}, which is left alone",
            demangle(name)
        ));
    }
    if duplicates.len() > MAX_DUPLICATES_SHOWN {
        job.warn(format_args!(
            "and {}",
            count(duplicates.len() - MAX_DUPLICATES_SHOWN, "more duplicate symbol")
        ));
    }
}
