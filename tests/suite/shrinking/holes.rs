//! A linked file gives back all that it frees, however few program headers it can spare.

use goblin::elf::program_header::{PT_LOAD, PT_NOTE};

use super::linked::assert_shrinks;
use super::*;

/// Two of three images go, from each of three bundles.
const FREED: u64 = 6 * 40_000;
const PAGE: u64 = 4096;

/// `OBJECTS`, whose bundles end up in three sections and so need three more program headers.
fn three_sections() -> Sandbox {
    let sandbox = HIP.sandbox();
    for name in ["beta", "gamma"] {
        sandbox.run(&format!("objcopy --rename-section .hip_fatbin=.hip_fatbin.{name} {name}.o"));
    }
    sandbox
}

fn link_library(sandbox: &Sandbox, flags: &str) {
    sandbox.run(&format!("c++ -shared {flags} {OBJECTS} -o libfat.so"));
    sandbox.link_program(NAMES, "libfat.so");
}

/// The bytes of each `PT_NOTE`. They must lie in the first page, which is all that a core dump has.
fn notes(sandbox: &Sandbox, file: &str) -> Vec<Vec<u8>> {
    let bytes = sandbox.read(file);
    let headers = elf::parse(&bytes).program_headers;
    let notes = headers.iter().filter(|header| header.p_type == PT_NOTE);
    notes.map(|header| bytes[..PAGE as usize][header.file_range()].to_vec()).collect()
}

fn count_loads(sandbox: &Sandbox, file: &str) -> usize {
    let headers = elf::parse(&sandbox.read(file)).program_headers;
    headers.iter().filter(|header| header.p_type == PT_LOAD).count()
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn every_section_gets_its_hole_and_the_notes_keep_their_headers() {
    let sandbox = three_sections();
    for linker in HOST_LINKERS {
        for kind in ["-shared", "-pie", "-no-pie"] {
            let flags = format!("{linker} -Wl,--build-id");
            let file = if kind == "-shared" { "libfat.so" } else { "program" };
            if kind == "-shared" {
                link_library(&sandbox, &flags);
            } else {
                sandbox.link_program(NAMES, &format!("{flags} {kind} {OBJECTS}"));
            }
            let old_notes = notes(&sandbox, file);
            let old_loads = count_loads(&sandbox, file);
            let old_text = sandbox.run(&format!("readelf -n {file}"));
            assert!(old_text.contains("Build ID"));

            assert_shrinks(&sandbox, file, "prune --keep gfx908", FREED, &["gfx908"]);
            assert_eq!(notes(&sandbox, file), old_notes, "{linker} {kind}");
            assert_eq!(sandbox.run(&format!("readelf -n {file}")), old_text);
            assert!(count_loads(&sandbox, file) >= old_loads + 2, "{linker} {kind}");
        }
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_library_without_notes_gives_up_a_large_symbol_table() {
    let sandbox = three_sections();
    let symbols: String = (0..600).map(|index| format!("int exported_{index};")).collect();
    sandbox.write("many.c", symbols);
    sandbox.run("cc -c many.c");
    for linker in [HOST_LINKERS[0], LLD] {
        link_library(&sandbox, &format!("{linker} -Wl,--build-id=none,--hash-style=both many.o"));
        assert_shrinks(&sandbox, "libfat.so", "prune --keep gfx908", FREED - 30_000, &["gfx908"]);
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn the_header_table_of_a_program_grows_twice() {
    let sandbox = three_sections();
    sandbox.link_program(NAMES, &format!("-no-pie -rdynamic {OBJECTS}"));
    let old_notes = notes(&sandbox, "program");
    let old_size = size(&sandbox, "program");
    sandbox.fatsaw("prune program --keep gfx908 --section .hip_fatbin.beta --in-place").succeeds();
    let given_back = old_size - size(&sandbox, "program");
    assert!((FREED / 3..FREED / 2).contains(&given_back), "{given_back}");

    assert_shrinks(&sandbox, "program", "prune --keep gfx908", FREED - given_back, &["gfx908"]);
    assert_eq!(notes(&sandbox, "program"), old_notes);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_library_that_patchelf_has_changed_shrinks() {
    let sandbox = three_sections();
    for linker in HOST_LINKERS {
        link_library(&sandbox, linker);
        sandbox.run("patchelf --set-soname libfat.so libfat.so");
        let before = sandbox.record();
        let old_size = size(&sandbox, "libfat.so");
        sandbox.fatsaw("prune libfat.so --keep gfx908 --in-place").succeeds();
        assert!(size(&sandbox, "libfat.so") + FREED <= old_size, "{linker}");
        assert_runs_with_only(&sandbox, &before, &["gfx908"]);
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn one_rewrite_gives_the_bytes_of_two() {
    let hip = three_sections();
    let cuda = CUDA.sandbox();
    link_library(&hip, "");
    hip.run("ar rc libfat.a alpha.o packed.o");
    cuda.run("c++ -shared alpha.o beta.o -o libfat.so");
    for (sandbox, file, gpu, selection, settings) in [
        (&hip, "libfat.so", "gfx908", "", ""),
        (&hip, "libfat.a", "gfx908", "", "--level 2 --bundle-version 3"),
        (&hip, "libfat.a", "gfx90a", "--member packed", "--method none"),
        (&cuda, "libfat.so", "sm_80", "", "--level 3"),
        (&cuda, "beta.o", "sm_90", "", "--method lz4"),
        (&cuda, "alpha.o", "sm_86", "--target sm_80,sm_86", ""),
    ] {
        let prune = format!("prune {file} --keep {gpu} {selection}");
        let at_once = sandbox.fatsaw(&format!("{prune} --compress {settings} -o one")).succeeds();
        sandbox.fatsaw(&format!("{prune} -o pruned")).succeeds();
        let later =
            sandbox.fatsaw(&format!("compress pruned {selection} {settings} -o two")).succeeds();

        assert!(sandbox.read("one") == sandbox.read("two"), "{prune} {settings}");
        assert!(sandbox.read("one") != sandbox.read("pruned"), "{prune} {settings}");
        let note = later.stderr.lines().find(|line| line.contains("note")).unwrap();
        assert_mentions(&at_once.stderr, &[note]);
    }

    let mistake = hip.fatsaw("prune alpha.o --keep gfx908 --level 3 -o out").exits(2);
    assert_mentions(&mistake.stderr, &["--compress"]);
}

/// A note that fatsaw does not know may hold distances, so it stays where it is.
fn link_library_with_a_fixed_note(sandbox: &Sandbox) {
    sandbox.write(
        "note.s",
        ".section .note.unknown,\"a\",@note\n.balign 4\n.long 4, 4, 1\n.asciz \"ABC\"\n.long 0\n\
         .section .note.GNU-stack,\"\",@progbits\n",
    );
    link_library(sandbox, "-Wl,--build-id note.s");
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn zeros_that_had_to_stay_are_reported_and_leave_when_they_can() {
    let sandbox = three_sections();
    link_library_with_a_fixed_note(&sandbox);
    let before = sandbox.record();
    let old_size = size(&sandbox, "libfat.so");
    let report = sandbox.fatsaw("prune libfat.so --keep gfx908 --in-place").succeeds().stderr;
    assert_mentions(
        &report,
        &[
            "stay in the file as zeros",
            "section .note.unknown lies behind it",
            "the PT_NOTE header",
        ],
    );
    let given_back = old_size - size(&sandbox, "libfat.so");
    assert!((FREED / 3..FREED / 2).contains(&given_back), "{given_back}");
    assert_runs_with_only(&sandbox, &before, &["gfx908"]);

    // Under a known name, the file is like one from a release that never added headers.
    let mut bytes = sandbox.read("libfat.so");
    let name = memchr::memmem::rfind(&bytes, b".note.unknown").unwrap();
    bytes[name..][..13].copy_from_slice(b".note.package");
    sandbox.write("libfat.so", bytes);
    assert_shrinks(&sandbox, "libfat.so", "prune --keep gfx908", FREED - given_back, &["gfx908"]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_build_id_that_the_code_reads_keeps_its_address() {
    let sandbox = three_sections();
    sandbox.write("id.ld", "HIDDEN(note = ADDR(.note.gnu.build-id));");
    for (definition, user) in
        [("", ".text"), ("const char *volatile note_pointer = note;", ".data")]
    {
        let address = if definition.is_empty() { "note" } else { "note_pointer" };
        sandbox.write(
            "id.c",
            format!(
                "extern __attribute__((visibility(\"hidden\"))) const char note[]; {definition}
                 void id_run(void) {{ if (__builtin_strcmp({address} + 12, \"GNU\")) __builtin_trap(); }}"
            ),
        );
        sandbox.run(&format!("cc -shared -fPIC -Wl,--build-id {OBJECTS} id.c id.ld -o libfat.so"));
        let before = sandbox.link_and_record("id alpha", "libfat.so");
        let report = sandbox.fatsaw("prune libfat.so --keep gfx908 --in-place").succeeds().stderr;
        assert_mentions(
            &report,
            &[".note.gnu.build-id lies behind it", &format!("section {user}")],
        );
        assert_runs_with_only(&sandbox, &before, &["gfx908"]);
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn what_the_alignment_of_segments_keeps_is_reported_and_joins_the_next_hole() {
    let sandbox = HIP.sandbox();
    link_library(&sandbox, "-Wl,-z,max-page-size=0x40000");
    let old_size = size(&sandbox, "libfat.so");
    let report =
        sandbox.fatsaw("prune libfat.so --keep gfx908,gfx90a --in-place").succeeds().stderr;
    assert_mentions(&report, &["stay in the file as zeros", "aligned to 262144 bytes"]);
    assert_eq!(size(&sandbox, "libfat.so"), old_size);
    assert_shrinks(&sandbox, "libfat.so", "prune --keep gfx908 --compress", 250_000, &["gfx908"]);
}
