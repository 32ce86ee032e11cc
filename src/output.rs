//! Outputs appear whole or not at all: each is written beside its destination, then renamed.

use std::fs::{File, Permissions};
use std::io;
use std::os::fd::IntoRawFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use crate::Result;
use crate::error::{Within, bail};
use crate::format::Magic;
use crate::format::bytes::Pieces;
use crate::input::Contents;
use crate::interrupt::{self, Temporary};
use crate::text::show_path;

/// As many as Linux follows.
const MAX_SYMBOLIC_LINKS: usize = 40;

/// A finished file that is not in place yet. Dropping it leaves the destination as it was.
pub(crate) struct Staged {
    destination: PathBuf,
    /// None for a pipe or a device, which cannot be replaced and has been written already.
    temporary: Option<Temporary>,
}

impl Staged {
    /// Writes `contents` for `destination`, or to standard output for `-`. Without `permissions`,
    /// the file gets those of any new file. With them, it also gets the owner of the file that it replaces.
    pub fn write(destination: &Path, contents: &Pieces<'_>, permissions: Option<Permissions>) -> Result<Self> {
        Self::try_write(destination, contents, permissions)
            .within(|| format!("cannot write {}", show_path(destination)))
    }

    fn try_write(destination: &Path, contents: &Pieces<'_>, permissions: Option<Permissions>) -> io::Result<Self> {
        let unstaged = |()| Self { destination: destination.to_owned(), temporary: None };
        if destination == Path::new("-") {
            return write_to_stdout(contents).map(unstaged);
        }
        if destination.metadata().is_ok_and(|metadata| !metadata.is_file()) {
            return contents.write_to(&mut File::options().write(true).open(destination)?).map(unstaged);
        }
        let destination = follow_links(destination);
        let (mut file, temporary) = Temporary::new(|| {
            let mut builder = tempfile::Builder::new();
            // A private file stays private while it is written.
            let mode = if permissions.is_some() { 0o600 } else { 0o666 };
            builder.prefix(".fatsaw-").permissions(Permissions::from_mode(mode));
            // The error would name a temporary file that the user never asked for.
            let file = builder.tempfile_in(folder_of(&destination)).map_err(|error| io::Error::from(error.kind()))?;
            Ok(file.keep()?)
        })?;
        contents.write_to(&mut file)?;
        permissions.map_or(Ok(()), |permissions| take_over(&file, &destination, permissions))?;
        // SAFETY: the descriptor is ours. NFS reports a full disk only now, which a drop would ignore.
        if unsafe { libc::close(file.into_raw_fd()) } != 0 {
            return Err(io::Error::last_os_error());
        }
        Ok(Self { destination, temporary: Some(temporary) })
    }
}

/// Only root can give a file away. Anyone else keeps at least the group, if they are in it.
fn take_over(file: &File, replaced: &Path, permissions: Permissions) -> io::Result<()> {
    const SET_ID_BITS: u32 = 0o6000;
    let Ok(old) = replaced.metadata() else { return file.set_permissions(permissions) };
    if fchown(file, Some(old.uid()), Some(old.gid())).is_ok() {
        return file.set_permissions(permissions);
    }
    let _ = fchown(file, None, Some(old.gid()));
    file.set_permissions(Permissions::from_mode(permissions.mode() & !SET_ID_BITS))
}

/// Puts all of `files` in place. An interruption waits until that is done.
pub(crate) fn commit(files: &[Staged]) -> Result<()> {
    let _uninterrupted = interrupt::leftovers();
    for Staged { destination, temporary } in files {
        if let Some(temporary) = temporary {
            std::fs::rename(temporary.path(), destination)
                .within(|| format!("cannot write {}", show_path(destination)))?;
        }
    }
    Ok(())
}

/// Stages and commits one file.
pub(crate) fn write_file(destination: &Path, contents: &Pieces<'_>) -> Result<()> {
    commit(&[Staged::write(destination, contents, None)?])
}

/// Fails now if writing `destination` would fail after minutes of work.
pub(crate) fn check_writable(destination: &Path) -> Result<()> {
    let is_stream = destination.metadata().is_ok_and(|metadata| !metadata.is_file() && !metadata.is_dir());
    if is_stream { Ok(()) } else { Staged::write(destination, &Pieces::default(), None).map(drop) }
}

/// For a report or a script, whose name is easily forgotten so that the next input takes its place.
pub(crate) fn check_holds_no_code(destination: &Path) -> Result<()> {
    let magic = Contents::of(destination).map_or(Magic::Unknown, |contents| Magic::of(&contents));
    if !matches!(magic, Magic::Unknown | Magic::LinkerScript) {
        bail!("{} holds code, and is not overwritten with text", show_path(destination));
    }
    Ok(())
}

/// The folder that holds `path`, which is never the empty path.
pub(crate) fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// The same for all paths under which one file would be written.
pub(crate) fn identity(path: &Path) -> PathBuf {
    let path = follow_links(path);
    let real = || Some(folder_of(&path).canonicalize().ok()?.join(path.file_name()?));
    real().unwrap_or(path)
}

/// Writing through a symbolic link replaces its target and keeps the link.
fn follow_links(path: &Path) -> PathBuf {
    let hops = std::iter::successors(Some(path.to_owned()), |link| Some(folder_of(link).join(link.read_link().ok()?)));
    hops.take(MAX_SYMBOLIC_LINKS).last().unwrap_or_default()
}

fn write_to_stdout(contents: &Pieces<'_>) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    match contents.write_to(&mut stdout).and_then(|()| io::Write::flush(&mut stdout)) {
        // The reader has all that it wanted.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome,
    }
}
