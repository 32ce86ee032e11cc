//! The reader of wheels, on what Python's zipfile writes.

use std::path::Path;

use fatsaw::listing::{Listing, Options};

use crate::support::*;

const PRELUDE: &str = "
import random, struct, warnings, zipfile
warnings.simplefilter('ignore')
code = open('alpha_kernel.o', 'rb').read()
def write(entries, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile('a.whl', 'w', method) as wheel:
        for name, data in entries:
            wheel.writestr(name, data)
def patch_first_entry(local_offset, value):
    data = bytearray(open('a.whl', 'rb').read())
    struct.pack_into('<I', data, local_offset, value)
    struct.pack_into('<I', data, data.index(b'PK\\1\\2') + local_offset + 2, value)
    open('a.whl', 'wb').write(data)
CHECKSUM, SIZE = 14, 22
";

/// Prints the names of the entries with device code, a line for each wheel.
const RANDOM_WHEELS: &str = "
import io
class Pipe(io.FileIO):
    def seek(self, *_): raise OSError()
for seed in range(24):
    dice, names = random.Random(seed), []
    # Where zipfile cannot seek, it puts each entry's sizes after its data.
    with dice.choice([io.FileIO, Pipe])(f'{seed}.whl', 'w') as file, zipfile.ZipFile(file, 'w') as wheel:
        wheel.comment = b'c' * dice.choice([0, 300])
        for index in range(dice.randrange(7)):
            name = dice.choice(['', 'a/', 'a b/é/', '..a/']) + str(index)
            data = dice.choice([code, code, b'', b'text' + dice.randbytes(9000)])
            entry = zipfile.ZipInfo(name + ('' if data else dice.choice(['', '/'])))
            entry.compress_type = dice.choice([zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
            with wheel.open(entry, 'w', force_zip64=dice.random() < 0.3) as opened:
                opened.write(data)
            names += [name] * (data == code)
    print(','.join(sorted(names)))
";

fn python(sandbox: &Sandbox, script: &str) -> String {
    sandbox.write("make.py", format!("{PRELUDE}{script}"));
    sandbox.command("python3").args("-X utf8 make.py").succeeds().text()
}

fn sandbox() -> Sandbox {
    Sandbox::with_corpus(19, "alpha_kernel.o")
}

fn list(path: &Path) -> Listing {
    Listing::of(&[path.to_owned()], &Options::default())
}

fn sizes(listing: &Listing) -> Vec<u64> {
    listing.images.iter().map(|listed| listed.image.size).collect()
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn random_wheels_are_read_as_they_were_written_and_damage_changes_no_image() {
    let sandbox = sandbox();
    let expected_sizes = sizes(&list(&sandbox.path("alpha_kernel.o")));
    let names = python(&sandbox, RANDOM_WHEELS);
    assert_eq!(names.lines().count(), 24);

    for (seed, expected) in names.lines().enumerate() {
        let wheel = format!("{seed}.whl");
        let listing = list(&sandbox.path(&wheel));
        assert_eq!(listing.errors, [], "{wheel}");
        let mut found = sorted(listing.images.iter().flat_map(|it| it.path_in_package.clone()));
        found.dedup();
        assert_eq!(found.join(","), expected, "{wheel}");
        assert_eq!(sizes(&listing), expected_sizes.repeat(found.len()), "{wheel}");

        let mut dice = fastrand::Rng::with_seed(seed as u64);
        for _ in 0..12 {
            let mut damaged = sandbox.read(&wheel);
            // Half of the changes hit the central directory, which is at the end.
            let start = if dice.bool() { 0 } else { damaged.len().saturating_sub(300) };
            let position = dice.usize(start..damaged.len());
            damaged[position] ^= 1 << dice.u8(..8);
            sandbox.write("damaged.whl", damaged);
            let after = list(&sandbox.path("damaged.whl"));
            let is_noticed = !after.errors.is_empty();
            assert!(is_noticed || sizes(&after) == sizes(&listing), "{wheel} at {position}");
        }
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_wheel_with_a_fault_is_refused_by_both_verbs() {
    let sandbox = sandbox();
    for (script, words) in [
        ("write([('../a.o', code)])", "../a.o leads outside"),
        ("write([('a/../../a.txt', 'text')])", "leads outside"),
        ("write([('/a.o', code)])", "/a.o leads outside"),
        ("write([('a.o', code), ('a.o', 'text')])", "two entries"),
        ("write([('a.o', code), ('./a.o', 'text')])", "two entries"),
        ("write([('a.o', code)]); patch_first_entry(SIZE, 2 << 30)", "over the limit"),
        ("write([('a.o', code)]); patch_first_entry(SIZE, len(code) + 1)", "a.whl/a.o: "),
        ("write([('a.o', code)]); patch_first_entry(SIZE, len(code) - 1)", "a.whl/a.o: "),
        ("write([('a.o', code)]); patch_first_entry(SIZE, 0)", "a.whl/a.o: "),
        ("write([('a.o', code)]); patch_first_entry(CHECKSUM, 1)", "checksum"),
        ("write([('a.o', code)], zipfile.ZIP_BZIP2)", "a.whl/a.o: "),
        ("write([('a.a', b'!<thin>\\n')])", "thin archive"),
        ("write([('a.o', code)]); open('a.whl', 'r+b').truncate(999)", "damaged wheel"),
    ] {
        python(&sandbox, script);
        sandbox.fatsaw("list a.whl").refuses(&["a.whl", words]);
        sandbox.fatsaw("verify a.whl --max-size 1G").refuses(&["a.whl", words]);
    }
}

#[test]
#[ignore = "needs scripts/install-tools"]
fn a_symbolic_link_in_a_wheel_is_not_followed() {
    let sandbox = sandbox();
    let script = "link = zipfile.ZipInfo('link.o'); link.external_attr = 0o120777 << 16\n\
                  write([(link, '../alpha_kernel.o'), ('a.o', code)])";
    python(&sandbox, script);
    let listing = sandbox.fatsaw("list a.whl --uri").json();
    assert_eq!(rows(&listing["images"], &["path_in_package"]), ["a.o", "a.o"]);
    assert_eq!(listing["images"][0].get("uri"), None);
}
