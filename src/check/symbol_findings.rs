//! Puts what the tracing of a symbol has found into a finding.

use itertools::Itertools;

use super::checks::relation_to_offloading;
use super::command::known_messages::KnownMessage;
use super::command::log::SymbolFault;
use super::finding::NearMiss;
use super::model::Link;
use super::near_miss::{CodeSide, Miss, Tracing};
use super::wording::listed;
use super::{Code, Finding};
use crate::naming::Role;
use crate::text::{demangle, raw, show};

/// Returns a request for the link's inputs, unless the user has already given a command.
pub(super) fn request_for_inputs(link: &Link<'_>) -> Option<String> {
    let text = "Only the files that the log names were read. To find the files at fault, run \
                fatsaw where the link ran, and give the link's inputs beside --log.";
    (link.command.has_only_logged_inputs && link.line.left_out.is_empty()).then(|| text.to_owned())
}

/// Returns the row of the table of messages that knows a symbol by its name.
pub(super) fn known_symbol(
    fault: SymbolFault,
    side: CodeSide,
    symbol: &str,
) -> Option<&'static KnownMessage> {
    let is_on_device = side == CodeSide::Device && Role::of(symbol.as_bytes()).is_none();
    let side = if is_on_device { "device " } else { "" };
    let fault = match fault {
        SymbolFault::Duplicate => "duplicate",
        SymbolFault::Undefined => "undefined",
    };
    KnownMessage::matching(&format!("{fault} {side}symbol: {symbol}"))
}

impl Tracing<'_, '_> {
    pub fn undefined_finding(&self, link: &Link<'_>, spelling: &str) -> Finding {
        let code = match (self.side, self.nearest()) {
            (CodeSide::Host, _) => Code::UndefinedSymbol,
            (_, Some((Miss::WithoutRdc | Miss::Sealed | Miss::PerhapsSealed, _))) => {
                Code::SealedDeviceSymbol
            }
            _ => Code::UndefinedDeviceSymbol,
        };
        let advice = match self.side {
            CodeSide::Host => "Add the object or library that defines it.",
            CodeSide::Device => {
                "Add the object or library that defines it, and compile both with -fgpu-rdc or nvcc's -rdc=true. A static or inline definition leaves no symbol for other files."
            }
        };
        self.finding(link, code, SymbolFault::Undefined, spelling, advice)
    }

    pub fn duplicate_finding(&self, link: &Link<'_>, spelling: &str) -> Finding {
        let code = if self.side == CodeSide::Host {
            Code::DuplicateSymbol
        } else {
            Code::DuplicateDeviceSymbol
        };
        self.finding(
            link,
            code,
            SymbolFault::Duplicate,
            spelling,
            Miss::SeveralDefinitions.advice(),
        )
    }

    fn finding(
        &self,
        link: &Link<'_>,
        code: Code,
        fault: SymbolFault,
        spelling: &str,
        advice: &str,
    ) -> Finding {
        let name = self.name.unwrap_or(spelling.as_bytes());
        let device = if self.side == CodeSide::Device { "the device symbol " } else { "" };
        let state = if fault == SymbolFault::Undefined { "undefined" } else { "defined twice" };
        let mut message = format!("{device}{} is {state}", demangle(name));
        if !self.users.is_empty() {
            message += &format!(", and needed by {}", listed(&self.users));
        }

        let is_guess = self.nearest().is_none_or(|(miss, _)| miss == Miss::PerhapsSealed);
        let known = known_symbol(fault, self.side, spelling);
        let mut sentences = self.sentences().into_iter();
        let mut finding =
            if let Some(known) = known.filter(|_| is_guess || Role::of(name).is_some()) {
                let message = format!("{message}. That usually means that {}", known.cause);
                Finding::error(known.codes[0], message).advise(known.advice)
            } else if let (Some((miss, _)), Some(sentence)) = (self.nearest(), sentences.next()) {
                Finding::error(code, format!("{message}. {sentence}")).advise(miss.advice())
            } else {
                message += ". No file that was read defines it";
                if self.side == CodeSide::Host && !self.users.is_empty() {
                    message += &format!(". {}", relation_to_offloading(&self.users));
                }
                Finding::error(code, message).advise(advice)
            };
        finding.details.extend(sentences.map(|sentence| sentence + "."));
        if is_guess {
            finding.details.extend(link.symbol_index().extent.iter().cloned());
            finding.details.extend(request_for_inputs(link));
        }

        finding.near_misses = self.near_misses();
        let role = if is_guess { "holds" } else { "defines" };
        let holders = self.misses.keys().map(|&(_, part)| part);
        finding.about([name]).at("needs", self.users.iter().copied()).at(role, holders)
    }

    /// Returns one sentence for each kind of near miss.
    fn sentences(&self) -> Vec<String> {
        let mut sentences = Vec::new();
        for (miss, found) in &self.misses.iter().chunk_by(|((miss, _), _)| *miss) {
            let found = Vec::from_iter(found);
            let (&(_, first), &(name, _)) = found[0];
            let template = miss.sentence();
            let words = template.split_inclusive([' ', ',']).map(|word| {
                let (placeholder, rest) = word.split_at(word.trim_end_matches([' ', ',']).len());
                match placeholder {
                    "FILES" if template.starts_with("FILES has") => first.to_string() + rest,
                    "FILES" => listed(found.iter().map(|((_, part), _)| part)) + rest,
                    "MANGLED" => show(name) + rest,
                    "SYMBOL" => demangle(name) + rest,
                    "TARGETS" => listed(found.iter().flat_map(|(_, (_, targets))| targets)) + rest,
                    _ => word.to_owned(),
                }
            });
            sentences.push(words.collect());
        }
        sentences
    }

    pub fn near_misses(&self) -> Vec<NearMiss> {
        let misses = self.misses.iter().map(|((miss, part), (name, targets))| {
            let (file, member) = part.member.json_names();
            NearMiss {
                kind: miss.name(),
                symbol: raw(name),
                file,
                member,
                targets: targets.clone(),
            }
        });
        misses.collect()
    }
}
