//! Target ids such as `gfx90a:xnack+` and `sm_90a`, and how they relate.

use std::fmt;
use std::str::FromStr;

use crate::error::bail;
use crate::{Error, Result};

/// A processor, with the features that code for it requires to be on or off.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Target {
    processor: String,
    /// Sorted by name, as LLVM spells them.
    features: Vec<(String, bool)>,
}

impl Target {
    /// Takes any text that an input calls its target. What is no feature stays in the processor's name.
    pub(crate) fn from_input(id: &str) -> Self {
        id.parse().unwrap_or_else(|_| Self { processor: id.to_owned(), features: Vec::new() })
    }

    pub(crate) fn processor(&self) -> &str {
        &self.processor
    }

    pub(crate) fn features(&self) -> &[(String, bool)] {
        &self.features
    }

    /// Whether a user who typed `self` means that device. A triple names all its targets.
    pub(crate) fn names(&self, triple: &str, target: &Self) -> bool {
        self.covers(target) || self.processor == triple
    }

    /// Whether `other` is this processor with at least these settings: `gfx90a` covers `gfx90a:xnack+`.
    pub(crate) fn covers(&self, other: &Self) -> bool {
        self.processor == other.processor && self.features.iter().all(|feature| other.features.contains(feature))
    }
}

impl FromStr for Target {
    type Err = Error;

    fn from_str(id: &str) -> Result<Self> {
        let mut parts = id.split(':');
        let processor = parts.next().unwrap_or_default().to_owned();
        if processor.is_empty() {
            bail!("a target starts with a processor, like gfx90a or sm_80");
        }
        let mut features = Vec::new();
        for part in parts {
            match (part.strip_suffix('+'), part.strip_suffix('-')) {
                (Some(name), _) | (_, Some(name)) => features.push((name.to_owned(), part.ends_with('+'))),
                _ => bail!("the feature `{}` needs a + or a -, as in gfx90a:xnack+", crate::text::show(part)),
            }
        }
        features.sort();
        if features.windows(2).any(|pair| pair[0].0 == pair[1].0) {
            bail!("a target names each feature once");
        }
        Ok(Self { processor, features })
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.processor)?;
        self.features.iter().try_for_each(|(name, on)| write!(f, ":{name}{}", if *on { '+' } else { '-' }))
    }
}

impl serde::Serialize for Target {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> serde::Deserialize<'de> for Target {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        Ok(Self::from_input(&String::deserialize(deserializer)?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn features_are_a_set() {
        let target = Target::from_input;
        assert_eq!(target("gfx90a:xnack-:sramecc+").to_string(), "gfx90a:sramecc+:xnack-");
        assert!(target("gfx90a").covers(&target("gfx90a:xnack+")));
        assert!(!target("gfx90a:xnack+").covers(&target("gfx90a")));
        assert!(!target("gfx90a:xnack-").covers(&target("gfx90a:xnack+")));
        assert!("gfx90a:xnack".parse::<Target>().is_err());
    }
}
