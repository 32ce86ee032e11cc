//! Compiling and linking with the installed clangs.

use std::path::PathBuf;

use super::process::Process;
use super::{Sandbox, project_root};

/// The clangs that Debian packages, and whose objects are in the corpus.
pub const CLANGS: [u32; 4] = [15, 16, 19, 22];

/// The targets of alpha, beta and gamma in the corpus, sorted.
pub const TARGETS: [&str; 2] = ["gfx908", "gfx90a:xnack+"];
pub const TWO_TARGETS: &str = "--offload-arch=gfx908 --offload-arch=gfx90a:xnack+";
pub const ONE_TARGET: &str = "--offload-arch=gfx90a:xnack+";

const RDC_LINK: &str = "--hip-link -no-hip-rt -fgpu-rdc -O2";

/// The clangs that `FATSAW_CLANGS` lists, as `scripts/compiler-check` sets it, or else `in_ci`.
pub fn chosen_clangs(in_ci: &[u32]) -> Vec<u32> {
    let Ok(list) = std::env::var("FATSAW_CLANGS") else { return in_ci.to_vec() };
    let versions = list.split_whitespace().map(|version| version.parse().expect("a version"));
    let versions = Vec::from_iter(versions);
    assert!(!versions.is_empty(), "FATSAW_CLANGS is empty");
    versions
}

/// The folder with `bin/clang++`, `bin/ld.lld` and LLVM's other tools. fatsaw finds only those of
/// `CLANGS` by itself, and needs `--llvm` for the others.
pub fn llvm_prefix(version: u32) -> PathBuf {
    if !CLANGS.contains(&version) {
        return installed(&format!("llvm-{version}"));
    }
    let prefix = PathBuf::from(format!("/usr/lib/llvm-{version}"));
    // `scripts/test` hides LLVM from the quick tests by taking it off the path.
    let path = std::env::var_os("PATH").unwrap_or_default();
    let mut folders = std::env::split_paths(&path);
    assert!(
        folders.any(|folder| folder.join(format!("ld.lld-{version}")).exists()),
        "LLVM {version} is missing: run scripts/install-tools"
    );
    prefix
}

/// What `scripts/install-tools` or `scripts/compiler-check` has put under `name` in its own folder.
pub fn installed(name: &str) -> PathBuf {
    let default =
        || PathBuf::from(std::env::var_os("HOME").unwrap_or_default()).join(".cache/fatsaw-tools");
    let folder = std::env::var_os("FATSAW_TOOLS").map_or_else(default, PathBuf::from).join(name);
    assert!(
        folder.join("installed").exists(),
        "{} is missing: run scripts/install-tools, or scripts/compiler-check for all compilers",
        folder.display()
    );
    folder
}

/// CUDA 12.9, unless `FATSAW_TOOLKIT` names another that is installed.
pub fn cuda_toolkit() -> PathBuf {
    installed(&std::env::var("FATSAW_TOOLKIT").unwrap_or_else(|_| "cuda".to_owned()))
}

impl Sandbox {
    /// A program of the CUDA toolkit, such as `nvcc`, `cuobjdump` or `nvprune`.
    pub fn cuda(&self, tool: &str) -> Process<'_> {
        self.command(cuda_toolkit().join("bin").join(tool))
    }

    pub fn llvm(&self, version: u32, tool: &str) -> Process<'_> {
        self.command(llvm_prefix(version).join("bin").join(tool))
    }

    /// Compiles HIP source that may use `corpus/src/prelude.h` to `object`. `flags` name the
    /// targets.
    #[track_caller]
    pub fn compile_hip(&self, clang: u32, flags: &str, object: &str, source: &str) {
        let file = format!("{object}.hip");
        self.write(&file, source);
        self.llvm(clang, "clang++")
            .args("-std=c++17 -O2 -fPIC -nogpuinc -nogpulib -fhip-new-launch-api -include")
            .arg(project_root().join("corpus/src/prelude.h"))
            .args(flags)
            .args("-c -o")
            .arg(object)
            .arg(file)
            .succeeds();
    }

    /// Compiles with `-fgpu-rdc` for `ONE_TARGET`.
    #[track_caller]
    pub fn compile_rdc(&self, clang: u32, object: &str, source: &str) {
        self.compile_hip(clang, &format!("-fgpu-rdc {ONE_TARGET}"), object, source);
    }

    /// Clang's own rdc link; with `-r` among the arguments, its own early link.
    pub fn clang_link(&self, clang: u32, arguments: &str) -> Process<'_> {
        self.llvm(clang, "clang++").args(RDC_LINK).args(arguments)
    }

    /// Clang's rdc link under `fatsaw run` with `options`, in the smallest pieces and with the
    /// cache in the sandbox.
    pub fn clang_link_under_run(&self, clang: u32, options: &str, arguments: &str) -> Process<'_> {
        let run = self.fatsaw("run --cache-dir cache").args(options);
        let run = run.env("FATSAW_PIECE_SIZE", "1").env("FATSAW_BUILD", self.path(""));
        run.arg(llvm_prefix(clang).join("bin/clang++")).args(RDC_LINK).args(arguments)
    }

    /// The code object for `target` in a bundle, according to LLVM.
    #[track_caller]
    pub fn unbundle(&self, bundle: &str, target: &str) -> Vec<u8> {
        self.llvm(22, "clang-offload-bundler")
            .args(&format!("-unbundle -type=o -targets=hipv4-amdgcn-amd-amdhsa--{target}"))
            .args(&format!("-input={bundle} -output=unbundled"))
            .succeeds();
        self.read("unbundled")
    }

    /// Assembles an object with one section that holds `contents`. `section` is as `.section` takes
    /// it.
    pub fn object_with_section(&self, object: &str, section: &str, contents: &[u8]) {
        self.write("section.bin", contents);
        // The odd-sized section in front leaves the other one misaligned in the file.
        self.write(
            "section.s",
            format!(".data\n.byte 1, 2, 3\n.section {section}\n.incbin \"section.bin\"\n"),
        );
        self.run(&format!("as section.s -o {object}"));
    }
}
