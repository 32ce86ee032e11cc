//! `dedupe`: gives each early-linked group offload names of its own.
//!
//! A name that every device link uses, such as `__hip_fatbin`, is always replaced, since it would
//! also clash with a link that is yet to come. A name with an id in it is replaced only where two
//! groups have it.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::job::{EditJob, EditedObject};
use super::names::{MemberNames, NameMap};
use super::plan::{EditPlan, Step};
use crate::Result;
use crate::error::bail;
use crate::format::binding::Binding;
use crate::format::elf::{Elf, SHT_LLVM_OFFLOADING, Section, abi};
use crate::naming::{self, EntrySection, Role, bounded_section};
use crate::text::{count, demangle, show, show_path};

const MAX_DUPLICATES_SHOWN: usize = 20;

/// How many hexadecimal digits of a hash end each new name.
const HASH_DIGITS: usize = 16;

/// The members that belong to one early link.
struct EarlyLink<'m, 'a> {
    /// The positions of the members in the job.
    positions: Vec<usize>,
    members: Vec<&'m MemberNames<'a>>,
}

/// For each offload name, how many early links claim it.
type ClaimCounts<'m> = HashMap<&'m [u8], usize>;

/// The renames of all early links.
struct Mappings {
    of_links: Vec<NameMap>,
    /// For each member's position in the job, its index in `of_links`.
    link_of_member: Vec<usize>,
}

struct RoleRename<'m> {
    old: &'m [u8],
    new: Vec<u8>,
    /// [`Role::Bound`] means that `old` and `new` name an entry section, and not a symbol.
    role: Role,
}

pub(super) fn dedupe(job: &mut EditJob<'_>) -> Result<()> {
    let members = job.survey(names_of_relocatable)?;
    let links = find_early_links(&members)?;
    let mappings = Mappings::choose(&links, members.len());

    warn_of_unlinked_files(job, &members);
    warn_of_duplicates(job, &members, &mappings);

    let notes = job.apply(|object| {
        let is_wrapper = members[object.position].has_finished_image;
        plan(object, mappings.of_member(object.position), is_wrapper)
    })?;
    job.report.notes.extend(notes.into_iter().flatten());
    Ok(())
}

fn names_of_relocatable<'a>(object: &EditedObject<'a>) -> Result<MemberNames<'a>> {
    if object.elf().is_some_and(|elf| !elf.is_relocatable()) {
        bail!(
            "{}: it is linked already, so its names are resolved; dedupe the inputs of that link",
            object.member
        );
    }
    MemberNames::of(object)
}

/// Groups `members` by early link. Each file is one early link, except that an archive may hold
/// several whole early links that claim the same names. Each such link is then a single member, and
/// the remaining members form one more link.
fn find_early_links<'m, 'a>(members: &'m [MemberNames<'a>]) -> Result<Vec<EarlyLink<'m, 'a>>> {
    let positions: Vec<usize> = (0..members.len()).collect();
    let mut links = Vec::new();
    for file in positions.chunk_by(|&a, &b| members[a].file == members[b].file) {
        let (wrappers, others): (Vec<usize>, Vec<usize>) =
            file.iter().partition(|&&position| members[position].has_finished_image);
        let wrappers: Vec<_> =
            wrappers.into_iter().map(|position| EarlyLink::new(members, vec![position])).collect();

        let claims = count_claims(&wrappers);
        if claims.values().all(|&count| count == 1) {
            links.push(EarlyLink::new(members, file.to_vec()));
            continue;
        }

        let others = EarlyLink::new(members, others);
        for names in &others.members {
            refuse_use_of_claimed_names(names, &claims)?;
        }
        links.extend(wrappers);
        links.push(others);
    }
    Ok(links)
}

fn count_claims<'m>(links: &[EarlyLink<'m, '_>]) -> ClaimCounts<'m> {
    let mut counts = ClaimCounts::new();
    for name in links.iter().flat_map(EarlyLink::claims) {
        *counts.entry(name).or_default() += 1;
    }
    counts
}

/// Fails if a member uses a name that a wrapper of its archive claims. When the wrappers of one
/// archive share names, nothing tells which wrapper the member refers to.
fn refuse_use_of_claimed_names(names: &MemberNames<'_>, claims: &ClaimCounts<'_>) -> Result<()> {
    let undefined = names.symbols.iter().filter(|(_, binding)| *binding == Binding::Undefined);
    let mut used = undefined.map(|(name, _)| &**name).chain(names.section_names());
    if let Some(name) = used.find(|&name| claims.contains_key(name)) {
        bail!(
            "{}: the archive holds several early links, and fatsaw cannot tell which of them {} \
             belongs to; give each group as a file of its own",
            names.member,
            show(name)
        );
    }
    Ok(())
}

impl Mappings {
    fn choose(links: &[EarlyLink<'_, '_>], member_count: usize) -> Self {
        let claim_counts = count_claims(links);
        let mut taken: HashSet<Vec<u8>> = claim_counts.keys().map(|name| name.to_vec()).collect();

        let mut of_links = Vec::new();
        let mut link_of_member = vec![0; member_count];
        for (index, link) in links.iter().enumerate() {
            for &position in &link.positions {
                link_of_member[position] = index;
            }
            of_links.push(link.mapping(&claim_counts, &mut taken));
        }
        Self { of_links, link_of_member }
    }

    fn of_member(&self, position: usize) -> &NameMap {
        &self.of_links[self.link_of_member[position]]
    }
}

impl<'m, 'a> EarlyLink<'m, 'a> {
    fn new(all_members: &'m [MemberNames<'a>], positions: Vec<usize>) -> Self {
        let members = positions.iter().map(|&position| &all_members[position]).collect();
        Self { positions, members }
    }

    fn offload_symbols(&self) -> impl Iterator<Item = (&'m [u8], Role, Binding)> {
        let all = self.members.iter().flat_map(|names| &names.symbols);
        all.filter_map(|(name, binding)| Some((&**name, Role::of(name)?, *binding)))
    }

    /// Returns the offload symbols that the members define for a linker, and the entry sections
    /// that the members contain or walk.
    fn claims(&self) -> HashSet<&'m [u8]> {
        let symbols = self.offload_symbols().filter_map(|(name, role, binding)| match role {
            Role::Bound => bounded_section(name),
            Role::Entry => None,
            _ => binding.is_exported().then_some(name),
        });
        let sections = self.members.iter().flat_map(|&names| names.section_names());
        symbols.chain(sections.filter(|name| EntrySection::of(name).is_some())).collect()
    }

    /// Chooses new names that are not in `taken`, and adds them to `taken`.
    fn mapping(&self, claim_counts: &ClaimCounts<'_>, taken: &mut HashSet<Vec<u8>>) -> NameMap {
        let mut mapping = NameMap::default();
        if !self.members.iter().any(|names| names.has_finished_image) {
            return mapping;
        }
        let clashing = self.clashing_names(claim_counts);
        if clashing.is_empty() {
            return mapping;
        }

        for RoleRename { old, new, role } in self.choose_new_names(&clashing, taken) {
            taken.insert(new.clone());
            if role == Role::Bound {
                mapping.move_section(old, new);
            } else {
                mapping.symbols.insert(old.to_vec(), new);
            }
        }
        mapping
    }

    /// Returns the symbols and entry sections that another link has too, or may have later.
    fn clashing_names(&self, claim_counts: &ClaimCounts<'_>) -> BTreeMap<&'m [u8], Role> {
        // If a later link is to define a fat binary, the handle belongs to that fat binary and
        // keeps its name.
        let claims = self.claims();
        let awaits_a_link = self.offload_symbols().any(|(name, role, binding)| {
            role == Role::FatBinary && binding == Binding::Undefined && !claims.contains(name)
        });

        let mut clashing = BTreeMap::new();
        for (symbol, role, binding) in self.offload_symbols() {
            let renamable = match role {
                Role::Bound => bounded_section(symbol),
                Role::Handle if awaits_a_link => None,
                Role::Entry | Role::Registration => None,
                _ => binding.is_exported().then_some(symbol),
            };
            let Some(name) = renamable else { continue };

            let is_claimed_twice = claim_counts.get(name).is_some_and(|&count| count > 1);
            if is_claimed_twice || naming::is_common_to_all_links(name) {
                clashing.insert(name, role);
            }
        }
        clashing
    }

    /// Derives the new names from the members' contents, so that early links which are deduped in
    /// separate runs get different names too.
    fn choose_new_names(
        &self,
        clashing: &BTreeMap<&'m [u8], Role>,
        taken: &HashSet<Vec<u8>>,
    ) -> Vec<RoleRename<'m>> {
        let mut contents = blake3::Hasher::new();
        for names in &self.members {
            contents.update(names.member.data);
        }

        loop {
            let mut renames = Vec::new();
            for (&old, &role) in clashing {
                if let Some(new) = new_name(old, role, &contents) {
                    renames.push(RoleRename { old, new, role });
                }
            }
            if !renames.iter().any(|rename| taken.contains(&rename.new)) {
                return renames;
            }
            // An identical early link came first, so try another hash.
            contents.update(b"+");
        }
    }
}

/// Returns the new name for `old`, or `None` for nvcc's names, which cannot be changed. A fat
/// binary and a handle with the same id get the same hash.
fn new_name(old: &[u8], role: Role, contents: &blake3::Hasher) -> Option<Vec<u8>> {
    let (stem, id) = match role {
        Role::Bound => (EntrySection::of(old)?.name.as_bytes(), old),
        Role::Dummy => (old, &[][..]),
        _ => naming::own_stem(old).map(|(stem, id)| (stem.as_bytes(), id))?,
    };
    let hash = contents.clone().update(id).finalize().to_hex();
    Some([stem, b"_", &hash.as_bytes()[..HASH_DIGITS]].concat())
}

/// Returns the plan for one member, and perhaps a note for the user.
fn plan<'a>(
    object: &EditedObject<'a>,
    mapping: &NameMap,
    is_wrapper: bool,
) -> Result<(EditPlan<'a>, Option<String>)> {
    let mut plan = mapping.plan(object)?;
    let Some(elf) = object.elf() else { return Ok((plan, None)) };

    retain_renamed_sections(elf, mapping, &mut plan);
    hide_images_from_offload_links(elf, &mut plan);
    let note = if is_wrapper { protect_stack(object, elf, mapping, &mut plan) } else { None };
    Ok((plan, note))
}

/// Marks the renamed sections as retained, since lld's `--gc-sections` drops a section that only
/// `__start_` and `__stop_` symbols refer to.
fn retain_renamed_sections(elf: &Elf<'_>, mapping: &NameMap, plan: &mut EditPlan<'_>) {
    for (index, section) in elf.sections.iter().enumerate() {
        if mapping.new_section(&section.name).is_some() && !section.is_relocations() {
            plan.push(Step::RetainEntries(index));
        }
    }
}

/// Turns loaded sections of type `SHT_LLVM_OFFLOADING` into plain data. Otherwise the next offload
/// link would take their finished images for inputs.
fn hide_images_from_offload_links(elf: &Elf<'_>, plan: &mut EditPlan<'_>) {
    for (index, section) in elf.sections.iter().enumerate() {
        if section.header.sh_type == SHT_LLVM_OFFLOADING && section.has_flag(abi::SHF_ALLOC) {
            plan.push(Step::MakePlainData(index));
        }
    }
}

/// Keeps a wrapper object from asking for an executable stack, and returns any note for the user.
/// The fat binary object of clang 15 and 16 lacks `.note.GNU-stack`, and `ld -r` then adds a stack
/// note that asks for an executable stack.
fn protect_stack(
    object: &EditedObject<'_>,
    elf: &Elf<'_>,
    mapping: &NameMap,
    plan: &mut EditPlan<'_>,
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
    if !is_from_old_clang || !note.has_flag(abi::SHF_EXECINSTR) {
        return None;
    }

    let flags = abi::SectionFlags(note.header.sh_flags.0 & !abi::SHF_EXECINSTR.0);
    plan.push(Step::SetSectionFlags(index, flags));
    Some(format!(
        "{}: it no longer asks for an executable stack, as clang 15 and 16 make it do; if its own \
         code needs one, link with -z execstack",
        object.member
    ))
}

fn warn_of_unlinked_files(job: &mut EditJob<'_>, members: &[MemberNames<'_>]) {
    for file in members.chunk_by(|a, b| a.file == b.file) {
        let has_offload_symbols =
            file.iter().flat_map(MemberNames::symbol_names).any(|name| Role::of(name).is_some());
        if has_offload_symbols && !file.iter().any(|names| names.has_finished_image) {
            let path = show_path(file[0].member.file);
            job.warn(format_args!(
                "{path} is not early-linked, so its names stay; `fatsaw relink` links it"
            ));
        }
    }
}

/// Warns of the strong symbols that two inputs still both define after the renames.
fn warn_of_duplicates(job: &mut EditJob<'_>, members: &[MemberNames<'_>], mappings: &Mappings) {
    let mut first_definers = HashMap::new();
    let mut duplicates = Vec::new();
    for (position, names) in members.iter().enumerate() {
        for (name, _) in names.symbols.iter().filter(|(_, binding)| *binding == Binding::Strong) {
            let final_name = mappings.of_member(position).new_symbol(name).unwrap_or(name);
            let first = *first_definers.entry(final_name).or_insert(names);
            if first.file != names.file {
                duplicates.push((name, first.member, names.member));
            }
        }
    }

    for (name, first, second) in duplicates.iter().take(MAX_DUPLICATES_SHOWN) {
        let name = demangle(name);
        job.warn(format_args!("{first} and {second} both define {name}, which is left alone"));
    }
    if duplicates.len() > MAX_DUPLICATES_SHOWN {
        let rest = count(duplicates.len() - MAX_DUPLICATES_SHOWN, "more duplicate symbol");
        job.warn(format_args!("and {rest}"));
    }
}
