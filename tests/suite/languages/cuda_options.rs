//! CUDA from clang that its own link gets wrong, or that needs an option in ours.

use super::cuda::clang;
use super::*;

const NEW_DRIVER: &str = "--offload-new-driver --offload-arch=sm_80";

#[test]
#[ignore = "needs scripts/install-tools"]
fn host_code_can_launch_a_kernel_of_another_file() {
    let sandbox = Sandbox::new();
    sandbox.write("fill.cu", "__global__ void fill(int *data) { *data = 1; }");
    let user =
        "__global__ void fill(int *); extern \"C\" void user_run() { fill<<<1, 1>>>(nullptr); }";
    sandbox.write("user.cu", user);
    for version in [19, 22] {
        clang(&sandbox, version, NEW_DRIVER).args("fill.cu user.cu").succeeds();
        relink(&sandbox, "fill.o user.o -o out.a").succeeds();
        assert_eq!(sandbox.link_and_record("user", "out.a").names("launch"), ["_Z4fillPi"]);
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn bitcode_with_debug_information_becomes_ptx_that_ptxas_takes() {
    let sandbox = Sandbox::new();
    sandbox.write("fill.cu", "__global__ void fill(int *data) { *data = 1; }");
    clang(&sandbox, 22, NEW_DRIVER).args("-foffload-lto -g fill.cu").succeeds();
    relink(&sandbox, "fill.o -o out.a").succeeds();
    assert_mentions(
        &sandbox.cuda("cuobjdump").args("-res-usage out.a").succeeds().text(),
        &["_Z4fillPi"],
    );
}
