//! Device symbols that no rdc object defines: when that is certain to fail, and what to do.

use super::*;

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_use_that_the_optimiser_may_remove_is_a_warning_until_a_log_confirms_it() {
    let sandbox = Sandbox::new();
    let source = "__device__ bool is_enabled(); __device__ int absent();
                  __global__ void own_kernel(int *data) { *data = is_enabled() ? absent() : 1; }
                  LAUNCHER(own)";
    sandbox.compile_rdc(22, "own.o", source);
    for value in ["false", "true"] {
        let source = format!("__device__ bool is_enabled() {{ return {value}; }}");
        sandbox.compile_rdc(22, &format!("{value}.o"), &source);
    }
    let driver = rdc_link(22, ONE_TARGET);

    let link = Link::new(&sandbox, &driver, "own", "own.o false.o");
    link.works();
    link.explain().finds(&["undefined-device-symbol?"]).says(&["absent()"]);

    let link = Link::new(&sandbox, &driver, "own", "own.o true.o");
    link.fails(&["undefined", "absent()"]);
    let process = sandbox.fatsaw("explain --json --log log").args(&driver);
    Report::of(link.with_inputs(process)).finds(&["undefined-device-symbol"]).says(&["own.o"]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn the_file_that_defines_it_was_compiled_without_rdc() {
    let sandbox = Sandbox::new();
    let definitions = "__device__ int level = 3; __device__ int twice(int x) { return 2 * x; }";
    sandbox.compile_hip(19, ONE_TARGET, "definitions.o", definitions);
    for (declaration, value) in
        [("extern __device__ int level;", "level"), ("__device__ int twice(int);", "twice(*data)")]
    {
        let source = format!(
            "{declaration} __global__ void own_kernel(int *data) {{ *data = {value}; }}
             LAUNCHER(own)"
        );
        sandbox.compile_rdc(19, "own.o", &source);
        let link = Link::new(&sandbox, &rdc_link(19, ONE_TARGET), "own", "own.o definitions.o");
        link.fails(&["undefined"]);
        let report = link.explain().finds(&["sealed-device-symbol"]).says(&["definitions.o"]);
        assert_mentions(report.0["findings"][0]["advice"].as_str().unwrap(), &["-fgpu-rdc"]);
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn only_host_code_launches_the_kernel_of_a_relinked_library() {
    let caller = "__global__ void library_kernel(int *);
                  __global__ void own_kernel(int *data) { *data = 1; }
                  LAUNCHER(own) LAUNCHER(library)";
    for (clang, driver) in [(16, ""), (22, ""), (22, "--offload-new-driver")] {
        let sandbox = Sandbox::new();
        let flags = format!("-fgpu-rdc {ONE_TARGET} {driver}");
        let kernel = "__global__ void library_kernel(int *data) { *data = 2; }";
        sandbox.compile_hip(clang, &flags, "library.o", kernel);
        sandbox.compile_hip(clang, &flags, "own.o", caller);
        sandbox.fatsaw("relink library.o -o libsealed.a").succeeds();

        let inputs = "own.o libsealed.a";
        if driver.is_empty() {
            let collecting = rdc_link(clang, &format!("{flags} -Xoffload-linker --gc-sections"));
            Link::new(&sandbox, &collecting, "own library", inputs).works();

            let keeping = format!("{collecting} -Xoffload-linker --no-gc-sections");
            let link = Link::new(&sandbox, &keeping, "own library", inputs);
            link.fails(&["library_kernel"]);
            link.explain().finds(&["host-only-reference"]);
        }
        let link = Link::new(&sandbox, &rdc_link(clang, &flags), "own library", inputs);
        link.fails(&["library_kernel", "__clang_gpu_used_external"]);
        let report = link.explain().finds(&["host-only-reference"]);
        link.works_after(report.says(&["own.o", "library_kernel(int*)", "libsealed.a"]));
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn only_host_code_names_a_device_variable_that_nothing_defines() {
    let sandbox = Sandbox::new();
    let source = "extern __device__ int tag; void *address;
                  extern \"C\" void own_run() { address = &tag; }";
    sandbox.compile_rdc(19, "own.o", source);
    let link = Link::new(&sandbox, &rdc_link(19, ONE_TARGET), "own", "own.o");
    link.fails(&["tag", "__clang_gpu_used_external"]);
    let report = link.explain().finds(&["host-only-reference"]).says(&["own.o", "tag"]);
    assert_eq!(report.fixes(), NOTHING);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_link_without_offload_arch_is_for_clangs_default_gpu() {
    let sandbox = Sandbox::new();
    sandbox.compile_launcher(22, &format!("-fgpu-rdc {ONE_TARGET}"), "own");
    let link = Link::new(&sandbox, &rdc_link(22, ""), "own", "own.o");
    link.succeeds_but_the_program_fails(&["own_kernel"]);
    let report = link.explain().finds(&["missing-target?"]).says(&["gfx906"]);
    assert!(!report.checks("passed").contains(&"undefined-symbol"), "that takes a log");

    sandbox.compile_launcher(22, "-fgpu-rdc --offload-arch=gfx906", "own");
    Link::new(&sandbox, &rdc_link(22, ""), "own", "own.o").works();
}
