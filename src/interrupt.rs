//! What must not outlive an interrupted run: child processes and temporary files.

use std::io::Read;
use std::os::fd::IntoRawFd;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicI32, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// How long children may take to end by themselves; a launcher has a remote job to cancel.
const GRACE: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(crate) struct Leftovers {
    /// Each child leads a process group of its own.
    pub children: Vec<u32>,
    pub paths: Vec<PathBuf>,
}

static LEFTOVERS: Mutex<Leftovers> =
    Mutex::new(Leftovers { children: Vec::new(), paths: Vec::new() });
static SIGNAL_PIPE: AtomicI32 = AtomicI32::new(-1);

/// Clean-up holds this lock until the process ends. So whatever is done under it, such as starting
/// a child or putting outputs in place, happens wholly before an interruption or not at all.
pub(crate) fn leftovers() -> MutexGuard<'static, Leftovers> {
    LEFTOVERS.lock().unwrap_or_else(PoisonError::into_inner)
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
        Ok(Self::new(|| {
            Ok(((), tempfile::Builder::new().prefix(prefix).tempdir_in(parent)?.keep()))
        })?
        .1)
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

/// Makes SIGINT, SIGTERM, SIGHUP and SIGQUIT end fatsaw's children and remove its temporary files
/// before they end the process. A program calls this once; the library never does.
pub fn clean_up_on_signals() {
    extern "C" fn forward(signal: libc::c_int) {
        let byte = signal as u8;
        // SAFETY: write may be called in a signal handler, and the byte outlives the call.
        unsafe { libc::write(SIGNAL_PIPE.load(Ordering::Relaxed), (&raw const byte).cast(), 1) };
    }

    let Ok((mut reader, writer)) = std::io::pipe() else { return };
    SIGNAL_PIPE.store(writer.into_raw_fd(), Ordering::Relaxed);
    let watcher = std::thread::Builder::new().spawn(move || {
        let mut signal = [0];
        if reader.read_exact(&mut signal).is_ok() {
            clean_up_and_die(signal[0].into());
        }
    });
    if watcher.is_err() {
        return;
    }
    // SAFETY: the handler only writes to a pipe.
    unsafe {
        for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT] {
            // What nohup or a shell has set to be ignored stays so.
            if libc::signal(signal, forward as *const () as libc::sighandler_t) == libc::SIG_IGN {
                libc::signal(signal, libc::SIG_IGN);
            }
        }
        // A file size limit then fails the write, which is reported and cleaned up like a full
        // disk.
        libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
    }
}

/// Signals the process groups that `leaders` lead, and returns how many of them still exist.
pub(crate) fn signal_groups(leaders: &[u32], signal: libc::c_int) -> usize {
    // SAFETY: kill only sends signals.
    leaders.iter().filter(|&&leader| unsafe { libc::kill(-(leader as i32), signal) } == 0).count()
}

fn clean_up_and_die(signal: libc::c_int) {
    let leftovers = leftovers();
    let signal_children = |signal| signal_groups(&leftovers.children, signal);
    signal_children(libc::SIGTERM);
    let start = Instant::now();
    while signal_children(0) > 0 && start.elapsed() < GRACE {
        std::thread::sleep(Duration::from_millis(5));
    }
    signal_children(libc::SIGKILL);
    leftovers.paths.iter().for_each(|path| remove(path));
    // SAFETY: the default action ends the process, which tells a waiting shell or make why.
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
    std::process::exit(128 + signal);
}
