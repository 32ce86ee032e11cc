//! `fatsaw objcopy` beside llvm-objcopy.

use std::path::Path;

use super::meaning::{assert_same_meaning, corpus, meaning, names_with};
use crate::support::*;

/// Returns whether the flags changed anything.
#[track_caller]
fn compare(sandbox: &Sandbox, flags: &str, input: impl AsRef<Path>) -> bool {
    let input = input.as_ref();
    sandbox.fatsaw("objcopy").args(flags).arg(input).arg("ours").succeeds();
    sandbox.llvm(22, "llvm-objcopy").args(flags).arg(input).arg("theirs").succeeds();
    let ours = sandbox.read("ours");
    assert_same_meaning(&ours, &sandbox.read("theirs"), &format!("{flags} {}", input.display()));
    meaning(&ours) != meaning(&std::fs::read(sandbox.path("").join(input)).unwrap())
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn removals_agree_on_the_whole_corpus() {
    let sandbox = Sandbox::new();
    let flags = "-R __CLANG_OFFLOAD_BUNDLE__* -R !*gfx908 -R.comm?nt --remove-section=.eh_[a-f]rame -R .init_array";
    for file in corpus() {
        assert!(compare(&sandbox, flags, file));
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn renames_agree_on_the_whole_corpus() {
    let sandbox = Sandbox::new();
    sandbox.write("map", "__hip_gpubin_handle handle # a COMDAT signature\n\n__hip_module_ctor start\natexit later\n");
    let flags = "--rename-section .text=.text.cold --rename-section=.comment=.remark,alloc,readonly \
                 --rename-section .hipFatBinSegment=wrappers,alloc,data,exclude \
                 --redefine-sym __hip_fatbin=image --redefine-sym=absent=nothing --redefine-syms map";
    for file in corpus() {
        assert!(compare(&sandbox, flags, file));
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn edits_agree_on_early_links_and_on_objects_of_gcc() {
    let sandbox = Sandbox::new();
    sandbox.link_early(16, "alpha");
    sandbox.compile_host(
        "g++ -g",
        "inline.cpp",
        "inline int one() { return 1; }\nint (*use)() = one;",
    );
    let cases = [
        ("alpha.o", "-R __CLANG* -R .note.gnu.build-id --redefine-sym __hip_gpubin_handle=handle"),
        ("alpha.o", "-R .group"),
        (
            "alpha.o",
            "--rename-section .text=.a --rename-section .rela.text=.b --rename-section .comment=.text",
        ),
        ("inline.o", "-R .debug* --redefine-sym _Z3onev=use --redefine-sym use=_Z3onev"),
        ("inline.o", "-R .debug* -R .eh_frame -R .data* -R .text._Z3onev"),
    ];
    for (input, flags) in cases {
        assert!(compare(&sandbox, flags, input));
    }
}

#[test]
fn it_edits_in_place_without_out_and_takes_no_match_for_no_error() {
    let sandbox = Sandbox::with_corpus(19, "alpha_kernel.o");
    let original = sandbox.read("alpha_kernel.o");
    let run = sandbox
        .fatsaw("objcopy -R .absent --rename-section a=b --redefine-sym c=d alpha_kernel.o")
        .succeeds();
    assert_eq!((sandbox.read("alpha_kernel.o"), &*run.stderr), (original, ""));

    let piped = sandbox.fatsaw("objcopy -R __CLANG* -").stdin("alpha_kernel.o").succeeds().stdout;
    sandbox.fatsaw("objcopy -R __CLANG* alpha_kernel.o").succeeds();
    assert_eq!(names_with(&piped, "section", "CLANG"), [""; 0]);
    assert_eq!(sandbox.read("alpha_kernel.o"), piped);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_dump_has_the_contents_from_before_the_edit() {
    let sandbox = Sandbox::with_corpus(22, "alpha_kernel.o");
    let section = "__CLANG_OFFLOAD_BUNDLE__hip-amdgcn-amd-amdhsa--gfx908";
    let flags =
        |file| format!("--dump-section {section}={file} -R {section} alpha_kernel.o /dev/null");
    sandbox.fatsaw("objcopy").args(&flags("ours")).succeeds();
    sandbox.llvm(22, "llvm-objcopy").args(&flags("theirs")).succeeds();
    assert!(sandbox.read("ours").starts_with(b"BC"));
    assert_eq!(sandbox.read("ours"), sandbox.read("theirs"));

    let run = sandbox.fatsaw("objcopy --dump-section .absent=nothing alpha_kernel.o").succeeds();
    assert_mentions(&run.stderr, &["warning", ".absent"]);
    assert!(!sandbox.path("nothing").exists());
}

#[test]
fn other_flags_and_unsound_edits_are_refused_by_name() {
    let sandbox = Sandbox::with_corpus(16, "libalpha.a");
    let refusals: [(&str, &[&str]); 8] = [
        ("--strip-debug", &["--strip-debug"]),
        ("-O binary", &["-O"]),
        ("--rename-section .text=.a,shiny", &["shiny", "readonly"]),
        ("--redefine-sym a=b --redefine-sym a=c", &["a is renamed twice"]),
        ("--redefine-sym a", &["OLD=NEW"]),
        (
            "-R .hipFatBinSegment --dump-section .text=text",
            &["libalpha.a(alpha_kernel.o)", ".rela.text", "dangling"],
        ),
        ("-R .symtab", &["libalpha.a(", "symbol table"]),
        (
            "--redefine-sym alpha_run=_Z12alpha_kernelPf",
            &["alpha_run", "_Z12alpha_kernelPf", "collide"],
        ),
    ];
    for (flags, words) in refusals {
        sandbox.fatsaw("objcopy libalpha.a out.a").args(flags).refuses(words);
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_linked_file_takes_only_what_the_loader_does_not_see() {
    let sandbox = Sandbox::new();
    sandbox.compile_host(
        "cc -g -fPIC",
        "library.c",
        "static int inner = 7;\nint outer(void) { return inner; }",
    );
    sandbox.compile_host("cc", "main.c", "int outer(void);\nint main(void) { return outer(); }");
    sandbox.run("cc -shared library.o -o liblibrary.so");
    sandbox
        .fatsaw("objcopy -R .eh_frame liblibrary.so")
        .refuses(&[".eh_frame", "loaded at run time"]);
    sandbox
        .fatsaw("objcopy --rename-section .data=.d,alloc liblibrary.so")
        .refuses(&[".data", "loaded at run time"]);
    sandbox
        .fatsaw("objcopy --redefine-sym outer=other liblibrary.so")
        .refuses(&["outer", "dynamic symbol"]);
    sandbox.fatsaw("dedupe --in-place liblibrary.so").refuses(&["liblibrary.so", "linked already"]);

    let flags = "-R .debug* -R .comment --redefine-sym inner=hidden --rename-section .data=.state";
    sandbox.fatsaw("objcopy liblibrary.so").args(flags).succeeds();
    let library = sandbox.read("liblibrary.so");
    assert_eq!(names_with(&library, "section", "debug"), [""; 0]);
    assert!(
        meaning(&library)
            .iter()
            .any(|line| line.starts_with("symbol hidden") && line.ends_with(".state"))
    );
    assert_eq!(sandbox.status_of("main.o -L. -llibrary"), Some(7));
}
