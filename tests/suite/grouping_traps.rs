//! Ways of sharing state that are easy to overlook in bitcode. Only the linked program is judged.

use crate::support::*;

/// Relinks `first.o` and `second.o`, whose kernels have these bodies, with `common.o`.
struct Library<'a> {
    flags: &'a str,
    /// Seen by all three objects.
    header: &'a str,
    first: &'a str,
    second: &'a str,
    common: &'a str,
}

const EMPTY: Library = Library { flags: "", header: "", first: "", second: "", common: "" };

impl Library<'_> {
    #[track_caller]
    fn record(&self, clang: u32) -> Recording {
        let sandbox = Sandbox::new();
        let kernel = |name, body| {
            format!("__global__ void {name}_kernel(int *data) {{ {body} }} LAUNCHER({name})")
        };
        let flags = format!("-fgpu-rdc {ONE_TARGET} {}", self.flags);
        for (object, source) in [
            ("first.o", kernel("first", self.first)),
            ("second.o", kernel("second", self.second)),
            ("common.o", self.common.to_owned()),
        ] {
            sandbox.compile_hip(clang, &flags, object, &format!("{}\n{source}", self.header));
        }
        sandbox.fatsaw("relink first.o second.o common.o -o out.o").succeeds();
        sandbox.link_and_record("first second", "out.o")
    }

    /// Both kernels are in one image, and no other image has a variable called `state`.
    #[track_caller]
    fn assert_joined(&self) {
        for clang in [15, 22] {
            let recording = self.record(clang);
            let launches = recording.images("launch", "");
            assert_eq!(launches[0], launches[1], "clang {clang}");
            let holders = recording.images("holds", "state");
            assert!(
                holders.iter().all(|&image| image == launches[0]),
                "clang {clang}: {holders:?}"
            );
        }
    }

    #[track_caller]
    fn assert_apart(&self) {
        for clang in [15, 22] {
            let launches = self.record(clang).images("launch", "");
            assert_ne!(launches[0], launches[1], "clang {clang}");
        }
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn state_used_on_only_one_of_the_targets_joins() {
    let body = "\n#ifdef __gfx908__\n++state;\n#endif\n";
    let header = "inline __device__ int state;";
    Library { flags: "--offload-arch=gfx908", header, first: body, second: body, ..EMPTY }
        .assert_joined();
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn state_behind_an_alias_joins() {
    Library {
        header: "extern \"C\" __device__ int next(); extern \"C\" __device__ int other_name();",
        first: "*data = next();",
        second: "*data = other_name();",
        common: "static __device__ int state;
                 extern \"C\" __device__ int next() { return ++state; }
                 #ifdef __HIP_DEVICE_COMPILE__
                 extern \"C\" __device__ int other_name() __attribute__((alias(\"next\")));
                 #endif",
        ..EMPTY
    }
    .assert_joined();
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn state_reached_by_atomics_selects_and_constant_expressions_joins() {
    for second in [
        "__atomic_fetch_add(&state[3], 1, __ATOMIC_RELAXED);",
        "int old = 0; __atomic_compare_exchange_n(state + 1, &old, 1, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);",
        "*(volatile int *)(*data ? state : data + 1) = 1;",
        "*(long *)data = (long)&state[2] + 1;",
        "asm volatile(\"; %0\" : : \"s\"(state));",
    ] {
        let library = Library {
            header: "inline __device__ int state[4];",
            first: "++state[*data];",
            second,
            ..EMPTY
        };
        let launches = library.record(22).images("launch", "");
        assert_eq!(launches[0], launches[1], "{second}");
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn state_in_unoptimised_code_with_debug_info_joins() {
    Library {
        flags: "-O0 -g",
        header: "struct Counter { __device__ static int &get() { static int state; return state; } };",
        first: "++Counter::get();",
        second: "*data = Counter::get();",
        ..EMPTY
    }
    .assert_joined();
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_const_variable_that_the_host_registers_joins() {
    Library {
        header: "extern __constant__ const int state[2];",
        first: "*data = state[*data];",
        second: "*data = -state[*data];",
        common: "__constant__ const int state[2] = {1, 2}; const void *address() { return state; }",
        ..EMPTY
    }
    .assert_joined();
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_strong_function_that_brings_state_joins_the_users_of_the_weak_one() {
    Library {
        header: "__device__ int next();",
        // Closes the kernel, to define the weak function in the same object.
        first: "*data = next(); } __device__ __attribute__((weak)) int next() { return 0;",
        second: "*data = next();",
        common: "static __device__ int state; __device__ int next() { return ++state; }",
        ..EMPTY
    }
    .assert_joined();
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_function_pointer_in_a_variable_joins_the_indirect_caller() {
    let library = Library {
        header: "using Callback = int (*)(int);",
        first: "*data = (*(Callback *)data)(1);",
        common: "__device__ int twice(int x) { return 2 * x; } __device__ Callback table[] = {twice};",
        ..EMPTY
    };
    for clang in [15, 22] {
        let recording = library.record(clang);
        assert_eq!(
            recording.images("variable", "table"),
            recording.images("launch", "first"),
            "clang {clang}"
        );
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_function_passed_as_an_argument_escapes() {
    Library {
        header: "using Callback = int (*)(int); __device__ void keep(int *, Callback); __device__ int twice(int);",
        first: "keep(data, twice);",
        second: "*data = (*(Callback *)data)(1);",
        common: "__device__ void keep(int *data, Callback f) { *(Callback *)data = f; }
                 __device__ int twice(int x) { return 2 * x; }",
        ..EMPTY
    }
    .assert_joined();
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn lds_in_an_inline_function_joins_nothing() {
    Library {
        header: "inline __device__ __noinline__ int swap(int x) {
                   __shared__ int row[64];
                   row[LANE] = x;
                   __builtin_amdgcn_s_barrier();
                   return row[63 - LANE];
                 }",
        first: "*data = swap(*data);",
        second: "*data = -swap(*data);",
        ..EMPTY
    }
    .assert_apart();
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn dynamic_lds_joins_nothing() {
    let body = "pool[LANE] = *data; __builtin_amdgcn_s_barrier(); *data = pool[0];";
    Library { header: "extern __shared__ int pool[];", first: body, second: body, ..EMPTY }
        .assert_apart();
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn inline_assembly_is_no_indirect_call() {
    Library {
        header: "inline __device__ int twice(int x) { return 2 * x; }",
        first: "asm volatile(\"s_nop 0\");",
        second: "*(int (**)(int))data = twice;",
        ..EMPTY
    }
    .assert_apart();
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_template_kernel_with_a_static_variable_has_one_copy_of_it() {
    Library {
        header:
            "template <class T> __global__ void count(T *out) { static T state; *out = ++state; }
                 template __global__ void count(int *);",
        ..EMPTY
    }
    .assert_joined();
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn taking_the_address_of_one_inline_function_or_constant_joins() {
    let header = "inline __device__ int step(int x) { return x + 1; }
                  inline __device__ int other(int x) { return x + 2; }
                  inline constexpr int table[2] = {1, 2};
                  using Step = int (*)(int);";
    let first = "*(Step *)data = step;";
    Library { header, first, second: "*data = *(Step *)data == step;", ..EMPTY }.assert_joined();
    Library { header, first, second: "*(Step *)data = other;", ..EMPTY }.assert_apart();

    let first = "*(const int **)data = table;";
    let second = "*data = *(int **)data == table;";
    Library { header, first, second, ..EMPTY }.assert_joined();
    Library { header, first: "*data = table[*data];", second: "*data = -table[*data];", ..EMPTY }
        .assert_apart();
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn the_first_weak_definition_counts_in_every_kernel() {
    let sandbox = Sandbox::new();
    let marks = [0x1111_aaaa_u32, 0x2222_bbbb];
    for (name, mark) in ["first", "second"].into_iter().zip(marks) {
        let hook = format!(
            "extern \"C\" __attribute__((weak)) __device__ int __hook() {{ return {mark}; }}"
        );
        let source = format!(
            "{hook} __global__ void {name}_kernel(int *data) {{ *data = __hook(); }} LAUNCHER({name})"
        );
        sandbox.compile_rdc(19, &format!("{name}.o"), &source);
    }
    sandbox.fatsaw("relink first.o second.o -o out.a").succeeds();
    let recording = sandbox.link_and_record("second", "out.a");
    assert_eq!(
        marks.map(|mark| bytes::contains(recording.launched_code(0), &mark.to_le_bytes())),
        [true, false]
    );
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn the_weak_functions_of_the_headers_join_nothing() {
    let header =
        "extern \"C\" __attribute__((weak)) __device__ void __assert_fail() { __builtin_trap(); }";
    Library { header, first: "__assert_fail();", second: "__assert_fail();", ..EMPTY }
        .assert_apart();
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn state_that_a_linker_argument_brings_in_exists_once() {
    let sandbox = Sandbox::new();
    let flags =
        format!("-fgpu-rdc {ONE_TARGET} --offload-device-only -emit-llvm --no-gpu-bundle-output");
    let source = "__device__ int state; __device__ int first() { return ++state; } __device__ int second() { return state; }";
    sandbox.compile_hip(19, &flags, "extra.bc", source);
    for name in ["first", "second"] {
        let source = format!(
            "__device__ int {name}(); __global__ void {name}_kernel(int *p) {{ *p = {name}(); }} LAUNCHER({name})"
        );
        sandbox.compile_rdc(19, &format!("{name}.o"), &source);
    }
    let said = sandbox
        .fatsaw("relink first.o second.o -Xdevice-linker extra.bc -o out.a")
        .succeeds()
        .stderr;
    assert_mentions(&said, &["not splitting", "extra.bc"]);
    assert_eq!(sandbox.link_and_record("first second", "out.a").images("holds", "state").len(), 1);
}
