//! Random damage never makes fatsaw crash: it does the job or refuses it.

use crate::support::*;

fn survives_damage(clang: u32, file: &str, commands: &[&str]) {
    let sandbox = Sandbox::with_corpus(clang, file);
    let whole = sandbox.read(file.rsplit('/').next().unwrap());
    let mut random = fastrand::Rng::with_seed(clang.into());
    let mut refusals = 0;
    for _ in 0..80 {
        let mut bytes = whole.clone();
        for _ in 0..random.usize(1..8) {
            let at = random.usize(..bytes.len() - 4);
            match random.u8(..3) {
                0 => bytes[at] ^= 1 << random.u8(..8),
                1 => bytes[at] = random.u8(..),
                _ => bytes[at..][..4].fill(0xff),
            }
        }
        sandbox.write("damaged", bytes);
        for command in commands {
            let finished = sandbox.fatsaw(command).arg("damaged").finish();
            assert!(
                matches!(finished.status, Some(0 | 2)),
                "{:?}: {}",
                finished.status,
                finished.stderr
            );
            refusals += usize::from(finished.status == Some(2));
        }
    }
    assert!(refusals > 0, "no damage was noticed");
}

#[test]
fn a_damaged_object_is_survived() {
    survives_damage(22, "gamma_kernel.o", &["list --symbols", "groups"]);
}

#[test]
fn a_damaged_archive_is_survived() {
    survives_damage(15, "rules/libvirtual_call.a", &["list", "groups"]);
}
