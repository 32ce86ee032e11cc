//! Shared libraries and executables shrink, with no code or data moved.

use goblin::elf::program_header::PT_LOAD;
use goblin::elf::section_header::{SHT_DYNAMIC, SHT_NOBITS, SHT_PROGBITS, SHT_RELA};

use super::*;

/// Two of three images go, from each of three bundles.
const FREED: u64 = 6 * 40_000;

/// The name and address of each section that the program may refer to. The second half of one that
/// was cut in two is left out.
fn addresses(sandbox: &Sandbox, file: &str) -> Vec<(String, u64)> {
    let bytes = sandbox.read(file);
    let elf = elf::parse(&bytes);
    let loaded = elf.section_headers.iter().filter(|header| {
        header.is_alloc()
            && [SHT_PROGBITS, SHT_NOBITS, SHT_DYNAMIC, SHT_RELA].contains(&header.sh_type)
            && ![".interp", ".fatsaw.filler"].contains(&&elf.shdr_strtab[header.sh_name])
    });
    let mut addresses =
        sorted(loaded.map(|header| (elf.shdr_strtab[header.sh_name].to_owned(), header.sh_addr)));
    addresses.dedup_by(|later, first| later.0 == first.0);
    addresses
}

/// Edits `file`, which must lose `freed` bytes, and then passes it through the tools of a packager.
#[track_caller]
pub fn assert_shrinks(sandbox: &Sandbox, file: &str, edit: &str, freed: u64, kept: &[&str]) {
    let before = sandbox.record();
    let old_size = size(sandbox, file);
    let old_addresses = addresses(sandbox, file);
    sandbox.fatsaw(&format!("{edit} {file} --in-place")).succeeds();
    assert!(size(sandbox, file) + freed <= old_size, "from {old_size} to {}", size(sandbox, file));
    assert_eq!(addresses(sandbox, file), old_addresses);
    assert_runs_with_only(sandbox, &before, kept);
    let edited = sandbox.read(file);
    let patchelf = "patchelf --add-needed libm.so.6";
    for tool in ["readelf -aW", "llvm-readelf-22 -aW", "strip", "llvm-strip-22", patchelf] {
        let (program, flags) = tool.split_once(' ').unwrap_or((tool, ""));
        assert_eq!(sandbox.command(program).args(flags).arg(file).succeeds().stderr, "", "{tool}");
        // patchelf pads a program up to its last address, whether or not it has holes.
        let may_grow = tool == patchelf;
        assert!(may_grow || size(sandbox, file) + freed <= old_size, "{tool} made it large again");
        assert_runs_with_only(sandbox, &before, kept);
        sandbox.write(file, &edited);
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn shared_libraries_of_every_linker_shrink() {
    let sandbox = HIP.sandbox();
    let packed =
        ["-fuse-ld=bfd -Wl,-z,pack-relative-relocs", &format!("{LLD} -Wl,-z,pack-relative-relocs")];
    for flags in
        HOST_LINKERS.into_iter().chain(packed).chain(["-Wl,-z,noseparate-code,--emit-relocs"])
    {
        sandbox.run(&format!("c++ -shared {flags} {OBJECTS} -o libfat.so"));
        assert_eq!(sandbox.run("readelf -d libfat.so").contains("(RELR)"), flags.contains("pack"));
        sandbox.link_program(NAMES, "libfat.so");
        assert_shrinks(&sandbox, "libfat.so", "prune --keep gfx908", FREED, &["gfx908"]);
        // The library can still be linked against.
        assert_eq!(
            sandbox
                .link_and_record(NAMES, &format!("{flags} -Wl,--no-as-needed libfat.so"))
                .names("launch")
                .len(),
            3
        );
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn executables_of_every_linker_shrink() {
    let sandbox = HIP.sandbox();
    for linker in HOST_LINKERS {
        for kind in ["-pie", "-no-pie"] {
            sandbox.link_program(NAMES, &format!("{linker} {kind} {OBJECTS}"));
            assert_shrinks(&sandbox, "program", "prune --keep gfx90a", FREED, &["gfx90a"]);
        }
    }
    sandbox.link_program(NAMES, &format!("-Wl,-z,pack-relative-relocs {OBJECTS}"));
    assert_shrinks(&sandbox, "program", "prune --keep gfx90a", FREED, &["gfx90a"]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_library_shrinks_again_and_again() {
    let sandbox = HIP.sandbox();
    sandbox.run(&format!("c++ -shared {OBJECTS} -o libfat.so"));
    sandbox.link_program(NAMES, "libfat.so");
    assert_shrinks(
        &sandbox,
        "libfat.so",
        "prune --keep gfx908,gfx90a",
        FREED / 2,
        &["gfx908", "gfx90a"],
    );
    assert_shrinks(&sandbox, "libfat.so", "prune --keep gfx908", FREED / 2, &["gfx908"]);
    assert_shrinks(&sandbox, "libfat.so", "compress", 30_000, &["gfx908"]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn cuda_libraries_shrink_and_cuobjdump_reads_them() {
    let sandbox = CUDA.sandbox();
    let architectures = "-gencode arch=compute_80,code=sm_80 -gencode arch=compute_90,code=sm_90";
    sandbox
        .cuda("nvcc")
        .args(&format!("-dlink -Xcompiler -fPIC {architectures} gamma.o -o linked.o"))
        .succeeds();
    sandbox.run(&format!("c++ -shared {OBJECTS} linked.o -o libfat.so"));
    sandbox.link_program(NAMES, "libfat.so");
    let all = nvidia_contents(&sandbox, "libfat.so");
    assert_shrinks(&sandbox, "libfat.so", "prune --keep sm_80", 90_000, &["sm_80"]);
    assert_eq!(
        sorted(nvidia_images(&sandbox, "libfat.so")),
        ["lto_80", "sm_80", "sm_80", "sm_80", "sm_80"]
    );
    assert!(nvidia_contents(&sandbox, "libfat.so").iter().all(|image| all.contains(image)));
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn libraries_of_early_links_shrink() {
    for (clang, file) in [(15, "libgamma.a"), (22, "libgamma.a"), (22, "new/libgamma.a")] {
        let sandbox = Sandbox::with_corpus(clang, file);
        sandbox.fatsaw("relink libgamma.a -o gamma.o").succeeds();
        sandbox.run("c++ -shared gamma.o -o libfat.so");
        sandbox.link_program("gamma", "libfat.so");
        assert_shrinks(&sandbox, "libfat.so", "prune --keep gfx908", 4000, &["gfx908"]);
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn relinked_cuda_also_loses_the_relocatable_code_for_other_gpus() {
    let sandbox = CUDA.sandbox();
    sandbox.fatsaw("relink gamma.o -o linked.o").env("CUDA_HOME", installed("cuda")).succeeds();
    sandbox.run("c++ -shared linked.o -o libfat.so");
    sandbox.link_program("gamma", "libfat.so");
    assert_shrinks(&sandbox, "libfat.so", "prune --keep sm_90", 16_000, &["sm_90"]);
    sandbox.fatsaw("prune linked.o --keep sm_90 --in-place").succeeds();
    assert_eq!(sandbox.link_and_record("gamma", "linked.o").targets(0), ["sm_90"]);
    for file in ["libfat.so", "linked.o"] {
        assert_eq!(
            rows(&sandbox.fatsaw(&format!("list --scan {file}")).json()["images"], &["target"]),
            ["sm_90"; 3]
        );
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_fat_binary_that_something_else_uses_keeps_its_place_and_bytes() {
    let sandbox = HIP.sandbox();
    let size_of_bundle = bundle_of(&sandbox, "beta.o").len();
    sandbox.run("objcopy --add-symbol blob=.hip_fatbin:0,global beta.o");
    let hidden = "__attribute__((visibility(\"hidden\")))";
    let pointer = "const char *volatile pointer = blob + 5000;";
    for (visibility, definition, address, flags, user) in [
        (hidden, pointer, "pointer - 5000", "-shared", "the pointer at .data"),
        (
            hidden,
            pointer,
            "pointer - 5000",
            "-shared -Wl,-z,pack-relative-relocs",
            "the pointer at .data",
        ),
        (hidden, pointer, "pointer - 5000", "-no-pie", "the pointer at .data"),
        (hidden, "", "blob", "-shared", "the code at .text"),
        (hidden, "", "blob", "-no-pie -fno-pic", "the code at .text"),
        (hidden, "", "blob", "-shared -mcmodel=large", "the code at .text"),
        ("", "", "blob", "-shared", "the pointer at .got"),
        ("", "", "dlsym(0, \"blob\")", "-shared", "the exported symbol blob"),
    ] {
        let source = format!(
            "#include <dlfcn.h>\n#include <stdlib.h>\n#include <string.h>
             extern {visibility} const char blob[]; extern const char copy[]; {definition}
             asm(\".pushsection .rodata; copy: .incbin \\\"bundle\\\"; .popsection\");
             void user_run(void) {{ if (memcmp({address}, copy, {size_of_bundle})) abort(); }}"
        );
        sandbox.write("user.c", source);
        let file = if flags.contains("-shared") { "libfat.so" } else { "program" };
        let launchers = format!("{NAMES} user");
        let inputs = format!("-fPIC {flags} {OBJECTS} user.c");
        if file == "program" {
            sandbox.link_program_with(sandbox.command("cc"), &launchers, &inputs);
        } else {
            sandbox.run(&format!("cc {inputs} -o {file}"));
            sandbox.link_program(&launchers, file);
        }
        let old_size = size(&sandbox, file);
        let report =
            sandbox.fatsaw(&format!("prune {file} --keep gfx908 --in-place")).succeeds().stderr;
        assert_mentions(&report, &["warning", "fat binary 1 stays as it is", user]);
        assert!(size(&sandbox, file) < old_size - 100_000);
        for _ in ["as it is", "stripped"] {
            let recording = sandbox.record();
            assert_eq!([0, 1, 2].map(|image| recording.targets(image).len()), [1, 3, 1]);
            assert_eq!(
                elements(&sandbox.fatsaw(&format!("list {file}")).json()["images"]).len(),
                5
            );
            assert_eq!(sandbox.command("strip").arg(file).succeeds().stderr, "");
        }
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn exceptions_still_unwind_through_a_library_that_was_cut() {
    let sandbox = HIP.sandbox();
    sandbox.write("throw.cpp", "extern \"C\" void throw_run() { try { throw 1; } catch (int) {} }");
    sandbox.run("c++ -c -fPIC throw.cpp");
    for linker in HOST_LINKERS {
        sandbox.run(&format!("c++ -shared {linker} {OBJECTS} throw.o -o libfat.so"));
        let before = sandbox.link_and_record("throw alpha", "libfat.so");
        sandbox.fatsaw("prune libfat.so --keep gfx908 --in-place").succeeds();
        assert_runs_with_only(&sandbox, &before, &["gfx908"]);
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_linked_openmp_image_stays_since_the_host_knows_its_size() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "main.c",
        "int main(void) { int x = 1;\n#pragma omp target map(x)\nx = 0;\nreturn x; }",
    );
    sandbox
        .llvm(22, "clang")
        .args("-fopenmp -fopenmp-targets=x86_64-pc-linux-gnu main.c -o program")
        .succeeds();
    let report =
        sandbox.fatsaw("prune program --keep gfx90a --allow-empty -o out").succeeds().stderr;
    assert_mentions(&report, &["stays as it is", "left whole"]);
    assert!(sandbox.read("out") == sandbox.read("program"));
}

/// The files cannot run here, so their relocations speak for them.
#[test]
#[ignore = "needs scripts/install-tools"]
fn libraries_for_other_machines_shrink() {
    let sandbox = Sandbox::new();
    for (machine, keeps_addresses) in [("aarch64", false), ("powerpc64le", true)] {
        for name in ["alpha", "beta"] {
            let flags =
                format!("--target={machine}-linux-gnu --offload-arch=gfx908 --offload-arch=gfx90a");
            let source = source(name, 1).replace("table[]", "table[40000]");
            sandbox.compile_hip(19, &flags, &format!("{name}.o"), &source);
        }
        sandbox
            .llvm(22, "ld.lld")
            .args("-shared --build-id alpha.o beta.o -o libfat.so")
            .succeeds();
        let report = sandbox.fatsaw("prune libfat.so --keep gfx90a -o out.so").succeeds().stderr;
        assert_eq!(report.contains("each keeps its address"), keeps_addresses);
        assert!(size(&sandbox, "out.so") + 250_000 < size(&sandbox, "libfat.so"));
        let bytes = sandbox.read("out.so");
        let elf = elf::parse(&bytes);
        let pointed_to = |relocation: goblin::elf::Reloc| {
            let address = relocation.r_addend? as usize;
            let mut loads = elf.program_headers.iter().filter(|header| header.p_type == PT_LOAD);
            let load = loads.find(|header| header.vm_range().contains(&address))?;
            bytes.get(address - load.p_vaddr as usize + load.p_offset as usize..)
        };
        let bundles = elf
            .dynrelas
            .iter()
            .filter_map(pointed_to)
            .filter(|at| at.starts_with(bytes::BUNDLE_MAGIC));
        let expected = ["alpha.o", "beta.o"].map(|object| amd_images(&sandbox, object).remove(1).1);
        let found = bundles.map(|bundle| {
            sandbox.write("bundle", bundle);
            sandbox.unbundle("bundle", "gfx90a")
        });
        assert!(found.eq(expected), "{machine}");
    }
}
