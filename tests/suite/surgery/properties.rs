//! Seeded properties of the editor, through the library.

use std::path::Path;

use fatsaw::{Destination, Edit, EditOptions, Input, Objcopy, Renames};

use super::meaning::{assert_same_meaning, corpus, meaning, names};
use crate::support::*;

fn apply(input: &Path, edit: Edit, output: &Path) -> fatsaw::Result<Vec<u8>> {
    let mut options = EditOptions::default();
    options.allow_missing = true;
    options.destination = Some(Destination::File(output.to_owned()));
    fatsaw::edit(&[Input::open(input)?], &edit, &options)?;
    Ok(std::fs::read(output).unwrap())
}

fn renames<'a>(pairs: impl Iterator<Item = (&'a String, &'a String)>) -> Renames {
    let mut renames = Renames::default();
    pairs.for_each(|(old, new)| renames.add_pair(format!("{old}={new}").as_bytes()).unwrap());
    renames
}

#[test]
fn an_empty_plan_is_the_identity() {
    let sandbox = Sandbox::new();
    for file in corpus() {
        for edit in [Edit::Objcopy(Box::default()), Edit::Rename(Renames::default()), Edit::Dedupe]
        {
            assert!(
                apply(&file, edit, &sandbox.path("out")).unwrap() == std::fs::read(&file).unwrap(),
                "{file:?}"
            );
        }
    }
}

#[test]
fn a_rename_and_its_inverse_restore_the_meaning() {
    let sandbox = Sandbox::new();
    let mut random = fastrand::Rng::with_seed(7);
    let edits = [("section", Edit::Rename as fn(Renames) -> Edit), ("symbol", Edit::Redefine)];
    for file in corpus() {
        let original = std::fs::read(&file).unwrap();
        let sections = names(&original, "section");
        for (kind, edit) in edits {
            // A relocation section follows its target, and a section's symbol has no name of its
            // own. An entry section takes only C identifiers, which `rename.rs` tests.
            let is_bound = |name: &String| name.starts_with(".rel") || name.ends_with("_entries");
            let is_free =
                |name: &String| !is_bound(name) && (kind == "section" || !sections.contains(name));
            let mut old = sorted(names(&original, kind).into_iter().filter(is_free));
            old.dedup();
            random.shuffle(&mut old);
            old.truncate(random.usize(1..=old.len()));
            // Some get fresh names, and the others trade theirs.
            let mut new = old.clone();
            new.rotate_left(1);
            for (at, name) in new.iter_mut().enumerate().step_by(2) {
                *name = format!("n{at}{}", "_é$".repeat(random.usize(..20)));
            }
            let there = sandbox.path("there");
            let back = sandbox.path("back");
            let renamed = apply(&file, edit(renames(old.iter().zip(&new))), &there).unwrap();
            assert_ne!(meaning(&renamed), meaning(&original));
            let restored = apply(&there, edit(renames(new.iter().zip(&old))), &back).unwrap();
            assert_same_meaning(&restored, &original, &format!("{file:?}: {old:?}"));
        }
    }
}

#[test]
fn damaged_objects_are_edited_or_refused_without_a_panic() {
    let sandbox = Sandbox::with_corpus(16, "gamma_kernel.o");
    sandbox.fatsaw("strip --in-place gamma_kernel.o --target gfx908").succeeds();
    let original = sandbox.read("gamma_kernel.o");
    let file = elf::parse(&original);
    let tables =
        file.section_headers.iter().filter(|header| header.sh_entsize > 1 || header.sh_link != 0);
    let mut regions: Vec<_> =
        tables.filter_map(|header| header.file_range()).filter(|range| !range.is_empty()).collect();
    regions.extend(
        std::iter::once(4..64)
            .chain(std::iter::repeat_n(file.header.e_shoff as usize..original.len(), 8)),
    );

    let mut objcopy = Objcopy::default();
    objcopy.remove_section(b".eh_frame").unwrap();
    objcopy.remove_section(b".comment").unwrap();
    objcopy.rename_section(b".text=.code").unwrap();
    let mut pattern = Renames::default();
    pattern.add_pattern("^_=x").unwrap();
    let edits = [Edit::Strip, Edit::Objcopy(objcopy.into()), Edit::Redefine(pattern), Edit::Dedupe];
    let mut random = fastrand::Rng::with_seed(8);
    let mut refused = 0;
    const ROUNDS: usize = 3000;
    for round in 0..ROUNDS {
        let mut damaged = original.clone();
        for _ in 0..random.usize(1..4) {
            let region = regions[random.usize(..regions.len())].clone();
            damaged[random.usize(region)] =
                [0, 0xff, random.u8(..32), random.u8(..)][random.usize(..4)];
        }
        let input = sandbox.path("damaged.o");
        let _ = std::fs::remove_file(&input);
        sandbox.write("damaged.o", damaged);
        if let Err(error) =
            apply(&input, edits[round % edits.len()].clone(), Path::new("/dev/null"))
        {
            assert_mentions(&error.to_string(), &["damaged.o"]);
            refused += 1;
        }
    }
    assert!(refused > 0 && refused < ROUNDS);
}
