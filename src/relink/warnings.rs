//! What the user should know about a relink before its device links start.

use std::collections::BTreeSet;

use super::link::MOST_UNDEFINED_SHOWN;
use super::options::Options;
use super::session::Session;
use crate::device_graph::Reason;
use crate::device_link::{self, Event};
use crate::error::bail;
use crate::format::open_ends::OpenEnd;
use crate::rdc::group::{Group, UndefinedUse};
use crate::rdc::source::RdcInput;
use crate::rdc::unit::Unit;
use crate::text::listed_up_to;
use crate::text::{count, demangle, show};
use crate::{Kind, Result, Unsupported};

/// How many symbols a warning about sealing names.
const MOST_SEALED_SHOWN: usize = 5;

pub(super) fn warn(
    session: &Session<'_>,
    units: &[Unit<'_>],
    groups: &[Group<'_>],
    has_unsupported_code: bool,
) -> Result<()> {
    nothing_to_link(session, units, groups, has_unsupported_code)?;
    unused_partitions(session, groups);
    unwritten_ptx(session);
    images_not_in_pieces(session, groups);
    undefined_symbols(session, groups);
    if session.options.warn_of_sealing {
        sealing(session, groups);
    }
    Ok(())
}

fn unwritten_ptx(session: &Session<'_>) {
    for target in session.options.selection.targets.iter().filter(|target| target.is_virtual()) {
        let target = show(target.to_string());
        let warning = format!("the images get no PTX for {target}: a device link makes none");
        session.notify(Event::Warning(&warning));
    }
}

/// Warns of device code that cannot be read, and so passes through unlinked. Returns whether any
/// input has such code.
pub(super) fn unsupported_code(
    sources: &[RdcInput],
    options: &Options,
    notify: &dyn Fn(Event<'_>),
) -> bool {
    let files = sources.iter().filter_map(|source| match source {
        RdcInput::File(input) => Some(input),
        RdcInput::Folder(_) => None,
    });
    let unsupported = Unsupported::find(files, &options.selection);
    for warning in Unsupported::warnings(&unsupported) {
        notify(Event::Warning(&warning));
    }
    !unsupported.is_empty()
}

fn nothing_to_link(
    session: &Session<'_>,
    units: &[Unit<'_>],
    groups: &[Group<'_>],
    has_unsupported_code: bool,
) -> Result<()> {
    if units.is_empty() && !session.options.selection.is_everything() {
        bail!(
            "the selection matches no device code that needs a link; `fatsaw list` shows what \
             there is"
        );
    } else if units.is_empty() && has_unsupported_code {
        session.notify(Event::Warning("the objects pass through unchanged"));
    } else if units.is_empty() {
        session.notify(Event::Warning(
            "no input has device code to link, so the objects pass through unchanged; was \
             -fgpu-rdc given?",
        ));
    } else if groups.is_empty() {
        session.notify(Event::Warning(
            "the inputs have device functions but no kernel that uses them, so the output has no \
             device code; relink them together with their callers",
        ));
    }
    Ok(())
}

fn unused_partitions(session: &Session<'_>, groups: &[Group<'_>]) {
    let other = groups
        .iter()
        .find(|group| !group.devices().any(|it| it.is_amd()))
        .map(|it| it.flavour().kind);
    if let Some(kind) = other
        && session.options.asks_for_partitions()
    {
        session.notify(Event::Note(&format!(
            "--lto-partitions does not apply to {} code, since lld's partitions can give a kernel \
             too few registers",
            kind.name()
        )));
    }
}

fn images_not_in_pieces(session: &Session<'_>, groups: &[Group<'_>]) {
    let pieces = groups.iter().flat_map(|group| &group.images).flat_map(|image| &image.plan.pieces);
    let large = pieces.filter(|piece| piece.cost > session.options.piece_size);
    if let Some(tie) =
        large.flat_map(|piece| &piece.ties).find(|tie| tie.reason == Reason::Unreadable)
    {
        session.notify(Event::Note(&format!(
            "linking in one go and not in pieces, which is slower, since {} has {}",
            show(tie.from),
            show(tie.symbol)
        )));
    }
}

/// Warns of undefined device symbols. They are not errors, since optimisation may remove the use.
/// The warnings come early because lld may take long to fail. Only HIP is checked, since the links
/// of other languages add libraries.
fn undefined_symbols(session: &Session<'_>, groups: &[Group<'_>]) {
    if session.options.linker_arguments.iter().any(|argument| device_link::adds_code(argument)) {
        return;
    }
    let hip = groups.iter().filter(|group| group.flavour().kind == Kind::Hip);
    let uses = hip.flat_map(|group| &group.images).flat_map(|image| &image.undefined);
    let uses = BTreeSet::from_iter(uses);
    for UndefinedUse { symbol, user } in uses.iter().take(MOST_UNDEFINED_SHOWN) {
        session.notify(Event::Warning(&format!(
            "no input defines the device symbol {}, which {user} uses; the link will fail unless \
             optimisation removes that use",
            demangle(symbol)
        )));
    }
    if uses.len() > MOST_UNDEFINED_SHOWN {
        let more = count(uses.len() - MOST_UNDEFINED_SHOWN, "more use");
        session.notify(Event::Warning(&format!("the same holds for {more} of device symbols")));
    }
}

/// Warns of weak functions and indirect calls. Device code that is linked later can neither
/// override a function of a relinked image nor be called from that image. A program that relies on
/// either still links and runs, but behaves differently.
fn sealing(session: &Session<'_>, groups: &[Group<'_>]) {
    let mut weak = BTreeSet::new();
    let mut indirect = BTreeSet::new();
    for end in groups.iter().flat_map(Group::open_ends) {
        match end {
            OpenEnd::WeakFunction(symbol) => weak.insert(symbol),
            OpenEnd::IndirectCall(symbol) => indirect.insert(symbol),
        };
    }

    warn_of_sealed(session, &weak, "an application cannot override these weak device functions");
    warn_of_sealed(
        session,
        &indirect,
        "an application must not pass its own device function pointers, or objects with virtual \
         functions, to the indirect calls in",
    );
}

fn warn_of_sealed(session: &Session<'_>, symbols: &BTreeSet<&[u8]>, effect: &str) {
    if !symbols.is_empty() {
        session.notify(Event::Warning(&format!(
            "the output is sealed, so {effect}: {}. If the application needs to, relink its \
             objects together with these inputs. If not, --no-seal-warnings turns this warning off",
            listed_up_to(MOST_SEALED_SHOWN, symbols.iter().map(demangle))
        )));
    }
}
