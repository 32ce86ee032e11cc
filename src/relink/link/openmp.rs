//! OpenMP's device runtime for GPUs: bitcode that comes with the compiler, and is part of every
//! image.

use std::path::{Path, PathBuf};

use super::Inputs;
use crate::error::bail;
use crate::format::bitcode;
use crate::input::Contents;
use crate::relink::session::Session;
use crate::text::show_path;
use crate::toolchain::{LlvmTool, folders_in};
use crate::{Kind, Result};

pub(in crate::relink) fn is_runtime_symbol(name: &[u8]) -> bool {
    [&b"__kmpc_"[..], b"omp_", b"ompx_", b"__llvm_omp_", b"llvm_omp_"]
        .iter()
        .any(|start| name.starts_with(start))
}

/// None if the image needs none, as when the compiler has already put it into each module.
pub(super) fn device_runtime(
    session: &Session<'_>,
    inputs: &Inputs<'_, '_>,
) -> Result<Option<PathBuf>> {
    if inputs.group.flavour().kind != Kind::OpenMp || !inputs.needs_any(is_runtime_symbol) {
        return Ok(None);
    }
    let (newest, device) = (inputs.newest(), inputs.device);
    let (version, vendor) = (newest.llvm_version, if device.is_amd() { "amdgpu" } else { "nvptx" });
    // Up to LLVM 19 there is one for each processor.
    let names = [
        format!("libomptarget-{vendor}-{}.bc", device.target.processor()),
        format!("libomptarget-{vendor}.bc"),
    ];
    let tools = [LlvmTool::Lld, LlvmTool::Clang]
        .into_iter()
        .filter_map(|tool| session.llvm.find(tool, version).ok());
    let libraries = tools
        .flat_map(|tool| tool.library_folders())
        .chain(folders_in("LIBRARY_PATH").unwrap_or_default());
    let folders = libraries
        .flat_map(|folder| [folder.join(&device.triple), folder.join("libdevice"), folder]);
    let mut other_version = String::new();
    for path in folders.flat_map(|folder| names.each_ref().map(|name| folder.join(name))) {
        match producer_of(&path) {
            Some(found) if found == version || version == 0 => return Ok(Some(path)),
            Some(found) => {
                other_version = format!(" ({} is that of LLVM {found})", show_path(&path))
            }
            None => {}
        }
    }
    bail!(
        "{}: found no OpenMP device runtime of LLVM {version} for {device}{other_version}; \
         give --llvm an installation that has {} or {}, or add its folder to LIBRARY_PATH",
        newest.label(),
        show_path(&names[0]),
        names[1]
    )
}

fn producer_of(path: &Path) -> Option<u32> {
    bitcode::File::parse(&Contents::of(path).ok()?).ok()?.producer_version()
}
