//! Images without a container: in a library's data, in SYCL's tables, and as LTO-IR files.

use super::*;

#[test]
#[ignore = "needs scripts/install-tools"]
fn scanning_finds_bare_images_byte_for_byte() {
    let sandbox = Sandbox::new();
    code_object(&sandbox, "gfx942", "a.hsaco");
    nvcc(&sandbox, "-arch=sm_90 -cubin -o b.cubin");
    let mut assembly = String::from(".section .rodata\n.ascii \"\\177ELF and no more\"\n");
    for file in ["a.hsaco", "/bin/true", "b.cubin"] {
        assembly += &format!(".balign 16\n.incbin \"{file}\"\n");
    }
    sandbox.write("e.s", assembly);
    sandbox.run("cc -shared -z noexecstack e.s -o libe.so");

    assert_mentions(&sandbox.fatsaw("list libe.so").succeeds().stderr, &["--scan"]);
    sandbox.fatsaw("extract --scan libe.so -o out").succeeds();
    assert!(sandbox.read("out/libe.so.gfx942.hsaco") == sandbox.read("a.hsaco"));
    assert!(sandbox.read("out/libe.so.sm_90.cubin") == sandbox.read("b.cubin"));
    assert_mentions(
        &sandbox.fatsaw("verify libe.so --forbid-target gfx942").exits(1).text(),
        &["forbidden"],
    );

    // A list that was saved without them still describes the library.
    sandbox.compile_hip(22, ONE_TARGET, "k.o", KERNEL);
    sandbox.run("cc -shared -z noexecstack e.s k.o -o both.so");
    sandbox.write("saved.json", sandbox.fatsaw("list --json both.so").succeeds().stdout);
    sandbox.fatsaw("verify both.so --expect saved.json --require-target gfx90a:xnack+").succeeds();
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn lto_ir_is_listed_with_its_target() {
    let sandbox = Sandbox::new();
    nvcc(&sandbox, "-arch=sm_80 -dlto --ltoir -o a.ltoir");
    sandbox.write("pkg/a.ltoir", sandbox.read("a.ltoir"));
    for input in ["a.ltoir", "pkg"] {
        let images = &sandbox.fatsaw(&format!("list {input}")).json()["images"];
        assert_eq!(rows(images, &["format", "target", "linked"]), ["lto-ir sm_80 false"]);
    }
}

/// No SYCL compiler is at hand, so the assembler lays the images out as Intel's libraries have them.
#[test]
fn each_image_of_a_sycl_table_is_read() {
    let mut random = fastrand::Rng::with_seed(23);
    for link in ["-c", "-shared", "-shared -Wl,-z,pack-relative-relocs"] {
        let sandbox = Sandbox::new();
        let mut section = String::new();
        let mut table = String::new();
        let mut images = Vec::new();
        for index in 0..random.usize(2..20) {
            let mut image = b"\x03\x02\x23\x07".to_vec();
            image.extend((0..random.usize(..900)).map(|_| random.u8(..4)));
            let stored = if random.bool() {
                zstd::bulk::compress(&image, 3).unwrap()
            } else {
                image.clone()
            };
            sandbox.write(&format!("{index}.bin"), &stored);
            section += &format!(".balign 16\ni{index}: .incbin \"{index}.bin\"\n");
            // Intel's tools give the inflated size.
            table += &format!(".quad i{index}, {}\n", image.len());
            images.push(image);
        }
        let name = "__CLANG_OFFLOAD_BUNDLE__sycl-spir64";
        let source = |table: &str| {
            format!(".section {name},\"a\"\n{section}.section .tgtimg,\"aw\"\n.balign 8\n{table}")
        };
        sandbox.write("s.s", source(&table));
        sandbox.run(&format!("cc {link} -Wa,--noexecstack s.s -o s"));

        let listed =
            rows(&sandbox.fatsaw("list s").json()["images"], &["kind", "format", "linked"]);
        assert_eq!(listed, vec!["sycl spirv true"; images.len()], "{link}");
        sandbox.fatsaw("extract s -o out").succeeds();
        let files = sandbox.files("out").into_iter().filter(|file| file.ends_with(".spv"));
        assert_eq!(sorted(files.map(|file| sandbox.read(&file))), sorted(images));
        sandbox.fatsaw("verify s --no-rdc").succeeds();
        sandbox.fatsaw("prune s --keep gfx90a --allow-empty -o pruned").succeeds();
        assert!(sandbox.read("pruned") == sandbox.read("s"));

        for (damage, cause) in
            [(table.repeat(30), "overlap"), (".quad i0 + 1, 99999\n".into(), ".tgtimg")]
        {
            sandbox.write("s.s", source(&damage));
            sandbox.run(&format!("cc {link} -Wa,--noexecstack s.s -o damaged"));
            sandbox.fatsaw("list damaged").refuses(&[cause]);
        }
    }
}
