//! `rename` and `redefine`: the user's rules become a mapping, which is checked against all inputs.

use std::collections::{BTreeSet, HashMap};

use super::job::EditJob;
use super::names::{MemberNames, NameMap};
use super::renames::{Renames, is_identifier};
use crate::Result;
use crate::error::bail;
use crate::naming::{EntrySection, Role, bounded_section};
use crate::text::show;

pub(super) fn sections(job: &mut EditJob<'_>, renames: &Renames) -> Result<()> {
    let members = job.survey(MemberNames::of)?;
    let mut mapping = NameMap::default();
    for (old, new) in resolve(job, renames, "section", section_names(&members))? {
        mapping.move_section(old, new);
    }
    check_and_apply(job, renames, &members, mapping)
}

pub(super) fn symbols(job: &mut EditJob<'_>, renames: &Renames) -> Result<()> {
    let members = job.survey(MemberNames::of)?;
    let renamed =
        resolve(job, renames, "symbol", members.iter().flat_map(MemberNames::symbol_names))?;
    let symbols = renamed.into_iter().map(|(old, new)| (old.to_vec(), new)).collect();
    check_and_apply(job, renames, &members, NameMap { symbols, ..NameMap::default() })
}

/// Returns the section names of `members`, including sections that a member only refers to through
/// `__start_` and `__stop_` symbols.
fn section_names<'m>(members: &'m [MemberNames<'_>]) -> impl Iterator<Item = &'m [u8]> {
    members.iter().flat_map(|names| {
        names.section_names().chain(names.symbol_names().filter_map(bounded_section))
    })
}

/// Returns the new names of those `names` that a rule matches. Each rule must match at least one
/// name.
fn resolve<'m>(
    job: &EditJob<'_>,
    renames: &Renames,
    noun: &str,
    names: impl Iterator<Item = &'m [u8]>,
) -> Result<HashMap<&'m [u8], Vec<u8>>> {
    if renames.is_empty() && !job.options.allow_missing {
        bail!("no rename is given; is the map file empty? --allow-missing accepts that");
    }

    let mut renamed = HashMap::new();
    let mut is_used = vec![false; renames.rule_count()];
    for name in names {
        let Some((rule, new)) = renames.apply(name) else { continue };
        if new.is_empty() {
            bail!("the {noun} {} would be left without a name", show(name));
        }
        is_used[rule] = true;
        renamed.insert(name, new);
    }

    let mut unused = Vec::new();
    for (rule, is_used) in is_used.into_iter().enumerate() {
        if !is_used {
            unused.push(renames.describe_match(rule, noun));
        }
    }
    if !unused.is_empty() {
        job.missing(unused.join(", nor "))?;
    }
    Ok(renamed)
}

fn check_and_apply(
    job: &mut EditJob<'_>,
    renames: &Renames,
    members: &[MemberNames<'_>],
    mut mapping: NameMap,
) -> Result<()> {
    if let Some(suffix) = &renames.entry_suffix {
        add_entry_suffix(job, members, suffix, &mut mapping)?;
    }
    check_bounds(job, members, &mapping)?;
    check_collisions(members, &mapping)?;
    job.report.warnings.extend(mapping.handles_left_behind(members));
    job.apply(|object| Ok((mapping.plan(object)?, ()))).map(drop)
}

/// Adds `suffix` to all offload entry sections, and to the dummy entries that belong to them.
fn add_entry_suffix(
    job: &EditJob<'_>,
    members: &[MemberNames<'_>],
    suffix: &str,
    mapping: &mut NameMap,
) -> Result<()> {
    let with_suffix = |name: &[u8]| [name, suffix.as_bytes()].concat();
    let mut entries = NameMap::default();
    for name in section_names(members).filter(|name| EntrySection::of(name).is_some()) {
        entries.move_section(name, with_suffix(name));
    }
    if entries.sections.is_empty() {
        job.missing("an offload entry section")?;
    }
    for (name, binding) in members.iter().flat_map(|names| &names.symbols) {
        if binding.is_exported() && Role::of(name) == Some(Role::Dummy) {
            entries.symbols.insert(name.to_vec(), with_suffix(name));
        }
    }

    // A name that the user chose overrides the suffixed name.
    entries.sections.extend(mapping.sections.drain());
    entries.symbols.extend(mapping.symbols.drain());
    *mapping = entries;
    Ok(())
}

/// Checks that code can still walk each renamed section from `__start_` to `__stop_`.
fn check_bounds(
    job: &mut EditJob<'_>,
    members: &[MemberNames<'_>],
    mapping: &NameMap,
) -> Result<()> {
    let walked: BTreeSet<&[u8]> =
        members.iter().flat_map(MemberNames::symbol_names).filter_map(bounded_section).collect();
    for old in mapping.sections.keys().collect::<BTreeSet<_>>() {
        let Some(new) = mapping.new_section(old) else { continue };
        let is_walked = walked.contains(&**old);
        let holds_entries = EntrySection::of(old).is_some();

        if (is_walked || holds_entries) && !is_identifier(new) {
            bail!(
                "cannot rename the section {} to {}: linkers define __start_ and __stop_ symbols \
                 only for a name that is a C identifier",
                show(old),
                show(new)
            );
        }
        if holds_entries && !is_walked {
            job.warn(format_args!(
                "no input registers the entries of {}, and the wrapper of a later device link will \
                 not find them in {}",
                show(old),
                show(new)
            ));
        }
    }
    Ok(())
}

/// Refuses to give two definitions one name, in whichever members they are.
fn check_collisions(members: &[MemberNames<'_>], mapping: &NameMap) -> Result<()> {
    let mut definitions = HashMap::new();
    for names in members {
        for (old, _) in names.symbols.iter().filter(|(_, binding)| binding.is_exported()) {
            let new = mapping.new_symbol(old).unwrap_or(old);
            let (other, place) = *definitions.entry(new).or_insert((old, names.member));
            if other != old {
                bail!(
                    "the symbols {} of {place} and {} of {} would collide as {}",
                    show(other),
                    show(old),
                    names.member,
                    show(new)
                );
            }
        }
    }
    Ok(())
}
