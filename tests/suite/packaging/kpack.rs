//! Libraries whose device code is in AMD's kpack archives. AMD's splitter is not packaged, so a real
//! library is changed as it would change it.

use rmp::encode::{write_array_len, write_map_len, write_str, write_uint};
use serde_json::{Value, json};

use super::*;

const SEARCH_PATH: &str = "../.kpack/blas_@GFXARCH@.kpack";
const LIBRARY: &str = "root/lib/libblas.so";

fn message_pack(value: &Value, out: &mut Vec<u8>) {
    match value {
        Value::String(text) => write_str(out, text).unwrap(),
        Value::Array(elements) => {
            write_array_len(out, elements.len() as u32).unwrap();
            elements.iter().for_each(|element| message_pack(element, out));
        }
        Value::Object(entries) => {
            write_map_len(out, entries.len() as u32).unwrap();
            for (key, value) in entries {
                write_str(out, key).unwrap();
                message_pack(value, out);
            }
        }
        number => _ = write_uint(out, number.as_u64().unwrap()).unwrap(),
    }
}

/// Returns the archive's path.
fn write_archive(sandbox: &Sandbox, root: &str, gpu: &str, indexes: &[u32]) -> String {
    let code = code_object(sandbox, gpu, &format!("{gpu}.hsaco"));
    let frame = zstd::bulk::compress(&code, 3).unwrap();
    let mut payload = (indexes.len() as u32).to_le_bytes().to_vec();
    let mut toc = json!({});
    for (ordinal, index) in indexes.iter().enumerate() {
        payload.extend([&(frame.len() as u32).to_le_bytes(), &frame[..]].concat());
        let row = json!({"type": "hsaco", "ordinal": ordinal, "original_size": code.len()});
        toc[format!("lib/libblas.so#{index}")] = json!({gpu: row});
    }
    let table = json!({"gfx_arches": [gpu], "compression_scheme": "zstd-per-kernel", "toc": toc,
                       "zstd_offset": 64, "zstd_size": payload.len()});
    let table_offset = (64 + payload.len() as u64).to_le_bytes();
    let mut archive = [b"KPAK\x01\0\0\0", &table_offset[..], &[0; 48], &payload].concat();
    message_pack(&table, &mut archive);
    let path = format!("{root}/.kpack/blas_{gpu}.kpack");
    sandbox.write(&path, archive);
    path
}

/// The library has two wrappers. `unnamed.so` lacks its reference.
fn with_library() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.compile_hip(22, TWO_TARGETS, "a.o", KERNEL);
    sandbox.compile_hip(22, TWO_TARGETS, "b.o", "__global__ void other() {}");
    sandbox.run("gcc -shared a.o b.o -o whole.so");

    let mut library = sandbox.read("whole.so");
    let [wrappers, bundles] = [".hipFatBinSegment", ".hip_fatbin"]
        .map(|name| elf::section(&library, name).as_ptr().addr() - library.as_ptr().addr());
    for index in [0, 1] {
        library[wrappers + 24 * index..][..4].copy_from_slice(b"HIPK");
        library[wrappers + 24 * index + 16] = index as u8;
    }
    // Only whole pages are cleared, so the end of the bundles stays.
    library[bundles..][..8192].fill(0);
    sandbox.write("unnamed.so", library);

    let mut reference = Vec::new();
    let map = json!({"kpack_search_paths": [SEARCH_PATH], "kernel_name": "lib/libblas.so"});
    message_pack(&map, &mut reference);
    sandbox.write("reference", reference);
    sandbox.write(LIBRARY, "");
    sandbox.run(&format!("objcopy --add-section .rocm_kpack_ref=reference unnamed.so {LIBRARY}"));
    sandbox
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn without_its_archives_a_library_fails_gates_and_is_no_damage() {
    let sandbox = with_library();
    let listing = sandbox.fatsaw(&format!("list {LIBRARY} unnamed.so")).json();
    assert!(elements(&listing["images"]).is_empty());
    assert_eq!(rows(&listing["unsupported"], &["cause"]), ["kpack", "kpack"]);
    assert_eq!(sorted_strings(&listing["unsupported"][0]["archives"]), [SEARCH_PATH]);
    for verb in ["list", "verify"] {
        let run = sandbox.fatsaw(&format!("{verb} {LIBRARY}")).succeeds();
        assert_mentions(&run.stderr, &["kpack archives", SEARCH_PATH]);
    }

    for library in [LIBRARY, "root", "unnamed.so"] {
        let report = sandbox.fatsaw(&format!("verify {library}")).json();
        assert!(elements(&report["findings"]).is_empty(), "{report}");
        for gate in ["--require-target gfx908", "--forbid-target gfx942", "--max-size 1G"] {
            let run = sandbox.fatsaw(&format!("verify {library} {gate}")).exits(1);
            assert_mentions(&run.text(), &["kpack"]);
        }
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn verify_looks_for_each_index_as_the_runtime_does() {
    let sandbox = with_library();
    let whole = write_archive(&sandbox, "root", "gfx942", &[0, 1]);
    write_archive(&sandbox, "root", "gfx11-generic", &[0, 1]);
    write_archive(&sandbox, "root", "gfx90a:xnack+", &[0, 1]);
    write_archive(&sandbox, "root", "gfx908", &[0]);
    let misnamed = write_archive(&sandbox, "root", "gfx1200", &[0, 1]);
    sandbox.run(&format!("mv {misnamed} root/.kpack/blas_gfx1201.kpack"));

    for input in [LIBRARY, "root"] {
        let verify =
            |gpus: &str| sandbox.fatsaw(&format!("verify {input} --require-target {gpus}"));
        let said = verify("gfx942,gfx1101,gfx90a:xnack+").succeeds().text();
        assert_mentions(&said, &["warning[incomplete-kpack]", "lib/libblas.so#1 for gfx908"]);
        assert_mentions(&verify("gfx908").exits(1).text(), &["nothing for lib/libblas.so#1 of"]);
        for gpu in ["gfx90a", "gfx1200", "gfx1201"] {
            verify(gpu).exits(1);
        }
    }
    let alone = sandbox.fatsaw("verify root/.kpack --require-target gfx908").exits(1);
    assert_mentions(&alone.text(), &["lib/libblas.so#1"]);
    sandbox.fatsaw("verify root --forbid-target gfx803").succeeds();
    sandbox.fatsaw("verify root --forbid-target gfx908").exits(1);
    sandbox.fatsaw("verify root/lib --forbid-target gfx803").exits(1);
    let served = served_in(&sandbox, "root").join(" ");
    assert!(
        served.starts_with("gfx90a:xnack+ gfx942 gfx1100 ") && !served.contains("gfx12"),
        "{served}"
    );

    sandbox.fatsaw(&format!("extract {whole} -o out")).succeeds();
    assert!(sandbox.read("out/blas_gfx942.kpack.gfx942.hsaco") == sandbox.read("gfx942.hsaco"));
    let images = &sandbox.fatsaw(&format!("list {whole}")).json()["images"];
    assert_eq!(rows(images, &["key", "code_object_version"])[1], "lib/libblas.so#1 6");

    sandbox.fatsaw("prune root --keep gfx942 --remove-files -o small").succeeds();
    assert_eq!(sandbox.files("small/.kpack"), ["small/.kpack/blas_gfx942.kpack"]);
    sandbox.fatsaw("verify small --require-target gfx942 --deny-warnings").succeeds();
    assert_mentions(&sandbox.fatsaw("diff root small").exits(1).text(), &["targets removed"]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_host_wheel_finds_its_device_wheels() {
    let sandbox = with_library();
    sandbox.write("host/blas/lib/libblas.so", sandbox.read(LIBRARY));
    write_archive(&sandbox, "one/blas", "gfx942", &[0, 1]);
    write_archive(&sandbox, "two/blas-1.data/platlib/blas", "gfx1100", &[0, 1]);
    for name in ["host", "one", "two"] {
        wheel_tool(&sandbox, &format!("make {name} {name}.whl"));
    }
    let verify =
        |wheels: &str| sandbox.fatsaw(&format!("verify {wheels} --require-target gfx942,gfx1100"));
    verify("host.whl one.whl two.whl --max-size 1M --require-runtime rocm-7.0").succeeds();
    verify("one.whl two.whl").succeeds();
    assert_mentions(
        &verify("host.whl one.whl").exits(1).text(),
        &["gfx1100 can load nothing", "device wheels"],
    );
    assert_eq!(served_in(&sandbox, "host.whl one.whl"), ["gfx942"]);
}
