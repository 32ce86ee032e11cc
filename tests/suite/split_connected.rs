//! Splitting a library whose objects all call each other, and LDS in the images that result.

use std::collections::BTreeMap;

use crate::support::*;

fn groups(sandbox: &Sandbox, inputs: &str) -> Vec<Vec<String>> {
    let report = sandbox.fatsaw(&format!("groups {inputs}")).json();
    elements(&report["groups"]).iter().map(|group| sorted_strings(&group["members"])).collect()
}

/// All images of a relinked file, as files in the sandbox.
fn images(sandbox: &Sandbox, linked: &str) -> Vec<String> {
    let folder = format!("{linked}-images");
    sandbox.fatsaw(&format!("extract {linked} -o {folder}")).succeeds();
    sandbox.files(&folder).into_iter().filter(|name| name.ends_with(".hsaco")).collect()
}

/// Each kernel's LDS size, from the metadata as LLVM reads it. No kernel may be in two images.
fn lds_sizes(sandbox: &Sandbox, linked: &str) -> BTreeMap<String, u32> {
    let mut sizes = BTreeMap::new();
    for image in images(sandbox, linked) {
        let notes = sandbox.llvm(22, "llvm-readelf").args("--notes").arg(image).succeeds().text();
        let values = |key: &'static str| {
            notes.lines().filter_map(move |line| Some(line.split_once(key)?.1.trim()))
        };
        for (kernel, size) in values(".symbol:").zip(values(".group_segment_fixed_size:")) {
            assert_eq!(
                sizes.insert(kernel.trim_end_matches(".kd").to_owned(), size.parse().unwrap()),
                None
            );
        }
    }
    sizes
}

/// `first` reaches 256 bytes of LDS in `common`, `second` 1024 there and 64 of its own, `third`
/// none.
fn library_with_lds(clang: u32) -> Sandbox {
    let sandbox = Sandbox::new();
    let through = |name: &str, words: u32| {
        format!(
            "__device__ __noinline__ int {name}(int x) {{ __shared__ volatile int tile[{words}]; tile[LANE] = x; return tile[x]; }}\n"
        )
    };
    sandbox.compile_rdc(
        clang,
        "common.o",
        &(through("narrow", 64)
            + &through("wide", 256)
            + "__device__ int plain(int x) { return x + 1; }"),
    );
    let own = "__shared__ volatile int own[16]; own[LANE] = 1; *data = wide(own[*data]);";
    for (name, body) in
        [("first", "*data = narrow(*data);"), ("second", own), ("third", "*data = plain(*data);")]
    {
        let declarations = "__device__ int narrow(int), wide(int), plain(int);";
        sandbox.compile_rdc(
            clang,
            &format!("{name}.o"),
            &format!("{declarations} extern \"C\" __global__ void {name}(int *data) {{ {body} }}"),
        );
    }
    sandbox
}

const WITH_LDS: &str = "first.o second.o third.o common.o";

#[test]
fn lds_that_is_reached_through_borrowed_functions_is_counted() {
    for clang in CLANGS {
        let sandbox = library_with_lds(clang);
        assert_eq!(sandbox.fatsaw(&format!("relink {WITH_LDS} -o split.a")).json()["groups"], 3);
        let sizes = lds_sizes(&sandbox, "split.a");
        assert_eq!(Vec::from_iter(sizes.into_values()), [256, 1088, 0], "clang {clang}");
    }
}

#[test]
fn lds_is_right_in_partitions_or_the_linker_is_refused() {
    for clang in [19, 22] {
        let sandbox = library_with_lds(clang);
        for split in ["none", "auto"] {
            let commands = sandbox
                .fatsaw(&format!(
                    "relink -v {WITH_LDS} --split {split} --lto-partitions 3 -o {split}.a"
                ))
                .succeeds()
                .stderr;
            assert_mentions(&commands, &["--lto-partitions=3"]);
            assert_eq!(
                Vec::from_iter(lds_sizes(&sandbox, &format!("{split}.a")).into_values()),
                [256, 1088, 0],
                "clang {clang}, {split}"
            );
        }
    }
    let sandbox = library_with_lds(16);
    sandbox
        .fatsaw(&format!("relink {WITH_LDS} --split none --lto-partitions 3 -o out.a"))
        .refuses(&["second.o", "LDS", "lld 16"]);
}

#[test]
fn lowered_lds_is_not_mixed_with_unlowered() {
    let sandbox = library_with_lds(19);
    sandbox.fatsaw(&format!("extract --host {WITH_LDS} -o parts")).succeeds();
    let module = sandbox
        .files("parts")
        .into_iter()
        .find(|name| name.starts_with("parts/second") && name.ends_with(".bc"))
        .unwrap();
    sandbox
        .llvm(19, "opt")
        .args(&format!("-passes=amdgpu-lower-module-lds {module} -o {module}"))
        .succeeds();
    sandbox.fatsaw("relink parts -o out.a").refuses(&["second", "common", "lowered"]);
}

#[test]
fn a_device_constructor_is_in_one_image_only() {
    // LLVM 15 and 16 abort on device constructors, in clang's own link too.
    for clang in [19, 22] {
        let sandbox = Sandbox::new();
        let with_constructor = |name: &str| {
            format!(
                "struct S{name} {{ volatile int x; __device__ S{name}() {{ x = LANE; }} }}; __device__ S{name} {name}_state;"
            )
        };
        let flags = format!("-fgpu-rdc -fgpu-allow-device-init {ONE_TARGET}");
        let caller = |name: &str, callee: &str| {
            format!(
                "__device__ int {callee}(); __global__ void {name}_kernel(int *data) {{ *data = {callee}(); }} LAUNCHER({name})"
            )
        };
        // `constructs` cannot be borrowed from; `second` has a constructor, and itself borrows from
        // `plain`.
        sandbox.compile_hip(
            clang,
            &flags,
            "constructs.o",
            &(with_constructor("lender") + "__device__ int one() { return 1; }"),
        );
        sandbox.compile_hip(clang, &flags, "plain.o", "__device__ int two() { return 2; }");
        sandbox.compile_hip(clang, &flags, "first.o", &caller("first", "one"));
        sandbox.compile_hip(
            clang,
            &flags,
            "second.o",
            &(with_constructor("second") + &caller("second", "two")),
        );
        sandbox.compile_hip(clang, &flags, "third.o", &caller("third", "two"));
        let inputs = "constructs.o plain.o first.o second.o third.o";
        assert_eq!(
            groups(&sandbox, inputs),
            [&["constructs.o", "first.o"][..], &["second.o"], &["third.o"]]
        );

        sandbox.fatsaw(&format!("relink {inputs} -o out.a")).succeeds();
        sandbox.link_and_record("first second third", "out.a");
        let mut constructed = Vec::new();
        for image in images(&sandbox, "out.a").iter().map(|image| sandbox.read(image)) {
            let exported = elf::dynamic_symbols(&image, true);
            let states: Vec<_> = exported
                .iter()
                .filter(|name| name.ends_with("_state"))
                .map(|name| name.to_string())
                .collect();
            assert_eq!(
                exported.contains(&"amdgcn.device.init.kd"),
                !states.is_empty(),
                "clang {clang}: {exported:?}"
            );
            constructed.extend(states);
        }
        assert_eq!(sorted(constructed), ["lender_state", "second_state"]);
    }
}

#[test]
fn a_lender_whose_host_code_launches_a_template_kernel_leaves_no_stray_kernel() {
    let sandbox = Sandbox::new();
    let lender = "template <int N> __global__ void fill(int *data) { *data = N; }
                  extern \"C\" void lender_run() { fill<1><<<1, 1>>>(nullptr); }
                  __device__ int one() { return 1; }";
    sandbox.compile_rdc(19, "lender.o", lender);
    sandbox.compile_rdc(
        19,
        "user.o",
        "__device__ int one(); __global__ void user_kernel(int *data) { *data = one(); } LAUNCHER(user)",
    );
    sandbox.fatsaw("relink lender.o user.o -o out.a").succeeds();
    sandbox.link_and_record("lender user", "out.a");
    assert_eq!(lds_sizes(&sandbox, "out.a").len(), 2);
}

fn statements(count: usize) -> String {
    (0..count).map(|index| format!("data[{index}] = data[{}] * 3 + 1;", index + 1)).collect()
}

/// Kernels `k0.o`, `k1.o`, ... of these sizes, which all call a function of 150 statements in
/// `body.o`.
fn callers_of_one_body(sizes: &[usize]) -> (Sandbox, String) {
    let sandbox = Sandbox::new();
    sandbox.compile_rdc(
        19,
        "body.o",
        &format!("__device__ __noinline__ void body(volatile int *data) {{ {} }}", statements(150)),
    );
    sizes.iter().enumerate().for_each(|(index, &size)| compile_caller(&sandbox, index, size));
    (sandbox, (0..sizes.len()).map(|index| format!("k{index}.o ")).collect::<String>() + "body.o")
}

fn compile_caller(sandbox: &Sandbox, index: usize, size: usize) {
    let kernel = format!(
        "__global__ void k{index}(volatile int *data) {{ {} body(data); }}",
        statements(size)
    );
    sandbox.compile_rdc(
        19,
        &format!("k{index}.o"),
        &format!("__device__ void body(volatile int *); {kernel}"),
    );
}

#[test]
fn small_kernels_share_a_large_function_and_a_large_kernel_copies_it() {
    let (sandbox, inputs) = callers_of_one_body(&[1, 2, 700, 3]);
    assert_eq!(groups(&sandbox, &inputs), [&["body.o", "k0.o", "k1.o", "k3.o"][..], &["k2.o"]]);
    assert_mentions(
        &sandbox.fatsaw(&format!("groups {inputs}")).succeeds().text(),
        &["borrowed  body.o", "body(int volatile*)", "too costly"],
    );
}

#[test]
fn kernels_are_batched_until_the_copy_pays_and_an_edit_moves_none() {
    let (sandbox, inputs) = callers_of_one_body(&[220; 12]);
    let before = groups(&sandbox, &inputs);
    assert!((2..=6).contains(&before.len()), "{before:?}");
    compile_caller(&sandbox, 5, 223);
    assert_eq!(groups(&sandbox, &inputs), before);
    let reversed = inputs.split(' ').rev().collect::<Vec<_>>().join(" ");
    assert_eq!(sorted(groups(&sandbox, &reversed)), sorted(before));
}

#[test]
fn a_large_group_names_the_variables_that_hold_it_together() {
    let sandbox = Sandbox::new();
    sandbox.compile_rdc(19, "state.o", "namespace solver { __device__ int often, seldom; }");
    for index in 0..4 {
        let kernel = format!(
            "__global__ void k{index}() {{ ++solver::{}; }}",
            if index == 0 { "seldom" } else { "often" }
        );
        sandbox.compile_rdc(
            19,
            &format!("k{index}.o"),
            &format!("namespace solver {{ extern __device__ int often, seldom; }} {kernel}"),
        );
    }
    let report = sandbox.fatsaw("groups k0.o k1.o k2.o k3.o state.o").succeeds().text();
    let held: Vec<&str> =
        report.lines().filter_map(|line| line.strip_prefix("  held by")).map(str::trim).collect();
    assert_eq!(
        held,
        ["the variable solver::often: 3 of 4 joins", "the variable solver::seldom: 1 of 4 joins"]
    );
}
