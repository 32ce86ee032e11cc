//! HIP links that fail on a duplicate or undefined symbol.

use super::*;

#[test]
#[ignore = "needs scripts/install-tools"]
fn two_early_links_define_one_fat_binary() {
    let sandbox = Sandbox::with_early_links(15);
    let link = Link::new(&sandbox, "c++", "alpha beta", "alpha.o beta.o");
    link.fails(&["multiple definition of `__hip_fatbin'"]);
    let report = link.explain().finds(&["duplicate-fat-binary"]);
    let places = rows(&report.0["findings"][0]["places"], &["role", "file", "member"]);
    assert_eq!(places, ["alpha.o", "beta.o"].map(|name| format!("defines {} null", odd(name))));
    assert_eq!(sorted_strings(&report.0["findings"][0]["symbols"]), ["__hip_fatbin"]);
    assert_eq!(link.works_after(report).image_count(), 2);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_name_that_looks_like_an_option_is_no_option_in_a_fix() {
    let sandbox = Sandbox::with_early_links(16);
    sandbox.run("mv alpha.o ./-o");
    sandbox.apply_fixes(&Report::of(sandbox.fatsaw("verify beta.o --json -- -o")));
    assert_eq!(sandbox.link_and_record("alpha beta", "./-o beta.o").image_count(), 2);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn an_early_link_goes_into_a_remaining_rdc_link() {
    let sandbox = Sandbox::with_corpus(16, "beta_device.o beta_kernel.o");
    sandbox.link_early(16, "alpha");
    let link = Link::new(
        &sandbox,
        &rdc_link(16, TWO_TARGETS),
        "alpha beta",
        "alpha.o beta_device.o beta_kernel.o",
    );
    link.fails(&["Invalid encoding"]);
    // The log names only a temporary file.
    assert_eq!(sandbox.explain("--log log").finds(&["stale-device-code"]).fixes(), NOTHING);
    let report = link.explain().finds(&["duplicate-fat-binary", "stale-device-code"]);
    assert_eq!(link.works_after(report).image_count(), 2);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_partial_link_has_joined_device_modules() {
    let sandbox = Sandbox::with_corpus(22, "alpha_device.o alpha_kernel.o");
    sandbox.run("ld -r alpha_device.o alpha_kernel.o -o merged.o");
    let link = Link::new(&sandbox, &rdc_link(22, TWO_TARGETS), "alpha", "merged.o");
    link.fails(&["Invalid encoding"]);
    link.works_after(link.explain().finds(&["merged-device-code"]));
}

/// `alpha.o` and `beta.o` each launch a static kernel of one name, which writes another number.
fn with_one_compilation_id(flags: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    for (name, number) in [("alpha", 1), ("beta", 2)] {
        let source = format!(
            "static __global__ void twin(int *data) {{ *data = {number}; }}
             extern \"C\" void {name}_run() {{ twin<<<1, 1>>>(nullptr); }}"
        );
        sandbox.compile_hip(
            22,
            &format!("{flags} {ONE_TARGET} -cuid=same"),
            &format!("{name}.o"),
            &source,
        );
    }
    sandbox
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn two_objects_have_one_compilation_id() {
    let rdc = with_one_compilation_id("-fgpu-rdc");
    let other = with_one_compilation_id("");
    let cases = [
        (&rdc, rdc_link(22, ONE_TARGET), &["duplicate-cuid"][..]),
        (&rdc, "c++".to_owned(), &["duplicate-cuid", "needs-device-link"]),
        (&other, "c++".to_owned(), &["duplicate-cuid"]),
    ];
    for (sandbox, driver, codes) in cases {
        let link = Link::new(sandbox, &driver, "alpha beta", "alpha.o beta.o");
        link.fails(&["__hip_cuid_"]);
        let recording = link.works_after(link.explain().finds(codes).says(&[
            "__hip_cuid_",
            "alpha.o",
            "beta.o",
        ]));
        let launched = Vec::from_iter(
            recording.images("launch", "").into_iter().zip(recording.names("launch")),
        );
        assert_ne!(launched[0], launched[1]);
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn two_early_links_of_the_new_driver_define_one_dummy_entry() {
    for version in [15, 16] {
        let sandbox = Sandbox::new();
        sandbox.link_early_with_new_driver(version, "alpha");
        sandbox.link_early_with_new_driver(version, "beta");
        let link = Link::new(&sandbox, "c++", "alpha beta", "alpha.o beta.o");
        link.fails(&["multiple definition of `__dummy.hip_offloading.entry'"]);
        assert_eq!(link.works_after(link.explain().finds(&["duplicate-entry"])).image_count(), 2);
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn rdc_objects_are_in_a_plain_host_link() {
    for version in [15, 22] {
        let sandbox = Sandbox::with_corpus(version, "alpha_device.o alpha_kernel.o libbeta.a");
        let link =
            Link::new(&sandbox, "c++", "alpha beta", "alpha_device.o alpha_kernel.o libbeta.a");
        link.fails(&["undefined reference to `__hip_fatbin"]);
        let report = link
            .explain()
            .finds(&["needs-device-link"])
            .says(&["alpha_kernel.o", "libbeta.a(beta_kernel.o)"]);
        assert_mentions(&report.0["findings"][0]["details"].to_string(), &["overwrites"]);
        link.works_after(report);
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn archives_that_share_device_code_are_relinked_together() {
    let sandbox = Sandbox::with_corpus(22, "alpha_device.o alpha_kernel.o");
    sandbox.run("ar qc libkernels.a alpha_kernel.o");
    sandbox.run("ar qc functions.lib alpha_device.o");
    for inputs in ["libkernels.a functions.lib", "functions.lib libkernels.a"] {
        let link = Link::new(&sandbox, "c++", "alpha", inputs);
        link.fails(&["__hip_fatbin"]);
        link.works_after(link.explain().finds(&["needs-device-link"]));
        let second = inputs.split(' ').nth(1).unwrap();
        assert!(sandbox.read(&format!("{}.before-relink", odd(second))) == sandbox.read(second));
    }

    let report =
        sandbox.explain("main.o alpha_kernel.o functions.lib").finds(&["needs-device-link"]);
    assert_eq!(report.fixes(), NOTHING);
    let command =
        report.0["findings"][0]["details"][0].as_str().unwrap().split_once(": fatsaw ").unwrap().1;
    sandbox.fatsaw(command).succeeds();
    Link::new(&sandbox, "c++", "alpha", "relinked.a").works();
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn an_undefined_device_symbol_is_found_whatever_its_name_and_for_the_target_that_needs_it() {
    let sandbox = Sandbox::new();
    let source = "extern \"C\" __device__ int free_energy();
        __global__ void own_kernel(int *data) {\n#ifdef __gfx90a__\n*data = free_energy();\n#endif\n} LAUNCHER(own)";
    sandbox.compile_hip(22, &format!("-fgpu-rdc {TWO_TARGETS}"), "own.o", source);
    let link = Link::new(&sandbox, &rdc_link(22, ONE_TARGET), "own", "own.o");
    link.fails(&["undefined", "free_energy"]);
    link.explain().finds(&["undefined-device-symbol"]).says(&["free_energy"]);
    Link::new(&sandbox, &rdc_link(22, "--offload-arch=gfx908"), "own", "own.o").works();
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_shared_library_was_linked_without_a_device_link() {
    let sandbox = Sandbox::with_corpus(16, "alpha_device.o alpha_kernel.o");
    sandbox.run("c++ -shared alpha_device.o alpha_kernel.o -o libalpha.so");
    Link::new(&sandbox, "c++", "alpha", "libalpha.so").fails(&["__hip_fatbin"]);
    sandbox
        .verify("libalpha.so")
        .finds(&["needs-device-link"])
        .says(&["libalpha.so leaves __hip_fatbin undefined"]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_hand_made_wrapper_has_the_names_of_an_older_clang() {
    let sandbox = Sandbox::new();
    sandbox.link_early(22, "alpha");
    sandbox.write("bundle", elf::section(&sandbox.read("alpha.o"), ".hip_fatbin"));
    let wrapper = ".section .hip_fatbin,\"a\"\n.p2align 12\n.globl __hip_fatbin\n__hip_fatbin: .incbin \"bundle\"
        .bss\n.globl __hip_gpubin_handle\n.hidden __hip_gpubin_handle\n__hip_gpubin_handle: .zero 8
        .section .note.GNU-stack,\"\"\n";
    sandbox.compile_host("cc", "wrapper.s", wrapper);
    for verb in ["relink", "redefine"] {
        let link = Link::new(&sandbox, "c++", "alpha", "alpha_device.o alpha_kernel.o wrapper.o");
        link.fails(&["undefined reference to `__hip_fatbin_"]);
        link.verify("").finds(&["fat-binary-name"]);
        let report =
            link.explain().finds(&["fat-binary-name"]).says(&["wrapper.o defines __hip_fatbin,"]);
        assert_mentions(report.fixes()[0], &[verb]);
        link.works_after(report);
        sandbox.fatsaw("strip --in-place alpha_device.o alpha_kernel.o").succeeds();
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn two_objects_define_one_device_function() {
    let sandbox = Sandbox::new();
    for name in ["alpha", "beta"] {
        let source = format!(
            "__device__ int helper(int x) {{ return x + sizeof(\"{name}\"); }}
             __global__ void {name}_kernel(int *data) {{ *data = helper(*data); }}\nLAUNCHER({name})"
        );
        sandbox.compile_rdc(22, &format!("{name}.o"), &source);
    }
    sandbox.run("ar qc libboth.a alpha.o beta.o");
    let link = Link::new(&sandbox, &rdc_link(22, ONE_TARGET), "alpha beta", "libboth.a");
    link.fails(&["duplicate symbol: helper(int)"]);
    let report = link.explain().finds(&["duplicate-device-symbol"]);
    assert_eq!(
        report.says(&["helper(int)", "libboth.a(alpha.o)", "libboth.a(beta.o)"]).fixes(),
        NOTHING
    );

    let link = Link::new(&sandbox, &rdc_link(22, ONE_TARGET), "alpha beta", "alpha.o beta.o");
    link.fails(&["duplicate symbol: helper(int)"]);
    assert_eq!(
        link.works_after(link.explain().finds(&["duplicate-device-symbol"])).image_count(),
        2
    );
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn device_code_calls_a_function_of_a_relinked_library_or_of_none() {
    let sandbox = Sandbox::with_corpus(22, "libalpha.a");
    let source = "__device__ float alpha_scale(float);
                  __global__ void own_kernel(float *data) { *data = alpha_scale(*data); }\nLAUNCHER(own)";
    sandbox.compile_rdc(22, "own.o", source);
    sandbox.fatsaw("relink libalpha.a -o libsealed.a").succeeds();
    let driver = rdc_link(22, ONE_TARGET);
    for (inputs, code) in
        [("own.o libsealed.a", "sealed-device-symbol"), ("own.o", "undefined-device-symbol")]
    {
        let link = Link::new(&sandbox, &driver, "own", inputs);
        link.fails(&["undefined", "alpha_scale(float)"]);
        link.explain()
            .finds(&[code])
            .says(&["alpha_scale(float)"])
            .says(&Vec::from_iter(inputs.split(' ')));
    }
    // A relink would fail on it too.
    assert_eq!(
        sandbox
            .explain("main.o own.o")
            .finds(&["undefined-device-symbol", "needs-device-link"])
            .fixes(),
        NOTHING
    );
    Link::new(&sandbox, &driver, "own", "own.o libalpha.a").works();
}
