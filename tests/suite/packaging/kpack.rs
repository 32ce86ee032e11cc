//! Libraries whose device code is in AMD's kpack archives. No tool here makes them, so a real
//! library is changed as ROCm's packaging changes it.

use rmp::encode::{write_array_len, write_map_len, write_str};

use crate::support::*;

const ARCHIVE: &str = "../.kpack/blas_lib_@GFXARCH@.kpack";

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_kpack_wrapper_is_named_and_fails_gates_without_counting_as_damage() {
    let sandbox = Sandbox::new();
    let source = "__global__ void k(int *p) { *p = 1; } void f() { k<<<1, 1>>>(nullptr); }";
    sandbox.compile_hip(22, TWO_TARGETS, "k.o", source);
    sandbox.run("gcc -shared k.o -o whole.so");

    let mut library = sandbox.read("whole.so");
    let [wrapper, bundle] = [".hipFatBinSegment", ".hip_fatbin"]
        .map(|name| elf::section(&library, name).as_ptr().addr() - library.as_ptr().addr());
    library[wrapper..][..4].copy_from_slice(b"HIPK");
    // Only whole pages are cleared, so the end of the bundle stays.
    library[bundle..][..8192].fill(0);
    sandbox.write("unnamed.so", library);

    let mut reference = Vec::new();
    write_map_len(&mut reference, 2).unwrap();
    write_str(&mut reference, "kpack_search_paths").unwrap();
    write_array_len(&mut reference, 1).unwrap();
    for text in [ARCHIVE, "kernel_name", "lib/named.so"] {
        write_str(&mut reference, text).unwrap();
    }
    sandbox.write("reference", reference);
    sandbox.run("objcopy --add-section .rocm_kpack_ref=reference unnamed.so named.so");

    let listing = sandbox.fatsaw("list named.so unnamed.so").json();
    assert!(elements(&listing["images"]).is_empty());
    assert_eq!(rows(&listing["unsupported"], &["cause"]), ["kpack", "kpack"]);
    assert_eq!(sorted_strings(&listing["unsupported"][0]["archives"]), [ARCHIVE]);
    for verb in ["list", "verify"] {
        let run = sandbox.fatsaw(&format!("{verb} named.so")).succeeds();
        assert_mentions(&run.stderr, &["kpack archives", ARCHIVE]);
    }

    for library in ["named.so", "unnamed.so"] {
        let report = sandbox.fatsaw(&format!("verify {library}")).json();
        assert!(elements(&report["findings"]).is_empty(), "{report}");
        for gate in ["--require-target gfx908", "--forbid-target gfx942", "--max-size 1G"] {
            let run = sandbox.fatsaw(&format!("verify {library} {gate}")).exits(1);
            assert_mentions(&run.text(), &["could not be checked", "kpack"]);
        }
    }
}
