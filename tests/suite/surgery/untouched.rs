//! What an edit does not name keeps its meaning, although the numbers of sections and symbols move.

use std::fmt::Write;

use super::meaning::{assert_same_meaning, names};
use crate::support::*;

/// A section and a local symbol that come early, so that removing them renumbers the others.
const VICTIM: &str = r#"asm(".section .victim,\"a\"\nvictim: .byte 1\n.text");"#;

const PROGRAM: &str = "
template <int N> int same() { return 5; }
int (*volatile first)() = same<1>, (*volatile second)() = same<2>;
int main() { return first == second ? 0 : first() + second(); }";

/// llvm-readelf's view without the file offsets.
fn readelf(sandbox: &Sandbox, flags: &str, file: &str) -> Vec<String> {
    let run = sandbox.llvm(22, "llvm-readelf").args(flags).arg(file).succeeds();
    assert_eq!(run.stderr, "");
    run.text().lines().map(|line| line.split(" at offset ").next().unwrap().to_owned()).collect()
}

fn remove_victim(compiler: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.compile_host(compiler, "before.cpp", &format!("{VICTIM}{PROGRAM}"));
    sandbox.fatsaw("objcopy -R .victim before.o after.o").succeeds();
    assert_eq!(
        names(&sandbox.read("after.o"), "symbol").len() + 1,
        names(&sandbox.read("before.o"), "symbol").len()
    );
    sandbox
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn address_significance_still_keeps_functions_apart() {
    let sandbox = remove_victim("clang++-22 -O1 -ffunction-sections");
    let significant = |file| {
        let listing =
            sandbox.llvm(22, "llvm-readobj").args("--addrsig").arg(file).succeeds().text();
        listing
            .lines()
            .filter_map(|line| Some(line.split_once("Sym: ")?.1.split(' ').next()?.to_owned()))
            .collect::<Vec<_>>()
    };
    assert_eq!(significant("after.o"), significant("before.o"));
    assert!(significant("after.o").contains(&"_Z4sameILi1EEiv".to_owned()));
    assert_eq!(
        sandbox.status_of(&format!("{} -Wl,--icf=safe,--fatal-warnings after.o", HOST_LINKERS[2])),
        Some(10)
    );
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn compact_relocations_are_renumbered() {
    let sandbox = remove_victim("clang++-22 -g -Wa,--crel,--allow-experimental-crel");
    sandbox.llvm(22, "llvm-objcopy").args("-R .victim before.o theirs.o").succeeds();
    let ours = readelf(&sandbox, "-r -s -g", "after.o");
    assert!(ours.iter().any(|line| line.contains(".crel.text")));
    assert_eq!(ours, readelf(&sandbox, "-r -s -g", "theirs.o"));
    assert_eq!(sandbox.status_of(&format!("{} after.o", HOST_LINKERS[2])), Some(10));
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn compressed_debug_sections_stay_compressed_and_valid() {
    for compiler in ["clang++-22 -g -gz=zstd", "g++ -g -gz=zlib"] {
        let sandbox = remove_victim(compiler);
        let [before, after] = ["before.o", "after.o"].map(|file| sandbox.read(file));
        const SHF_COMPRESSED: u64 = 0x800;
        assert!(
            elf::parse(&after)
                .section_headers
                .iter()
                .any(|header| header.sh_flags & SHF_COMPRESSED != 0)
        );
        assert_eq!(elf::section(&after, ".debug_info"), elf::section(&before, ".debug_info"));
        sandbox.llvm(22, "llvm-objcopy").args("-R .victim before.o theirs.o").succeeds();
        assert_same_meaning(&after, &sandbox.read("theirs.o"), compiler);
        let dump =
            sandbox.llvm(22, "llvm-dwarfdump").args("--debug-info after.o").succeeds().text();
        assert_mentions(&dump, &["same<2>"]);
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn section_numbers_may_cross_the_16_bit_limit() {
    let sandbox = Sandbox::new();
    let mut source = String::from(".section .note.GNU-stack\n");
    for number in 0..65_300 {
        writeln!(source, ".section .s{number},\"a\"").unwrap();
        if number % 1000 == 0 || number > 65_250 {
            writeln!(source, ".globl v{number}\nv{number}: .byte {}", number % 100).unwrap();
        }
    }
    source += ".section .text.main,\"axG\",@progbits,main,comdat\n.globl main\nmain: movzbl v65299(%rip), %eax\nret\n";
    sandbox.compile_host("clang-22", "many.s", &source);
    // The first leaves too many sections for 16 bits, and the second does not.
    for flags in ["-R .s? --redefine-sym v65299=last", "-R .s1*"] {
        sandbox.fatsaw("objcopy many.o ours.o").args(flags).succeeds();
        sandbox.llvm(22, "llvm-objcopy").args("many.o theirs.o").args(flags).succeeds();
        assert_eq!(
            readelf(&sandbox, "-r -s -g", "ours.o"),
            readelf(&sandbox, "-r -s -g", "theirs.o")
        );
        assert_eq!(
            sandbox.status_of(&format!("{} -Wl,--gc-sections ours.o", HOST_LINKERS[2])),
            Some(99)
        );
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn members_keep_their_order_names_stamps_and_dialect() {
    let sandbox = Sandbox::with_corpus(19, "alpha_kernel.o beta_kernel.o");
    sandbox.write("notes.txt", "odd");
    sandbox.write("other/alpha_kernel.o", sandbox.read("beta_kernel.o"));
    sandbox.compile_host("cc", "a_plain_member_with_a_long_name.c", "int plain;");
    for format in ["gnu", "bsd"] {
        let members =
            "other/alpha_kernel.o notes.txt a_plain_member_with_a_long_name.o alpha_kernel.o";
        sandbox
            .llvm(22, "llvm-ar")
            .args(&format!("qcsU --format={format} {format}.a {members}"))
            .succeeds();
        sandbox.fatsaw(&format!("strip {format}.a -o out.a")).succeeds();
        let without_sizes = |archive: &str| {
            let listing = sandbox.llvm(22, "llvm-ar").arg("tv").arg(archive).succeeds().text();
            let row = |line: &str| {
                let words: Vec<_> = line.split_whitespace().collect();
                [&words[..2], &words[3..]].concat().join(" ")
            };
            listing.lines().map(row).collect::<Vec<_>>()
        };
        assert_eq!(without_sizes("out.a"), without_sizes(&format!("{format}.a")));
        assert_eq!(sandbox.index("out.a"), sandbox.index(&format!("{format}.a")));
        assert_eq!(bytes::contains(&sandbox.read("out.a"), b"__.SYMDEF"), format == "bsd");
        assert!(bytes::contains(
            &sandbox.read("out.a"),
            &sandbox.read("a_plain_member_with_a_long_name.o")
        ));
    }
}
