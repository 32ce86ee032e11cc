//! `explain --log` on what the host linkers really print.

use super::*;

#[test]
#[ignore = "needs scripts/install-tools"]
fn each_linkers_duplicate_fat_binary_leads_to_the_files() {
    let sandbox = Sandbox::with_early_links(16);
    // lld and GNU ld's warnings name the member alone, and a file of that name is here too.
    sandbox.run("ar qc libalpha.a alpha.o");
    for linker in HOST_LINKERS {
        let link = Link::new(&sandbox, &format!("c++ {linker}"), "alpha beta", "libalpha.a beta.o");
        link.fails(&["__hip_fatbin"]);
        let report = Report::of(sandbox.fatsaw("explain --json --log -").stdin("log"));
        link.works_after(
            report.finds(&["duplicate-fat-binary"]).says(&["libalpha.a(alpha.o)", "beta.o"]),
        );
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn each_linkers_undefined_fat_binary_leads_to_the_files() {
    let sandbox = Sandbox::with_corpus(22, "libalpha.a");
    for linker in HOST_LINKERS {
        let link = Link::new(&sandbox, &format!("c++ {linker}"), "alpha", "libalpha.a");
        link.fails(&["__hip_gpubin_handle_"]);
        link.works_after(
            sandbox
                .explain("--log log")
                .finds(&["needs-device-link"])
                .says(&["libalpha.a(alpha_kernel.o)"]),
        );
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_log_that_names_too_few_files_gives_no_fix_and_blames_no_device_symbol() {
    let sandbox = Sandbox::with_corpus(16, "alpha_device.o alpha_kernel.o");
    let link = Link::new(&sandbox, "c++", "alpha", "alpha_device.o alpha_kernel.o");
    link.fails(&["__hip_fatbin"]);
    let report = sandbox.explain("--log log").finds(&["needs-device-link"]);
    assert_eq!(report.fixes(), NOTHING);
    assert_mentions(&report.0["notes"].to_string(), &["give all inputs"]);
    link.works_after(Report::of(link.with_inputs(sandbox.fatsaw("explain --json --log log"))));
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn ordinary_symbols_are_no_offload_problem() {
    let sandbox = Sandbox::new();
    for name in ["alpha", "beta"] {
        let source = "namespace n { int twice(const char *, long) { return 1; } }\nextern \"C\" void NAME_run() {}";
        sandbox.compile_host("c++", &format!("{name}.cpp"), &source.replace("NAME", name));
    }
    sandbox.compile_host(
        "c++",
        "gamma.cpp",
        "void absent(int &); extern \"C\" void gamma_run() { int x; absent(x); }",
    );
    sandbox.run("ar qc libbeta.a beta.o");
    for linker in HOST_LINKERS {
        let link = Link::new(&sandbox, &format!("c++ {linker}"), "alpha beta", "alpha.o libbeta.a");
        link.fails(&["twice"]);
        for report in [link.explain(), sandbox.explain("--log log")] {
            let words = [
                "n::twice(char const*, long)",
                "alpha.o",
                "libbeta.a(beta.o)",
                "not an offload problem",
            ];
            assert_eq!(report.finds(&["duplicate-symbol"]).says(&words).fixes(), NOTHING);
        }
        Link::new(&sandbox, &format!("c++ {linker}"), "gamma", "gamma.o").fails(&["absent"]);
        sandbox.explain("--log log").finds(&["undefined-symbol"]).says(&[
            "absent(int&)",
            "gamma.o",
            "not an offload",
        ]);
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_log_from_elsewhere_still_gets_a_cause_and_one_without_errors_is_refused() {
    let sandbox = Sandbox::with_early_links(16);
    Link::new(&sandbox, "c++", "alpha beta", "alpha.o beta.o").fails(&["__hip_fatbin"]);
    let elsewhere = Sandbox::new();
    elsewhere.write("log", sandbox.read("log"));
    assert_eq!(elsewhere.explain("--log log").finds(&["duplicate-fat-binary"]).fixes(), NOTHING);
    elsewhere.write("log", "[100%] Built target app\n");
    elsewhere.fatsaw("explain --log log").refuses(&["the log has no"]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn an_error_without_an_explanation_is_quoted_and_gives_status_2() {
    let sandbox = Sandbox::new();
    sandbox.compile_launcher(22, ONE_TARGET, "alpha");
    sandbox.write("bad.map", "{ global; syntax");
    for linker in HOST_LINKERS {
        let link = Link::new(&sandbox, &format!("c++ {linker}"), "alpha", "alpha.o");
        let log = link.command().args("-Wl,--version-script=bad.map").exits(1).stderr;
        let cause = log.lines().find(|line| line.contains("bad.map")).unwrap();
        sandbox.write("log", &log);
        link.with_inputs(sandbox.fatsaw("explain --log log")).refuses(&["cannot explain", cause]);
        sandbox.fatsaw("explain --log log").refuses(&["cannot explain", cause]);
    }

    // A build system may be all that reports the failure.
    sandbox.write("log", "make: *** [Makefile:3: all] Error 1\r\n");
    sandbox.fatsaw("explain --log log main.o alpha.o").refuses(&["Makefile:3"]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_failed_link_does_not_pass_when_its_cause_is_allowed_and_other_errors_get_a_note() {
    let sandbox = Sandbox::with_early_links(16);
    Link::new(&sandbox, "c++", "alpha beta", "alpha.o beta.o").fails(&["__hip_fatbin"]);
    sandbox
        .fatsaw("explain --log log --allow duplicate-fat-binary,shared-handle")
        .refuses(&["allowed"]);

    let other = "/usr/bin/ld: cannot find -lfoo: No such file or directory";
    sandbox.write("log", [sandbox.read("log"), other.into()].concat());
    let report = sandbox.explain("--log log").finds(&["duplicate-fat-binary"]);
    assert_mentions(&report.0["notes"].to_string(), &[other]);
    assert_eq!(report.checks("passed"), NOTHING, "the log names only some inputs");
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn offloading_is_ruled_out_only_for_files_that_were_read_and_have_no_device_code() {
    let sandbox = Sandbox::new();
    let source = "__global__ void absent_kernel(int *);\nLAUNCHER(absent)";
    sandbox.compile_hip(22, ONE_TARGET, "caller.o", source);
    let link = Link::new(&sandbox, "c++", "absent", "caller.o");
    link.fails(&["undefined reference", "absent_kernel"]);
    let elsewhere = Sandbox::new();
    elsewhere.write("log", sandbox.read("log"));
    for report in [sandbox.explain("--log log"), elsewhere.explain("--log log")] {
        assert!(report.codes().contains(&"undefined-symbol".to_owned()));
        assert!(!report.0.to_string().contains("not an offload problem"));
    }
}

#[test]
fn no_relink_in_place_is_offered_while_an_unseen_input_may_call_into_the_library() {
    let sandbox = Sandbox::with_corpus(22, "libalpha.a");
    sandbox.compile_main("alpha");
    assert_eq!(sandbox.explain("c++ main.o libalpha.a").fixes().len(), 1);
    for unseen in ["caller.hip", "-labsent"] {
        let report = sandbox.explain(&format!("c++ main.o {unseen} libalpha.a"));
        assert_mentions(
            &report.0["findings"].to_string(),
            &["fatsaw relink libalpha.a -o relinked.a"],
        );
        assert_eq!(report.finds(&["needs-device-link"]).fixes(), NOTHING);
    }
}
