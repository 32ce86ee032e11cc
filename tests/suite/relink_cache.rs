//! The cache of linked images.

use std::os::unix::fs::{MetadataExt, PermissionsExt};

use crate::support::*;

const LIBRARIES: &str = "libalpha.a libbeta.a libgamma.a";

/// Relinks through the cache, and returns how many images were linked and how many were hits.
fn relink(sandbox: &Sandbox, arguments: &str) -> (u64, u64) {
    let summary = sandbox.fatsaw(&format!("relink --cache-dir cache {arguments}")).json();
    (summary["links"].as_u64().unwrap(), summary["cache_hits"].as_u64().unwrap())
}

fn entries(sandbox: &Sandbox) -> Vec<String> {
    sandbox
        .files("cache")
        .into_iter()
        .filter(|name| !name.ends_with('/') && !name.ends_with("/ledger"))
        .collect()
}

#[test]
fn output_is_the_same_with_a_cold_a_warm_or_no_cache_and_for_any_number_of_jobs() {
    let sandbox = Sandbox::with_corpus(22, LIBRARIES);
    for form in ["a", "o"] {
        let relink = |options: &str| {
            let hits = sandbox
                .fatsaw(&format!("relink {LIBRARIES} {options} -o out.{form}"))
                .json()["cache_hits"]
                .clone();
            (hits.as_u64().unwrap(), sandbox.read(&format!("out.{form}")))
        };
        let (_, expected) = relink("-j1");
        assert!(relink(&format!("-j7 --cache-dir {form}-cache")) == (0, expected.clone()));
        assert!(relink(&format!("-j2 --cache-dir {form}-cache")) == (6, expected));
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn an_edit_relinks_only_the_images_that_it_reaches() {
    let sandbox = Sandbox::new();
    let unit = |name: &str, factor: u32, host: u32| {
        let kernel = format!(
            "__global__ void {name}_kernel(int *data) {{ *data = step(*data) * {factor}; }}"
        );
        let source = format!(
            "static __device__ int step(int x) {{ return x + 1; }}\n{kernel}\nint {name}_host = {host};\nLAUNCHER({name})"
        );
        sandbox.compile_rdc(19, &format!("{name}.o"), &source);
    };
    let relink = || relink(&sandbox, "first.o second.o -o out.a");

    unit("first", 3, 0);
    unit("second", 5, 0);
    assert_eq!(relink(), (2, 0));
    assert_eq!(relink(), (0, 2));
    let before = sandbox.read("out.a");

    unit("first", 3, 1);
    assert_eq!(relink(), (0, 2), "after a host-only edit");
    assert!(sandbox.read("out.a") != before);
    unit("first", 7, 1);
    assert_eq!(relink(), (1, 1), "after an edit to one kernel");

    assert_eq!(sandbox.link_and_record("first second", "out.a").image_count(), 2);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn options_the_linker_and_the_files_that_arguments_name_are_in_the_key() {
    let sandbox = Sandbox::with_corpus(19, "libalpha.a");
    let relink =
        |options: &str| relink(&sandbox, &format!("libalpha.a --target gfx908 {options} -o out.a"));
    let newer_linker = format!("--llvm {}", llvm_prefix(22).display());
    let with_file = "-Xdevice-linker --symbol-ordering-file=order";
    sandbox.write("order", "");
    for options in ["", "-O1", "-Xdevice-linker --build-id", &newer_linker, with_file] {
        assert_eq!([relink(options), relink(options)], [(1, 0), (0, 1)], "{options}");
    }
    sandbox.write("order", "# edited\n");
    assert_eq!(relink(with_file), (1, 0));
}

#[test]
fn a_library_that_the_linker_searches_for_is_never_cached() {
    let sandbox = Sandbox::with_corpus(19, "libalpha.a");
    sandbox.write("libextra.a", "!<arch>\n");
    sandbox.write("thin.a", "!<thin>\n");
    sandbox.write("script.ld", "/* more */ INPUT(libextra.a)");
    for extra in ["-L. -Xdevice-linker -lextra", "thin.a", "script.ld"] {
        let arguments = &format!("libalpha.a --target gfx908 -Xdevice-linker {extra} -o out.a");
        assert_eq!([relink(&sandbox, arguments), relink(&sandbox, arguments)], [(1, 0), (1, 0)]);
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_rebuilt_shared_library_of_llvm_is_a_miss() {
    let sandbox = Sandbox::with_corpus(19, "libalpha.a");
    sandbox.write("llvm/lib/libLLVM.so.19", "one build");
    sandbox.write_script("llvm/bin/ld.lld", "exec /usr/lib/llvm-19/bin/ld.lld \"$@\"");
    let relink = || relink(&sandbox, "libalpha.a --target gfx908 --llvm llvm -o out.a");
    assert_eq!([relink(), relink()], [(1, 0), (0, 1)]);
    sandbox.write("llvm/lib/libLLVM.so.19", "another build");
    assert_eq!(relink(), (1, 0));
}

#[test]
fn a_damaged_entry_is_a_miss_and_is_replaced() {
    let sandbox = Sandbox::with_corpus(19, "libalpha.a libbeta.a");
    let relink = || relink(&sandbox, "libalpha.a libbeta.a -o out.a");
    assert_eq!(relink(), (4, 0));
    let expected = sandbox.read("out.a");
    let [flipped, cut, swapped, sound] = &entries(&sandbox)[..] else {
        panic!("{:?}", entries(&sandbox))
    };
    let mut bytes = sandbox.read(flipped);
    bytes[1000] ^= 1;
    sandbox.write(flipped, bytes);
    sandbox.write(cut, &sandbox.read(cut)[..7]);
    sandbox.write(swapped, sandbox.read(sound));
    assert_eq!([relink(), relink()], [(3, 1), (0, 4)]);
    assert!(sandbox.read("out.a") == expected);
}

#[test]
fn past_its_size_the_least_recently_used_entries_go() {
    let sandbox = Sandbox::with_corpus(19, LIBRARIES);
    let relink = |library: &str, size: usize| {
        relink(&sandbox, &format!("lib{library}.a --target gfx908 --cache-size {size} -o out.a"))
    };
    let total = || entries(&sandbox).iter().map(|entry| sandbox.read(entry).len()).sum::<usize>();
    for library in ["alpha", "beta", "gamma"] {
        relink(library, 1 << 30);
    }
    let capacity = total() - 1;
    std::fs::remove_dir_all(sandbox.path("cache")).unwrap();

    let history = ["alpha", "beta", "alpha", "gamma", "alpha", "gamma", "beta"];
    assert_eq!(history.map(|library| relink(library, capacity).1), [0, 0, 1, 0, 1, 1, 0]);
    assert!(total() <= capacity);
}

#[test]
fn concurrent_runs_share_a_cache_that_is_too_small_for_them() {
    let sandbox = Sandbox::with_corpus(19, LIBRARIES);
    sandbox.fatsaw(&format!("relink {LIBRARIES} -o expected.a")).succeeds();
    std::thread::scope(|scope| {
        for run in 0..4 {
            let sandbox = &sandbox;
            scope.spawn(move || {
                let finished = sandbox
                    .fatsaw(&format!(
                        "relink -q {LIBRARIES} --cache-dir cache --cache-size 16K -o {run}.a"
                    ))
                    .succeeds();
                assert_eq!(finished.stderr, "");
                assert!(sandbox.read(&format!("{run}.a")) == sandbox.read("expected.a"));
            });
        }
    });
}

#[test]
fn the_environment_turns_it_on_and_the_summary_counts_hits() {
    let sandbox = Sandbox::with_corpus(19, "libalpha.a");
    let summary = |folder: &str| {
        sandbox
            .fatsaw("relink libalpha.a -o out.a")
            .env("FATSAW_CACHE_DIR", folder)
            .succeeds()
            .stderr
    };
    assert!(!summary("").contains("hit"));
    assert_eq!(sandbox.files(""), ["libalpha.a", "out.a", "scratch/"]);
    assert_mentions(&summary("cache"), &["2 images", "2 linked", "0 cache hits", " s\n"]);
    assert_mentions(&summary("cache"), &["0 linked", "2 cache hits"]);
    // A cache that cannot be written costs time, but not the build.
    assert_mentions(&summary("libalpha.a/cache"), &["warning", "libalpha.a/cache", "2 linked"]);
}

#[test]
fn the_cache_verb_trims_only_if_its_command_line_gives_a_size() {
    let sandbox = Sandbox::with_corpus(19, "libalpha.a");
    relink(&sandbox, "libalpha.a -o out.a");
    let cache = || sandbox.fatsaw("cache --cache-dir cache");
    assert_eq!(cache().env("FATSAW_CACHE_SIZE", "1").json()["entries"], 2);
    assert_eq!(cache().args("--cache-size 1").json()["entries"], 0);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_link_touches_only_its_own_entries() {
    let sandbox = Sandbox::with_corpus(19, LIBRARIES);
    relink(&sandbox, "libalpha.a -o out.a");
    for number in 0..1000 {
        sandbox.write(&format!("cache/results-v3/{number:064}"), "");
    }
    let calls_about_others = |arguments: &str| {
        let strace = sandbox.command("strace").args("-f -qq -e trace=%file -o calls");
        let relink =
            strace.arg(env!("CARGO_BIN_EXE_fatsaw")).args("relink --cache-dir cache -o out.a");
        relink.args(arguments).succeeds();
        String::from_utf8(sandbox.read("calls")).unwrap().matches(&"0".repeat(60)).count()
    };
    assert_eq!(calls_about_others("libbeta.a"), 0);
    assert!(calls_about_others("libgamma.a --cache-size 1K") >= 1000, "a full cache is trimmed");
}

/// Only root can be two users. Anyone else still checks the modes that let a second user in.
#[test]
#[ignore = "needs scripts/install-tools"]
fn two_users_share_a_folder_that_their_group_can_write() {
    const TEAM: u32 = 60_000;
    let sandbox = Sandbox::with_corpus(19, "libalpha.a libbeta.a");
    let place = tempfile::tempdir().unwrap();
    let path = |name: &str| place.path().join(name);
    let is_root = path("").metadata().unwrap().uid() == 0;
    let copy =
        sandbox.command("install").args("libalpha.a libbeta.a").arg(env!("CARGO_BIN_EXE_fatsaw"));
    copy.arg(path("")).succeeds();
    for (folder, mode) in [("", 0o777), ("cache", 0o2770)] {
        std::fs::create_dir_all(path(folder)).unwrap();
        std::os::unix::fs::chown(path(folder), None, is_root.then_some(TEAM)).unwrap();
        std::fs::set_permissions(path(folder), PermissionsExt::from_mode(mode)).unwrap();
    }

    let as_user = |user: u32, arguments: &str| {
        let switch = format!("setpriv --reuid {user} --regid {user} --groups {TEAM}");
        let switch = if is_root { &switch } else { "" };
        let script = format!(
            "cd \"$0\" && umask 077 && TMPDIR=. exec {switch} ./fatsaw {arguments} --cache-dir cache"
        );
        let finished = sandbox.shell(&(script + " --json")).arg(path("")).succeeds();
        assert!(!finished.stderr.contains("warning"), "{}", finished.stderr);
        serde_json::from_slice::<serde_json::Value>(&finished.stdout).unwrap()
    };
    assert_eq!(as_user(60_001, "relink libalpha.a -o 1.a")["links"], 2);
    assert_eq!(as_user(60_002, "relink libalpha.a libbeta.a -o 2.a")["cache_hits"], 2);
    assert_eq!(as_user(60_001, "relink libbeta.a -o 3.a")["cache_hits"], 2);
    for file in path("cache/results-v3").read_dir().unwrap() {
        assert_eq!(file.unwrap().metadata().unwrap().mode() & 0o777, 0o660);
    }
    assert_eq!(as_user(60_002, "cache --cache-size 1")["entries"], 0);
}
