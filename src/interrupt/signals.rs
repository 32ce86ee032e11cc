//! Turns signals and faults into an orderly end. A handler may do almost nothing, so a dedicated
//! thread does the work.

use std::ffi::c_int;
use std::sync::MutexGuard;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use signal_hook::consts::signal::*;
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;
use signal_hook::low_level;

use super::{LEFTOVERS, Leftovers, leftovers, mappings};
use crate::text::show_path;

/// The signals that end a process and can be caught. Schedulers send the less common ones as a
/// warning or at a limit.
const ENDING_SIGNALS: [c_int; 8] =
    [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGALRM, SIGUSR1, SIGUSR2, SIGXCPU];
/// Reading past the end of a mapped file raises SIGBUS, and a lack of memory raises SIGABRT.
const FAULTS: [c_int; 2] = [SIGBUS, SIGABRT];
const STATUS_FAILED: c_int = 2;

/// Makes signals end fatsaw's children, give back make's tokens and remove the temporary files
/// before they end the process. An input that is truncated while it is read, or a lack of memory,
/// then ends the process with status 2. A program calls this once; the library never does.
pub fn clean_up_on_signals() {
    // The signals keep their default actions if there is no thread to handle them.
    let Ok(signals) = SignalsInfo::<WithRawSiginfo>::new(&[] as &[c_int]) else { return };
    let handle = signals.handle();
    if std::thread::Builder::new().spawn(move || watch(signals)).is_err() {
        return;
    }

    // A signal that nohup or a shell has set to be ignored stays ignored.
    for signal in ENDING_SIGNALS.into_iter().filter(|&signal| !is_ignored(signal)) {
        let _ = handle.add_signal(signal);
    }

    for fault in FAULTS {
        // SAFETY: the default action is always valid. Rust's own handler for SIGBUS would run
        // before ours, and leave the next thread that faults without a handler.
        unsafe { libc::signal(fault, libc::SIG_DFL) };
        if handle.add_signal(fault).is_ok() {
            // SAFETY: the action only makes a system call.
            let _ = unsafe { low_level::register(fault, wait_for_the_end) };
        }
    }

    // With a handler for SIGXFSZ, a file size limit fails the write, which is reported and cleaned
    // up like a full disk. Unlike an ignored signal, a handler is not inherited by children.
    if !is_ignored(SIGXFSZ) {
        // SAFETY: the action does nothing.
        let _ = unsafe { low_level::register(SIGXFSZ, || ()) };
    }
}

fn is_ignored(signal: c_int) -> bool {
    // SAFETY: the call only fills in `action`, for which zeros are valid too.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}

/// Parks the thread that faulted, which cannot go on, until the watcher thread ends the process.
fn wait_for_the_end() {
    loop {
        rustix::event::pause();
    }
}

fn watch(mut signals: SignalsInfo<WithRawSiginfo>) {
    for info in &mut signals {
        if FAULTS.contains(&info.si_signo) {
            // SAFETY: the field is a plain number, whichever signal filled it in.
            end_after_fault(info.si_signo, unsafe { info.si_addr() }.addr());
        }

        let mut leftovers = leftovers();
        let Some(child) = leftovers.foreground else {
            leftovers.clean_up();
            die_by(info.si_signo);
        };
        if !has_reached_child(&info)
            && let Some(child) = Pid::from_raw(child.cast_signed())
            && let Some(signal) = Signal::from_named_raw(info.si_signo)
        {
            let _ = kill_process(child, signal);
        }
    }
}

/// Whether the foreground child has received this signal too. The kernel sends the signals of a
/// terminal's keys to the whole process group. It sends a hangup to the session's leader alone, and
/// to the group only when that leader has ended.
fn has_reached_child(info: &libc::siginfo_t) -> bool {
    // SAFETY: the call only reads. Unlike rustix's `getsid`, it accepts the 0 that a container can
    // give.
    let leads_session = || unsafe { libc::getsid(0) } == std::process::id().cast_signed();
    let is_from_kernel = info.si_code > 0;
    match info.si_signo {
        SIGINT | SIGQUIT => is_from_kernel,
        SIGHUP => is_from_kernel && !leads_session(),
        _ => false,
    }
}

fn end_after_fault(signal: c_int, address: usize) -> ! {
    let mut leftovers = leftovers_if_soon_free();
    if let Some(leftovers) = &mut leftovers {
        leftovers.clean_up();
    }

    let cause = match (signal, mappings::file_at(address)) {
        (SIGBUS, Some(path)) => {
            format!("{}: the file was cut short or lost while it was read", show_path(path))
        }
        (SIGBUS, None) => "a mapped file could not be read or written".to_owned(),
        _ => "aborted, most likely for a lack of memory".to_owned(),
    };
    // Rust's own standard error has a lock, which the thread that faulted may hold.
    let message = format!("fatsaw: error: {cause}\n");
    let _ = rustix::io::write(rustix::stdio::stderr(), message.as_bytes());
    low_level::exit(STATUS_FAILED)
}

/// Locks the leftovers, or gives up after a second. The thread that faulted may hold the lock, and
/// would never release it.
fn leftovers_if_soon_free() -> Option<MutexGuard<'static, Leftovers>> {
    for _ in 0..100 {
        if let Ok(leftovers) = LEFTOVERS.try_lock() {
            return Some(leftovers);
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    None
}

/// Ends the process by `signal`, which tells a waiting shell or make why it ended.
pub(crate) fn die_by(signal: c_int) -> ! {
    let _ = low_level::emulate_default_handler(signal);
    std::process::exit(128 + signal)
}
