//! The tables of GPUs and the rule for what each loads, compared with LLVM and nvlink, and the
//! spellings of targets in each flag.

use fatsaw::{Input, Inventory, Selection, ServedGpus};

use crate::support::*;

/// CUDA 13 has no `sm_101`, and from 13.2 on it is more lenient with Tegra.
fn cuda_12<'s>(sandbox: &'s Sandbox, tool: &str) -> Process<'s> {
    sandbox.command(installed("cuda").join("bin").join(tool))
}

fn write_ptx(sandbox: &Sandbox, architecture: &str) -> String {
    let file = format!("{architecture}.ptx");
    let header = format!(".version 8.8\n.target {architecture}\n.address_size 64\n");
    sandbox.write(&file, header + ".visible .entry kernel() { ret; }\n");
    file
}

/// Makes a finished fatbin of `images`, in which `sm_90` is a cubin and `compute_90` is PTX.
pub(super) fn write_fatbin(sandbox: &Sandbox, name: &str, images: &str) {
    let mut fatbinary = cuda_12(sandbox, "fatbinary").args(&format!("-64 --create={name}"));
    for image in images.split(' ') {
        let (form, number) = image.split_once('_').unwrap();
        let mut file = write_ptx(sandbox, &format!("sm_{number}"));
        if form == "sm" {
            cuda_12(sandbox, "ptxas").args(&format!("-arch={image} {file} -o {image}")).succeeds();
            file = image.to_owned();
        }
        let kind = if form == "sm" { "elf" } else { "ptx" };
        fatbinary = fatbinary.arg(format!("--image3=kind={kind},sm={number},file={file}"));
    }
    fatbinary.succeeds();
}

fn listed(process: Process<'_>) -> String {
    sorted(rows(&process.json()["images"], &["format", "target"])).join(", ")
}

/// The GPUs that all `files` serve. A `*` marks those that have to compile something.
fn served(sandbox: &Sandbox, files: &str) -> Vec<String> {
    let mut all = ServedGpus::default();
    for file in files.split(' ') {
        let input = Input::open(sandbox.path(file)).unwrap();
        let mut own = ServedGpus::default();
        own.add(&Inventory::of(&input.members().unwrap()[0]).unwrap(), &Selection::default());
        all.merge(&own);
    }
    let gpus = all.gpus().into_iter();
    gpus.map(|it| format!("{}{}", it.gpu, if it.needs_compiling { "*" } else { "" })).collect()
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_cubin_serves_the_gpus_for_which_nvlink_takes_it() {
    let sandbox = Sandbox::new();
    let known = cuda_12(&sandbox, "nvcc").arg("--list-gpu-code").succeeds().text();
    let known = Vec::from_iter(known.split_whitespace());
    assert!(known.contains(&"sm_87") && known.contains(&"sm_101"));

    for &code in &known {
        let arguments = format!("-c -arch={code} {} -o in.cubin", write_ptx(&sandbox, code));
        cuda_12(&sandbox, "ptxas").args(&arguments).succeeds();
        let mut accepted = known.clone();
        accepted.retain(|gpu| {
            let arguments = format!("-arch={gpu} in.cubin -o out.cubin");
            cuda_12(&sandbox, "nvlink").args(&arguments).finish().status == Some(0)
        });

        let mut ours = served(&sandbox, "in.cubin");
        ours.retain(|gpu| known.contains(&gpu.as_str()));
        assert_eq!(sorted(ours), sorted(accepted), "{code}");
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn every_amd_processor_has_llvms_number_and_modes() {
    let sandbox = Sandbox::with_corpus(19, "alpha_kernel.o");
    sandbox.write("empty.s", "");
    for version in chosen_clangs(&[22]).into_iter().filter(|&version| version >= 19) {
        let help = sandbox.llvm(version, "llc").args("-mtriple=amdgcn -mcpu=help").succeeds();
        let lines = help.stderr.lines().filter(|line| line.contains("- Select the gfx"));
        let names = Vec::from_iter(lines.filter_map(|line| line.split_whitespace().next()));
        assert!(names.len() > 40);

        for name in names {
            let flags = "-triple=amdgcn-amd-amdhsa --amdhsa-code-object-version=6 -filetype=obj";
            let assembler = sandbox.llvm(version, "llvm-mc").args(flags);
            assembler.args(&format!("-mcpu={name} empty.s -o code.o")).succeeds();
            assert_eq!(listed(sandbox.fatsaw("list code.o")), format!("code-object {name}"));

            // LLVM 22 gives these no modes, and LLVM 23 does.
            if version < 23 && name.starts_with("gfx125") {
                continue;
            }
            let header = sandbox.llvm(version, "llvm-readelf").args("-h code.o").succeeds().text();
            for mode in ["sramecc", "xnack"] {
                let arguments = format!("groups alpha_kernel.o --target {name}:{mode}+");
                let finished = sandbox.fatsaw(&arguments).finish();
                // A valid target is an error too if the object has no code for that target.
                assert!(matches!(finished.status, Some(0 | 2)), "{}", finished.stderr);
                let is_refused = finished.stderr.contains("has no mode");
                assert_eq!(is_refused, !header.contains(mode), "{name} {mode}: {header}");
            }
        }
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn tegra_and_desktop_cubins_do_not_stand_in_for_each_other() {
    let sandbox = Sandbox::new();
    write_fatbin(&sandbox, "both", "sm_86 sm_87 sm_100 sm_101");
    write_fatbin(&sandbox, "portable", "sm_80 sm_86 compute_86");
    write_fatbin(&sandbox, "desktop", "sm_86 sm_90");
    for (arguments, kept, is_doubtful) in [
        ("both --keep sm_89,sm_103", "cubin sm_100, cubin sm_86", false),
        ("both --keep sm_87,sm_110", "cubin sm_101, cubin sm_87", false),
        ("portable --keep sm_87", "cubin sm_86, ptx sm_86", false),
        ("desktop --keep sm_87", "cubin sm_86", true),
    ] {
        let messages = sandbox.fatsaw(&format!("prune {arguments} -o out")).succeeds().stderr;
        assert_eq!(listed(sandbox.fatsaw("list out")), kept, "{arguments}");
        assert_eq!(messages.contains("sm_87 cannot count on"), is_doubtful, "{messages}");
    }
    let report = sandbox.fatsaw("verify desktop --require-target sm_87").exits(1).text();
    assert_mentions(&report, &["sm_87 can load nothing", "Tegra"]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn every_flag_takes_the_spellings_of_build_systems() {
    let sandbox = Sandbox::new();
    write_fatbin(&sandbox, "all", "sm_80 compute_80 sm_90 compute_90");
    for (list, selected, kept) in [
        ("90", "cubin sm_90, ptx sm_90", "cubin sm_90"),
        ("90-real", "cubin sm_90", "cubin sm_90"),
        ("90-Virtual", "ptx sm_90", "ptx sm_90"),
        ("9.0+ptx", "cubin sm_90, ptx sm_90", "cubin sm_90, ptx sm_90"),
        ("80-real; 12.0", "cubin sm_80", "cubin sm_80, ptx sm_90"),
        ("8.6 SM_90-REAL", "cubin sm_90", "cubin sm_80, cubin sm_90"),
    ] {
        assert_eq!(listed(sandbox.fatsaw("list all --target").arg(list)), selected, "{list}");
        sandbox.fatsaw("prune all -o out --keep").arg(list).succeeds();
        assert_eq!(listed(sandbox.fatsaw("list out")), kept, "{list}");
        sandbox.fatsaw("verify out --require-target").arg(list).succeeds();
    }

    write_fatbin(&sandbox, "some", "sm_80 compute_90");
    for (list, if_required, if_forbidden) in [
        ("9.0", 0, 1),
        ("90-real", 1, 0),
        ("90-virtual", 0, 1),
        ("9.0+PTX", 1, 1),
        ("80-real", 0, 1),
        ("80-virtual", 1, 0),
        ("", 2, 2),
        ("native", 2, 2),
    ] {
        sandbox.fatsaw("verify some --require-target").arg(list).exits(if_required);
        sandbox.fatsaw("verify some --forbid-target").arg(list).exits(if_forbidden);
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_gpu_with_only_ptx_gets_a_note() {
    let sandbox = Sandbox::new();
    write_fatbin(&sandbox, "old", "compute_70 sm_80");
    let report = sandbox.fatsaw("verify old --require-target 72,86,70-virtual").json();
    let [note, _oldest_driver] = &report["notes"].as_array().unwrap()[..] else {
        panic!("{report}")
    };
    assert_mentions(note.as_str().unwrap(), &["sm_72 is served only by PTX", "old"]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn only_the_gpus_that_every_file_of_their_vendor_serves_are_served() {
    let sandbox = Sandbox::with_corpus(19, "alpha_kernel.o");
    write_fatbin(&sandbox, "first", "sm_80 sm_90 sm_120");
    write_fatbin(&sandbox, "second", "sm_86 compute_90");
    // The object has code for gfx90a in only one of its modes.
    let expected = ["gfx908", "gfx90a:xnack+", "sm_86", "sm_89", "sm_90*", "sm_120*", "sm_121*"];
    assert_eq!(served(&sandbox, "first second alpha_kernel.o"), expected);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn relink_makes_machine_code_and_says_so() {
    let sandbox = Sandbox::new();
    sandbox.write("kernel.cu", "__global__ void kernel(int *p) { *p = 1; }");
    let codes = "-gencode=arch=compute_80,code=sm_80 -gencode=arch=compute_90,code=sm_90";
    sandbox.cuda("nvcc").args(&format!("-dc {codes} kernel.cu")).succeeds();

    let relink = "relink kernel.o -o out.a --cuda";
    let linked = sandbox.fatsaw(relink).arg(cuda_toolkit()).args("--target 9.0+PTX").succeeds();
    assert_mentions(&linked.stderr, &["no PTX for compute_90"]);
    assert_eq!(listed(sandbox.fatsaw("list out.a")), "cubin sm_90");
    sandbox.fatsaw("groups kernel.o --target 80-real;90-virtual").refuses(&["makes no PTX"]);
}

/// Which of the two happens depends on the toolkit, which `FATSAW_TOOLKIT` chooses.
#[test]
#[ignore = "needs scripts/install-tools"]
fn explain_knows_whether_nvlink_takes_a_desktop_cubin_for_tegra() {
    let sandbox = Sandbox::new();
    sandbox.write("kernel.cu", "__global__ void kernel(int *p) { *p = 1; }");
    sandbox.cuda("nvcc").args("-dc -gencode=arch=compute_80,code=sm_80 kernel.cu").succeeds();
    let link = "-dlink -arch=sm_87 kernel.o -o linked.o";
    let is_left_out = sandbox.cuda("nvcc").args(link).succeeds().stderr.contains("not found");
    sandbox.fatsaw(&format!("explain -- nvcc {link}")).exits(is_left_out.into());
    sandbox.fatsaw("verify kernel.o linked.o").exits(is_left_out.into());
}
