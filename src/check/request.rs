//! Whether a check that does not always run is wanted.

#[derive(PartialEq, Eq)]
pub(super) enum CheckRequest {
    Absent,
    /// The link's command implies the check.
    Implied,
    /// The user has asked for the check with this flag, so the check fails if it cannot be made.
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
