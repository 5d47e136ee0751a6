//! The address ranges of VPCs, which tell the targets that need a zone.
//!
//! They are fetched only once AWS has refused a write for want of a zone, so that a cluster inside
//! its VPC needs no EC2 call and no EC2 permission.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use ipnet::IpNet;
use tracing::warn;

use crate::{
    aws::{Error, ErrorKind, Reply},
    model::{Arn, Instant},
};

#[derive(Debug)]
enum Ranges {
    Known(Vec<IpNet>),
    /// The VPC is another account's, so every address counts as outside it.
    Foreign,
    Unreadable,
}

#[derive(Debug, Default)]
pub struct Vpcs {
    fetched: BTreeMap<Box<str>, (Ranges, Instant)>,
    /// The groups that wait for each VPC.
    waiting: BTreeMap<Box<str>, BTreeSet<Arn>>,
    queued: BTreeSet<Box<str>>,
}

impl Vpcs {
    pub fn is_outside(&self, vpc: &str, address: IpAddr) -> bool {
        match self.fetched.get(vpc) {
            Some((Ranges::Known(ranges), _)) => !ranges.iter().any(|range| range.contains(&address)),
            Some((Ranges::Foreign, _)) => true,
            Some((Ranges::Unreadable, _)) | None => false,
        }
    }

    pub fn fetched_at(&self, vpc: &str) -> Option<Instant> {
        self.fetched.get(vpc).map(|(_, at)| *at)
    }

    pub fn next_to_fetch(&self) -> Option<Box<str>> {
        self.queued.first().cloned()
    }

    pub(super) fn want(&mut self, vpc: &str, by: &Arn) {
        if !self.waiting.contains_key(vpc) {
            self.queued.insert(vpc.into());
        }
        self.waiting.entry(vpc.into()).or_default().insert(by.clone());
    }

    pub(super) fn started(&mut self, vpc: &str) {
        self.queued.remove(vpc);
    }

    /// Returns the groups that no longer wait.
    pub(super) fn answered(&mut self, vpc: &str, result: Result<Reply, Error>, now: Instant) -> BTreeSet<Arn> {
        let ranges = match result {
            Ok(Reply::Vpc(Some(ranges))) => Ranges::Known(ranges),
            Ok(_) => Ranges::Foreign,
            Err(error) if error.kind == ErrorKind::Throttled => {
                self.queued.insert(vpc.into());
                return BTreeSet::new();
            }
            Err(error) => {
                warn!(vpc, error = error.message, "cannot tell which addresses need a zone: allow ec2:DescribeVpcs");
                self.fetched.remove(vpc).map_or(Ranges::Unreadable, |(known, _)| known)
            }
        };
        self.fetched.insert(vpc.into(), (ranges, now));
        self.waiting.remove(vpc).unwrap_or_default()
    }
}
