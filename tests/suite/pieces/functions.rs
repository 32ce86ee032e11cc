//! Function pieces. The judge reads the machine code, and shares no code with the patcher.

use super::*;

const BY_FUNCTION: &str = "--piece-size 1 --function-pieces always";
const OBJECTS: &str = "kernels.o functions.o";
const PROCESSORS: [&str; 11] = [
    "gfx906", "gfx908", "gfx90a", "gfx942", "gfx950", "gfx1030", "gfx1100", "gfx1101", "gfx1102",
    "gfx1200", "gfx1201",
];
const DESCRIPTOR_SIZE: usize = 64;

/// Each function has the largest need of one kind, so a kernel must combine those of several pieces.
fn functions(value: u32) -> String {
    let hog = register_hog(90);
    format!(
        r#"#define FUNCTION extern "C" __device__ __noinline__ int
        FUNCTION deep(volatile int *data) {{ volatile int a[300]; a[*data] = 1; return a[0] + a[299]; }}
        FUNCTION scalar(volatile int *data) {{ __shared__ volatile int tile[64]; tile[*data] = 1; asm volatile("s_mov_b32 s90, 0" ::: "s90"); return *data; }}
        FUNCTION accumulating(volatile int *data) {{
        #if __gfx908__ || __gfx90a__ || __gfx942__ || __gfx950__
          asm volatile("v_accvgpr_write_b32 a99, 0" ::: "a99");
        #endif
          return *data;
        }}
        FUNCTION wide(volatile int *data) {{ {hog} volatile int a[50]; a[*data] = 1; return deep(data) + a[3]; }}
        FUNCTION recursive(volatile int *data) {{ return *data ? recursive(data + 1) ^ recursive(data + 2) : {value}; }}
        FUNCTION listed(volatile int *data) {{ return wide(data) + 1; }}
        __device__ int (*table[])(volatile int *) = {{ listed, scalar }};
        FUNCTION __attribute__((used)) exported(volatile int *data) {{ return *data + 5; }}"#
    )
}

fn compile_functions(sandbox: &Sandbox, clang: u32, flags: &str, value: u32) {
    sandbox.compile_hip(clang, &format!("-fgpu-rdc {flags}"), "functions.o", &functions(value));
}

fn library(clang: u32, flags: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    compile_functions(&sandbox, clang, flags, 78);
    let declarations = r#"extern "C" { __device__ int wide(volatile int *), scalar(volatile int *),
        accumulating(volatile int *), recursive(volatile int *), deep(volatile int *); }
        extern __device__ int (*table[])(volatile int *);"#;
    let kernels = [
        kernel("direct", "*data = wide(data) + scalar(data) + accumulating(data);"),
        kernel("indirect", "*data = table[*data](data);"),
        kernel("recursing", "*data = recursive(data) + deep(data);"),
        kernel("plain", "*data = 1;"),
    ];
    let flags = format!("-fgpu-rdc {flags}");
    sandbox.compile_hip(clang, &flags, "kernels.o", &(declarations.to_owned() + &kernels.concat()));
    sandbox
}

/// Returns the report, and fails unless function pieces were made.
#[track_caller]
fn relink_by_function(sandbox: &Sandbox, options: &str) -> Value {
    let arguments = format!("relink --json {BY_FUNCTION} {OBJECTS} -o out.a {options}");
    let finished = sandbox.fatsaw(&arguments).succeeds();
    assert!(
        !finished.stderr.contains("slower") && !finished.stderr.contains("not cut"),
        "{}",
        finished.stderr
    );
    serde_json::from_slice(&finished.stdout).unwrap()
}

fn verdict_on<'v>(verdicts: &'v Value, kernel: &str) -> &'v Value {
    elements(&verdicts["kernels"]).iter().find(|it| it["kernel"] == kernel).unwrap()
}

#[track_caller]
fn check_needs(clang: u32, processor: &str, options: &str) {
    println!("clang {clang}, {processor} {options}");
    let sandbox = library(clang, &format!("--offload-arch={processor} -mcode-object-version=5"));
    let report = relink_by_function(&sandbox, options);
    let without_kernels = elements(&report["pieces"]).iter().filter(|it| it["kernels"] == 0);
    assert!(without_kernels.count() >= 6, "{report}");

    let image = &images(&sandbox, "out.a")[0];
    let verdicts = sandbox.judge(image).arg("--json").succeeds().stdout;
    let verdicts: Value = serde_json::from_slice(&verdicts).unwrap();
    let figure =
        |kernel, record: &str, field: &str| verdict_on(&verdicts, kernel)[record][field].as_u64();
    for kernel in ["direct", "indirect"] {
        assert!(figure(kernel, "found", "vgprs") > Some(60), "{verdicts}");
        assert!(figure(kernel, "found", "stack") > Some(1400), "{verdicts}");
    }
    // Enough is not all: a kernel must not pay for functions that it cannot reach.
    let [reserved, found] =
        ["note", "found"].map(|record| figure("direct", record, "stack").unwrap());
    assert!(reserved <= found + 32, "{verdicts}");
    assert!(figure("plain", "note", "vgprs") < Some(8));
    assert!(figure("recursing", "note", "vgprs") < Some(60));
    let flags = ["direct", "plain", "indirect", "recursing"]
        .map(|kernel| figure(kernel, "descriptor", "dynamic_stack").unwrap());
    assert_eq!(flags, [0, 0, 1, 1]);

    let resources = sandbox.kernel_resources("out.a");
    assert_eq!((resources["direct"].lds, resources["plain"].lds), (256, 0));

    let image = sandbox.read(image);
    let functions = elf::functions(&image);
    assert!(functions.contains_key("exported"));
    assert!(!functions.keys().any(|name| name.starts_with("fatsaw.probe")));
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn kernels_reserve_what_they_reach_on_every_listed_processor() {
    for processor in PROCESSORS {
        check_needs(22, processor, "");
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn kernels_reserve_what_they_reach_with_every_lld() {
    for clang in chosen_clangs(&[19, 20]) {
        for processor in ["gfx908", "gfx90a", "gfx1100"] {
            check_needs(clang, processor, &format!("--llvm {}", llvm_prefix(clang).display()));
        }
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn kernels_reserve_what_they_reach_without_optimisation() {
    let sandbox = library(22, "--offload-arch=gfx90a -O0");
    relink_by_function(&sandbox, "-O0");
    sandbox.assert_kernels_reserve_enough("out.a");
}

/// The file offset of the descriptor of `kernel`, in an object or a linked image.
fn descriptor_offset(file: &[u8], kernel: &str) -> Option<usize> {
    let elf = elf::parse(file);
    let name = format!("{kernel}.kd");
    let symbol = elf.syms.iter().find(|symbol| elf.strtab[symbol.st_name] == name)?;
    let section = &elf.section_headers[symbol.st_shndx];
    Some((symbol.st_value - section.sh_addr + section.sh_offset) as usize)
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn the_judge_catches_a_missing_patch_of_each_field() {
    let sandbox = library(22, "--offload-arch=gfx90a");
    relink_by_function(&sandbox, "--save-temps temps");
    let image = &images(&sandbox, "out.a")[0];
    sandbox.judge(image).succeeds();
    let patched = sandbox.read(image);
    let complaint_about = |damaged: Vec<u8>| {
        sandbox.write("damaged", damaged);
        sandbox.judge("damaged").exits(1).text()
    };

    let objects = sandbox.files("temps").into_iter().filter(|file| file.ends_with("/piece.o"));
    let mut descriptors = objects.map(|file| sandbox.read(&file)).filter_map(|object| {
        Some(object[descriptor_offset(&object, "direct")?..][..DESCRIPTOR_SIZE].to_vec())
    });
    let as_llvm_wrote = descriptors.next().unwrap();
    let start = descriptor_offset(&patched, "direct").unwrap();
    let fields = [
        ("vgprs", 48, 0x3f),
        ("agprs", 48, 0x3f),
        ("sgprs", 48, 0x3c0),
        ("accum_offset", 44, 0x3f),
        ("stack", 4, u32::MAX),
    ];
    for (field, at, mask) in fields {
        let word = |descriptor: &[u8]| u32::from_le_bytes(*descriptor[at..].first_chunk().unwrap());
        let unpatched = word(&patched[start..]) & !mask | word(&as_llvm_wrote) & mask;
        let mut damaged = patched.clone();
        damaged[start + at..][..4].copy_from_slice(&unpatched.to_le_bytes());
        assert_mentions(&complaint_about(damaged), &[&format!("direct: {field}: needs")]);
    }

    // LLVM sets this flag for every call into another piece, so the fault is to clear it too often.
    let mut damaged = patched.clone();
    damaged[descriptor_offset(&patched, "recursing").unwrap() + 57] &= !0x08;
    assert_mentions(&complaint_about(damaged), &["recursing: dynamic_stack: needs 1, has 0"]);

    let keys = [
        ("vgprs", ".vgpr_count"),
        ("agprs", ".agpr_count"),
        ("sgprs", ".sgpr_count"),
        ("stack", ".private_segment_fixed_size"),
        ("dynamic_stack", ".uses_dynamic_stack"),
    ];
    for (field, key) in keys {
        let mut damaged = patched.clone();
        for at in memchr::memmem::find_iter(&patched, key).map(|at| at + key.len()) {
            // These are MessagePack's true, and its numbers of one, two and no further bytes.
            match patched[at] {
                0xc3 => damaged[at] = 0xc2,
                0xcc | 0xcd => damaged[at + 1] = 0,
                small if small < 0x80 => damaged[at] = 0,
                _ => {}
            }
        }
        assert_mentions(&complaint_about(damaged), &[&format!(": note {field}: needs")]);
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn an_edit_compiles_one_function_and_gives_the_bytes_of_a_cold_link() {
    let target = "--offload-arch=gfx90a";
    let sandbox = library(19, target);
    let compiled = |options: &str| {
        let report = relink_by_function(&sandbox, options);
        elements(&report["pieces"]).iter().filter(|piece| piece["cached"] == false).count()
    };
    let all = compiled("--cache-dir cache -j1");
    let before = sandbox.read("out.a");

    compile_functions(&sandbox, 19, target, 79);
    let again = compiled("--cache-dir cache -j5");
    // The count includes the optimiser's run.
    assert!(again == 2 && all > 10, "{again} of {all} pieces were compiled");
    let warm = sandbox.read("out.a");
    assert!(warm != before);
    assert_eq!(compiled("-j2"), all);
    assert!(sandbox.read("out.a") == warm);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_piece_has_only_the_compile_units_of_its_functions() {
    for clang in [19, 22] {
        let sandbox = library(clang, "--offload-arch=gfx90a -g");
        relink_by_function(&sandbox, "--save-temps temps");
        sandbox.assert_kernels_reserve_enough("out.a");
        let dwarfdump =
            |arguments: &str| sandbox.llvm(22, "llvm-dwarfdump").args(arguments).succeeds().text();
        dwarfdump(&format!("--verify {}", images(&sandbox, "out.a")[0]));

        let objects = sandbox.files("temps").into_iter().filter(|file| file.ends_with("/piece.o"));
        let is_home =
            |file: &String| Compilation::new(sandbox.read(file)).defined.contains("recursive");
        let units = dwarfdump(&objects.into_iter().find(is_home).unwrap());
        assert_eq!(units.matches("DW_TAG_compile_unit").count(), 1, "{units}");
        assert_mentions(&units, &["functions.o.hip", "\"recursive\""]);
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn what_is_not_known_to_be_safe_keeps_its_piece() {
    let unknown = [
        (22, "--offload-arch=gfx900"),
        (19, "--offload-arch=gfx90a -mcode-object-version=4"),
        (16, "--offload-arch=gfx90a -mcode-object-version=5"),
    ];
    for (clang, flags) in unknown {
        let sandbox = library(clang, flags);
        relink(&sandbox, &format!("{BY_FUNCTION} {OBJECTS} -o asked.a"));
        relink(&sandbox, &format!("{SMALLEST} --function-pieces never {OBJECTS} -o never.a"));
        assert!(sandbox.read("asked.a") == sandbox.read("never.a"), "clang {clang} {flags}");
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn the_kernel_that_runs_constructors_reserves_what_they_need() {
    for clang in [19, 22] {
        let sandbox = Sandbox::new();
        let hog = register_hog(50);
        let source = format!(
            "__device__ volatile int state[50];
             __device__ __noinline__ void wide(volatile int *data) {{ {hog} volatile int a[99]; a[*data] = a[98]; }}
             __device__ __attribute__((constructor)) void start() {{ wide(state); }} {}",
            kernel("reader", "*data = *state;")
        );
        let flags = "-fgpu-rdc -fgpu-allow-device-init --offload-arch=gfx90a";
        sandbox.compile_hip(clang, flags, "kernels.o", &source);
        sandbox.compile_hip(clang, flags, "functions.o", "");
        relink_by_function(&sandbox, "");
        sandbox.assert_kernels_reserve_enough("out.a");
        let init = sandbox.kernel_resources("out.a")["amdgcn.device.init"];
        assert!(init.vgprs > 50 && init.scratch >= 396, "clang {clang}: {init:?}");
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_constructor_that_clang_made_a_kernel_keeps_its_piece_and_says_so() {
    let sandbox = Sandbox::new();
    let object = "struct S { volatile int x; __device__ S() { x = LANE; } }; __device__ S state;";
    let source = format!("{object} {}", kernel("reader", "*data = state.x;"));
    let flags = "-fgpu-rdc -fgpu-allow-device-init --offload-arch=gfx90a";
    sandbox.compile_hip(22, flags, "a.o", &source);
    let said = sandbox.fatsaw(&format!("relink {BY_FUNCTION} a.o -o out.a")).succeeds().stderr;
    assert_mentions(
        &said,
        &["not cut by function", "_GLOBAL__sub_I", "a kernel that device code calls"],
    );
    sandbox.assert_kernels_reserve_enough("out.a");
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_function_in_a_table_counts_in_full_although_it_is_small_enough_to_inline() {
    let sandbox = Sandbox::new();
    let body = statements(30);
    let mut source = String::from_iter((0..24).map(|index| {
        format!("__device__ void f{index}(volatile int *data) {{ {body} *data = {index}; }}\n")
    }));
    let names = Vec::from_iter((0..24).map(|index| format!("f{index}")));
    source += &format!("__device__ void (*table[])(volatile int *) = {{ {} }};", names.join(", "));
    source += &kernel("only", "table[*data](data);");
    sandbox.compile_hip(22, "-fgpu-rdc --offload-arch=gfx942", "a.o", &source);
    assert_eq!(
        sandbox.fatsaw("groups a.o --piece-size 500").json()["pieces"][0]["by_function"],
        true
    );
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_table_of_large_functions_is_cut_by_default() {
    let sandbox = Sandbox::new();
    let body = statements(100);
    let mut source = String::from_iter((0..8).map(|index| {
        format!("__device__ void f{index}(volatile int *data) {{ {body} *data = {index}; }}\n")
    }));
    source += "__device__ void (*table[])(volatile int *) = { f0, f1, f2, f3, f4, f5, f6, f7 };";
    source += &kernel("only", "table[*data](data);");
    sandbox.compile_hip(22, "-fgpu-rdc --offload-arch=gfx942", "a.o", &source);

    let count = |options: &str| {
        elements(&relink(&sandbox, &format!("a.o -o out.a {options}"))["pieces"]).len()
    };
    assert!(count("--piece-size 500") >= 8);
    sandbox.assert_kernels_reserve_enough("out.a");
    assert!(count("--piece-size 500 --function-pieces never") <= 2);
    assert_eq!(count(""), 1, "the code is far below the default size");
    let plan = sandbox.fatsaw("groups a.o --piece-size 500").succeeds().text();
    assert_mentions(&plan, &["cut       by function"]);
}
