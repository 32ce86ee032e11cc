//! `extract`, checked against the bytes that other readers find.

use crate::support::*;

/// The contents of the files that `extract` wrote to `folder` beside the manifest, sorted.
pub fn extracted(sandbox: &Sandbox, folder: &str) -> Vec<Vec<u8>> {
    let manifest = String::from_utf8(sandbox.read(&format!("{folder}/manifest.json"))).unwrap();
    assert_eq!(serde_json::from_str::<serde_json::Value>(&manifest).unwrap()["schema"], 1);
    let mut files = sandbox.files(folder);
    files.retain(|name| !name.ends_with('/') && !name.ends_with("/manifest.json"));
    for file in &files {
        assert_mentions(&manifest, &[file.rsplit('/').next().unwrap()]);
    }
    sorted(files.iter().map(|file| sandbox.read(file)))
}

/// The bitcode sections for `target` of an archive's members, sorted.
fn bitcode_sections(archive: &[u8], target: &str) -> Vec<Vec<u8>> {
    let sections = elf::members(archive).into_iter().flat_map(|(_, member)| elf::sections(member));
    sorted(sections.filter(|section| section.0.contains(target)).map(|section| section.1.to_vec()))
}

#[test]
fn every_image_of_an_archive_comes_out_whole() {
    for clang in CLANGS {
        let sandbox = Sandbox::with_corpus(clang, "libgamma.a");
        sandbox.fatsaw("extract libgamma.a -o out").succeeds();
        assert!(extracted(&sandbox, "out") == bitcode_sections(&sandbox.read("libgamma.a"), "gfx"));
    }
}

#[test]
fn selection_narrows_what_comes_out() {
    let sandbox = Sandbox::with_corpus(19, "libgamma.a");
    sandbox.fatsaw("extract libgamma.a --target gfx908 -o out").succeeds();
    assert!(extracted(&sandbox, "out") == bitcode_sections(&sandbox.read("libgamma.a"), "gfx908"));
}

#[test]
fn members_of_one_name_do_not_overwrite_each_other() {
    let sandbox = Sandbox::with_corpus(19, "alpha_kernel.o beta_kernel.o");
    sandbox.write("a/util.o", sandbox.read("alpha_kernel.o"));
    sandbox.write("b/util.o", sandbox.read("beta_kernel.o"));
    sandbox.run("ar qc same.a a/util.o b/util.o");
    for (inputs, folder) in [("same.a", "members"), ("a/util.o b/util.o", "loose")] {
        sandbox.fatsaw(&format!("extract {inputs} -o {folder}")).succeeds();
        assert!(extracted(&sandbox, folder) == bitcode_sections(&sandbox.read("same.a"), "gfx"));
    }
}

#[test]
fn a_member_whose_name_is_a_path_stays_inside_the_folder() {
    let sandbox = Sandbox::with_corpus(19, "alpha_kernel.o");
    sandbox.write("lib/keep", "");
    sandbox.run("ar qcT lib/thin.a alpha_kernel.o");
    let before = sandbox.files("");
    sandbox.fatsaw("extract lib/thin.a --host -o out").succeeds();
    let mut outside = sandbox.files("");
    outside.retain(|name| !name.starts_with("out/"));
    assert_eq!(outside, before);
}

#[test]
fn a_single_image_goes_to_standard_output() {
    let sandbox = Sandbox::with_corpus(19, "libalpha.a alpha_kernel.o");
    let image =
        sandbox.fatsaw("extract libalpha.a --member kernel --target gfx908 -o -").succeeds().stdout;
    let section = "__CLANG_OFFLOAD_BUNDLE__hip-amdgcn-amd-amdhsa--gfx908";
    assert!(image == elf::section(&sandbox.read("alpha_kernel.o"), section));

    sandbox.fatsaw("extract libalpha.a -o -").refuses(&["4"]);
}

#[test]
fn a_uri_from_list_locates_the_image_and_extract_takes_it() {
    let sandbox = Sandbox::with_corpus(19, "libalpha.a");
    let archive = sandbox.read("libalpha.a");
    sandbox.write("odd #name%.a", &archive);
    let listing = sandbox.fatsaw("list --uri").arg("odd #name%.a").succeeds().text();
    let images = listing.split_whitespace().filter(|word| word.starts_with("file://")).map(|uri| {
        let (offset, size) = uri.split_once("#offset=").unwrap().1.split_once("&size=").unwrap();
        let image = archive[offset.parse().unwrap()..][..size.parse().unwrap()].to_vec();
        assert!(sandbox.fatsaw("extract -o -").arg(uri).succeeds().stdout == image);
        image
    });
    assert!(sorted(images) == bitcode_sections(&archive, "gfx"));

    let beyond = format!("file://{}#offset=8&size=99999999", sandbox.path("libalpha.a").display());
    sandbox.fatsaw("extract -o -").arg(beyond).refuses(&["libalpha.a"]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_folder_with_host_objects_can_be_relinked() {
    for clang in [16, 22] {
        let sandbox = Sandbox::with_corpus(clang, "libalpha.a libgamma.a");
        sandbox.fatsaw("extract libalpha.a libgamma.a --host -o parts").succeeds();
        sandbox.run("rm libalpha.a libgamma.a");
        sandbox.fatsaw("relink parts -o out.a").succeeds();
        let recording = sandbox.link_and_record("alpha gamma", "out.a");
        assert_eq!([recording.targets(0), recording.targets(1)], [TARGETS; 2]);
    }
}
