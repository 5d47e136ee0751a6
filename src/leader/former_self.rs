//! Proof that a restarted container's former self is dead.
//!
//! Only one process can listen on an address of a network namespace, and a pod keeps its namespace when its
//! container restarts. Even a frozen process keeps its socket. A pod's name would prove nothing: a pod on a
//! lost node can run on while another has its name.

use std::{fs, net::SocketAddr, os::unix::fs::MetadataExt};

use crate::cluster::lease::ListenerId;

/// The process must go on listening on `address` for as long as it may lead. `None` on any system but Linux.
pub fn listener_id(address: SocketAddr) -> Option<ListenerId> {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    let namespace = fs::metadata("/proc/self/ns/net").ok()?.ino();
    Some(ListenerId(format!("{}/{namespace}/{address}", boot.trim()).into()))
}
