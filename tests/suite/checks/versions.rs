//! Objects that were compiled in ways that do not go together: with host LTO, with different
//! settings, or by a newer compiler than the link's.

use super::*;

const MIXED: &str = "mixed-code-object-versions";
const GPU: &str = "--offload-arch=gfx90a";

impl Sandbox {
    /// Makes `NAME.o` for each of `names`, whose `NAME_run` launches a kernel.
    fn compile_with_nvcc(&self, flags: &str, names: &str) {
        let source = "__global__ void NAME_kernel(int *data) { *data = 1; }
                      extern \"C\" void NAME_run() { NAME_kernel<<<1, 1>>>(nullptr); }";
        for name in names.split(' ') {
            self.write(&format!("{name}.cu"), source.replace("NAME", name));
            self.cuda("nvcc").args(&format!("-arch=sm_80 {flags} {name}.cu")).succeeds();
        }
    }

    /// Overwrites the start of the module block of the first bitcode in `object`.
    fn damage_bitcode(&self, object: &str) {
        let mut bytes = self.read(object);
        let start = bytes.windows(4).position(|window| window == b"BC\xc0\xde").unwrap();
        bytes[start + 4..start + 64].fill(0xff);
        self.write(object, bytes);
    }
}

impl Link<'_> {
    #[track_caller]
    fn explain_with_log(&self) -> Report {
        let explain = self.sandbox.fatsaw("explain --json --log log").args(&self.driver);
        Report::of(self.with_inputs(explain).args("-o program"))
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn nvcc_objects_under_gccs_lto_define_one_label_twice() {
    let sandbox = Sandbox::new();
    sandbox.compile_with_nvcc("-c -Xcompiler -flto", "alpha beta");
    let link = Link::new(&sandbox, "c++", "alpha beta", "alpha.o beta.o");
    link.fails(&["`fatbinData' is already defined"]);
    for report in [link.explain(), link.explain_with_log()] {
        report.finds(&["host-lto"]).says(&["alpha.o", "beta.o", "-flto"]);
    }
    sandbox.explain("--log log").finds(&["host-lto"]);

    // The advice works, and one such object does no harm.
    sandbox.compile_with_nvcc("-c -Xcompiler -flto -Xcompiler -fno-lto", "beta");
    let link = Link::new(&sandbox, "c++", "alpha beta", "alpha.o beta.o");
    link.works();
    assert!(link.explain().finds(&[]).checks("passed").contains(&"host-lto"));

    // An object whose section table is gone does not show how it was compiled.
    let mut bytes = sandbox.read("alpha.o");
    bytes[0x28..0x30].fill(0);
    bytes[0x3c..0x40].fill(0);
    sandbox.write("bare.o", bytes);
    assert!(sandbox.explain("c++ bare.o").checks("skipped").contains(&"host-lto"));
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn fat_lto_objects_of_nvcc_fail_only_with_gccs_plugin() {
    let sandbox = Sandbox::new();
    sandbox.compile_with_nvcc("-c -Xcompiler -flto,-ffat-lto-objects", "alpha beta");
    let link = Link::new(&sandbox, "c++", "alpha beta", "alpha.o beta.o");
    link.fails(&["`fatbinData' is already defined"]);
    link.explain().finds(&["host-lto?"]);
    link.explain_with_log().finds(&["host-lto"]);

    for driver in ["c++ -fuse-ld=lld -B/usr/lib/llvm-22/bin", "c++ -fno-lto"] {
        let link = Link::new(&sandbox, driver, "alpha beta", "alpha.o beta.o");
        link.works();
        link.explain().finds(&[]);
    }

    // An edit reaches only the copy that a link without LTO uses.
    let pruned = sandbox.fatsaw("prune --keep sm_90 --in-place alpha.o").succeeds();
    assert_mentions(&pruned.stderr, &["alpha.o", "another copy"]);
    for (driver, formats) in [("c++", &["cubin", "ptx"][..]), ("c++ -fno-lto", &["ptx"])] {
        Link::new(&sandbox, driver, "alpha", "alpha.o").command().succeeds();
        assert_eq!(rows(&sandbox.fatsaw("list program").json()["images"], &["format"]), formats);
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn nvcc_objects_fail_under_clangs_full_lto_and_not_under_thin_lto() {
    let sandbox = Sandbox::new();
    let host = format!("-c -ccbin {}/bin/clang++ -Xcompiler", llvm_prefix(19).display());
    let driver = clang(19, "-flto -fuse-ld=lld");
    sandbox.compile_with_nvcc(&format!("{host} -flto"), "alpha beta");
    let link = Link::new(&sandbox, &driver, "alpha beta", "alpha.o beta.o");
    link.fails(&["'fatbinData' is already defined"]);
    link.explain().finds(&["host-lto"]);
    link.explain_with_log().finds(&["host-lto"]);
    let listing = sandbox.fatsaw("list alpha.o").json();
    assert_eq!(rows(&listing["unsupported"], &["cause"]), ["nvcc-lto"]);

    sandbox.compile_with_nvcc(&format!("{host} -flto=thin"), "beta");
    let link = Link::new(&sandbox, &driver, "alpha beta", "alpha.o beta.o");
    link.command().succeeds();
    link.explain().finds(&[]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn nvlink_does_not_see_device_code_under_host_lto() {
    let sandbox = Sandbox::new();
    sandbox.compile_with_nvcc("-dc -Xcompiler -flto", "alpha");
    sandbox.cuda("nvcc").args("-dlink -arch=sm_80 alpha.o -o linked.o").succeeds();
    let link = Link::new(&sandbox, "c++", "alpha", "alpha.o linked.o");
    link.fails(&["undefined reference to `__cudaRegisterLinkedBinary_"]);
    link.explain_with_log().finds(&["host-lto"]).says(&["alpha.o", "nvlink"]);

    let listing = sandbox.fatsaw("list alpha.o").json();
    assert_eq!(rows(&listing["unsupported"], &["file", "cause"]), ["alpha.o nvcc-lto"]);
    let gate = sandbox.fatsaw("verify --no-rdc --allow host-lto alpha.o").exits(1);
    assert_mentions(&gate.text(), &["--no-rdc could not be checked", "-flto"]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn modules_that_disagree_in_a_flag_cannot_be_merged() {
    let sandbox = Sandbox::new();
    let flags = format!("-fgpu-rdc {GPU}");
    sandbox.compile_launcher(19, &flags, "alpha");
    for (option, words) in [
        ("-mcode-object-version=4", ["code object version 4", "code object version 5"]),
        ("-mprintf-kind=buffered", ["buffered", "hostcall"]),
        ("-fshort-wchar", ["wchar_size 2", "wchar_size 4"]),
    ] {
        sandbox.compile_launcher(19, &format!("{flags} {option}"), "beta");
        let link = Link::new(&sandbox, &rdc_link(19, GPU), "alpha beta", "alpha.o beta.o");
        link.fails(&["IDs have conflicting values"]);
        link.explain().finds(&[MIXED]).says(&words);
        link.explain_with_log().finds(&[MIXED]).says(&["alpha.o", "beta.o"]);
    }

    // LLVM merges flags like the DWARF version, though their values differ.
    sandbox.compile_launcher(19, &format!("{flags} -gdwarf-5"), "alpha");
    sandbox.compile_launcher(19, &format!("{flags} -gdwarf-4"), "beta");
    let link = Link::new(&sandbox, &rdc_link(19, GPU), "alpha beta", "alpha.o beta.o");
    link.works();
    link.explain().passes_every_check();

    sandbox.damage_bitcode("beta.o");
    let report = Link::new(&sandbox, &rdc_link(19, GPU), "alpha beta", "alpha.o beta.o").explain();
    for code in [MIXED, "newer-bitcode"] {
        assert!(report.checks("skipped").contains(&code));
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn the_default_code_object_versions_of_two_releases_conflict() {
    let sandbox = Sandbox::with_corpus(19, "alpha_kernel.o alpha_device.o");
    sandbox.add_corpus(22, "beta_kernel.o beta_device.o");
    let objects = "alpha_kernel.o alpha_device.o beta_kernel.o beta_device.o";
    let link = Link::new(&sandbox, &rdc_link(22, TWO_TARGETS), "alpha beta", objects);
    link.fails(&["'i32 600'", "'i32 500'"]);
    link.explain().finds(&["mixed-code-object-versions?"]);
    link.explain_with_log().finds(&[MIXED]).says(&["version 5", "version 6"]);
    sandbox.explain("--log log").finds(&[MIXED]);

    sandbox.fatsaw("relink -o out.a").args(objects).succeeds();
    Link::new(&sandbox, "c++", "alpha beta", "out.a").works();
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn the_new_driver_rejects_targets_that_set_different_features() {
    let sandbox = Sandbox::new();
    let flags = "-fgpu-rdc --offload-new-driver";
    sandbox.compile_launcher(22, &format!("{flags} {GPU}:xnack+"), "alpha");
    sandbox.compile_launcher(22, &format!("{flags} {GPU}"), "beta");
    let driver = rdc_link(22, &format!("--offload-new-driver {GPU}:xnack+"));
    let link = Link::new(&sandbox, &driver, "alpha beta", "alpha.o beta.o");
    link.fails(&["Cannot bundle inputs with conflicting targets"]);
    for report in [link.explain(), link.explain_with_log()] {
        assert!(report.checks("failed").contains(&MIXED));
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn bitcode_is_newer_than_the_link() {
    let sandbox = Sandbox::with_corpus(22, "alpha_kernel.o alpha_device.o");
    let objects = "alpha_kernel.o alpha_device.o";
    for (release, error) in [(19, "Producer: 'LLVM22"), (15, "target emulation unknown")] {
        let link = Link::new(&sandbox, &rdc_link(release, ONE_TARGET), "alpha", objects);
        link.fails(&[error]);
        let words = ["alpha_kernel.o", "LLVM 22", &format!("LLVM {release}")];
        link.explain().finds(&["newer-bitcode?"]).says(&words);
        link.explain_with_log().finds(&["newer-bitcode"]).says(&words);
        if release == 19 {
            sandbox.explain("--log log").finds(&["newer-bitcode"]).says(&words[1..]);
        }
    }

    let link = Link::new(&sandbox, &rdc_link(22, ONE_TARGET), "alpha", objects);
    link.works();
    assert!(link.explain().checks("passed").contains(&"newer-bitcode"));

    // Only the name of the program can tell its release.
    let options = format!("--hip-link -fgpu-rdc {ONE_TARGET} main.o {objects}");
    sandbox.explain(&format!("clang++-19 {options}")).finds(&["newer-bitcode?"]);
    let report = sandbox.explain(&format!("hipcc {options}")).finds(&[]);
    assert!(!report.checks("passed").contains(&"newer-bitcode"));
}
