//! The table of modules in `docs/architecture.md` is complete, and imports point down it.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

use crate::support::*;

const PAGE: &str = include_str!("../../docs/architecture.md");
const ROOT: &str = include_str!("../../src/lib.rs");

fn captures<'t>(pattern: &str, text: &'t str) -> Vec<&'t str> {
    let pattern = Regex::new(pattern).unwrap();
    pattern.captures_iter(text).map(|found| found.get(1).unwrap().as_str()).collect()
}

fn modules_from_top_to_bottom() -> Vec<&'static str> {
    captures(r"(?m)^\| `(\w+)` \|", PAGE.split("\n## ").next().unwrap())
}

fn sources_below(path: &Path) -> Vec<PathBuf> {
    let Ok(entries) = path.read_dir() else { return vec![path.to_owned()] };
    let paths = entries.flat_map(|entry| sources_below(&entry.unwrap().path()));
    paths.filter(|path| path.extension().is_some_and(|it| it == "rs")).collect()
}

/// Returns the module of each name that can follow `crate::`.
fn homes() -> HashMap<&'static str, &'static str> {
    let mut homes = HashMap::new();
    for export in captures(r"pub use ([^;]*);", ROOT) {
        let module = export.split("::").next().unwrap();
        let names = captures(r"(\w+)", export.rsplit("::").next().unwrap());
        homes.extend(names.into_iter().map(|name| (name, module)));
    }
    homes.extend(modules_from_top_to_bottom().into_iter().map(|module| (module, module)));
    homes
}

#[test]
fn the_table_names_every_module() {
    let declared = captures(r"(?m)^(?:pub )?mod (\w+);", ROOT);
    assert_eq!(sorted(modules_from_top_to_bottom()), sorted(declared));
}

#[test]
fn imports_point_down_the_table() {
    let order = modules_from_top_to_bottom();
    let homes = homes();
    let comments = Regex::new("//.*").unwrap();
    let paths = Regex::new(r"crate::(\{[^;]*\}|\w+)").unwrap();
    let first_segments = Regex::new(r"(?:^|[{,]\s*)(\w+)").unwrap();

    let source_folder = project_root().join("src");
    let mut imports = 0;
    for file in sources_below(&source_folder) {
        let top = file.strip_prefix(&source_folder).unwrap().iter().next().unwrap();
        let module = top.to_str().unwrap().trim_end_matches(".rs");
        let Some(position) = order.iter().position(|&it| it == module) else { continue };
        let source = fs::read_to_string(&file).unwrap();
        for path in paths.captures_iter(&comments.replace_all(&source, "")) {
            for name in first_segments.captures_iter(&path[1]) {
                let home = homes.get(&name[1]).unwrap_or(&module);
                assert!(order[position..].contains(home), "{} imports {home}", file.display());
                imports += 1;
            }
        }
    }
    assert!(imports > 100);
}
