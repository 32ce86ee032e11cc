//! Which objects share an image: what `groups` says, and what the linked program then holds.

use serde_json::Value;

use crate::support::*;

/// The groups of one library of `corpus/src/rules`, and a run of both its kernels after `relink`.
fn partition(clang: u32, rule: &str) -> (Vec<Value>, Recording) {
    let sandbox = Sandbox::with_corpus(clang, &format!("rules/lib{rule}.a"));
    let groups =
        elements(&sandbox.fatsaw(&format!("groups lib{rule}.a")).json()["groups"]).to_vec();
    sandbox.fatsaw(&format!("relink lib{rule}.a -o out.a")).succeeds();
    let recording =
        sandbox.link_and_record("first second", "-Wl,--whole-archive out.a -Wl,--no-whole-archive");
    (groups, recording)
}

#[track_caller]
fn assert_joined(clang: u32, rule: &str) -> (Value, Recording) {
    let (mut groups, recording) = partition(clang, rule);
    assert_eq!(groups.len(), 1, "clang {clang}: {groups:#?}");
    assert_eq!(recording.images("launch", ""), [0, 0], "clang {clang}");
    let group = groups.remove(0);
    assert_mentions(&sorted_strings(&group["members"]).join(" "), &["first.o", "second.o"]);
    assert!(!rows(&group["joins"], &["symbol", "reason", "from", "to"]).is_empty());
    (group, recording)
}

/// The rule's variable is called `state`.
#[track_caller]
fn assert_joined_by_state(rule: &str) {
    for clang in CLANGS {
        let (group, recording) = assert_joined(clang, rule);
        assert_mentions(&rows(&group["joins"], &["symbol"]).join(" "), &["state"]);
        assert_eq!(recording.image_count(), 1);
    }
}

/// The rule's variable is called `state`, and the kernels reach it through another symbol.
#[track_caller]
fn assert_one_state(rule: &str) {
    for clang in CLANGS {
        let (_, recording) = assert_joined(clang, rule);
        assert_eq!(recording.images("holds", "state"), [0], "clang {clang}");
    }
}

#[track_caller]
fn assert_apart(rule: &str) {
    for clang in CLANGS {
        let (groups, recording) = partition(clang, rule);
        let members = sorted(groups.iter().map(|group| sorted_strings(&group["members"])));
        assert_eq!(members, [["first.o"], ["second.o"]], "clang {clang}");

        assert_eq!(sorted(recording.images("launch", "")), [0, 1], "clang {clang}");
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_variable_that_both_kernels_write_joins() {
    assert_joined_by_state("shared_variable");
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_static_variable_behind_a_function_joins() {
    assert_one_state("hidden_state");
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn constant_memory_joins_because_the_host_can_write_it() {
    assert_joined_by_state("constant_memory");
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_managed_variable_joins() {
    assert_joined_by_state("managed_variable");
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn an_inline_variable_joins() {
    assert_joined_by_state("inline_variable");
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_variable_template_joins() {
    assert_joined_by_state("variable_template");
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_static_of_an_inline_function_joins() {
    assert_joined_by_state("local_static");
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_variable_reached_only_through_an_initializer_joins() {
    assert_one_state("initializer");
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn an_indirect_call_joins_with_an_escaping_function() {
    for clang in CLANGS {
        assert_joined(clang, "function_pointer");
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_virtual_call_joins_objects_that_share_no_symbol() {
    for clang in CLANGS {
        let sandbox = Sandbox::with_corpus(clang, "rules/libvirtual_call.a");
        sandbox.run("ar x libvirtual_call.a");
        let [first, second] = ["first.o", "second.o"].map(|object| {
            let bytes = sandbox.read(object);
            let bitcode = elf::sections(&bytes)
                .into_iter()
                .find(|section| section.0.contains("gfx90a"))
                .unwrap();
            sandbox.write("module.bc", bitcode.1);
            sandbox.llvm(clang, "llvm-nm").args("--just-symbol-name module.bc").succeeds().text()
        });
        let mut shared = first.lines().filter(|name| second.lines().any(|other| other == *name));
        assert!(shared.all(|name| name == "__oclc_ABI_version"), "{first}\n{second}");

        let (_, recording) = assert_joined(clang, "virtual_call");
        assert!(elf::functions(recording.launched_code(1)).contains_key("_ZNK6Square4areaEv"));
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_strong_definition_overrides_a_weak_one_in_another_object() {
    for clang in CLANGS {
        let (_, recording) = partition(clang, "weak_override");
        let code = recording.launched_code(0);
        assert!(bytes::contains(code, &0x600d_cafe_u32.to_le_bytes()), "clang {clang}");
        assert!(!bytes::contains(code, &0x0bad_f00d_u32.to_le_bytes()), "clang {clang}");
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn an_inline_function_joins_nothing() {
    assert_apart("inline_function");
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn static_variables_of_one_name_join_nothing() {
    assert_apart("private_state");
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_function_or_a_constant_of_a_third_object_joins_and_nothing_is_borrowed() {
    for clang in CLANGS {
        for rule in ["stateless_function", "true_constant"] {
            let (group, _) = assert_joined(clang, rule);
            assert_eq!(sorted_strings(&group["members"]), ["common.o", "first.o", "second.o"]);
            assert_eq!(group["borrowed"], Value::Array(Vec::new()));
        }
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_variable_stays_with_the_host_code_that_registers_it() {
    for clang in [16, 22] {
        let sandbox = Sandbox::new();
        sandbox.compile_rdc(clang, "owner.o", "__device__ int state; __device__ int unused = 7;");
        sandbox.compile_rdc(
            clang,
            "user.o",
            "extern __device__ int state; __global__ void user_kernel(int *) { ++state; } LAUNCHER(user)",
        );
        sandbox.compile_rdc(clang, "lonely.o", "__constant__ int lonely[3];");
        sandbox.fatsaw("relink owner.o user.o lonely.o -o out.o").succeeds();
        let recording = sandbox.link_and_record("user", "out.o");
        assert_eq!(sorted(recording.names("variable")), ["lonely", "state", "unused"]);
        assert_eq!(recording.images("variable", "state"), recording.images("launch", ""));
        assert_eq!(recording.images("holds", "state").len(), 1);
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_large_group_names_the_variables_that_hold_it_together() {
    let sandbox = Sandbox::new();
    sandbox.compile_rdc(19, "state.o", "namespace solver { __device__ int often, seldom; }");
    for (index, variable) in ["seldom", "often", "often", "often"].iter().enumerate() {
        let source = format!(
            "namespace solver {{ extern __device__ int often, seldom; }}
             __global__ void k{index}() {{ ++solver::{variable}; }}"
        );
        sandbox.compile_rdc(19, &format!("k{index}.o"), &source);
    }
    let report = sandbox.fatsaw("groups k0.o k1.o k2.o k3.o state.o").succeeds().text();
    let held = report.lines().filter_map(|line| line.strip_prefix("  held by")).map(str::trim);
    assert_eq!(
        Vec::from_iter(held),
        ["the variable solver::often: 3 of 4 joins", "the variable solver::seldom: 1 of 4 joins"]
    );
}

#[test]
fn unrelated_libraries_are_separate_groups() {
    const OBJECTS: &str = "alpha_device.o alpha_kernel.o beta_device.o beta_kernel.o";
    let sandbox = Sandbox::with_corpus(19, OBJECTS);
    let document = sandbox.fatsaw(&format!("groups {OBJECTS}")).json();
    let members =
        sorted(elements(&document["groups"]).iter().map(|group| sorted_strings(&group["members"])));
    assert_eq!(members, [["alpha_device.o", "alpha_kernel.o"], ["beta_device.o", "beta_kernel.o"]]);
}

#[test]
fn people_see_demangled_joins_and_need_no_linker() {
    let sandbox = Sandbox::with_corpus(19, "rules/libvariable_template.a");
    let groups = || {
        sandbox.fatsaw("groups libvariable_template.a").env("PATH", "").env("FATSAW_LLVM_DIRS", "")
    };
    assert_mentions(&groups().succeeds().text(), &["first.o", "second.o", "state<int>"]);
    assert_eq!(rows(&groups().json()["groups"][0]["joins"], &["symbol"]), ["_Z5stateIiE"]);

    let dot = groups().arg("--dot").succeeds().text();
    assert_mentions(&dot, &["graph", "first.o", "second.o", "state<int>"]);
    assert!(dot.trim_end().ends_with('}'));
}
