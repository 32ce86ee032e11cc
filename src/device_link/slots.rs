//! Shares the cores and the memory of a machine among the links of one build, which are separate
//! processes and may have no jobserver.
//!
//! A slot is a name in Linux's abstract socket namespace. Only one process can bind a name, the
//! kernel frees it however that process ends, and no file is left behind.
//!
//! A process that is stopped, as by Ctrl-Z, keeps its names and uses no core. So whoever waits for
//! a slot sends empty datagrams to it, which a running holder discards. If the slot's queue stays
//! full, the waiters use a substitute name in its place.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::{Duration, Instant};

/// Into how many slots the memory budget is divided.
const MEMORY_SLOTS: u64 = 64;
/// How long a slot's queue must stay full before its holder counts as stopped.
const PATIENCE: Duration = Duration::from_secs(2);
/// A socket's queue holds 10 datagrams by the kernel's default, and 512 under systemd.
const PINGS_PER_TRY: usize = 4;
/// The shortest time between two rounds of pings from one link to the holders of slots.
const PING_INTERVAL: Duration = Duration::from_millis(20);

pub(super) struct Slots {
    /// Identifies the build. Processes with the same value share one set of slots.
    build: String,
    cores: usize,
    memory: u64,
    /// For each slot name, the time since which its socket's queue has been full.
    silent_since: HashMap<String, Instant>,
    last_ping: Instant,
}

/// The slots that one job holds. Dropping the lease frees them.
#[derive(Default)]
pub(super) struct Lease(Vec<UnixDatagram>);

impl Lease {
    pub fn answer_pings(&self) {
        for socket in &self.0 {
            while socket.recv(&mut []).is_ok() {}
        }
    }
}

impl Slots {
    pub fn new(build: &str, cores: usize, memory: u64) -> Self {
        // A socket name can have only about 100 bytes.
        let build = blake3::hash(build.as_bytes()).to_hex()[..32].to_owned();
        Self { build, cores, memory, silent_since: HashMap::new(), last_ping: Instant::now() }
    }

    /// Takes one core and `memory` bytes, if that much is free now. A job that is over the budget
    /// by itself takes the whole budget.
    pub fn try_take(&mut self, memory: u64) -> Option<Lease> {
        let wanted = memory.div_ceil((self.memory / MEMORY_SLOTS).max(1)).min(MEMORY_SLOTS);
        let mut lease = Lease::default();
        let has_all = self.take(&mut lease, "core", self.cores as u64, 1)
            && self.take(&mut lease, "memory", MEMORY_SLOTS, wanted);
        has_all.then_some(lease)
    }

    fn take(&mut self, lease: &mut Lease, resource: &str, slots: u64, mut wanted: u64) -> bool {
        let mut held_by_others = Vec::new();
        for slot in 0..slots {
            if wanted == 0 {
                break;
            }
            let name = format!("fatsaw-{}-{resource}-{slot}", self.build);
            if self.take_slot(name, lease, &mut held_by_others) {
                wanted -= 1;
            }
        }

        if wanted > 0 && self.last_ping.elapsed() >= PING_INTERVAL {
            self.last_ping = Instant::now();
            held_by_others.into_iter().for_each(|name| self.ping(name));
        }
        wanted == 0
    }

    fn take_slot(&mut self, mut name: String, lease: &mut Lease, held: &mut Vec<String>) -> bool {
        loop {
            match bind(&name) {
                Ok(socket) => {
                    self.silent_since.remove(&name);
                    lease.0.push(socket);
                    return true;
                }
                Err(error) if error.kind() == ErrorKind::AddrInUse => held.push(name.clone()),
                // Where sockets are forbidden, each link keeps only to its own limits.
                Err(_) => return true,
            }
            if self.silent_since.get(&name).is_none_or(|since| since.elapsed() < PATIENCE) {
                return false;
            }
            name.push('+');
        }
    }

    fn ping(&mut self, name: String) {
        if send_pings(&name).is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
            self.silent_since.entry(name).or_insert_with(Instant::now);
        } else {
            self.silent_since.remove(&name);
        }
    }
}

fn bind(name: &str) -> std::io::Result<UnixDatagram> {
    let socket = UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(name)?)?;
    socket.set_nonblocking(true)?;
    Ok(socket)
}

/// Fails if the slot's queue has no room even for the first datagram.
fn send_pings(name: &str) -> std::io::Result<()> {
    let address = SocketAddr::from_abstract_name(name)?;
    let socket = UnixDatagram::unbound()?;
    socket.set_nonblocking(true)?;
    socket.send_to_addr(&[], &address)?;
    for _ in 1..PINGS_PER_TRY {
        let _ = socket.send_to_addr(&[], &address);
    }
    Ok(())
}
