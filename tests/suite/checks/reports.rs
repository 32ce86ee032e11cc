//! Text, JSON, JUnit XML and exit statuses.

use super::*;

/// Prints each test case with what it holds, after checking the suite's totals.
const READ_JUNIT: &str = r#"
import sys, xml.etree.ElementTree as tree
suite = tree.parse(sys.argv[1]).find("testsuite")
for total, path in dict(tests="testcase", failures="*/failure", errors="*/error", skipped="*/skipped").items():
    assert int(suite.get(total)) == len(suite.findall(path)), total
for case in suite:
    print(case.get("name"), *(f"{child.tag}: {child.text}" for child in case))
"#;

#[test]
#[ignore = "needs scripts/install-tools"]
fn text_goes_to_standard_output_and_the_summary_to_standard_error() {
    let sandbox = Sandbox::with_early_links(16);
    let finished = sandbox.fatsaw("explain alpha.o beta.o").exits(1);
    let manual = std::fs::read_to_string(project_root().join("docs/checks.md")).unwrap();
    assert_mentions(&manual, &[&finished.text()]);
    assert!(finished.stderr.starts_with("fatsaw: 1 error, 0 warnings in 12 images;"));
}

#[test]
fn text_names_every_member_of_a_finding() {
    let sandbox = Sandbox::with_corpus(22, "libalpha.a libbeta.a libgamma.a");
    sandbox.run("ar x libalpha.a");
    sandbox.run("ar x libbeta.a");
    sandbox.run("ar q libgamma.a alpha_device.o alpha_kernel.o beta_device.o beta_kernel.o");
    let members = sandbox.run("ar t libgamma.a");
    for option in ["--no-rdc", "--require-target gfx906"] {
        let text = sandbox.fatsaw("verify libgamma.a").args(option).exits(1).text();
        assert_mentions(&text, &Vec::from_iter(members.lines()));
    }
}

#[test]
fn allowed_findings_are_set_aside() {
    let sandbox = Sandbox::with_corpus(22, "libalpha.a");
    let report = sandbox
        .verify("libalpha.a --no-rdc --max-size 1 --allow unlinked-code")
        .finds(&["too-large"]);
    assert_eq!(rows(&report.0["allowed"], &["code"]), ["unlinked-code"]);
    assert_eq!(
        (report.checks("allowed"), report.checks("failed")),
        (vec!["unlinked-code"], vec!["too-large"])
    );
    assert_eq!(report.0["schema"], 1);
    sandbox
        .fatsaw("verify libalpha.a --no-rdc --max-size 1 --allow unlinked-code,too-large --deny-warnings")
        .succeeds();
    sandbox.fatsaw("verify libalpha.a --allow unlinked").refuses(&["unlinked-code"]);
}

#[test]
fn an_unreadable_input_fails_the_run_and_the_others_are_still_checked() {
    let sandbox = Sandbox::with_corpus(22, "libalpha.a");
    let finished = sandbox.fatsaw("verify absent.a libalpha.a --no-rdc --json").exits(2);
    assert_mentions(&finished.stderr, &["absent.a"]);
    let report =
        Report(serde_json::from_slice(&finished.stdout).unwrap()).finds(&["unlinked-code"]);
    assert_eq!(report.checks("passed"), NOTHING);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn junit_has_one_case_for_each_check() {
    const NAME: &str = "<a&\"b\">\u{1}]]>.a";
    let sandbox = Sandbox::with_corpus(22, "libalpha.a");
    sandbox.compile_launcher(22, &format!("-fgpu-rdc {ONE_TARGET}"), "narrow");
    sandbox.run("ar q libalpha.a narrow.o");
    sandbox.write(NAME, sandbox.read("libalpha.a"));
    let cases = |options: &str, status| {
        sandbox.fatsaw("verify --junit report.xml").arg(NAME).args(options).exits(status);
        sandbox.command("python3").arg("-c").arg(READ_JUNIT).arg("report.xml").succeeds().text()
    };
    let warning = "<a&\"b\">\\x01]]>.a(narrow.o) has no code for gfx908";
    assert_mentions(
        &cases("", 0),
        &["\nmissing-kernel\n", &format!("uneven-targets system-out: {warning}")],
    );
    assert_mentions(&cases("--deny-warnings", 1), &[&format!("uneven-targets failure: {warning}")]);
    assert_mentions(
        &cases("--no-rdc --allow uneven-targets", 1),
        &["unlinked-code failure:", "uneven-targets skipped:"],
    );
    assert_mentions(
        &cases("absent.o", 2),
        &["unreadable-input error: absent.o", "missing-kernel skipped:"],
    );

    cases("", 0);
    assert_eq!(
        sandbox.fatsaw("verify --junit -").arg(NAME).succeeds().stdout,
        sandbox.read("report.xml")
    );
    sandbox.fatsaw("verify libalpha.a --junit - --json").refuses(&["standard output"]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_report_or_script_whose_name_was_forgotten_overwrites_no_input() {
    let sandbox = Sandbox::new();
    ["alpha", "beta"].iter().for_each(|name| sandbox.compile_launcher(22, ONE_TARGET, name));
    let before = sandbox.read("alpha.o");
    for command in ["verify --junit alpha.o beta.o", "place --linker bfd --script alpha.o beta.o"] {
        sandbox.fatsaw(command).refuses(&["alpha.o holds code"]);
    }
    assert!(sandbox.read("alpha.o") == before);
}
