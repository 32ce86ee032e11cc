//! Whether a check that does not always run is wanted.

#[derive(PartialEq, Eq)]
pub(super) enum CheckRequest {
    Absent,
    /// It follows from the link's command.
    Implied,
    /// The user has asked for it with this flag, so it fails if it cannot be checked.
    Made(&'static str),
}

impl CheckRequest {
    pub fn implied_if(is_implied: bool) -> Self {
        if is_implied { Self::Implied } else { Self::Absent }
    }

    pub fn made_if(is_made: bool, flag: &'static str) -> Self {
        if is_made { Self::Made(flag) } else { Self::Absent }
    }
}
