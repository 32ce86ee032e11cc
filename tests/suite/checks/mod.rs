//! `verify` and `explain`. Where a failure can be run, the test first shows that the link or the
//! program fails.

mod blind;
mod broken_links;
mod correct;
mod cuda;
mod dlinks;
mod files;
mod foreign_builds;
mod gates;
mod libraries;
mod limits;
mod lines;
mod link_lines;
mod loader;
mod logs;
mod policy;
mod reports;
mod silent;
mod symbols;
mod tracing;
mod undefined;
mod versions;

use std::path::Path;

use serde_json::Value;

use crate::support::*;
use crate::surgery::{NEW_DRIVER, OPENMP};

/// The recording runtime's status after a fault.
const FAULT: i32 = 70;
const NOTHING: [&str; 0] = [];

/// What `verify` or `explain` printed with `--json`.
struct Report(Value);

impl Report {
    /// The report of `process`. Also demands the exit status that goes with the findings, and the
    /// same report from the checks in another order.
    #[track_caller]
    fn of(mut process: Process<'_>) -> Self {
        let finished = process.finish();
        println!("{}{}", finished.text(), finished.stderr);
        let report = Self(serde_json::from_slice(&finished.stdout).unwrap());
        let has_error = rows(&report.0["findings"], &["severity"]).contains(&"error".to_owned());
        assert_eq!(finished.status, Some(has_error.into()));

        let seed = fastrand::Rng::with_seed(finished.stdout.len() as u64).u64(..).to_string();
        let shuffled = process.env("FATSAW_SHUFFLE_CHECKS", &seed).finish();
        assert_eq!(shuffled.text(), finished.text(), "in the order of seed {seed}");
        assert_eq!(shuffled.status, finished.status, "in the order of seed {seed}");
        report
    }

    /// The code of each finding. The code of a warning ends in `?`.
    fn codes(&self) -> Vec<String> {
        let rows = rows(&self.0["findings"], &["code", "severity"]);
        rows.iter().map(|row| row.replace(" error", "").replace(" warning", "?")).collect()
    }

    /// Demands exactly these findings.
    #[track_caller]
    fn finds(self, codes: &[&str]) -> Self {
        assert_eq!(self.codes(), codes);
        self
    }

    /// Demands these words in the first finding's message.
    #[track_caller]
    fn says(self, words: &[&str]) -> Self {
        assert_mentions(self.0["findings"][0]["message"].as_str().unwrap(), words);
        self
    }

    /// Demands these words in the first finding's advice.
    #[track_caller]
    fn advises(self, words: &[&str]) -> Self {
        assert_mentions(self.0["findings"][0]["advice"].as_str().unwrap(), words);
        self
    }

    /// The near misses of all findings, as `KIND FILE`.
    fn near_misses(&self) -> Vec<String> {
        let findings = elements(&self.0["findings"]).iter();
        findings.flat_map(|finding| rows(&finding["near_misses"], &["kind", "file"])).collect()
    }

    fn fixes(&self) -> Vec<&str> {
        elements(&self.0["findings"]).iter().filter_map(|finding| finding["fix"].as_str()).collect()
    }

    /// The checks that ended so.
    fn checks(&self, outcome: &str) -> Vec<&str> {
        let checks = elements(&self.0["checks"]).iter().filter(|check| check["outcome"] == outcome);
        checks.map(|check| check["code"].as_str().unwrap()).collect()
    }

    #[track_caller]
    fn passes_every_check(self) {
        assert_eq!(self.checks("skipped"), NOTHING);
        assert_ne!(self.0["images"], 0);
        self.finds(&[]);
    }
}

impl Sandbox {
    #[track_caller]
    fn verify(&self, arguments: &str) -> Report {
        Report::of(self.fatsaw("verify --json").args(arguments))
    }

    #[track_caller]
    fn explain(&self, arguments: &str) -> Report {
        Report::of(self.fatsaw("explain --json").args(arguments))
    }

    /// Runs a command that must fail with all of `words`, and keeps its errors in the file `log`.
    #[track_caller]
    fn logs_failure(&self, command: Process<'_>, words: &[&str]) -> String {
        let errors = command.fails().stderr;
        assert_mentions(&errors, words);
        self.write("log", &errors);
        errors
    }

    /// Runs a command line that must fail with `error`, and explains the line with its log.
    #[track_caller]
    fn explain_failure(&self, line: &str, error: &str) -> Report {
        self.explain_failure_of(self.command(line.split_once(' ').unwrap().0), line, error)
    }

    /// Like [`Self::explain_failure`], but runs `program` in place of the line's first word.
    #[track_caller]
    fn explain_failure_of(&self, program: Process<'_>, line: &str, error: &str) -> Report {
        self.logs_failure(program.args(line.split_once(' ').unwrap().1), &[error]);
        self.explain(&format!("--log log {line}"))
    }

    /// Gives each fix to a shell, in order.
    #[track_caller]
    fn apply_fixes(&self, report: &Report) {
        let folder = Path::new(env!("CARGO_BIN_EXE_fatsaw")).parent().unwrap();
        let path = format!("{}:{}", folder.display(), std::env::var("PATH").unwrap());
        assert!(!report.fixes().is_empty(), "there is no fix");
        for fix in report.fixes() {
            self.paste_into_sh(fix)
                .env("PATH", &path)
                .env("CUDA_HOME", installed("cuda"))
                .succeeds();
        }
    }

    /// Makes `NAME.o`, whose `NAME_run` launches a kernel.
    #[track_caller]
    fn compile_launcher(&self, clang: u32, flags: &str, name: &str) {
        let source = format!(
            "__global__ void {name}_kernel(int *data) {{ *data = 1; }}\nLAUNCHER({name})\n"
        );
        self.compile_hip(clang, flags, &format!("{name}.o"), &source);
    }

    /// Makes `main.o`, which calls `NAME_run` for each of `launchers`.
    fn compile_main(&self, launchers: &str) {
        let calls: String =
            launchers.split(' ').map(|name| format!("void {name}_run(); {name}_run();")).collect();
        self.compile_host("cc", "main.c", &format!("int main() {{ {calls} }}"));
    }

    /// `alpha.o` and `beta.o`, from clang's own early links.
    fn with_early_links(clang: u32) -> Self {
        let sandbox = Self::new();
        sandbox.link_early(clang, "alpha");
        sandbox.link_early(clang, "beta");
        sandbox
    }
}

/// One link command. Its inputs are copies, under names that a shell would trip over.
struct Link<'s> {
    sandbox: &'s Sandbox,
    /// The compiler and its options.
    driver: String,
    inputs: Vec<String>,
}

fn odd(name: &str) -> String {
    format!("it's \"odd\"; $HOME/a 'b' {name}")
}

fn clang(version: u32, flags: &str) -> String {
    format!("{}/bin/clang++ -no-hip-rt -O2 {flags}", llvm_prefix(version).display())
}

fn rdc_link(version: u32, flags: &str) -> String {
    clang(version, &format!("--hip-link -fgpu-rdc {flags}"))
}

impl<'s> Link<'s> {
    fn new(sandbox: &'s Sandbox, driver: &str, launchers: &str, inputs: &str) -> Self {
        sandbox.compile_main(launchers);
        inputs.split(' ').for_each(|input| sandbox.write(&odd(input), sandbox.read(input)));
        let inputs =
            std::iter::once("main.o".to_owned()).chain(inputs.split(' ').map(odd)).collect();
        Self { sandbox, driver: driver.to_owned(), inputs }
    }

    fn with_inputs(&self, process: Process<'s>) -> Process<'s> {
        self.inputs.iter().fold(process, Process::arg)
    }

    fn command(&self) -> Process<'s> {
        let (program, flags) = self.driver.split_once(' ').unwrap_or((&self.driver, ""));
        self.with_inputs(self.sandbox.command(program).args(flags))
            .arg(recorder())
            .args("-o program")
    }

    /// Keeps the error output in the file `log`.
    #[track_caller]
    fn fails(&self, words: &[&str]) {
        self.sandbox.logs_failure(self.command(), words);
    }

    #[track_caller]
    fn succeeds_but_the_program_fails(&self, words: &[&str]) {
        self.command().succeeds();
        assert_mentions(&self.sandbox.program().exits(FAULT).stderr, words);
    }

    #[track_caller]
    fn verify(&self, options: &str) -> Report {
        Report::of(self.with_inputs(self.sandbox.fatsaw("verify --json").args(options)))
    }

    /// Pastes the whole command.
    #[track_caller]
    fn explain(&self) -> Report {
        Report::of(
            self.with_inputs(self.sandbox.fatsaw("explain --json").args(&self.driver))
                .args("-o program"),
        )
    }

    #[track_caller]
    fn works(&self) -> Recording {
        self.command().succeeds();
        let recording = self.sandbox.record();
        assert_ne!(recording.names("launch"), NOTHING);
        self.sandbox.verify("program").finds(&[]);
        assert!(self.explain().codes().iter().all(|code| code.ends_with('?')));
        recording
    }

    #[track_caller]
    fn works_after(&self, report: Report) -> Recording {
        self.sandbox.apply_fixes(&report);
        self.works()
    }
}
