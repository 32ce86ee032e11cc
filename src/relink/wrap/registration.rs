//! Wrappers that hold code: a small C file for each runtime, compiled once and then given a group's
//! names.

use std::collections::HashMap;

use super::Linked;
use crate::Result;
use crate::device_link::{Argument, Batch, Recipe};
use crate::edit::{Plan, Step};
use crate::error::{Within, bail};
use crate::format::elf::{Elf, abi};
use crate::naming;
use crate::relink::session::Session;
use crate::toolchain::{self, LlvmTool};

/// What every source calls its group's fat binary.
const FAT_BINARY_PLACEHOLDER: &[u8] = b"fatsaw_fat_binary";

/// What makes one wrapper.
pub(super) struct Registration {
    pub source: &'static str,
    pub macros: Vec<String>,
    /// Symbols of the source, and what they become.
    pub names: Vec<(Vec<u8>, Vec<u8>)>,
}

pub(super) struct Compiler<'r> {
    session: &'r Session<'r>,
    /// By source and flags. The many groups of a split library differ only in names.
    compiled: HashMap<(&'static str, Vec<String>), Vec<u8>>,
}

impl<'r> Compiler<'r> {
    pub fn new(session: &'r Session<'r>) -> Self {
        Self { session, compiled: HashMap::new() }
    }

    /// The wrapper of `linked`, for the machine of `host`, with `additions` made to it.
    pub fn wrapper(
        &mut self,
        linked: &Linked<'_>,
        host: &Elf<'_>,
        mut registration: Registration,
        additions: Plan<'_>,
    ) -> Result<Vec<u8>> {
        registration
            .names
            .push((FAT_BINARY_PLACEHOLDER.into(), linked.name(naming::OWN_FAT_BINARY)));
        let llvm_version = linked.group.owners().map(|unit| unit.llvm_version).max().unwrap_or(0);
        let elf = Elf::parse(self.compile(&registration, host, llvm_version)?)?;
        let mut plan = Plan::default();
        for (index, symbol) in elf.symbols()?.iter().enumerate() {
            let name =
                registration.names.iter().find(|(placeholder, _)| *symbol.name == **placeholder);
            plan.steps.extend(name.map(|(_, name)| Step::RenameSymbol(index, name.clone())));
        }
        plan.steps.extend(additions.steps);
        Ok(plan.apply(&elf)?.data.to_vec())
    }

    fn compile(
        &mut self,
        registration: &Registration,
        host: &Elf<'_>,
        llvm_version: u32,
    ) -> Result<&[u8]> {
        const OUTPUT: &str = "registration.o";
        let triple = host_triple(host)?;
        let mut flags: Vec<String> =
            registration.macros.iter().map(|definition| format!("-D{definition}")).collect();
        // Code without these marks would turn the protection off for the whole program.
        flags.extend(match host.header.e_machine {
            abi::EM_X86_64 => Some("-fcf-protection=full".to_owned()),
            abi::EM_AARCH64 => Some("-mbranch-protection=standard".to_owned()),
            _ => None,
        });
        let key = (registration.source, flags);
        if !self.compiled.contains_key(&key) {
            let mut arguments: Vec<Argument> =
                ["-c", "-O2", "-fPIC", "-fno-ident", "-w"].map(Argument::from).into();
            // Any compiler will do, so the objects' own is only preferred. Users of nvcc may have
            // no clang.
            let clang = |version| self.session.llvm.find(LlvmTool::Clang, version);
            let compiler = match clang(llvm_version).or_else(|error| clang(0).map_err(|_| error)) {
                Ok(clang) => {
                    arguments.push(format!("--target={triple}").into());
                    Ok(clang)
                }
                Err(error) => {
                    toolchain::system_compiler().filter(|_| is_this_machine(triple)).ok_or(error)
                }
            };
            let mut recipe = Recipe::new("compiling the registration code".to_owned(), OUTPUT);
            let source = recipe.add_file(
                b"registration",
                "c",
                "registration.c",
                registration.source.as_bytes(),
            );
            arguments.extend(key.1.iter().map(Argument::from));
            arguments.extend([Argument::file(&source), "-o".into(), Argument::file(OUTPUT)]);
            recipe.add_step(
                compiler.within(|| "the registration code needs a C compiler")?,
                arguments,
            );
            self.compiled.insert(key.clone(), self.session.executor.run_one(Batch::Local, recipe)?);
        }
        Ok(&self.compiled[&key])
    }
}

fn is_this_machine(triple: &str) -> bool {
    triple.starts_with(std::env::consts::ARCH)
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
