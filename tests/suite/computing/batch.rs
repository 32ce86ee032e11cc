//! Builds and runs random programs. Starting a compiler costs more than compiling one of them, so
//! several share one set of objects.

use std::ops::Range;
use std::path::PathBuf;

use super::program::{Features, OBJECTS, Program};
use crate::support::*;

const TARGET: &str = "--offload-arch=gfx1100";
/// GNU ld would spend half a second on reading libLLVM, which the executor needs.
const HOST_LINKER: &str = "-fuse-ld=gold";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Driver {
    Old,
    New,
}

pub struct Batch {
    pub sandbox: Sandbox,
    pub first_seed: u64,
    clang: u32,
    driver: Driver,
    sources: Vec<String>,
}

pub struct Relinked {
    pub pieces: usize,
    pub said: String,
}

/// The lines that a program printed, or the fault that stopped it.
pub type Outcome = Result<Vec<String>, String>;

fn header(name: &str) -> PathBuf {
    project_root().join("tests/suite/computing/sources").join(name)
}

fn files(extension: &str) -> String {
    (0..OBJECTS).map(|object| format!("{object}.{extension} ")).collect()
}

/// LLVM leaves the LDS of a `used` function unplaced if no kernel of its piece calls it, and that piece
/// rightly stays whole.
fn has_fallen_back(said: &str) -> bool {
    let is_fallback = |line: &str| line.contains("slower") || line.contains("not cut by function");
    said.lines().any(|line| is_fallback(line) && !line.contains("has not laid out the LDS"))
}

fn features(seed: u64, first_seed: u64, clang: u32, driver: Driver) -> Features {
    // In some batches the programs keep to two halves, so that there are several groups.
    let objects = match (first_seed % 7 < 2, seed % 2) {
        (true, 0) => 0..OBJECTS / 2,
        (true, _) => OBJECTS / 2..OBJECTS,
        (false, _) => 0..OBJECTS,
    };
    // LLVM 18 crashes on them when it lowers LDS, in clang's own link too.
    let takes_unknown_callees = clang != 18;
    Features {
        objects,
        // Indirect calls join kernels, even those of different programs.
        has_pointer_calls: seed.is_multiple_of(2) && takes_unknown_callees,
        has_aliases: takes_unknown_callees,
        // The old driver's own link in clang 23 drops extern constants, which the host registers.
        has_extern_constants: driver == Driver::New || clang < 23,
        // Before clang 20 the new driver registers no managed variable, even in clang's own link.
        has_managed_variables: driver == Driver::Old || clang >= 20,
        // Clang 15's own link leaves the array's symbol undefined, which the recorder refuses.
        has_dynamic_lds: clang >= 16,
        // LLVM 16 lays out dynamic LDS only for kernels, and 19 can give a callee a wrong address.
        has_dynamic_lds_in_callees: clang >= 17 && clang != 19,
        // Clang's own link can give no LDS to a kernel whose callees reach some by a virtual call.
        // That was seen with 16 and 19, and is assumed of the versions between them.
        has_lds_behind_pointers: !(16..=19).contains(&clang),
        // The new driver's own link up to clang 18 takes the first definition, even a weak one.
        has_weak_before_strong: driver == Driver::Old || clang >= 19,
    }
}

impl Batch {
    pub fn new(seeds: Range<u64>, clang: u32, driver: Driver) -> Self {
        println!("seeds {seeds:?}, clang {clang}, {driver:?} driver");
        let mut sources = vec![String::new(); OBJECTS];
        let mut calls = String::new();
        for seed in seeds.clone() {
            let program = Program::generate(seed, features(seed, seeds.start, clang, driver));
            for (object, source) in sources.iter_mut().enumerate() {
                *source += &program.source(object);
            }
            sources[0] += &format!("namespace p{seed} {{ void run(u32 *out); }}\n");
            calls += &format!("p{seed}::run(out);\n");
        }
        sources[0] += &format!(
            "int main() {{ u32 *out; hipMallocManaged((void **)&out, THREADS * sizeof *out, 1);\n\
             {calls}hipFree(out); }}\n"
        );
        Self { sandbox: Sandbox::new(), first_seed: seeds.start, clang, driver, sources }
    }

    fn driver_flag(&self) -> &'static str {
        match self.driver {
            Driver::New => "--offload-new-driver",
            Driver::Old if self.clang >= 23 => "--no-offload-new-driver",
            Driver::Old => "",
        }
    }

    /// The right numbers. Neither clang nor the interpreter has a part in them.
    pub fn on_host(&self) -> Vec<String> {
        for (object, source) in self.sources.iter().enumerate() {
            self.sandbox.write(&format!("{object}.cpp"), source);
        }
        let compiler =
            self.sandbox.command("c++").arg(HOST_LINKER).args("-std=c++17 -o program -include");
        compiler.arg(header("host.h")).args(&files("cpp")).succeeds();
        let numbers = self.run().unwrap();
        assert!(!numbers.is_empty());
        numbers
    }

    pub fn compile(&self, flags: &str) {
        // Function pieces need this version, which is the default only from clang 18 on.
        let version = if self.clang == 17 { "-mcode-object-version=5" } else { "" };
        let flags = format!(
            "-fgpu-rdc {TARGET} {} {version} {flags} -include device.h",
            self.driver_flag()
        );
        for name in ["device.h", "common.h"] {
            self.sandbox.write(name, std::fs::read(header(name)).unwrap());
        }
        for (object, source) in self.sources.iter().enumerate() {
            self.sandbox.compile_hip(self.clang, &flags, &format!("{object}.o"), source);
        }
    }

    fn link_arguments(&self) -> String {
        format!("{TARGET} {HOST_LINKER} {} {} -o program", self.driver_flag(), files("o"))
    }

    pub fn link_by_clang(&self) {
        self.link_by_clang_with("");
    }

    pub fn link_by_clang_with(&self, flags: &str) {
        let link = self.sandbox.clang_link(self.clang, &self.link_arguments());
        link.args(flags).arg(executor()).succeeds();
    }

    /// Up to clang 18 the new driver compiles the bitcode itself, and takes no finished image.
    pub fn is_cut_under_run(&self) -> bool {
        self.driver == Driver::Old || self.clang >= 19
    }

    pub fn has_function_pieces(&self) -> bool {
        self.clang >= 17
    }

    /// Returns what the run has said.
    pub fn link_under_run(&self, options: &str) -> String {
        self.link_under_run_with(options, "")
    }

    pub fn link_under_run_with(&self, options: &str, flags: &str) -> String {
        let link = self.sandbox.clang_link_under_run(self.clang, options, &self.link_arguments());
        let said = link.args(flags).arg(executor()).succeeds().stderr;
        assert!(said.contains("1 device link made faster") && !has_fallen_back(&said), "{said}");
        said
    }

    pub fn relink(&self, options: &str) -> Relinked {
        let arguments = format!("relink --json {options} {} -o linked.a --llvm", files("o"));
        let finished = self.sandbox.fatsaw(&arguments).arg(llvm_prefix(self.clang)).succeeds();
        assert!(!has_fallen_back(&finished.stderr), "{}", finished.stderr);
        self.sandbox
            .command("cc")
            .arg(HOST_LINKER)
            .args("linked.a -o program")
            .arg(executor())
            .succeeds();

        let report: serde_json::Value = serde_json::from_slice(&finished.stdout).unwrap();
        Relinked { pieces: elements(&report["pieces"]).len(), said: finished.stderr }
    }

    /// Runs the program that was linked last.
    pub fn run(&self) -> Outcome {
        let finished = self.sandbox.program().finish();
        if finished.status != Some(0) {
            return Err(format!("exit status {:?}: {}", finished.status, finished.stderr));
        }
        let text = finished.text();
        Ok(text.lines().filter_map(|line| line.strip_prefix("= ")).map(str::to_owned).collect())
    }

    /// Runs the program that was linked last, and says where it first goes wrong.
    pub fn check(&self, expected: &[String]) -> Result<(), String> {
        let numbers = self.run()?;
        match expected.iter().zip(&numbers).find(|(right, found)| right != found) {
            Some((right, found)) => Err(format!("wrong numbers: {found}, and not {right}")),
            None if numbers.len() != expected.len() => Err("results are missing".to_owned()),
            None => Ok(()),
        }
    }
}
