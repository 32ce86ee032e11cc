//! Containers inside containers.

use fatsaw::{Input, Inventory};

use crate::support::bytes::{Method, bundle, compressed_bundle, offload_binary};
use crate::support::*;

const KERNEL: &str = "extern \"C\" __global__ void k(int *p) { *p = 1; }";
const AMD: &str = "amdgcn-amd-amdhsa";
const OFFLOADING: &str = ".llvm.offloading,\"e\",@0x6fff4c0b";

fn bundle_id(target: &str) -> String {
    format!("hipv4-{AMD}--{target}")
}

/// Packs `images`, each as `llvm-offload-binary` describes one, into `packed`.
fn pack(sandbox: &Sandbox, images: &[&str]) {
    let mut packager = sandbox.llvm(22, "llvm-offload-binary").args("-o packed");
    for image in images {
        packager = packager.arg(format!("--image={image}"));
    }
    packager.succeeds();
}

fn targets(sandbox: &Sandbox, file: &str) -> Vec<String> {
    rows(&sandbox.fatsaw(&format!("list {file}")).json()["images"], &["target"])
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_fatbin_in_an_offload_binary_is_seen_by_every_reading_verb() {
    let sandbox = Sandbox::new();
    sandbox.write("k.cu", KERNEL);
    sandbox.cuda("nvcc").args("-fatbin -arch=sm_80 k.cu -o k.fatbin").succeeds();
    sandbox.cuda("cuobjdump").args("-xelf all k.fatbin").succeeds();
    let cubin = sandbox.files("").into_iter().find(|name| name.ends_with(".cubin")).unwrap();
    pack(&sandbox, &["file=k.fatbin,triple=nvptx64-nvidia-cuda,arch=sm_80,kind=cuda"]);

    let fields = ["target", "format", "size", "stored_size", "compression"];
    let alone = sandbox.fatsaw("list k.fatbin").json();
    let nested = sandbox.fatsaw("list packed").json();
    assert_eq!(rows(&nested["images"], &fields), rows(&alone["images"], &fields));
    assert_eq!(
        rows(&nested["images"], &["container", "inner_containers"]),
        ["offload-binary [\"nv-fatbin\"]"; 2]
    );
    assert_eq!(rows(&sandbox.fatsaw("list --kernels packed").json()["kernels"], &["name"]), ["k"]);

    sandbox.fatsaw("extract packed -o out").succeeds();
    assert_eq!(sandbox.read("out/packed.sm_80.cubin"), sandbox.read(&cubin));
    assert!(bytes::contains(&sandbox.read("out/packed.sm_80.ptx"), b".entry k("));
    let listing = sandbox.fatsaw("list --uri packed").json();
    let mut images = elements(&listing["images"]).iter();
    let uri = images.find(|image| image["format"] == "cubin").unwrap()["uri"].as_str().unwrap();
    assert_eq!(sandbox.fatsaw("extract -o -").arg(uri).succeeds().stdout, sandbox.read(&cubin));

    sandbox.fatsaw("verify packed --require-target sm_86 --forbid-target sm_90").succeeds();
    sandbox.fatsaw("verify packed --require-target sm_75").exits(1);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn edits_keep_or_drop_an_inner_container_whole_and_checks_read_its_images() {
    let sandbox = Sandbox::new();
    let flags = "--cuda-device-only --offload-arch=gfx908 --offload-arch=gfx90a";
    sandbox.compile_hip(22, &format!("{flags} --offload-compress"), "inner", KERNEL);
    sandbox.compile_hip(22, "--cuda-device-only --offload-arch=gfx942", "other", KERNEL);
    sandbox.write("gfx942.hsaco", sandbox.unbundle("other", "gfx942"));
    let host = "host-x86_64-unknown-linux-gnu-";
    sandbox
        .llvm(22, "clang-offload-bundler")
        .args(&format!("-type=o -targets={host},{},{}", bundle_id("gfx908"), bundle_id("gfx942")))
        .args("-input=/dev/null -input=inner -input=gfx942.hsaco -output=outer -compress")
        .succeeds();
    assert_eq!(targets(&sandbox, "outer"), ["gfx908", "gfx90a", "gfx942"]);
    let extracted = sandbox.fatsaw("extract outer --target gfx90a -o -").succeeds().stdout;
    assert_eq!(extracted, sandbox.unbundle("inner", "gfx90a"));
    sandbox.fatsaw("verify outer --forbid-target gfx90a").exits(1);

    let run = sandbox.fatsaw("prune outer --keep gfx90a -o one").succeeds();
    assert_mentions(&run.stderr, &["inside another is left whole", "gfx908"]);
    assert_eq!(targets(&sandbox, "one"), ["gfx908", "gfx90a"]);
    assert_eq!(sandbox.unbundle("one", "gfx908"), sandbox.read("inner"));
    sandbox.fatsaw("prune outer --keep gfx942 -o two").succeeds();
    assert_eq!(targets(&sandbox, "two"), ["gfx942"]);
    assert_eq!(sandbox.unbundle("two", "gfx942"), sandbox.read("gfx942.hsaco"));

    let run = sandbox.fatsaw("compress outer --method none -o plain").succeeds();
    assert_mentions(&run.stderr, &["inside another is left whole"]);
    assert_eq!(sandbox.unbundle("plain", "gfx908"), sandbox.read("inner"));
    sandbox.write("gfx90a.hsaco", &extracted);
    sandbox.fatsaw("replace outer --with gfx90a.hsaco -o new").refuses(&["inside another"]);
    sandbox.fatsaw("replace outer --with gfx942.hsaco -o new").succeeds();
    assert_eq!(targets(&sandbox, "new"), ["gfx908", "gfx90a", "gfx942"]);

    let misfiled = bundle(&[(&bundle_id("gfx908"), &extracted)]);
    sandbox.write("misfiled", bundle(&[(&bundle_id("gfx908"), &misfiled)]));
    let run = sandbox.fatsaw("verify misfiled").exits(1);
    assert_mentions(&run.text(), &["wrong-image", "is code for gfx90a"]);
    sandbox.write("cut", bundle(&[(&bundle_id("gfx908"), &misfiled[..200])]));
    assert_mentions(&sandbox.fatsaw("verify cut").exits(1).text(), &["damaged-container"]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn relink_links_the_modules_of_an_inner_bundle() {
    let sandbox = Sandbox::new();
    let flags = format!("-fgpu-rdc --offload-new-driver {ONE_TARGET}");
    let source = format!("{KERNEL} void launch() {{ k<<<1, 1>>>(nullptr); }}");
    sandbox.compile_hip(22, &flags, "k.o", &source);
    let module = sandbox.fatsaw("extract k.o -o -").succeeds().stdout;
    sandbox.write("inner.hipfb", bundle(&[(&bundle_id(TARGETS[1]), &module)]));
    pack(&sandbox, &[&format!("file=inner.hipfb,triple={AMD},arch={},kind=hip", TARGETS[1])]);
    sandbox.run("objcopy --update-section .llvm.offloading=packed k.o nested.o");

    sandbox.fatsaw("relink k.o -o plain.hipfb").succeeds();
    sandbox.fatsaw("relink nested.o -o nested.hipfb").succeeds();
    let [plain, nested] =
        ["plain.hipfb", "nested.hipfb"].map(|it| sandbox.unbundle(it, TARGETS[1]));
    assert_eq!(elf::functions(&nested)["k"], elf::functions(&plain)["k"]);
}

#[test]
fn what_is_past_the_limits_is_named_kept_and_fails_gates() {
    let sandbox = Sandbox::with_corpus(19, "alpha_kernel.o");
    let id = bundle_id("gfx908");
    let mut deep = sandbox.fatsaw("extract alpha_kernel.o --target gfx908 -o -").succeeds().stdout;
    for _ in 0..4 {
        deep = bundle(&[(&id, &deep)]);
    }
    sandbox.write("four", &deep);
    assert_eq!(targets(&sandbox, "four"), ["gfx908"]);
    sandbox.fatsaw("verify four --forbid-target gfx942").succeeds();

    let five = offload_binary(2, 4, AMD, "gfx908", &deep);
    sandbox.object_with_section("deep.o", OFFLOADING, &five);
    let mut bomb = vec![1; 4 << 20];
    for _ in 0..2 {
        bomb = compressed_bundle(2, Method::Zstd, &bundle(&[(&id, &bomb)]));
    }
    sandbox.write("bomb", bomb);
    let wide = bundle(&[(&*id, &b"x"[..]); 1000]);
    sandbox.write("wide", bundle(&[(&*id, &*wide); 5]));

    for file in ["deep.o", "bomb", "wide"] {
        let listing = sandbox.fatsaw(&format!("list {file}")).json();
        assert_eq!(rows(&listing["unsupported"], &["cause"]), ["nesting-limit"]);
        let run = sandbox.fatsaw(&format!("verify {file} --forbid-target gfx942")).exits(1);
        assert_mentions(&run.text(), &["could not be checked", "4 deep"]);
    }
    assert_mentions(&sandbox.fatsaw("extract deep.o -o out").succeeds().stderr, &["4 deep"]);
    sandbox.fatsaw("relink deep.o -o linked.a").refuses(&["4 deep"]);
    let run = sandbox.fatsaw("prune deep.o --keep gfx942 --allow-empty -o pruned.o").succeeds();
    assert_mentions(&run.stderr, &["left whole"]);
    assert_eq!(elf::section(&sandbox.read("pruned.o"), ".llvm.offloading"), five);
}

/// Returns a container of at most `depth` levels, and adds its images to `images` in order.
fn random_container(
    random: &mut fastrand::Rng,
    depth: usize,
    images: &mut Vec<Vec<u8>>,
) -> Vec<u8> {
    let form = random.usize(..3);
    let mut entries = Vec::new();
    for _ in 0..if form == 0 { 1 } else { random.usize(1..4) } {
        if depth > 1 && random.bool() {
            let joined =
                (0..random.usize(1..3)).map(|_| random_container(random, depth - 1, images));
            entries.push(Vec::from_iter(joined.flatten()));
        } else {
            images.push(Vec::from_iter((0..random.usize(1..300)).map(|_| random.u8(b'a'..b'e'))));
            entries.extend(images.last().cloned());
        }
    }
    let id = bundle_id("gfx908");
    let plain = bundle(&Vec::from_iter(entries.iter().map(|entry| (&*id, &**entry))));
    match form {
        0 => offload_binary(0, 4, AMD, "gfx908", &entries[0]),
        1 => plain,
        _ => compressed_bundle(random.u16(1..4), Method::Zstd, &plain),
    }
}

#[test]
fn any_nesting_gives_each_image_once_and_counts_no_byte_twice() {
    let sandbox = Sandbox::new();
    let mut random = fastrand::Rng::with_seed(15);
    for round in 0..60 {
        let mut images = Vec::new();
        let container = random_container(&mut random, 4, &mut images);
        sandbox.write("input", &container);
        let inputs = [Input::open(sandbox.path("input")).unwrap()];
        let inventory = Inventory::of(&inputs[0].members().unwrap()[0]).unwrap();
        let stored: u64 = inventory.images().map(|image| image.stored_size).sum();
        assert!(stored <= container.len() as u64);

        let folder = format!("out{round}");
        fatsaw::extract(&inputs, &sandbox.path(&folder), &Default::default()).unwrap();
        let manifest = sandbox.read(&format!("{folder}/manifest.json"));
        let manifest: serde_json::Value = serde_json::from_slice(&manifest).unwrap();
        let paths = rows(&manifest["images"], &["path"]);
        let extracted = paths.iter().map(|path| sandbox.read(&format!("{folder}/{path}")));
        assert_eq!(Vec::from_iter(extracted), images);
    }
}
