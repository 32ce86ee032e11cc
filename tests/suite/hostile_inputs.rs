//! Names and sizes that would hurt a careless tool.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use crate::support::bytes::{Method, bundle, compressed_bundle, offload_binary};
use crate::support::*;

const ID: &str = "hipv4-amdgcn-amd-amdhsa--gfx90a";

/// A GNU archive without an index, which keeps any bytes as a name.
fn archive(members: &[(&[u8], &[u8])]) -> Vec<u8> {
    let member = |name: &str, data: &[u8]| {
        [format!("{name:48}{:<10}`\n", data.len()).as_bytes(), data, &b"\n"[..data.len() % 2]]
            .concat()
    };
    let mut names = Vec::new();
    let mut body = Vec::new();
    for (name, data) in members {
        body.extend(member(&format!("/{}", names.len()), data));
        names.extend([name, &b"/\n"[..]].concat());
    }
    [b"!<arch>\n".to_vec(), member("//", &names), body].concat()
}

#[test]
fn target_ids_and_member_names_lead_nowhere_and_overwrite_nothing() {
    let sandbox = Sandbox::new();
    let ids = ["/../../x", "/../x", "_.._x", "/../X", "/manifest.json", "\0"]
        .map(|end| format!("{ID}{end}"));
    let contents: Vec<String> = (0..ids.len()).map(|number| format!("image {number}")).collect();
    let entries: Vec<_> =
        ids.iter().zip(&contents).map(|(id, data)| (&**id, data.as_bytes())).collect();
    let bundled = bundle(&entries);
    let lone = offload_binary(0, 3, "../../triple", "", b"image 6");
    sandbox.write(
        "in.a",
        archive(&[(b"../../up.o", &bundled), (b"/root.o", &lone), (b"..", &bundled)]),
    );
    sandbox.fatsaw("extract --host in.a -o a/b/out").succeeds();

    let outside: Vec<_> =
        sandbox.files("").into_iter().filter(|file| !file.starts_with("a/b/out/")).collect();
    assert_eq!(outside, ["a/", "a/b/", "in.a", "scratch/"]);
    let manifest: serde_json::Value =
        serde_json::from_slice(&sandbox.read("a/b/out/manifest.json")).unwrap();
    let read = |path: &String| String::from_utf8(sandbox.read(&format!("a/b/out/{path}"))).unwrap();
    let extracted: Vec<String> = rows(&manifest["images"], &["path"]).iter().map(read).collect();
    assert_eq!(extracted, [&contents[..], &["image 6".to_owned()], &contents].concat());
}

#[test]
fn no_verb_lets_a_control_character_reach_the_terminal() {
    const ESCAPE: &str = "\x1b[2J\x07\u{9b}\u{202e}";
    let sandbox = Sandbox::with_corpus(19, "alpha_kernel.o alpha_device.o");
    // The disguises are as long as the names that they replace, in host symbols, device symbols
    // and target ids.
    let disguise = |file: &str| {
        let mut data = sandbox.read(file);
        for (old, new) in [("alpha_", "a\x1b[2J\x07"), ("gfx908", "gfx9\x1b\x07")] {
            let places: Vec<usize> = memchr::memmem::find_iter(&data, old).collect();
            places
                .into_iter()
                .for_each(|at| data[at..][..old.len()].copy_from_slice(new.as_bytes()));
        }
        data
    };
    let kernel = disguise("alpha_kernel.o");
    let device = disguise("alpha_device.o");
    let name = format!("m{ESCAPE}.o");
    let whole = archive(&[(name.as_bytes(), &kernel), (name.as_bytes(), &device)]);
    let twice = archive(&[
        (name.as_bytes(), &kernel),
        (name.as_bytes(), &device),
        (name.as_bytes(), &device),
    ]);
    let commands = "list, list --json, list --sections, list --symbols, list --uri, list --kernels, list --by member,\
        list --by target, extract -o out, strip --dry-run, dedupe --dry-run, rename --dry-run --regex a=b,\
        redefine --dry-run --regex a=b, groups, groups --dot, groups --json, relink --dry-run -o out.a,\
        relink -v -o out.a, relink --target gfx90a -v -o out.a, verify, verify --json, verify --no-rdc, explain,\
        prune --keep gfx90a --dry-run, prune --keep sm_80 --dry-run, compress --dry-run, list --kind, list x --member, completions";
    let file = format!("f{ESCAPE}.a");
    for contents in [&whole[..], &twice, &whole[..whole.len() - 99]] {
        sandbox.write(&file, contents);
        for command in commands.split(',') {
            let finished = sandbox.fatsaw(command).arg(&file).finish();
            assert!(matches!(finished.status, Some(0..=2)), "{command}: {}", finished.stderr);
            let printed = finished.text() + &finished.stderr;
            assert!(
                !printed.contains(['\x1b', '\x07', '\u{9b}', '\u{202e}']),
                "{command}: {printed:?}"
            );
        }
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn names_that_are_not_utf8_work_from_start_to_end() {
    let sandbox = Sandbox::with_corpus(19, "alpha_kernel.o alpha_device.o");
    let kernel = sandbox.read("alpha_kernel.o");
    let device = sandbox.read("alpha_device.o");
    let input = OsStr::from_bytes(b"biblioth\xe8que.a");
    let output = OsStr::from_bytes(b"li\xe9e.a");
    std::fs::write(
        sandbox.path("").join(input),
        archive(&[(b"\xff.o", &kernel), (b"\xfe.o", &device)]),
    )
    .unwrap();
    let listed = sandbox.fatsaw("list --target gfx908").arg(input).json();
    assert_eq!(
        rows(&listed["images"], &["file", "member"]),
        [r"biblioth\xe8que.a \xff.o", r"biblioth\xe8que.a \xfe.o"]
    );

    sandbox.write("arguments", [input.as_bytes(), b" -o ", output.as_bytes()].concat());
    sandbox.fatsaw("relink @arguments").succeeds();
    sandbox.fatsaw("redefine --in-place alpha_run=renamed_run").arg(output).succeeds();
    sandbox.fatsaw("verify --no-rdc").arg(output).succeeds();
    assert!(
        sandbox
            .command("ar")
            .arg("t")
            .arg(output)
            .succeeds()
            .stdout
            .starts_with(b"\xff.o\n\xfe.o\n")
    );
    sandbox.command("mv").arg(output).arg("linked.a").succeeds();
    assert_eq!(
        sandbox.link_and_record("renamed", "linked.a").names("launch"),
        ["_Z12alpha_kernelPf"]
    );
}

fn refuses_within_limits(file: &[u8], words: &[&str]) {
    verbs_refuse_within_limits(&["list", "extract -o out"], file, words);
}

/// Runs with 256 MB for heap and stacks, and 5 seconds of CPU time.
fn verbs_refuse_within_limits(verbs: &[&str], file: &[u8], words: &[&str]) {
    let sandbox = Sandbox::new();
    sandbox.write("hostile", file);
    for verb in verbs {
        let limited = sandbox
            .command("prlimit")
            .args("--data=256000000 --cpu=5")
            .env("RAYON_NUM_THREADS", "2");
        limited
            .arg(env!("CARGO_BIN_EXE_fatsaw"))
            .args(verb)
            .arg("hostile")
            .refuses(&[&["hostile"], words].concat());
    }
}

#[test]
fn a_claim_past_a_limit_is_refused_at_once() {
    let plain = bundle(&[(ID, b"code")]);
    let with_u64 = |mut data: Vec<u8>, at: usize, value: u64| {
        data[at..][..8].copy_from_slice(&value.to_le_bytes());
        data
    };
    let compressed = compressed_bundle(3, Method::Zstd, &plain);
    refuses_within_limits(&with_u64(compressed.clone(), 16, 1 << 40), &["limit of 16 GiB"]);
    // Listing inflates only the table of entries.
    verbs_refuse_within_limits(
        &["extract -o out"],
        &with_u64(compressed, 16, 15 << 30),
        &["damaged"],
    );
    refuses_within_limits(&with_u64(plain, 24, u64::MAX), &["damaged"]);
    refuses_within_limits(
        &with_u64(offload_binary(2, 3, "t", "a", b"code"), 48, 1 << 60),
        &["limit of 256"],
    );
}

#[test]
fn a_name_past_its_limit_is_refused() {
    let long = "x".repeat(5000);
    refuses_within_limits(&archive(&[(long.as_bytes(), b"data")]), &["limit of 4096"]);
    refuses_within_limits(&offload_binary(2, 3, &long, "a", b"code"), &["limit of 1024"]);
    let sandbox = Sandbox::new();
    sandbox.object_with_section(
        "in.o",
        &format!(".hip_fatbin{long},\"a\""),
        &bundle(&[(ID, b"code")]),
    );
    refuses_within_limits(&sandbox.read("in.o"), &["limit of 1024"]);
}

#[test]
fn sections_that_share_one_name_or_one_container_are_not_read_over_and_over() {
    let sandbox = Sandbox::new();
    let repeated = |section: &str, contents: &[u8]| {
        sandbox.object_with_section("in.o", section, contents);
        let mut data = sandbox.read("in.o");
        let file = elf::parse(&data);
        let index = file
            .section_headers
            .iter()
            .position(|header| header.sh_size == contents.len() as u64)
            .unwrap();
        let start = file.header.e_shoff as usize;
        let count = file.header.e_shnum;
        data.extend(data[start + 64 * index..][..64].repeat(9000));
        data[60..62].copy_from_slice(&(count + 9000).to_le_bytes());
        data
    };
    refuses_within_limits(&repeated(&"x".repeat(100_000), b"plain data"), &["limit of 64 times"]);
    refuses_within_limits(
        &repeated(".hip_fatbin,\"a\"", &bundle(&[(ID, &[1; 9000])])),
        &["overlap"],
    );
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn the_job_is_done_where_no_thread_can_be_started() {
    let sandbox = Sandbox::with_corpus(19, "libalpha.a");
    let listed =
        sandbox.fatsaw("list libalpha.a").env("RUST_MIN_STACK", (1u64 << 60).to_string()).json();
    assert_eq!(elements(&listed["images"]).len(), 4);
    let relink = sandbox
        .fatsaw("relink libalpha.a -o out.a")
        .env("RUST_MIN_STACK", (1u64 << 60).to_string());
    relink.refuses(&["cannot start a thread", "-j"]);
}

#[test]
fn data_that_inflates_past_the_memory_is_an_error_and_no_crash() {
    let mut encoder = zstd::Encoder::new(Vec::new(), 1).unwrap();
    std::io::Write::write_all(&mut encoder, &bundle(&[(ID, b"code")])).unwrap();
    let zeros = zstd::bulk::compress(&vec![0; 16 << 20], 1).unwrap();
    let frames = [encoder.finish().unwrap(), zeros.repeat(512)].concat();
    let sizes = [32 + frames.len() as u64, 8 << 30, 0].map(u64::to_le_bytes);
    let bomb = [b"CCOB\x03\0\x01\0", sizes.as_flattened(), &frames].concat();
    verbs_refuse_within_limits(&["extract -o out"], &bomb, &["memory"]);
}

#[test]
fn a_thin_archive_cannot_name_an_endless_device() {
    let thin = [b"!<thin>\n", &archive(&[(b"/dev/zero", b"")])[8..]].concat();
    refuses_within_limits(&thin, &["/dev/zero", "no regular file"]);
}

#[test]
fn nesting_is_refused() {
    let inner = compressed_bundle(3, Method::Zstd, &bundle(&[(ID, b"code")]));
    refuses_within_limits(&compressed_bundle(3, Method::Zstd, &inner), &["no bundle"]);
    refuses_within_limits(
        &archive(&[(b"inner.a", &archive(&[(b"x.o", &inner)]))]),
        &["archive inside an archive"],
    );
    let sandbox = Sandbox::new();
    sandbox.write("loop", "@loop @loop");
    sandbox.fatsaw("list @loop").refuses(&["loop", "16 deep"]);
}

#[test]
fn a_linker_script_that_poses_as_a_library_is_explained() {
    let sandbox = Sandbox::new();
    let script = sandbox.run("cc -print-file-name=libc.so");
    for verb in ["list", "relink -o out.a", "strip -o out.a", "verify"] {
        sandbox.fatsaw(verb).arg(script.trim()).refuses(&["libc.so", "linker script", "GROUP"]);
    }
}
