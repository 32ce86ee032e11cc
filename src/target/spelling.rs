//! Reads targets as people and build systems write them: `sm_90`, CMake's `90-real;100-virtual`
//! and PyTorch's `8.0 9.0a+PTX`.

use std::collections::HashSet;
use std::str::FromStr;
use std::sync::LazyLock;

use regex::Regex;

use super::Target;
use super::nvidia::Architecture;
use crate::error::{Within, bail};
use crate::text::show;
use crate::{Error, Result};

/// The words with which a build leaves the choice of GPUs to its compiler or its machine.
const WORDS_FOR_ANY_GPU: [&str; 5] = ["all", "all-major", "native", "auto", "common"];

/// The characters that separate targets, besides white space. Quotes, brackets and a byte order
/// mark come along when a list is taken from a script or a file.
const SEPARATORS: [char; 7] = [',', ';', '"', '\'', '[', ']', '\u{feff}'];

impl Target {
    /// Reads targets that commas, semicolons or white space separate, and drops repeated ones.
    ///
    /// Each target may be spelled as for [`str::parse`]. `9.0+PTX` is two targets, `sm_90-real` and
    /// `compute_90`. An empty list is an error, since it would silently turn off a check.
    ///
    /// ```
    /// let targets = fatsaw::Target::parse_list("8.0;9.0a+PTX GFX90A")?;
    /// let names = Vec::from_iter(targets.iter().map(ToString::to_string));
    /// assert_eq!(names, ["sm_80", "sm_90a-real", "compute_90a", "gfx90a"]);
    /// # Ok::<(), fatsaw::Error>(())
    /// ```
    pub fn parse_list(text: &str) -> Result<Vec<Self>> {
        let words = text.split(|it: char| it.is_whitespace() || SEPARATORS.contains(&it));
        let mut targets = Vec::new();
        for word in words.filter(|word| !word.is_empty()) {
            targets.extend(parse_word(word).within(|| show(word))?);
        }
        if targets.is_empty() {
            bail!("the list names no target, like gfx90a or sm_80");
        }

        let mut seen = HashSet::new();
        targets.retain(|target| seen.insert(target.clone()));
        Ok(targets)
    }

    /// Reads a target id as LLVM spells it.
    pub(super) fn parse_id(id: &str) -> Result<Self> {
        let mut parts = id.split(':');
        let processor = parts.next().unwrap_or_default().to_owned();
        if processor.is_empty() {
            bail!("a target starts with a processor, like gfx90a or sm_80");
        }
        // PTX would serve a mistyped GPU of the far future, and so the typo would pass unnoticed.
        if Architecture::parse(&processor).is_some_and(|it| !(10..300).contains(&it.capability)) {
            bail!(
                "there is no such NVIDIA GPU; compute capability 9.0 is sm_90, and AMD's GPUs \
                 start with gfx"
            );
        }

        let mut features = Vec::new();
        for part in parts {
            let Some(name) = part.strip_suffix(['+', '-']) else {
                bail!("the feature `{}` needs a + or a -, as in gfx90a:xnack+", show(part));
            };
            features.push((name.to_owned(), part.ends_with('+')));
        }
        features.sort();
        if features.windows(2).any(|pair| pair[0].0 == pair[1].0) {
            bail!("a target names each feature once");
        }
        Ok(Self { processor, features, is_real_only: false })
    }
}

/// Reads one target, in any letter case: a target id, a triple, or `90`, `9.0`, `9.0a`, `90-real`
/// or `90-virtual`.
impl FromStr for Target {
    type Err = Error;

    fn from_str(word: &str) -> Result<Self> {
        match <[Self; 1]>::try_from(parse_word(word)?) {
            Ok([target]) => Ok(target),
            Err(_) => bail!("+PTX makes two targets, which only a list can hold"),
        }
    }
}

fn parse_word(word: &str) -> Result<Vec<Target>> {
    static NVIDIA: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r"^(?:sm_)?([0-9]{1,9}(?:\.[0-9])?[af]?)(|-real|-virtual|\+ptx)$";
        Regex::new(pattern).expect("the pattern is constant")
    });

    let lower = word.to_ascii_lowercase();
    if let Some(found) = NVIDIA.captures(&lower) {
        let (_, [number, form]) = found.extract();
        let number = number.replace('.', "");
        let gpu = Target::parse_id(&format!("sm_{number}"))?;
        let ptx = Target::parse_id(&format!("compute_{number}"))?;
        let cubin = Target { is_real_only: true, ..gpu.clone() };
        return Ok(match form {
            "-real" => vec![cubin],
            "-virtual" => vec![ptx],
            "+ptx" => vec![cubin, ptx],
            _ => vec![gpu],
        });
    }

    if WORDS_FOR_ANY_GPU.contains(&lower.as_str()) {
        bail!("its meaning depends on the compiler or the machine; name the GPUs themselves");
    }
    if lower.starts_with(|first: char| first.is_ascii_digit() || first == '+') {
        bail!("NVIDIA's GPUs are written like 90, 9.0, 9.0a, 90-real, 90-virtual or 9.0+PTX");
    }

    // An input may call its target anything, so an unknown name keeps its letter case.
    match Target::parse_id(&lower) {
        Ok(target) if target.is_well_formed() => Ok(vec![target]),
        _ => Ok(vec![Target::parse_id(word)?]),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(list: &str) -> Vec<String> {
        Target::parse_list(list).unwrap().iter().map(Target::to_string).collect()
    }

    /// Returns one way to write a random target, and the targets that it means.
    fn random_word(random: &mut fastrand::Rng) -> (String, Vec<String>) {
        if random.bool() {
            let gpu = random.choice(crate::target::amd::PROCESSORS).unwrap().name;
            let id = gpu.to_owned() + random.choice(["", ":xnack+", ":sramecc-:xnack-"]).unwrap();
            return (id.clone(), vec![id]);
        }
        let major = random.u32(3..14);
        let minor = random.u32(0..10);
        let suffix = random.choice(["", "a", "f"]).unwrap();
        let (prefix, dot) = random.choice([("", ""), ("", "."), ("sm_", "")]).unwrap();
        let gpu = format!("sm_{major}{minor}{suffix}");
        let cubin = format!("{gpu}-real");
        let ptx = format!("compute_{major}{minor}{suffix}");
        let (form, meant) = match random.u32(0..4) {
            0 => ("", vec![gpu]),
            1 => ("-real", vec![cubin]),
            2 => ("-virtual", vec![ptx]),
            _ => ("+PTX", vec![cubin, ptx]),
        };
        (format!("{prefix}{major}{dot}{minor}{suffix}{form}"), meant)
    }

    #[test]
    fn a_list_means_the_same_in_every_spelling() {
        for seed in 0..500 {
            let random = &mut fastrand::Rng::with_seed(seed);
            let mut list = random.choice(["", " ", "\u{feff}"]).unwrap().to_owned();
            let mut expected = Vec::new();
            for _ in 0..random.usize(1..8) {
                let (word, meant) = random_word(random);
                for letter in word.chars() {
                    list.push(if random.bool() { letter.to_ascii_uppercase() } else { letter });
                }
                list += random.choice([",", ";", " ", ", ", ";;", "\t", "\r\n", "\u{a0}"]).unwrap();
                for name in meant {
                    if !expected.contains(&name) {
                        expected.push(name);
                    }
                }
            }
            assert_eq!(names(&list), expected, "seed {seed}: {list}");
            assert_eq!(names(&expected.join(",")), expected, "seed {seed}");
        }
    }

    #[test]
    fn what_is_unclear_is_refused() {
        let lists = ["", " ;", "9", "8,6", "8.10", "90.0", "942", "9.0 +PTX", "90-rael", "Native"];
        for list in lists {
            assert!(Target::parse_list(list).is_err(), "{list}");
        }
        assert!("9.0+PTX".parse::<Target>().is_err());
        assert_eq!(names("Odd_Name"), ["Odd_Name"]);
    }
}
