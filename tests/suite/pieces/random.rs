//! Random programs are relinked, and what lld compiled is compared with what the program's own
//! description demands. The planner has no say in the verdict.

use fastrand::Rng;

use super::*;

const OBJECTS: usize = 5;
const KERNELS: usize = 6;
const FUNCTIONS: usize = 7;
const VARIABLES: usize = 4;
/// Only a weak definition that loses to another stores this mark.
const LOSER_MARK: u32 = 0x7b5a_1c03;
/// LLVM 15 and 16 abort on device constructors, in clang's own link too.
const CONSTRUCTORS_SINCE: u32 = 19;

#[derive(Clone, Copy)]
enum Action {
    Call(usize),
    /// Writes a variable, or compares the address of a constant.
    Use(usize),
    CompareAddress(usize),
    CallPointer,
}

#[derive(Clone, Copy)]
enum Definition {
    In(usize),
    Inline,
    /// A definition that its users know only by an alias.
    Aliased(usize),
    /// Strong in the first object, and weak in the second.
    Overrides(usize, usize),
    /// Weak in both objects, under a name that starts with `__`. The earlier one counts.
    WeakTwice(usize, usize),
}

#[derive(Clone, Copy)]
enum Storage {
    In(usize),
    Inline,
    /// A static of one object, which others reach through a function.
    Local(usize),
}

struct Variable {
    storage: Storage,
    is_constant: bool,
}

struct Program {
    /// Each function calls only later functions.
    functions: Vec<(Definition, Vec<Action>)>,
    variables: Vec<Variable>,
    /// The kernels are spread over all objects but the last, which has no kernel.
    kernels: Vec<Vec<Action>>,
    /// For each object, what its constructor does if it has one.
    constructors: Vec<Option<Vec<Action>>>,
}

fn actions(random: &mut Rng, first_callee: usize) -> Vec<Action> {
    let mut actions = Vec::new();
    for _ in 0..2 {
        actions.extend(match random.u32(..30) {
            0..=7 => Some(Action::Use(random.usize(..VARIABLES))),
            8 => Some(Action::CallPointer),
            _ if first_callee == FUNCTIONS => None,
            9 | 10 => Some(Action::CompareAddress(random.usize(first_callee..FUNCTIONS))),
            11..=22 => Some(Action::Call(random.usize(first_callee..FUNCTIONS))),
            _ => None,
        });
    }
    actions
}

impl Program {
    fn generate(random: &mut Rng, has_constructors: bool) -> Self {
        let mut functions = Vec::new();
        for index in 0..FUNCTIONS {
            let home = random.usize(..OBJECTS);
            let other = (home + random.usize(1..OBJECTS)) % OBJECTS;
            let definition = match random.u32(..6) {
                0 => Definition::Inline,
                1 => Definition::Aliased(home),
                2 => Definition::Overrides(home, other),
                3 => Definition::WeakTwice(home.min(other), home.max(other)),
                _ => Definition::In(home),
            };
            functions.push((definition, actions(random, index + 1)));
        }

        let mut variables = Vec::new();
        for _ in 0..VARIABLES {
            let home = random.usize(..OBJECTS);
            let storage = [Storage::In(home), Storage::Inline, Storage::Local(home)];
            let storage = storage[random.usize(..3)];
            let is_constant = random.u32(..3) == 0;
            variables.push(Variable { storage, is_constant });
        }

        let kernels = (0..KERNELS).map(|_| actions(random, 0)).collect();
        let mut constructors = vec![None; OBJECTS];
        for constructor in &mut constructors {
            if has_constructors && random.u32(..3) == 0 {
                *constructor = Some(actions(random, 0));
            }
        }
        Self { functions, variables, kernels, constructors }
    }

    fn function_name(&self, index: usize) -> String {
        match self.functions[index].0 {
            Definition::WeakTwice(..) => format!("__f{index}"),
            _ => format!("f{index}"),
        }
    }

    /// Accesses are volatile, so that a wrong copy cannot be optimised out of sight.
    fn code(&self, actions: &[Action]) -> String {
        let mut code = String::new();
        for action in actions {
            code += &match *action {
                Action::Call(function) => format!("{}(p);", self.function_name(function)),
                Action::Use(variable) => format!("use_v{variable}(p);"),
                Action::CompareAddress(function) => {
                    let name = self.function_name(function);
                    format!("if (p[1] != (void *){name}) p[1] = (void *){name};")
                }
                Action::CallPointer => "((void (*)(P))p[1])(p);".to_owned(),
            };
        }
        code + "p[0] = 0;"
    }

    fn variable_source(&self, index: usize, object: usize) -> String {
        let Variable { storage, is_constant } = self.variables[index];
        let (qualifier, access) = if is_constant {
            ("const", format!("if (p[2] != &v{index}) p[2] = (void *)&v{index};"))
        } else {
            ("", format!("*(volatile int *)&v{index} = LANE;"))
        };
        let variable = format!("__device__ {qualifier} int v{index} asm(\"v{index}\")");
        let user = format!("__device__ void use_v{index}(P p)");
        match storage {
            Storage::Inline => format!("inline {variable} = 7; inline {user} {{ {access} }}\n"),
            Storage::In(home) => {
                let value = if home == object { " = 7" } else { "" };
                format!("extern {variable}{value}; inline {user} {{ {access} }}\n")
            }
            Storage::Local(home) if home == object => {
                format!("static {variable} = 7; {user} {{ {access} }}\n")
            }
            Storage::Local(_) => format!("{user};\n"),
        }
    }

    fn function_source(&self, index: usize, object: usize) -> String {
        let (definition, actions) = &self.functions[index];
        let head = format!("__device__ __noinline__ void {}(P p)", self.function_name(index));
        let body = format!("{{ {} }}\n", self.code(actions));
        match *definition {
            Definition::Inline => format!("inline {head} {body}"),
            Definition::In(home) | Definition::Overrides(home, _) if home == object => head + &body,
            Definition::WeakTwice(first, _) if first == object => {
                format!("__attribute__((weak)) {head} {body}")
            }
            Definition::Overrides(_, loser) | Definition::WeakTwice(_, loser)
                if loser == object =>
            {
                format!("__attribute__((weak)) {head} {{ *(volatile int *)p = {LOSER_MARK}; }}\n")
            }
            Definition::Aliased(home) if home == object => format!(
                "__device__ __noinline__ void body_f{index}(P p) {body}{head}
                 #ifdef __HIP_DEVICE_COMPILE__
                 __attribute__((alias(\"body_f{index}\")))
                 #endif
                 ;\n"
            ),
            _ => head + ";\n",
        }
    }

    fn source(&self, object: usize) -> String {
        let mut text = "using P = void *volatile *;\nextern \"C\" {\n".to_owned();
        text.extend((0..VARIABLES).map(|index| self.variable_source(index, object)));
        text.extend((0..FUNCTIONS).rev().map(|index| self.function_source(index, object)));
        for index in (0..KERNELS).filter(|index| index % (OBJECTS - 1) == object) {
            let code = self.code(&self.kernels[index]);
            text +=
                &format!("__global__ void k{index}_kernel(P p) {{ {code} }} LAUNCHER(k{index})\n");
        }
        if let Some(actions) = &self.constructors[object] {
            let code = self.code(actions);
            text += &format!(
                "struct S{object} {{ P p; __device__ S{object}() {{ {code} }} }};
                 __device__ S{object} constructed{object};\n"
            );
        }
        text + "}\n"
    }

    /// All that running `actions` does, or could do through an address that it takes.
    fn reached(&self, actions: &[Action]) -> Vec<Action> {
        let mut reached = actions.to_vec();
        for action in actions {
            if let Action::Call(function) | Action::CompareAddress(function) = *action {
                reached.extend(self.reached(&self.functions[function].1));
            }
        }
        reached
    }

    /// The symbol at the code of a function.
    fn body_name(&self, index: usize) -> String {
        match self.functions[index].0 {
            Definition::Aliased(_) => format!("body_f{index}"),
            _ => self.function_name(index),
        }
    }
}

fn defines(image: &[u8], name: &str) -> bool {
    Compilation::new(image.to_vec()).defined.contains(name)
}

fn check_kernels(program: &Program, all: &Compilations, recording: &Recording) {
    let reached = Vec::from_iter(program.kernels.iter().map(|actions| program.reached(actions)));
    let home_of = |kernel: usize| all.home_of(&format!("k{kernel}_kernel.kd"));

    // The kernels that take the address of each function.
    let mut takers = vec![Vec::new(); FUNCTIONS];
    for (kernel, actions) in reached.iter().enumerate() {
        for action in actions {
            if let Action::CompareAddress(function) = *action {
                takers[function].push(kernel);
            }
        }
    }

    for (kernel, actions) in reached.iter().enumerate() {
        let home = home_of(kernel);
        let image = recording.launched_code(kernel);
        assert!(defines(image, &format!("k{kernel}_kernel.kd")));
        for action in actions {
            match *action {
                Action::Use(variable) => {
                    all.home_of(&format!("v{variable}"));
                    assert!(defines(image, &format!("v{variable}")), "k{kernel}: v{variable}");
                }
                Action::Call(function) => {
                    let name = program.body_name(function);
                    assert!(all.0[home].defined.contains(&name), "k{kernel} has no copy of {name}");
                }
                Action::CompareAddress(function) => {
                    let is_together = takers[function].iter().all(|&other| home_of(other) == home);
                    assert!(is_together, "k{kernel} has an address of its own for f{function}");
                }
                Action::CallPointer => {
                    let is_together = takers.iter().flatten().all(|&other| home_of(other) == home);
                    assert!(is_together, "k{kernel} has no budget for all that it may call");
                }
            }
        }
    }
}

/// The kernel that runs constructors has a budget only for those that were compiled with it.
fn check_constructors(program: &Program, all: &Compilations) {
    let mut constructors = 0;
    for compilation in &all.0 {
        let sections = elf::sections(&compilation.bytes);
        let tables = sections.iter().filter(|(name, _)| name.starts_with(".init_array"));
        let count = tables.map(|(_, table)| table.len() / 8).sum::<usize>();
        assert_eq!(count > 0, compilation.defined.contains("amdgcn.device.init.kd"));
        constructors += count;
    }
    assert_eq!(constructors, program.constructors.iter().flatten().count());
}

/// Returns into how many pieces the kernels went.
fn check(seed: u64) -> usize {
    println!("seed {seed}");
    let clang = CLANGS[seed as usize % CLANGS.len()];
    let sandbox = Sandbox::new();
    let program = Program::generate(&mut Rng::with_seed(seed), clang >= CONSTRUCTORS_SINCE);
    let driver = if seed % 3 == 2 { "--offload-new-driver" } else { "" };
    let flags = format!("-fgpu-rdc -fgpu-allow-device-init {driver} {ONE_TARGET}");
    for object in 0..OBJECTS {
        sandbox.compile_hip(clang, &flags, &format!("{object}.o"), &program.source(object));
    }

    let all = compilations(&sandbox, "0.o 1.o 2.o 3.o 4.o -o out.o");
    let recording = sandbox.link_and_record("k0 k1 k2 k3 k4 k5", "out.o");
    check_kernels(&program, &all, &recording);
    check_constructors(&program, &all);
    assert!(!all.0.iter().any(|compilation| compilation.holds_constant(LOSER_MARK)));

    let homes = (0..KERNELS).map(|kernel| all.home_of(&format!("k{kernel}_kernel.kd")));
    BTreeSet::from_iter(homes).len()
}

/// `FATSAW_SEEDS` asks for more programs than CI has time for.
#[test]
#[ignore = "needs scripts/install-tools"]
fn pieces_keep_what_a_random_program_means() {
    let seeds = std::env::var("FATSAW_SEEDS").map_or(12, |count| count.parse().unwrap());
    let pieces: Vec<usize> = (0..seeds).map(check).collect();
    assert!(
        pieces.contains(&KERNELS) && pieces.iter().any(|&count| count < KERNELS),
        "the programs are too alike: {pieces:?}"
    );
}
