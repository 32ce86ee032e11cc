//! `verify --require-runtime`, and what `compress` does for older toolkits.

use super::*;

/// The gate must pass for `oldest` and fail for `too_old`, and the note must agree with it.
#[track_caller]
fn assert_needs(sandbox: &Sandbox, arguments: &str, [too_old, oldest]: [&str; 2], cause: &str) {
    let verify = |gate: &str| sandbox.fatsaw(&format!("verify {arguments} {gate}"));
    verify(&format!("--require-runtime {oldest}")).succeeds();
    let said = verify(&format!("--require-runtime {too_old}")).exits(1).text();
    assert_mentions(&said, &["error[newer-runtime]", cause]);
    assert_eq!(rows(&verify("").json()["oldest_runtimes"], &["runtime"]), [oldest]);
    assert_mentions(&verify("").succeeds().stderr, &["note: the code needs", cause]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_cuda_driver_is_judged_by_the_code_that_each_gpu_chooses() {
    let sandbox = Sandbox::new();
    nvcc(&sandbox, "-arch=sm_80 --compress-mode=speed -c -o plain.o");
    assert_needs(&sandbox, "plain.o", ["cuda-11.8", "cuda-12.0"], "code of CUDA 12");
    assert_needs(
        &sandbox,
        "plain.o --require-target sm_90",
        ["cuda-12.8", "cuda-12.9"],
        "only PTX",
    );

    nvcc(&sandbox, "-arch=sm_80 -Xfatbin -compress-all --compress-mode=size -c -o zstd.o");
    sandbox.write("pkg/zstd.o", sandbox.read("zstd.o"));
    assert_needs(&sandbox, "pkg", ["cuda-12.3", "cuda-12.4"], "zstd");
    sandbox.compile_hip(22, "--offload-arch=gfx90a", "amd.o", "__global__ void other() {}");
    sandbox.run("c++ -shared zstd.o amd.o -o both.so");
    let both = sandbox.fatsaw("verify both.so --require-target gfx90a --require-runtime cuda-12.0");
    assert_mentions(&both.exits(1).text(), &["zstd"]);
    sandbox.fatsaw("compress pkg --method lz4 --in-place").succeeds();
    sandbox.fatsaw("verify pkg --require-runtime cuda-12.0").succeeds();
    sandbox.fatsaw("verify pkg --require-runtime rocm-7.0").exits(1);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn rocm_is_judged_by_the_versions_of_code_objects_and_bundles() {
    let sandbox = Sandbox::new();
    sandbox.compile_hip(22, "--offload-arch=gfx90a -mcode-object-version=5", "five.o", KERNEL);
    assert_needs(&sandbox, "five.o", ["rocm-5.1", "rocm-5.2"], "code object version 5");
    for (version, releases) in [(2, ["rocm-6.1", "rocm-6.2"]), (3, ["rocm-7.0", "rocm-7.1"])] {
        sandbox
            .fatsaw(&format!("compress five.o --bundle-version {version} -o small.o"))
            .succeeds();
        assert_needs(&sandbox, "small.o", releases, "compressed bundle");
    }

    // The files for other GPUs do not count.
    code_object(&sandbox, "gfx942", "pkg/six.hsaco");
    sandbox.fatsaw("extract five.o -o images").succeeds();
    sandbox.run("cp images/five.gfx90a.hsaco pkg");
    assert_needs(&sandbox, "pkg", ["rocm-6.2", "rocm-6.3"], "code object version 6");
    assert_needs(&sandbox, "pkg --require-target gfx90a", ["rocm-5.1", "rocm-5.2"], "version 5");
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn an_rdc_object_stays_linkable_by_its_own_toolkit() {
    let sandbox = Sandbox::new();
    let old = |tool: &str| sandbox.command(installed("cuda-12.6").join("bin").join(tool));
    let link = |object: &str| old("nvlink").args(&format!("-arch=sm_80 {object} -o linked.cubin"));
    nvcc(&sandbox, "-gencode arch=compute_80,code=sm_80 --compress-mode=size -dc -o zstd.o");
    old("nvcc").args("-arch=sm_80 --no-compress -dc k.cu -o old.o").succeeds();

    assert_mentions(
        &sandbox.fatsaw("compress old.o -o small.o").succeeds().stderr,
        &["LZ4", "nvlink"],
    );
    assert!(sandbox.read("small.o").len() < sandbox.read("old.o").len());
    link("small.o").succeeds();

    let failed = link("zstd.o").fails();
    assert_mentions(&failed.stderr, &["Uncompress failed"]);
    sandbox.write("log", failed.stderr);
    let said =
        sandbox.fatsaw("explain --log log nvcc -arch=sm_80 -dlink zstd.o -o d.o").exits(1).text();
    assert_mentions(&said, &["zstd.o has code that is compressed with zstd", "--method lz4"]);
}
