//! What the host code of one ELF file will register when it is loaded, and with which fat binary.
//!
//! Compilers register device code in three ways, which `wrappers`, `nvcc_stubs` and `openmp` read.
//! [`HostCode::read`] puts their results together.

mod entries;
mod host_code;
pub(crate) mod host_references;
mod nvcc_stubs;
mod openmp;
mod registrar;
mod routines;
mod sizes;
mod view;
mod wrappers;

pub(crate) use self::entries::Entries;
pub(crate) use self::host_code::HostCode;
pub(crate) use self::nvcc_stubs::is_prelinked;
pub(crate) use self::registrar::{FatBinaryRoute, RegisteredSizes, Registrar};
pub(crate) use self::sizes::MANAGED_SUFFIX;
pub(crate) use self::view::{Referent, SymbolName};
