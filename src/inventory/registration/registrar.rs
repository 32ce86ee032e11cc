//! The description of one piece of registration code.

use super::view::{Referent, SymbolName};
use crate::Kind;

/// The registered variables whose sizes are known, each with its size.
pub(crate) type RegisteredSizes<'a> = Vec<(&'a [u8], u64)>;

/// Code that registers kernels and variables with one fat binary.
pub(crate) struct Registrar<'a> {
    pub kind: Kind,
    pub route: FatBinaryRoute<'a>,
    /// The variable in which the registrar keeps the runtime's handle. The fat binary is registered
    /// only if that variable is still null.
    pub handle: Option<Referent<'a>>,
    /// The kernels and variables that the registrar's own code names.
    pub names: Vec<&'a [u8]>,
    pub sizes: RegisteredSizes<'a>,
    /// The entry section whose names the registrar registers.
    pub walks: Option<SymbolName<'a>>,
    /// Whether all of the registrar's code was read, so that `handle`, `names` and `walks` are
    /// complete.
    pub is_understood: bool,
    /// Whether the fat binary comes from a device link, and not from a compilation without rdc.
    pub is_device_link: bool,
}

/// How a registrar finds its fat binary.
pub(crate) enum FatBinaryRoute<'a> {
    /// By position in the same member. OpenMP has one fat binary for each target.
    Here(Vec<usize>),
    /// By a symbol that another member defines.
    Symbol(SymbolName<'a>),
    /// Through the function of nvcc's device link that has this name.
    Stub(SymbolName<'a>),
    /// The fat binary lies in a section that is not known to hold fat binaries.
    Unlisted,
    /// The wrapper points to something that is not a fat binary.
    Broken,
}

impl<'a> Registrar<'a> {
    pub fn new(kind: Kind, route: FatBinaryRoute<'a>) -> Self {
        Self {
            kind,
            route,
            handle: None,
            names: Vec::new(),
            sizes: RegisteredSizes::new(),
            walks: None,
            is_understood: false,
            is_device_link: false,
        }
    }
}
