//! The interpreter must stop at what it does not model, and at what a kernel may not touch.

use crate::support::*;

/// The body of a kernel that gets `unsigned *one_word`, and the fault that it must cause.
const CASES: [(&str, &str); 5] = [
    (r#"asm volatile("v_sqrt_f32 v0, v0");"#, "unknown opcode v_sqrt_f32"),
    (r#"asm volatile("v_add_nc_u32 v0, v0, v0 clamp");"#, "unknown modifier clamp"),
    ("one_word[1] = 1;", "outside known memory"),
    ("*(volatile unsigned *)&read_only = 2;", "not writable"),
    ("__builtin_trap();", "traps"),
];

#[test]
#[ignore = "needs scripts/install-tools"]
fn the_interpreter_stops_at_what_it_cannot_vouch_for() {
    let mut source = "__device__ const unsigned read_only = 1;\n".to_owned();
    let mut launches = String::new();
    for (index, (body, _)) in CASES.iter().enumerate() {
        source += &format!("__global__ void k{index}(unsigned *one_word) {{ {body} }}\n");
        launches += &format!("if (*words[1] == '{index}') k{index}<<<1, 1>>>(one_word);\n");
    }
    source += &format!(
        "extern \"C\" int hipMallocManaged(unsigned **, size_t, unsigned);
         int main(int, char **words) {{
           unsigned *one_word; hipMallocManaged(&one_word, sizeof *one_word, 1); {launches}
         }}"
    );

    let sandbox = Sandbox::new();
    sandbox.compile_hip(22, "--offload-arch=gfx1100", "main.o", &source);
    sandbox.command("cc").args("-fuse-ld=gold main.o -o program").arg(executor()).succeeds();
    for (index, (_, fault)) in CASES.iter().enumerate() {
        assert_mentions(&sandbox.program().arg(index.to_string()).exits(70).stderr, &[fault]);
    }
}
