//! Links that fat binaries push past 2 GiB: `explain`, `place` and `prune`.
//!
//! `scripts/overflow-check` does the same with 2.2 GB of device code.

use serde_json::Value;

use super::*;

const INPUTS: &str = "edge.o alpha.o beta.o gamma.o";

/// Adds `edge.o`, whose `.bss` leaves room for only some of the fat binaries between two data that
/// refer to each other with 32 bits. So the link overflows, and its files are small.
fn at_the_edge() -> Sandbox {
    let sandbox = HIP.sandbox();
    sandbox.write(
        "edge.s",
        ".section .note.GNU-stack,\"\",@progbits
         .section .edge,\"a\"; .long last - .
         .bss; .skip 0x80000000 - 300000; last: .skip 4\n",
    );
    sandbox.run("as edge.s -o edge.o");
    sandbox.write("main.c", "int main(void) {}");
    sandbox
}

fn overflow(sandbox: &Sandbox, arguments: &str, status: i32) -> Value {
    let report = sandbox.fatsaw(&format!("explain --json {arguments}")).exits(status).stdout;
    let report: Value = serde_json::from_slice(&report).unwrap();
    assert_eq!(rows(&report["findings"], &["code"]), ["relocation-overflow"]);
    report["findings"][0].clone()
}

/// Links, which must fail, and leaves the errors in `log`.
fn fail_to_link(sandbox: &Sandbox, linker: &str) {
    let link = sandbox.command("cc").args(&format!("{linker} main.c {INPUTS}")).arg(recorder());
    sandbox.write("log", link.exits(1).stderr);
}

fn run_fix(sandbox: &Sandbox, finding: &Value) -> String {
    sandbox
        .fatsaw(finding["fix"].as_str().unwrap().strip_prefix("fatsaw ").unwrap())
        .succeeds()
        .text()
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn explain_recognises_each_linkers_errors_and_pruning_ends_them() {
    for linker in [HOST_LINKERS[0], LLD, HOST_LINKERS[3]] {
        let sandbox = at_the_edge();
        fail_to_link(&sandbox, linker);
        assert_eq!(overflow(&sandbox, "--log log", 1)["severity"], "error");
        assert_eq!(overflow(&sandbox, INPUTS, 0)["severity"], "warning");
        let finding = overflow(&sandbox, &format!("--log log --target gfx908 {INPUTS}"), 1);
        assert_mentions(
            &finding.to_string(),
            &["in alpha.o", "pruning to gfx908 would save", "which is enough"],
        );
        run_fix(&sandbox, &finding);
        assert_eq!(
            sandbox.link_and_record(NAMES, &format!("{linker} {INPUTS}")).targets(2),
            ["gfx908"]
        );
        assert!(
            elements(&sandbox.fatsaw(&format!("explain {INPUTS}")).json()["findings"]).is_empty()
        );
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn the_place_command_that_explain_gives_ends_the_overflow() {
    for linker in [HOST_LINKERS[0], LLD] {
        let sandbox = at_the_edge();
        fail_to_link(&sandbox, linker);
        let flag = run_fix(&sandbox, &overflow(&sandbox, &format!("--log log {INPUTS}"), 1));
        assert_eq!(flag, if linker == LLD { "" } else { "-Wl,-T,fatsaw-place.ld\n" });
        let recording = sandbox.link_and_record(NAMES, &format!("{linker} {flag} {INPUTS}"));
        assert_eq!(recording.targets(2), AMD_TARGETS);
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn the_script_serves_both_linkers_and_leaves_the_inputs_alone() {
    let sandbox = at_the_edge();
    let before = sandbox.read("alpha.o");
    let flag =
        sandbox.fatsaw(&format!("place {OBJECTS} --linker bfd --script far.ld")).succeeds().text();
    assert!(sandbox.read("alpha.o") == before);
    for linker in [HOST_LINKERS[0], LLD] {
        for kind in ["-pie", "-no-pie"] {
            let recording =
                sandbox.link_and_record(NAMES, &format!("{linker} {kind} {flag} {INPUTS}"));
            assert_eq!(recording.names("launch").len(), 3);
            // What was placed can be pruned too.
            sandbox.fatsaw("prune program --keep gfx908 --in-place").succeeds();
            assert!(size(&sandbox, "program") < 200_000);
            assert_runs_with_only(&sandbox, &recording, &["gfx908"]);
        }
    }
    sandbox.fatsaw("place program --linker lld -o out").refuses(&["linked already"]);
    sandbox.fatsaw("place edge.o --linker lld -o out").refuses(&["no input has"]);
    sandbox.fatsaw("place alpha.o --linker bfd").refuses(&["--script"]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_fat_binary_that_code_uses_stays_in_range() {
    for (linker, name) in [(HOST_LINKERS[0], "bfd"), (LLD, "lld")] {
        let sandbox = at_the_edge();
        sandbox.run("objcopy --add-symbol blob=.hip_fatbin:0,global gamma.o");
        sandbox.write(
            "user.c",
            "extern const char blob[]; void user_run(void) { if (*blob != '_') __builtin_trap(); }",
        );
        sandbox.run("cc -c user.c");
        let inputs = format!("{INPUTS} user.o");
        sandbox
            .fatsaw(&format!("place {inputs} --linker bfd --script far.ld"))
            .refuses(&["gamma.o", "--in-place"]);
        let flag =
            sandbox.fatsaw(&format!("place {inputs} --linker {name} --in-place")).succeeds().text();
        let recording =
            sandbox.link_and_record(&format!("{NAMES} user"), &format!("{linker} {flag} {inputs}"));
        assert_eq!(recording.names("launch").len(), 3);
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn placed_cuda_still_links_and_cuobjdump_still_sees_it() {
    for (linker, name) in [(HOST_LINKERS[0], "bfd"), (LLD, "lld")] {
        let sandbox = CUDA.sandbox();
        let flag = sandbox
            .fatsaw(&format!("place {OBJECTS} --linker {name} --in-place"))
            .succeeds()
            .text();
        sandbox.cuda("nvcc").args("-dlink -arch=sm_80 gamma.o -o linked.o").succeeds();
        let recording =
            sandbox.link_and_record(NAMES, &format!("{linker} {flag} {OBJECTS} linked.o"));
        assert_eq!(recording.names("launch").len(), 3);
        assert_eq!(nvidia_images(&sandbox, "program").len(), 13);
    }
}

/// Makes `huge.o` of alpha.o, with a bundle of two 1.2 GB images that is a hole in the file.
fn write_sparse_object(sandbox: &Sandbox) {
    const IMAGE_SIZE: usize = 1_200_000_000;
    let images = amd_images(sandbox, "alpha.o");
    let ids = [1, 2].map(|at| format!("hipv4-amdgcn-amd-amdhsa--{}", images[at].0));
    let mut table = bytes::bundle(&ids.each_ref().map(|id| (&**id, &b""[..])));
    let mut object = sandbox.read("alpha.o");
    let start = object.len().next_multiple_of(4096);
    let put = |bytes: &mut [u8], at: usize, offset: usize, size: usize| {
        bytes[at..][..16].copy_from_slice([offset, size].map(usize::to_le_bytes).as_flattened());
    };
    put(&mut table, 32, 4096, IMAGE_SIZE);
    put(&mut table, 56 + ids[0].len(), 4096 + IMAGE_SIZE, IMAGE_SIZE);
    let elf = elf::parse(&object);
    let index = elf
        .section_headers
        .iter()
        .position(|header| &elf.shdr_strtab[header.sh_name] == ".hip_fatbin");
    let header = elf.header.e_shoff as usize + 64 * index.unwrap();
    put(&mut object, header + 24, start, 4096 + 2 * IMAGE_SIZE);
    let file = std::fs::File::create(sandbox.path("huge.o")).unwrap();
    file.set_len((start + 4096 + 2 * IMAGE_SIZE) as u64).unwrap();
    let parts = [
        (0, &object),
        (start, &table),
        (start + 4096, &images[1].1),
        (start + 4096 + IMAGE_SIZE, &images[2].1),
    ];
    for (offset, bytes) in parts {
        std::os::unix::fs::FileExt::write_all_at(&file, bytes, offset as u64).unwrap();
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn explain_predicts_an_overflow_from_sizes_alone() {
    let sandbox = HIP.sandbox();
    write_sparse_object(&sandbox);
    let finding = overflow(&sandbox, "huge.o", 1);
    assert_eq!(finding["fix"], "fatsaw place huge.o --linker bfd --in-place");
    assert_mentions(
        &finding.to_string(),
        &["2.24 GiB in huge.o", "pruning to gfx90a would save 1.12 GiB, which is enough"],
    );
    let finding = overflow(&sandbox, "huge.o -fuse-ld=mold --target gfx908", 1);
    assert_eq!(finding["fix"], "fatsaw prune huge.o --keep gfx908 --in-place");
    let finding = overflow(&sandbox, "huge.o -fuse-ld=mold --target gfx908,gfx90a", 1);
    assert_mentions(&finding.to_string(), &["not enough"]);
    assert!(finding["fix"].is_null());
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn each_comdat_group_counts_once_whatever_its_sections_are_called() {
    let sandbox = at_the_edge();
    for (file, signature) in [("first", "one"), ("copy", "one"), ("second", "two")] {
        let source =
            format!(".section .rodata,\"aG\",@progbits,{signature},comdat; .skip 100000\n");
        sandbox.write("group.s", source);
        sandbox.run(&format!("as group.s -o {file}.o"));
    }
    let report = sandbox.fatsaw("explain edge.o alpha.o first.o copy.o").json();
    assert!(elements(&report["findings"]).is_empty(), "{report}");
    overflow(&sandbox, "edge.o alpha.o first.o second.o", 0);
}
