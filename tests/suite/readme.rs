//! The commands of the README and the manual work, and print what those show.

use std::os::unix::fs::symlink;

use crate::support::*;

const README: &str = include_str!("../../README.md");

fn blocks<'p>(page: &'p str, language: &str) -> Vec<&'p str> {
    let fenced = page.split("```").skip(1).step_by(2);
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

/// Runs `script` in a [`checkout`], with errors mixed into the output as a terminal shows them.
fn shell_in<'a>(checkout: &'a Sandbox, script: &str) -> Process<'a> {
    checkout.shell(&format!("PATH=$PWD/bin:$PATH; exec 2>&1\n{script}"))
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn the_first_command_relinks_and_the_second_is_what_ci_runs() {
    let [first, second] = blocks(README, "sh")[1].lines().collect::<Vec<_>>()[..] else {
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
#[ignore = "needs scripts/install-tools"]
fn each_transcript_is_real() {
    let shown = blocks(README, "console").concat();
    let commands = shown.lines().filter_map(|line| line.strip_prefix("$ "));
    let step = |command: &str| {
        let name = Vec::from_iter(command.split([' ', '=']).take(2)).join(" ").replace('\'', "");
        let note_failure = format!("echo $? '{name}' >> failures");
        format!("cat <<'END'\n$ {command}\nEND\n{command} || {note_failure}\n")
    };
    let script: String = commands.map(step).collect();
    let sandbox = checkout();
    let printed = shell_in(&sandbox, &script).succeeds().text();
    // These commands show a difference, a failed link, and the cause of that failure.
    let failures = String::from_utf8(sandbox.read("failures")).unwrap();
    assert_eq!(failures, "1 fatsaw diff\n1 c++ -shared\n1 fatsaw explain\n", "{printed}");

    // Times change from run to run, sizes with each patch release of the linker, and the number of
    // checks with each new check.
    let measures = regex::Regex::new(r"\d+\.\d+|\b\d{4,}\b|#+|\d+ checks passed").unwrap();
    let [shown, real] = [&shown, &printed].map(|text| measures.replace_all(text, "N"));
    assert!(!shown.is_empty() && shown == real, "the commands print:\n{printed}");
}

#[test]
fn every_link_between_the_pages_leads_somewhere() {
    let docs = project_root().join("docs").read_dir().unwrap().map(|page| page.unwrap().path());
    let link = regex::Regex::new(r"\]\(([^)#:]*)(?:#([^)]*))?\)").unwrap();
    for page in docs.chain(["README.md", "CONTRIBUTING.md"].map(|page| project_root().join(page))) {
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

#[test]
#[ignore = "needs scripts/install-tools"]
fn the_getting_started_page_works_as_written() {
    const PAGE: &str = include_str!("../../docs/getting-started.md");
    let sandbox = checkout();
    let script = shell_in(&sandbox, &blocks(PAGE, "sh").concat());
    let printed = script.env("XDG_CACHE_HOME", sandbox.path("cache")).succeeds().text();

    let in_order = [
        r"solver\.o +hip +gfx90a +bitcode +no",
        r"1 link done in one piece",
        r"1 device link made faster \(1 of 1 piece",
        r"gfx90a +code-object +yes",
        r"0 errors, 0 warnings",
        r"error\[needs-device-link\].*fix: fatsaw relink.*exit status 1\n",
    ];
    let expected = regex::Regex::new(&format!("(?s){}", in_order.join(".*"))).unwrap();
    assert!(expected.is_match(&printed), "the commands print:\n{printed}");
}

#[test]
fn each_message_on_the_troubleshooting_page_is_in_the_source() {
    const PAGE: &str = include_str!("../../docs/troubleshooting.md");
    let sandbox = Sandbox::new();
    let grep = sandbox.command("grep").args("-rh --include=*.rs .");
    let source = grep.arg(project_root().join("src")).arg(project_root().join("subcommands"));
    let line_break = regex::Regex::new(r"\\\n *").unwrap();
    let source = line_break.replace_all(&source.succeeds().text(), "").into_owned();

    let table = PAGE.split("\n## ").find(|it| it.starts_with("fatsaw refuses")).unwrap();
    let messages = table.lines().filter_map(|row| row.strip_prefix("| `")?.split('`').next());
    let messages = Vec::from_iter(messages);
    assert!(messages.len() > 10);
    let absent = Vec::from_iter(messages.into_iter().filter(|&it| !source.contains(it)));
    assert!(absent.is_empty(), "{absent:?}");
}
