//! The selection that `--target`, `--kind`, `--member` and `--section` make, the same in every
//! verb.

use regex::bytes::Regex;

use super::Image;
use crate::error::Within;
use crate::{Kind, Member, Result, Target};

/// Which images a job is about. The default selects all.
#[derive(Debug, Clone, Default)]
pub struct Selection {
    pub(crate) targets: Vec<Target>,
    pub(crate) kinds: Vec<Kind>,
    member: Option<Regex>,
    section: Option<Regex>,
}

impl Selection {
    /// Selects the images that are for one of `targets`, are of one of `kinds`, and lie in a member
    /// and a section that the regular expressions match. An empty list or `None` selects
    /// everything.
    pub fn new(
        targets: Vec<Target>,
        kinds: Vec<Kind>,
        member: Option<&str>,
        section: Option<&str>,
    ) -> Result<Self> {
        let compile =
            |pattern: Option<&str>, flag| pattern.map(Regex::new).transpose().within(|| flag);
        Ok(Self {
            targets,
            kinds,
            member: compile(member, "--member")?,
            section: compile(section, "--section")?,
        })
    }

    /// Whether nothing is left out.
    #[doc(hidden)]
    pub fn is_everything(&self) -> bool {
        self.targets.is_empty()
            && self.kinds.is_empty()
            && self.member.is_none()
            && self.section.is_none()
    }

    /// Whether `member` is selected. A file that is not an archive is matched by its path.
    pub fn has_member(&self, member: &Member<'_>) -> bool {
        self.has_name(member.own_name())
    }

    pub(crate) fn has_name(&self, member: &[u8]) -> bool {
        self.member.as_ref().is_none_or(|pattern| pattern.is_match(member))
    }

    /// Whether `image` is selected, given that its member is.
    pub fn has_image(&self, image: &Image) -> bool {
        self.has_image_for_any_target(image)
            && (self.targets.is_empty()
                || self.targets.iter().any(|target| image.is_named_by(target)))
    }

    pub(crate) fn has_image_for_any_target(&self, image: &Image) -> bool {
        self.has_kind(image.kind)
            && self.has_section(image.section.as_deref().unwrap_or_default().as_bytes())
    }

    pub(crate) fn names_members(&self) -> bool {
        self.member.is_some()
    }

    pub(crate) fn names_sections(&self) -> bool {
        self.section.is_some()
    }

    pub(crate) fn has_kind(&self, kind: Kind) -> bool {
        self.kinds.is_empty() || self.kinds.contains(&kind)
    }

    pub(crate) fn has_section(&self, name: &[u8]) -> bool {
        self.section.as_ref().is_none_or(|pattern| pattern.is_match(name))
    }
}
