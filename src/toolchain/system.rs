//! The system's own compiler and linker, for those who have no LLVM.

use std::sync::Arc;

use super::folders::folders_in;
use super::tool::Tool;

/// Finds GCC for this machine.
pub(crate) fn system_compiler() -> Option<Arc<Tool>> {
    on_path(&["gcc", "cc"])
}

/// Finds GNU ld for this machine.
pub(crate) fn system_linker() -> Option<Arc<Tool>> {
    on_path(&["ld.bfd", "ld"])
}

fn on_path(names: &[&str]) -> Option<Arc<Tool>> {
    let folders = folders_in("PATH")?;
    let mut paths =
        names.iter().flat_map(|name| folders.iter().map(move |folder| folder.join(name)));
    paths.find_map(|path| Tool::probe(&path, &[], &[" "])).map(Arc::new)
}
