//! The README's commands work, and print what it shows.

use std::os::unix::fs::symlink;

use crate::support::*;

const README: &str = include_str!("../../README.md");

fn blocks(language: &str) -> Vec<&str> {
    let fenced = README.split("```").skip(1).step_by(2);
    fenced.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n')).collect()
}

/// A folder like a checkout, with `bin/fatsaw`.
fn checkout() -> Sandbox {
    let sandbox = Sandbox::new();
    symlink(project_root().join("corpus"), sandbox.path("corpus")).unwrap();
    std::fs::create_dir(sandbox.path("bin")).unwrap();
    symlink(env!("CARGO_BIN_EXE_fatsaw"), sandbox.path("bin/fatsaw")).unwrap();
    sandbox
}

#[test]
fn the_first_command_relinks_and_the_second_is_what_ci_runs() {
    let [first, second] = blocks("sh")[1].lines().collect::<Vec<_>>()[..] else {
        panic!("not two commands")
    };
    let sandbox = checkout();
    sandbox.fatsaw(first.strip_prefix("cargo run --release --").unwrap()).succeeds();
    assert_eq!(
        sandbox.link_and_record("alpha", first.rsplit(' ').next().unwrap()).names("launch").len(),
        1
    );
    assert_mentions(&std::fs::read_to_string(project_root().join(".ci/run")).unwrap(), &[second]);
}

#[test]
fn each_transcript_is_real() {
    let shown = blocks("console").concat();
    let commands = shown.lines().filter_map(|line| line.strip_prefix("$ "));
    let script: String =
        commands.map(|command| format!("cat <<'END'\n$ {command}\nEND\n{command}\n")).collect();
    let sandbox = checkout();
    sandbox.write("script", format!("PATH=$PWD/bin:$PATH; exec 2>&1\n{script}"));
    let printed = sandbox.command("bash").arg("script").succeeds().text();
    // Times change from run to run, sizes with each patch release of the linker, and the number of
    // checks with each new one.
    let measures = regex::Regex::new(r"\d+\.\d+|\b\d{4,}\b|#+|\d+ checks passed").unwrap();
    let [shown, real] = [&shown, &printed].map(|text| measures.replace_all(text, "N"));
    assert!(!shown.is_empty() && shown == real, "the commands print:\n{printed}");
}

#[test]
fn every_link_between_the_pages_leads_somewhere() {
    let docs = project_root().join("docs").read_dir().unwrap().map(|page| page.unwrap().path());
    let link = regex::Regex::new(r"\]\(([^)#:]*)(?:#([^)]*))?\)").unwrap();
    for page in docs.chain([project_root().join("README.md")]) {
        for found in link.captures_iter(&std::fs::read_to_string(&page).unwrap()) {
            let target =
                if found[1].is_empty() { page.clone() } else { page.with_file_name(&found[1]) };
            let text = std::fs::read_to_string(&target)
                .unwrap_or_else(|_| panic!("{page:?}: {}", &found[0]));
            let mut anchors = text.lines().filter(|line| line.starts_with('#')).map(|heading| {
                let words = heading
                    .to_lowercase()
                    .replace(|c: char| !c.is_alphanumeric() && !" -".contains(c), "");
                words.trim().replace(' ', "-")
            });
            assert!(
                found.get(2).is_none_or(|anchor| anchors.any(|a| a == anchor.as_str())),
                "{page:?}: {}",
                &found[0]
            );
        }
    }
}
