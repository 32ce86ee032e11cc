//! Working links that are broken in one random way. `FATSAW_SEEDS` asks for more of them.

use super::*;

const LIBRARIES: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Compiler {
    OldDriver,
    NewDriver,
    Nvcc,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    DroppedMember,
    OtherTarget,
    HiddenSymbol,
    OnlyForHost,
    RepeatedArchive,
    OtherSignature,
}

const FAULTS: [Fault; 6] = [
    Fault::DroppedMember,
    Fault::OtherTarget,
    Fault::HiddenSymbol,
    Fault::OnlyForHost,
    Fault::RepeatedArchive,
    Fault::OtherSignature,
];

/// The libraries of a program each define one entity, which the program uses.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Entity {
    DeviceFunction,
    DeviceVariable,
    HostFunction,
}

impl Entity {
    fn declaration(self, number: usize, fault: Option<Fault>) -> String {
        let storage =
            if fault == Some(Fault::HiddenSymbol) { "static __attribute__((used))" } else { "" };
        let is_on_host = self == Self::HostFunction || fault == Some(Fault::OnlyForHost);
        let space = if is_on_host { "" } else { "__device__" };
        let parameter = if fault == Some(Fault::OtherSignature) { "long" } else { "int" };
        match self {
            Self::DeviceVariable => format!("{storage} {space} int item{number}"),
            _ => format!("{storage} {space} int item{number}({parameter} x)"),
        }
    }

    fn definition(self, number: usize, fault: Option<Fault>) -> String {
        let body = if self == Self::DeviceVariable { " = 1;" } else { " { return x + 1; }" };
        format!("namespace n {{ {}{body} }}", self.declaration(number, fault))
    }

    fn can_have(self, fault: Fault) -> bool {
        match fault {
            Fault::OtherSignature => self != Self::DeviceVariable,
            Fault::OtherTarget | Fault::OnlyForHost => self != Self::HostFunction,
            _ => true,
        }
    }
}

impl Compiler {
    fn flags(self) -> &'static str {
        match self {
            Self::OldDriver => "-fgpu-rdc --no-offload-new-driver",
            Self::NewDriver => "-fgpu-rdc --offload-new-driver",
            Self::Nvcc => "-dc",
        }
    }

    fn compile(self, sandbox: &Sandbox, name: &str, source: &str, is_for_other_target: bool) {
        let flags = self.flags();
        if self == Self::Nvcc {
            let arch = if is_for_other_target { "sm_90" } else { "sm_80" };
            sandbox.write(&format!("{name}.cu"), source);
            sandbox.cuda("nvcc").args(&format!("{flags} -arch={arch} {name}.cu")).succeeds();
        } else {
            let arch = if is_for_other_target { "gfx942" } else { "gfx90a" };
            let flags = format!("{flags} --offload-arch={arch}");
            sandbox.compile_hip(22, &flags, &format!("{name}.o"), source);
        }
    }

    fn link_line(self, inputs: &str) -> String {
        match self {
            Self::Nvcc => {
                format!("{} -arch=sm_80 {inputs}", cuda_toolkit().join("bin/nvcc").display())
            }
            _ => rdc_link(
                22,
                &format!("{} {ONE_TARGET} {inputs} {}", self.flags(), recorder().display()),
            ),
        }
    }
}

fn program_source(entities: &[Entity]) -> String {
    let mut source = String::new();
    let mut in_kernel = String::new();
    let mut in_main = String::new();
    for (number, &entity) in entities.iter().enumerate() {
        source += &format!("namespace n {{ extern {}; }}\n", entity.declaration(number, None));
        match entity {
            Entity::DeviceFunction => in_kernel += &format!("*p = n::item{number}(*p);"),
            Entity::DeviceVariable => in_kernel += &format!("*p += n::item{number};"),
            Entity::HostFunction => in_main += &format!("n::item{number}(1);"),
        }
    }
    source
        + &format!(
            "__global__ void k(int *p) {{ {in_kernel} }} int main() {{ {in_main} k<<<1, 1>>>(nullptr); }}"
        )
}

/// Returns whether the real link fails.
fn explains(compiler: Compiler, fault: Fault, random: &mut fastrand::Rng) -> bool {
    let sandbox = Sandbox::new();
    let all = [Entity::DeviceFunction, Entity::DeviceVariable, Entity::HostFunction];
    let possible = Vec::from_iter(all.into_iter().filter(|entity| entity.can_have(fault)));
    let entities = Vec::from_iter((0..LIBRARIES).map(|_| possible[random.usize(..possible.len())]));
    let broken = random.usize(..LIBRARIES);
    println!("{compiler:?}: {fault:?} in library {broken} of {entities:?}");

    let build_library = |number: usize, fault: Option<Fault>| {
        let source = entities[number].definition(number, fault);
        compiler.compile(
            &sandbox,
            &format!("m{number}"),
            &source,
            fault == Some(Fault::OtherTarget),
        );
        sandbox.run(&format!("ar rcs lib{number}.a m{number}.o"));
    };
    compiler.compile(&sandbox, "app", &program_source(&entities), false);
    (0..LIBRARIES).for_each(|number| build_library(number, None));
    let mut inputs = "app.o lib0.a lib1.a".to_owned();
    sandbox.run(&compiler.link_line(&inputs));

    let library = format!("lib{broken}.a");
    match fault {
        Fault::DroppedMember => drop(sandbox.run(&format!("ar d {library} m{broken}.o"))),
        // Only some linkers mind an archive that is repeated, unless they take all its members.
        Fault::RepeatedArchive if compiler != Compiler::Nvcc && random.bool() => {
            inputs += &format!(" -Wl,--whole-archive {library} -Wl,--no-whole-archive");
        }
        Fault::RepeatedArchive => inputs += &format!(" {library}"),
        _ => build_library(broken, Some(fault)),
    }
    let line = compiler.link_line(&inputs);
    let (program, arguments) = line.split_once(' ').unwrap();
    let link = sandbox.command(program).args(arguments).finish();
    if link.status == Some(0) {
        return false;
    }
    println!("{}", link.stderr);
    sandbox.write("log", link.stderr);

    let report = sandbox.explain(&format!("--log log {line}"));
    assert!(!report.0.to_string().contains("beside --log"));
    let kind = match fault {
        Fault::DroppedMember => {
            assert_eq!(report.near_misses(), NOTHING);
            report.says(&[&format!("n::item{broken}"), "needed by app.o"]);
            return true;
        }
        Fault::OtherTarget => "other-target",
        Fault::HiddenSymbol => "local",
        Fault::OnlyForHost => "host-only",
        Fault::RepeatedArchive => "same-member",
        Fault::OtherSignature => "signature",
    };
    let mut near_misses = report.near_misses();
    near_misses.dedup();
    assert_eq!(near_misses, [format!("{kind} {library}")]);
    true
}

fn explains_each_fault(compiler: Compiler) {
    let seeds = std::env::var("FATSAW_SEEDS").map_or(1, |count| count.parse().unwrap());
    for seed in 0..seeds {
        let mut random = fastrand::Rng::with_seed(3 * seed + compiler as u64);
        for fault in FAULTS {
            let has_failed = explains(compiler, fault, &mut random);
            assert!(has_failed || fault == Fault::RepeatedArchive, "the link works");
        }
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn the_near_miss_is_found_with_the_old_driver() {
    explains_each_fault(Compiler::OldDriver);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn the_near_miss_is_found_with_the_new_driver() {
    explains_each_fault(Compiler::NewDriver);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn the_near_miss_is_found_with_nvcc() {
    explains_each_fault(Compiler::Nvcc);
}
