//! Zones for addresses outside a group's VPC, which AWS takes only with one.

use std::{collections::BTreeMap, time::Duration};

use super::Group;
use crate::{
    aws::{Error, ErrorKind, Member},
    cluster::View,
    model::{Instant, Name, Target},
    sync::{binding::Bindings, catalog::Catalog, context::Context},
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
    /// The real zones of members, which their pods can no longer tell when they are removed.
    registered: BTreeMap<Target, Name>,
}

impl Zones {
    pub(super) fn sent(&mut self, zones: &BTreeMap<Target, Name>) {
        let real = zones.iter().filter(|(_, zone)| zone.as_str() != ALL);
        self.registered.extend(real.map(|(target, zone)| (*target, zone.clone())));
    }

    pub(super) fn read(&mut self, members: &BTreeMap<Target, Member>) {
        self.registered.clear();
        if self.real_until.is_some() {
            let zoned = members.iter().filter_map(|(target, member)| Some((*target, member.zone.clone()?)));
            self.registered.extend(zoned);
        }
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
            if target.address().is_some_and(|address| catalog.vpcs().is_outside(vpc, address)) {
                let real = if uses_real_zones { self.real_zone(target, bindings, cx) } else { None };
                zones.insert(*target, real.unwrap_or_else(|| ALL.into()));
            }
        }
        zones
    }

    fn real_zone(&self, target: &Target, bindings: &Bindings, cx: &Context) -> Option<Name> {
        let of_node = self.seats(bindings).find_map(|seat| {
            let (_, pod, _) = seat.desired().pods.iter().find(|(wanted, ..)| wanted == target)?;
            let node = cx.index.pod(&seat.tracked.key.namespace, pod)?.node.as_ref()?;
            cx.index.node(node)?.label(ZONE_LABEL).map(Name::from)
        });
        of_node.or_else(|| self.zones.registered.get(target).cloned())
    }

    /// Returns whether the refusal of a write that left at `sent` has taught something, so that the
    /// same write is worth repeating.
    pub(super) fn learn_from_zone_refusal(
        &mut self,
        error: &Error,
        had_zones: bool,
        sent: Instant,
        bindings: &Bindings,
        catalog: &mut Catalog,
        now: Instant,
    ) -> bool {
        if error.kind != ErrorKind::Invalid || !error.message.to_lowercase().contains("zone") {
            return false;
        }
        let Some(vpc) = self.vpc(bindings) else { return false };
        match catalog.vpcs().fetched_at(vpc) {
            Some(fetched) if fetched > sent => true,
            Some(fetched) if now - fetched < RANGES_FRESH => {
                if !had_zones || self.zones.are_real(now) {
                    return false;
                }
                self.zones.real_until = Some(now + REAL_ZONES_FOR);
                self.members.require_read();
                true
            }
            _ => {
                self.zones.awaits_vpc = true;
                catalog.vpc_wanted(vpc, &self.arn);
                true
            }
        }
    }
}
