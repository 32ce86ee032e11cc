//! A link's command line, as a compiler driver or a linker takes it.

mod cuda_targets;
mod export_options;
mod hipcc;
mod libraries;
mod linker;
mod nvcc;
mod options;
mod parsed;
mod program;
mod script;
mod words;

use std::ffi::OsString;

pub(in crate::check) use self::linker::Linker;
pub(in crate::check) use self::parsed::{DeviceLink, FileNaming, Line, LineInput};
use self::program::{LinkProgram, Program};
use crate::Result;
use crate::response_file::Expander;

impl Line {
    pub fn parse(arguments: &[OsString]) -> Result<Self> {
        // Find the link among the commands that a build system has written around it.
        let script::ScriptCommand { folder, words } = script::find_link(arguments)?;
        let mut expander = Expander::new(&folder);
        let mut words = expander.expand(words)?;
        let program = Program::take_from(&mut words);

        // Rewrite the arguments of hipcc or nvcc as the arguments that it gives to the host
        // compiler.
        let mut notes = Vec::new();
        match program.as_ref().map(|program| program.driver) {
            Some(LinkProgram::Hipcc) => hipcc::add_environment(&mut words, &mut notes)?,
            Some(LinkProgram::Nvcc) => words = nvcc::host_arguments(words, &mut expander)?,
            None if nvcc::has_own_option(&words) => {
                words = nvcc::host_arguments(words, &mut expander)?;
            }
            _ => {}
        }

        let words = words::unwrap_linker_options(words, &mut expander)?;
        let mut line = options::read(&words, program.as_ref(), &folder)?;
        line.notes.append(&mut notes);
        Ok(line)
    }
}
