//! What fatsaw says when a packager mistypes a target, names the wrong input, or gets less than a
//! command seems to promise.

use std::fs::File;
use std::io::Write;

use super::gpus::write_fatbin;
use crate::support::bytes::{bundle, contains};
use crate::support::*;

/// The folder `tree` has relocatable code for gfx908 and gfx90a:xnack+.
fn with_tree() -> Sandbox {
    let sandbox = Sandbox::with_corpus(19, "libalpha.a");
    sandbox.write("tree/libalpha.a", sandbox.read("libalpha.a"));
    sandbox
}

fn write_wheel(sandbox: &Sandbox, wheel: &str, code: &str) {
    let mut archive = zip::ZipWriter::new(File::create(sandbox.path(wheel)).unwrap());
    let files = [
        ("demo/code", sandbox.read(code)),
        ("demo-1.0.dist-info/RECORD", b"demo/code,,\n".to_vec()),
    ];
    for (name, contents) in files {
        archive.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
        archive.write_all(&contents).unwrap();
    }
    archive.finish().unwrap();
}

#[test]
fn prune_empties_nothing_for_a_gpu_that_nobody_knows() {
    let sandbox = with_tree();
    for input in ["tree", "libalpha.a"] {
        for keep in ["gfx980", "gfx90a,gfx980"] {
            let prune =
                sandbox.fatsaw(&format!("prune {input} --keep {keep} --allow-empty -o out"));
            prune.refuses(&["gfx980", "did you mean gfx908?", "--allow-missing"]);
            assert!(!sandbox.path("out").exists());
        }
    }
    for (keep, output) in [("gfx980 --allow-missing", "unknown"), ("gfx942", "known")] {
        sandbox.fatsaw(&format!("prune tree --allow-empty --keep {keep} -o {output}")).succeeds();
        assert!(elements(&sandbox.fatsaw("list").arg(output).json()["images"]).is_empty());
    }
}

#[test]
fn prune_takes_a_future_gpu_that_an_input_has() {
    let sandbox = Sandbox::new();
    let entries: [(&str, &[u8]); 2] =
        [("hipv4-amdgcn-amd-amdhsa--gfx1400", b"new"), ("hipv4-amdgcn-amd-amdhsa--gfx908", b"old")];
    sandbox.write("in.hipfb", bundle(&entries));
    sandbox.fatsaw("prune in.hipfb --keep gfx1400 --allow-empty -o out.hipfb").succeeds();
    let pruned = sandbox.read("out.hipfb");
    assert!(contains(&pruned, b"gfx1400") && !contains(&pruned, b"gfx908"));
}

#[test]
fn prune_warns_of_a_mode_that_finds_no_code() {
    let sandbox = with_tree();
    let said = sandbox.fatsaw("prune tree --keep gfx90a --dry-run").succeeds().stderr;
    assert_mentions(&said, &["warning", "gfx90a:xnack- would load nothing", "tree/libalpha.a"]);
    let said = sandbox.fatsaw("prune tree --keep gfx90a:xnack+,gfx908 --dry-run").succeeds().stderr;
    assert!(!said.contains("warning"), "{said}");
}

#[test]
fn every_verb_suggests_the_same_name_for_a_misspelt_target() {
    let sandbox = with_tree();
    sandbox.write("saved.json", sandbox.fatsaw("list tree --json").succeeds().stdout);
    let words = ["gxf908 is in no input", "did you mean gfx908?"];
    for targets in ["gxf908", "gfx90a,gxf908"] {
        for verb in [
            "verify tree --target",
            "diff tree tree --target",
            "diff saved.json saved.json --target",
            "prune tree --dry-run --keep",
        ] {
            sandbox.fatsaw(verb).arg(targets).refuses(&words);
        }
        for list in ["list tree --target", "list libalpha.a --json --target"] {
            assert_mentions(&sandbox.fatsaw(list).arg(targets).succeeds().stderr, &words);
        }
    }
    let said = sandbox.fatsaw("list tree --target gfx1400").succeeds().stderr;
    assert!(!said.contains("is in no input"), "{said}");
}

#[test]
fn no_single_gpu_is_suggested_for_a_family_or_a_product() {
    let sandbox = with_tree();
    for name in ["Ampere", "Hopper", "RDNA3", "H100", "MI250", "gfx11", "gfx94X"] {
        let said = sandbox.fatsaw("verify tree --require-target").arg(name).refuses(&[name]);
        assert!(said.contains("named like") && !said.contains("did you mean"), "{said}");
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn verify_says_which_form_of_code_is_missing() {
    let sandbox = Sandbox::new();
    write_fatbin(&sandbox, "cubins", "sm_80 sm_90");
    write_fatbin(&sandbox, "mixed", "sm_80 compute_90");
    for (arguments, words) in [
        ("cubins --require-target 8.0+PTX", "which has no PTX, only code for sm_80, sm_90"),
        ("mixed --require-target 8.0+PTX", "which has no PTX for it, only PTX for sm_90"),
        ("mixed --require-target 90-real", "which has code for sm_80, sm_90 as PTX"),
    ] {
        assert_mentions(&sandbox.fatsaw("verify").args(arguments).exits(1).text(), &[words]);
    }
}

#[test]
fn a_wheel_that_grows_gets_a_warning() {
    // The wheel stores what the two bundles share only once, until each is compressed by itself.
    let sandbox = Sandbox::new();
    let mut random = fastrand::Rng::with_seed(1);
    let shared = Vec::from_iter((0..8000).map(|_| random.u8(..16)));
    for (gpu, mark) in [("gfx908", 0), ("gfx90a", 16)] {
        let mut code = shared.clone();
        code.iter_mut().step_by(100).for_each(|byte| *byte = mark);
        sandbox.write(gpu, bundle(&[(&format!("hipv4-amdgcn-amd-amdhsa--{gpu}"), &code)]));
    }
    sandbox.run("ar qcS code.a gfx908 gfx90a");
    write_wheel(&sandbox, "old.whl", "code.a");
    let said = sandbox.fatsaw("compress old.whl -o larger.whl").succeeds().stderr;
    let [old, larger] = ["old.whl", "larger.whl"].map(|name| sandbox.read(name).len());
    assert!(larger > old);
    assert_mentions(&said, &["warning", &format!("old.whl grows from {old} to {larger} bytes")]);

    let said = sandbox
        .fatsaw("prune old.whl --keep gfx908 --allow-empty -o smaller.whl")
        .succeeds()
        .stderr;
    assert!(sandbox.read("smaller.whl").len() < old && !said.contains("grows"), "{said}");
}

#[test]
fn verify_notes_a_folder_without_device_code() {
    let sandbox = with_tree();
    sandbox.write("plain/readme.txt", "Nothing.");
    let said = sandbox.fatsaw("verify plain tree").succeeds().stderr;
    assert_mentions(&said, &["note", "plain has no device code"]);
    assert!(!said.contains("tree has no"), "{said}");
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn verify_names_the_flag_that_leaves_out_the_other_vendor() {
    let sandbox = with_tree();
    write_fatbin(&sandbox, "tree/k.fatbin", "sm_80 sm_90");
    for (gpu, flag) in [("gfx908", "--kind hip"), ("sm_80", "--kind cuda")] {
        let verify = format!("verify tree --require-target {gpu}");
        assert_mentions(&sandbox.fatsaw(&verify).exits(1).text(), &[flag]);
        sandbox.fatsaw(&verify).args(flag).succeeds();
    }
    let said = sandbox.fatsaw("verify libalpha.a --require-target gfx942").exits(1).text();
    assert!(!said.contains("--kind"), "{said}");
}

#[test]
fn a_verb_that_takes_no_package_names_those_that_do() {
    let sandbox = with_tree();
    write_wheel(&sandbox, "demo.whl", "libalpha.a");
    for (input, thing) in [("tree", "it is a folder"), ("demo.whl", "it is a wheel")] {
        for verb in ["strip -o out", "extract -o out", "dedupe --dry-run", "relink -o out.a"] {
            let verbs = "`list`, `verify`, `diff`, `prune` and `compress`";
            sandbox.fatsaw(verb).arg(input).refuses(&[input, thing, verbs]);
        }
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn diff_counts_a_target_once_for_its_cubin_and_its_ptx() {
    let sandbox = Sandbox::new();
    write_fatbin(&sandbox, "old", "sm_80 sm_90 compute_90");
    write_fatbin(&sandbox, "new", "sm_80");
    let said = sandbox.fatsaw("diff old new").exits(1).text();
    assert_mentions(&said, &["1 target removed", "lost sm_90 (cubin and ptx)"]);
    let said = sandbox.fatsaw("diff new old").exits(1).text();
    assert_mentions(&said, &["1 target added", "gained sm_90 (cubin and ptx)"]);
}
