//! `rename` and `redefine`.

use super::meaning::{meaning, names, names_with};
use crate::support::*;

/// `libplugins.a`, whose `count` walks a section that another member fills, and `main.o`, which has
/// such a section too. The program returns the library's count times ten, plus its own.
fn plugins() -> Sandbox {
    let sandbox = Sandbox::new();
    let entry = |name| format!("__attribute__((section(\"plugins\"))) void *{name} = &{name};\n");
    let walk = "extern void *__start_plugins[], *__stop_plugins[];\n#define COUNT (__stop_plugins - __start_plugins)\n";
    sandbox.compile_host("cc", "fill.c", &(entry("first") + &entry("second")));
    sandbox.compile_host(
        "cc",
        "walk.c",
        &format!("{walk}extern void *first;\nint count(void) {{ return first ? COUNT : 0; }}"),
    );
    let main = "int count(void);\nint main(void) { return count() * 10 + COUNT; }";
    sandbox.compile_host("cc", "main.c", &format!("{walk}{}{main}", entry("own")));
    sandbox.run("ar rc libplugins.a fill.o walk.o");
    sandbox
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn bounds_and_relocations_follow_a_section_in_every_member() {
    let sandbox = plugins();
    assert_eq!(sandbox.status_of("main.o libplugins.a"), Some(33));
    sandbox.fatsaw("rename libplugins.a plugins=inner -o renamed.a").succeeds();
    assert_eq!(sandbox.status_of("main.o renamed.a"), Some(21));
    assert_eq!(names_with(&sandbox.read("renamed.a"), "section", "inner"), ["inner", ".relainner"]);

    sandbox.fatsaw("rename --regex libplugins.a ^plug(.*)=$1_2 -o pattern.a").succeeds();
    assert_eq!(
        names_with(&sandbox.read("pattern.a"), "symbol", "__st"),
        ["__stop_ins_2", "__start_ins_2"]
    );
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_rename_that_cannot_work_is_refused() {
    let sandbox = plugins();
    let refusals: [(&str, &[&str]); 9] = [
        ("redefine libplugins.a --map /dev/null", &["map file empty"]),
        ("rename libplugins.a plugins=.plugins", &["plugins", "C identifier"]),
        ("rename libplugins.a plugins=inner plugin=x", &["section plugin;", "--allow-missing"]),
        ("redefine libplugins.a count=total tally=x", &["symbol tally"]),
        ("redefine libplugins.a --regex ^z=y", &["^z"]),
        ("redefine libplugins.a --regex ^count$=", &["count", "without a name"]),
        ("redefine libplugins.a --entries x", &["entry section"]),
        ("redefine libplugins.a", &["OLD=NEW"]),
        (
            "redefine libplugins.a count=second",
            &["libplugins.a(fill.o)", "libplugins.a(walk.o)", "collide as second"],
        ),
    ];
    for (command, words) in refusals {
        sandbox.fatsaw(command).args("-o out.a").refuses(words);
    }
    sandbox.fatsaw("redefine libplugins.a count=total tally=x --allow-missing -o out.a").succeeds();
    assert!(sandbox.index("out.a").contains(&"total in walk.o".to_owned()));
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn pairs_patterns_and_maps_come_to_the_same() {
    let sandbox = plugins();
    sandbox.write(
        "map",
        "\u{feff}# old and new\r\n\r\nfirst \"first_v2\"\r\n  'second'\tsecond_v2 # too\r\n",
    );
    sandbox.fatsaw("redefine libplugins.a first=first_v2 second=second_v2 -o pairs.a").succeeds();
    sandbox.fatsaw("redefine libplugins.a --regex ^(first|second)$=$1_v2 -o pattern.a").succeeds();
    sandbox.fatsaw("redefine libplugins.a --map map -o map.a").succeeds();
    assert_eq!(
        sandbox.index("pairs.a"),
        ["first_v2 in fill.o", "second_v2 in fill.o", "count in walk.o"]
    );
    assert_eq!(sandbox.status_of("main.o pairs.a"), Some(33));
    assert!(
        sandbox.read("pairs.a") == sandbox.read("pattern.a")
            && sandbox.read("pairs.a") == sandbox.read("map.a")
    );
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_comdat_group_follows_its_signature() {
    let sandbox = Sandbox::new();
    let source = |value, user| {
        format!("inline int value() {{ return {value}; }}\nint {user}() {{ return value(); }}\n")
    };
    sandbox.compile_host("g++", "one.cpp", &source(1, "one"));
    sandbox.compile_host(
        "g++",
        "two.cpp",
        &(source(2, "two") + "int one();\nint main() { return one() * 10 + two(); }"),
    );
    assert_eq!(sandbox.status_of("one.o two.o"), Some(11));
    sandbox.fatsaw("redefine --in-place two.o _Z5valuev=own_value").succeeds();
    assert!(meaning(&sandbox.read("two.o")).iter().any(|line| line.contains("group own_value")));
    for linker in HOST_LINKERS {
        assert_eq!(sandbox.status_of(&format!("{linker} one.o two.o")), Some(12));
    }
}

#[test]
fn a_fat_binary_renamed_without_its_handle_gets_a_warning() {
    for clang in [16, 22] {
        let sandbox = Sandbox::with_corpus(clang, "alpha_kernel.o");
        let symbols = names(&sandbox.read("alpha_kernel.o"), "symbol");
        let named = |part| {
            symbols
                .iter()
                .find(|name| name.starts_with(part) && !name.ends_with("wrapper"))
                .unwrap()
        };
        let fat_binary = named("__hip_fatbin");
        let handle = named("__hip_gpubin_handle");
        for command in
            ["redefine alpha_kernel.o -o out.o", "objcopy alpha_kernel.o out.o --redefine-sym"]
        {
            let run = sandbox.fatsaw(&format!("{command} {fat_binary}=image")).succeeds();
            assert_mentions(&run.stderr, &["warning", handle, "wrong kernels"]);
        }
        let both = format!("redefine alpha_kernel.o -o out.o {fat_binary}=image {handle}=handle");
        assert_eq!(sandbox.fatsaw(&both).succeeds().stderr, "");
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn entries_are_renamed_in_every_generation() {
    for clang in CLANGS {
        let sandbox = Sandbox::new();
        sandbox.link_early_with_new_driver(clang, "solo");
        let before = names_with(&sandbox.read("solo.o"), "section", "_entries");
        assert_eq!(
            sandbox.fatsaw("redefine --in-place solo.o --entries mine").succeeds().stderr,
            ""
        );
        let after = sandbox.read("solo.o");
        assert_eq!(
            names_with(&after, "section", "_entries"),
            [0, 1].map(|at| format!("{}_mine", before[at]))
        );
        assert_eq!(names_with(&after, "symbol", ".entry_mine").len(), usize::from(clang <= 16));
        assert_eq!(
            sandbox.link_and_record("solo", "solo.o").names("function"),
            ["_Z11solo_kernelPi"]
        );

        sandbox.fatsaw("redefine solo.o --entries a.b -o out.o").refuses(&["a.b", "__start_"]);
        let run = sandbox.fatsaw("redefine solo_kernel.o --entries _mine -o out.o").succeeds();
        assert_mentions(&run.stderr, &["warning", "_entries_mine", "later device link"]);
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn lto_members_keep_their_index_entries_and_refuse_renames() {
    let sandbox = Sandbox::new();
    let source = |name| {
        format!(
            "int plain(void);\n__attribute__((section(\"{name}s\"))) int {name}(void) {{ return plain(); }}"
        )
    };
    sandbox.compile_host("clang-19 -flto", "llvm.c", &source("bit"));
    sandbox.compile_host("gcc -flto", "slim.c", &source("slim"));
    sandbox.compile_host("gcc -flto -ffat-lto-objects", "fat.c", &source("fat"));
    sandbox.compile_host("gcc", "plain.c", "int other;\nint plain(void) { return 3; }");
    sandbox.run("ar rcS lib.a llvm.o slim.o fat.o plain.o");
    let refusals = [
        ("redefine bit=x", "lib.a(llvm.o)"),
        ("rename bits=x", "lib.a(llvm.o)"),
        ("redefine slim=x", "lib.a(slim.o)"),
        ("redefine fat=x", "lib.a(fat.o)"),
        ("rename fats=x", "lib.a(fat.o)"),
        ("redefine plain=x", "lib.a(llvm.o)"),
        ("redefine --member slim|plain plain=x", "lib.a(slim.o)"),
    ];
    for (command, member) in refusals {
        sandbox.fatsaw(command).args("lib.a --in-place").refuses(&[member, "-flto"]);
    }
    sandbox.fatsaw("objcopy --redefine-sym slim=x lib.a").refuses(&["lib.a(slim.o)", "-flto"]);

    sandbox.fatsaw("redefine --in-place lib.a other=another").succeeds();
    let index: Vec<_> =
        sandbox.index("lib.a").into_iter().filter(|line| !line.starts_with("__gnu_lto")).collect();
    assert_eq!(
        index,
        [
            "bit in llvm.o",
            "slim in slim.o",
            "fat in fat.o",
            "another in plain.o",
            "plain in plain.o"
        ]
    );
    sandbox.compile_host(
        "gcc",
        "main.c",
        "int slim(void), fat(void);\nint main(void) { return slim() + fat(); }",
    );
    assert_eq!(sandbox.status_of("-flto main.o lib.a"), Some(6));
    sandbox.compile_host("gcc", "main.c", "int bit(void);\nint main(void) { return bit(); }");
    assert_eq!(sandbox.status_of(&format!("{} main.o lib.a", HOST_LINKERS[2])), Some(3));
}
