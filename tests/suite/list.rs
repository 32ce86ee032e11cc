//! `list` on compilers' and linkers' output.

use crate::support::*;

#[test]
fn rdc_archives_show_each_members_bitcode() {
    for clang in CLANGS {
        let sandbox = Sandbox::with_corpus(clang, "libalpha.a alpha_kernel.o");
        let images = &sandbox.fatsaw("list libalpha.a").json()["images"];
        assert_eq!(
            sorted(rows(
                images,
                &["file", "member", "kind", "triple", "target", "format", "linked"]
            )),
            [
                "libalpha.a alpha_device.o hip amdgcn-amd-amdhsa gfx908 bitcode false",
                "libalpha.a alpha_device.o hip amdgcn-amd-amdhsa gfx90a:xnack+ bitcode false",
                "libalpha.a alpha_kernel.o hip amdgcn-amd-amdhsa gfx908 bitcode false",
                "libalpha.a alpha_kernel.o hip amdgcn-amd-amdhsa gfx90a:xnack+ bitcode false",
            ]
        );

        let object = sandbox.read("alpha_kernel.o");
        let sections =
            elf::sections(&object).into_iter().filter(|section| section.0.contains("gfx"));
        let expected =
            sections.map(|(name, contents)| format!("null {name} {0} {0}", contents.len()));
        let images = &sandbox.fatsaw("list alpha_kernel.o").json()["images"];
        assert_eq!(
            sorted(rows(images, &["member", "section", "size", "stored_size"])),
            sorted(expected)
        );
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_relinked_library_and_its_program_show_only_linked_code() {
    let sandbox = Sandbox::with_corpus(22, "libalpha.a libbeta.a");
    sandbox.fatsaw("relink libalpha.a libbeta.a -o out.a").succeeds();
    let recording = sandbox.link_and_record("alpha beta", "out.a");
    let loaded = recording.code_objects.iter();
    let expected = sorted(
        loaded.map(|object| format!("{} code-object true {}", object.target, object.bytes.len())),
    );
    sandbox.run("strip program");
    for file in ["out.a", "program"] {
        let images = &sandbox.fatsaw("list").arg(file).json()["images"];
        assert_eq!(sorted(rows(images, &["target", "format", "linked", "size"])), expected);
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn new_driver_objects_show_their_images() {
    for clang in [19, 22] {
        let sandbox = Sandbox::new();
        let flags = format!("-fgpu-rdc --offload-new-driver {TWO_TARGETS}");
        sandbox.compile_hip(clang, &flags, "new.o", "__global__ void kernel() {}");
        let images = &sandbox.fatsaw("list new.o").json()["images"];
        assert_eq!(
            sorted(rows(images, &["section", "kind", "target", "format", "linked"])),
            TARGETS.map(|target| format!(".llvm.offloading hip {target} bitcode false"))
        );
    }
}

#[test]
fn other_host_machines_are_read() {
    for host in ["aarch64", "ppc64le", "s390x", "i386"] {
        let sandbox = Sandbox::with_corpus(22, &format!("hosts/{host}/libalpha.a"));
        assert_eq!(
            rows(&sandbox.fatsaw("list libalpha.a").json()["images"], &["target"]),
            ["gfx90a:xnack+"; 2]
        );
    }
}

#[test]
fn selection_narrows_the_rows() {
    let sandbox = Sandbox::with_corpus(19, "libalpha.a");
    let select = |flags: &str| {
        sorted(rows(
            &sandbox.fatsaw("list libalpha.a").args(flags).json()["images"],
            &["member", "target"],
        ))
    };
    assert_eq!(select("--target gfx908"), ["alpha_device.o gfx908", "alpha_kernel.o gfx908"]);
    assert_eq!(select("--member kernel --section xnack"), ["alpha_kernel.o gfx90a:xnack+"]);
    assert_eq!(select("--target gfx908,gfx90a:xnack+ --kind hip").len(), 4);
    assert_eq!(select("--kind cuda").len(), 0);
    sandbox.fatsaw("list libalpha.a --member (").refuses(&["--member"]);
}

#[test]
fn a_pipe_gets_plain_aligned_columns() {
    let sandbox = Sandbox::with_corpus(19, "libalpha.a libgamma.a");
    let table = sandbox.fatsaw("list libalpha.a libgamma.a").succeeds().text();
    assert!(table.is_ascii() && !table.contains('\x1b'), "{table}");
    let columns: Vec<usize> = table.lines().filter_map(|line| line.find(" gfx9")).collect();
    assert_eq!(columns, [columns[0]; 8], "{table}");
}

#[test]
fn sections_and_symbols_show_the_offloading_machinery() {
    let sandbox = Sandbox::with_corpus(19, "alpha_kernel.o");
    let sections = sandbox.fatsaw("list alpha_kernel.o --sections").succeeds().text();
    assert_mentions(
        &sections,
        &["__CLANG_OFFLOAD_BUNDLE__hip-amdgcn-amd-amdhsa--gfx908", ".hipFatBinSegment"],
    );
    assert!(!sections.contains(".text"));

    let symbols = sandbox.fatsaw("list alpha_kernel.o --symbols").succeeds().text();
    let all = sandbox.run("nm --extern-only --format=just-symbols alpha_kernel.o");
    let expected: Vec<&str> = all.lines().filter(|name| name.starts_with("__hip_")).collect();
    assert_eq!(expected.len(), 3);
    assert_mentions(&symbols, &expected);
    assert!(!symbols.contains("alpha_run"));
}

#[test]
fn a_file_without_device_code_has_no_rows() {
    let sandbox = Sandbox::new();
    sandbox.object_with_section("plain.o", ".rodata", b"plain");
    sandbox.write("empty.a", "!<arch>\n");
    assert!(elements(&sandbox.fatsaw("list plain.o empty.a").json()["images"]).is_empty());
}

#[test]
fn a_bad_file_does_not_hide_the_others() {
    let sandbox = Sandbox::with_corpus(19, "libalpha.a");
    let finished = sandbox.fatsaw("list absent.o libalpha.a").exits(2);
    assert_mentions(&finished.stderr, &["absent.o"]);
    assert_mentions(&finished.text(), &["alpha_kernel.o"]);
}

#[test]
fn standard_input_is_read() {
    let sandbox = Sandbox::with_corpus(19, "libalpha.a");
    assert_eq!(elements(&sandbox.fatsaw("list -").stdin("libalpha.a").json()["images"]).len(), 4);
}

#[test]
fn a_closed_pipe_is_quiet() {
    let sandbox = Sandbox::with_corpus(19, "libalpha.a");
    for line in ["list libalpha.a", "list libalpha.a --json", "groups libalpha.a"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        assert_eq!(sandbox.fatsaw(line).stdout(writer).succeeds().stderr, "");
    }
}

#[test]
fn a_full_disk_is_an_error() {
    let sandbox = Sandbox::with_corpus(19, "libalpha.a");
    let full = std::fs::File::options().write(true).open("/dev/full").unwrap();
    sandbox.fatsaw("list libalpha.a").stdout(full).refuses(&["space"]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_terminal_of_unknown_width_gets_whole_names() {
    let sandbox = Sandbox::with_corpus(19, "libalpha.a");
    let table = sandbox.shell_on_terminal("\"$BINARY\" list libalpha.a").succeeds().text();
    assert_mentions(&table, &["libalpha.a(alpha_kernel.o)", "gfx90a:xnack+"]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn code_object_versions_are_those_that_clang_was_asked_for() {
    let sandbox = Sandbox::new();
    for (clang, version, flags) in [
        (15, 3, ""),
        (22, 4, ""),
        (22, 6, "--offload-compress"),
        (16, 5, "-fgpu-rdc"),
        (19, 4, "-fgpu-rdc -g --offload-new-driver"),
        (22, 5, "-fgpu-rdc -flto --offload-compress"),
    ] {
        let flags = format!("{flags} --offload-arch=gfx90a -mcode-object-version={version}");
        sandbox.compile_hip(clang, &flags, "kernel.o", "__global__ void kernel() {}");
        let images = &sandbox.fatsaw("list kernel.o").json()["images"];
        assert_eq!(rows(images, &["code_object_version"]), [version.to_string()], "{flags}");
        let table = sandbox.fatsaw("list kernel.o").succeeds().text();
        assert!(table.ends_with(&format!(" {version}\n")), "{table}");
    }

    // Clang 15 does not write the version into bitcode.
    sandbox.add_corpus(15, "alpha_kernel.o");
    let images = &sandbox.fatsaw("list alpha_kernel.o").json()["images"];
    assert_eq!(rows(images, &["code_object_version"]), ["null"; 2]);
}

const OPENMP_TARGET: &str = "int main(void) {\nint v;\n#pragma omp target map(from : v)\nv = 0;\n\
                             return v; }";

#[test]
#[ignore = "needs scripts/install-tools"]
fn every_verb_names_the_offloading_of_gcc() {
    let sandbox = Sandbox::new();
    sandbox.compile_host("gcc -fopenmp", "omp.c", OPENMP_TARGET);
    sandbox.compile_host("gcc -fopenacc", "acc.c", "void f() {\n#pragma acc parallel\n;\n}");
    sandbox.compile_host("gcc -fopenmp -flto", "host.c", "void g() {\n#pragma omp parallel\n;\n}");
    sandbox.run("ar qc lib.a omp.o acc.o host.o");
    assert_eq!(
        rows(&sandbox.fatsaw("list lib.a").json()["unsupported"], &["member", "cause"]),
        ["omp.o gcc-offload", "acc.o gcc-offload"]
    );

    for (verb, status) in [
        ("list", 0),
        ("extract -o parts", 2),
        ("ir", 2),
        ("groups", 0),
        ("relink -o out.a", 0),
        ("strip -o out.a", 0),
        ("compress -o out.a", 0),
        ("prune --keep sm_80 -o out.a", 2),
        ("prune --keep sm_80 --allow-missing -o out.a", 0),
    ] {
        let said = sandbox.fatsaw(verb).arg("lib.a").exits(status).stderr;
        assert_mentions(&said, &["lib.a(omp.o), like 1 other member: unsupported", "GCC"]);
        assert!(!said.contains("found no device code"), "{said}");
    }
    for gate in ["--no-rdc", "--forbid-target sm_80"] {
        let verdict = sandbox.fatsaw("verify omp.o").args(gate).exits(1).text();
        assert_mentions(&verdict, &["could not be checked", "GCC"]);
        sandbox.fatsaw("verify host.o").args(gate).succeeds();
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_program_of_gcc_is_unsupported_only_if_it_registers_an_image() {
    let sandbox = Sandbox::new();
    sandbox.compile_host("gcc -fopenmp", "omp.c", OPENMP_TARGET);
    // This stands in for the constructor that GCC's offload compiler adds to the link.
    let registration = "void GOMP_offload_register_ver(); const void *__OFFLOAD_TABLE__;
                        void init(void) { GOMP_offload_register_ver(&__OFFLOAD_TABLE__); }";
    sandbox.compile_host("gcc", "image.c", registration);
    for (inputs, causes) in [("omp.o", &[][..]), ("omp.o image.o", &["gcc-offload"])] {
        sandbox.run(&format!("gcc -fopenmp -foffload=disable -s {inputs} -o program"));
        assert_eq!(rows(&sandbox.fatsaw("list program").json()["unsupported"], &["cause"]), causes);
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_program_without_a_section_table_is_not_said_to_lack_device_code() {
    let sandbox = Sandbox::new();
    sandbox.link_program("", "");
    sandbox.llvm(22, "llvm-objcopy").args("--strip-sections program").succeeds();
    let listing = sandbox.fatsaw("list program").json();
    assert_eq!(rows(&listing["unsupported"], &["cause"]), ["no-section-table"]);
}
