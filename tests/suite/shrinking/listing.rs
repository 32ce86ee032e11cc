//! `list` and `extract` on NVIDIA's fatbins, and `--by`, `--kernels` and `--scan`.

use super::*;
use crate::extract::extracted;

#[test]
#[ignore = "needs scripts/install-tools"]
fn fatbins_are_listed_and_extracted_as_by_cuobjdump() {
    let sandbox = CUDA.sandbox();
    sandbox.run(&format!("ar qc lib.a {OBJECTS}"));
    let images = &sandbox.fatsaw("list lib.a").json()["images"];
    let named = rows(images, &["format", "target"]).into_iter();
    let named = named.map(|row| {
        row.replace("cubin ", "").replace("ptx sm", "compute").replace("lto-ir sm", "lto")
    });
    let theirs = nvidia_images(&sandbox, "lib.a");
    assert_eq!(named.collect::<Vec<_>>(), theirs);
    assert_eq!(sorted(&theirs[..6]), NVIDIA_IMAGES);
    let states = rows(images, &["member", "format", "compression", "linked"]).join("\n");
    let expected = [
        "alpha.o cubin none true",
        "alpha.o ptx lz4 true",
        "beta.o cubin zstd true",
        "lto-ir none false",
    ];
    assert_mentions(&states, &expected);

    for object in ["alpha.o", "beta.o"] {
        sandbox.fatsaw(&format!("extract {object} -o {object}.d")).succeeds();
        assert!(
            extracted(&sandbox, &format!("{object}.d")) == nvidia_contents(&sandbox, object),
            "{object}"
        );
    }
    sandbox.fatsaw("extract gamma.o -o gamma").succeeds();
    let ours = extracted(&sandbox, "gamma");
    let cubins = nvidia_contents(&sandbox, "gamma.o");
    assert_eq!((ours.len(), cubins.len()), (4, 2));
    assert!(cubins.iter().all(|cubin| ours.contains(cubin)));
    sandbox.fatsaw("verify alpha.o beta.o --require-target sm_86").succeeds();
    sandbox.fatsaw("verify alpha.o beta.o --require-target sm_120").exits(1);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn nvidia_kernels_need_what_cuobjdump_says() {
    let sandbox = CUDA.sandbox();
    for object in OBJECTS.split(' ') {
        let report =
            sandbox.cuda("cuobjdump").args(&format!("-res-usage {object}")).succeeds().text();
        let mut target = "";
        let mut name = "";
        let mut theirs = Vec::new();
        for line in report.lines().map(str::trim) {
            target = line.strip_prefix("arch = ").unwrap_or(target);
            name = line.strip_prefix("Function ").unwrap_or(name).trim_end_matches(':');
            let field =
                |key| line.split(' ').find_map(|word| word.strip_prefix(key)?.parse::<u64>().ok());
            if let [Some(registers), Some(shared), Some(stack), Some(local)] =
                ["REG:", "SHARED:", "STACK:", "LOCAL:"].map(field)
            {
                theirs.push(format!("{target} {name} {registers} {shared} {}", stack + local));
            }
        }
        let listing = sandbox.fatsaw(&format!("list --kernels {object}")).json();
        let ours = rows(&listing["kernels"], &["target", "name", "registers", "shared", "scratch"]);
        assert!(
            object == "gamma.o" || theirs.iter().any(|row| row.ends_with(" 1200 400")),
            "{theirs:?}"
        );
        assert_eq!(sorted(ours), sorted(theirs));
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn amd_kernels_need_what_their_notes_say() {
    let sandbox = HIP.sandbox();
    for object in ["alpha.o", "packed.o"] {
        let mut theirs = Vec::new();
        for (target, image) in amd_images(&sandbox, object) {
            sandbox.write("image", &image);
            let notes = sandbox.llvm(22, "llvm-readelf").args("--notes image").succeeds().text();
            let keys = [
                "name",
                "vgpr_count",
                "sgpr_count",
                "group_segment_fixed_size",
                "private_segment_fixed_size",
            ];
            for kernel in notes.split("\n  - ").filter(|kernel| kernel.contains(".vgpr_count")) {
                let field = |key| {
                    kernel.lines().find_map(|line| line.strip_prefix(&format!("    .{key}:")))
                };
                let fields = keys.map(|key| field(key).unwrap().trim());
                theirs.push(format!(
                    "{target} {} {}",
                    fields.join(" "),
                    elf::functions(&image)[fields[0]].len()
                ));
            }
        }
        let listing = sandbox.fatsaw(&format!("list --kernels {object}")).json();
        let fields =
            ["target", "name", "registers", "scalar_registers", "shared", "scratch", "code_size"];
        assert_eq!(theirs.iter().filter(|row| row.contains(" 1200 4")).count(), 3, "{theirs:?}");
        assert_eq!(sorted(rows(&listing["kernels"], &fields)), sorted(theirs));
    }
    let table = sandbox.fatsaw("list --kernels --target gfx908 alpha.o").succeeds().text();
    assert_mentions(&table, &["REGISTERS", "alpha_kernel(int*)"]);
    assert_eq!(table.lines().count(), 3);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn totals_add_up_the_images_largest_first() {
    let sandbox = HIP.sandbox();
    sandbox.run("ar qc lib.a alpha.o beta.o");
    let images = [amd_images(&sandbox, "alpha.o"), amd_images(&sandbox, "beta.o")];
    let totals = |by: &str| {
        let listing = sandbox.fatsaw(&format!("list lib.a --by {by}")).json();
        let shares: Vec<f64> =
            elements(&listing["totals"]).iter().map(|row| row["share"].as_f64().unwrap()).collect();
        assert!(
            shares.is_sorted_by(|a, b| a >= b) && (shares.iter().sum::<f64>() - 1.0).abs() < 1e-9
        );
        sorted(rows(&listing["totals"], &["name", "images", "bytes"]))
    };
    let of_target = |at: usize| {
        format!("{} 2 {}", AMD_TARGETS[at], images[0][at].1.len() + images[1][at].1.len())
    };
    assert_eq!(totals("target"), [0, 1, 2].map(of_target));
    let [alpha, beta] =
        images.each_ref().map(|images| images.iter().map(|image| image.1.len()).sum::<usize>());
    assert_eq!(
        totals("member"),
        [format!("lib.a(alpha.o) 3 {alpha}"), format!("lib.a(beta.o) 3 {beta}")]
    );
    let code: usize =
        images[1].iter().map(|image| elf::functions(&image.1)["_Z11beta_kernelPi"].len()).sum();
    assert!(totals("kernel").contains(&format!("_Z11beta_kernelPi 3 {code}")));
    let table = sandbox.fatsaw("list lib.a --by kernel").succeeds().text();
    assert_mentions(&table, &["SHARE", "%  ####", "beta_kernel(int*)"]);
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn scanning_finds_containers_among_data_and_nothing_that_only_starts_like_one() {
    let sandbox = CUDA.sandbox();
    let hip = HIP.sandbox();
    let fatbin = elf::section(&sandbox.read("beta.o"), ".nv_fatbin").to_vec();
    let mut hollow = fatbin.clone();
    hollow[80..400].fill(0);
    let decoys =
        [&fatbin[..200], &hollow, bytes::BUNDLE_MAGIC, b"CCOB\x02\0\x01\0", b"\x10\xff\x10\xad"]
            .concat();
    // The first magic lies across the end of a block of the search.
    let data =
        [&[7; (1 << 16) - 2][..], &fatbin, &decoys, &bundle_of(&hip, "packed.o"), &decoys].concat();
    sandbox.object_with_section("data.o", ".ldata,\"aw\"", &data);
    assert!(elements(&sandbox.fatsaw("list data.o").json()["images"]).is_empty());
    let found =
        rows(&sandbox.fatsaw("list --scan data.o").json()["images"], &["section", "target"]);
    assert_eq!(
        found,
        ["sm_80", "sm_90", "gfx1030", "gfx908", "gfx90a"].map(|target| format!(".ldata {target}"))
    );
    sandbox.fatsaw("extract --scan data.o -o out").succeeds();
    let code_objects = amd_images(&hip, "packed.o").into_iter().map(|image| image.1);
    assert!(
        extracted(&sandbox, "out")
            == sorted(code_objects.chain(nvidia_contents(&sandbox, "beta.o")))
    );
    sandbox.fatsaw("prune data.o --keep sm_90 -o pruned.o").refuses(&["no device code", "--scan"]);
}
