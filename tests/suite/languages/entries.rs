//! Clang 19 writes short entries, and clang 20 long ones under the same section names. Later
//! versions write long ones under another name.

use super::hip::NEW_DRIVER;
use super::*;

/// Makes `NAME.o` with a kernel, whose body may call `next`, and its variable.
fn compile(sandbox: &Sandbox, clang: u32, name: &str, body: &str) {
    let source = format!(
        "__device__ int next(); __device__ int {name}_count;
         __global__ void {name}_kernel(int *data) {{ *data = {name}_count; {body} }} LAUNCHER({name})"
    );
    let flags = format!("{NEW_DRIVER} -mcode-object-version=5");
    sandbox.compile_hip(clang, &flags, &format!("{name}.o"), &source);
}

fn compile_next(sandbox: &Sandbox, clang: u32) {
    let flags = format!("{NEW_DRIVER} -mcode-object-version=5");
    sandbox.compile_hip(clang, &flags, "next.o", "__device__ int next() { return 7; }");
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn long_entries_share_an_image_whatever_their_sections_are_called() {
    let sandbox = Sandbox::new();
    compile(&sandbox, 19, "short", "");
    compile(&sandbox, 20, "named", "*data += next();");
    compile(&sandbox, 22, "shared", "*data += next();");
    // This object has no entries, and so no layout of its own.
    compile_next(&sandbox, 20);
    for split in ["auto", "none"] {
        let inputs = format!("short.o next.o named.o shared.o --split {split} -o out.a");
        assert_eq!(relink(&sandbox, &inputs).json()["groups"], 2);
        let recording = sandbox.link_and_record("short named shared", "out.a");
        let [short, named, shared] = recording.images("launch", "")[..] else { panic!() };
        assert!(short != named && named == shared);
        assert_eq!(
            sorted(recording.names("variable")),
            ["named_count", "shared_count", "short_count"]
        );
        sandbox.fatsaw("verify program").succeeds();
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn an_object_without_entries_fits_either_layout() {
    for (with_entries, without) in [(19, 22), (20, 19)] {
        let sandbox = Sandbox::new();
        compile(&sandbox, with_entries, "user", "*data += next();");
        compile_next(&sandbox, without);
        relink(&sandbox, "next.o user.o -o out.a").succeeds();
        assert_eq!(sandbox.link_and_record("user", "out.a").names("variable"), ["user_count"]);
    }
}

/// The modules of a newer `opt` name it as their producer.
#[test]
#[ignore = "needs scripts/install-tools"]
fn the_layout_is_not_that_of_the_modules_producer() {
    let sandbox = Sandbox::new();
    compile(&sandbox, 19, "edited", "");
    sandbox.fatsaw("extract edited.o --host -o parts").succeeds();
    let module = sandbox.files("parts").into_iter().find(|file| file.ends_with(".bc")).unwrap();
    sandbox.llvm(22, "opt").args(&format!("{module} -o {module}")).succeeds();
    relink(&sandbox, "parts -o out.a").succeeds();
    assert_eq!(sandbox.link_and_record("edited", "out.a").names("variable"), ["edited_count"]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn both_layouts_in_one_section_are_read_and_refused() {
    let sandbox = Sandbox::new();
    compile(&sandbox, 19, "short", "");
    compile(&sandbox, 20, "long", "");
    sandbox.run("ld -r long.o short.o -o merged.o");
    relink(&sandbox, "merged.o -o out.a").refuses(&["merged.o", "clang 19 or older", "clang 20"]);
    let said = sandbox.fatsaw("explain merged.o").exits(1).text();
    assert_mentions(&said, &["mixed-drivers", "clang 19 or older", "new driver of clang 20"]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn checks_read_the_names_in_long_entries_of_either_section() {
    let sandbox = Sandbox::new();
    compile(&sandbox, 20, "named", "");
    compile(&sandbox, 22, "shared", "");
    let said = sandbox.fatsaw("explain named.o shared.o").exits(1).text();
    assert_mentions(&said, &["mixed-drivers", "named.o from the new driver of clang 20"]);

    // This link makes no image.
    sandbox.link_program("named", "named.o");
    let said = sandbox.fatsaw("verify program").exits(1).text();
    assert_mentions(&said, &["entry-without-image", "named_kernel", "named_count"]);
}
