//! Each input with which `scripts/fuzz` has found a fault is in `findings/`, as `TARGET-FAULT`.

mod targets;

use crate::support::*;

#[test]
fn no_finding_comes_back() {
    let sandbox = Sandbox::new();
    let folder = sandbox.path("");
    let findings = project_root().join("tests/suite/fuzzed/findings").read_dir().unwrap();
    let findings = sorted(findings.map(|finding| finding.unwrap().path()));
    assert!(!findings.is_empty());
    // The fault of a finding may be an endless loop.
    in_time("the replay of the findings", move || {
        let bench = targets::Bench::new(project_root(), &folder);
        for finding in findings {
            println!("{}", finding.display());
            let name = finding.file_name().unwrap().to_str().unwrap();
            bench.run(name.split_once('-').unwrap().0, &std::fs::read(&finding).unwrap());
        }
    });
}
