//! Keeps `man/` equal to what the argument definitions give.

use std::collections::BTreeMap;
use std::path::Path;

use clap::{Command, CommandFactory};

const UPDATE: &str = "FATSAW_UPDATE_MAN";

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
    let lines: String = examples
        .lines()
        .map(|line| {
            format!(
                "\\&{}\n",
                line.trim().replace('\\', r"\e").replace('-', r"\-").replace('\'', r"\(aq")
            )
        })
        .collect();
    (
        man.get_filename(),
        format!("{}.SH EXAMPLES\n.nf\n{lines}.fi\n", String::from_utf8(text).unwrap()),
    )
}

#[test]
fn man_pages_are_current() {
    let mut command = crate::Cli::command().disable_help_subcommand(true);
    command.build();
    let wanted: BTreeMap<String, String> =
        std::iter::once(&command).chain(command.get_subcommands()).map(page).collect();
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("man");
    if std::env::var_os(UPDATE).is_some() {
        let _ = std::fs::remove_dir_all(&folder);
        std::fs::create_dir(&folder).unwrap();
        wanted.iter().for_each(|(name, text)| std::fs::write(folder.join(name), text).unwrap());
    }
    let read = |entry: std::fs::DirEntry| {
        (entry.file_name().into_string().unwrap(), std::fs::read_to_string(entry.path()).unwrap())
    };
    let committed: BTreeMap<String, String> =
        std::fs::read_dir(&folder).unwrap().map(|entry| read(entry.unwrap())).collect();
    assert!(
        committed == wanted,
        "man/ is stale; run `{UPDATE}=1 cargo test --bin fatsaw man_pages`"
    );
}
