//! What users stored with a release still opens. The files in `tests/stored` are never regenerated.

use crate::support::*;

fn version_1() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox
        .command("cp")
        .arg("-r")
        .arg(project_root().join("tests/stored/v1/."))
        .arg(".")
        .succeeds();
    sandbox
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_folder_of_version_1_relinks() {
    let sandbox = version_1();
    sandbox.fatsaw("relink parts -o out.a").succeeds();
    assert_eq!(sandbox.link_and_record("alpha", "out.a").names("launch"), ["_Z12alpha_kernelPf"]);
}

#[test]
fn a_listing_of_version_1_still_describes_its_files() {
    let sandbox = version_1();
    sandbox.fatsaw("verify old-driver.a new-driver.a --expect list.json").succeeds();
    sandbox.fatsaw("verify old-driver.a --expect list.json").exits(1);
    let stored: serde_json::Value = serde_json::from_slice(&sandbox.read("list.json")).unwrap();
    let listed = sandbox.fatsaw("list old-driver.a new-driver.a").json();
    for (position, image) in elements(&stored["images"]).iter().enumerate() {
        for (field, value) in image.as_object().unwrap() {
            assert_eq!(&listed["images"][position][field], value, "{field}");
        }
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn outputs_of_version_1_are_edited_and_link_beside_new_ones() {
    let sandbox = version_1();
    sandbox.add_corpus(22, "libgamma.a");
    sandbox.fatsaw("relink libgamma.a old-driver.a --target gfx908 -o merged.a").succeeds();
    sandbox.fatsaw("compress --in-place new-driver.a").succeeds();
    sandbox.fatsaw("verify --no-rdc --deny-warnings merged.a new-driver.a").succeeds();
    assert_eq!(
        sandbox.link_and_record("alpha beta gamma", "merged.a new-driver.a").image_count(),
        3
    );
}
