//! nvcc's objects, its device links, and nvlink's errors.

use std::sync::LazyLock;

use super::*;

const OBJECTS: [&str; 4] = ["alpha", "beta", "common", "twin"];

/// The kernels of alpha and beta call a function that both common and twin define.
fn with_objects() -> Sandbox {
    static COMPILED: LazyLock<[Vec<u8>; 4]> = LazyLock::new(|| {
        let sandbox = Sandbox::new();
        for name in ["alpha", "beta"] {
            let source = "__device__ int common(int);
                          __global__ void NAME_kernel(int *data) { *data = common(*data); }
                          extern \"C\" void NAME_run() { NAME_kernel<<<1, 1>>>(nullptr); }";
            sandbox.write(&format!("{name}.cu"), source.replace("NAME", name));
        }
        sandbox.write("common.cu", "__device__ int common(int x) { return x + 1; }");
        sandbox.write("twin.cu", "__device__ int common(int x) { return x + 2; }");
        sandbox.cuda("nvcc").args("-dc -arch=sm_80 alpha.cu beta.cu common.cu twin.cu").succeeds();
        OBJECTS.map(|name| sandbox.read(&format!("{name}.o")))
    });
    let sandbox = Sandbox::new();
    OBJECTS
        .iter()
        .zip(&*COMPILED)
        .for_each(|(name, bytes)| sandbox.write(&format!("{name}.o"), bytes));
    sandbox
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn one_object_is_in_two_device_links() {
    let sandbox = with_objects();
    for name in ["alpha", "beta"] {
        sandbox
            .cuda("nvcc")
            .args(&format!("-dlink -arch=sm_80 {name}.o common.o -o {name}_link.o"))
            .succeeds();
        sandbox.run(&format!("ar qc lib{name}.a {name}.o common.o {name}_link.o"));
    }
    for inputs in ["libalpha.a libbeta.a", "alpha.o beta.o common.o alpha_link.o beta_link.o"] {
        Link::new(&sandbox, "c++ -Wl,-z,muldefs", "alpha beta", inputs)
            .succeeds_but_the_program_fails(&["not registered"]);
        sandbox.verify("program").finds(&["shared-module"]);
        let link = Link::new(&sandbox, "c++", "alpha beta", inputs);
        link.fails(&["multiple definition of `__cudaRegisterLinkedBinary_"]);
        link.verify("").finds(&["shared-module"]).says(&[
            "common_cu",
            "alpha_link.o",
            "beta_link.o",
        ]);
        link.works_after(link.explain().finds(&["shared-module"]));
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_device_link_is_not_removed_while_an_unseen_object_needs_it() {
    let sandbox = with_objects();
    sandbox.cuda("nvcc").args("-dlink -arch=sm_80 common.o -o first.o").succeeds();
    sandbox.cuda("nvcc").args("-dlink -arch=sm_80 alpha.o common.o -o second.o").succeeds();
    let link = Link::new(&sandbox, "c++", "alpha", "alpha.o common.o first.o second.o");
    link.fails(&["multiple definition of `__cudaRegisterLinkedBinary_"]);
    for arguments in ["--log log", "--log log common.o first.o second.o"] {
        let report = sandbox.explain(arguments);
        assert_eq!((&*report.codes()[0], report.fixes()), ("shared-module", vec![]));
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn gates_see_the_code_that_a_relink_keeps_and_ptx_by_its_own_name() {
    let sandbox = with_objects();
    sandbox.verify("common.o --forbid-target compute_80").finds(&["forbidden-target"]);
    sandbox.verify("common.o --forbid-target compute_75").finds(&[]);

    let targets = "-gencode arch=compute_75,code=sm_75 -gencode arch=compute_90,code=sm_90";
    sandbox.write("two.cu", "__global__ void kernel(int *data) { *data = 1; }");
    sandbox.cuda("nvcc").args("-dc two.cu").args(targets).succeeds();
    sandbox.fatsaw("relink two.o --target sm_90 -o two.a --cuda").arg(cuda_toolkit()).succeeds();
    assert_mentions(&sandbox.fatsaw("list --scan two.a").succeeds().text(), &["sm_75"]);
    sandbox.verify("two.a --forbid-target sm_75").finds(&["forbidden-target"]);
    for list in ["list two.a --json", "list two.a --json --scan"] {
        sandbox.write("list.json", sandbox.fatsaw(list).succeeds().stdout);
        sandbox.verify("two.a --no-rdc --expect list.json").finds(&[]);
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_shared_library_is_followed_to_its_device_link_or_to_the_lack_of_one() {
    let sandbox = Sandbox::new();
    let source = "extern \"C\" __global__ void own_kernel(int *data) { *data = 1; }
                  extern \"C\" void own_run() { own_kernel<<<1, 1>>>(nullptr); }";
    sandbox.write("own.cu", source);
    sandbox.cuda("nvcc").args("-dc -Xcompiler -fPIC -arch=sm_80 own.cu").succeeds();
    sandbox.run("c++ -shared own.o -o libunlinked.so");
    Link::new(&sandbox, "c++", "own", "libunlinked.so").fails(&["__cudaRegisterLinkedBinary"]);
    sandbox.verify("libunlinked.so").finds(&["needs-device-link?"]);

    sandbox.cuda("nvcc").args("-dlink -Xcompiler -fPIC -arch=compute_80 own.o -o ptx.o").succeeds();
    assert!(sandbox.verify("own.o ptx.o").finds(&[]).checks("skipped").contains(&"missing-kernel"));

    // The library registers a name that its images do not have.
    sandbox.cuda("nvcc").args("-dlink -Xcompiler -fPIC -arch=sm_80 own.o -o link.o").succeeds();
    sandbox.run("c++ -shared own.o link.o -o libown.so");
    sandbox.verify("libown.so").passes_every_check();
    let mut library = sandbox.read("libown.so");
    let strings = elf::section(&library, ".rodata");
    let name = memchr::memmem::find(strings, b"own_kernel\0").unwrap();
    let start = strings.as_ptr().addr() - library.as_ptr().addr();
    library[start + name] = b'x';
    // Without nvcc's lists of what the host uses, every registered name counts.
    let uses = Vec::from_iter(memchr::memmem::find_iter(&library, b".nvHR"));
    uses.into_iter().for_each(|at| library[at + 1] = b'x');
    sandbox.write("libown.so", library);
    assert!(sandbox.verify("libown.so").codes().iter().any(|code| !code.ends_with('?')));
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn nvcc_objects_are_in_a_plain_host_link() {
    let sandbox = with_objects();
    let link = Link::new(&sandbox, "c++", "alpha beta", "alpha.o beta.o common.o");
    link.fails(&["undefined reference to `__cudaRegisterLinkedBinary_"]);
    link.explain().finds(&["needs-device-link"]).says(&["__cudaRegisterLinkedBinary_", "common.o"]);
    link.works_after(sandbox.explain("--log log").finds(&["needs-device-link"]));
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn nvccs_own_link_raises_no_alarm() {
    let sandbox = with_objects();
    sandbox.link_program_with(
        sandbox.cuda("nvcc"),
        "alpha beta",
        "-arch=sm_80 alpha.o beta.o common.o",
    );
    sandbox.record();
    sandbox
        .explain("nvcc -arch=sm_80 -o program main.o alpha.o beta.o common.o")
        .passes_every_check();
    sandbox.verify("program --require-target sm_80,sm_86").passes_every_check();
    sandbox.verify("program --require-target sm_75").finds(&["missing-target"]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_kernel_that_nvccs_device_link_lacks_is_found() {
    let sandbox = with_objects();
    sandbox.cuda("nvcc").args("-dlink -arch=sm_80 alpha.o common.o -o link.o").succeeds();
    // The object of a later build, which has the same module id.
    let mut later = sandbox.read("alpha.o");
    memchr::memmem::find_iter(&later.clone(), b"alpha_kernel").for_each(|at| later[at] = b'A');
    sandbox.write("later.o", later);
    let link = Link::new(&sandbox, "c++", "alpha", "later.o common.o link.o");
    link.succeeds_but_the_program_fails(&["Alpha_kernel"]);
    for report in [link.verify(""), sandbox.verify("program")] {
        report.finds(&["stale-device-link"]).says(&["Alpha_kernel(int*)", "sm_80"]);
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn nvlinks_errors_lead_to_the_files() {
    let sandbox = with_objects();
    sandbox.run("ar qc libalpha.a alpha.o");
    sandbox.write("the twin.o", sandbox.read("twin.o"));
    let nvlink = || sandbox.cuda("nvlink").args("-arch=sm_80 -o out.cubin");
    sandbox.write("log", nvlink().args("alpha.o common.o").arg("the twin.o").fails().stderr);
    // nvcc defines a device function on the host too, which is no second problem.
    sandbox.explain("--log log").finds(&["duplicate-device-symbol"]).says(&[
        "common(int)",
        "common.o",
        "the twin.o",
    ]);
    for (input, place) in [("alpha.o", "alpha.o"), ("libalpha.a", "libalpha.a(alpha.o)")] {
        sandbox.write("log", nvlink().arg(input).fails().stderr);
        sandbox
            .explain("--log log")
            .finds(&["undefined-device-symbol"])
            .says(&["common(int)", place]);
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn nvccs_architecture_counts_and_so_does_an_undefined_variable() {
    let sandbox = with_objects();
    sandbox.explain("nvcc -lineinfo -arch=sm_86 -dlink alpha.o common.o").finds(&[]);
    sandbox
        .explain("nvcc -gencode arch=compute_75,code=sm_75 -dlink alpha.o common.o")
        .finds(&["missing-target"]);
    let source = "extern __device__ int table[4]; extern __shared__ int room[];
                  __global__ void look(int *data) { room[*data] = table[1]; __syncthreads(); *data = room[1]; }";
    sandbox.write("look.cu", source);
    sandbox.cuda("nvcc").args("-dc -arch=sm_80 look.cu").succeeds();
    assert_mentions(
        &sandbox.cuda("nvlink").args("-arch=sm_80 look.o -o out.cubin").fails().stderr,
        &["table"],
    );
    sandbox
        .explain("nvcc -arch=sm_80 -dlink look.o")
        .finds(&["undefined-device-symbol"])
        .says(&["table"]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_relocatable_cubin_does_not_get_into_a_finished_fat_binary() {
    let sandbox = with_objects();
    sandbox.cuda("nvcc").args("-dlink -arch=sm_80 alpha.o common.o -o link.o").succeeds();
    sandbox.fatsaw("extract alpha.o -o parts").succeeds();
    sandbox
        .fatsaw("replace link.o --with parts/alpha.sm_80.cubin -o out.o")
        .refuses(&["relocatable", "finished"]);
    sandbox
        .fatsaw("verify link.o --require-target sm_800")
        .refuses(&["sm_800", "no such NVIDIA GPU"]);
}
