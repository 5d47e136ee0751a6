//! Loopback ports for child processes, which cannot be handed an open socket.

use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::ops::Range;

use anyhow::{Context, Result, bail};

/// Below the ephemeral range, so the kernel never gives one of these to another socket.
const RANGE: Range<u16> = 21_000..25_000;

/// A free port that no other testbed, in any process of this user, takes while this value lives.
#[derive(Debug)]
pub struct Port {
    address: SocketAddr,
    _lock: File,
}

impl Port {
    pub fn reserve() -> Result<Self> {
        let user = rustix::process::getuid().as_raw();
        let locks = std::env::temp_dir().join(format!("tgsync-testbed-ports-{user}"));
        fs::create_dir_all(&locks).with_context(|| format!("creating {}", locks.display()))?;
        // A random start keeps a port from being reused while its last clients still retry.
        let start = fastrand::u16(RANGE);
        for number in (start..RANGE.end).chain(RANGE.start..start) {
            let lock = File::create(locks.join(number.to_string()))?;
            let address = SocketAddr::from((Ipv4Addr::LOCALHOST, number));
            if lock.try_lock().is_ok() && TcpListener::bind(address).is_ok() {
                return Ok(Self { address, _lock: lock });
            }
        }
        bail!("no free loopback port in {RANGE:?}")
    }

    pub fn number(&self) -> u16 {
        self.address.port()
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }
}
