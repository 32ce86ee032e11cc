//! What must not outlive a run that ends early: child processes, temporary files and make's tokens.

pub(crate) mod mappings;
mod process_group;
mod signals;

use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

pub(crate) use self::process_group::{GroupId, ProcessGroup};
pub use self::signals::clean_up_on_signals;
pub(crate) use self::signals::die_by;

pub(crate) struct Leftovers {
    groups: Vec<GroupId>,
    paths: Vec<PathBuf>,
    /// The job tokens that this process holds. Dropping a token gives it back to make.
    pub tokens: Vec<jobserver::Acquired>,
    /// A child that stands in our place: it gets our signals, and we end as it does.
    pub foreground: Option<u32>,
}

static LEFTOVERS: Mutex<Leftovers> = Mutex::new(Leftovers {
    groups: Vec::new(),
    paths: Vec::new(),
    tokens: Vec::new(),
    foreground: None,
});

/// Locks the leftovers. Clean-up holds this lock until the process ends. So whatever is done under
/// it, such as starting a child or putting outputs in place, happens wholly before an interruption
/// or not at all.
pub(crate) fn leftovers() -> MutexGuard<'static, Leftovers> {
    LEFTOVERS.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Leftovers {
    fn clean_up(&mut self) {
        for group in &self.groups {
            group.end();
        }
        self.tokens.clear();
        for path in &self.paths {
            remove(path);
        }
    }
}

/// A file or folder that is removed when this is dropped, or when the run is interrupted.
pub(crate) struct Temporary(PathBuf);

impl Temporary {
    /// Takes charge of the path that `create` makes.
    pub fn new<T>(
        create: impl FnOnce() -> std::io::Result<(T, PathBuf)>,
    ) -> std::io::Result<(T, Self)> {
        let mut leftovers = leftovers();
        let (made, path) = create()?;
        leftovers.paths.push(path.clone());
        Ok((made, Self(path)))
    }

    pub fn folder_in(parent: &Path, prefix: &str) -> std::io::Result<Self> {
        let create =
            || Ok(((), tempfile::Builder::new().prefix(prefix).tempdir_in(parent)?.keep()));
        Ok(Self::new(create)?.1)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for Temporary {
    fn drop(&mut self) {
        remove(&self.0);
        leftovers().paths.retain(|path| *path != self.0);
    }
}

fn remove(path: &Path) {
    // Other threads may still be adding files to a folder, so one attempt may not be enough.
    for _ in 0..10 {
        match std::fs::remove_file(path).or_else(|_| std::fs::remove_dir_all(path)) {
            Err(error) if error.kind() == std::io::ErrorKind::DirectoryNotEmpty => {}
            _ => return,
        }
    }
}
