//! Finds the link in what a build system has written: CMake's `link.txt`, or a line of Make or
//! Ninja with several commands on it. Nothing is run, and no variable or pattern is expanded.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::program::{LinkProgram, base_name, count_launchers};
use super::words::{as_path, ends_with_any, is_among, starts_with_any};
use crate::Result;
use crate::error::{Within, bail};
use crate::response_file::{self, Words};

const SEPARATORS: &str = "&& || ; |";
/// Build systems run these programs before and after a link.
const TOOLS: &str = ": true cd cmake rm ln mv cp mkdir echo touch chmod ar ranlib strip objcopy";
/// The same tools have these names in LLVM and in cross toolchains.
const TOOL_ENDINGS: &str = "-ar -ranlib -strip -objcopy";
const ONLY_COMPILING: &str = "-c -dc --compile --device-c";

#[derive(Default)]
pub(super) struct ScriptCommand {
    /// The folder that the command runs in. The path is empty for the current folder.
    pub folder: PathBuf,
    pub words: Words,
}

pub(super) fn find_link(arguments: &[OsString]) -> Result<ScriptCommand> {
    let words = Vec::from_iter(arguments.iter().map(|argument| argument.as_bytes().to_vec()));
    let Some((first, rest)) = words.split_first() else { return Ok(ScriptCommand::default()) };

    let mut commands = if let Some(path) = response_file::file_named_by(first) {
        read_commands(path)?
    } else if first.ends_with(b"link.txt") {
        read_commands(as_path(first))?
    } else if rest.is_empty() && is_quoted_command(first) {
        commands_in(response_file::split_lines(first).within(|| "the command")?, PathBuf::new())
    } else {
        return choose_link(commands_in(vec![words], PathBuf::new()));
    };

    // More arguments may follow a file, even an empty file.
    if commands.is_empty() {
        commands.push(ScriptCommand::default());
    }
    let mut link = choose_link(commands)?;
    link.words.extend_from_slice(rest);
    Ok(link)
}

/// Whether one argument holds a whole command, as after `"$(ninja -t commands -s app)"`.
fn is_quoted_command(argument: &[u8]) -> bool {
    let words = argument.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
    starts_command(&Vec::from_iter(words.map(<[u8]>::to_vec))) && !as_path(argument).exists()
}

fn read_commands(path: &Path) -> Result<Vec<ScriptCommand>> {
    let lines = response_file::read_lines(path)?;
    let mut folder = PathBuf::new();
    if lines.first().is_some_and(|line| starts_command(line)) {
        let real_path = path.canonicalize().unwrap_or_default();
        folder.extend(cmake_folder(path).or(cmake_folder(&real_path)));
    }
    Ok(commands_in(lines, folder))
}

/// Returns the folder in which CMake runs `script`: FOLDER for
/// `FOLDER/CMakeFiles/TARGET.dir/link.txt`.
fn cmake_folder(script: &Path) -> Option<&Path> {
    let cmake_files = script.parent()?.parent()?;
    if cmake_files.ends_with("CMakeFiles") { cmake_files.parent() } else { None }
}

/// Whether `line` starts a new command. A response file may spread one command over many lines, so
/// `line` must have a known program and arguments for that program.
fn starts_command(line: &[Vec<u8>]) -> bool {
    match &line[count_launchers(line)..] {
        [program, _, ..] => is_tool(program) || LinkProgram::named(program).is_some(),
        _ => false,
    }
}

fn is_tool(program: &[u8]) -> bool {
    let name = base_name(program);
    is_among(name, TOOLS) || ends_with_any(name, TOOL_ENDINGS)
}

/// Returns each command but `cd`, with the folder that it runs in.
fn commands_in(lines: Vec<Words>, mut folder: PathBuf) -> Vec<ScriptCommand> {
    let mut commands = Vec::new();
    for mut words in split_commands(lines) {
        words.drain(..count_launchers(&words));
        match &words[..] {
            [] => {}
            [program, destination] if program == b"cd" => folder.push(as_path(destination)),
            _ => commands.push(ScriptCommand { folder: folder.clone(), words }),
        }
    }
    commands
}

fn split_commands(lines: Vec<Words>) -> Vec<Words> {
    let mut commands = Vec::new();
    let mut command = Vec::new();
    for line in lines {
        if starts_command(&line) {
            commands.push(std::mem::take(&mut command));
        }
        let mut words = with_semicolons_apart(line).into_iter();
        while let Some(word) = words.next() {
            if is_among(&word, SEPARATORS) {
                commands.push(std::mem::take(&mut command));
            } else if is_among(&word, "> >> 2> &>") {
                words.next();
            } else if !starts_with_any(&word, "> 2> &>") {
                command.push(word);
            }
        }
    }
    commands.push(command);
    commands
}

fn with_semicolons_apart(line: Words) -> Words {
    let mut words = Vec::new();
    for word in line {
        match word.strip_suffix(b";") {
            Some(start) if !start.is_empty() => words.extend([start.to_vec(), b";".to_vec()]),
            _ => words.push(word),
        }
    }
    words
}

/// Returns the only link among `commands`. Several links are an error, since the unchecked links
/// would seem to have passed.
fn choose_link(commands: Vec<ScriptCommand>) -> Result<ScriptCommand> {
    let mut all = Vec::new();
    for command in commands {
        match &command.words[..] {
            [_, _, verb, script, ..] if verb == b"cmake_link_script" => {
                let lines = response_file::read_lines(&command.folder.join(as_path(script)))?;
                all.extend(commands_in(lines, command.folder));
            }
            _ => all.push(command),
        }
    }

    // A lone command may be just the inputs of a link, without a program.
    if all.len() == 1 && !all[0].words.first().is_some_and(|program| is_tool(program)) {
        return Ok(all.remove(0));
    }
    all.retain(ScriptCommand::is_link);
    match all.len() {
        0 => bail!("none of these commands is a link; to check an archive, use `fatsaw verify`"),
        1 => Ok(all.remove(0)),
        count => bail!("these commands have {count} links; give one at a time"),
    }
}

impl ScriptCommand {
    fn is_link(&self) -> bool {
        self.words.first().is_some_and(|program| LinkProgram::named(program).is_some())
            && !self.words.iter().any(|word| is_among(word, ONLY_COMPILING))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_link_is_found_among_any_other_commands() {
        const OTHERS: [&str; 6] = [
            ": ignored",
            "/usr/bin/cmake -E rm -f liba.a",
            "llvm-ar-19 qc liba.a a.o",
            "x86_64-linux-gnu-ranlib liba.a",
            "ccache g++ -c a.cpp",
            "echo done >log",
        ];
        let mut random = fastrand::Rng::with_seed(14);
        for _ in 0..200 {
            let mut commands = Vec::from_iter(OTHERS.into_iter().filter(|_| random.bool()));
            let place = random.usize(..=commands.len());
            let launcher =
                random.choice(["", "LANG=C ccache", "'/bin/fatsaw' run -j2 --"]).unwrap();
            let link = format!("cd 'a b' && {launcher} g++-12 a.o \\\n -o app 2> log");
            commands.insert(place, &link);
            let text = commands.join(random.choice([" && ", "; ", " ; ", "\n", "\r\n"]).unwrap());

            let link = find_link(&[text.clone().into()]).unwrap();
            assert_eq!(link.folder, Path::new("a b"), "{text}");
            assert_eq!(link.words.join(&b' '), b"g++-12 a.o -o app", "{text}");
            assert!(find_link(&[format!("{text} && cc b.o").into()]).is_err());
        }
    }
}
