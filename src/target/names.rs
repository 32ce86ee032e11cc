//! Finds a misspelt target, which a gate such as `--forbid-target` would never match, and the name
//! that was probably meant.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;

use super::{Offer, Target};
use crate::Result;
use crate::error::bail;
use crate::text::show;

/// The targets that the inputs have code for.
#[derive(Default)]
pub(crate) struct PresentTargets(BTreeSet<PresentTarget>);

/// An [`Offer`] that outlives its image.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct PresentTarget {
    triple: String,
    target: Target,
    is_portable: bool,
}

impl PresentTargets {
    pub fn of<'a>(images: impl IntoIterator<Item = Offer<'a>>) -> Self {
        let mut present = BTreeSet::new();
        for Offer { triple, target, is_portable } in images {
            let triple = triple.to_owned();
            let target = target.clone();
            present.insert(PresentTarget { triple, target, is_portable });
        }
        Self(present)
    }

    pub fn merge(&mut self, other: Self) {
        self.0.extend(other.0);
    }

    /// Refuses a name that no input has, unless it is shaped like that of a GPU or a triple.
    pub fn check_spelling(&self, typed: &Target) -> Result<()> {
        if !typed.is_well_formed() && !self.has(typed) {
            bail!(
                "{} is in no input, and is not the name of a GPU or a triple; {}",
                show(typed.to_string()),
                self.suggestion(typed)
            );
        }
        Ok(())
    }

    /// Like [`Self::check_spelling`], but also refuses a name such as `gfx980`, which may be a typo
    /// as well as a future GPU. This is for jobs in which a typo would lose code.
    pub fn check_is_known(&self, typed: &Target) -> Result<()> {
        self.check_spelling(typed)?;
        if !typed.is_in_tables() && !self.has(typed) {
            bail!(
                "{} is in no input, and is no GPU that fatsaw knows; {}",
                show(typed.to_string()),
                self.suggestion(typed)
            );
        }
        Ok(())
    }

    fn has(&self, typed: &Target) -> bool {
        self.0.iter().any(|PresentTarget { triple, target, is_portable }| {
            typed.names_image(&Offer { triple, target, is_portable: *is_portable })
        })
    }

    fn suggestion(&self, typed: &Target) -> String {
        match self.nearest(&typed.to_string().to_lowercase()) {
            Some(name) => format!("did you mean {}?", show(name)),
            None => "single GPUs are named like gfx90a or sm_80.".to_owned(),
        }
    }

    fn nearest(&self, typed: &str) -> Option<String> {
        static AMD_FAMILY: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"^gfx([0-9]|1[0-9]|[0-9]+x.*)$").expect("the pattern is constant")
        });
        if AMD_FAMILY.is_match(typed) {
            return None;
        }

        // Of equally near names the first is taken, so the inputs' own targets go first.
        let mut candidates = Vec::new();
        for present in &self.0 {
            candidates.extend([present.target.to_string(), present.triple.clone()]);
        }
        for gpu in Target::known_gpus().map(|gpu| gpu.to_string()) {
            candidates.extend([gpu.replace("sm_", "compute_"), gpu]);
        }

        candidates.retain(|name| starts_alike(typed, name));
        candidates.into_iter().min_by_key(|name| strsim::damerau_levenshtein(typed, name))
    }
}

/// Whether the leading letters differ by at most one typo. The name of a family or a product, such
/// as `Ampere` or `A100`, is no misspelling of a target, and the nearest target would be a wrong
/// GPU.
fn starts_alike(typed: &str, name: &str) -> bool {
    let [typed_letters, letters] = [typed, name]
        .map(|text| text.split(|it: char| !it.is_ascii_alphabetic()).next().unwrap_or_default());
    !letters.is_empty() && strsim::damerau_levenshtein(typed_letters, letters) <= 1
}
