//! Shares the cores and the memory of a machine among the links of one build, which are separate
//! processes and may have no jobserver.
//!
//! A slot is a name in Linux's abstract socket namespace. Only one process can bind a name, the
//! kernel frees it however that process ends, and no file is left behind. Nothing is ever sent.

use std::io::ErrorKind;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

/// Into how many slots the memory budget is divided.
const MEMORY_SLOTS: u64 = 64;

pub(super) struct Slots {
    /// The same for all processes that share.
    build: String,
    cores: usize,
    memory: u64,
}

/// Dropping it frees its slots.
#[derive(Default)]
pub(super) struct Lease(Vec<UnixDatagram>);

impl Slots {
    pub fn new(build: &str, cores: usize, memory: u64) -> Self {
        // A name can have only about 100 bytes.
        let build = blake3::hash(build.as_bytes()).to_hex()[..32].to_owned();
        Self { build, cores, memory }
    }

    /// Takes one core and `memory` bytes, if that much is free now. A job that is over the budget
    /// by itself takes all of it.
    pub fn try_take(&self, memory: u64) -> Option<Lease> {
        let wanted = memory.div_ceil((self.memory / MEMORY_SLOTS).max(1)).min(MEMORY_SLOTS);
        let mut lease = Lease::default();
        let has_all = self.take(&mut lease, "core", self.cores as u64, 1)
            && self.take(&mut lease, "memory", MEMORY_SLOTS, wanted);
        has_all.then_some(lease)
    }

    fn take(&self, lease: &mut Lease, resource: &str, slots: u64, mut wanted: u64) -> bool {
        for slot in 0..slots {
            if wanted == 0 {
                break;
            }
            let name = format!("fatsaw-{}-{resource}-{slot}", self.build);
            match SocketAddr::from_abstract_name(name).and_then(|it| UnixDatagram::bind_addr(&it)) {
                Ok(socket) => lease.0.push(socket),
                Err(error) if error.kind() == ErrorKind::AddrInUse => continue,
                // Where sockets are forbidden, each link keeps only to its own limits.
                Err(_) => {}
            }
            wanted -= 1;
        }
        wanted == 0
    }
}
