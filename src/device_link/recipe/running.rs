//! Runs the steps of recipes in their job folders.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::{FileSource, Recipe, prefixed, resolve};
use crate::error::{Within, bail, error};
use crate::format::bytes::Rope;
use crate::format::container::Container;
use crate::format::elf::Elf;
use crate::format::{Magic, bitcode, nv_fatbin};
use crate::text::{show_lines, show_path};
use crate::toolchain::{Command, Finished, Runner, Tool};
use crate::{Error, Result};

/// Longer command lines go into a response file. Linux allows more, but launchers may not.
const LONGEST_COMMAND_LINE: usize = 64 << 10;

/// How recipes are run.
pub struct Environment<'r> {
    pub runner: &'r Runner,
    pub launcher: &'r [OsString],
    pub on_command: &'r (dyn Fn(&Command) + Sync),
}

pub struct Made {
    pub data: Vec<u8>,
    /// The tools' diagnostics, which name files as they are called in the job's folder.
    pub messages: String,
}

pub struct JobFailure {
    pub error: Error,
    /// `None` unless a tool ran and exited with a failure status, as opposed to being killed.
    pub refusal: Option<Refusal>,
}

/// How a tool has refused its input.
#[derive(Debug, Clone)]
pub struct Refusal {
    /// The tool's exit status.
    pub status: i32,
    /// The tool's diagnostics, with the user's file names in place of the temporary ones.
    pub messages: String,
}

impl JobFailure {
    pub fn of(error: Error) -> Self {
        Self { error, refusal: None }
    }
}

impl Environment<'_> {
    fn run(&self, command: Command, folder: &Path) -> Result<Finished> {
        let command = command.under(self.launcher);
        (self.on_command)(&command);
        self.runner.run(&command, Some(folder))
    }
}

impl Recipe<'_> {
    /// Runs the steps in `folder`, which must be empty. The output is not looked for before they
    /// end, since an NFS client would remember that it was absent.
    pub(in crate::device_link) fn run(
        &self,
        folder: &Path,
        environment: &Environment<'_>,
    ) -> std::result::Result<Made, JobFailure> {
        let commands = self.stage(folder, LONGEST_COMMAND_LINE).map_err(JobFailure::of)?;
        let mut messages = String::new();
        for command in commands {
            let program = show_path(environment.launcher.first().unwrap_or(&command.words[0]));
            let Finished { status, output } =
                environment.run(command, folder).map_err(JobFailure::of)?;
            messages += &show_lines(&output).replace(&format!("{}/", show_path(folder)), "");
            if !status.success() {
                let messages = self.in_users_names(&messages);
                let separator = if messages.is_empty() { "" } else { ":\n" };
                let error =
                    error!("{} failed in {program} ({status}){separator}{messages}", self.purpose);
                let refusal = status.code().map(|status| Refusal { status, messages });
                return Err(JobFailure { error, refusal });
            }
        }
        Ok(Made { data: self.read_output(folder).map_err(JobFailure::of)?, messages })
    }

    /// Whether one launch can serve both recipes: each is a single run of the same tool.
    pub(in crate::device_link) fn can_share_launch_with(&self, other: &Self) -> bool {
        self.only_tool().zip(other.only_tool()).is_some_and(|(a, b)| a.path == b.path)
    }

    fn only_tool(&self) -> Option<&Tool> {
        let [(tool, _)] = &self.steps[..] else { return None };
        (tool.response_file_prefix == "@").then_some(tool)
    }

    /// Runs recipes that can share a launch, each in its folder and one after the other. `xargs`
    /// starts the tools, since every node has it and it needs no shell. Returns `None` if a tool
    /// fails or warns, since the output does not tell which recipe was at fault.
    pub(in crate::device_link) fn run_together(
        jobs: &[(&Self, &Path)],
        environment: &Environment<'_>,
    ) -> Option<Vec<Made>> {
        let mut list = Vec::new();
        for (recipe, folder) in jobs {
            let command = recipe.stage(folder, 0).ok()?.pop()?;
            list.extend(command.words.last()?.as_bytes());
            list.push(0);
        }

        let &(first, folder) = jobs.first()?;
        let list = write(folder, "jobs", &Rope::of(list)).ok()?;
        let xargs = Command::new("xargs").with(["-0", "-n", "1", "-a"]).with([list]);
        let finished =
            environment.run(xargs.with(first.only_tool()?.command().words), folder).ok()?;
        let is_from_tool = |line: &str| line.contains("warning") && !line.starts_with("srun:");
        if !finished.status.success() || show_lines(&finished.output).lines().any(is_from_tool) {
            return None;
        }
        let outputs = jobs.iter().map(|(recipe, folder)| recipe.read_output(folder).ok());
        outputs.map(|data| Some(Made { data: data?, messages: String::new() })).collect()
    }

    /// Writes the input files into `folder`, and returns the commands that are to run. Arguments of
    /// more than `longest_line` bytes go into a response file.
    fn stage(&self, folder: &Path, longest_line: usize) -> Result<Vec<Command>> {
        for file in &self.files {
            match &file.data {
                FileSource::Given(data) => write(folder, &file.name, data)?,
                FileSource::Derived(derived) => {
                    write(folder, &file.name, &Rope::of((derived.make)()?))?
                }
            };
        }

        let mut commands = Vec::new();
        for (index, (tool, arguments)) in self.steps.iter().enumerate() {
            let mut words = resolve(arguments, folder);
            if words.iter().map(|word| word.len() + 1).sum::<usize>() > longest_line {
                let text = Rope::of(response_file(&words));
                let file = write(folder, &format!("arguments-{index}"), &text)?;
                words = vec![prefixed(tool.response_file_prefix, file)];
            }
            commands.push(tool.command().with(words));
        }
        Ok(commands)
    }

    fn read_output(&self, folder: &Path) -> Result<Vec<u8>> {
        let data = std::fs::read(folder.join(&self.output))
            .within(|| format!("{} left no output in {}", self.purpose, show_path(folder)))?;
        check_whole(&data).within(|| format!("{} left a damaged output", self.purpose))?;
        Ok(data)
    }

    /// Replaces the temporary name of each input file in `messages` with the file's label.
    pub(in crate::device_link) fn in_users_names(&self, messages: &str) -> String {
        let mut text = messages.to_owned();
        // Higher numbers are replaced first, since `1-a.bc` is also a suffix of `11-a.bc`.
        for file in self.files.iter().rev() {
            if text.contains(&file.name) {
                text = text.replace(&file.name, &file.label);
            }
        }
        text
    }
}

fn write(folder: &Path, name: &str, data: &Rope<'_>) -> Result<PathBuf> {
    let path = folder.join(name);
    let written = std::fs::File::create(&path).and_then(|mut file| data.write_to(&mut file));
    written.within(|| format!("cannot write {}", show_path(&path)))?;
    Ok(path)
}

/// Fails if `output` is truncated, as a killed tool or a launcher's lagging file system can leave
/// it.
fn check_whole(output: &[u8]) -> Result<()> {
    match Magic::of(output) {
        Magic::Elf => {
            let elf = Elf::parse(output)?;
            (0..elf.sections.len()).try_for_each(|index| elf.contents(index).map(drop))
        }
        Magic::Bitcode => bitcode::BitcodeFile::parse(output).map(drop),
        Magic::Container(Container::NvFatbin) => nv_fatbin::parse(output).map(drop),
        _ => bail!("it is no ELF file, bitcode or fatbin"),
    }
}

fn response_file(words: &[OsString]) -> Vec<u8> {
    let mut text = Vec::new();
    for word in words {
        text.push(b'"');
        for &byte in word.as_bytes() {
            text.extend(b"\"\\".contains(&byte).then_some(b'\\').into_iter().chain([byte]));
        }
        text.extend(b"\"\n");
    }
    text
}
