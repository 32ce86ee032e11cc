//! OpenMP's device runtime for GPUs: bitcode that comes with the compiler, and is part of every
//! image.

use std::path::{Path, PathBuf};

use super::inputs::Inputs;
use crate::error::bail;
use crate::format::bitcode;
use crate::input::FileData;
use crate::rdc::device::Device;
use crate::rdc::openmp_symbols::is_openmp_runtime;
use crate::relink::session::Session;
use crate::text::show_path;
use crate::toolchain::{LlvmTool, folders_in};
use crate::{Input, Kind, Result};

/// Finds OpenMP's device runtime. Returns `None` if the image does not need it, as when the
/// compiler has already linked the runtime into each module.
pub(super) fn device_runtime(
    session: &Session<'_>,
    inputs: &Inputs<'_, '_>,
) -> Result<Option<PathBuf>> {
    if inputs.group.flavour().kind != Kind::OpenMp || !inputs.needs_any(is_openmp_runtime) {
        return Ok(None);
    }

    let newest = inputs.newest_unit();
    let device = inputs.device;
    let version = newest.llvm_version;
    let vendor = if device.is_amd() { "amdgpu" } else { "nvptx" };
    // Up to LLVM 19 there is one runtime file for each processor.
    let names = [
        format!("libomptarget-{vendor}-{}.bc", device.target.processor()),
        format!("libomptarget-{vendor}.bc"),
    ];

    let folders = runtime_folders(session, device, version);
    let mut other_version = String::new();
    for path in folders.flat_map(|folder| names.each_ref().map(|name| folder.join(name))) {
        match producer_of(&path) {
            Some(found) if found == version || version == 0 => return Ok(Some(path)),
            Some(found) => other_version = format!(" ({} is from LLVM {found})", show_path(&path)),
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

/// Finds flang's installed libraries for the GPU, if flang compiled any input of the image.
pub(super) fn fortran_libraries(session: &Session<'_>, inputs: &Inputs<'_, '_>) -> Vec<PathBuf> {
    if inputs.parts.iter().all(|input| input.unit.compiler != "flang") {
        return Vec::new();
    }
    let version = inputs.newest_unit().llvm_version;
    let in_resources = format!("clang/{version}/lib/{}", inputs.device.triple);
    let folders = runtime_folders(session, inputs.device, version);
    let folders = Vec::from_iter(folders.flat_map(|folder| [folder.join(&in_resources), folder]));
    // The host's libraries have the same names.
    let find =
        |name: &str| folders.iter().map(|it| it.join(name)).find(|path| is_for_amd_gpu(path));
    ["libclang_rt.builtins.a", "libflang_rt.runtime.a"].into_iter().filter_map(find).collect()
}

fn is_for_amd_gpu(archive: &Path) -> bool {
    let triple = || {
        let archive = Input::open(archive).ok()?;
        let first = *archive.members().ok()?.first()?;
        Some(bitcode::BitcodeFile::parse(first.data).ok()?.outline().ok()?.triple)
    };
    triple().is_some_and(|triple| triple.starts_with("amdg"))
}

/// Returns the folders in which the runtime of LLVM `version` may be, in the order of the search.
/// The search is lazy, since finding a tool starts processes.
fn runtime_folders(
    session: &Session<'_>,
    device: &Device,
    version: u32,
) -> impl Iterator<Item = PathBuf> {
    [LlvmTool::Lld, LlvmTool::Clang]
        .into_iter()
        .filter_map(move |tool| session.llvm.find(tool, version).ok())
        .flat_map(|tool| tool.library_folders())
        .chain(folders_in("LIBRARY_PATH").unwrap_or_default())
        .flat_map(|folder| [folder.join(&device.triple), folder.join("libdevice"), folder])
}

fn producer_of(path: &Path) -> Option<u32> {
    bitcode::BitcodeFile::parse(&FileData::of(path).ok()?).ok()?.producer_version()
}
