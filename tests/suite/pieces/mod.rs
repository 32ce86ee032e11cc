//! Device links in pieces. The verdicts come from reading what lld wrote, with goblin and LLVM's
//! tools, and not from the plan.

mod cache;
mod errors;
mod functions;
mod random;
mod resources;
mod sharing;
mod sizes;

use std::collections::BTreeSet;

use serde_json::Value;

use crate::support::*;

/// Makes a piece of every kernel that can be alone.
const SMALLEST: &str = "--piece-size 1";

/// What one run of LLVM's code generator made: a piece, or an image that was linked in one go.
struct Compilation {
    bytes: Vec<u8>,
    /// The defined names, without the suffix that a local name gets when pieces share it.
    defined: BTreeSet<String>,
}

impl Compilation {
    fn new(bytes: Vec<u8>) -> Self {
        let elf = elf::parse(&bytes);
        let names = elf.syms.iter().filter(|symbol| symbol.st_shndx != 0);
        let names = names.map(|symbol| elf.strtab.get_at(symbol.st_name).unwrap());
        let defined = names.map(|name| name.split(".fatsaw.").next().unwrap().to_owned()).collect();
        Self { defined, bytes }
    }

    fn holds_constant(&self, value: u32) -> bool {
        bytes::contains(&self.bytes, &value.to_le_bytes())
    }
}

struct Compilations(Vec<Compilation>);

impl Compilations {
    fn defining(&self, name: &str) -> Vec<usize> {
        (0..self.0.len()).filter(|&index| self.0[index].defined.contains(name)).collect()
    }

    /// The position of the only compilation that defines `name`.
    #[track_caller]
    fn home_of(&self, name: &str) -> usize {
        let homes = self.defining(name);
        let all = Vec::from_iter(self.0.iter().map(|compilation| &compilation.defined));
        assert_eq!(homes.len(), 1, "definitions of {name} in {all:#?}");
        homes[0]
    }

    #[track_caller]
    fn of_kernel(&self, kernel: &str) -> &Compilation {
        &self.0[self.home_of(&format!("{kernel}.kd"))]
    }
}

/// Relinks, and fails if fatsaw had to fall back to a single link.
#[track_caller]
fn relink(sandbox: &Sandbox, arguments: &str) -> Value {
    let finished = sandbox.fatsaw(&format!("relink --json {arguments}")).succeeds();
    assert!(!finished.stderr.contains("linked in one go"), "{}", finished.stderr);
    serde_json::from_slice(&finished.stdout).unwrap()
}

/// Relinks into the smallest pieces, and reads what lld compiled.
#[track_caller]
fn compilations(sandbox: &Sandbox, arguments: &str) -> Compilations {
    let report = relink(sandbox, &format!("{SMALLEST} --save-temps temps {arguments}"));
    let files = sandbox.files("temps");
    let is_from_bitcode = |file: &str| {
        let folder = &file[..=file.rfind('/').unwrap()];
        files.iter().any(|other| other.starts_with(folder) && other.ends_with(".bc"))
    };
    let outputs =
        files.iter().filter(|file| file.ends_with("/piece.o") || file.ends_with("/image"));
    let outputs = outputs.filter(|file| is_from_bitcode(file));
    let all = Vec::from_iter(outputs.map(|file| Compilation::new(sandbox.read(file))));
    assert_eq!(all.len(), elements(&report["pieces"]).len());
    std::fs::remove_dir_all(sandbox.path("temps")).unwrap();
    Compilations(all)
}

/// All images of a relinked file, as files in the sandbox.
fn images(sandbox: &Sandbox, linked: &str) -> Vec<String> {
    let folder = format!("{linked}-images");
    sandbox.fatsaw(&format!("extract {linked} -o {folder}")).succeeds();
    sandbox.files(&folder).into_iter().filter(|name| name.ends_with(".hsaco")).collect()
}

/// A body on `volatile int *data` of about five instructions a statement.
fn statements(count: usize) -> String {
    (0..count).map(|index| format!("data[{index}] = data[{}] * 3 + 1;", index + 1)).collect()
}

fn kernel(name: &str, body: &str) -> String {
    format!("extern \"C\" __global__ void {name}(volatile int *data) {{ {body} }}\n")
}
