//! The checks that run on request.

use super::*;

/// Prints each bundle in which comgr finds nothing for the GPU of the first argument.
const LOOK_UP: &str = r#"
#include <amd_comgr.h>
#include <stdio.h>
int main(int count, char **arguments) {
  for (int at = 2; at < count; ++at) {
    static char bytes[4096], isa[100];
    size_t size = fread(bytes, 1, sizeof bytes, fopen(arguments[at], "rb"));
    sprintf(isa, "amdgcn-amd-amdhsa--%s", arguments[1]);
    amd_comgr_data_t data;
    amd_comgr_code_object_info_t info = {isa, 0, 0};
    if (amd_comgr_create_data(AMD_COMGR_DATA_KIND_FATBIN, &data) || amd_comgr_set_data(data, size, bytes) ||
        amd_comgr_lookup_code_object(data, &info, 1))
      return 1;
    if (info.size == 0) puts(arguments[at]);
  }
}"#;

#[test]
#[ignore = "needs scripts/install-tools"]
fn target_selection_agrees_with_comgr() {
    let sandbox = Sandbox::new();
    sandbox.write("look-up.c", LOOK_UP);
    sandbox.run("cc look-up.c -lamd_comgr -o look-up");
    let sramecc = ["", ":sramecc+", ":sramecc-"];
    let xnack = ["", ":xnack+", ":xnack-"];
    let processors = [
        ("gfx803", 1, 1),
        ("gfx900", 1, 3),
        ("gfx906", 3, 3),
        ("gfx90a", 3, 3),
        ("gfx1010", 1, 3),
        ("gfx1030", 1, 1),
    ];
    // Each target id, with the modes that it leaves open.
    let mut targets: Vec<(String, Vec<String>)> = Vec::new();
    for (processor, sramecc_count, xnack_count) in processors {
        let modes = |all: [&'static str; 3], count, at: usize| {
            if at == 0 && count > 1 { all[1..].to_vec() } else { vec![all[at]] }
        };
        for (a, b) in (0..sramecc_count).flat_map(|a| (0..xnack_count).map(move |b| (a, b))) {
            let spell = |a| {
                modes(xnack, xnack_count, b).into_iter().map(move |b| format!("{processor}{a}{b}"))
            };
            let gpus = modes(sramecc, sramecc_count, a).into_iter().flat_map(spell).collect();
            targets.push((format!("{processor}{}{}", sramecc[a], xnack[b]), gpus));
        }
    }
    let mut bundles = String::new();
    let pairs =
        ["gfx90a:xnack+,gfx90a:xnack-", "gfx906:sramecc+,gfx906:sramecc-:xnack-", "gfx900,gfx1030"];
    for name in targets.iter().map(|target| &*target.0).chain(pairs) {
        let ids: Vec<String> =
            name.split(',').map(|id| format!("hipv4-amdgcn-amd-amdhsa--{id}")).collect();
        sandbox.write(
            name,
            bytes::bundle(&Vec::from_iter(ids.iter().map(|id| (&**id, &b"code"[..])))),
        );
        bundles += &format!(" {name}");
    }
    for (target, gpus) in &targets {
        let lacking = |gpu| {
            sandbox
                .command(sandbox.path("look-up"))
                .args(&format!("{gpu} {bundles}"))
                .succeeds()
                .text()
        };
        let theirs: String = gpus.iter().map(lacking).collect();
        let mut theirs = sorted(theirs.lines());
        theirs.dedup();
        assert!(
            theirs.len() < targets.len() + pairs.len(),
            "comgr finds nothing at all for {target}"
        );
        let report =
            sandbox.verify(&format!("--allow wrong-image --require-target {target} {bundles}"));
        let ours =
            sorted(rows(&report.finds(&["missing-target"]).0["findings"][0]["places"], &["file"]));
        assert_eq!(ours, theirs, "{target}");
    }
}

#[test]
fn targets_can_be_required_and_forbidden() {
    let sandbox = Sandbox::with_corpus(22, "libalpha.a");
    sandbox
        .verify(
            "libalpha.a --require-target gfx908,gfx90a:xnack+ --forbid-target gfx906,gfx90a:xnack-",
        )
        .passes_every_check();
    sandbox
        .verify("libalpha.a --require-target gfx90a")
        .finds(&["missing-target"])
        .says(&["gfx90a:xnack- can load nothing"]);
    sandbox.verify("libalpha.a --require-target sm_80").finds(&["missing-target"]);
    sandbox
        .verify("libalpha.a --forbid-target gfx90a")
        .finds(&["forbidden-target"])
        .says(&["gfx90a:xnack+"]);
    sandbox.verify("libalpha.a --forbid-target gfx90a --target gfx908").finds(&[]);
    sandbox.fatsaw("verify libalpha.a --kind cuda").refuses(&["matches no device code"]);
    sandbox.compile_main("alpha");
    sandbox
        .verify("main.o --require-target gfx908")
        .finds(&["missing-target"])
        .says(&["no input has device code"]);
}

#[test]
fn relocatable_code_and_size_can_be_limited() {
    let sandbox = Sandbox::with_corpus(22, "libalpha.a");
    sandbox.fatsaw("relink libalpha.a -o linked.a").succeeds();
    sandbox
        .verify("libalpha.a --no-rdc")
        .finds(&["unlinked-code"])
        .says(&["libalpha.a(alpha_kernel.o)"]);
    sandbox.verify("linked.a --no-rdc").passes_every_check();
    let listing = sandbox.fatsaw("list linked.a").json();
    let size: u64 = elements(&listing["images"])
        .iter()
        .map(|image| image["stored_size"].as_u64().unwrap())
        .sum();
    sandbox.verify(&format!("linked.a --max-size {size}")).passes_every_check();
    sandbox
        .verify(&format!("linked.a --max-size {}", size - 1))
        .finds(&["too-large"])
        .says(&["1 more than the limit"]);
}

#[test]
fn images_are_compared_with_a_saved_list() {
    let sandbox = Sandbox::with_corpus(19, "libalpha.a");
    sandbox.fatsaw("relink libalpha.a -o old.a").succeeds();
    sandbox.write("list.json", sandbox.fatsaw("list old.a --json").succeeds().stdout);
    sandbox.add_corpus(22, "libalpha.a");
    sandbox.fatsaw("relink libalpha.a -o new.a").succeeds();
    sandbox.verify("new.a --expect list.json").passes_every_check();

    sandbox.fatsaw("relink libalpha.a --target gfx908 -o new.a").succeeds();
    let report = sandbox
        .verify("new.a --expect list.json")
        .finds(&["unexpected-images"])
        .says(&["1 image gone, 0 new"]);
    let difference = sorted_strings(&report.0["findings"][0]["details"]);
    assert_eq!(
        difference,
        ["- fatsaw-*.o: hip code-object for gfx90a:xnack+, linked, compression none"]
    );
    sandbox.fatsaw("verify new.a --expect new.a").refuses(&["new.a", "fatsaw list --json"]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_fat_binary_without_kernels_need_not_serve_the_required_target() {
    let sandbox = Sandbox::new();
    let flags = "--offload-arch=gfx908 --offload-device-only --gpu-bundle-output";
    for (name, source, codes) in
        [("empty", "", &[][..]), ("kernel", "__global__ void kernel() {}", &["missing-target"][..])]
    {
        sandbox.compile_hip(22, flags, name, source);
        sandbox.verify(&format!("{name} --require-target gfx90a")).finds(codes);
    }
}

#[test]
fn spirv_serves_any_amd_gpu_and_its_contents_count_as_skipped() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "in.hipfb",
        bytes::bundle(&[("hip-spirv64-amd-amdhsa--amdgcnspirv", b"\x03\x02\x23\x07 a module")]),
    );
    assert_eq!(
        sandbox.verify("in.hipfb --require-target gfx1100").finds(&[]).checks("skipped"),
        ["wrong-image"]
    );
}
