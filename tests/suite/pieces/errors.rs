//! Undefined symbols, and links that cannot be done in pieces.

use super::*;

/// `caller.o`, whose last and smallest kernel has this body, behind three larger ones.
fn with_caller(body: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    let others = String::from_iter(["a", "b", "c"].map(|name| kernel(name, &statements(20))));
    let source = format!("__device__ int absent(); __device__ bool enabled(); {others}");
    sandbox.compile_rdc(19, "caller.o", &(source + &kernel("caller", body)));
    sandbox
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn an_undefined_symbol_is_warned_of_before_any_tool_runs() {
    let sandbox = with_caller("*data = absent();");
    let said = sandbox.fatsaw("relink --dry-run caller.o -o out.a").succeeds().stderr;
    assert_mentions(&said, &["warning", "absent()", "caller.o"]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn the_piece_with_an_undefined_symbol_is_compiled_first_and_ends_the_run() {
    let sandbox = with_caller("*data = absent();");
    let relink = sandbox.fatsaw(&format!("relink -v -j1 {SMALLEST} caller.o -o out.a"));
    let said =
        relink.refuses(&["has undefined symbols", "caller.o needs the device symbol absent()"]);
    assert_eq!(said.matches("--lto-obj-path").count(), 1, "{said}");
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_call_that_optimisation_removes_is_no_error() {
    let sandbox = with_caller("*data = enabled() ? absent() : 1;");
    sandbox.compile_rdc(19, "switch.o", "__device__ bool enabled() { return false; }");
    assert!(compilations(&sandbox, "caller.o switch.o -o out.a").0.len() >= 4);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_call_that_only_a_single_link_removes_is_no_error() {
    // One link sees that nothing writes the variable. A piece that shares it cannot know.
    let sandbox = Sandbox::new();
    let header = "__device__ int absent(); __attribute__((visibility(\"hidden\"))) \
                  inline __device__ int &flag() { static int value; return value; }";
    let kernels = kernel("first", "*data = flag();") + &kernel("second", "if (flag()) absent();");
    sandbox.compile_rdc(19, "in.o", &format!("{header} {kernels}"));
    sandbox.fatsaw("relink in.o --split none -o whole.a").succeeds();
    let said = sandbox.fatsaw(&format!("relink in.o {SMALLEST} -o out.a")).succeeds().stderr;
    assert_mentions(&said, &["in one go"]);
    assert!(sandbox.read("out.a") == sandbox.read("whole.a"));
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn an_lld_that_cannot_make_pieces_links_in_one_go_and_that_is_said_once() {
    let sandbox = Sandbox::with_corpus(19, "libalpha.a libbeta.a");
    relink(&sandbox, "libalpha.a libbeta.a -o whole.a");
    for refused in ["emit-llvm", "--icf=safe"] {
        let lld = llvm_prefix(19).join("bin/ld.lld");
        let script = format!("case \"$*\" in *{refused}*) echo not so; exit 1;; esac");
        sandbox.write_script("llvm/ld.lld", &format!("{script}\nexec {} \"$@\"", lld.display()));
        let arguments =
            format!("relink --json {SMALLEST} --llvm llvm libalpha.a libbeta.a -o out.a");
        let finished = sandbox.fatsaw(&arguments).succeeds();
        assert_eq!(finished.stderr.matches("in one go").count(), 1, "{}", finished.stderr);
        assert_mentions(&finished.stderr, &["not so"]);
        assert!(sandbox.read("out.a") == sandbox.read("whole.a"));

        let report: Value = serde_json::from_slice(&finished.stdout).unwrap();
        assert_eq!(report["images"], elements(&report["pieces"]).len());
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_known_linker_option_reaches_its_step_and_an_unknown_one_means_one_link() {
    let sandbox = with_caller("");
    let known = "-Xdevice-linker --build-id -Xdevice-linker -mllvm -Xdevice-linker -unroll-count=1";
    assert!(compilations(&sandbox, &format!("caller.o {known} -o out.a")).0.len() >= 4);
    let image = sandbox.read(&images(&sandbox, "out.a")[0]);
    assert!(!elf::section(&image, ".note.gnu.build-id").is_empty());

    let unknown = format!("relink caller.o {SMALLEST} -Xdevice-linker --wrap=f -o out.a");
    assert_mentions(&sandbox.fatsaw(&unknown).succeeds().stderr, &["in one go", "--wrap=f"]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn an_error_of_the_code_generator_is_reported_and_not_retried() {
    let sandbox =
        with_caller("__shared__ volatile int huge[99999]; huge[LANE] = 1; *data = huge[*data];");
    let relink = sandbox.fatsaw(&format!("relink -v {SMALLEST} caller.o -o out.a"));
    let said = relink.refuses(&["caller.o for gfx90a", "local memory"]);
    assert!(!said.contains("--no-undefined"), "{said}");
}
