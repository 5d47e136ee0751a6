//! Zones for addresses outside a group's VPC, which AWS takes only with one.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{Group, refusals::culprits};
use crate::{
    aws::{Call, Error, ErrorKind, Member},
    cluster::{View, node::Node},
    model::{Instant, Name, Operation, Target, TargetId, Targets},
    sync::{binding::Bindings, catalog::Catalog, context::Context, outbox::AwsJob},
};

const ALL: &str = "all";
const ZONE_LABEL: &str = "topology.kubernetes.io/zone";
/// A VPC's ranges are used however old, and fetched again at a refusal once they are older than this.
const RANGES_FRESH: Duration = Duration::from_secs(60);
const REAL_ZONES_FOR: Duration = Duration::from_secs(3600);

#[derive(Debug, Default)]
pub struct Zones {
    /// Writes wait for the VPC's ranges.
    pub(super) awaits_vpc: bool,
    /// AWS refused `all`, as it does when cross-zone balancing is off.
    real_until: Option<Instant>,
    has_been_refused: bool,
    /// Addresses of which AWS has said the opposite of the VPC's ranges. It goes by subnets.
    overruled: Targets,
    /// The zones that members were last read or registered with.
    registered: BTreeMap<Target, Name>,
}

impl Zones {
    pub(super) fn sent(&mut self, operation: Operation, targets: &[Target], zones: &BTreeMap<Target, Name>) {
        if operation == Operation::Register {
            for target in targets {
                self.registered.remove(target);
            }
            self.registered.extend(zones.clone());
        }
    }

    pub(super) fn read(&mut self, members: &BTreeMap<Target, Member>) {
        // The members share one copy of each name.
        let names: BTreeSet<&Name> = members.values().filter_map(|member| member.zone.as_ref()).collect();
        let zone = |member: &Member| names.get(member.zone.as_ref()?).map(|name| (*name).clone());
        self.registered = members.iter().filter_map(|(target, member)| Some((*target, zone(member)?))).collect();
    }

    pub(super) fn keep_only(&mut self, is_in_use: impl Fn(&Target) -> bool) {
        self.overruled.retain(&is_in_use);
        self.registered.retain(|target, _| is_in_use(target));
    }

    /// Returns whether that is news for any of them.
    fn overrule(&mut self, targets: impl IntoIterator<Item = Target>) -> bool {
        let before = self.overruled.len();
        self.overruled.extend(targets);
        self.overruled.len() > before
    }

    fn are_real(&self, now: Instant) -> bool {
        self.real_until.is_some_and(|until| until > now)
    }
}

impl Group {
    fn vpc<'a>(&self, bindings: &'a Bindings) -> Option<&'a str> {
        bindings.get(self.ownership.owner()?)?.seat_in(&self.arn).group()?.vpc_id.as_deref()
    }

    /// The zone of each of `targets` that needs one.
    pub fn zones_for(
        &self,
        operation: Operation,
        targets: &[Target],
        bindings: &Bindings,
        catalog: &Catalog,
        cx: &Context,
    ) -> BTreeMap<Target, Name> {
        let mut zones = BTreeMap::new();
        let Some(vpc) = self.vpc(bindings) else { return zones };
        // Zone names mean different places in different accounts.
        let uses_real_zones = self.zones.are_real(cx.now) && catalog.account_of(&self.access).is_none();
        for target in targets {
            let Some(address) = target.address() else { continue };
            let registered = self.zones.registered.get(target).filter(|_| operation == Operation::Deregister);
            if let Some(zone) = registered {
                zones.insert(*target, zone.clone());
            } else if catalog.vpcs().is_outside(vpc, address) != self.zones.overruled.contains(target) {
                let real = if uses_real_zones { self.zone_of_pod(target, bindings, cx) } else { None };
                zones.insert(*target, real.unwrap_or(ALL).into());
            }
        }
        zones
    }

    /// The zone of each pending registration, where its node shows it.
    pub(super) fn zones_of_pending(&self, bindings: &Bindings, cx: &Context) -> BTreeMap<Target, Option<Name>> {
        let nodes = cx.index.nodes().into_iter();
        let of_instances: BTreeMap<_, _> = nodes.filter_map(|(_, node)| node.instance.zip(zone_of(node))).collect();
        let zone = |target: &Target| match target.id {
            TargetId::Ip(_) => self.zone_of_pod(target, bindings, cx),
            TargetId::Instance(id) => of_instances.get(&id).copied(),
        };
        self.diff.pending(Operation::Register).keys().map(|target| (*target, zone(target).map(Name::from))).collect()
    }

    fn zone_of_pod<'a>(&self, target: &Target, bindings: &Bindings, cx: &'a Context) -> Option<&'a str> {
        self.seats(bindings).find_map(|seat| {
            let pods = &seat.desired().pods;
            let (_, pod, _) = &pods[pods.binary_search_by_key(target, |(it, ..)| *it).ok()?];
            let node = cx.index.pod(&seat.tracked.key.namespace, pod)?.node.as_ref()?;
            zone_of(cx.index.node(node)?)
        })
    }

    /// Returns whether the refusal of a write has taught something, so that the same write is worth repeating.
    ///
    /// AWS does not say in any fixed words what it wants. So each refusal leads to the next of these: fresh
    /// ranges, a zone for an address that had none, real zones in place of `all`, and no zone after all.
    pub(super) fn learn_from_zone_refusal(
        &mut self,
        job: &AwsJob,
        error: &Error,
        bindings: &Bindings,
        catalog: &mut Catalog,
        now: Instant,
    ) -> bool {
        let Call::Write(_, operation, targets, sent_zones) = &job.call else { return false };
        if error.kind != ErrorKind::Invalid || !error.message.to_lowercase().contains("zone") {
            return false;
        }
        let Some(vpc) = self.vpc(bindings) else { return false };
        let is_the_first = !std::mem::replace(&mut self.zones.has_been_refused, true);
        if is_the_first && *operation == Operation::Deregister {
            self.members.require_read();
        }
        match catalog.vpcs().fetched_at(vpc) {
            Some(fetched) if fetched > job.ticket.sent => return true,
            Some(fetched) if now - fetched < RANGES_FRESH => {}
            _ => {
                self.zones.awaits_vpc = true;
                catalog.vpc_wanted(vpc, &self.arn);
                return true;
            }
        }
        let culprits = culprits(targets, error);
        let (with_zones, without): (Vec<_>, Vec<_>) = culprits.iter().partition(|it| sent_zones.contains_key(it));
        if self.zones.overrule(without) {
            return true;
        }
        if !sent_zones.is_empty() && !self.zones.are_real(now) {
            self.zones.real_until = Some(now + REAL_ZONES_FOR);
            self.members.require_read();
            return true;
        }
        if self.zones.overrule(with_zones) {
            return true;
        }
        // Nothing has helped. The next attempt starts over, since someone may have changed the balancer by then.
        self.zones.overruled.retain(|target| !culprits.contains(target));
        false
    }
}

fn zone_of(node: &Node) -> Option<&str> {
    node.label(ZONE_LABEL)
}
