//! Wrappers that hold code: a small C file for each runtime, compiled once and then given a group's
//! names.

use std::collections::HashMap;
use std::sync::Arc;

use super::linked::LinkedGroup;
use crate::Result;
use crate::device_link::{JobPlacement, Recipe, RecipeArgument};
use crate::edit::{EditPlan, Step};
use crate::error::{Within, bail};
use crate::format::elf::{Elf, abi};
use crate::naming;
use crate::relink::session::Session;
use crate::toolchain::{self, LlvmTool, Tool};

/// The placeholder name of the group's fat binary in every C source.
const FAT_BINARY_PLACEHOLDER: &[u8] = b"fatsaw_fat_binary";

/// The C source, macro definitions and symbol renames from which one wrapper is built.
pub(super) struct Registration {
    pub source: &'static str,
    pub macros: Vec<String>,
    pub names: Vec<WrapperRename>,
}

/// A symbol of the C source, and the name that it gets in one wrapper.
pub(super) struct WrapperRename {
    pub placeholder: Vec<u8>,
    pub name: Vec<u8>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Compilation {
    source: &'static str,
    flags: Vec<String>,
}

pub(super) struct Compiler<'r> {
    session: &'r Session<'r>,
    /// The many groups of a split library differ only in names, so they share one compilation.
    compiled: HashMap<Compilation, Vec<u8>>,
}

impl<'r> Compiler<'r> {
    pub fn new(session: &'r Session<'r>) -> Self {
        Self { session, compiled: HashMap::new() }
    }

    /// Returns the wrapper of `linked`, for the machine of `host`, with `additions` made to it.
    pub fn wrapper(
        &mut self,
        linked: &LinkedGroup<'_>,
        host: &Elf<'_>,
        mut registration: Registration,
        additions: EditPlan<'_>,
    ) -> Result<Vec<u8>> {
        registration.names.push(WrapperRename {
            placeholder: FAT_BINARY_PLACEHOLDER.into(),
            name: linked.name(naming::OWN_FAT_BINARY),
        });
        let llvm_version = linked.group.owners().map(|unit| unit.llvm_version).max().unwrap_or(0);
        let elf = Elf::parse(self.compile_once(&registration, host, llvm_version)?)?;

        let mut plan = EditPlan::default();
        for (index, symbol) in elf.symbols()?.iter().enumerate() {
            let mut renames = registration.names.iter();
            if let Some(rename) = renames.find(|rename| *symbol.name == *rename.placeholder) {
                plan.push(Step::RenameSymbol(index, rename.name.clone()));
            }
        }
        plan.steps.extend(additions.steps);
        Ok(plan.apply(&elf)?.data.to_vec())
    }

    fn compile_once(
        &mut self,
        registration: &Registration,
        host: &Elf<'_>,
        llvm_version: u32,
    ) -> Result<&[u8]> {
        let triple = host_triple(host)?;
        let mut flags: Vec<String> =
            registration.macros.iter().map(|definition| format!("-D{definition}")).collect();
        // One object that is not marked for control-flow protection would turn that protection off
        // for the whole program.
        match host.header.e_machine {
            abi::EM_X86_64 => flags.push("-fcf-protection=full".to_owned()),
            abi::EM_AARCH64 => flags.push("-mbranch-protection=standard".to_owned()),
            _ => {}
        }

        let compilation = Compilation { source: registration.source, flags };
        if !self.compiled.contains_key(&compilation) {
            let object = self.compile(&compilation, triple, llvm_version)?;
            self.compiled.insert(compilation.clone(), object);
        }
        Ok(&self.compiled[&compilation])
    }

    fn compile(
        &self,
        compilation: &Compilation,
        triple: &str,
        llvm_version: u32,
    ) -> Result<Vec<u8>> {
        const OUTPUT: &str = "registration.o";
        let (compiler, target_flag) = self
            .find_compiler(triple, llvm_version)
            .within(|| "the registration code needs a C compiler")?;

        let mut recipe = Recipe::new("compiling the registration code".to_owned(), OUTPUT);
        let text = compilation.source.as_bytes();
        let source = recipe.add_file(b"registration", "c", "registration.c", text);

        let mut arguments: Vec<RecipeArgument> =
            ["-c", "-O2", "-fPIC", "-fno-ident", "-w"].map(RecipeArgument::from).into();
        arguments.extend(target_flag);
        arguments.extend(compilation.flags.iter().map(RecipeArgument::from));
        arguments.extend([
            RecipeArgument::file(&source),
            "-o".into(),
            RecipeArgument::file(OUTPUT),
        ]);
        recipe.add_step(compiler, arguments);
        self.session.executor.run_one(JobPlacement::Local, recipe)
    }

    /// Returns a C compiler, and the flag that it needs to compile for `triple`. Any compiler will
    /// do, so the clang that built the objects is only preferred. Users of nvcc may have no clang
    /// at all.
    fn find_compiler(
        &self,
        triple: &str,
        llvm_version: u32,
    ) -> Result<(Arc<Tool>, Option<RecipeArgument>)> {
        let target_flag = Some(format!("--target={triple}").into());
        let error = match self.session.llvm.find(LlvmTool::Clang, llvm_version) {
            Ok(clang) => return Ok((clang, target_flag)),
            Err(error) => error,
        };
        if let Ok(any_clang) = self.session.llvm.find(LlvmTool::Clang, 0) {
            return Ok((any_clang, target_flag));
        }
        if is_this_machine(triple)
            && let Some(gcc) = toolchain::system_compiler()
        {
            return Ok((gcc, None));
        }
        Err(error)
    }
}

fn is_this_machine(triple: &str) -> bool {
    let architecture = match std::env::consts::ARCH {
        "x86" => "i686",
        "powerpc64" if cfg!(target_endian = "little") => "powerpc64le",
        other => other,
    };
    triple.split('-').next() == Some(architecture)
}

fn host_triple(host: &Elf<'_>) -> Result<&'static str> {
    let is_little = host.endian == object::Endianness::Little;
    Ok(match (host.header.e_machine, host.is_64) {
        (abi::EM_X86_64, true) => "x86_64-linux-gnu",
        (abi::EM_386, _) => "i686-linux-gnu",
        (abi::EM_AARCH64, true) if is_little => "aarch64-linux-gnu",
        (abi::EM_PPC64, _) if is_little => "powerpc64le-linux-gnu",
        (abi::EM_PPC64, _) => "powerpc64-linux-gnu",
        (abi::EM_RISCV, true) => "riscv64-linux-gnu",
        (abi::EM_LOONGARCH, true) => "loongarch64-linux-gnu",
        (abi::EM_S390, true) => "s390x-linux-gnu",
        (machine, _) => {
            bail!("fatsaw cannot compile registration code for the host machine {}", machine.0)
        }
    })
}
