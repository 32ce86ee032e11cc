//! No check passes when its subject is damaged or hidden.

use super::*;

/// A way to keep something from the checks, in a link that passes all of them otherwise.
#[derive(Clone, Copy, PartialEq, Debug)]
enum Blindfold {
    /// One object's fat binary is cut.
    CutContainer,
    /// One object's code object is cut inside a sound bundle.
    CutImage,
    /// One rdc object's bitcode is damaged in the body of a function.
    DamagedBody,
    /// One object's host code is bitcode, so that what it registers is unknown.
    HostBitcode,
    /// One object's host code cannot be found, since it lies in a damaged bundle.
    CutHostBundle,
    /// One archive member is no valid ELF file.
    UnreadableMember,
    /// One shared library has no section table.
    BareLibrary,
}

use Blindfold::*;

/// Returns what hides the subject of the check `code`. Nearly all checks look at device code, so a
/// new check must notice a cut container unless it is listed here.
fn blindfolds_of(code: &str) -> &'static [Blindfold] {
    match code {
        "reader-mismatch" | "stale-index" => &[UnreadableMember],
        "duplicate-symbol" | "undefined-symbol" | "duplicate-cuid" | "host-lto" => &[CutHostBundle],
        "module-in-two-libraries" | "interposed-kernel" | "hidden-handle" => {
            &[CutHostBundle, BareLibrary]
        }
        "damaged-container" | "wrong-image" | "stripped-code-object" => {
            &[CutContainer, CutImage, DamagedBody]
        }
        "missing-kernel" | "variable-size" => &[CutContainer, CutImage, DamagedBody, HostBitcode],
        "mixed-drivers" | "entry-without-image" => &[CutContainer, HostBitcode],
        "duplicate-device-symbol"
        | "sealed-device-symbol"
        | "undefined-device-symbol"
        | "host-only-reference"
        | "sealed-override"
        | "sealed-indirect-call" => &[CutContainer, DamagedBody],
        _ => &[CutContainer],
    }
}

/// Writes one more input, and returns its name.
fn add_input(sandbox: &Sandbox, blindfold: Blindfold) -> &'static str {
    let finished = sandbox.read("finished.o");
    let bundle = elf::section(&finished, ".hip_fatbin");
    let replace_bundle = |bundle: &[u8]| {
        sandbox.write("bundle", bundle);
        sandbox.run("objcopy --update-section .hip_fatbin=bundle finished.o extra.o");
    };
    match blindfold {
        CutContainer => replace_bundle(&bundle[..bundle.len() / 2]),
        CutImage => {
            let id = "hipv4-amdgcn-amd-amdhsa--gfx908";
            replace_bundle(&bytes::bundle(&[(id, &bundle[4096..5096])]));
        }
        DamagedBody => sandbox.write("extra.o", with_damaged_body(sandbox)),
        HostBitcode => sandbox.compile_launcher(19, "-flto --offload-arch=gfx908", "extra"),
        CutHostBundle => {
            sandbox.compile_launcher(19, "-flto -fgpu-rdc --offload-arch=gfx908", "extra");
            sandbox.write("extra.o", &sandbox.read("extra.o")[..300]);
        }
        UnreadableMember => {
            sandbox.write("cut.o", &finished[..200]);
            sandbox.run("ar qcS libextra.a finished.o cut.o");
            return "libextra.a";
        }
        BareLibrary => {
            sandbox.run("c++ -shared finished.o -o libextra.so");
            sandbox.llvm(19, "llvm-strip").args("--strip-sections libextra.so").succeeds();
            return "libextra.so";
        }
    }
    "extra.o"
}

/// Returns an rdc object that `list` reads without complaint, and LLVM does not.
fn with_damaged_body(sandbox: &Sandbox) -> Vec<u8> {
    const SECTION: &str = "__CLANG_OFFLOAD_BUNDLE__hip-amdgcn-amd-amdhsa--gfx908";
    sandbox.compile_launcher(19, "-fgpu-rdc --offload-arch=gfx908", "body");
    let mut object = sandbox.read("body.o");
    let bitcode = elf::section(&object, SECTION).to_vec();
    let start = memchr::memmem::find(&object, &bitcode).unwrap();

    // A block's header ends in a word with its length, which follows its id and its code width.
    const FUNCTION_BLOCK_ID: u32 = 12;
    sandbox.write("body.bc", &bitcode);
    let dump = sandbox.llvm(19, "llvm-bcanalyzer").args("--dump body.bc").succeeds().text();
    let pattern = regex::Regex::new(r"<FUNCTION_BLOCK NumWords=(\d+) BlockCodeSize=(\d)").unwrap();
    let found = pattern.captures(&dump).unwrap();
    let length: u32 = found[1].parse().unwrap();
    let width: u32 = found[2].parse().unwrap();
    let words = Vec::from_iter(bitcode.as_chunks().0.iter().map(|&it| u32::from_le_bytes(it)));
    let header = FUNCTION_BLOCK_ID | width << 8;
    let is_header = |pair: &[u32]| pair[1] == length && (0..20).any(|bit| pair[0] >> bit == header);
    let body = start + 4 * (words.windows(2).position(is_header).unwrap() + 2);
    object[body..body + 4 * length as usize].fill(0xff);

    sandbox.write("body.bc", elf::section(&object, SECTION));
    sandbox.llvm(19, "llvm-dis").args("body.bc -o -").exits(1);
    object
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn no_check_passes_what_it_cannot_see() {
    let sandbox = Sandbox::with_corpus(19, "alpha_device.o alpha_kernel.o");
    sandbox.compile_main("alpha");
    sandbox.compile_launcher(19, "--offload-arch=gfx908", "finished");
    let link = "clang++-19 --hip-link -fgpu-rdc --offload-arch=gfx908 main.o alpha_device.o \
                alpha_kernel.o";
    let sound = sandbox.explain(&format!("{link} finished.o"));
    let codes = sound.checks("passed");
    assert_eq!(codes.len(), elements(&sound.0["checks"]).len());

    let all = [
        CutContainer,
        CutImage,
        DamagedBody,
        HostBitcode,
        CutHostBundle,
        UnreadableMember,
        BareLibrary,
    ];
    for blindfold in all {
        let extra = add_input(&sandbox, blindfold);
        let finished = sandbox.fatsaw("explain --json").args(link).arg(extra).finish();
        let report = Report(serde_json::from_slice(&finished.stdout).unwrap());
        let mut passed = report.checks("passed");
        passed.retain(|code| blindfolds_of(code).contains(&blindfold));
        assert_eq!(passed, NOTHING, "{blindfold:?}");
        let is_sound = matches!(blindfold, HostBitcode | BareLibrary);
        assert_eq!(finished.status == Some(0), is_sound, "{blindfold:?}");
        assert!(matches!(finished.status, Some(0..=2)), "{blindfold:?}: {}", finished.stderr);
    }
}
