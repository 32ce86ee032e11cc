//! `extract --host`, and `relink` of the folder.

use super::*;

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_folder_gives_the_images_of_the_original() {
    for (clang, driver) in [(15, ""), (22, ""), (16, "new/"), (22, "new/")] {
        let sandbox =
            Sandbox::with_corpus(clang, &format!("{driver}libalpha.a {driver}libgamma.a"));
        assert_folder_gives_the_same_images(&sandbox, "libalpha.a libgamma.a", |arguments| {
            relink(&sandbox, arguments)
        });
        assert_eq!(sandbox.link_and_record("alpha gamma", "from-folder.o").image_count(), 2);
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_replaced_bitcode_file_is_linked_and_misses_the_cache() {
    const MARK: u32 = 0x1234_abcd;
    for driver in ["", "new/"] {
        let sandbox = Sandbox::with_corpus(22, &format!("{driver}libbeta.a"));
        sandbox.fatsaw("extract libbeta.a --host --target gfx908 -o parts").succeeds();
        let relinked_code = || {
            sandbox.fatsaw("relink parts --cache-dir cache -o out.a").succeeds();
            sandbox.link_and_record("beta", "out.a").launched_code(0).to_vec()
        };
        assert!(!bytes::contains(&relinked_code(), &MARK.to_le_bytes()));

        let flags = "-fgpu-rdc --offload-arch=gfx908 --offload-device-only -emit-llvm --no-gpu-bundle-output";
        sandbox.compile_hip(
            22,
            flags,
            "new.bc",
            &format!("__device__ int beta_mix(int, int) {{ return {MARK}; }}"),
        );
        sandbox.write("parts/beta_device.gfx908.bc", sandbox.read("new.bc"));
        assert!(bytes::contains(&relinked_code(), &MARK.to_le_bytes()));
    }
}

#[test]
fn a_damaged_or_newer_folder_is_refused_by_name() {
    let sandbox = Sandbox::with_corpus(22, "new/libalpha.a");
    sandbox.fatsaw("extract libalpha.a -o images").succeeds();
    sandbox.fatsaw("relink images -o out.a").refuses(&["images", "--host"]);

    sandbox.fatsaw("extract libalpha.a --host -o parts").succeeds();
    sandbox.write("parts/alpha_device.gfx908.bc", "; the text of a module");
    sandbox.fatsaw("relink parts -o out.a").refuses(&["alpha_device.gfx908.bc", "bitcode"]);
    sandbox.run("rm parts/alpha_device.gfx908.bc");
    sandbox.fatsaw("relink parts -o out.a").refuses(&["alpha_device.gfx908.bc"]);

    let manifest = String::from_utf8(sandbox.read("parts/manifest.json")).unwrap();
    sandbox.write("parts/manifest.json", manifest.replace("\"schema\": 1", "\"schema\": 2"));
    sandbox.fatsaw("relink parts -o out.a").refuses(&["manifest.json", "schema 2"]);
}

#[test]
fn a_replacement_for_another_gpu_is_refused() {
    let sandbox = Sandbox::with_corpus(22, "new/libalpha.a");
    sandbox.fatsaw("extract libalpha.a --host -o parts").succeeds();
    let other = sandbox
        .files("parts")
        .into_iter()
        .find(|file| file.contains("alpha_device.gfx90a"))
        .unwrap();
    sandbox.write("parts/alpha_device.gfx908.bc", sandbox.read(&other));
    sandbox
        .fatsaw("relink parts -o out.a")
        .refuses(&["alpha_device.gfx908.bc", "compiled for gfx90a"]);
}
