//! Outputs appear whole or not at all: each is written beside its destination, then renamed.

use std::collections::HashSet;
use std::fs::{File, Metadata, Permissions};
use std::io::{self, Seek};
use std::os::fd::{BorrowedFd, IntoRawFd, RawFd};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use memmap2::MmapMut;
use rustix::fs::{Access, FallocateFlags, access, fallocate, fstatfs};
use rustix::stdio::raw_stdout;

use crate::error::{Within, bail};
use crate::format::Magic;
use crate::format::bytes::Rope;
use crate::input::FileData;
use crate::interrupt::{self, Temporary, mappings};
use crate::text::show_path;
use crate::{Result, parallel};

/// Linux follows this many symbolic links in one path.
const MAX_SYMBOLIC_LINKS: usize = 40;

const TEMPORARY_PREFIX: &str = ".fatsaw-";

/// Smaller files are not worth the threads.
const SMALLEST_MAPPED_OUTPUT: u64 = 16 << 20;
const COPY_CHUNK: usize = 4 << 20;

/// The values of `f_type` in `statfs`, from Linux's `magic.h`.
const EXT4_SUPER_MAGIC: u32 = 0xef53;
const XFS_SUPER_MAGIC: u32 = 0x5846_5342;
const TMPFS_MAGIC: u32 = 0x0102_1994;

/// The contents of an output.
#[derive(Clone, Copy)]
pub(crate) enum OutputBody<'b> {
    Bytes(&'b Rope<'b>),
    /// All of an open file, which is copied without being held in memory.
    File(&'b File),
}

impl OutputBody<'_> {
    pub fn write_to(self, out: &mut File) -> io::Result<()> {
        match self {
            Self::Bytes(contents) => contents.write_to(out),
            Self::File(mut file) => {
                file.rewind()?;
                io::copy(&mut file, out).map(drop)
            }
        }
    }
}

/// A finished file that is not in place yet. Dropping it leaves the destination as it was.
pub(crate) struct Staged {
    destination: PathBuf,
    pending: Pending,
}

/// What is left to do when an output is put in place.
enum Pending {
    /// A pipe or a device cannot be replaced, and has been written already.
    Nothing,
    Rename(Temporary),
    /// The destination is an empty folder, which may be a mount point that no rename can replace.
    /// The files are staged in a temporary folder inside the destination, and then moved up.
    MoveUp(Temporary),
    Remove,
}

impl Staged {
    /// Writes `contents` for `destination`, or to standard output for `-`. Without `permissions`,
    /// the file gets those of any new file. With `permissions`, the file also gets the owner of the
    /// file that it replaces.
    pub fn write(
        destination: &Path,
        contents: &Rope<'_>,
        permissions: Option<Permissions>,
    ) -> Result<Self> {
        Self::write_body(destination, OutputBody::Bytes(contents), permissions)
    }

    /// Like [`Self::write`], for any body.
    pub fn write_body(
        destination: &Path,
        body: OutputBody<'_>,
        permissions: Option<Permissions>,
    ) -> Result<Self> {
        let written = Self::try_write(destination, body, permissions);
        // The kernel reports an input that was cut short as a bad address in the write.
        if written.is_err() {
            mappings::check_unchanged()?;
        }
        written.within(|| format!("cannot write {}", show_path(destination)))
    }

    /// Like [`Self::write`], but `check` must pass the bytes before any reader can see them.
    /// `check` gets a mapping of the staged file, so that a large output is not copied into memory.
    pub fn write_checked(
        destination: &Path,
        contents: &Rope<'_>,
        check: impl FnOnce(FileData) -> Result<()>,
    ) -> Result<Self> {
        if is_stream(destination) {
            // What goes to a stream cannot be taken back, so a temporary file is checked first.
            let folder = Temporary::folder_in(&std::env::temp_dir(), "fatsaw-")
                .within(|| "cannot make a temporary folder")?;
            Self::write_checked(&folder.path().join("output"), contents, check)?;
            return Self::write(destination, contents, None);
        }

        let staged = Self::write(destination, contents, None)?;
        let written = FileData::of(staged.path())
            .within(|| format!("cannot read {}", show_path(destination)))?;
        check(written)?;
        Ok(staged)
    }

    /// Stages an empty folder, to be filled through [`Self::path`].
    pub fn folder(destination: &Path) -> Result<Self> {
        let real = destination.canonicalize().unwrap_or_else(|_| follow_links(destination));
        let exists = real.is_dir();
        let temporary =
            Temporary::folder_in(if exists { &real } else { folder_of(&real) }, TEMPORARY_PREFIX)
                .map_err(|error| error.kind())
                .within(|| format!("cannot write {}", show_path(destination)))?;
        let pending = if exists { Pending::MoveUp(temporary) } else { Pending::Rename(temporary) };
        Ok(Self { destination: real, pending })
    }

    /// Stages the removal of a file or a symbolic link, and fails now if its folder would refuse that.
    pub fn removal(path: &Path) -> Result<Self> {
        access(folder_of(path), Access::WRITE_OK)
            .within(|| format!("cannot remove {}", show_path(path)))?;
        Ok(Self { destination: path.to_owned(), pending: Pending::Remove })
    }

    /// Stages the same file under a second name.
    pub fn hard_link(&self, destination: &Path) -> Result<Self> {
        let linked = Temporary::new(|| {
            let link = tempfile::Builder::new()
                .prefix(TEMPORARY_PREFIX)
                .make_in(folder_of(destination), |link| std::fs::hard_link(self.path(), link))?;
            Ok(link.keep()?)
        });
        let ((), temporary) =
            linked.within(|| format!("cannot write {}", show_path(destination)))?;
        Ok(Self { destination: destination.to_owned(), pending: Pending::Rename(temporary) })
    }

    /// Returns the path of the staged file or folder before it is put in place.
    pub fn path(&self) -> &Path {
        match &self.pending {
            Pending::Rename(temporary) | Pending::MoveUp(temporary) => temporary.path(),
            Pending::Nothing | Pending::Remove => &self.destination,
        }
    }

    fn put_in_place(&self) -> io::Result<()> {
        match &self.pending {
            Pending::Nothing => Ok(()),
            Pending::Rename(temporary) => std::fs::rename(temporary.path(), &self.destination),
            Pending::MoveUp(temporary) => move_contents(temporary.path(), &self.destination),
            Pending::Remove => std::fs::remove_file(&self.destination),
        }
    }

    pub fn destination(&self) -> &Path {
        &self.destination
    }

    fn try_write(
        destination: &Path,
        body: OutputBody<'_>,
        permissions: Option<Permissions>,
    ) -> io::Result<Self> {
        // Descriptors, pipes and devices cannot be replaced, so they are written directly.
        if let Some(descriptor) = descriptor_of(destination) {
            write_to_descriptor(descriptor, body)?;
            return Ok(Self { destination: destination.to_owned(), pending: Pending::Nothing });
        }
        if destination.metadata().is_ok_and(|metadata| !metadata.is_file()) {
            body.write_to(&mut File::options().write(true).open(destination)?)?;
            return Ok(Self { destination: destination.to_owned(), pending: Pending::Nothing });
        }

        let destination = follow_links(destination);
        // The permissions to inherit may be private, so nobody else may read until they are set.
        let mode = if permissions.is_some() { 0o600 } else { 0o666 };
        let (mut file, temporary) = create_temporary_beside(&destination, mode)?;

        if let OutputBody::Bytes(contents) = body
            && let Some(mut map) = mapped_for_writing(&file, contents.len())
        {
            copy_on_all_cores(contents, &mut map, COPY_CHUNK);
        } else {
            body.write_to(&mut file)?;
        }

        if let Some(permissions) = permissions {
            set_owner_and_permissions(&file, &destination, permissions)?;
        }
        close(file)?;
        Ok(Self { destination, pending: Pending::Rename(temporary) })
    }
}

fn create_temporary_beside(destination: &Path, mode: u32) -> io::Result<(File, Temporary)> {
    Temporary::new(|| {
        let file = tempfile::Builder::new()
            .prefix(TEMPORARY_PREFIX)
            .permissions(Permissions::from_mode(mode))
            .tempfile_in(folder_of(destination))
            // The full error would name a temporary file that the user never asked for.
            .map_err(|error| io::Error::from(error.kind()))?;
        Ok(file.keep()?)
    })
}

/// Closes `file` and reports any error. NFS reports a full disk only when a file is closed. A drop
/// ignores that error, and so does rustix's `close`.
pub(crate) fn close(file: File) -> io::Result<()> {
    // SAFETY: the descriptor is ours.
    if unsafe { libc::close(file.into_raw_fd()) } != 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(())
}

/// Returns the permissions for a copy of a file. A copy belongs to whoever makes it, so it must not
/// be set-user-ID.
pub(crate) fn permissions_of_copy(original: &Metadata) -> Permissions {
    Permissions::from_mode(original.mode() & 0o777)
}

/// Maps a large new file, so that several threads can fill it. The kernel would serialize their
/// `write` calls.
///
/// A store into a mapping crashes if the disk is full, and network file systems map slowly. So this
/// returns None except on the local file systems on which `fallocate` really reserves the room.
fn mapped_for_writing(file: &File, size: u64) -> Option<MmapMut> {
    if size < SMALLEST_MAPPED_OUTPUT {
        return None;
    }
    let file_system = fstatfs(file).ok()?.f_type as u32;
    if !matches!(file_system, EXT4_SUPER_MAGIC | XFS_SUPER_MAGIC | TMPFS_MAGIC) {
        return None;
    }

    fallocate(file, FallocateFlags::empty(), 0, size).ok()?;
    // SAFETY: no other process knows of this file.
    unsafe { MmapMut::map_mut(file) }.ok()
}

fn copy_on_all_cores(contents: &Rope<'_>, destination: &mut [u8], chunk_size: usize) {
    let parts = contents.chunks();
    let mut starts = Vec::with_capacity(parts.len());
    let mut next_start = 0;
    for part in parts.iter() {
        starts.push(next_start);
        next_start += part.len();
    }

    parallel::fill_chunks(destination, chunk_size, |offset, mut chunk| {
        let first = starts.partition_point(|&start| start <= offset) - 1;
        let later = parts[first + 1..].iter().map(|part| &**part);
        for part in std::iter::once(&parts[first][offset - starts[first]..]).chain(later) {
            // Writing to a slice copies what fits and advances the slice. It fails when it is full.
            if io::Write::write_all(&mut chunk, part).is_err() {
                break;
            }
        }
    });
}

/// Gives `file` the owner of the file that it replaces, if there is one, and `permissions`.
///
/// Only root can give a file away. Anyone else keeps at least the group, if they are in it.
fn set_owner_and_permissions(
    file: &File,
    replaced: &Path,
    permissions: Permissions,
) -> io::Result<()> {
    const SET_ID_BITS: u32 = 0o6000;
    let Ok(old) = replaced.metadata() else { return file.set_permissions(permissions) };
    if fchown(file, Some(old.uid()), Some(old.gid())).is_ok() {
        return file.set_permissions(permissions);
    }
    let _ = fchown(file, None, Some(old.gid()));
    file.set_permissions(Permissions::from_mode(permissions.mode() & !SET_ID_BITS))
}

/// Puts all of `files` in place, unless an input has changed under us.
pub(crate) fn commit(files: &[Staged]) -> Result<()> {
    mappings::check_unchanged()?;
    rename_all(files)
}

/// Puts all of `files` in place. The clean-up after a signal waits until that is done.
fn rename_all(files: &[Staged]) -> Result<()> {
    let _uninterrupted = interrupt::leftovers();
    for file in files {
        file.put_in_place().within(|| format!("cannot write {}", show_path(&file.destination)))?;
    }
    Ok(())
}

/// Moves all entries of the folder `from` into `to`. After a failure, the moved entries go back.
fn move_contents(from: &Path, to: &Path) -> io::Result<()> {
    let names: Vec<_> =
        from.read_dir()?.map(|it| Ok(it?.file_name())).collect::<io::Result<_>>()?;
    for (moved, name) in names.iter().enumerate() {
        if let Err(error) = std::fs::rename(from.join(name), to.join(name)) {
            for name in &names[..moved] {
                let _ = std::fs::rename(to.join(name), from.join(name));
            }
            return Err(error);
        }
    }
    Ok(())
}

/// Writes one file whole or not at all. Unlike [`commit`], it does not check that the inputs are
/// unchanged, which would take too long for the many files of a cache or an extracted folder.
pub(crate) fn write_file(destination: &Path, contents: &Rope<'_>) -> Result<()> {
    rename_all(&[Staged::write(destination, contents, None)?])
}

/// Fails now if writing `destination` would fail after minutes of work.
pub(crate) fn check_writable(destination: &Path) -> Result<()> {
    if is_stream(destination) {
        return Ok(());
    }
    Staged::write(destination, &Rope::default(), None).map(drop)
}

/// Whether `destination` is standard output, a pipe or a device.
fn is_stream(destination: &Path) -> bool {
    descriptor_of(destination).is_some()
        || destination.metadata().is_ok_and(|metadata| !metadata.is_file() && !metadata.is_dir())
}

/// Refuses to overwrite code with a report or a script. If a user forgets the file name after such
/// an option, the next input takes its place.
pub(crate) fn check_holds_no_code(destination: &Path) -> Result<()> {
    let magic = FileData::of(destination).map_or(Magic::Unknown, |contents| Magic::of(&contents));
    if !matches!(magic, Magic::Unknown | Magic::LinkerScript) {
        bail!("{} holds code, and is not overwritten with text", show_path(destination));
    }
    Ok(())
}

/// Returns the folder that holds `path`. The result is never the empty path.
pub(crate) fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Returns a canonical path, which is equal for all paths that would write the same file.
pub(crate) fn identity(path: &Path) -> PathBuf {
    if is_standard_output(path) {
        return "-".into();
    }
    let path = follow_links(path);
    if let Some(name) = path.file_name()
        && let Ok(folder) = folder_of(&path).canonicalize()
    {
        return folder.join(name);
    }
    path
}

/// Leaves out each path that leads to the same file as an earlier one.
pub(crate) fn distinct(paths: &[PathBuf]) -> impl Iterator<Item = &PathBuf> {
    let mut seen = HashSet::new();
    paths.iter().filter(move |path| seen.insert(identity(path)))
}

/// Returns the end of the chain of symbolic links at `path`. Writing through a symbolic link thus
/// replaces its target and keeps the link.
fn follow_links(path: &Path) -> PathBuf {
    links_from(path).last().unwrap_or_default()
}

/// Yields `path`, and then the target of each symbolic link in the chain that starts there.
fn links_from(path: &Path) -> impl Iterator<Item = PathBuf> {
    let hops = std::iter::successors(Some(path.to_owned()), |link| {
        Some(folder_of(link).join(link.read_link().ok()?))
    });
    hops.take(MAX_SYMBOLIC_LINKS)
}

/// Whether `path` is `-`, or another name for standard output such as `/dev/stdout`.
pub fn is_standard_output(path: &Path) -> bool {
    descriptor_of(path) == Some(raw_stdout())
}

/// Returns the open descriptor that `path` stands for. The descriptor may lead to a file that the
/// shell appends to, or that other commands write to as well, so that file must be neither replaced
/// nor reopened.
fn descriptor_of(path: &Path) -> Option<RawFd> {
    if path == Path::new("-") {
        return Some(raw_stdout());
    }
    links_from(path).find_map(|link| descriptor_in_proc(&link))
}

/// Returns N if `link` is `/proc/self/fd/N`, by whichever name its folder is reached.
fn descriptor_in_proc(link: &Path) -> Option<RawFd> {
    let descriptor = link.file_name()?.to_str()?.parse().ok()?;
    let own_descriptors = Path::new("/proc/self/fd").canonicalize().ok()?;
    if !link.is_symlink() || folder_of(link).canonicalize().ok()? != own_descriptors {
        return None;
    }
    Some(descriptor)
}

fn write_to_descriptor(descriptor: RawFd, body: OutputBody<'_>) -> io::Result<()> {
    // SAFETY: the descriptor is open, and it is only borrowed to make a copy.
    let mut stream =
        File::from(unsafe { BorrowedFd::borrow_raw(descriptor) }.try_clone_to_owned()?);
    match body.write_to(&mut stream) {
        // The reader has all that it wanted.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn copying_in_chunks_gives_the_bytes_in_order() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..200 {
            let mut contents = Rope::of(vec![1]);
            for _ in 0..random.usize(..12) {
                contents.push((0..random.usize(..40)).map(|_| random.u8(..)).collect::<Vec<u8>>());
            }
            let mut copy = vec![0; contents.len() as usize];
            copy_on_all_cores(&contents, &mut copy, random.usize(1..60));
            assert_eq!(copy, contents.to_vec());
        }
    }

    #[test]
    fn a_large_file_is_written_whole() {
        let folder = tempfile::tempdir().unwrap();
        let block: Vec<u8> = (0..1_000_003).map(|at| (at % 251) as u8).collect();
        let mut contents = Rope::default();
        while contents.len() <= SMALLEST_MAPPED_OUTPUT {
            contents.push(&block[..]);
        }
        write_file(&folder.path().join("large"), &contents).unwrap();
        assert!(std::fs::read(folder.path().join("large")).unwrap() == contents.to_vec());
    }
}
