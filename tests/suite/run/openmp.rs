//! OpenMP in pieces gives the host's runtime all that it finds in clang's own image.

use std::collections::BTreeMap;

use super::*;

const GPU: &str = "-O2 -fPIC -fopenmp --offload-arch=gfx90a";
const GENERIC: u8 = 1;
const SPMD: u8 = 2;
const TURNED_TO_SPMD: u8 = 3;

const LIBRARY: &str = "#pragma omp declare target
int step = 3;
void fill(int *p) {
#pragma omp parallel for
  for (int i = 0; i < 64; i++) p[i] = step * i;
}
#pragma omp end declare target
";
/// Only a link can turn `elsewhere` to SPMD mode, since its parallel region is in another file.
const KERNELS: &str = "#pragma omp declare target
extern int step;
void fill(int *);
#pragma omp end declare target
void elsewhere(int *p) {
#pragma omp target teams map(p[:64])
  fill(p);
}
void loop(int *p) {
#pragma omp target teams distribute parallel for map(p[:64])
  for (int i = 0; i < 64; i++) p[i] += 5 * step;
}
void serial(int *p) {
#pragma omp target map(p[:1])
  __asm__ volatile(\"\" : : : \"memory\");
}
";

struct Program {
    sandbox: Sandbox,
    clang: u32,
}

impl Program {
    fn new(clang: u32) -> Self {
        let program = Self { sandbox: Sandbox::new(), clang };
        program.compile("library", LIBRARY);
        program.compile("kernels", KERNELS);
        program
    }

    /// Saves the source as editors do, by a new file, whose inode is then in the kernels' names.
    fn compile(&self, name: &str, source: &str) {
        self.sandbox.write("new", source);
        self.sandbox.run(&format!("mv new {name}.c"));
        let clang = self.sandbox.llvm(self.clang, "clang").args(GPU);
        clang.args(&format!("-nogpulib -c {name}.c")).succeeds();
    }

    fn runtime(&self) -> std::path::PathBuf {
        match self.clang {
            22 => installed("openmp-device-22"),
            clang => installed(&format!("openmp-{clang}")).join("lib"),
        }
    }

    fn with_link_arguments<'p>(&self, clang: Process<'p>) -> Process<'p> {
        let folder = if self.clang == 22 { "-Xoffload-linker -L" } else { "-L" };
        let arguments = format!("{GPU} -shared library.o kernels.o -o out.so");
        clang.args(&format!("{arguments} {folder}{}", self.runtime().display()))
    }

    fn link_by_clang(&self) -> Vec<u8> {
        self.with_link_arguments(self.sandbox.llvm(self.clang, "clang")).succeeds();
        self.image("out.so")
    }

    fn link_under_run(&self, options: &str) -> Process<'_> {
        let clang = llvm_prefix(self.clang).join("bin/clang");
        self.with_link_arguments(run(&self.sandbox, options).arg(clang))
    }

    fn relink(&self, arguments: &str) -> Process<'_> {
        self.sandbox.fatsaw("relink").args(arguments).env("LIBRARY_PATH", self.runtime())
    }

    fn image(&self, file: &str) -> Vec<u8> {
        self.sandbox.fatsaw(&format!("extract {file} -o -")).succeeds().stdout
    }

    /// The names that the host's objects register, each of which `image` must export.
    #[track_caller]
    fn assert_has_registered_names(&self, image: &[u8]) {
        let symbols = self.sandbox.run("nm --defined-only library.o kernels.o");
        let names = symbols.lines().filter_map(|it| Some(it.split_once("offloading.entry.")?.1));
        let names = Vec::from_iter(names);
        let exported = elf::dynamic_symbols(image, true);
        assert_eq!(names.len(), 4, "{symbols}");
        for name in names {
            assert!(exported.contains(&name), "{name} is not among {exported:?}");
        }
    }
}

/// Each kernel's settings: its environment without the two addresses at the end.
fn environments(image: &[u8]) -> BTreeMap<&str, &[u8]> {
    let mut variables = elf::variables(image);
    variables.retain(|name, _| name.ends_with("_kernel_environment"));
    variables.values_mut().for_each(|bytes| *bytes = &bytes[..bytes.len() - 16]);
    variables
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn kernels_keep_their_modes_environments_and_names() {
    for clang in chosen_clangs(&[19]) {
        let program = Program::new(clang);
        let by_clang = program.link_by_clang();
        let expected = environments(&by_clang);
        let modes = Vec::from_iter(expected.values().map(|environment| environment[2]));
        assert_eq!(modes, [TURNED_TO_SPMD, SPMD, GENERIC], "clang {clang}");

        assert!(hits(&summary(program.link_under_run(""))).1 >= 3);
        let report = program.relink("library.o kernels.o --piece-size 1 -o out.a").json();
        assert!(elements(&report["pieces"]).len() >= 3, "{report}");
        for image in ["out.so", "out.a"].map(|file| program.image(file)) {
            assert_eq!(environments(&image), expected, "clang {clang}");
            program.assert_has_registered_names(&image);
            assert!(elf::dynamic_symbols(&image, true).contains(&"__omp_rtl_device_environment"));
        }
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn the_bytes_depend_on_no_cache_and_no_job_count() {
    for clang in chosen_clangs(&[19]) {
        let program = Program::new(clang);
        let outputs = ["-j2", "-j2", "-j1 --cache-dir="].map(|options| {
            let (cached, pieces) = hits(&summary(program.link_under_run(options)));
            (cached == pieces, program.sandbox.read("out.so"))
        });
        assert_eq!(outputs.each_ref().map(|output| output.0), [false, true, false]);
        assert!(outputs.iter().all(|output| output.1 == outputs[0].1), "clang {clang}");
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn renamed_kernels_come_from_the_cache() {
    for clang in chosen_clangs(&[19]) {
        let program = Program::new(clang);
        let compiled = |program: &Program, cache: &Sandbox| {
            let link = program.link_under_run("").env("FATSAW_CACHE_DIR", cache.path("cache"));
            let (cached, pieces) = hits(&summary(link));
            program.assert_has_registered_names(&program.image("out.so"));
            pieces - cached
        };
        let cache = &program.sandbox;
        assert!(compiled(&program, cache) >= 3);

        program.compile("kernels", &format!("\n\n{KERNELS}"));
        assert_eq!(compiled(&program, cache), 0, "clang {clang}: new lines in a new file");
        assert_eq!(compiled(&Program::new(clang), cache), 0, "clang {clang}: a second checkout");
        program.compile("host", "int host(void) { return 1; }");
        let link = program.link_under_run("").arg("host.o");
        let (cached, pieces) = hits(&summary(link.env("FATSAW_CACHE_DIR", cache.path("cache"))));
        assert_eq!(cached, pieces, "clang {clang}: one more object");
        program.compile("kernels", &KERNELS.replace("5 *", "\n7 *"));
        assert_eq!(compiled(&program, cache), 1, "clang {clang}: an edit of one kernel");
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn compare_reports_a_kernel_that_is_left_in_generic_mode() {
    let program = Program::new(19);
    assert_mentions(&summary(program.link_under_run("--compare")), &["compared", "of 3 kernels"]);

    let lld = llvm_prefix(19).join("bin/ld.lld");
    let option = "-mllvm=-openmp-opt-disable-spmdization";
    program
        .sandbox
        .write_script("worse/ld.lld", &format!("exec {} \"$@\" {option}", lld.display()));
    let link = program.link_under_run("--compare --cache-dir=");
    let said = link.env("COMPILER_PATH", program.sandbox.path("worse")).succeeds().stderr;
    let line = said.lines().find(|line| line.contains("generic mode 0 -> 1"));
    assert!(line.is_some_and(|line| line.contains("_elsewhere_l")), "{said}");
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn each_host_linker_takes_the_wrapped_image_with_its_own_label() {
    let program = Program::new(19);
    let label = || {
        let dump = program.sandbox.llvm(22, "llvm-objdump").args("--offloading out.so");
        dump.succeeds().text()
    };
    program.link_by_clang();
    let by_clang = label();
    assert_mentions(&by_clang, &["gfx90a", "amdgcn-amd-amdhsa"]);
    for linker in ["bfd", "gold", "lld", "mold"] {
        let link = program.link_under_run("").arg(format!("-fuse-ld={linker}"));
        assert!(hits(&summary(link.arg("-Wl,--fatal-warnings"))).1 >= 3);
        assert_eq!(label(), by_clang, "{linker}");
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn the_wrapper_keeps_a_link_whose_label_it_would_change_and_one_without_device_code() {
    let program = Program::new(19);
    let sandbox = &program.sandbox;
    let link = |arguments: &str| {
        let clang = run(sandbox, "").arg(llvm_prefix(19).join("bin/clang"));
        summary(clang.args("-shared -o out.so").args(arguments).arg("-L").arg(program.runtime()))
    };
    let with_xnack = format!("{GPU}:xnack+");
    sandbox.llvm(19, "clang").args(&with_xnack).args("-nogpulib -c library.c kernels.c").succeeds();
    assert_mentions(&link(&format!("{with_xnack} library.o kernels.o")), &["xnack or sramecc"]);
    sandbox.fatsaw("verify out.so --require-target gfx90a:xnack+").succeeds();

    program.compile("kernels", KERNELS);
    sandbox.write("host.c", "int host;");
    sandbox.run("cc -c host.c");
    sandbox.run("ar qcs libunused.a kernels.o");
    assert_mentions(&link(&format!("{GPU} host.o libunused.a")), &["found no device link"]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_variable_in_team_memory_is_no_error() {
    let program = Program::new(19);
    let text = "#pragma omp declare target
        typedef enum omp_allocator_handle_t {
          omp_null_allocator, omp_default_mem_alloc, omp_large_cap_mem_alloc, omp_const_mem_alloc,
          omp_high_bw_mem_alloc, omp_low_lat_mem_alloc, omp_cgroup_mem_alloc, omp_pteam_mem_alloc,
          omp_thread_mem_alloc, widest = __UINTPTR_MAX__
        } omp_allocator_handle_t;
        int step = 3, tile[64] __attribute__((loader_uninitialized));
        #pragma omp allocate(tile) allocator(omp_pteam_mem_alloc)
        void fill(int *p) { tile[*p] = step; *p = tile[p[1]]; }
        #pragma omp end declare target\n";
    program.compile("library", text);
    program.link_by_clang();
    program.relink("library.o kernels.o -o out.a").succeeds();
    for file in ["out.so", "out.a"] {
        let said = program.sandbox.fatsaw("verify").arg(file).succeeds().text();
        assert_mentions(&said, &["warning[missing-kernel]", "tile", "team memory"]);
    }
}

/// Debian has none of flang's libraries for the GPU, so each is a stub.
#[test]
#[ignore = "needs scripts/install-tools"]
fn fortran_gets_pieces_and_the_libraries_of_flangs_own_link() {
    let sandbox = Sandbox::new();
    let folder = "resources/lib/amdgcn-amd-amdhsa";
    sandbox.run(&format!("mkdir -p {folder}"));
    for (name, code) in [
        ("ompdevice", "int __kmpc_target_init() { return -1; } void __kmpc_target_deinit() {}"),
        ("flang_rt.runtime", "void _FortranAAssign(int **to, int **from) { **to = **from; }"),
        ("clang_rt.builtins", "void unused() {}"),
    ] {
        sandbox.write("stub.c", code);
        let flags = "--target=amdgcn-amd-amdhsa -nogpulib -O2 -flto -fvisibility=hidden";
        sandbox.llvm(22, "clang").args(flags).args(&format!("-c stub.c -o {name}.bc")).succeeds();
        sandbox.run(&format!("llvm-ar-22 qcs {folder}/lib{name}.a {name}.bc"));
    }
    sandbox.run(&format!("cp ompdevice.bc {folder}/libomptarget-amdgpu.bc"));

    let routine = |name| {
        let region = "!$omp target map(a, b)\na = b\n!$omp end target";
        format!("subroutine {name}(a, b)\ninteger, allocatable :: a(:), b(:)\n{region}\nend\n")
    };
    sandbox.write("work.f90", ["first", "second"].map(routine).concat());
    let flags = format!("{GPU} -resource-dir=resources");
    sandbox.llvm(22, "flang").args(&flags).args("-w -nogpulib -c work.f90").succeeds();

    let host_libraries = llvm_prefix(22).join("lib/clang/22/lib/x86_64-pc-linux-gnu");
    let link = run(&sandbox, "").arg(llvm_prefix(22).join("bin/flang")).args(&flags);
    let link = link.args(&format!("-shared -Xoffload-linker -L{folder} work.o -o out.so -L"));
    assert!(hits(&summary(link.arg(host_libraries))).1 >= 2);
    sandbox.fatsaw("relink work.o -o out.a").env("LIBRARY_PATH", sandbox.path(folder)).succeeds();

    for file in ["out.so", "out.a"] {
        sandbox.fatsaw("verify --deny-warnings").arg(file).succeeds();
        let image = sandbox.fatsaw(&format!("extract {file} -o -")).succeeds().stdout;
        assert_eq!(environments(&image).len(), 2);
        assert_eq!(elf::dynamic_symbols(&image, false), [""; 0]);
    }
}
