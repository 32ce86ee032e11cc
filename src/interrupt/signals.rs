//! Turns signals and faults into an orderly end. A handler may do almost nothing, so it only tells
//! a thread that waits for this.

use std::ffi::{c_int, c_void};
use std::io::{PipeReader, Read};
use std::os::fd::IntoRawFd;
use std::sync::atomic::{AtomicI32, Ordering};
use std::time::Duration;

use super::{LEFTOVERS, leftovers, mappings};
use crate::text::show_path;

/// The signals that end a process and can be caught. Schedulers send the less common ones as a
/// warning or at a limit.
const ENDING_SIGNALS: [c_int; 8] = [
    libc::SIGHUP,
    libc::SIGINT,
    libc::SIGQUIT,
    libc::SIGTERM,
    libc::SIGALRM,
    libc::SIGUSR1,
    libc::SIGUSR2,
    libc::SIGXCPU,
];
/// Reading past the end of a mapped file raises the first, and a lack of memory the second.
const FAULTS: [c_int; 2] = [libc::SIGBUS, libc::SIGABRT];
const STATUS_FAILED: c_int = 2;

static SIGNAL_PIPE: AtomicI32 = AtomicI32::new(-1);

/// What a handler passes on.
#[repr(C)]
#[derive(Default)]
struct Report {
    signal: c_int,
    /// Not 0 if the kernel raised the signal, as it does for a terminal's Ctrl-C.
    is_from_kernel: c_int,
    address: usize,
}

/// Makes signals end fatsaw's children, give back make's tokens and remove the temporary files
/// before they end the process. An input that is cut while it is read, or a lack of memory, then
/// ends it with status 2. A program calls this once; the library never does.
pub fn clean_up_on_signals() {
    extern "C" fn do_nothing(_: c_int, _: *mut libc::siginfo_t, _: *mut c_void) {}

    let Ok((reader, writer)) = std::io::pipe() else { return };
    SIGNAL_PIPE.store(writer.into_raw_fd(), Ordering::Relaxed);
    if std::thread::Builder::new().spawn(move || watch(reader)).is_err() {
        return;
    }
    for signal in ENDING_SIGNALS.into_iter().chain(FAULTS) {
        install(signal, report);
    }
    // A file size limit then fails the write, which is reported and cleaned up like a full disk.
    // Unlike ignoring the signal, this is not passed on to children.
    install(libc::SIGXFSZ, do_nothing);
}

fn install(signal: c_int, handler: extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void)) {
    // SAFETY: the handlers only make system calls, and all structures outlive the calls.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action);
        // What nohup or a shell has set to be ignored stays so.
        if action.sa_sigaction != libc::SIG_IGN {
            action.sa_sigaction = handler as usize;
            action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
            libc::sigaction(signal, &action, std::ptr::null_mut());
        }
    }
}

extern "C" fn report(signal: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    // SAFETY: the kernel passes a valid `info`, and write and pause may be called in a handler.
    unsafe {
        let (is_from_kernel, address) = ((*info).si_code > 0, (*info).si_addr().addr());
        let report = Report { signal, is_from_kernel: is_from_kernel.into(), address };
        let pipe = SIGNAL_PIPE.load(Ordering::Relaxed);
        libc::write(pipe, (&raw const report).cast(), size_of::<Report>());
        // The thread cannot go on after a fault.
        while FAULTS.contains(&signal) {
            libc::pause();
        }
    }
}

fn watch(mut reader: PipeReader) {
    let mut bytes = [0; size_of::<Report>()];
    while reader.read_exact(&mut bytes).is_ok() {
        // SAFETY: the bytes are those of a `Report`, which any bytes are valid for.
        let report: Report = unsafe { std::mem::transmute(bytes) };
        if FAULTS.contains(&report.signal) {
            end_after_fault(&report);
        }

        let mut leftovers = leftovers();
        let Some(child) = leftovers.foreground else {
            leftovers.clean_up();
            die_by(report.signal);
        };
        // A terminal has sent its signal to the child too.
        if report.is_from_kernel == 0 {
            // SAFETY: kill only sends signals.
            unsafe { libc::kill(child as libc::pid_t, report.signal) };
        }
    }
}

fn end_after_fault(report: &Report) -> ! {
    // The thread that faulted may hold the lock, and would never release it.
    let mut attempts = (0..100).filter_map(|_| {
        LEFTOVERS.try_lock().inspect_err(|_| std::thread::sleep(Duration::from_millis(10))).ok()
    });
    let mut leftovers = attempts.next();
    if let Some(leftovers) = &mut leftovers {
        leftovers.clean_up();
    }

    let cause = match (report.signal, mappings::file_at(report.address)) {
        (libc::SIGBUS, Some(path)) => {
            format!("{}: the file was cut short or lost while it was read", show_path(path))
        }
        (libc::SIGBUS, None) => "a mapped file could not be read or written".to_owned(),
        _ => "aborted, most likely for a lack of memory".to_owned(),
    };
    let message = format!("fatsaw: error: {cause}\n");
    // SAFETY: the message outlives the write. The standard stream is not used, as it has a lock.
    unsafe {
        libc::write(libc::STDERR_FILENO, message.as_ptr().cast(), message.len());
        libc::_exit(STATUS_FAILED)
    }
}

/// Ends the process by `signal`, which tells a waiting shell or make why it ended.
pub(crate) fn die_by(signal: c_int) -> ! {
    // SAFETY: the default action ends the process.
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
    std::process::exit(128 + signal)
}
