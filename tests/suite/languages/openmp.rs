//! OpenMP. With the CPU as its device it really runs, on LLVM's own runtime.

use std::path::PathBuf;

use super::*;

pub const CPU: &str = "-fopenmp-targets=x86_64-pc-linux-gnu";
const AMD: &str = "-Xopenmp-target=amdgcn-amd-amdhsa -march=gfx90a --rocm-path=/usr \
                   --rocm-device-lib-path=/usr/lib/x86_64-linux-gnu/amdgcn/bitcode";
const NVIDIA: &str = "-Xopenmp-target=nvptx64-nvidia-cuda -march=sm_80";
/// The linker flags for clang's offload link and for gcc: GNU ld, then lld. Clang's own wrapper
/// does not survive lld's default.
const LINKERS: [(&str, &str); 2] = [
    ("", ""),
    (
        "-fuse-ld=lld -Wl,--gc-sections,-z,nostart-stop-gc",
        "-fuse-ld=lld -B/usr/lib/llvm-22/bin -Wl,--gc-sections",
    ),
];

/// A sandbox with the OpenMP runtime of one clang.
pub struct OpenMp {
    pub sandbox: Sandbox,
    clang: u32,
    pub libraries: PathBuf,
    /// What starts a program, if the runtime needs a newer C library than the system's.
    starter: Option<PathBuf>,
}

impl OpenMp {
    pub fn new(clang: u32) -> Self {
        // No package that can be installed has the runtime of 20 or 24, and a neighbour's serves.
        let prefix = match clang {
            20 | 22 => llvm_prefix(22),
            24 => installed("openmp-23"),
            _ => installed(&format!("openmp-{clang}")),
        };
        let starter = Some(prefix.join("run")).filter(|path| path.exists());
        Self { sandbox: Sandbox::new(), clang, libraries: prefix.join("lib"), starter }
    }

    fn clang(&self, arguments: &str) -> Process<'_> {
        let clang = self.sandbox.llvm(self.clang, "clang++").env("LIBRARY_PATH", &self.libraries);
        clang.args("-O2 -fPIC -fopenmp -fopenmp-offload-mandatory").args(arguments)
    }

    pub fn relink(&self, arguments: &str) -> Process<'_> {
        relink_for(&self.sandbox, self.clang, arguments).env("LIBRARY_PATH", &self.libraries)
    }

    /// Makes `libNAME.a` of `NAME_region.o` and `NAME_device.o`. Its `NAME_run` returns `bar`.
    pub fn library(&self, name: &str, bar: u32, flags: &str) {
        for part in ["region", "device"] {
            let text = source(&format!("{part}.cpp"), name).replace("BAR", &bar.to_string());
            self.sandbox.write(&format!("{name}_{part}.cpp"), text);
        }
        self.clang(&format!("{flags} -c {name}_region.cpp {name}_device.cpp")).succeeds();
        self.sandbox.run(&format!("ar qc lib{name}.a {name}_region.o {name}_device.o"));
    }

    /// Makes `main.o`, which prints the sum of what these libraries return.
    pub fn main(&self, names: &[&str]) {
        let calls: String = names
            .iter()
            .map(|name| format!("int {name}_run(void); sum += {name}_run();"))
            .collect();
        let text = format!(
            "#include <stdio.h>\nint main(void) {{ int sum = 0; {calls} printf(\"sum %d\\n\", sum); }}"
        );
        self.sandbox.write("main.c", text);
        self.sandbox.run("gcc -c main.c");
    }

    pub fn gcc(&self, arguments: &str) -> Process<'_> {
        self.sandbox
            .command("gcc")
            .args(arguments)
            .arg("-L")
            .arg(&self.libraries)
            .args("-lomptarget -lomp")
            .args(if self.starter.is_some() { "-Wl,--allow-shlib-undefined" } else { "" })
    }

    /// Runs `program`, which calls `libraries` in this order, and checks every number.
    #[track_caller]
    pub fn assert_runs(&self, libraries: &[(&str, u32)]) {
        let lines = libraries
            .iter()
            .map(|(name, bar)| format!("{name}: variable 10 20 21, constructed {bar}00\n"));
        let sum: u32 = libraries.iter().map(|library| library.1).sum();
        assert_eq!(
            self.program().succeeds().text(),
            format!("{}sum {sum}\n", lines.collect::<String>())
        );
    }

    pub fn program(&self) -> Process<'_> {
        let program = match &self.starter {
            Some(starter) => self.sandbox.command(starter).arg(self.sandbox.path("program")),
            None => self.sandbox.program().env("LD_LIBRARY_PATH", &self.libraries),
        };
        program.env("OMP_TARGET_OFFLOAD", "MANDATORY").env("KMP_WARNINGS", "0")
    }
}

fn two_libraries_and_a_program_run(clang: u32) {
    const PARTS: [(&str, u32); 3] = [("alpha", 2), ("beta", 40), ("own", 1)];
    let openmp = OpenMp::new(clang);
    PARTS.iter().for_each(|&(name, bar)| openmp.library(name, bar, CPU));
    openmp.main(&PARTS.map(|part| part.0));
    openmp.relink("libown.a -o own.o").succeeds();
    for extension in ["a", "o"] {
        if (clang, extension) == (15, "a") {
            openmp.relink("libalpha.a -o alpha.a").refuses(&[
                "libalpha.a",
                "LLVM 15",
                "write a .o",
            ]);
            continue;
        }
        openmp.relink(&format!("libalpha.a -o alpha.{extension}")).succeeds();
        openmp.relink(&format!("libbeta.a -o beta.{extension}")).succeeds();
        let libraries = format!("alpha.{extension} beta.{extension} -o program");
        for (for_clang, for_gcc) in LINKERS {
            // After `clang -r`, such a link takes the finished images in again, and the program
            // aborts.
            openmp
                .clang(&format!("{CPU} {for_clang} main.o own_region.o own_device.o {libraries}"))
                .succeeds();
            openmp.assert_runs(&PARTS);
            openmp.gcc(&format!("{for_gcc} -Wl,--as-needed main.o own.o {libraries}")).succeeds();
            openmp.assert_runs(&PARTS);
        }
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn two_libraries_and_a_program_of_clang_15_run() {
    two_libraries_and_a_program_run(15);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn two_libraries_and_a_program_of_clang_16_run() {
    two_libraries_and_a_program_run(16);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn two_libraries_and_a_program_of_clang_19_run() {
    two_libraries_and_a_program_run(19);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn two_libraries_and_a_program_of_clang_22_run() {
    two_libraries_and_a_program_run(22);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn merged_objects_folders_and_cached_images_run() {
    let openmp = OpenMp::new(22);
    openmp.library("alpha", 2, CPU);
    openmp.main(&["alpha"]);
    openmp.sandbox.run("ld -r alpha_region.o alpha_device.o -o merged.o");
    openmp.relink("merged.o -o merged.a").succeeds();
    assert_folder_gives_the_same_images(&openmp.sandbox, "libalpha.a", |arguments| {
        openmp.relink(arguments)
    });
    assert_cache_serves(&openmp.sandbox, 1, |flags| openmp.relink("libalpha.a").args(flags));
    for output in ["merged.a", "from-folder.o", "warm.o"] {
        openmp.gcc(&format!("main.o {output} -o program")).succeeds();
        openmp.assert_runs(&[("alpha", 2)]);
    }
    openmp.relink("alpha_region.o -o out.a").refuses(&["alpha_region.o", "bar()"]);
}

/// What the runtime will look up in each image, according to the host objects.
fn entry_names(sandbox: &Sandbox, archive: &str) -> Vec<String> {
    let symbols = sandbox.run(&format!("nm --defined-only {archive}"));
    let names =
        symbols.lines().filter_map(|line| Some(line.split_once("offloading.entry.")?.1.to_owned()));
    names.filter(|name| name.contains("alpha")).collect()
}

/// A finished image for a GPU defines every entry, and needs only what the driver brings.
#[track_caller]
fn assert_complete(image: &[u8], entries: &[String]) {
    let elf = elf::parse(image);
    assert_ne!(elf.header.e_type, goblin::elf::header::ET_REL);
    let names = |defined: bool| -> Vec<&str> {
        let symbols = elf
            .syms
            .iter()
            .filter(|symbol| symbol.st_bind() != 0 && (symbol.st_shndx != 0) == defined);
        symbols.map(|symbol| elf.strtab.get_at(symbol.st_name).unwrap()).collect()
    };
    for entry in entries {
        assert!(names(true).contains(&&**entry), "{entry} is not among {:?}", names(true));
    }
    let from_driver = ["malloc", "free", "vprintf"];
    assert!(names(false).iter().all(|name| from_driver.contains(name)), "{:?}", names(false));
}

pub fn gpus_get_one_image_each(clang: u32, flags: &str) {
    let openmp = OpenMp::new(clang);
    let sandbox = &openmp.sandbox;
    let cuda = cuda_for_clang(&openmp.sandbox);
    openmp.library(
        "alpha",
        2,
        &format!("{CPU},amdgcn-amd-amdhsa,nvptx64-nvidia-cuda {AMD} {NVIDIA} {cuda} {flags}"),
    );
    assert_cache_serves(sandbox, 3, |flags| openmp.relink("libalpha.a").args(flags));

    let entries = entry_names(sandbox, "libalpha.a");
    assert!(entries.len() >= 6, "{entries:?}");
    let gpu_images: Vec<_> = images(sandbox, "cold.o")
        .into_iter()
        .filter(|image| image.0.contains(['x', '_']))
        .collect();
    assert_eq!(gpu_images.iter().map(|image| &*image.0).collect::<Vec<_>>(), ["gfx90a", "sm_80"]);
    for (_, image) in &gpu_images {
        assert_complete(image, &entries);
        assert!(bytes::contains(image, b"device_environment"), "the device runtime is missing");
    }
    sandbox.write("image.cubin", &gpu_images[1].1);
    assert_mentions(
        &sandbox.cuda("cuobjdump").args("-res-usage image.cubin").succeeds().text(),
        &["alpha_run"],
    );

    // The runtime passes the images for GPUs over, and finds the one for the CPU.
    openmp.main(&["alpha"]);
    openmp.gcc("main.o cold.o -o program").succeeds();
    openmp.assert_runs(&[("alpha", 2)]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn clang_15_gets_one_image_for_each_gpu() {
    gpus_get_one_image_each(15, "");
}

/// With this flag the device runtime is left to the link.
#[test]
#[ignore = "needs scripts/install-tools"]
fn clang_16_with_offload_lto_gets_one_image_for_each_gpu() {
    gpus_get_one_image_each(16, "-foffload-lto");
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn clang_19_gets_one_image_for_each_gpu() {
    gpus_get_one_image_each(19, "");
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn cubins_and_bitcode_without_the_device_runtime_get_it() {
    for flags in ["", "-foffload-lto"] {
        let openmp = OpenMp::new(19);
        let cuda = cuda_for_clang(&openmp.sandbox);
        openmp.library("alpha", 2, &format!("--offload-arch=sm_80 -nogpulib {cuda} {flags}"));
        let without = relink(&openmp.sandbox, "libalpha.a -o out.o").env("LIBRARY_PATH", "");
        without.refuses(&[
            "libalpha.a",
            "device runtime of LLVM 19",
            "libomptarget-nvptx-sm_80.bc",
        ]);
        openmp.relink("libalpha.a -o out.o").succeeds();
        assert_complete(
            &images(&openmp.sandbox, "out.o")[0].1,
            &entry_names(&openmp.sandbox, "libalpha.a"),
        );
    }
}

/// Debian packages no device runtime of 22, and a bare kernel needs none.
#[test]
#[ignore = "needs scripts/install-tools"]
fn bare_kernels_of_clang_22_get_one_image_for_each_gpu() {
    bare_kernels_get_one_image_for_each_gpu(22);
}

pub fn bare_kernels_get_one_image_for_each_gpu(clang: u32) {
    let openmp = OpenMp::new(clang);
    let sandbox = &openmp.sandbox;
    let cuda = cuda_for_clang(&openmp.sandbox);
    let text = "void alpha(int *data) {\n#pragma omp target teams ompx_bare num_teams(1) thread_limit(1)\n*data = 1; }";
    sandbox.write("bare.cpp", text);
    openmp.clang(&format!("--offload-arch=gfx90a,sm_80 -nogpulib {cuda} -c bare.cpp")).succeeds();
    openmp.relink("bare.o -o out.a").succeeds();
    let images = images(sandbox, "out.a");
    let entries = entry_names(sandbox, "bare.o");
    assert_eq!((images.len(), entries.len()), (2, 1));
    images.iter().for_each(|image| assert_complete(&image.1, &entries));
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn the_earliest_constructor_can_run_a_target_region() {
    let openmp = OpenMp::new(22);
    let text = "int value = 7;\n#pragma omp declare target to(value)\nstatic int seen;
        __attribute__((constructor(101))) static void start() {
            value = 0;\n#pragma omp target map(from: seen)\nseen = value;
        }
        extern \"C\" int early_run() { return seen; }";
    openmp.sandbox.write("early.cpp", text);
    openmp.clang(&format!("{CPU} -c early.cpp")).succeeds();
    openmp.relink("early.o -o out.a").succeeds();
    openmp.main(&["early"]);
    openmp.gcc("main.o out.a -o program").succeeds();
    assert_eq!(openmp.program().succeeds().text(), "sum 7\n");
}

/// The entry section of such code is empty, and so starts where the next library's section does.
#[test]
#[ignore = "needs scripts/install-tools"]
fn code_without_target_regions_takes_no_other_librarys_entries() {
    for clang in [16, 19, 22] {
        let openmp = OpenMp::new(clang);
        openmp.library("alpha", 2, CPU);
        openmp.sandbox.write("idle.cpp", "extern \"C\" int idle_run() { return 0; }");
        openmp.clang(&format!("{CPU} -c idle.cpp")).succeeds();
        openmp.relink("idle.o -o relinked.o").succeeds();
        openmp.relink("libalpha.a -o alpha.o").succeeds();
        openmp.main(&["idle", "alpha"]);
        for (for_clang, for_gcc) in LINKERS {
            for inputs in ["relinked.o alpha.o", "alpha.o relinked.o"] {
                openmp.gcc(&format!("{for_gcc} main.o {inputs} -o program")).succeeds();
                openmp.assert_runs(&[("alpha", 2)]);
            }
            // Here the empty section is that of clang's own wrapper.
            openmp.clang(&format!("{CPU} {for_clang} main.o idle.o alpha.o -o program")).succeeds();
            openmp.assert_runs(&[("alpha", 2)]);
        }
    }
}
