//! When `relink` cannot do its job: one clear error, exit status 2, and no output.

use crate::support::*;

#[track_caller]
fn assert_names_no_temporary_file(sandbox: &Sandbox, message: &str) {
    let folder = sandbox.temporary_folder();
    assert!(!message.contains(folder.to_str().unwrap()), "a temporary file in:\n{message}");
    assert!(
        !message.contains(".bc") && !message.contains(".lto."),
        "a temporary file in:\n{message}"
    );
}

#[test]
fn an_undefined_device_function_is_reported_once_with_the_member_that_needs_it() {
    for clang in CLANGS {
        let sandbox = Sandbox::with_corpus(clang, "alpha_kernel.o beta_kernel.o beta_device.o");
        sandbox.run("ar qc broken.a alpha_kernel.o beta_kernel.o beta_device.o");
        for split in ["auto", "none"] {
            let relink = sandbox.fatsaw(&format!("relink broken.a --split {split} -o out.a"));
            let message = relink.refuses(&["alpha_scale(float)", "broken.a(alpha_kernel.o)"]);
            assert_eq!(message.matches("undefined").count(), 1, "{message}");
            assert_names_no_temporary_file(&sandbox, &message);
        }
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_device_reference_to_a_variable_of_another_library_is_an_error() {
    let sandbox = Sandbox::new();
    let source = "extern __device__ int gamma_calls; __global__ void kernel(int *out) { *out = gamma_calls; }";
    sandbox.compile_rdc(22, "reader.o", source);
    let message = sandbox.fatsaw("relink reader.o -o out.a").refuses(&["gamma_calls", "reader.o"]);
    assert_names_no_temporary_file(&sandbox, &message);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_device_function_defined_twice_names_both_members() {
    let sandbox = Sandbox::with_corpus(19, "libalpha.a");
    sandbox.compile_hip(
        19,
        &format!("-fgpu-rdc {TWO_TARGETS}"),
        "again.o",
        "__device__ float alpha_scale(float x) { return x; }",
    );
    sandbox.run("ar q libalpha.a again.o");
    let relink = sandbox.fatsaw("relink libalpha.a -o out.a");
    let message =
        relink.refuses(&["alpha_scale", "libalpha.a(alpha_device.o)", "libalpha.a(again.o)"]);
    assert_names_no_temporary_file(&sandbox, &message);
}

#[test]
fn a_failure_of_the_device_linker_is_passed_on() {
    let sandbox = Sandbox::with_corpus(19, "libalpha.a");
    sandbox
        .fatsaw("relink libalpha.a -o out.a -Xdevice-linker --no-such-option")
        .refuses(&["--no-such-option"]);
}

#[test]
fn a_failure_keeps_the_previous_output() {
    let sandbox = Sandbox::with_corpus(19, "alpha_kernel.o");
    sandbox.write("out.a", "previous");
    sandbox.fatsaw("relink alpha_kernel.o -o out.a").refuses(&["alpha_scale"]);
    assert_eq!(sandbox.read("out.a"), b"previous");
}

#[test]
fn truncated_inputs_are_named() {
    let sandbox = Sandbox::with_corpus(19, "libalpha.a alpha_kernel.o");
    for name in ["libalpha.a", "alpha_kernel.o"] {
        let whole = sandbox.read(name);
        for length in [5, 40, whole.len() / 3, whole.len() - 10] {
            sandbox.write("cut", &whole[..length]);
            let message = sandbox.fatsaw("relink cut -o out.a").refuses(&["cut"]);
            assert_eq!(message.matches("error").count(), 1, "{message}");
        }
    }
}

#[test]
fn an_archive_cut_between_members_is_not_taken_for_whole() {
    let sandbox = Sandbox::with_corpus(19, "alpha_kernel.o alpha_device.o beta_kernel.o");
    sandbox.run("ar qcs whole.a alpha_kernel.o alpha_device.o beta_kernel.o");
    let whole = sandbox.read("whole.a");
    let last_member = 60 + sandbox.read("beta_kernel.o").len();
    sandbox.write("cut.a", &whole[..whole.len() - last_member]);
    sandbox.fatsaw("relink cut.a -o out.a").refuses(&["cut.a"]);
}

#[test]
fn a_truncated_member_is_named() {
    let sandbox = Sandbox::with_corpus(19, "libalpha.a beta_kernel.o");
    sandbox.write("short.o", &sandbox.read("beta_kernel.o")[..3000]);
    sandbox.run("ar qS libalpha.a short.o");
    sandbox.fatsaw("relink libalpha.a -o out.a").refuses(&["libalpha.a(short.o)"]);
}

#[test]
fn inputs_of_other_kinds_are_named() {
    let sandbox = Sandbox::with_corpus(19, "libalpha.a");
    sandbox.write("notes.txt", "not an object\n");
    sandbox.write("empty.o", "");
    sandbox.write("plain.c", "int plain;");
    sandbox.run("cc -shared plain.c -o libplain.so");
    for input in ["notes.txt", "empty.o", "libplain.so", "absent.o"] {
        sandbox.fatsaw(&format!("relink libalpha.a {input} -o out.a")).refuses(&[input]);
    }
}

#[test]
fn device_code_of_a_kind_that_cannot_be_linked_is_not_dropped() {
    let sandbox = Sandbox::with_corpus(19, "libalpha.a");
    let sycl =
        bytes::offload_binary(6, 8, "spirv64-unknown-unknown", "generic", b"\x03\x02\x23\x07");
    sandbox.object_with_section("sycl.o", ".llvm.offloading,\"e\",@0x6fff4c0b", &sycl);
    sandbox.run("ar q libalpha.a sycl.o");
    sandbox.fatsaw("relink libalpha.a -o out.a").refuses(&["libalpha.a(sycl.o)"]);
}

#[test]
fn objects_for_different_hosts_are_refused() {
    let sandbox = Sandbox::with_corpus(22, "hosts/aarch64/libalpha.a libbeta.a");
    sandbox
        .fatsaw("relink libalpha.a libbeta.a --target gfx90a:xnack+ -o out.a")
        .refuses(&["libalpha.a", "libbeta.a"]);
}

#[test]
fn a_target_that_no_input_has_is_an_error() {
    let sandbox = Sandbox::with_corpus(19, "libalpha.a");
    sandbox.fatsaw("relink libalpha.a --target gfx942 -o out.a").refuses(&["gfx942"]);
    sandbox.fatsaw("relink libalpha.a --target gfx908,gfx942 -o out.a").refuses(&["gfx942"]);
}

#[test]
fn an_output_that_cannot_be_written_is_named() {
    let sandbox = Sandbox::with_corpus(19, "libalpha.a");
    sandbox.fatsaw("relink libalpha.a -o absent/out.a").refuses(&["absent/out.a"]);
    sandbox.fatsaw("relink libalpha.a -o out.so").refuses(&["out.so", ".hipfb"]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_mode_that_the_processor_lacks_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.compile_hip(
        19,
        "-fgpu-rdc --offload-arch=gfx90a,gfx1030",
        "in.o",
        "__global__ void kernel() {}",
    );
    sandbox
        .fatsaw("relink in.o --target gfx90a:xnak+ -o out.a")
        .refuses(&["gfx90a has no mode xnak"]);
    sandbox
        .fatsaw("relink in.o --target gfx1030:xnack+ -o out.a")
        .refuses(&["gfx1030 has no mode xnack"]);
    sandbox.fatsaw("relink in.o --target gfx90a:sramecc+:xnack- -o out.a").succeeds();
}

#[test]
fn a_depfile_overwrites_no_input_and_no_output() {
    let sandbox = Sandbox::with_corpus(19, "libalpha.a");
    for depfile in ["./libalpha.a", "out.a"] {
        sandbox
            .fatsaw("relink libalpha.a -o out.a --depfile")
            .arg(depfile)
            .refuses(&[depfile, "depfile"]);
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn an_early_link_that_kept_its_bitcode_is_refused() {
    for driver in ["--no-offload-new-driver", "--offload-new-driver"] {
        let sandbox = Sandbox::new();
        let flags = format!("-fgpu-rdc {driver} --offload-arch=gfx90a");
        sandbox.compile_hip(16, &flags, "in.o", "__global__ void kernel() {}");
        sandbox
            .clang_link(16, &format!("{flags} -r -nostdlib -nogpulib in.o -o early.o"))
            .succeeds();
        sandbox.fatsaw("relink early.o -o out.a").refuses(&["early.o", "already", "fatsaw strip"]);
    }
}
