//! One handle serves two fat binaries, so that only the first is registered.

use std::collections::{BTreeSet, HashMap};

use super::common::clashes::{self, DEDUPE_AND_LINK};
use crate::check::finding::FindingCause;
use crate::check::model::scope::{HostScope, ResolvedRegistration};
use crate::check::model::{Fact, Link, LinkInput};
use crate::check::verdict::Verdict;
use crate::check::wording::listed;
use crate::check::{Code, Finding};
use crate::format::binding::Binding;
use crate::format::elf::Home;
use crate::inventory::registration::Referent;
use crate::text::show;

pub(super) fn check(link: &Link<'_>) -> Verdict {
    let mut verdict = Verdict::relying_on(link, &[Fact::HANDLES]);
    for users in users_of_each_handle(&link.scope) {
        if users.iter().any(|user| user.image_set != users[0].image_set) {
            // A duplicate name stops the link first, and its fix ends the sharing too.
            verdict
                .add(finding(link, &users).effect_of(FindingCause::Code(Code::DuplicateFatBinary)));
        }
    }
    verdict
}

fn users_of_each_handle<'s, 'p>(
    scope: &'s HostScope<'p>,
) -> Vec<Vec<&'s ResolvedRegistration<'p>>> {
    let mut positions = HashMap::new();
    let mut users = Vec::<Vec<_>>::new();
    for registration in &scope.registrations {
        let Some(handle) = &registration.registrar.handle else { continue };
        // All weak definitions of a name are one variable, which has no owner.
        let owner = match handle {
            Referent::Here(_) => Some(registration.part),
            Referent::Symbol(name) => {
                let definition = scope.definition_for(registration.part, name);
                definition.filter(|it| it.binding == Binding::Strong).map(|it| it.part)
            }
        };
        let position = *positions.entry((owner, handle)).or_insert(users.len());
        if position == users.len() {
            users.push(Vec::new());
        }
        users[position].push(registration);
    }
    users
}

fn finding<'p>(link: &Link<'p>, users: &[&ResolvedRegistration<'p>]) -> Finding {
    let scope = &link.scope;
    let sets = BTreeSet::from_iter(users.iter().map(|user| user.image_set));
    let name = handle_name(users[0]);
    let message = format!(
        "the handle {} serves {} fat binaries: {}. Only the first is registered, and the kernels \
         of the others are looked for in it",
        name.as_ref().map_or("variable".to_owned(), show),
        sets.len(),
        listed(sets.iter().map(|&set| scope[set].label())),
    );

    let holders = BTreeSet::from_iter(sets.iter().map(|&set| scope[set].part));
    let parts: Vec<&LinkInput<'_>> = users.iter().map(|user| user.part).collect();
    let finding = Finding::error(Code::SharedHandle, message).about(name);
    let finding = finding.at("holds", holders.clone()).at("needs", parts.clone());
    // If one object holds several of the fat binaries, their references to the handle are merged
    // already, and deduping that object cannot separate them.
    if holders.len() < sets.len() {
        return finding.advise(DEDUPE_AND_LINK);
    }
    clashes::with_dedupe(finding, link, holders.into_iter().chain(parts))
}

fn handle_name(user: &ResolvedRegistration<'_>) -> Option<Vec<u8>> {
    let spot = match user.registrar.handle.as_ref()? {
        Referent::Symbol(name) => return Some(name.to_vec()),
        Referent::Here(spot) => spot,
    };
    let elf = user.part.inventory.elf()?;
    let address = elf.sections[spot.section].header.sh_addr.wrapping_add(spot.offset);
    let mut named = elf.symbols().ok()?.into_iter().filter(|symbol| !symbol.name.is_empty());
    let symbol = named.find(|it| it.home == Home::Section(spot.section) && it.value == address)?;
    Some(symbol.name.to_vec())
}
