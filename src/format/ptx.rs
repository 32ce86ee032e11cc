//! PTX, NVIDIA's portable assembly: its header, and the kernels and variables that it declares.
//!
//! Compilers put each directive on a line of its own, and indent what is local to a function.
//! This reader relies on that, and reads no instructions.

use memchr::memmem;

const VERSION: &[u8] = b".version";
const TARGET: &[u8] = b".target";

/// The directives that declare something which host code can look up by name.
const DECLARING_DIRECTIVES: [&[u8]; 6] =
    [b".entry", b".global", b".const", b".tex", b".texref", b".surfref"];
const OPAQUE_TYPES: [&[u8]; 3] = [b".texref", b".surfref", b".samplerref"];

/// The version of the PTX language, as in `.version 8.4`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Version {
    pub major: u16,
    pub minor: u16,
}

/// A kernel, a variable or a texture that is declared outside of any function.
#[derive(Debug, PartialEq, Eq)]
pub struct PtxDeclaration<'a> {
    pub name: &'a [u8],
    pub is_extern: bool,
    pub is_weak: bool,
    pub is_kernel: bool,
    /// The declaration is of data, as opposed to code or a texture reference.
    pub is_variable: bool,
    /// The size of a variable in bytes, if its type is a scalar or an array of known length.
    pub size: Option<u64>,
}

/// Whether `text` has the two directives that every module must have.
pub fn has_header(text: &[u8]) -> bool {
    operands_of(VERSION, text).is_some() && operands_of(TARGET, text).is_some()
}

/// Whether only comments precede `.version`. This tells PTX from source code that quotes PTX.
pub fn starts_with_version(text: &[u8]) -> bool {
    let mut rest = text.trim_ascii_start();
    loop {
        let end_of_comment: &[u8] = match rest {
            [b'/', b'/', ..] => b"\n",
            [b'/', b'*', ..] => b"*/",
            _ => return rest.starts_with(VERSION),
        };
        let Some(end) = memmem::find(rest, end_of_comment) else { return false };
        rest = rest[end + end_of_comment.len()..].trim_ascii_start();
    }
}

pub fn version(text: &[u8]) -> Option<Version> {
    let number = words(operands_of(VERSION, text)?).next()?;
    let (major, minor) = str::from_utf8(number).ok()?.split_once('.')?;
    Some(Version { major: major.parse().ok()?, minor: minor.parse().ok()? })
}

/// Returns the architecture that `.target` names, such as `sm_80`. It is empty if there is none.
pub fn target(text: &[u8]) -> String {
    let name = operands_of(TARGET, text).and_then(|operands| words(operands).next());
    String::from_utf8_lossy(name.unwrap_or_default()).into_owned()
}

/// Returns the declarations in the order of the text. Functions other than kernels are left out.
pub fn declarations(text: &[u8]) -> impl Iterator<Item = PtxDeclaration<'_>> {
    // The first directive is `.version`, so a newline precedes every declaration.
    memmem::find_iter(text, b"\n.").filter_map(|newline| declaration_at(&text[newline + 1..]))
}

/// Returns the rest of the first line that starts with `directive`, without a trailing comment.
fn operands_of<'a>(directive: &[u8], text: &'a [u8]) -> Option<&'a [u8]> {
    let mut lines = text.split(|&byte| byte == b'\n');
    let rest = lines.find_map(|line| line.trim_ascii_start().strip_prefix(directive))?;
    Some(&rest[..memchr::memchr2(b'/', 0, rest).unwrap_or(rest.len())])
}

fn words(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    line.split(|byte| b" \t\r,()[".contains(byte)).filter(|word| !word.is_empty())
}

/// Parses the declaration that `text` starts with. A declaration is a run of directives and their
/// numbers, and then a name.
fn declaration_at(text: &[u8]) -> Option<PtxDeclaration<'_>> {
    let line = &text[..memchr::memchr3(b'\n', b';', b'=', text).unwrap_or(text.len())];
    let name = words(line).find(|word| word[0] != b'.' && !word[0].is_ascii_digit())?;
    let directives = Vec::from_iter(words(line).take_while(|word| *word != name));
    if !has_any(&directives, &DECLARING_DIRECTIVES) {
        return None;
    }

    Some(PtxDeclaration {
        name,
        is_extern: has_any(&directives, &[b".extern"]),
        is_weak: has_any(&directives, &[b".weak"]),
        is_kernel: has_any(&directives, &[b".entry"]),
        is_variable: has_any(&directives, &[b".global", b".const"])
            && !has_any(&directives, &OPAQUE_TYPES),
        size: variable_size(line, name),
    })
}

fn has_any(directives: &[&[u8]], wanted: &[&[u8]]) -> bool {
    directives.iter().any(|directive| wanted.contains(directive))
}

/// Returns the size of the variable that a line such as `.global .align 4 .b8 name[16]` declares.
fn variable_size(line: &[u8], name: &[u8]) -> Option<u64> {
    let mut parts = str::from_utf8(line).ok()?.split('[');
    let words = Vec::from_iter(parts.next()?.split_ascii_whitespace());
    let [.., before, element, last] = words[..] else { return None };
    let is_vector = before.starts_with(".v");
    if last.as_bytes() != name || is_vector {
        return None;
    }

    let bits: u64 = element.strip_prefix('.')?.strip_prefix(['b', 'u', 's', 'f'])?.parse().ok()?;
    let mut size = bits / 8;
    for dimension in parts {
        size = size.checked_mul(dimension.trim().strip_suffix(']')?.parse().ok()?)?;
    }
    Some(size)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the text of a random declaration, and what it says.
    fn random_declaration<'a>(
        random: &mut fastrand::Rng,
        name: &'a str,
    ) -> (String, PtxDeclaration<'a>) {
        let linkage = random.choice(["", ".visible ", ".extern ", ".weak "]).unwrap();
        let mut declared = PtxDeclaration {
            name: name.as_bytes(),
            is_extern: linkage == ".extern ",
            is_weak: linkage == ".weak ",
            is_kernel: false,
            is_variable: false,
            size: None,
        };
        let text = match random.u8(..3) {
            0 => {
                declared.is_kernel = true;
                format!(".entry {name}(\n\t.param .u64 p\n)\n{{\n\t.global .u32 local;\n}}")
            }
            1 => format!(".global .texref {name};"),
            _ => {
                let space = random.choice([".global", ".const"]).unwrap();
                let bytes = 1 << random.u64(..4);
                let rows = random.u64(1..1000);
                declared.is_variable = true;
                declared.size = Some(bytes * rows * 3);
                format!("{space} .align 8 .b{} {name}[{rows}][3] = {{1, 2}};", 8 * bytes)
            }
        };
        (format!("{linkage}{text}\n"), declared)
    }

    #[test]
    fn a_module_reads_as_it_was_written_and_a_cut_one_causes_no_panic() {
        let mut random = fastrand::Rng::with_seed(16);
        let names = Vec::from_iter((0..8).map(|number| format!("_Z4name{number}")));
        for _ in 0..200 {
            let major = random.u16(1..20);
            let minor = random.u16(..10);
            let gpu = random.u8(50..130);
            let banner = random.choice(["", "//\n// .target sm_1\n\n", "/* a\nb */\n"]).unwrap();
            let comment = random.choice(["", " // a remark", "// a remark"]).unwrap();
            let options = random.choice(["", ", debug"]).unwrap();
            let mut text = format!(
                "{banner}.version {major}.{minor}{comment}\n.target sm_{gpu}{options}{comment}\n\
                 .address_size 64\n.extern .func helper();\n.shared .b8 tile[4];\n"
            );
            let mut expected = Vec::new();
            for name in &names[..random.usize(..=names.len())] {
                let (lines, declared) = random_declaration(&mut random, name);
                text += &lines;
                expected.push(declared);
            }
            if random.bool() {
                text = text.replace('\n', "\r\n");
            }

            let quoted = format!("const char *ptx = R\"(\n{text})\";");
            assert!(!starts_with_version(quoted.as_bytes()));
            let text = text.as_bytes();
            assert!(has_header(text) && starts_with_version(text));
            assert_eq!(version(text), Some(Version { major, minor }));
            assert_eq!(target(text), format!("sm_{gpu}"));
            assert_eq!(Vec::from_iter(declarations(text)), expected);

            let cut = &text[..random.usize(..text.len())];
            assert!(declarations(cut).count() <= expected.len());
            assert!(version(cut).is_none_or(|version| version.major == major));
            assert!(format!("sm_{gpu}").starts_with(&target(cut)));
        }
    }
}
