//! The folders that hold stand-ins.
//!
//! ccache hashes `COMPILER_PATH`, and a configure step may save the linker's path. So `run` uses a
//! folder that stays, and whose name depends only on the path that fatsaw is installed at.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, symlink};
use std::path::{Component, Path, PathBuf};

use rustix::process::{getegid, geteuid};

use crate::Result;
use crate::error::{Within, bail, error};
use crate::text::show_path;
use crate::toolchain::folders_in;

pub(super) const TOOL_NAMES: [&str; 4] =
    ["lld", "ld.lld", super::bundler::NAME, super::wrapper::NAME];
/// A folder with a file of this name holds stand-ins, of this fatsaw or of another.
pub(super) const MARKER: &str = "fatsaw-stand-ins";

const GROUP_WRITE: u32 = 0o020;
const OTHERS_WRITE: u32 = 0o002;
const STICKY: u32 = 0o1000;

/// Puts stand-ins into `folder`, which is made if need be. A real tool there is not replaced.
pub fn install(folder: &Path) -> Result<()> {
    let mut links = TOOL_NAMES.iter().map(|name| folder.join(name));
    if let Some(taken) = links.find(|link| link.symlink_metadata().is_ok())
        && !folder.join(MARKER).exists()
    {
        bail!("{} exists, and is no stand-in; give a folder of its own", show_path(taken));
    }
    fill(folder, &installed_path()?)
        .within(|| format!("cannot put stand-ins into {}", show_path(folder)))
}

/// Returns the user's folder for this installation of fatsaw, with the stand-ins in it.
pub(super) fn stable_folder() -> Result<PathBuf> {
    let program = installed_path()?;
    let name = blake3::hash(program.as_os_str().as_bytes()).to_hex();
    let folder = state_folder()?.join("fatsaw/stand-ins").join(&name[..16]);

    let created = std::fs::DirBuilder::new().recursive(true).mode(0o755).create(&folder);
    let real_path = created.and_then(|()| folder.canonicalize());
    let real_path = real_path.within(|| format!("cannot create {}", show_path(&folder)))?;
    for path in [&folder, &real_path] {
        if let Some(open) = path.ancestors().find(|it| is_open_to_others(it, it == path)) {
            bail!("other users can write {}", show_path(open));
        }
    }
    fill(&folder, &program).within(|| format!("cannot write {}", show_path(&folder)))?;
    Ok(folder)
}

/// Returns the user's state folder. The XDG specification says to ignore a relative path in the
/// variable.
fn state_folder() -> Result<PathBuf> {
    let given = std::env::var_os("XDG_STATE_HOME").map(PathBuf::from);
    let default = std::env::home_dir().map(|home| home.join(".local/state"));
    let mut candidates = given.into_iter().chain(default);
    candidates.find(|it| it.is_absolute()).ok_or_else(|| error!("there is no home folder"))
}

/// Whether another user can write `folder`. Whoever can write the stand-ins' folder or an ancestor
/// could put any program in the linker's place. In a sticky ancestor, as in `/tmp`, nobody can
/// replace another user's entry.
fn is_open_to_others(folder: &Path, holds_stand_ins: bool) -> bool {
    let Ok(metadata) = folder.metadata() else { return true };
    let user = geteuid().as_raw();
    // Many systems give each user a group of their own, and let that group write.
    let has_private_group = metadata.gid() == user && getegid().as_raw() == user;
    let others = if has_private_group { OTHERS_WRITE } else { GROUP_WRITE | OTHERS_WRITE };
    let is_protected = metadata.mode() & STICKY != 0 && !holds_stand_ins;
    ![0, user].contains(&metadata.uid()) || (metadata.mode() & others != 0 && !is_protected)
}

/// Returns the path that fatsaw was started by. Symbolic links are not resolved, so that the
/// stand-ins follow an upgrade that points such a link at a new version.
fn installed_path() -> Result<PathBuf> {
    let real_path = std::env::current_exe().within(|| "cannot find fatsaw's own file")?;
    let name = PathBuf::from(std::env::args_os().next().unwrap_or_default());
    let mut candidates = vec![name.clone()];
    if name.components().count() == 1 {
        candidates =
            folders_in("PATH").unwrap_or_default().iter().map(|it| it.join(&name)).collect();
    }

    let started_as = candidates.into_iter().flat_map(std::path::absolute).find(|path| {
        // A path through `..` would stop working when the folder in front of that is removed.
        path.components().all(|component| component != Component::ParentDir)
            && path.canonicalize().is_ok_and(|it| it == real_path)
    });
    Ok(started_as.unwrap_or(real_path))
}

/// Links each tool name in `folder` to `program`. It writes only what is missing, since compute
/// nodes may be unable to write the folder.
fn fill(folder: &Path, program: &Path) -> io::Result<()> {
    if !folder.join(MARKER).exists() {
        std::fs::create_dir_all(folder)?;
        std::fs::write(folder.join(MARKER), "")?;
    }
    for link in TOOL_NAMES.map(|name| folder.join(name)) {
        match link.read_link() {
            Ok(target) if target == program => {}
            // Other builds may be using the folder, so a link must never be absent in between.
            _ => {
                let new =
                    tempfile::Builder::new().make_in(folder, |path| symlink(program, path))?;
                new.persist(link).map_err(|failure| failure.error)?;
            }
        }
    }
    Ok(())
}
