//! The tool messages whose cause is known without reading any input. The tables of
//! `docs/messages.md` are the only list of these messages.

use std::sync::LazyLock;

use itertools::Itertools;
use regex::RegexSet;

use crate::check::Code;

const TABLES: &str = include_str!("../../../docs/messages.md");

static ROWS: LazyLock<(Vec<KnownMessage>, RegexSet)> = LazyLock::new(|| {
    let (rows, patterns): (Vec<_>, Vec<_>) = TABLES.lines().filter_map(parse_row).unzip();
    (rows, RegexSet::new(patterns).expect("the patterns are constant"))
});

#[derive(PartialEq, Eq, Hash)]
pub(in crate::check) struct KnownMessage {
    pub tool: &'static str,
    /// The checks that may find the cause in the inputs. The first code is for the usual cause.
    pub codes: Vec<Code>,
    pub cause: &'static str,
    pub advice: &'static str,
}

impl KnownMessage {
    pub fn matching(line: &str) -> Option<&'static Self> {
        let (rows, patterns) = &*ROWS;
        patterns.matches(line).iter().next().map(|position| &rows[position])
    }
}

fn parse_row(line: &'static str) -> Option<(KnownMessage, String)> {
    let cells = line.strip_prefix("| ")?.strip_suffix(" |")?.split(" | ");
    let (tool, messages, codes, cause, advice) = cells.collect_tuple()?;
    let items = |cell: &'static str| cell.trim_matches('`').split("`, `");
    let codes = items(codes).map(|code| code.parse().ok()).collect::<Option<_>>()?;
    let pattern = items(messages).map(|text| regex::escape(text).replace('…', ".*")).join("|");
    let pattern = pattern.replace(r"\[A\-Z\]", "[A-Z]");
    Some((KnownMessage { tool, codes, cause, advice }, pattern))
}

#[cfg(test)]
#[test]
fn each_row_is_read_and_no_earlier_row_takes_its_messages() {
    for line in TABLES.lines().filter(|it| it.starts_with("| ") && !it.starts_with("| Tool")) {
        let (row, _) = parse_row(line).expect(line);
        for message in line.split(" | ").nth(1).unwrap().trim_matches('`').split("`, `") {
            assert!(
                KnownMessage::matching(&message.replace("[A-Z]", "X")) == Some(&row),
                "{message}"
            );
        }
    }
}
