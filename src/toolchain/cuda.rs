//! Where the CUDA toolkit is looked for. All programs and libraries of a run come from the same
//! toolkit.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use super::folders::{children, folders_in, is_program};
use super::tool::Tool;
use crate::Result;
use crate::error::{bail, error};
use crate::text::show_path;

const HOME_VARIABLES: [&str; 2] = ["CUDA_HOME", "CUDA_PATH"];
const USUAL_PLACE: &str = "/usr/local/cuda";
const DEVICE_RUNTIME: &str = "libcudadevrt.a";

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum CudaTool {
    Nvlink,
    Ptxas,
    Fatbinary,
}

impl CudaTool {
    fn name(self) -> &'static str {
        match self {
            Self::Nvlink => "nvlink",
            Self::Ptxas => "ptxas",
            Self::Fatbinary => "fatbinary",
        }
    }
}

pub(crate) struct Cuda {
    /// The folder from `--cuda`. If it is set, no other folder is searched.
    prefix: Option<PathBuf>,
    found: Mutex<HashMap<CudaTool, Arc<Tool>>>,
}

impl Cuda {
    pub fn new(prefix: Option<PathBuf>) -> Self {
        Self { prefix, found: Mutex::default() }
    }

    pub fn find(&self, tool: CudaTool) -> Result<Arc<Tool>> {
        let mut found = self.found.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(known) = found.get(&tool) {
            return Ok(known.clone());
        }
        let path = self.program_folder()?.join(tool.name());
        let Some(probed) = Tool::probe(&path, &[], &["release "]) else {
            bail!(
                "{} is missing or does not run; give --cuda the folder of a whole CUDA toolkit",
                show_path(&path)
            );
        };
        let probed = Arc::new(Tool { response_file_prefix: "--options-file=", ..probed });
        found.insert(tool, probed.clone());
        Ok(probed)
    }

    /// Returns the library behind kernel launches from device code, if the toolkit has it.
    pub fn device_runtime(&self) -> Result<Option<PathBuf>> {
        let root = self.root()?;
        let machine = std::env::consts::ARCH;
        let mut folders = ["lib64", "lib", &format!("lib/{machine}-linux-gnu")]
            .map(|folder| root.join(folder))
            .to_vec();
        folders.extend(children(&root.join("targets"), "").iter().map(|target| target.join("lib")));
        Ok(folders.iter().map(|folder| folder.join(DEVICE_RUNTIME)).find(|path| path.is_file()))
    }

    /// Returns the folder of the compiler that nvlink loads for link-time optimisation.
    pub fn nvvm(&self) -> Result<PathBuf> {
        let root = self.root()?;
        let found = ["nvvm", "lib/cuda/nvvm"]
            .iter()
            .map(|folder| root.join(folder))
            .find(|folder| folder.is_dir());
        found.ok_or_else(|| {
            error!("the CUDA toolkit in {} has no nvvm, which -dlto needs", show_path(&root))
        })
    }

    fn root(&self) -> Result<PathBuf> {
        Ok(self.program_folder()?.parent().unwrap_or(Path::new("/")).to_owned())
    }

    /// Finds the toolkit's `bin`. The nvlink on PATH may be a link, so this follows it.
    fn program_folder(&self) -> Result<PathBuf> {
        let folders = self.searched_folders();
        let mut paths = folders.iter().map(|folder| folder.join(CudaTool::Nvlink.name()));
        if let Some(nvlink) = paths.find(|path| is_program(path))
            && let Ok(real) = nvlink.canonicalize()
            && let Some(folder) = real.parent()
        {
            return Ok(folder.to_owned());
        }

        match &self.prefix {
            Some(prefix) => bail!(
                "found no nvlink in {}; give --cuda the folder of a CUDA toolkit",
                show_path(prefix)
            ),
            None => bail!(
                "found no nvlink in CUDA_HOME, on PATH or in {USUAL_PLACE}; give --cuda the folder \
                 of a CUDA toolkit"
            ),
        }
    }

    fn searched_folders(&self) -> Vec<PathBuf> {
        if let Some(prefix) = &self.prefix {
            return program_folders(prefix.clone()).into();
        }

        let homes = HOME_VARIABLES.iter().filter_map(|variable| folders_in(variable)).flatten();
        let mut folders = Vec::from_iter(homes.flat_map(program_folders));
        folders.extend(folders_in("PATH").unwrap_or_default());
        folders.extend(program_folders(USUAL_PLACE.into()));
        folders
    }
}

/// Returns the folders to search under `prefix`, since users name either the toolkit or its `bin`.
fn program_folders(prefix: PathBuf) -> [PathBuf; 2] {
    [prefix.join("bin"), prefix]
}
