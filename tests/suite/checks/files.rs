//! Damaged containers, wrong images, and archive indexes.

use super::*;
use crate::support::bytes::{Method, bundle, compressed_bundle};

/// A sandbox with `alpha.o`, compiled for gfx908 without rdc, and that object's bundle.
fn with_object() -> (Sandbox, Vec<u8>) {
    let sandbox = Sandbox::new();
    sandbox.compile_launcher(22, "--offload-arch=gfx908", "alpha");
    let bundle = elf::section(&sandbox.read("alpha.o"), ".hip_fatbin").to_vec();
    (sandbox, bundle)
}

/// The link of `alpha.o` with another fat binary.
fn link_with<'s>(sandbox: &'s Sandbox, fat_binary: &[u8]) -> Link<'s> {
    sandbox.write("fat-binary", fat_binary);
    sandbox.run("objcopy --update-section .hip_fatbin=fat-binary alpha.o changed.o");
    Link::new(sandbox, "c++", "alpha", "changed.o")
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_compressed_bundle_of_version_1_is_a_warning() {
    let (sandbox, plain) = with_object();
    let link = link_with(&sandbox, &compressed_bundle(1, Method::Zlib, &plain));
    link.verify("").finds(&["old-compression?"]);
    sandbox.fatsaw("verify changed.o --deny-warnings").exits(1);
    sandbox.fatsaw("verify changed.o --deny-warnings --allow old-compression").succeeds();
    link.works_after(link.explain().finds(&["old-compression?"]));
    link.verify("").passes_every_check();
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn damaged_containers_are_errors() {
    let (sandbox, plain) = with_object();
    let changed = |mut bytes: Vec<u8>, at: usize| {
        bytes[at] ^= 0x40;
        bytes
    };
    let damaged = [
        ("cut", plain[..plain.len() / 2].to_vec()),
        ("magic", changed(plain.clone(), 0)),
        ("hash", changed(compressed_bundle(3, Method::Zstd, &plain), 24)),
        ("stream", changed(compressed_bundle(2, Method::Zstd, &plain), 25)),
        ("section table of the image", changed(plain.clone(), 4096 + 0x2b)),
    ];
    for (what, fat_binary) in damaged {
        let report = link_with(&sandbox, &fat_binary).verify("");
        assert_eq!(report.codes()[0], "damaged-container", "{what}");
        assert!(!report.checks("passed").contains(&"missing-kernel"), "{what}");
    }
    link_with(&sandbox, &[0; 64])
        .verify("")
        .finds(&["damaged-container"])
        .says(&["points to no fat binary"]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn an_image_must_be_what_its_id_says() {
    let (sandbox, plain) = with_object();
    sandbox.write("plain", plain);
    let image = sandbox.unbundle("plain", "gfx908");
    let filed = |target: &str, image: &[u8]| {
        bundle(&[(&format!("hipv4-amdgcn-amd-amdhsa--{target}"), image)])
    };
    link_with(&sandbox, &filed("gfx908:xnack-", &image)).verify("").passes_every_check();
    let report = link_with(&sandbox, &filed("gfx90a", &image)).verify("");
    report.finds(&["wrong-image"]).says(&["for gfx90a is code for gfx908"]);
    sandbox
        .llvm(22, "clang")
        .args("--target=amdgcn-amd-amdhsa -mcpu=gfx908 -nogpulib -c main.c -o device.o")
        .succeeds();
    link_with(&sandbox, &filed("gfx908", &sandbox.read("device.o")))
        .verify("")
        .finds(&["wrong-image"])
        .says(&["relocatable"]);
    link_with(&sandbox, &filed("gfx908", b"plain text")).verify("").finds(&["wrong-image"]);
    link_with(&sandbox, &filed("gfx908", &sandbox.read("main.o")))
        .verify("")
        .finds(&["wrong-image"]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_missing_or_stale_index_is_rebuilt() {
    let (sandbox, _) = with_object();
    sandbox.run("ar qcS none.a alpha.o");
    sandbox.run("ar qc stale.a alpha.o");
    let mut stale = sandbox.read("stale.a");
    let at = memchr::memmem::find(&stale, b"alpha_run").unwrap();
    stale[at] = b'A';
    sandbox.write("stale.a", stale);
    for (archive, fault) in [("none.a", "is missing"), ("stale.a", "lacks alpha_run")] {
        let link = Link::new(&sandbox, "c++", "alpha", archive);
        link.fails(&[]);
        link.verify("").finds(&["stale-index"]).says(&[fault]);
        link.works_after(link.explain().finds(&["stale-index"]));
    }
    sandbox.run("ar qcT thin.a alpha.o");
    assert_eq!(sandbox.verify("thin.a").finds(&[]).checks("skipped"), ["reader-mismatch"]);
    sandbox.compile_launcher(22, "--offload-arch=gfx908", "beta");
    sandbox.run("mv beta.o alpha.o");
    sandbox.verify("thin.a").finds(&["stale-index"]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn an_index_that_lacks_only_lto_members_is_a_warning() {
    let (sandbox, _) = with_object();
    sandbox.compile_host("clang-22 -flto", "bitcode.c", "void from_bitcode() {}");
    sandbox.run("ar qcS libalpha.a bitcode.o");
    assert_eq!(sandbox.verify("libalpha.a").finds(&["stale-index?"]).fixes(), NOTHING);
    sandbox.llvm(22, "llvm-ranlib").arg("libalpha.a").succeeds();
    sandbox.verify("libalpha.a").finds(&[]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn what_the_second_reader_cannot_read_is_skipped() {
    let sandbox = Sandbox::new();
    sandbox.compile_launcher(
        22,
        "--offload-arch=gfx908 -Wa,--crel,--allow-experimental-crel",
        "crel",
    );
    let sections: String =
        (0..65_300).map(|number| format!(".section s{number}\nlabel{number}:\n")).collect();
    sandbox.compile_host("cc", "sections.s", &sections);
    sandbox.write("name.s", b".globl \"\xff\"\n\"\xff\":\n");
    sandbox.run("cc -c name.s");
    for file in ["crel.o", "sections.o", "name.o"] {
        assert_eq!(
            sandbox.verify(file).finds(&[]).checks("skipped"),
            ["reader-mismatch"],
            "{file}"
        );
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_file_that_the_second_reader_rejects_is_an_error() {
    let (sandbox, _) = with_object();
    sandbox.run("c++ -shared alpha.o -o libalpha.so");
    let mut library = sandbox.read("libalpha.so");
    // A dynamic segment that lies outside the file.
    let headers = elf::parse(&library).program_headers;
    let dynamic = headers
        .iter()
        .position(|header| header.p_type == goblin::elf::program_header::PT_DYNAMIC)
        .unwrap();
    library[64 + 56 * dynamic + 11] = 0x7f;
    sandbox.write("libalpha.so", library);
    sandbox.verify("libalpha.so").finds(&["reader-mismatch"]).says(&["libalpha.so", "goblin"]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn random_damage_never_makes_a_check_crash() {
    let sandbox = Sandbox::with_corpus(22, "gamma_kernel.o new/libalpha.a");
    sandbox.fatsaw("relink libalpha.a -o linked.o").succeeds();
    sandbox.run("c++ -shared -Wl,-z,noseparate-code linked.o -o linked.so");
    let mut random = fastrand::Rng::with_seed(6);
    for file in ["gamma_kernel.o", "libalpha.a", "linked.o", "linked.so"] {
        let whole = sandbox.read(file);
        let mut statuses = [0; 3];
        let used: Vec<usize> =
            (0..whole.len() - 8).filter(|&at| whole[at..][..8] != [0; 8]).collect();
        for round in 0..100 {
            let mut bytes = whole.clone();
            for at in (0..random.usize(1..8))
                .map(|_| used[random.usize(..used.len())])
                .collect::<Vec<_>>()
            {
                match random.u8(..3) {
                    0 => bytes[at] ^= 1 << random.u8(..8),
                    1 => bytes[at] = random.u8(..),
                    _ => bytes[at & !7..][..8].fill(0xff),
                }
            }
            sandbox.write("damaged", bytes);
            let verb = ["verify --require-target gfx908 --max-size 1M", "explain"][round % 2];
            let finished = sandbox.fatsaw(verb).arg("damaged").finish();
            assert!(
                matches!(finished.status, Some(0..=2)),
                "{:?}: {}",
                finished.status,
                finished.stderr
            );
            statuses[finished.status.unwrap() as usize] += 1;
        }
        assert!(statuses.iter().all(|&count| count > 0), "{file}: {statuses:?}");
    }
}

#[test]
fn plain_data_under_the_name_of_a_fat_binary_is_no_image_to_check_against() {
    let sandbox = Sandbox::with_corpus(15, "libalpha.a");
    sandbox.compile_host("cc", "data.c", "char __hip_fatbin[8] = {1};");
    let text = sandbox.fatsaw("verify libalpha.a data.o --deny-skipped").exits(1).text();
    assert_mentions(&text, &["missing-kernel", "libalpha.a(alpha_kernel.o)"]);
}
