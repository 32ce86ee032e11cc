//! Checks that the pages in `man/` match the argument definitions, and regenerates them on request.

use std::collections::BTreeMap;
use std::path::Path;

use clap::{Command, CommandFactory};

const UPDATE: &str = "FATSAW_UPDATE_MAN";

/// Returns the file name and the text of the page for `command`.
fn page(command: &Command) -> (String, String) {
    let help = command.get_after_long_help().map(ToString::to_string).unwrap_or_default();
    let examples = help
        .strip_prefix("Examples:\n")
        .unwrap_or_else(|| panic!("{} has no examples", command.get_name()));
    let man = clap_mangen::Man::new(command.clone().after_long_help(None::<&str>))
        .source("fatsaw")
        .manual("fatsaw manual");
    let mut text = Vec::new();
    man.render(&mut text).unwrap();

    let mut page = String::from_utf8(text).unwrap() + ".SH EXAMPLES\n.nf\n";
    for line in examples.lines() {
        page += &format!("\\&{}\n", escape_for_roff(line.trim()));
    }
    (man.get_filename(), page + ".fi\n")
}

fn escape_for_roff(text: &str) -> String {
    text.replace('\\', r"\e").replace('-', r"\-").replace('\'', r"\(aq")
}

#[test]
fn man_pages_are_current() {
    let mut command = crate::Cli::command().disable_help_subcommand(true).long_version(None);
    command.build();
    let wanted: BTreeMap<String, String> =
        std::iter::once(&command).chain(command.get_subcommands()).map(page).collect();

    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("man");
    if std::env::var_os(UPDATE).is_some() {
        let _ = std::fs::remove_dir_all(&folder);
        std::fs::create_dir(&folder).unwrap();
        for (name, text) in &wanted {
            std::fs::write(folder.join(name), text).unwrap();
        }
    }

    let mut committed = BTreeMap::new();
    for entry in std::fs::read_dir(&folder).unwrap() {
        let entry = entry.unwrap();
        let text = std::fs::read_to_string(entry.path()).unwrap();
        committed.insert(entry.file_name().into_string().unwrap(), text);
    }
    assert!(
        committed == wanted,
        "man/ is stale; run `{UPDATE}=1 cargo test --bin fatsaw man_pages`"
    );
}
