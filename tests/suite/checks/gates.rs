//! A request that cannot be checked fails, and so does a misspelt one.

use super::*;

const GATES: [(&str, &str); 5] = [
    ("--require-target gfx908", "missing-target"),
    ("--forbid-target gfx906", "forbidden-target"),
    ("--no-rdc", "unlinked-code"),
    ("--max-size 1G", "too-large"),
    ("--expect list.json", "unexpected-images"),
];

/// `alpha.o` has finished code for gfx908, and `list.json` says so.
fn with_object() -> Sandbox {
    let sandbox = Sandbox::with_corpus(19, "libalpha.a");
    sandbox.fatsaw("relink libalpha.a --target gfx908 -o alpha.o").succeeds();
    sandbox.write("list.json", sandbox.fatsaw("list alpha.o --json").succeeds().stdout);
    sandbox
}

#[test]
fn each_gate_fails_on_a_file_whose_code_cannot_be_seen() {
    let sandbox = with_object();
    let bundle = elf::section(&sandbox.read("alpha.o"), ".hip_fatbin").to_vec();
    sandbox.object_with_section("cut.o", ".hip_fatbin,\"a\"", &bundle[..bundle.len() / 2]);
    for (gate, code) in GATES {
        sandbox.verify(&format!("alpha.o {gate}")).passes_every_check();
        let arguments = format!("alpha.o cut.o {gate} --allow damaged-container");
        let flag = gate.split(' ').next().unwrap();
        sandbox.verify(&arguments).finds(&[code]).says(&[flag, "could not be checked", "cut.o"]);
    }
}

#[test]
fn gates_count_the_code_in_data_sections_or_fail() {
    let sandbox = with_object();
    let bundle = elf::section(&sandbox.read("alpha.o"), ".hip_fatbin").to_vec();
    sandbox.object_with_section("data.o", ".rodata", &bundle);
    sandbox.verify("data.o --forbid-target gfx908").finds(&["forbidden-target"]).says(&["gfx908"]);
    sandbox.verify("data.o --forbid-target gfx906 --no-rdc --max-size 1M").finds(&[]);
    sandbox.verify("data.o --max-size 100").finds(&["too-large"]);
    sandbox.verify("data.o --require-target gfx908").finds(&["missing-target"]).says(&["--scan"]);

    for (list, codes) in [("", &["unexpected-images"][..]), ("--scan", &[])] {
        let listing = sandbox.fatsaw("list alpha.o data.o --json").args(list).succeeds();
        sandbox.write("list.json", listing.stdout);
        sandbox.verify("alpha.o data.o --expect list.json").finds(codes);
    }
}

#[test]
fn the_target_of_explain_fails_if_an_input_is_left_out() {
    let sandbox = with_object();
    sandbox.explain("--target gfx908 alpha.o").finds(&[]);
    sandbox.explain("--target gfx908 alpha.o -labsent").finds(&["missing-target"]);
}

#[test]
fn a_misspelt_target_is_refused_and_a_future_one_is_not() {
    let sandbox = with_object();
    let misspelt = [
        ("gxf908", "gfx908"),
        ("gfx90", "gfx908"),
        ("gfx908:xnak+", "gfx908"),
        ("gfx908-xnack-", "gfx908"),
        ("ms_75", "sm_75"),
        ("amdgcn-amd", "amdgcn-amd-amdhsa"),
    ];
    for (typed, nearest) in misspelt {
        for flag in ["--forbid-target", "--require-target", "--target"] {
            let process = sandbox.fatsaw("verify alpha.o").arg(flag).arg(typed);
            process.refuses(&[typed, &format!("did you mean {nearest}?")]);
        }
    }
    let future = "gfx1400,gfx14-generic,sm_130a,compute_140,gfx942:xnack+,nvptx64-nvidia-cuda";
    sandbox.verify(&format!("alpha.o --forbid-target {future}")).finds(&[]);
}

#[test]
fn skipped_checks_can_be_denied_and_allowed() {
    let sandbox = with_object();
    sandbox.run("cc -shared -s alpha.o -o stripped.so");
    sandbox.fatsaw("verify alpha.o --deny-skipped").succeeds();
    let skipped = sandbox.verify("stripped.so").finds(&[]).checks("skipped").join(",");

    let denied = sandbox.fatsaw("verify stripped.so --deny-skipped --junit -").exits(1);
    assert_mentions(&denied.stderr, &["--deny-skipped fails on", "missing-kernel"]);
    assert_mentions(
        &denied.text(),
        &["<failure message=\"skipped for stripped.so: it is stripped"],
    );
    sandbox.fatsaw("verify stripped.so --deny-skipped --allow").arg(skipped).succeeds();
}
