//! The checks that look at a program and its shared libraries together.

use std::sync::LazyLock;

use super::*;

const MODULE: &str = "module-in-two-libraries";
const INTERPOSED: &str = "interposed-kernel";
const HIDDEN: &str = "hidden-handle";
const MODULE_WARNING: &str = "module-in-two-libraries?";
const INTERPOSED_WARNING: &str = "interposed-kernel?";

const HIDING: &str = "-Wl,--version-script=launchers.map";
const BOTH: &str = "-Wl,--no-as-needed -L. -lalpha -lbeta";
const TEMPLATE: &str = "template <class T> __global__ void fill(T *data) { *data = VALUE; }
                        extern \"C\" void NAME_run() { fill<int><<<1, 1>>>(nullptr); }";

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("launchers.map", "{ global: *_run; local: *; };");
    sandbox
}

impl Sandbox {
    fn link_library(&self, name: &str, arguments: &str) {
        self.run(&format!("c++ -shared -o lib{name}.so {arguments}"));
    }

    fn compile_template(&self, name: &str, value: &str, flags: &str) {
        let source = TEMPLATE.replace("NAME", name).replace("VALUE", value);
        self.compile_hip(22, flags, &format!("{name}.o"), &source);
    }

    fn link_both_libraries(&self, flags: &str) {
        for name in ["alpha", "beta"] {
            self.link_library(name, &format!("{name}.o {flags}"));
        }
    }

    /// Whether the launches of alpha and beta use the same image.
    fn launches_one_copy(&self) -> bool {
        let images = self.link_and_record("alpha beta", BOTH).images("launch", "");
        images[0] == images[1]
    }

    fn explain_program(&self, arguments: &str) -> Report {
        self.explain(&format!("c++ main.o {arguments} -o program"))
    }

    /// Zeroes the fields of the ELF header that lead to the section table.
    fn drop_section_table(&self, file: &str) {
        let mut bytes = self.read(file);
        bytes[0x28..0x30].fill(0);
        bytes[0x3c..0x40].fill(0);
        self.write(file, bytes);
    }
}

impl Report {
    #[track_caller]
    fn passes(self, code: &str) {
        assert!(self.checks("passed").contains(&code));
        self.finds(&[]);
    }

    #[track_caller]
    fn skips(&self, code: &str) {
        assert!(self.checks("skipped").contains(&code));
    }

    #[track_caller]
    fn details(self, words: &[&str]) {
        assert_mentions(&self.0["findings"][0]["details"].to_string(), words);
    }
}

/// `alpha.o` and `beta.o`, with the device links `alpha_link.o` and `both_link.o`.
fn with_nvcc_objects() -> Sandbox {
    const FILES: [&str; 4] = ["alpha.o", "beta.o", "alpha_link.o", "both_link.o"];
    static COMPILED: LazyLock<[Vec<u8>; 4]> = LazyLock::new(|| {
        let sandbox = Sandbox::new();
        for name in ["alpha", "beta"] {
            let source = "__global__ void NAME_kernel(int *data) { *data = 1; }
                          extern \"C\" void NAME_run() { NAME_kernel<<<1, 1>>>(nullptr); }";
            sandbox.write(&format!("{name}.cu"), source.replace("NAME", name));
        }
        for step in [
            "-dc alpha.cu beta.cu",
            "-dlink alpha.o -o alpha_link.o",
            "-dlink alpha.o beta.o -o both_link.o",
        ] {
            sandbox.cuda("nvcc").args("-arch=sm_80 -Xcompiler -fPIC").args(step).succeeds();
        }
        FILES.map(|file| sandbox.read(file))
    });
    let sandbox = sandbox();
    FILES.iter().zip(&*COMPILED).for_each(|(file, bytes)| sandbox.write(file, bytes));
    sandbox
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn an_nvcc_object_is_in_the_device_links_of_two_libraries() {
    let sandbox = with_nvcc_objects();
    sandbox.link_library("alpha", "alpha.o alpha_link.o -s");
    for objects in ["beta.o", "alpha.o beta.o"] {
        let arguments = format!("{objects} both_link.o -Wl,--no-as-needed -L. -lalpha");
        sandbox.link_library("beta", &format!("{arguments} -s"));
        sandbox.link_program("alpha beta", BOTH);
        assert_mentions(&sandbox.program().exits(FAULT).stderr, &["not registered"]);

        sandbox.explain(&format!("c++ -shared {arguments}")).finds(&[MODULE]);
        sandbox.verify("libalpha.so libbeta.so").finds(&[MODULE]);
        sandbox.explain_program(BOTH).finds(&[MODULE]).says(&["alpha_cu", "of ./libbeta.so are"]);
        sandbox.verify("--separately libalpha.so libbeta.so").finds(&[]);
    }

    sandbox.drop_section_table("libalpha.so");
    sandbox.explain_program(BOTH).skips(MODULE);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn the_order_of_the_libraries_decides_whether_kernels_are_lost() {
    let sandbox = with_nvcc_objects();
    sandbox.link_library("alpha", "alpha.o alpha_link.o");
    let reversed = "-Wl,--no-as-needed -L. -lbeta -lalpha";
    for (beta, order, finding) in [
        ("beta.o", BOTH, MODULE),
        ("beta.o", reversed, MODULE_WARNING),
        ("beta.o -Wl,-Bsymbolic", BOTH, MODULE),
        ("alpha.o beta.o", reversed, MODULE),
        ("alpha.o beta.o -Wl,-Bsymbolic", reversed, MODULE),
    ] {
        sandbox.link_library("beta", &format!("{beta} both_link.o -Wl,--no-as-needed -L. -lalpha"));
        sandbox.link_program("alpha beta", order);
        sandbox.program().exits(if finding == MODULE { FAULT } else { 0 });
        sandbox.explain_program(order).finds(&[finding]);
        sandbox.verify("libalpha.so libbeta.so program").finds(&[finding]);
    }

    // The program comes first, so the library's constructor is counted twice there.
    let arguments = "alpha.o beta.o both_link.o -Wl,--no-as-needed -L. -lalpha";
    sandbox.link_program("alpha beta", arguments);
    sandbox.program().exits(FAULT);
    sandbox.explain_program(arguments).finds(&[MODULE]).says(&["of the program are"]);
    sandbox.verify("program libalpha.so").finds(&[MODULE]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn libraries_may_each_have_a_private_copy_of_an_nvcc_object() {
    let sandbox = with_nvcc_objects();
    for flag in [HIDING, "-Wl,-Bsymbolic"] {
        sandbox.link_library("alpha", &format!("alpha.o alpha_link.o {flag}"));
        sandbox.link_library("beta", &format!("alpha.o beta.o both_link.o {flag}"));
        assert!(!sandbox.launches_one_copy());
        sandbox.explain_program(BOTH).passes(MODULE);
        sandbox.verify("libalpha.so libbeta.so").passes(MODULE);
    }
    let link = "c++ -shared alpha.o beta.o both_link.o libalpha.so";
    sandbox.explain(&format!("{link} -Wl,-Bsymbolic")).passes(MODULE);
    sandbox.explain(&format!("{link} {HIDING}")).finds(&[]).skips(MODULE);

    // No process holds two versions of a library, or both a library and its objects.
    sandbox.link_library("alpha", "alpha.o alpha_link.o -Wl,-soname,libgpu.so");
    sandbox.link_library("beta", "alpha.o beta.o both_link.o -Wl,-soname,libgpu.so");
    sandbox.verify("libalpha.so libbeta.so alpha.o alpha_link.o").passes(MODULE);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_hip_object_is_in_the_device_links_of_two_libraries() {
    let sandbox = sandbox();
    for name in ["alpha", "beta"] {
        sandbox.compile_launcher(22, &format!("-fgpu-rdc {ONE_TARGET}"), name);
    }
    let link = |arguments: String| {
        sandbox.clang_link(22, &format!("{ONE_TARGET} -shared {arguments}")).succeeds();
    };

    // Which of the two names clang protects depends on their hashes.
    link("alpha.o beta.o -o libboth.so".to_owned());
    let symbols = sandbox.run("readelf -W --dyn-syms libboth.so");
    let alias = symbols.lines().find(|it| it.contains("__hip_fatbin_") && it.contains("DEFAULT"));
    let alias = alias.unwrap().rsplit(' ').next().unwrap();
    let is_alphas = bytes::contains(&sandbox.read("alpha.o"), alias.as_bytes());
    let (common, own) = if is_alphas { ("alpha", "beta") } else { ("beta", "alpha") };

    link(format!("{common}.o -o libalpha.so"));
    link(format!("{common}.o {own}.o -o libbeta.so"));
    sandbox.link_program("alpha beta", BOTH);
    assert_mentions(&sandbox.program().exits(FAULT).stderr, &[own, "is not in image"]);
    sandbox.explain_program(BOTH).finds(&[MODULE_WARNING]).says(&[alias]);

    // Clang's own link fails if it sees the library's symbols.
    let arguments = format!("{ONE_TARGET} -shared {common}.o {own}.o libalpha.so -o libbeta.so");
    let log = sandbox.clang_link(22, &arguments).exits(1).stderr;
    assert_mentions(&log, &["undefined", "__hip_gpubin_handle_"]);
    sandbox.write("log", log);
    let command = format!("clang++ --hip-link -fgpu-rdc {arguments}");
    for options in ["", "--log log"] {
        let report = sandbox.explain(&format!("{options} {command}"));
        assert!(report.codes().contains(&HIDDEN.to_owned()));
        assert_eq!(report.checks("failed"), [HIDDEN]);
    }
    sandbox.explain(&command.replace("libalpha.so", "-L. -lalpha")).finds(&[MODULE_WARNING]);

    link(format!("{common}.o {own}.o {HIDING} -o libbeta.so"));
    sandbox.link_and_record("alpha beta", BOTH);
    sandbox.explain_program(BOTH).passes(MODULE);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn two_libraries_launch_one_copy_of_a_template_kernel() {
    let sandbox = sandbox();
    sandbox.compile_template("alpha", "1", ONE_TARGET);
    for (value, flags, detail) in [
        ("1", TWO_TARGETS, "libbeta.so for gfx908, gfx90a:xnack+"),
        ("1", &format!("{ONE_TARGET} --gpu-max-threads-per-block=64"), "launch bounds differ"),
        ("2", ONE_TARGET, "machine code"),
    ] {
        sandbox.compile_template("beta", value, flags);
        sandbox.link_both_libraries("-s");
        assert!(sandbox.launches_one_copy());
        for report in [sandbox.explain_program(BOTH), sandbox.verify("libalpha.so libbeta.so")] {
            report.finds(&[INTERPOSED_WARNING]).says(&["fill<int>"]).details(&[detail]);
        }
    }
    sandbox.explain_program("alpha.o libbeta.so").finds(&[INTERPOSED_WARNING]);

    for (flags, is_shared) in [
        (HIDING, false),
        ("-Wl,-Bsymbolic", false),
        ("-Wl,--default-symver", false),
        ("-Wl,-Bsymbolic-functions", true),
    ] {
        sandbox.link_both_libraries(flags);
        assert_eq!(sandbox.launches_one_copy(), is_shared, "{flags}");
        let findings = if is_shared { &[INTERPOSED_WARNING][..] } else { &[] };
        sandbox.explain_program(BOTH).finds(findings);
    }

    // The images are damaged, and then the library's own tables.
    let mut library = sandbox.read("libbeta.so");
    let image = memchr::memmem::rfind(&library, b"\x7fELF").unwrap();
    library[image + 0x28..][..8].fill(0x7f);
    sandbox.write("libbeta.so", library);
    sandbox.explain_program(BOTH).skips(INTERPOSED);
    sandbox.drop_section_table("libbeta.so");
    sandbox.explain_program(BOTH).skips(INTERPOSED);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn equal_copies_of_a_kernel_are_harmless_unless_they_have_state() {
    let sandbox = sandbox();
    let compile = |start: &str, value: &str, flags: &str| {
        for name in ["alpha", "beta"] {
            let source = start.to_owned() + &TEMPLATE.replace("VALUE", value);
            let flags = format!("{ONE_TARGET} {flags}");
            sandbox.compile_hip(22, &flags, &format!("{name}.o"), &source.replace("NAME", name));
        }
        sandbox.link_both_libraries("-s");
        assert!(sandbox.launches_one_copy());
        sandbox.explain_program(BOTH)
    };
    compile("__global__ void NAME_other() {}", "1", "").passes(INTERPOSED);

    // Hidden visibility leaves the handle exported.
    let start = "static __device__ int count;
                 extern \"C\" __attribute__((visibility(\"default\"))) void NAME_run();";
    compile(start, "++count", "-fvisibility=hidden")
        .finds(&[INTERPOSED_WARNING])
        .details(&["may differ"]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn nvccs_template_kernels_are_compared_too() {
    let sandbox = sandbox();
    let compile = |name: &str, start: &str, value: &str| {
        let source = start.to_owned() + &TEMPLATE.replace("NAME", name).replace("VALUE", value);
        sandbox.write(&format!("{name}.cu"), source);
        let flags = "-c -arch=sm_80 -Xcompiler -fPIC -static-global-template-stub=false \
                     --device-entity-has-hidden-visibility=false";
        sandbox.cuda("nvcc").args(flags).arg(format!("{name}.cu")).succeeds();
        sandbox.link_library(name, &format!("{name}.o -s"));
    };
    compile("alpha", "", "1");
    compile("beta", "__global__ void other() {}", "1");
    sandbox.verify("libalpha.so libbeta.so").passes(INTERPOSED);
    compile("beta", "", "2");
    assert!(sandbox.launches_one_copy());
    sandbox.verify("libalpha.so libbeta.so").finds(&[INTERPOSED_WARNING]).details(&["code"]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn two_libraries_have_one_shadow_for_their_variables() {
    let sandbox = sandbox();
    for name in ["alpha", "beta"] {
        let source = format!(
            "__device__ int counter;
             __global__ void {name}_kernel(int *data) {{ *data = ++counter; }} LAUNCHER({name})"
        );
        sandbox.compile_rdc(22, &format!("{name}.o"), &source);
        sandbox
            .clang_link(22, &format!("{ONE_TARGET} -shared -s {name}.o -o lib{name}.so"))
            .succeeds();
    }
    sandbox.link_program("alpha beta", BOTH);
    assert_mentions(&sandbox.program().exits(FAULT).stderr, &["counter", "two images"]);
    sandbox.explain_program(BOTH).finds(&[INTERPOSED_WARNING]).says(&["counter"]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_program_launches_a_kernel_that_its_library_hides() {
    let sandbox = sandbox();
    let source = "__global__ void alpha_kernel(int *); int main() { alpha_kernel<<<1, 1>>>(0); }";
    sandbox.compile_hip(22, ONE_TARGET, "main.o", source);
    let link = || sandbox.command("c++").args("main.o libalpha.so -o program").arg(recorder());

    sandbox.compile_launcher(22, &format!("{ONE_TARGET} -fvisibility=hidden"), "alpha");
    for flags in ["", "-s"] {
        sandbox.link_library("alpha", &format!("alpha.o {flags}"));
        sandbox.write("log", link().exits(1).stderr);
        for options in ["", "--log log"] {
            let report = sandbox.explain(&format!("{options} c++ main.o libalpha.so"));
            report.finds(&[HIDDEN]).says(&["main.o", "__device_stub__alpha_kernel", "libalpha.so"]);
        }
    }
    sandbox.link_library("user", "main.o");
    sandbox.verify("libuser.so libalpha.so").finds(&["hidden-handle?"]);
    sandbox.drop_section_table("libalpha.so");
    sandbox.explain_program("libalpha.so").skips(HIDDEN);

    sandbox.compile_launcher(22, ONE_TARGET, "alpha");
    sandbox.link_library("alpha", "alpha.o -s");
    link().succeeds();
    sandbox.record();
    sandbox.explain_program("libalpha.so").passes(HIDDEN);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_library_hides_the_kernel_and_the_fat_binary_of_an_nvcc_object() {
    let sandbox = with_nvcc_objects();
    sandbox.link_library("alpha", &format!("alpha.o alpha_link.o -s {HIDING}"));
    let source = "void alpha_kernel(int *); int main() { alpha_kernel(0); }";
    sandbox.compile_host("c++", "main.cpp", source);
    for (objects, symbol) in [("", "alpha_kernel(int*)"), ("beta.o both_link.o", "__fatbinwrap_")] {
        let arguments = format!("main.o {objects} libalpha.so");
        let log = sandbox.command("c++").args(&arguments).arg(recorder()).exits(1).stderr;
        assert_mentions(&log, &["undefined", symbol]);
        sandbox.write("log", log);
        sandbox.explain(&format!("--log log c++ {arguments}")).finds(&[HIDDEN]).says(&[symbol]);
    }
}
