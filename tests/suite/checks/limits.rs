//! The limits that device linkers enforce: registers, shared memory, the constant bank, and one
//! size for each variable.

use super::*;

impl Sandbox {
    /// Makes `NAME.o` from each source. An `@` in it stands for its name.
    fn compile_for_nvlink(&self, flags: &str, sources: &[(&str, &str)]) {
        let mut nvcc = self.cuda("nvcc").args("-dc -arch=sm_80").args(flags);
        for (name, source) in sources {
            self.write(&format!("{name}.cu"), source.replace('@', name));
            nvcc = nvcc.arg(format!("{name}.cu"));
        }
        nvcc.succeeds();
    }

    fn nvlink(&self, inputs: &str) -> Process<'_> {
        self.cuda("nvlink").args("-arch=sm_80 -cpu-arch=X86_64 -o linked.cubin").args(inputs)
    }

    #[track_caller]
    fn explain_nvlink(&self, inputs: &str) -> Report {
        self.explain(&format!("nvcc -arch=sm_80 -dlink {inputs} -o linked.o"))
    }
}

const LAUNCHER: &str = "extern \"C\" void @_run() { @_kernel<<<1, 1>>>(nullptr); }";

#[test]
#[ignore = "needs scripts/install-tools"]
fn kernels_call_functions_that_need_too_much() {
    let sandbox = Sandbox::new();
    let functions = format!(
        "__device__ __noinline__ void heavy(volatile int *data) {{ {} }}
         __device__ void middle(int *data) {{ heavy(data); }}
         __device__ void (*pointer)(volatile int *) = heavy;
         __device__ void stage(int *data) {{
           __shared__ volatile int tile[8000]; tile[*data] = 1; *data = tile[3]; }}",
        register_hog(90)
    );
    let bounded = format!(
        "__device__ void middle(int *);
         __global__ void __launch_bounds__(1024) @_kernel(int *data) {{ middle(data); }}
         __global__ void __launch_bounds__(1024) never_launched(int *data) {{ middle(data); }}
         {LAUNCHER}"
    );
    let others = format!(
        "__device__ void stage(int *); extern __device__ void (*pointer)(volatile int *);
         __global__ void __launch_bounds__(1024) @_kernel(int *data) {{
           __shared__ volatile int own[8000]; own[*data] = 1; *data = own[3];
           stage(data); pointer(data); }}
         {LAUNCHER}"
    );
    let sources = [("functions", &*functions), ("bounded", &*bounded), ("staged", &*others)];
    sandbox.compile_for_nvlink("", &sources);

    // nvlink drops the kernel that is never launched.
    let log = sandbox.logs_failure(sandbox.nvlink("bounded.o functions.o"), &["regcount of 64"]);
    assert!(!log.contains("never_launched"));
    let registers = format!("which uses {}", log.split_whitespace().last().unwrap());
    let words = ["bounded_kernel", "bounded.o may use 64", "heavy", "functions.o", &registers];
    let report = sandbox.explain_nvlink("bounded.o functions.o").finds(&["register-limit"]);
    assert!(!report.says(&words).0.to_string().contains("never_launched"));
    sandbox.verify("bounded.o functions.o").finds(&["register-limit"]);
    sandbox.explain("--log log").finds(&["register-limit"]).says(&["bounded_kernel"]);

    // One object from another compiler makes nvlink keep everything.
    sandbox.compile_main("bounded");
    sandbox.logs_failure(sandbox.nvlink("main.o bounded.o functions.o"), &["never_launched"]);
    let report = sandbox.explain_nvlink("main.o bounded.o functions.o").finds(&["register-limit"]);
    assert_mentions(&report.0.to_string(), &["never_launched"]);

    let complaints = ["0xfa00 bytes, 0xc000 max", "regcount of 64"];
    sandbox.logs_failure(sandbox.nvlink("staged.o functions.o"), &complaints);
    let report = sandbox.explain_nvlink("staged.o functions.o");
    let report = report.finds(&["register-limit?", "shared-memory-limit"]);
    let words = ["64000 bytes", "allows 49152", "::own in staged.o", "stage"];
    assert_mentions(&report.0["findings"][1].to_string(), &words);
    let both = ["register-limit", "shared-memory-limit"];
    sandbox.explain("--log log staged.o functions.o").finds(&both);

    // The advice works.
    assert_mentions(&report.0.to_string(), &["functions.o with -maxrregcount=64"]);
    let smaller = functions.replace("8000", "4000");
    sandbox.compile_for_nvlink("-maxrregcount=64", &[("functions", &smaller)]);
    sandbox.nvlink("main.o bounded.o staged.o functions.o").succeeds();
    sandbox.explain_nvlink("main.o bounded.o staged.o functions.o").passes_every_check();

    // Without the call graph, nothing is known of what a kernel calls.
    sandbox.cuda("nvcc").args("-dc -arch=sm_80 -no-compress bounded.cu").succeeds();
    let mut hidden = sandbox.read("bounded.o");
    let at = memchr::memmem::find(&hidden, b".nv.callgraph").unwrap();
    hidden[at + 1] = b'x';
    sandbox.write("bounded.o", hidden);
    assert_eq!(sandbox.explain_nvlink("bounded.o functions.o").checks("skipped"), both);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn constants_overflow_the_bank_or_have_two_sizes() {
    let sandbox = Sandbox::new();
    let library = format!(
        "__constant__ int @_table[10000];
         __global__ void @_kernel(int *data) {{ *data = @_table[*data]; }} {LAUNCHER}"
    );
    let unused = "__constant__ int unused_table[10000];
                  __global__ void unused_kernel(int *data) { *data = unused_table[*data]; }";
    let stale = "extern __constant__ int alpha_table[500];
                 __device__ int first(int at) { return alpha_table[at]; }";
    let sources = [("alpha", &*library), ("beta", &*library), ("unused", unused), ("stale", stale)];
    sandbox.compile_for_nvlink("", &sources);
    sandbox.compile_main("alpha beta");

    sandbox.logs_failure(sandbox.nvlink("alpha.o stale.o"), &["Size doesn't match"]);
    let words = ["alpha_table has 40000 bytes in alpha.o and 2000 in stale.o"];
    sandbox.explain_nvlink("alpha.o stale.o").finds(&["size-mismatch"]).says(&words);
    sandbox.explain("--log log").finds(&["size-mismatch"]).says(&words);

    // An unused table counts only if an object from another compiler is in the link.
    sandbox.nvlink("alpha.o unused.o").succeeds();
    sandbox.explain_nvlink("alpha.o unused.o").passes_every_check();
    sandbox.logs_failure(sandbox.nvlink("main.o alpha.o unused.o"), &["0x13880 bytes"]);
    sandbox.explain_nvlink("main.o alpha.o unused.o").finds(&["constant-bank"]).says(&["80000"]);
    sandbox.explain("--log log").finds(&["constant-bank"]);

    // One archive cannot be relinked apart.
    sandbox.run("ar qc libboth.a alpha.o beta.o");
    sandbox.logs_failure(sandbox.nvlink("libboth.a"), &["too much global constant data"]);
    let report = sandbox.explain("nvcc -arch=sm_80 main.o libboth.a").finds(&["constant-bank"]);
    assert_eq!(report.fixes(), NOTHING);

    sandbox.run("ar qc libalpha.a alpha.o");
    sandbox.run("ar qc libbeta.a beta.o");
    let inputs = "main.o libalpha.a libbeta.a";
    sandbox.logs_failure(sandbox.nvlink(inputs), &["too much global constant data"]);
    sandbox.verify("libalpha.a libbeta.a").finds(&["constant-bank?"]);
    let report = sandbox.explain(&format!("nvcc -arch=sm_80 {inputs}")).finds(&["constant-bank"]);
    sandbox.apply_fixes(&report);
    sandbox.nvlink(inputs).succeeds();
    let recording = sandbox.link_and_record("alpha beta", "libalpha.a libbeta.a");
    assert_eq!((recording.image_count(), recording.names("launch").len()), (2, 2));

    // PTX does not show what the checks look at.
    sandbox.cuda("nvcc").args("-dc -arch=compute_80 unused.cu").succeeds();
    let report = sandbox.verify("unused.o");
    for code in ["register-limit", "size-mismatch", "constant-bank", "shared-memory-limit"] {
        assert!(report.checks("skipped").contains(&code), "{code}");
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn lld_refuses_too_much_lds() {
    let sandbox = Sandbox::new();
    let stage = "__device__ void stage(int *data) {
                   __attribute__((shared)) volatile int tile[N];
                   tile[*data] = 1; *data = tile[3]; }";
    let kernel = "__device__ void stage(int *);
                  __global__ void tiled_kernel(int *data) {
                    __attribute__((shared)) volatile int own[10000];
                    own[*data] = 1; *data = own[3]; stage(data); }
                  LAUNCHER(tiled)";
    sandbox.compile_rdc(22, "tiled.o", kernel);
    sandbox.compile_rdc(22, "large.o", &stage.replace('N', "6385"));
    sandbox.compile_rdc(22, "small.o", &stage.replace('N', "6384"));

    let link = Link::new(&sandbox, &rdc_link(22, ONE_TARGET), "tiled", "tiled.o large.o");
    link.fails(&["local memory (65540) exceeds limit (65536)"]);
    link.explain().finds(&["shared-memory-limit?"]).says(&["tiled_kernel", "65540", "65536"]);
    sandbox.explain("--log log tiled.o large.o").finds(&["shared-memory-limit"]);
    let report = sandbox.explain("--log log tiled.o small.o").finds(&["shared-memory-limit"]);
    assert_eq!(rows(&report.0["findings"][0]["places"], &["file"]), ["tiled.o"]);

    let link = Link::new(&sandbox, &rdc_link(22, ONE_TARGET), "tiled", "tiled.o small.o");
    link.works();
    link.explain().passes_every_check();
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn lld_silently_keeps_the_first_of_two_sizes() {
    let sandbox = Sandbox::new();
    let source = "typedef float Three __attribute__((ext_vector_type(3)));
                  struct __attribute__((packed)) Tight { char tag; long long wide; };
                  struct Cell { char tag; Three three; void *next; Tight tight; short last; };
                  template <class T> __device__ T cells[COUNT];
                  __global__ void NAME_kernel(int *data) { cells<Cell>[*data].last++; }
                  LAUNCHER(NAME)";
    for (name, count) in [("small", "2"), ("same", "2"), ("large", "3")] {
        let source = source.replace("NAME", name).replace("COUNT", count);
        sandbox.compile_rdc(22, &format!("{name}.o"), &source);
    }

    let link = Link::new(&sandbox, &rdc_link(22, ONE_TARGET), "small large", "small.o large.o");
    link.command().succeeds();
    sandbox.fatsaw("extract program -o images").succeeds();
    let image = sandbox.files("images").into_iter().find(|file| file.ends_with(".hsaco")).unwrap();
    let symbols = sandbox.run(&format!("readelf -sW {image}"));
    let line = symbols.lines().find(|line| line.ends_with("_Z5cellsI4CellE")).unwrap();
    let kept: u64 = line.split_whitespace().nth(2).unwrap().parse().unwrap();

    let sizes = [format!("has {kept} bytes in"), format!("small.o and {} in", kept / 2 * 3)];
    link.explain().finds(&["size-mismatch?"]).says(&[&sizes[0], &sizes[1], "large.o"]);
    sandbox.verify("small.o same.o").passes_every_check();
}
