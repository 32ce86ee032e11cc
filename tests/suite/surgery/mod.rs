//! `strip`, `rename`, `redefine`, `dedupe` and `objcopy`.

mod dedupe;
mod meaning;
mod objcopy;
mod outputs;
mod properties;
mod rename;
mod strip;
mod untouched;

use crate::support::*;

pub const NEW_DRIVER: &str = "--offload-new-driver -fgpu-rdc --offload-arch=gfx90a";
pub const OPENMP: &str = "-fopenmp -fopenmp-targets=x86_64-pc-linux-gnu -fopenmp-offload-mandatory";

impl Sandbox {
    /// Makes `LIBRARY.o` from the corpus with clang's own early link.
    #[track_caller]
    pub fn link_early(&self, clang: u32, library: &str) {
        let objects = format!("{library}_device.o {library}_kernel.o");
        self.add_corpus(clang, &objects);
        self.clang_link(clang, &format!("-r {TWO_TARGETS} {objects} -o {library}.o")).succeeds();
    }

    /// Compiles `NAME_kernel` and its launcher with the new driver, to `NAME_kernel.o`.
    #[track_caller]
    fn compile_for_new_driver(&self, clang: u32, flags: &str, name: &str) {
        let source = format!(
            "__global__ void {name}_kernel(int *data) {{ *data = 1; }}\nLAUNCHER({name})\n"
        );
        self.compile_hip(
            clang,
            &format!("{NEW_DRIVER} {flags}"),
            &format!("{name}_kernel.o"),
            &source,
        );
    }

    /// Makes `NAME.o` with the new driver's own early link.
    #[track_caller]
    pub fn link_early_with_new_driver(&self, clang: u32, name: &str) {
        self.compile_for_new_driver(clang, "", name);
        self.clang_link(clang, &format!("-r -nostdlib {NEW_DRIVER} {name}_kernel.o -o {name}.o"))
            .succeeds();
    }

    /// Writes `source` to `file` and compiles it to an object of the same stem.
    #[track_caller]
    pub fn compile_host(&self, compiler: &str, file: &str, source: &str) {
        self.write(file, source);
        self.run(&format!("{compiler} -c {file}"));
    }

    /// The exit status of the program that `c++` links from `arguments`.
    #[track_caller]
    fn status_of(&self, arguments: &str) -> Option<i32> {
        self.run(&format!("c++ {arguments} -o program"));
        self.program().finish().status
    }

    /// `SYMBOL in MEMBER`, for each entry of an archive's index.
    #[track_caller]
    fn index(&self, archive: &str) -> Vec<String> {
        let listing = self.llvm(22, "llvm-nm").args("--print-armap").arg(archive).succeeds().text();
        listing.lines().filter(|line| line.contains(" in ")).map(str::to_owned).collect()
    }
}
