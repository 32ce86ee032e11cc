//! Where the bytes go, and `prune`, `compress`, `replace` and `place`.

mod compress;
mod holes;
mod linked;
mod listing;
mod overflow;
mod prune;
mod replace;

use std::sync::LazyLock;

use crate::support::*;

const AMD_TARGETS: [&str; 3] = ["gfx1030", "gfx908", "gfx90a"];
const AMD_FLAGS: &str = "--offload-arch=gfx1030 --offload-arch=gfx908 --offload-arch=gfx90a";
const NVIDIA_IMAGES: [&str; 6] =
    ["compute_100f", "compute_80", "sm_100f", "sm_80", "sm_86", "sm_90a"];
const LLD: &str = HOST_LINKERS[2];
const NAMES: &str = "alpha beta gamma";
const OBJECTS: &str = "alpha.o beta.o gamma.o";

/// A source for HIP and CUDA alike. Its table makes each image span ten pages, and compresses to
/// about half.
fn source(name: &str, table_size: usize) -> String {
    let mut random = fastrand::Rng::with_seed(name.len() as u64 + table_size as u64);
    let table: String = (0..table_size).map(|_| format!("{},", random.u16(..))).collect();
    format!(
        "__device__ int {name}_table[] = {{{table}}};
         __global__ void {name}_kernel(int *data) {{
           __shared__ int tile[300];
           volatile int stack[100];
           stack[data[0]] = tile[data[1]] = {name}_table[data[2]];
           data[3] = stack[data[4]] + tile[data[5]];
         }}
         __global__ void {name}_clear(int *data) {{ *data = 0; }}
         extern \"C\" void {name}_run() {{ {name}_kernel<<<1, 1>>>(nullptr); }}
         void {name}_reset() {{ {name}_clear<<<1, 1>>>(nullptr); }}"
    )
}

/// Files that are built once for all tests.
struct Fixture(Vec<(String, Vec<u8>)>);

impl Fixture {
    fn of(sandbox: &Sandbox, files: &str) -> Self {
        Self(files.split(' ').map(|file| (file.to_owned(), sandbox.read(file))).collect())
    }

    fn sandbox(&self) -> Sandbox {
        let sandbox = Sandbox::new();
        self.0.iter().for_each(|(name, bytes)| sandbox.write(name, bytes));
        sandbox
    }
}

/// `OBJECTS`, each with a bundle for `AMD_TARGETS`, and `packed.o`, which is alpha as clang
/// compresses it.
static HIP: LazyLock<Fixture> = LazyLock::new(|| {
    let sandbox = Sandbox::new();
    for name in NAMES.split(' ') {
        sandbox.compile_hip(19, AMD_FLAGS, &format!("{name}.o"), &source(name, 10_000));
    }
    sandbox.compile_hip(
        22,
        &format!("{AMD_FLAGS} --offload-compress"),
        "packed.o",
        &source("alpha", 10_000),
    );
    Fixture::of(&sandbox, &format!("{OBJECTS} packed.o"))
});

/// From nvcc: `alpha.o` with `NVIDIA_IMAGES` and LZ4, `beta.o` for sm_80 and sm_90 with zstd, and
/// `gamma.o`, which is relocatable and has LTO-IR.
static CUDA: LazyLock<Fixture> = LazyLock::new(|| {
    let sandbox = Sandbox::new();
    for (name, flags) in [
        (
            "alpha",
            "-gencode arch=compute_80,code=[sm_80,sm_86,compute_80] -gencode arch=compute_90a,code=sm_90a \
             -gencode arch=compute_100f,code=[sm_100f,compute_100f]",
        ),
        (
            "beta",
            "-gencode arch=compute_80,code=[sm_80,sm_90] -Xfatbin -compress-all --compress-mode=size",
        ),
        (
            "gamma",
            "-rdc=true -gencode arch=compute_80,code=[sm_80,lto_80] -gencode arch=compute_90,code=[sm_90,lto_90]",
        ),
    ] {
        sandbox.write(&format!("{name}.cu"), source(name, 3000));
        sandbox.cuda("nvcc").args(&format!("-c -Xcompiler -fPIC {name}.cu {flags}")).succeeds();
    }
    Fixture::of(&sandbox, OBJECTS)
});

#[test]
#[ignore = "needs scripts/install-tools"]
fn the_vendor_benchmark_runs_on_a_small_library() {
    let sandbox = CUDA.sandbox();
    let bench = sandbox.command(project_root().join("scripts/bench"));
    let bench = bench
        .args("vendor --library beta.o --pairs 1 --work work --fatsaw")
        .arg(env!("CARGO_BIN_EXE_fatsaw"));
    assert_mentions(&bench.succeeds().text(), &["2 cubins", "of list", "of extract", "of prune"]);
}

/// The images that cuobjdump finds, in its order, with `compute_` for PTX and `lto_` for LTO-IR.
fn nvidia_images(sandbox: &Sandbox, file: &str) -> Vec<String> {
    let listing = sandbox.cuda("cuobjdump").args(&format!("-all {file}")).succeeds().text();
    let image = |block: &str| {
        let prefix = [("elf", "sm_"), ("ptx", "compute_"), ("nvvm", "lto_")].into_iter();
        let prefix =
            prefix.filter(|(kind, _)| block.starts_with(kind)).map(|(_, prefix)| prefix).next()?;
        Some(format!("{prefix}{}", block.lines().find_map(|line| line.strip_prefix("arch = sm_"))?))
    };
    listing.split("Fatbin ").filter_map(image).collect()
}

/// The cubins and the PTX that cuobjdump extracts, sorted.
fn nvidia_contents(sandbox: &Sandbox, file: &str) -> Vec<Vec<u8>> {
    let folder = Sandbox::new();
    folder.cuda("cuobjdump").args("-all -xelf all -xptx all").arg(sandbox.path(file)).succeeds();
    sorted(
        folder.files("").iter().filter(|name| !name.ends_with('/')).map(|name| folder.read(name)),
    )
}

/// Writes the object's one bundle to the file `bundle`, and returns it.
fn bundle_of(sandbox: &Sandbox, object: &str) -> Vec<u8> {
    sandbox.write("bundle", elf::section(&sandbox.read(object), ".hip_fatbin"));
    sandbox.read("bundle")
}

/// The sorted targets and code objects that LLVM finds in the object's one bundle.
fn amd_images(sandbox: &Sandbox, object: &str) -> Vec<(String, Vec<u8>)> {
    bundle_of(sandbox, object);
    let ids = sandbox
        .llvm(22, "clang-offload-bundler")
        .args("-list -type=o -input=bundle")
        .succeeds()
        .text();
    let targets = ids.lines().filter_map(|id| Some(id.split_once("amdhsa--")?.1));
    sorted(targets.map(|target| (target.to_owned(), sandbox.unbundle("bundle", target))))
}

/// The code that the runtime is given for the `wanted` targets, as (image, target, bytes).
fn code(recording: &Recording, wanted: &[&str]) -> Vec<(usize, String, Vec<u8>)> {
    let objects = recording.code_objects.iter().filter(|object| wanted.contains(&&*object.target));
    objects.map(|object| (object.image, object.target.clone(), object.bytes.clone())).collect()
}

/// `program` launches as it did `before`, with the same code for `kept`, and no other.
#[track_caller]
fn assert_runs_with_only(sandbox: &Sandbox, before: &Recording, kept: &[&str]) {
    let after = sandbox.record();
    let expected = code(before, kept);
    assert!(!expected.is_empty() && !after.names("launch").is_empty());
    assert_eq!(after.names("launch"), before.names("launch"));
    assert_eq!(after.code_objects.len(), expected.len());
    assert!(code(&after, kept) == expected, "the code differs");
}

fn size(sandbox: &Sandbox, file: &str) -> u64 {
    sandbox.path(file).metadata().unwrap().len()
}
