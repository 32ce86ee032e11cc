//! `diff` on what two releases really look like.

use pulldown_cmark::{Event, Options, Parser};
use serde_json::{Value, json};

use crate::support::{
    ONE_TARGET, Sandbox, assert_mentions, elements, project_root, register_hog, rows, sorted,
};

#[track_caller]
fn diff(sandbox: &Sandbox, arguments: &str, status: i32) -> Value {
    let finished = sandbox.fatsaw("diff --json").args(arguments).exits(status);
    serde_json::from_slice(&finished.stdout).unwrap()
}

#[track_caller]
fn text(sandbox: &Sandbox, arguments: &str, status: i32) -> String {
    sandbox.fatsaw("diff").args(arguments).exits(status).text()
}

#[track_caller]
fn save(sandbox: &Sandbox, name: &str, arguments: &str, status: i32) {
    sandbox.write(name, sandbox.fatsaw("list --json").args(arguments).exits(status).stdout);
}

fn copy(sandbox: &Sandbox, from: &str, to: &str) {
    sandbox.write(to, sandbox.read(from));
}

/// Writes the listing of one fat binary for each kernel, given as file, name and registers.
fn write_listing(sandbox: &Sandbox, name: &str, kernels: &[(&str, &str, u64)]) {
    let images = kernels.iter().enumerate().map(|(index, (file, ..))| {
        json!({
            "file": file, "kind": "cuda", "triple": "nvptx64-nvidia-cuda", "target": "sm_80",
            "format": "cubin", "linked": true, "size": 512, "stored_size": 512,
            "compression": "none", "container": "nv-fatbin", "fat_binary": index,
        })
    });
    let rows = kernels.iter().enumerate().map(|(index, (file, name, registers))| {
        json!({
            "file": file, "fat_binary": index, "target": "sm_80", "name": name,
            "registers": registers, "shared": 0, "scratch": 0, "code_size": 128,
        })
    });
    let images = Vec::from_iter(images);
    let rows = Vec::from_iter(rows);
    sandbox.write(name, json!({"schema": 1, "images": images, "kernels": rows}).to_string());
}

/// `old.o` and `new.o`. The new one has lost gfx908, and each of its kernels has another fate.
fn two_builds() -> Sandbox {
    let sandbox = Sandbox::new();
    let source = |values: usize, words: usize, last: &str| {
        let body = register_hog(values);
        format!(
            "extern \"C\" {{
               __global__ void same(int *data) {{ *data = 1; }}
               __global__ void hungry(volatile int *data) {{ {body} }}
               __global__ void tiled(int *data) {{
                 __shared__ volatile int tile[{words}];
                 tile[LANE] = 1;
                 *data = tile[*data];
               }}
               __global__ void {last}(int *data) {{ *data = 2; }}
             }}"
        )
    };
    let both = format!("{ONE_TARGET} --offload-arch=gfx908");
    sandbox.compile_hip(19, &both, "old.o", &source(4, 256, "went"));
    sandbox.compile_hip(19, ONE_TARGET, "new.o", &source(60, 320, "came"));
    sandbox
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn files_folders_wheels_and_listings_give_one_answer() {
    let sandbox = two_builds();
    sandbox.add_corpus(19, "libalpha.a libbeta.a libgamma.a");
    for (from, to) in [
        ("old.o", "foo-1.2/foo/libfoo.so.1.2"),
        ("new.o", "foo-1.3/foo/libfoo.so.1.3"),
        ("libalpha.a", "foo-1.2/foo.libs/libalpha-0a1b2c3d.so.4"),
        ("libalpha.a", "foo-1.3/foo.libs/libalpha-9f8e7d6c.so.5"),
        ("libbeta.a", "foo-1.2/foo/libbeta.a"),
    ] {
        copy(&sandbox, from, to);
    }
    for release in ["foo-1.2", "foo-1.3"] {
        sandbox
            .run(&format!("python3 -m zipfile -c {release}.whl {release}/foo {release}/foo.libs"));
        save(&sandbox, &format!("{release}.json"), &format!("--kernels {release}.whl"), 0);
    }

    let report = diff(&sandbox, "foo-1.2 foo-1.3", 1);
    let files = sorted(rows(&report["files"], &["file", "change"]));
    assert_eq!(files, ["foo/libbeta.a removed", "foo/libfoo.so.1.3 changed"]);
    let mut kernels = report["kernels"].clone();
    kernels.as_array_mut().unwrap().retain(|kernel| kernel["with_target"] == false);
    let expected = ["hungry resources", "tiled resources", "came added", "went removed"];
    assert_eq!(rows(&kernels, &["name", "change"]), expected);
    assert_eq!([&kernels[1]["old"]["shared"], &kernels[1]["new"]["shared"]], [1024, 1280]);

    for old in ["", ".whl", ".json"] {
        for new in ["", ".whl", ".json"] {
            let other = diff(&sandbox, &format!("foo-1.2{old} foo-1.3{new}"), 1);
            for field in ["targets", "files", "kernels", "renamed"] {
                assert_eq!(other[field], report[field], "{field} of {old} and {new}");
            }
            diff(&sandbox, &format!("foo-1.2{old} foo-1.2{new}"), 0);
        }
    }
    for selection in ["--target gfx908", "--member libfoo", "--section hip_fatbin"] {
        let [read, saved] = ["foo-1.2 foo-1.3", "foo-1.2.json foo-1.3.json"]
            .map(|releases| diff(&sandbox, &format!("{selection} {releases}"), 1));
        assert_ne!(read["targets"], report["targets"]);
        assert_eq!([&read["files"], &read["kernels"]], [&saved["files"], &saved["kernels"]]);
    }
    sandbox.fatsaw("diff --target gfx1100 foo-1.2 foo-1.3").refuses(&["matches no device code"]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_lost_target_has_the_bytes_that_llvm_finds_and_kernels_need_both_listings() {
    let sandbox = two_builds();
    sandbox.run("objcopy -O binary --only-section=.hip_fatbin old.o old.hipfb");
    let lost = &diff(&sandbox, "old.o new.o", 1)["targets"][0];
    assert_eq!([&lost["target"], &lost["change"]], ["gfx908", "removed"]);
    assert_eq!(lost["old"]["size"], sandbox.unbundle("old.hipfb", "gfx908").len());
    let words = ["1 target removed", "lost gfx908", "1024->1280", "went", "do not prove equal"];
    assert_mentions(&text(&sandbox, "old.o new.o", 1), &words);
    assert_mentions(&text(&sandbox, "--rows 1 old.o new.o", 1), &["Left out 1 more row"]);

    save(&sandbox, "old.json", "old.o", 0);
    for arguments in ["old.json new.o", "new.o old.json", "--no-kernels old.o new.o"] {
        let report = diff(&sandbox, arguments, 1);
        assert_eq!([&report["kernels_compared"], &report["kernels"]], [&json!(false), &json!([])]);
        assert_mentions(&text(&sandbox, arguments, 1), &["Kernels were not compared"]);
    }

    let with_crlf = String::from_utf8(sandbox.read("old.json")).unwrap().replace('\n', "\r\n");
    sandbox.write("windows.txt", format!("\u{feff}\r\n{with_crlf}"));
    sandbox.fatsaw("diff - old.o").stdin("windows.txt").succeeds();
    sandbox.fatsaw("diff old.json -").stdin("old.o").succeeds();
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn compression_changes_only_the_stored_bytes() {
    let sandbox = two_builds();
    sandbox.fatsaw("compress old.o -o small.o").succeeds();
    let report = diff(&sandbox, "old.o small.o", 1);
    assert_eq!(report["old"]["size"], report["new"]["size"]);
    assert!(report["new"]["stored_size"].as_u64() < report["old"]["stored_size"].as_u64());
    assert_eq!(report["kernels"], json!([]));
    assert_mentions(&text(&sandbox, "old.o small.o", 1), &["compression none -> zstd"]);
}

#[test]
fn the_released_listing_equals_its_archives_whatever_their_members_are_called() {
    let sandbox = Sandbox::new();
    for name in ["list.json", "old-driver.a", "new-driver.a"] {
        let stored = std::fs::read(project_root().join("tests/stored/v1").join(name)).unwrap();
        sandbox.write(&format!("lib/{name}"), stored);
    }
    let listing = String::from_utf8(sandbox.read("lib/list.json")).unwrap();
    sandbox.write("other.json", listing.replace("fatsaw-b4cb", "fatsaw-0000"));
    for listing in ["lib/list.json", "other.json"] {
        assert_eq!(diff(&sandbox, &format!("{listing} lib"), 0)["new"]["images"], 2);
    }
    for name in ["old-driver.a", "new-driver.a"] {
        copy(&sandbox, &format!("lib/{name}"), &format!("moved/{}/{name}", &name[..3]));
    }
    let moved = rows(&diff(&sandbox, "lib moved", 0)["renamed"], &["old", "new"]);
    assert_eq!(moved, ["new-driver.a new/new-driver.a", "old-driver.a old/old-driver.a"]);

    let report = diff(&sandbox, "lib/list.json lib/new-driver.a", 1);
    assert_eq!(rows(&report["files"], &["file", "change"]), ["old-driver.a removed"]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn static_kernels_are_the_same_under_another_compilation_id() {
    let sandbox = Sandbox::new();
    let source = "static __global__ void hidden(int *data) { *data = 1; }
        namespace { __global__ void nameless(int *data) { *data = 2; } }
        void launch() { hidden<<<1, 1>>>(nullptr); nameless<<<1, 1>>>(nullptr); }";
    for build in ["one", "two"] {
        sandbox.compile_rdc(19, &format!("{build}.o"), source);
        sandbox.fatsaw(&format!("relink {build}.o -o {build}.a")).succeeds();
        sandbox.write(&format!("{build}.cu"), source);
        let flags = format!("-arch=sm_80 -rdc=true -fatbin {build}.cu -o {build}.fatbin");
        sandbox.cuda("nvcc").args(&flags).succeeds();
    }
    for extension in ["a", "fatbin"] {
        let [one, two] = ["one", "two"].map(|build| {
            let listing = sandbox.fatsaw(&format!("list --kernels {build}.{extension}")).json();
            rows(&listing["kernels"], &["name"])
        });
        assert!(one.len() == 2 && one.iter().all(|name| !two.contains(name)), "{one:?} {two:?}");

        // The images may differ in size, since the ids may differ in length.
        let arguments = format!("diff --json one.{extension} two.{extension}");
        let finished = sandbox.fatsaw(&arguments).finish();
        assert!(matches!(finished.status, Some(0 | 1)), "{}", finished.stderr);
        let report: Value = serde_json::from_slice(&finished.stdout).unwrap();
        assert_eq!([&report["kernels_compared"], &report["kernels"]], [&json!(true), &json!([])]);
    }
}

#[test]
fn what_was_not_read_is_neither_equal_nor_gone() {
    let sandbox = Sandbox::with_corpus(19, "alpha_kernel.o");
    let object = sandbox.read("alpha_kernel.o");
    sandbox.write("sound/a.o", &object);
    sandbox.write("cut/a.o", &object[..object.len() / 2]);
    sandbox.write("hidden/a-1-py3-none-any.whl", b"PK\x03\x04 and no more");
    sandbox.object_with_section("gcc.o", ".gnu.offload_lto_.opts,\"e\"", b"code");
    copy(&sandbox, "gcc.o", "gcc/a.o");
    save(&sandbox, "gcc.json", "gcc", 0);

    for (release, cause) in
        [("cut", "cut/a.o"), ("hidden", "damaged wheel"), ("gcc", "GCC"), ("gcc.json", "GCC")]
    {
        for arguments in [format!("sound {release}"), format!("{release} sound")] {
            let report = diff(&sandbox, &arguments, 2);
            assert_eq!([&report["complete"], &report["files"]], [&json!(false), &json!([])]);
            assert_eq!(elements(&report["not_compared"]).len(), 1);
        }
        let comment = text(&sandbox, &format!("--markdown {release} {release}"), 2);
        assert_mentions(&comment, &["incomplete", cause]);
        assert!(!comment.contains("no difference"), "{comment}");
    }

    save(&sandbox, "cut.json", "cut", 2);
    sandbox.fatsaw("diff cut.json cut.json").refuses(&["cut.json", "incomplete", "cut/a.o"]);
    sandbox.write("later.json", r#"{"schema": 2}"#);
    sandbox.fatsaw("diff later.json sound").refuses(&["later.json", "schema 2"]);
    assert_eq!(text(&sandbox, "absent sound", 2), "");
    sandbox.fatsaw("diff - sound").refuses(&["-: the file is empty"]);
}

#[test]
fn copies_of_a_kernel_are_compared_in_any_order() {
    let sandbox = Sandbox::new();
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..20 {
        let mut copies = Vec::from_iter((0..6).map(|_| ("lib.so", "k", random.u64(1..4) * 8)));
        write_listing(&sandbox, "old.json", &copies);
        random.shuffle(&mut copies);
        write_listing(&sandbox, "same.json", &copies);
        diff(&sandbox, "old.json same.json", 0);

        let before = copies[0].2;
        copies[0].2 = before % 24 + 8;
        write_listing(&sandbox, "new.json", &copies);
        let kernel = &diff(&sandbox, "old.json new.json", 1)["kernels"][0];
        let registers = [&kernel["old"]["registers"], &kernel["new"]["registers"]];
        assert_eq!(registers, [before, copies[0].2]);
    }
    write_listing(&sandbox, "old.json", &[("lib.so", "k", 8)]);
    write_listing(&sandbox, "new.json", &[("lib.so", "k", 8); 2]);
    assert_mentions(&text(&sandbox, "old.json new.json", 1), &["copies:1->2"]);
}

#[test]
fn files_of_one_name_keep_their_folders_under_any_prefix() {
    let sandbox = Sandbox::new();
    for (listing, files) in [
        ("old.json", ["/opt/a/x.so.1", "/opt/b/x.so.2", "/opt/y-1.9.so", "/opt/k_gfx908.co"]),
        ("new.json", ["v/2/a/x.so.2", "v/2/b/x.so.3", "v/2/y-1.10.so", "v/2/k_gfx942.co"]),
    ] {
        let kernels = Vec::from_iter(files.into_iter().zip(8..).map(|(it, n)| (it, "k", n)));
        write_listing(&sandbox, listing, &kernels);
    }
    let report = diff(&sandbox, "old.json new.json", 1);
    let files = rows(&report["files"], &["file", "change"]);
    assert_eq!(files, ["/opt/k_gfx908.co removed", "v/2/k_gfx942.co added"]);
    assert_eq!(rows(&report["kernels"], &["change"]), ["removed", "added"]);
}

#[test]
fn markdown_keeps_names_as_code_and_fits_a_comment() {
    let sandbox = Sandbox::new();
    let mut names = vec![r"a|b\|c`<b>@all #1 [x](y) *z*".to_owned(), "line\n# break".to_owned()];
    names.extend((0..600).map(|index| format!("z{index}{}", "é".repeat(300))));
    for (listing, registers) in [("old.json", 8), ("new.json", 16)] {
        let kernels = Vec::from_iter(names.iter().map(|name| ("`|.so", &**name, registers)));
        write_listing(&sandbox, listing, &kernels);
    }
    let comment = text(&sandbox, "--markdown --rows 1000 old.json new.json", 1);
    assert!((30_000..65_536).contains(&comment.len()), "{} bytes", comment.len());

    let mut code = Vec::new();
    let mut prose = String::new();
    for event in Parser::new_ext(&comment, Options::ENABLE_TABLES) {
        match event {
            Event::Code(text) => code.push(text.into_string()),
            Event::Text(text) => prose += &text,
            Event::Html(html) | Event::InlineHtml(html) => panic!("{html}"),
            _ => {}
        }
    }
    for name in [r"a|b\x5c|c\x60<b>@all #1 [x](y) *z*", r"line\x0a# break", r"\x60|.so"] {
        assert!(code.iter().any(|it| it == name), "{name} in {:?}", &code[..9]);
    }
    assert!(!prose.contains(['@', '#', '|', '`', 'é']), "{prose}");
    let shown = code.iter().filter(|it| *it == "sm_80").count();
    assert_mentions(&prose, &[&format!("Left out {} more rows", names.len() - shown)]);
}
