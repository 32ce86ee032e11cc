//! A process group for children, so that whatever they start can be ended with them.
//!
//! No handler runs when fatsaw gets SIGKILL. So the group's leader is a guardian: a forked copy
//! that only waits for a pipe from fatsaw to close, and then ends the group.
//!
//! The fork goes through `libc`, since `rustix` has none.

use std::io::{self, PipeWriter};
use std::os::fd::{AsRawFd, RawFd};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, WaitOptions, kill_process_group, waitpid};

use super::leftovers;

/// How long children may take to end by themselves; a launcher has a remote job to cancel.
const GRACE: Duration = Duration::from_secs(3);
/// The guardian closes the descriptors below this, so that it keeps no pipe of the caller's open.
const DESCRIPTORS_CLOSED: RawFd = 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct GroupId(pub Pid);

/// A process group with a guardian. Dropping the group kills all its remaining members.
pub(crate) struct ProcessGroup {
    pub id: GroupId,
    _lifeline: PipeWriter,
}

impl ProcessGroup {
    pub fn new() -> io::Result<Self> {
        let (watched, lifeline) = io::pipe()?;
        let mut leftovers = leftovers();
        let id = GroupId(fork_guardian(watched.as_raw_fd())?);
        leftovers.groups.push(id);
        Ok(Self { id, _lifeline: lifeline })
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        self.id.signal(Signal::KILL);
        leftovers().groups.retain(|&id| id != self.id);
        // Until the guardian is reaped here, the group's id is not reused.
        let _ = waitpid(Some(self.id.0), WaitOptions::empty());
    }
}

impl GroupId {
    /// Asks all members to end, and kills those that have not after a while.
    pub fn end(self) {
        self.signal(Signal::TERM);
        let start = Instant::now();
        while self.has_members() && start.elapsed() < GRACE {
            std::thread::sleep(Duration::from_millis(5));
        }
        self.signal(Signal::KILL);
    }

    fn signal(self, signal: Signal) {
        let _ = kill_process_group(self.0, signal);
    }

    /// Whether any process but the guardian is left.
    fn has_members(self) -> bool {
        let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
        let mut processes = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        let group = self.0.as_raw_pid();
        // SAFETY: the call only reads. Unlike rustix's `getpgid`, it accepts the group 0 of kernel
        // threads.
        processes.any(|process| process != group && unsafe { libc::getpgid(process) } == group)
    }
}

/// Forks the guardian through libc. rustix has no `fork`, and the child must keep to
/// async-signal-safe calls.
fn fork_guardian(watched: RawFd) -> io::Result<Pid> {
    // SAFETY: the child makes only system calls, which is allowed after a fork with other threads.
    unsafe {
        // The guardian keeps all signals blocked, so that none of our handlers runs in it.
        let mut all = std::mem::zeroed();
        let mut before = std::mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        let guardian = libc::fork();
        if guardian == 0 {
            guard(watched);
        }
        let error = io::Error::last_os_error();
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
        if guardian < 0 {
            return Err(error);
        }
        // Parent and child both set the group, since either may run first.
        libc::setpgid(guardian, guardian);
        Ok(Pid::from_raw_unchecked(guardian))
    }
}

/// # Safety
///
/// This is for the child of a fork only.
unsafe fn guard(watched: RawFd) -> ! {
    // SAFETY: these are plain system calls, and the byte outlives the read.
    unsafe {
        if libc::setpgid(0, 0) == 0 {
            for descriptor in (0..DESCRIPTORS_CLOSED).filter(|&descriptor| descriptor != watched) {
                libc::close(descriptor);
            }
            let mut byte = 0u8;
            libc::read(watched, (&raw mut byte).cast(), 1);
            libc::kill(0, libc::SIGTERM);
            libc::sleep(GRACE.as_secs() as libc::c_uint);
            libc::kill(0, libc::SIGKILL);
        }
        libc::_exit(0)
    }
}
