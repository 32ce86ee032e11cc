//! Random programs are relinked, and their images are read by goblin and compared with what the
//! program's own description demands. The partitioner has no say in the verdict.

use std::collections::BTreeSet;

use fastrand::Rng;

use crate::support::*;

const OBJECTS: usize = 5;
const FUNCTIONS: usize = 7;
const VARIABLES: usize = 4;

#[derive(Clone, Copy)]
enum Action {
    Call(usize),
    Write(usize),
    TakeAddress(usize),
    CallPointer,
}

enum Definition {
    In(usize),
    Inline,
    /// Strong in the first object, and in the second a weak one that does nothing.
    Overrides(usize, usize),
}

struct Program {
    /// Each calls only later ones.
    functions: Vec<(Definition, Vec<Action>)>,
    /// The object that defines each, or None for an inline variable.
    variables: Vec<Option<usize>>,
    /// One for each object but the last, which has only functions and variables.
    kernels: Vec<Vec<Action>>,
}

fn actions(random: &mut Rng, first_callee: usize) -> Vec<Action> {
    let action = |_| match random.u32(..20) {
        0..=2 => Some(Action::Write(random.usize(..VARIABLES))),
        3 => Some(Action::CallPointer),
        _ if first_callee == FUNCTIONS => None,
        4 => Some(Action::TakeAddress(random.usize(first_callee..FUNCTIONS))),
        5..=14 => Some(Action::Call(random.usize(first_callee..FUNCTIONS))),
        _ => None,
    };
    (0..2).filter_map(action).collect()
}

/// Volatile, so that a wrongly copied variable cannot be optimised out of sight.
fn code(actions: &[Action]) -> String {
    let statement = |action: &Action| match action {
        Action::Call(function) => format!("f{function}(p);"),
        Action::Write(variable) => format!("*(volatile int *)&v{variable} = LANE;"),
        Action::TakeAddress(function) => format!("p[1] = (void *)f{function};"),
        Action::CallPointer => "((void (*)(P))p[1])(p);".to_owned(),
    };
    actions.iter().map(statement).collect::<String>() + "p[0] = 0;"
}

impl Program {
    fn generate(random: &mut Rng) -> Self {
        let function = |index| {
            let home = random.usize(..OBJECTS);
            let definition = match random.u32(..4) {
                0 => Definition::Inline,
                1 => Definition::Overrides(home, (home + random.usize(1..OBJECTS)) % OBJECTS),
                _ => Definition::In(home),
            };
            (definition, actions(random, index + 1))
        };
        Self {
            functions: (0..FUNCTIONS).map(function).collect(),
            variables: (0..VARIABLES)
                .map(|_| random.bool().then(|| random.usize(..OBJECTS)))
                .collect(),
            kernels: (1..OBJECTS).map(|_| actions(random, 0)).collect(),
        }
    }

    fn source(&self, object: usize) -> String {
        let mut text = "using P = void *volatile *;\nextern \"C\" {\n".to_owned();
        for (index, home) in self.variables.iter().enumerate() {
            let storage = home.map_or("inline", |home| if home == object { "" } else { "extern" });
            text += &format!("{storage} __device__ int v{index};\n");
        }
        for (index, (definition, actions)) in self.functions.iter().enumerate().rev() {
            let head = format!("__device__ __noinline__ void f{index}(P p)");
            text += &match *definition {
                Definition::Inline => format!("inline {head} {{ {} }}\n", code(actions)),
                Definition::In(home) | Definition::Overrides(home, _) if home == object => {
                    format!("{head} {{ {} }}\n", code(actions))
                }
                Definition::Overrides(_, weak) if weak == object => {
                    format!("__attribute__((weak)) {head} {{}}\n")
                }
                _ => format!("{head};\n"),
            };
        }
        if let Some(actions) = self.kernels.get(object) {
            text += &format!(
                "__global__ void k{object}_kernel(P p) {{ {} }}\nLAUNCHER(k{object})\n",
                code(actions)
            );
        }
        text + "}\n"
    }

    /// All that running `actions` does, or could do through an address that it takes.
    fn reached(&self, actions: &[Action]) -> Vec<Action> {
        let further = |action: &Action| match *action {
            Action::Call(function) | Action::TakeAddress(function) => {
                self.reached(&self.functions[function].1)
            }
            _ => Vec::new(),
        };
        actions.iter().copied().chain(actions.iter().flat_map(further)).collect()
    }
}

fn defined_names(image: &[u8]) -> BTreeSet<String> {
    let elf = elf::parse(image);
    elf.syms
        .iter()
        .filter(|symbol| symbol.st_shndx != 0)
        .map(|symbol| elf.strtab.get_at(symbol.st_name).unwrap().to_owned())
        .collect()
}

/// Returns how many images the program became.
fn check(seed: u64) -> usize {
    println!("seed {seed}");
    let (program, sandbox) = (Program::generate(&mut Rng::with_seed(seed)), Sandbox::new());
    let driver = if seed % 3 == 2 { "--offload-new-driver" } else { "" };
    for object in 0..OBJECTS {
        let flags = format!("-fgpu-rdc {driver} {ONE_TARGET}");
        sandbox.compile_hip(
            CLANGS[seed as usize % CLANGS.len()],
            &flags,
            &format!("{object}.o"),
            &program.source(object),
        );
    }
    sandbox.fatsaw("relink 0.o 1.o 2.o 3.o 4.o -o out.o").succeeds();
    let recording = sandbox.link_and_record("k0 k1 k2 k3", "out.o");
    sandbox.fatsaw("extract out.o -o images").succeeds();
    let files = sandbox.files("images").into_iter().filter(|name| name.ends_with(".hsaco"));
    let images: Vec<_> = files.map(|name| defined_names(&sandbox.read(&name))).collect();

    let reached: Vec<_> = program.kernels.iter().map(|actions| program.reached(actions)).collect();
    for (kernel, actions) in reached.iter().enumerate() {
        let image = defined_names(recording.launched_code(kernel));
        let copies = |name: &String| images.iter().filter(|image| image.contains(name)).count();
        let assert_only_here = |name: String| {
            assert!(
                image.contains(&name) && copies(&name) == 1,
                "k{kernel} needs the one {name}: {images:?}"
            )
        };
        assert_only_here(format!("k{kernel}_kernel.kd"));
        for action in actions {
            match action {
                Action::Write(variable) => assert_only_here(format!("v{variable}")),
                Action::CallPointer => {
                    for taken in reached.iter().flatten() {
                        assert!(
                            !matches!(taken, Action::TakeAddress(function) if !image.contains(&format!("f{function}"))),
                            "k{kernel}: {images:?}"
                        );
                    }
                }
                _ => {}
            }
        }
    }
    images.len()
}

/// `FATSAW_SEEDS` asks for more programs than CI has time for.
#[test]
fn every_kernel_is_there_and_no_variable_that_one_uses_exists_twice() {
    let seeds = std::env::var("FATSAW_SEEDS").map_or(12, |count| count.parse().unwrap());
    let images: Vec<usize> = (0..seeds).map(check).collect();
    assert!(
        images.iter().any(|&count| count >= 4) && images.iter().any(|&count| count <= 2),
        "the programs are too alike: {images:?}"
    );
}
