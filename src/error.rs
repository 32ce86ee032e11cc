//! The one error type: a message for the user, to which callers prepend the location.

use std::fmt::{self, Display};

/// Why a job could not be done, as `file(member): section: cause`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Error {
    message: String,
}

/// The result of anything in this crate that can fail.
pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    /// Returns an error with the text `message`. Control characters other than line breaks and tabs
    /// are escaped.
    #[doc(hidden)]
    pub fn new(message: impl Display) -> Self {
        Self { message: crate::text::show_lines(message.to_string().as_bytes()) }
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// Puts the place where something failed in front of the cause.
pub(crate) trait Within<T> {
    fn within<P: Display>(self, place: impl FnOnce() -> P) -> Result<T>;
}

impl<T, E: Display> Within<T> for std::result::Result<T, E> {
    fn within<P: Display>(self, place: impl FnOnce() -> P) -> Result<T> {
        self.map_err(|cause| Error::new(format_args!("{}: {cause}", place())))
    }
}

macro_rules! error {
    ($($message:tt)*) => { $crate::Error::new(format_args!($($message)*)) };
}

macro_rules! bail {
    ($($message:tt)*) => { return Err($crate::error::error!($($message)*)) };
}

pub(crate) use {bail, error};
