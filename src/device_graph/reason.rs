//! The rules that keep device code together.

use serde::Serialize;

/// Why two objects are in one image, or two kernels in one piece.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Reason {
    /// Both reach a variable that can be written, or a constant whose address can be compared.
    SharedVariable,
    /// One calls through a pointer, and the other takes a function's address or does the same.
    FunctionPointer,
    /// Both take the address of one function, which would differ between two copies.
    FunctionAddress,
    /// One uses a weak symbol of which the other has the prevailing definition.
    WeakDefinition,
    /// Device code of one refers to a kernel of the other.
    Kernel,
    /// One uses a function or a constant that the other defines.
    Call,
    /// Both need something that must be compiled once: the device constructors, or an alias and
    /// its variable.
    CannotCopy,
    /// Both use code that is too large to compile twice.
    CostlyCopy,
    /// Both need a symbol that no input defines, so nothing is known about it.
    Undefined,
    /// One holds code whose references cannot be read.
    Unreadable,
    /// Both hold OpenMP code as well, and share its entry section.
    SharedEntries,
}
