//! Zones for addresses outside a group's VPC.
//!
//! A VPC's ranges are fetched only once AWS has refused a write for want of a zone, so that a
//! cluster inside its VPC needs no EC2 call and no EC2 permission.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use ipnet::IpNet;
use tracing::warn;

use super::{Engine, group::Group};
use crate::{
    aws::{Error, ErrorKind, Member, Reply},
    model::{Arn, Instant, Name, Target},
    plan::View,
};

const ALL: &str = "all";
const ZONE_LABEL: &str = "topology.kubernetes.io/zone";
/// Ranges are used however old, and fetched again at a refusal once they are older than this.
const RANGES_FRESH: Duration = Duration::from_secs(60);
const REAL_ZONES_FOR: Duration = Duration::from_secs(3600);

#[derive(Debug, Default)]
pub struct Zones {
    /// Writes wait for the VPC's ranges.
    pub awaits_vpc: bool,
    /// AWS refused `all`, as it does when cross-zone balancing is off.
    real_until: Option<Instant>,
    /// The real zones of members, which their pods can no longer tell when they are removed.
    registered: BTreeMap<Target, Name>,
}

impl Zones {
    pub fn sent(&mut self, zones: &BTreeMap<Target, Name>) {
        let real = zones.iter().filter(|(_, zone)| zone.as_str() != ALL);
        self.registered.extend(real.map(|(target, zone)| (*target, zone.clone())));
    }

    pub fn read(&mut self, members: &BTreeMap<Target, Member>) {
        let zoned = members.iter().filter(|_| self.real_until.is_some());
        self.registered = zoned.filter_map(|(target, member)| Some((*target, member.zone.clone()?))).collect();
    }
}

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
    pub queued: BTreeSet<Box<str>>,
}

impl Engine {
    fn vpc_of(&self, group: &Group) -> Option<Box<str>> {
        self.bindings.get(group.owner.as_ref()?)?.standing.claim.as_ref()?.vpc_id.clone()
    }

    pub(super) fn zones_for(&self, group: &Group, targets: &[Target], now: Instant) -> BTreeMap<Target, Name> {
        let ranges = self.vpc_of(group).and_then(|vpc| self.vpcs.fetched.get(&vpc));
        let is_outside = |target: &&Target| match (ranges, target.address()) {
            (Some((Ranges::Known(ranges), _)), Some(address)) => !ranges.iter().any(|range| range.contains(&address)),
            (Some((Ranges::Foreign, _)), Some(_)) => true,
            _ => false,
        };
        let of_node = |target: &Target| {
            self.active(group).find_map(|(key, bound)| {
                let (_, pod, _) = bound.desired().pods.iter().find(|(it, ..)| it == target)?;
                let node = self.index.pod(&key.namespace, pod)?.node.as_ref()?;
                self.index.node(node)?.label(ZONE_LABEL).map(Name::from)
            })
        };
        // Zone names mean different places in different accounts.
        let real = group.zones.real_until.is_some_and(|until| until > now) && group.account.is_none();
        let zone = |target: &Target| {
            let real = real.then(|| of_node(target).or_else(|| group.zones.registered.get(target).cloned()));
            (*target, real.flatten().unwrap_or_else(|| ALL.into()))
        };
        targets.iter().filter(is_outside).map(zone).collect()
    }

    /// Returns whether the refusal has taught something, so that the same write is worth repeating.
    pub(super) fn learn_from_refusal(
        &mut self,
        arn: &Arn,
        sent: &BTreeMap<Target, Name>,
        error: &Error,
        left: Instant,
        now: Instant,
    ) -> bool {
        let about_zones = error.kind == ErrorKind::Invalid && error.message.to_lowercase().contains("zone");
        let Some(vpc) = self.groups.get(arn).filter(|_| about_zones).and_then(|group| self.vpc_of(group)) else {
            return false;
        };
        let Some(group) = self.groups.get_mut(arn) else { return false };
        match self.vpcs.fetched.get(&vpc) {
            Some((_, at)) if *at > left => true,
            Some((_, at)) if now - *at < RANGES_FRESH => {
                let untried = !sent.is_empty() && group.zones.real_until.is_none_or(|until| until <= now);
                if untried {
                    group.zones.real_until = Some(now + REAL_ZONES_FOR);
                    group.members.require_read();
                }
                untried
            }
            _ => {
                group.zones.awaits_vpc = true;
                if !self.vpcs.waiting.contains_key(&vpc) {
                    self.vpcs.queued.insert(vpc.clone());
                }
                self.vpcs.waiting.entry(vpc).or_default().insert(arn.clone());
                true
            }
        }
    }

    pub(super) fn on_vpc(&mut self, vpc: &str, result: Result<Reply, Error>, now: Instant) {
        let ranges = match result {
            Ok(Reply::Vpc(Some(ranges))) => Ranges::Known(ranges),
            Ok(_) => Ranges::Foreign,
            Err(error) if error.kind == ErrorKind::Throttled => {
                self.vpcs.queued.insert(vpc.into());
                return;
            }
            Err(error) => {
                warn!(vpc, error = error.message, "cannot tell which addresses need a zone: allow ec2:DescribeVpcs");
                self.vpcs.fetched.remove(vpc).map_or(Ranges::Unreadable, |(known, _)| known)
            }
        };
        self.vpcs.fetched.insert(vpc.into(), (ranges, now));
        for arn in self.vpcs.waiting.remove(vpc).unwrap_or_default() {
            self.groups.entry(arn.clone()).and_modify(|group| group.zones.awaits_vpc = false);
            self.dirty_groups.insert(arn);
        }
    }
}
