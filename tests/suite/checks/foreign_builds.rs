//! Objects of another clang than the link's, rare link options, and the logs of whole builds.

use super::*;

const FOREIGN: &str = "foreign-bundle";

#[test]
#[ignore = "needs scripts/install-tools"]
fn the_old_driver_loses_code_whose_bundle_ids_it_does_not_know() {
    let sandbox = Sandbox::new();
    sandbox.compile_launcher(16, &format!("-fgpu-rdc {ONE_TARGET}"), "alpha");
    sandbox.command("ar").args("rcs alpha.a alpha.o").succeeds();
    for input in ["alpha.o", "alpha.a"] {
        let link = Link::new(&sandbox, &rdc_link(22, ONE_TARGET), "alpha", input);
        link.succeeds_but_the_program_fails(&["alpha_kernel"]);
        link.explain().finds(&[FOREIGN]).says(&[input, "device code", "Clang 22"]);
    }

    let link = Link::new(&sandbox, &rdc_link(19, ONE_TARGET), "alpha", "alpha.o");
    link.fails(&["undefined reference to `alpha_run'"]);
    link.explain().finds(&[FOREIGN]).says(&["alpha.o", "host code"]);
    Link::new(&sandbox, &rdc_link(19, ONE_TARGET), "alpha", "alpha.a").works();
    let link = Link::new(&sandbox, &rdc_link(16, ONE_TARGET), "alpha", "alpha.o");
    link.works();
    assert!(link.explain().checks("passed").contains(&FOREIGN));

    sandbox.fatsaw("relink -o out.a alpha.o").succeeds();
    Link::new(&sandbox, "c++", "alpha", "out.a").works();
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn the_old_driver_loses_the_host_code_of_another_triple() {
    let sandbox = Sandbox::new();
    let flags = format!("-fgpu-rdc {ONE_TARGET}");
    let triple = format!("{}-suse-linux-gnu", std::env::consts::ARCH);
    sandbox.compile_launcher(22, &format!("{flags} --target={triple}"), "alpha");
    sandbox.compile_launcher(22, &flags, "beta");
    let link = Link::new(&sandbox, &rdc_link(22, ONE_TARGET), "alpha beta", "alpha.o beta.o");
    link.fails(&["undefined reference to `alpha_run'"]);
    link.explain().finds(&["foreign-bundle?"]);
    let line = format!("--log log hipcc {flags} main.o alpha.o beta.o");
    sandbox.explain(&line).finds(&[FOREIGN]).says(&["alpha.o", &triple]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn rare_options_raise_no_false_alarm() {
    let sandbox = Sandbox::new();
    sandbox.compile_launcher(22, &format!("-fgpu-rdc {ONE_TARGET}"), "alpha");
    let options = format!("{ONE_TARGET} --offload-arch=gfx803 --no-offload-arch=gfx803");
    Link::new(&sandbox, &rdc_link(22, &options), "alpha", "alpha.o").works();

    sandbox.command("ld").args("-r main.o alpha.o -o joined.o").succeeds();
    sandbox.explain("ld -r main.o alpha.o -o joined.o").finds(&[]);

    sandbox.compile_launcher(22, ONE_TARGET, "alpha");
    sandbox.command("ar").args("rcs first.a alpha.o").succeeds();
    let driver = "c++ -fuse-ld=bfd --param ssp-buffer-size=4 -ualpha_run first.a";
    Link::new(&sandbox, driver, "alpha", "first.a").works();
    sandbox.explain(&format!("{driver} main.o")).finds(&[]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_warning_that_quotes_the_word_error_is_no_failure() {
    let sandbox = Sandbox::new();
    sandbox.write("main.cu", "int main() {\n  int error = 0;\n}\n");
    let gcc = sandbox.command("c++").args("-Wall -x c++ -c main.cu").succeeds().stderr;
    let nvcc = sandbox.cuda("nvcc").args("-arch=sm_80 -c main.cu -o other.o").succeeds().stderr;
    for log in [gcc, nvcc] {
        assert_mentions(&log, &["int error = 0"]);
        sandbox.write("log", log);
        sandbox.fatsaw("explain --log log c++ main.o").succeeds();
    }
}
