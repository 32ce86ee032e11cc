//! The host linkers that fatsaw tells apart.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::check) enum Linker {
    Bfd,
    Gold,
    Lld,
    Mold,
}

impl Linker {
    /// Recognises a linker by its name, or by the path of its program.
    pub fn named(name: &[u8]) -> Option<Self> {
        let name = name.rsplit(|&byte| byte == b'/').next()?;
        let name = name.strip_prefix(b"ld.").unwrap_or(name);
        let known =
            [("bfd", Self::Bfd), ("gold", Self::Gold), ("lld", Self::Lld), ("mold", Self::Mold)];
        known.iter().find(|(start, _)| name.starts_with(start.as_bytes())).map(|known| known.1)
    }

    /// Whether the linker takes members from archives that precede the reference on the link line.
    pub fn looks_back(self) -> bool {
        matches!(self, Self::Lld | Self::Mold)
    }
}
