//! What pieces share, what they copy, and what keeps two kernels in one.

use super::*;

/// One object with `header` and the kernels `first` and `second`, which have these bodies.
#[track_caller]
fn compile(clang: u32, flags: &str, header: &str, first: &str, second: &str) -> Compilations {
    let sandbox = Sandbox::new();
    let source = format!("{header}\n{}{}", kernel("first", first), kernel("second", second));
    sandbox.compile_hip(clang, &format!("-fgpu-rdc {ONE_TARGET} {flags}"), "in.o", &source);
    compilations(&sandbox, "in.o -o out.a")
}

fn are_together(all: &Compilations) -> bool {
    all.home_of("first.kd") == all.home_of("second.kd")
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_variable_of_any_kind_exists_once_and_joins_no_kernels() {
    for clang in CLANGS {
        for (declaration, symbol) in [
            ("__device__ int state;", "state"),
            ("__constant__ int state;", "state"),
            ("inline __device__ int state;", "state"),
            ("static __device__ int state;", "_ZL5state"),
            ("static __device__ const int state = 3;", "_ZL5state"),
            ("__managed__ int state;", "state.managed"),
        ] {
            let body = "*(const void *volatile *)data = &state;";
            let all = compile(clang, "", declaration, body, body);
            assert!(!are_together(&all), "clang {clang}: {declaration}");
            all.home_of(symbol);
        }
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_constant_of_another_piece_is_still_folded() {
    let sandbox = Sandbox::new();
    sandbox.compile_rdc(
        19,
        "table.o",
        "constexpr int table[2] = {1, 0x5a17c0de};
        __device__ const int *address() { return table; }",
    );
    let kernels =
        kernel("first", "*data = address()[*data];") + &kernel("second", "*data = address()[1];");
    sandbox.compile_rdc(19, "users.o", &format!("__device__ const int *address(); {kernels}"));
    let all = compilations(&sandbox, "table.o users.o -o out.a");
    assert_ne!(all.home_of("_ZL5table"), all.home_of("second.kd"));
    assert!(all.of_kernel("second").holds_constant(0x5a17_c0de));
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn an_alias_of_a_variable_is_defined_beside_it() {
    // Clang resolves such an alias within its own file, so it is added to the bitcode.
    let sandbox = Sandbox::new();
    let first = kernel("first", "*data = state++;");
    sandbox.compile_rdc(22, "a.o", &format!("__device__ int state; {first}"));
    let second = kernel("second", "*data = other_name++;");
    sandbox.compile_rdc(22, "b.o", &format!("extern __device__ int other_name; {second}"));
    sandbox.fatsaw("extract --host a.o b.o -o parts").succeeds();
    let module = sandbox.files("parts").into_iter().find(|name| name.ends_with(".bc")).unwrap();
    let text = sandbox.llvm(22, "llvm-dis").args("-o -").arg(&module).succeeds().text();
    sandbox.write("a.ll", text + "@other_name = protected alias i32, ptr addrspace(1) @state");
    sandbox.llvm(22, "llvm-as").args("a.ll -o").arg(&module).succeeds();

    let all = compilations(&sandbox, "parts -o out.a");
    assert!(!are_together(&all));
    assert_eq!(all.home_of("state"), all.home_of("other_name"));
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn only_what_reaches_a_function_pointer_shares_its_piece() {
    let header = "using Step = int (*)(int);
        extern \"C\" __device__ __noinline__ int up(int x) { return x + 1; }
        extern \"C\" __device__ __noinline__ int down(int x) { return x - 1; }
        __device__ Step table[] = {up, down};";
    let through_table = "*data = table[*data](1);";
    for clang in [15, 22] {
        for (first, second, together) in [
            (through_table, "*data = (*(Step *)data)(2);", true),
            (through_table, "*(Step *)data = down;", true),
            ("*(Step *)data = up;", "*data = *(Step *)data == up;", true),
            (through_table, "*data = up(*data);", false),
            (through_table, "*(Step *)data = table[*data];", false),
        ] {
            let all = compile(clang, "", header, first, second);
            assert_eq!(are_together(&all), together, "clang {clang}: {first} and {second}");
            assert_eq!(all.home_of("table"), all.home_of("first.kd"));
        }
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_virtual_call_shares_a_piece_with_the_kernel_that_makes_the_object() {
    let header = "struct Shape { __device__ virtual int area() const { return 4; } };
        __device__ inline void *operator new(size_t, void *place) { return place; }";
    let make = "new ((void *)data) Shape;";
    let call = "*data = ((Shape *)data)->area();";
    for clang in [15, 22] {
        let all = compile(clang, "", header, make, call);
        assert_eq!(all.home_of("_ZNK5Shape4areaEv"), all.home_of("second.kd"));
        assert!(are_together(&all));
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_kernel_whose_address_is_taken_is_emitted_once() {
    let header = "extern \"C\" __global__ void second(volatile int *);
        __host__ __device__ void *address() { return (void *)second; }";
    assert!(are_together(&compile(22, "", header, "*(void **)data = address();", "*data = 1;")));
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn assembly_that_names_a_symbol_keeps_everything_together() {
    let header = "__device__ int state;";
    assert!(!are_together(&compile(19, "", header, "asm volatile(\"s_nop 0\");", "")));
    let named = "asm volatile(\"s_add_u32 s0, s0, state@rel32@lo\" : : : \"s0\");";
    assert_eq!(compile(19, "", header, named, "").0.len(), 1);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn unoptimised_code_with_debug_information_is_cut_too() {
    for clang in CLANGS {
        let sandbox = Sandbox::new();
        let flags = format!("-fgpu-rdc {ONE_TARGET} -O0 -g");
        let template = "template <int (*F)(int)> __device__ int apply(int x) { return x; }";
        let first = kernel("first", "*data = next(*data) + apply<unused>(1);");
        let second = kernel("second", "*data = last(count++);");
        let sources = [
            ("a.o", format!("__device__ int next(int), unused(int); {template} {first}")),
            ("b.o", format!("__device__ int count, last(int); __device__ int next(int x) {{ return x + 1; }} {second}")),
            ("c.o", "__device__ int last(int x) { return x * 7; } __device__ int unused(int) { return 0; }".to_owned()),
        ];
        for (object, source) in sources {
            sandbox.compile_hip(clang, &flags, object, &source);
        }
        assert!(!are_together(&compilations(&sandbox, "-O0 a.o b.o c.o -o out.a")));

        for image in images(&sandbox, "out.a") {
            let names =
                sandbox.llvm(22, "llvm-dwarfdump").args("--debug-info").arg(&image).succeeds();
            assert_mentions(&names.text(), &["\"next\"", "\"last\"", "\"count\""]);
        }
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn the_constructor_of_an_inline_variable_runs_once() {
    let sandbox = Sandbox::new();
    let header =
        "struct S { volatile int x; __device__ S() { x = LANE; } }; inline __device__ S state;";
    for name in ["first", "second"] {
        let source = format!("{header} {}", kernel(name, "*data = state.x;"));
        let flags =
            format!("-fgpu-rdc -fgpu-allow-device-init -fno-threadsafe-statics {ONE_TARGET}");
        sandbox.compile_hip(19, &flags, &format!("{name}.o"), &source);
    }
    assert!(!are_together(&compilations(&sandbox, "first.o second.o -o out.a")));
    let image = sandbox.read(&images(&sandbox, "out.a")[0]);
    assert_eq!(elf::section(&image, ".init_array").len(), 8);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn what_is_marked_as_used_survives() {
    let header = "extern \"C\" __attribute__((used)) __device__ void hook() {
                    static int kept __attribute__((used));
                  }";
    let all = compile(19, "", header, "*data = 1;", "*data = 2;");
    all.home_of("_ZZ4hookE4kept");
    all.home_of("hook");
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_copy_that_is_named_like_a_c_library_function_stays_private() {
    for (clang, name) in [(15, "sinf"), (16, "sinf"), (19, "__atomic_load_16")] {
        let sandbox = Sandbox::new();
        let function = format!(
            "inline __device__ __noinline__ int function(int x) asm(\"{name}\");
             inline __device__ int function(int x) {{ __shared__ volatile int tile[64]; return tile[x]; }}"
        );
        let kernels = ["first", "second"].map(|it| kernel(it, "*data = function(*data);")).concat();
        sandbox.compile_rdc(clang, "in.o", &(function + &kernels));
        assert_eq!(compilations(&sandbox, "in.o -o out.a").defining(name).len(), 2);

        // If the linker had merged the copies, the image would have one symbol of that name.
        let image = sandbox.read(&images(&sandbox, "out.a")[0]);
        let elf = elf::parse(&image);
        let copies =
            elf.syms.iter().filter(|symbol| elf.strtab.get_at(symbol.st_name) == Some(name));
        assert_eq!(copies.count(), 2, "clang {clang}");
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn an_explicit_instantiation_after_an_implicit_one_is_no_obstacle() {
    let sandbox = Sandbox::new();
    let class = "template <class T> struct S { T x; __device__ __noinline__ S(volatile T *at) : x(*at) {} };";
    let body = "*data = S<int>(data).x;";
    sandbox.compile_rdc(22, "a.o", &format!("{class} {}", kernel("first", body)));
    sandbox.compile_rdc(22, "b.o", &format!("{class} template struct S<int>;"));
    let declared = format!("{class} extern template struct S<int>; {}", kernel("second", body));
    sandbox.compile_rdc(22, "c.o", &declared);
    assert!(!are_together(&compilations(&sandbox, "a.o b.o c.o -o out.hipfb")));
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_modifier_in_assembly_is_no_symbol() {
    let load = "int x; asm volatile(\"global_load_dword %0, %1, off offset:4\" : \"=v\"(x) : \"v\"(data));";
    assert!(!are_together(&compile(19, "", "__constant__ int offset;", load, "*data = offset;")));
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_section_that_a_kernel_walks_keeps_all_entries_in_their_order() {
    let sandbox = Sandbox::new();
    let entry = |name: &str, value: u32| {
        format!("__device__ int {name} __attribute__((used, section(\"table\"))) = {value};")
    };
    let walker = kernel("first", "*data = __stop_table - __start_table;");
    let bounds = "extern __device__ int __start_table[], __stop_table[];";
    sandbox.compile_rdc(22, "a.o", &format!("{bounds} {} {walker}", entry("a", 1)));
    sandbox.compile_rdc(22, "b.o", &(entry("b", 2) + &kernel("second", "")));
    relink(&sandbox, &format!("a.o b.o {SMALLEST} -o out.a"));
    let [image] = &images(&sandbox, "out.a")[..] else { panic!("there are several images") };
    assert_eq!(elf::section(&sandbox.read(image), "table"), [1, 0, 0, 0, 2, 0, 0, 0]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_function_that_no_kernel_reaches_keeps_its_callee() {
    let sandbox = Sandbox::new();
    let flags = format!("-fgpu-rdc {ONE_TARGET} -fvisibility=default");
    let unused = "__device__ int callee(int); __device__ int unused(int x) { return callee(x); }";
    sandbox.compile_hip(16, &flags, "a.o", &format!("{unused} {}", kernel("first", "")));
    let callee = "__device__ int callee(int x) { return x; }";
    sandbox.compile_hip(16, &flags, "b.o", &format!("{callee} {}", kernel("second", "")));
    assert_eq!(relink(&sandbox, "a.o b.o -o out.a")["images"], 1);
}
